//! How gradients are scheduled for a GPU.

use super::layers::perceptron;
use crate::compiler::programs::kernels::gradients::*;
use crate::compiler::{on_gpu, products_in};

host_tests! {
    fn a_parallel_kernel_has_a_parallel_gradient() {
        let kernels: [(_, &[_]); 5] = [
            (super::squares::gradient_kernel::<f32>(), &[("N", 100_000), ("K", 512)]),
            (softmax::gradient_kernel::<f32>(), &[("M", 4096), ("N", 1000)]),
            (layernorm::gradient_kernel::<f32>(), &[("M", 4096), ("N", 1000)]),
            (nbody::gradient_kernel::<f32>(), &[("N", 10_000)]),
            (mixture::gradient_kernel::<f32>(), &[("N", 10_000), ("K", 50), ("D", 20)]),
        ];
        for (kernel, sizes) in kernels {
            let explanation = on_gpu(&kernel, sizes)?;
            assert!(explanation.serial_loops().is_empty(), "{explanation}");
        }
    }

    fn the_gradients_of_a_product_are_products() {
        let explanation = on_gpu(&perceptron::kernel().gradient(&["x", "w", "b"])?, &[("N", 4096), ("K", 1024), ("M", 2048)])?;
        assert_eq!(products_in(&explanation), 3, "{explanation}");
        let explanation = on_gpu(&convolution::kernel::<f32>().gradient(&["x"])?, &[("N", 32), ("C", 64), ("H", 28), ("W", 28), ("F", 128)])?;
        assert_eq!(products_in(&explanation), 2, "{explanation}");
    }

    fn a_stencil_is_gathered() {
        let explanation = on_gpu(&heat::gradient_kernel::<f32>(), &[("H", 1000), ("W", 1000), ("steps", 100)])?;
        assert!(explanation.serial_loops().iter().all(|it| &*it.counter == "_"), "{explanation}");
    }
}
