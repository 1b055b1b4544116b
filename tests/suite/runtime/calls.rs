//! Variants, faults, warnings and profiles.

use nestrel::ErrorKind::{Compile, OutOfBounds, Shape};
use nestrel::prelude::*;
use nestrel::{Error, Stage};

use super::kernels::{fold, gather, saxpy};
use super::{child, passed, ramp, refused};

gpu_kernel! {
    fn scale_rows<N>(x: &mut [f32; [N, 2]]) {
        for i in 0..N {
            for j in 0..2 {
                x[[i, j]] *= 2.0;
            }
        }
    }

    fn chain<N>(x: &mut [f32; N]) {
        for i in 1..N {
            x[i] = (x[i - 1] * x[i]).sin();
        }
    }
}

device_tests! {
    fn a_thousand_batch_sizes_need_few_compilations(device) {
        let device = device.new_stream()?;
        for rows in 1..=1000 {
            let mut x = vec![[1.0, 3.0]; rows];
            scale_rows(&device, &mut x)?;
            assert!(x.iter().all(|row| *row == [2.0, 6.0]));
        }
        let counters = device.counters();
        assert!((1..=32).contains(&(counters.compilations + counters.cache_hits)), "{counters:?}");
    }

    fn the_device_works_after_a_fault(device) {
        let device = device.new_stream()?;
        let (table, at) = (device.upload(&ramp(10))?, device.upload(&[1u32, 1000, 2])?);
        let mut y = device.zeros([3])?;
        let outcome = gather(&device, &table, &at, &mut y);
        refused(outcome, OutOfBounds, &["`gather`", "index 1000", "`table`"]);
        drop((table, at, y));
        assert_eq!(device.memory_use().in_use, 0);

        let mut y = [0.0; 3];
        gather(&device, &ramp(10), &[1, 9, 2], &mut y)?;
        assert_eq!(y, [1.0, 9.0, 2.0]);
    }

    fn a_profile_counts_and_times_each_launch(device) {
        let (x, mut y) = (device.upload(&ramp(1 << 16))?, device.zeros([1 << 16])?);
        let profile = device.profile(|| {
            saxpy(device, 1.0, &x, &mut y)?;
            saxpy(&Device::simulator_of(&Target::sm_75())?, 1.0, &[1.0], &mut [1.0])?;
            (0..3).try_for_each(|_| fold(device, &mut y))
        })?;
        let rows: Vec<_> =
            profile.launches.iter().map(|launch| (&*launch.kernel, launch.runs)).collect();
        assert_eq!(rows, [("saxpy", 1), ("fold", 3), ("fold", 3)]);
        assert!(profile.launches.iter().all(|launch| !launch.time.is_zero()));
        assert_eq!(profile.to_string().matches("kernels.rs:").count(), 3);
    }
}

host_tests! {
    fn a_kernel_that_failed_to_build_gives_its_error_each_time() {
        let kernel = Kernel::from_program(Err(Error::new(Compile, "broken")));
        let device = Device::cpu();
        refused(kernel.call(&device, &mut []), Compile, &["broken"]);
        refused(kernel.explain(&device, &[]), Compile, &["broken"]);
        refused(kernel.compile(&Target::sm_90()), Compile, &["broken"]);
    }

    fn explain_and_emit_check_their_sizes() {
        let (kernel, device) = (gather::kernel(), Device::simulator());
        refused(kernel.explain(&device, &[("K", 1)]), Shape, &["no size `K`", "[N, M]"]);
        refused(kernel.explain(&device, &[("N", 1), ("N", 2)]), Shape, &["twice"]);
        refused(kernel.explain(&device, &[("N", usize::MAX)]), Shape, &["no array"]);
        assert!(kernel.explain(&device, &[("N", 4096)])?.to_string().contains("table"));
        let ptx = String::from_utf8(kernel.emit(&Target::sm_80(), &[], Stage::Ptx)?)?;
        assert!(ptx.contains(".target sm_80"));
    }

    fn a_serial_loop_runs_at_two_sizes() {
        for len in [100_000, 300_000] {
            let mut x = vec![1.0; len];
            chain(&Device::simulator(), &mut x)?;
            assert_eq!(x[1], 1.0f32.sin());
        }
    }

    fn a_warning_is_printed_once() {
        let output = passed(child("runtime::calls::a_serial_loop_runs_at_two_sizes").output());
        assert_eq!(output.matches("warning: ").count(), 1, "{output}");
    }
}
