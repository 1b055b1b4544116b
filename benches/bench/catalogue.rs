//! The list of workloads and their variants.

use anyhow::Result;
use nestrel::bf16;

use crate::programs;
use crate::trial::{Prepared, Trial};
use crate::workloads::*;

pub type Prepare = fn(Trial) -> Result<Prepared>;

/// A change to a workload that should cost it little speed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Odd,
    /// Rows of 10.
    Short,
    /// Rows of a million.
    Long,
    /// The loops in the other order.
    Swapped,
    F64,
    /// Rows of 10, of which a stencil gives only the interior, as an array of its own.
    Dense,
    /// A program with another loop order, helper or form of the accumulator.
    Respelled,
    /// Attention as three whole nests with a mask.
    Nests,
    /// A program at other sizes.
    Reshaped,
    /// The kernel of a gradient, alone.
    Forward,
    /// Compiled ahead of time.
    Saved,
    /// A layer of these sizes.
    Drawn([usize; 3]),
}

pub struct Workload {
    /// Such as `softmax` or `softmax/odd`. A peer with no function of that name goes by the part
    /// before the slash.
    pub name: &'static str,
    pub variant: Option<Variant>,
    /// Whether it counts in the geometric mean of the first group.
    pub in_first_group: bool,
    /// The largest error allowed, relative to the largest value of the float64 reference.
    pub tolerance: f64,
    pub prepare: Prepare,
}

const ALL: &[Variant] =
    &[Variant::Odd, Variant::Short, Variant::Long, Variant::Swapped, Variant::F64];
const WITH_AN_EDGE: &[Variant] =
    &[Variant::Odd, Variant::Short, Variant::Dense, Variant::Long, Variant::Swapped, Variant::F64];
const WITHOUT_ROWS: &[Variant] = &[Variant::Odd, Variant::Swapped, Variant::F64];

pub const BF16_TOLERANCE: f64 = 1e-2;
const F64_TOLERANCE: f64 = 1e-10;

/// Name, tolerance, the workload, the same in f64, and its variants.
const FIRST_GROUP: &[(&str, f64, Prepare, Prepare, &[Variant])] = &[
    ("copy", 0.0, copy::<f32>, copy::<f64>, WITHOUT_ROWS),
    ("saxpy", 1e-6, saxpy::<f32>, saxpy::<f64>, WITHOUT_ROWS),
    ("threshold", 0.0, threshold::<f32>, threshold::<f64>, ALL),
    ("bias_gelu", BF16_TOLERANCE, bias_gelu::<bf16>, bias_gelu::<f64>, ALL),
    ("transpose", 0.0, transpose::<f32>, transpose::<f64>, ALL),
    // Its one output is small beside the partial sums that cancel in it.
    ("sum", 1e-3, sum::<f32>, sum::<f64>, WITHOUT_ROWS),
    ("column_sum", 2e-5, column_sum::<f32>, column_sum::<f64>, ALL),
    ("softmax", 2e-5, softmax::<f32>, softmax::<f64>, ALL),
    ("layernorm", BF16_TOLERANCE, layernorm::<bf16>, layernorm::<f64>, ALL),
    ("jacobi", 1e-6, jacobi::<f32>, jacobi::<f64>, WITH_AN_EDGE),
    ("blur", 1e-6, blur::<f32>, blur::<f64>, ALL),
    ("nbody", 1e-4, nbody::<f32>, nbody::<f64>, WITHOUT_ROWS),
];

const OTHERS: &[(&str, f64, Prepare)] = &[
    ("prefix_sum", 1e-4, prefix_sum),
    ("histogram", 0.0, histogram),
    ("compaction", 0.0, compaction),
    ("jacobi_100", 1e-5, jacobi_steps::<100>),
    ("sgemm", 2e-5, gemm::<f32, 4096, 4096, 4096>),
    ("dgemm", F64_TOLERANCE, gemm::<f64, 2048, 2048, 2048>),
    ("gemv", 2e-5, gemv),
    ("gemm_bf16", BF16_TOLERANCE, gemm::<bf16, 4096, 4096, 4096>),
    ("gemm_bf16_8k", BF16_TOLERANCE, gemm::<bf16, 8192, 8192, 8192>),
    ("gemm_at", BF16_TOLERANCE, gemm_transposed::<true>),
    ("gemm_bt", BF16_TOLERANCE, gemm_transposed::<false>),
    ("gemm_batched", BF16_TOLERANCE, gemm_batched),
    ("gemm_skinny", BF16_TOLERANCE, gemm::<bf16, 16, 8192, 8192>),
    ("gemm_odd", BF16_TOLERANCE, gemm::<bf16, 4093, 4099, 4097>),
    ("gemm_gelu", BF16_TOLERANCE, gemm_gelu),
    ("conv3x3", BF16_TOLERANCE, conv3x3),
    ("conv3x3_nchw", BF16_TOLERANCE, conv3x3_nchw),
    ("lenet_10000", 1e-4, lenet::<10_000>),
    ("lenet_mlir_10000", 1e-4, lenet_mlir),
    ("lenet_1", 1e-4, lenet::<1>),
    ("lenet_wide", 1e-4, lenet_wide),
    ("mlp", 1e-4, mlp),
];

/// The first group, the other workloads, the variants, and then the programs.
pub fn workloads(seed: u64) -> Vec<Workload> {
    let base = |name, tolerance, prepare, in_first_group| Workload {
        name,
        variant: None,
        in_first_group,
        tolerance,
        prepare,
    };
    let first = FIRST_GROUP.iter().map(|&(name, error, run, ..)| base(name, error, run, true));
    let others = OTHERS.iter().map(|&(name, error, run)| base(name, error, run, false));
    let variants = FIRST_GROUP.iter().flat_map(|&(name, tolerance, usual, in_f64, variants)| {
        variants.iter().map(move |&variant| {
            let (tolerance, prepare) = match variant {
                Variant::F64 => (tolerance.min(F64_TOLERANCE), in_f64),
                _ => (tolerance, usual),
            };
            let name = format!("{name}/{variant:?}").to_lowercase().leak();
            Workload { name, variant: Some(variant), in_first_group: false, tolerance, prepare }
        })
    });
    first.chain(others).chain(variants).chain(programs::workloads(seed)).collect()
}
