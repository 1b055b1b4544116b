//! What `explain` and the warnings say of time.

use nestrel::prelude::*;

use super::basics::saxpy;
use super::on_gpu;
use crate::runtime::{child, passed};

gpu_kernel! {
    fn fill_and_chain<N>(x: &mut [u32; N], y: &mut [u32; N]) {
        for i in 0..N {
            y[i] = 0;
        }
        for i in 1..N {
            x[i] = x[i - 1].rotate_left(3) ^ x[i];
        }
    }

    fn few_chains<M, N>(x: &mut [u32; [M, N]]) {
        for row in 0..M {
            for i in 1..N {
                x[[row, i]] = x[[row, i - 1]].rotate_left(3) ^ x[[row, i]];
            }
        }
    }

    fn steps<N>(count: usize, x: &mut [f32; N]) {
        for _step in 0..count {
            let mut next = [0.0f32; N];
            for i in 0..N {
                next[i] = x[(i * i) % N] + x[i];
            }
            for i in 0..N {
                x[i] = next[i];
            }
        }
    }
}

host_tests! {
    fn sums_that_are_seldom_taken_again_count_for_nothing() {
        let kernel = super::programs::kernels::convolutions::weight_gradient::kernel();
        let explanation = super::on_gpu(&kernel, &[("N", 32), ("H", 14), ("W", 14), ("C", 256), ("F", 384)])?;
        let times = explanation.estimated_time().zip(explanation.least_time());
        assert!(times.is_some_and(|(found, least)| found < 10 * least), "{explanation}");
    }

    /// An H100 moves about 3,000 GB a second.
    fn a_stream_of_bytes_is_at_its_bound() {
        let explanation = on_gpu(&saxpy::kernel(), &[("N", 1 << 27)])?;
        let [estimated, least] = [explanation.estimated_time(), explanation.least_time()].map(|it| it.unwrap().as_micros());
        assert!((480..600).contains(&estimated) && (300..=estimated).contains(&least), "{explanation}");
        let text = explanation.to_string();
        assert!(text.lines().next().unwrap().contains("µs, held by memory bandwidth"), "{text}");
        assert!(text.contains("launches in a call: 1, waits: 0") && !explanation.launches()[0].contains('N'), "{text}");
    }

    fn no_time_is_made_up_for_unknown_sizes() {
        assert_eq!(on_gpu(&saxpy::kernel(), &[])?.estimated_time(), None);
        assert_eq!(saxpy::kernel().explain(&Device::cpu(), &[("N", 1000)])?.estimated_time(), None);
    }

    fn a_fill_beside_a_chain_is_mostly_in_order() {
        let explanation = on_gpu(&fill_and_chain::kernel(), &[("N", 1 << 20)])?;
        assert!((0.01..0.5).contains(&explanation.parallel_share()), "{explanation}");
        assert!(explanation.estimated_time() > explanation.least_time().map(|it| it * 100), "{explanation}");
    }

    fn launches_and_temporaries_are_counted() {
        let text = on_gpu(&steps::kernel(), &[("N", 1 << 22), ("count", 7)])?.to_string();
        assert!(text.contains("`next`: 16777216 bytes") && text.contains(" in 7 launches"), "{text}");
    }

    fn a_slow_schedule_in_parallel_is_warned_of() {
        if std::env::var_os("IN_CHILD").is_none() {
            let output = passed(child("compiler::explaining::a_slow_schedule_in_parallel_is_warned_of").env("IN_CHILD", "1").output());
            let words = ["`few_chains` takes about", "explaining.rs:21: the loop over `i`", "; give each iteration"];
            assert!(words.iter().all(|it| output.contains(it)) && output.matches("warning").count() == 1, "{output}");
            return Ok(());
        }
        let mut x = vec![1; 400_000];
        few_chains(&Device::simulator(), &mut x.shaped_mut([4, 100_000])?)?;
        saxpy(&Device::simulator(), 2.0, &vec![1.0; 400_000], &mut vec![1.0; 400_000])?;
    }
}
