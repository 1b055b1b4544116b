//! The forms of the language that Rust lacks, the builder, and imported MLIR.

use nestrel::builder::{Attributes, Memory};
use nestrel::prelude::*;

pub struct Settings {
    pub scale: f32,
}

const SETTINGS: Settings = Settings { scale: 2.0 };

gpu_kernel! {
    fn bump<N>(row: &mut [i32; N], by: i32) {
        for j in 0..row.len() {
            row[j] += by;
        }
    }

    pub fn views<const B: usize, const F: bool>(a: &mut [i32; [2, 6]], last: &mut i32) {
        let mut t = [0; [2, 6]];
        t.copy_from(&a);
        bump(&mut t[1], B as i32);
        bump(&mut t[[.., 0]], 100);
        let first = t[0];
        a[0].copy_from_slice(&first);
        a[[1, 2..]].fill(if F { 7 } else { 8 });
        a[1].swap(0, 5);
        let flat = t.reshape([12]);
        *last = flat[11] + flat[2..4].is_empty() as i32;
        let (mut p, mut q) = ([[1, 2], [3, 4]], [[5, 6], [7, 8]]);
        std::mem::swap(&mut p, &mut q);
        let whole = *a;
        *last += p[1][0] * 1000 + whole[[0, 1]];
    }

    pub fn extents<H, W>(x: &[[f32; W]; H], any: &[f32], k: usize, y: &mut [f32; [H - 1, W / 2]]) {
        for i in 0..H - 1 {
            for j in 0..W / 2 {
                y[[i, j]] = (x[i + 1][2 * j] + any[k]) * SETTINGS.scale;
            }
        }
    }

    #[strict]
    #[deterministic]
    pub fn mapped(x: &[f32; [4, 32]], y: &mut [f32; [4, 32]]) {
        #[blocks]
        for i in 0..4 {
            #[shared]
            let mut row = [0.0f32; 32];
            #[threads]
            for j in 0..32 {
                row[j] = x[[i, j]];
            }
            #[threads]
            for j in 0..32 {
                #[private]
                let mut own = [0.0f32; 2];
                #[unroll]
                for k in 0..2 {
                    own[k] = row[31 - j] + k as f32;
                }
                y[[i, j]] = own[0] + own[1];
            }
        }
    }

    #[fast_math]
    #[tf32]
    #[parallel]
    pub fn tiled(y: &mut [f32; [4, 8]]) {
        #[global]
        let mut t = [0.0f32; 8];
        #[serial]
        for j in 1..8 {
            t[j] = t[j - 1] + 1.0;
        }
        #[tile(2, 4)]
        for i in 0..4 {
            #[parallel]
            for j in 0..8 {
                y[[i, j]] = t[j] * i as f32;
            }
        }
    }
}

#[nestrel::kernel]
pub fn attributed<T: Number, N>(x: &[T; N]) -> T {
    let mut sum = T::ZERO;
    for i in 0..N {
        sum += x[i];
    }
    sum
}

/// Takes `x` of 6 elements, `y` of 2 by 3 and a limit.
pub fn built() -> nestrel::Result<Kernel> {
    Kernel::build_with("built", Attributes::default().strict(), |b| {
        let n = b.size("N");
        let x = b.array::<i32, 1>("x", [n]);
        let y = b.array_mut::<i32, 2>("y", [b.constant(2), n / 2]);
        let limit = b.scalar::<i32>("limit");
        b.assert(n.ge(2), "n is {}", &[n]);
        let signs = b.table("signs", [2], &[1, -1]);
        let t = b.temporary("t", b.constant(0), [n]).place_in(Memory::Global);
        b.range(0, n).parallel().for_each("i", |i| t.set([i], x.get([i]) * signs.get([i % 2])));
        y.copy_from(t.reshape([b.constant(2), n / 2]).read_only());
        let rows = [0, 1].map(|row| y.slice::<1>(&[b.constant(row).into(), (..).into()]));
        rows[0].swap_with(rows[1]);
        t.fill(0);
        let sum = b.variable("sum", b.constant(0));
        b.range_inclusive(0, x.extent(0) - 1).rev().step_by(2).serial().for_each("i", |i| {
            let value = x.get([i]);
            let wanted = b.or(b.and(value.gt(0), || value.lt(limit)), || value.eq(-1));
            b.when(wanted, || sum.set([], sum.get([]) + bump_by_one(b, value)));
        });
        let power = b.variable("power", b.constant(1));
        let above = b.repeat(|end| {
            power.set([], power.get([]) * 2);
            b.when(power.get([]).gt(limit), || end.exit(power.get([])));
        });
        let root = b.block(|end| {
            b.range_from(b.constant(0))
                .for_each("k", |k| b.when((k * k).ge(limit), || end.exit(k)));
            b.constant(-1)
        });
        (sum.get([]), b.if_else(above.gt(root), || above - root, || root).cast::<u8>())
    })
}

fn bump_by_one(
    b: &nestrel::builder::Builder,
    value: nestrel::builder::Value<i32>,
) -> nestrel::builder::Value<i32> {
    b.function("bump_by_one", Attributes::default(), |_| value + 1)
}

/// Gives the sum of the positive elements of a vector, and halves them in place.
pub const LOOPS: &str = r#"
memref.global "private" constant @half : memref<1xf32> = dense<0.5>
func.func @loops(%x: memref<?xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = memref.dim %x, %c0 : memref<?xf32>
  %half = memref.get_global @half : memref<1xf32>
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%old = %zero) -> f32 {
    %v = memref.load %x[%i] : memref<?xf32>
    %positive = arith.cmpf ogt, %v, %zero : f32
    %new = scf.if %positive -> f32 {
      %s = arith.addf %old, %v : f32
      scf.yield %s : f32
    } else {
      scf.yield %old : f32
    }
    scf.yield %new : f32
  }
  affine.for %i = 0 to %n {
    %v = affine.load %x[%i] : memref<?xf32>
    %h = affine.load %half[0] : memref<1xf32>
    %w = arith.mulf %v, %h : f32
    affine.store %w, %x[%i] : memref<?xf32>
  }
  return %sum : f32
}"#;

/// Converts four integers in the ways whose import has been corrected since.
pub const CONVERSIONS: &str = r#"
func.func @conversions(%x: tensor<4xi32>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %y = linalg.map ins(%x : tensor<4xi32>) outs(%empty : tensor<4xf32>) (%v: i32, %unused: f32) {
    %two = arith.constant 2.0 : f32
    %rounded = arith.sitofp %v : i32 to bf16
    %wide = arith.extf %rounded : bf16 to f32
    %power = math.fpowi %two, %v : f32, i32
    %sum = arith.addf %wide, %power : f32
    linalg.yield %sum : f32
  }
  return %y : tensor<4xf32>
}"#;

/// Doubles a vector of four, as tensors.
pub const TENSORS: &str = r#"
func.func @tensors(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"#;
