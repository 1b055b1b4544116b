//! Common layers agree with PyTorch's autograd. `layers.py` writes `layers.json`.

use std::collections::BTreeMap;

use nestrel::Arg;
use nestrel::prelude::*;
use nestrel_dsl::ir::{ParamKind, Scalar, Type};
use nestrel_dsl::reference::Elements;
use serde::Deserialize;

use crate::compiler::programs::kernels::gradients::*;
use crate::harness::Outcome;

gpu_kernel! {
    pub fn perceptron<N, K, M>(x: &[f64; [N, K]], w: &[f64; [M, K]], b: &[f64; M], y: &mut [f64; [N, M]]) {
        for n in 0..N {
            for m in 0..M {
                let z = b[m] + (0..K).map(|k| x[[n, k]] * w[[m, k]]).sum::<f64>();
                y[[n, m]] = 0.5 * z * (1.0 + (z / 2f64.sqrt()).erf());
            }
        }
    }

    fn pooling<C, H, W>(x: &[f64; [C, H, W]], y: &mut [f64; [C, (H - 1) / 2, (W - 1) / 2]]) {
        for c in 0..C {
            for i in 0..(H - 1) / 2 {
                for j in 0..(W - 1) / 2 {
                    let window = (0..3).flat_map(|p| (0..3).map(move |q| x[[c, 2 * i + p, 2 * j + q]]));
                    y[[c, i, j]] = window.fold(0.0, f64::max);
                }
            }
        }
    }

    fn batch_norm<N, C, L>(x: &[f64; [N, C, L]], w: &[f64; C], y: &mut [f64; [N, C, L]]) {
        for c in 0..C {
            let (mut sum, mut squares) = (0.0, 0.0);
            for n in 0..N {
                sum += x[[n, c]].iter().sum::<f64>();
                squares += x[[n, c]].iter().map(|x| x * x).sum::<f64>();
            }
            let mean = sum / (N * L) as f64;
            let scale = w[c] / (squares / (N * L) as f64 - mean * mean + 1e-5).sqrt();
            for n in 0..N {
                (0..L).for_each(|l| y[[n, c, l]] = (x[[n, c, l]] - mean) * scale);
            }
        }
    }

    fn online_attention<S, D>(q: &[f64; [S, D]], k: &[f64; [S, D]], v: &[f64; [S, D]], y: &mut [f64; [S, D]]) {
        for i in 0..S {
            let (mut top, mut total, mut sums) = (f64::NEG_INFINITY, 0.0, [0.0; D]);
            for j in 0..=i {
                let score = (0..D).map(|d| q[[i, d]] * k[[j, d]]).sum::<f64>() / (D as f64).sqrt();
                let next = top.max(score);
                let (fade, weight) = ((top - next).exp(), (score - next).exp());
                (top, total) = (next, total * fade + weight);
                (0..D).for_each(|d| sums[d] = sums[d] * fade + weight * v[[j, d]]);
            }
            (0..D).for_each(|d| y[[i, d]] = sums[d] / total);
        }
    }

    /// Its gradient takes the rows in chunks, of which the last is short.
    fn weighs_rows<N>(x: &[f64; N], y: &mut [f64; N]) {
        for i in 0..N {
            let weights: Vec<f64> = x.iter().map(|other| (other * x[i]).exp()).collect();
            y[i] = weights.iter().zip(x).map(|(w, x)| w * x).sum::<f64>() / weights.iter().sum::<f64>();
        }
    }

    /// The cross entropy of each token's successor, by the row of its token.
    fn embedding<V>(table: &[f64; [V, V]], y: &mut [f64; 9]) {
        let token = |t: usize| (t * t + 1) % V;
        for t in 0..9 {
            let row = &table[token(t)];
            y[t] = row.iter().map(|x| x.exp()).sum::<f64>().ln() - row[token(t + 1)];
        }
    }

    fn lstm<T, D, H>(x: &[f64; [T, D]], w: &[f64; [4, H, D]], u: &[f64; [4, H, H]], y: &mut [f64; H]) {
        let sigmoid = |z: f64| 1.0 / (1.0 + (-z).exp());
        let mut cell = [0.0; H];
        y.fill(0.0);
        for t in 0..T {
            let old = *y;
            for h in 0..H {
                let [i, f, g, o] = [0, 1, 2, 3].map(|gate| {
                    (0..D).map(|d| w[[gate, h, d]] * x[[t, d]]).sum::<f64>() + (0..H).map(|k| u[[gate, h, k]] * old[k]).sum::<f64>()
                });
                cell[h] = sigmoid(f) * cell[h] + sigmoid(i) * g.tanh();
                y[h] = sigmoid(o) * cell[h].tanh();
            }
        }
    }

    fn plate<H, W>(start: &[f64; [H, W]], rate: &[f64; [H, W]], y: &mut [f64; [H, W]]) {
        let mut slow = *rate;
        slow.iter_mut().flatten().for_each(|rate| *rate = 0.15 + 0.05 * *rate);
        heat(start, &slow, 40, y);
    }
}

