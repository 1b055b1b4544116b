//! RMS normalisation and its gradient, for `check.py` to make a PyTorch operator of.

mod tensors;

use nestrel::prelude::*;
use pyo3::prelude::*;

use crate::tensors::{Call, Tensor};

gpu_kernel! {
    #[gradient(x, w)]
    fn normalise<M, N>(x: &[f64; [M, N]], w: &[f64; N], y: &mut [f64; [M, N]]) {
        for i in 0..M {
            let scale = (x[i].iter().map(|x| x * x).sum::<f64>() / N as f64 + 1e-6).rsqrt();
            for j in 0..N {
                y[[i, j]] = x[[i, j]] * scale * w[j];
            }
        }
    }
}

#[pymodule]
mod rms_norm {
    use super::*;

    #[pyfunction]
    fn forward<'py>(x: Tensor<'py>, w: Tensor<'py>) -> tensors::Result<Tensor<'py>> {
        let call = Call::beside(&x)?;
        let (x, w) = (call.read::<f64, 2>(&x)?, call.read::<f64, 1>(&w)?);
        let mut y = call.device.zeros(x.shape())?;
        normalise(&call.device, &x, &w, &mut y)?;
        call.give(y)
    }

    #[pyfunction]
    fn backward<'py>(
        x: Tensor<'py>,
        w: Tensor<'py>,
        dy: Tensor<'py>,
    ) -> tensors::Result<(Tensor<'py>, Tensor<'py>)> {
        let call = Call::beside(&x)?;
        let (x, w, dy) =
            (call.read::<f64, 2>(&x)?, call.read::<f64, 1>(&w)?, call.read::<f64, 2>(&dy)?);
        let on = &call.device;
        let (mut y, mut dx, mut dw) =
            (on.zeros(x.shape())?, on.zeros(x.shape())?, on.zeros(w.shape())?);
        normalise::gradient(on, &x, &w, &mut y, &dy, &mut dx, &mut dw)?;
        Ok((call.give(dx)?, call.give(dw)?))
    }
}
