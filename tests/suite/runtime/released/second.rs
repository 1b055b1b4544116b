//! What the second release added to the language and to saved code.

use nestrel::prelude::*;

use crate::harness::Outcome;

gpu_kernel! {
    #[derive(Clone, Copy)]
    struct Span {
        from: i32,
        to: i32,
    }

    fn widest<N>(x: &[i32; N]) -> i32 {
        let spans = x.windows(2).map(|pair| Span { from: pair[0], to: pair[1] });
        spans.map(|span| span.to - span.from).max().unwrap_or(0)
    }

    fn sorted<N>(x: &mut [u32; N]) {
        x.sort();
    }

    fn distinct<N, K>(key: &[u32; N], seen: &mut [bool; K]) -> usize {
        let mut count = 0;
        #[unordered]
        for i in 0..N {
            if !std::mem::replace(&mut seen[key[i] as usize], true) {
                count += 1;
            }
        }
        count
    }

    #[gradient(x)]
    fn cubes<N>(x: &[f32; N]) -> f32 {
        x.iter().map(|&x| x * x * x + nestrel::constant(x)).sum()
    }

    fn eighths(a: &[e4m3; [256, 256]], b: &[e5m2; [256, 256]], c: &mut [f32; [256, 256]]) {
        for i in 0..256 {
            for j in 0..256 {
                c[[i, j]] = (0..256).map(|k| a[[i, k]] as f32 * b[[j, k]] as f32).sum();
            }
        }
    }
}

pub fn kernels() -> [Kernel; 5] {
    [
        widest::kernel(),
        sorted::kernel(),
        distinct::kernel(),
        cubes::gradient_kernel(),
        eighths::kernel(),
    ]
}

pub fn every_addition(device: &Device) -> Outcome {
    let mut x = Vec::from_iter((0..30_000).map(|at| at * 7919 % 30_000));
    assert_eq!(widest(device, &[3, 9, -4, 7, 8])?, 11);
    assert_eq!(distinct(device, &[&x[..100], &x[..500]].concat(), &mut vec![false; 30_000])?, 500);
    sorted(device, &mut x)?;
    assert!(x.into_iter().eq(0..30_000));

    let mut slopes = [0.0; 2];
    assert_eq!(cubes::gradient(device, &[1.0, -2.0], &mut slopes)?, -8.0);
    assert_eq!(slopes, [3.0, 12.0]);

    let a = ndarray::Array2::from_shape_fn([256; 2], |(i, _)| e4m3::from_f32((i % 3) as f32));
    let b = ndarray::Array2::from_shape_fn([256; 2], |(j, _)| e5m2::from_f32((j % 3) as f32));
    let mut c = ndarray::Array2::zeros([256; 2]);
    eighths(device, &a, &b, &mut c)?;
    assert!(c.indexed_iter().all(|((i, j), &c)| c == (i % 3 * (j % 3) * 256) as f32));
    Ok(())
}