#[derive(Deserialize)]
struct Expected {
    /// Of each input, and then of the output.
    shapes: Vec<Vec<usize>>,
    /// The output, and then the gradient for each input.
    values: Vec<Vec<f64>>,
}

/// The array that layers.py makes for that position.
fn made(position: usize, shape: &[usize]) -> Elements {
    let element =
        |at: usize| Scalar::float(Type::F64, ((at * at + 7 * at + 31 * position) as f64).sin());
    let bytes = (0..shape.iter().product()).flat_map(|at| element(at).bits.to_le_bytes());
    Elements::new(Type::F64, shape.to_vec(), bytes.collect())
}

fn agrees(device: &Device, name: &str, kernel: Kernel) -> Outcome {
    let all: BTreeMap<String, Expected> = serde_json::from_str(include_str!("layers.json"))?;
    let Expected { shapes, values } = &all[name];
    let params = kernel.program()?.signature.params.iter();
    let inputs = params.filter(|it| matches!(it.kind, ParamKind::Array { writable: false, .. }));
    let kernel = kernel.gradient(&Vec::from_iter(inputs.map(|it| &*it.name)))?;
    let shapes = shapes.iter().chain(shapes.last()).chain(&shapes[..shapes.len() - 1]);
    let arguments =
        Vec::from_iter(shapes.enumerate().map(|(position, shape)| made(position, shape)));
    let found =
        crate::dynamic::outputs(kernel.program()?, &arguments, |args| kernel.call(device, args))?;
    assert_eq!(
        Vec::from_iter(found.iter().map(Elements::len)),
        Vec::from_iter(values.iter().map(Vec::len))
    );
    for (position, (found, expected)) in found.iter().zip(values).enumerate() {
        for (at, expected) in expected.iter().enumerate() {
            let found = found.value(at).as_float();
            assert!(
                (found - expected).abs() <= 1e-7 * expected.abs().max(1.0),
                "output {position} at {at}: {found} is not {expected}"
            );
        }
    }
    Ok(())
}

macro_rules! layers {
    ($($name:ident $(<$ty:ty>)?),*) => {
        mod with_autograd {
            device_tests! {$(
                fn $name(device) {
                    super::agrees(device, stringify!($name), super::$name::kernel$(::<$ty>)?())?;
                }
            )*}
        }
    };
}

layers!(
    perceptron,
    convolution<f64>,
    pooling,
    softmax<f64>,
    layernorm<f64>,
    batch_norm,
    online_attention,
    embedding,
    lstm,
    nbody<f64>,
    plate,
    mixture<f64>
);

device_tests! {
    ["cpu", "cuda"]

    fn long_rows_agree_with_the_formula(device) {
        let n = 1100;
        let x = Vec::from_iter((0..n).map(|i| f64::from(i).sin()));
        let (mut y, mut dx, mut expected) = (x.clone(), x.clone(), vec![0.0; x.len()]);
        let args = &mut [Arg::array(&x), Arg::array_mut(&mut y), Arg::array(&x), Arg::array_mut(&mut dx)];
        weighs_rows::kernel().gradient(&["x"])?.call(device, args)?;
        for (i, &own) in x.iter().enumerate() {
            let moment = |power| x.iter().map(|x| (x * own).exp() * x.powi(power)).sum::<f64>();
            let (total, mean) = (moment(0), moment(1) / moment(0));
            expected[i] += own * (moment(2) / total - mean * mean);
            for (slope, x) in expected.iter_mut().zip(&x) {
                *slope += own * (x * own).exp() / total * (1.0 + own * (x - mean));
            }
        }
        assert!(dx.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-10), "{:?} for {:?}", &dx[..4], &expected[..4]);
    }
}
