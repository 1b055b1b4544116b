//! Networks whose layers run in one launch, with a block for each group of samples. The inputs are
//! small whole numbers, so every order of summation gives the same bits.

use nestrel::ndarray::{ArrayD, Axis};
use nestrel::prelude::*;
use nestrel::{Arg, Kernel};

use super::lenet::network::{DeviceWeights, lenet};
use super::lenet::weights::{Weights, reference_logits};
use super::lenet::{idx, plain};
use super::on_gpu;
use super::products::{Real, gives, product, random};
use crate::harness::Outcome;

gpu_kernel! {
    fn layer<T: Number, N, K>(x: &[T; [N, K]], w: &[T; [K, K]], y: &mut [T; [N, K]]) {
        for n in 0..N { for j in 0..K {
            let mut sum = T::ZERO;
            for k in 0..K { sum += x[[n, k]] * w[[k, j]]; }
            y[[n, j]] = sum.max(T::ZERO);
        } }
    }

    fn three<T: Number, N, K>(x: &[T; [N, K]], w: &[T; [K, K]], y: &mut [T; [N, K]]) {
        let mut first = [T::ZERO; [N, K]];
        layer(x, w, &mut first);
        let mut second = [T::ZERO; [N, K]];
        layer(&first, w, &mut second);
        layer(&second, w, y);
    }

    fn in_steps<N, K>(x: &[f64; [N, K]], w: &[f64; [K, K]], y: &mut [f64; [N, K]]) {
        layer(x, w, y);
        for _step in 0..K / 4 {
            let mut hidden = [0.0; [N, K]];
            layer(y, w, &mut hidden);
            layer(&hidden, w, y);
        }
    }

    /// A later nest reads the first layer's results for another sample.
    fn with_neighbour<N, K>(x: &[f64; [N, K]], w: &[f64; [K, K]], y: &mut [f64; [N, K]]) {
        let mut outer = [0.0; [N, K]];
        layer(x, w, &mut outer);
        three(&outer, w, y);
        for n in 0..N { for j in 0..K { y[[n, j]] += outer[[N - 1 - n, j]]; } }
    }
}

fn after(layers: usize, x: &ArrayD<f64>, w: &ArrayD<f64>) -> ArrayD<f64> {
    (0..layers).fold(x.clone(), |x, _| product(&x, w).mapv(|sum| sum.max(0.0)))
}

fn in_groups(kernel: &Kernel, sizes: &[(&str, usize)], array: &str) -> nestrel::Result<Kernel> {
    let kernel = kernel.with_picks(&[1]);
    let explanation = on_gpu(&kernel, sizes)?.to_string();
    assert!(explanation.contains(&format!("`{array}` in shared memory")), "{explanation}");
    Ok(kernel)
}

fn three_layers<T: Real>(device: &Device, [n, k]: [usize; 2]) -> Outcome {
    let (x, w) = (random(&[n, k], 1), random(&[k, k], 2));
    let kernel = in_groups(&three::kernel::<T>(), &[("N", n), ("K", k)], "second")?;
    gives::<T>(device, &kernel, [&x, &w], &after(3, &x, &w))
}

device_tests! {
    ["sim", "cuda"]

    fn whole_groups_and_the_rest(device) {
        for n in [2, 3, 2048, 2051, 2055] {
            three_layers::<f32>(device, [n, 8])?;
        }
        three_layers::<i32>(device, [1101, 7])?;
        three_layers::<f64>(device, [1102, 12])?;
    }

    fn inside_a_loop_on_the_host(device) {
        let (x, w) = (random(&[1101, 8], 1), random(&[8, 8], 2));
        let kernel = in_steps::kernel().with_picks(&[1; 4]);
        let explanation = on_gpu(&kernel, &[("N", 1101), ("K", 8)])?.to_string();
        assert!(explanation.contains("`hidden` in shared memory"), "{explanation}");
        gives::<f64>(device, &kernel, [&x, &w], &after(5, &x, &w))?;
    }

    fn what_other_samples_read_stays_in_memory(device) {
        let (x, w) = (random(&[1101, 8], 1), random(&[8, 8], 2));
        let mut neighbours = after(1, &x, &w);
        neighbours.invert_axis(Axis(0));
        let kernel = in_groups(&with_neighbour::kernel(), &[("N", 1101), ("K", 8)], "first")?;
        gives::<f64>(device, &kernel, [&x, &w], &(after(4, &x, &w) + neighbours))?;
    }

    fn lenet_matches_pytorch(device) {
        let (count, weights) = (3, DeviceWeights::upload(device, &Weights::trained())?);
        let pixels = idx::to_input(&idx::test_set().0[..count * idx::PIXELS]);
        let (images, mut logits) = (pixels.shaped([count, 1, 28, 28])?, device.zeros::<f32, 2>([count, 10])?);
        let mut args: Vec<_> = [Arg::array(&images)].into_iter().chain(weights.args()).collect();
        args.push(Arg::array_mut(&mut logits));
        in_groups(&lenet::kernel(), &[("N", count)], "pooled1")?.call(device, &mut args)?;
        drop(args);
        let error = plain::relative_error(logits.to_vec()?.as_chunks().0, &reference_logits()[..count]);
        assert!(error < 1e-4, "{error}");
    }
}

host_tests! {
    fn only_narrow_networks_on_many_samples_are_grouped_unasked() {
        for (n, k, grouped) in [(1 << 20, 16, true), (1 << 12, 16, false), (1 << 20, 256, false)] {
            let explanation = on_gpu(&three::kernel::<f32>(), &[("N", n), ("K", k)])?.to_string();
            assert_eq!(explanation.contains("`second` in shared memory"), grouped, "{explanation}");
        }
    }
}
