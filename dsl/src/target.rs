//! What a program is compiled for: the limits of a card, as data.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

/// The processor that a kernel is compiled for: a device's own, or a preset.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target(Processor);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Processor {
    Cpu { cores: u32 },
    Gpu(Gpu),
}

/// The limits of one NVIDIA GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// Compute capability: 90 for `sm_90`.
    pub arch: u32,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub threads_per_block: u32,
    pub blocks_per_launch: u32,
    pub registers_per_block: u32,
    /// The most shared memory that a block can opt in to.
    pub shared_bytes_per_block: u32,
    pub parameter_bytes: u32,
}

/// Architecture, multiprocessors, threads on each and KiB of shared memory per block, for the
/// T4, A100, A10, L4, H100, B200 and RTX 5090.
const PRESETS: [[u32; 4]; 7] = [
    [75, 40, 1024, 64],
    [80, 108, 2048, 163],
    [86, 72, 1536, 99],
    [89, 58, 1536, 99],
    [90, 132, 2048, 227],
    [100, 148, 2048, 227],
    [120, 170, 1536, 99],
];

impl Target {
    /// Turing, as in the T4.
    pub fn sm_75() -> Self {
        Self::preset(PRESETS[0])
    }

    /// Ampere, as in the A100.
    pub fn sm_80() -> Self {
        Self::preset(PRESETS[1])
    }

    /// Ampere, as in the A10 and the RTX 30 series.
    pub fn sm_86() -> Self {
        Self::preset(PRESETS[2])
    }

    /// Ada, as in the L4 and the RTX 40 series.
    pub fn sm_89() -> Self {
        Self::preset(PRESETS[3])
    }

    /// Hopper, as in the H100.
    pub fn sm_90() -> Self {
        Self::preset(PRESETS[4])
    }

    /// Blackwell, as in the B200.
    pub fn sm_100() -> Self {
        Self::preset(PRESETS[5])
    }

    /// Blackwell, as in the RTX 50 series.
    pub fn sm_120() -> Self {
        Self::preset(PRESETS[6])
    }

    /// The same processor, with no more shared memory than any later one has.
    #[doc(hidden)]
    pub fn least_of_later_cards(&self) -> Self {
        let Some(gpu) = self.gpu() else { return self.clone() };
        let later = PRESETS.iter().filter(|preset| preset[0] > gpu.arch);
        let least = later.map(|preset| preset[3] * 1024).fold(gpu.shared_bytes_per_block, u32::min);
        Self(Processor::Gpu(Gpu { shared_bytes_per_block: least, ..gpu.clone() }))
    }

    fn preset([arch, multiprocessors, threads, shared_kib]: [u32; 4]) -> Self {
        Self(Processor::Gpu(Gpu {
            arch,
            multiprocessors,
            threads_per_multiprocessor: threads,
            threads_per_block: 1024,
            blocks_per_launch: i32::MAX as u32,
            registers_per_block: 65536,
            shared_bytes_per_block: shared_kib * 1024,
            parameter_bytes: 4096,
        }))
    }

    #[doc(hidden)]
    pub fn new(processor: Processor) -> Self {
        Self(processor)
    }

    #[doc(hidden)]
    pub fn processor(&self) -> &Processor {
        &self.0
    }

    #[doc(hidden)]
    pub fn gpu(&self) -> Option<&Gpu> {
        match &self.0 {
            Processor::Gpu(gpu) => Some(gpu),
            Processor::Cpu { .. } => None,
        }
    }
}

impl Gpu {
    /// Refuses a card that is older than every preset.
    pub fn check_age(&self, model: &str) -> Result<()> {
        let (arch, oldest) = (self.arch, PRESETS[0][0]);
        let message =
            format!("the {model} is sm_{arch}, and Nestrel needs Turing (sm_{oldest}) or later");
        if arch < oldest { Err(Error::new(ErrorKind::NoDevice, message)) } else { Ok(()) }
    }

    /// Holds one launch against the limits. `registers` is per thread, or 0 where not yet known.
    pub fn check_launch(
        &self,
        blocks: u64,
        threads: u32,
        shared_bytes: u64,
        registers: u32,
        parameters: usize,
    ) -> Result<()> {
        // The hardware hands out registers to whole warps, eight per thread at a time.
        let registers =
            u64::from(registers.next_multiple_of(8)) * u64::from(threads).next_multiple_of(32);
        let needs = [
            (blocks, self.blocks_per_launch, "blocks"),
            (threads.into(), self.threads_per_block, "threads in a block"),
            (registers, self.registers_per_block, "registers in a block"),
            (shared_bytes, self.shared_bytes_per_block, "bytes of shared memory in a block"),
            (parameters as u64 * 8, self.parameter_bytes, "bytes of parameters"),
        ];
        match needs.into_iter().find(|&(needed, limit, _)| needed > limit.into()) {
            None => Ok(()),
            Some((needed, limit, what)) => Err(Error::new(
                ErrorKind::Compile,
                format!("a launch needs {needed} {what}, and sm_{} allows {limit}", self.arch),
            )),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Processor::Cpu { .. } => f.write_str("cpu"),
            Processor::Gpu(gpu) => write!(f, "sm_{}", gpu.arch),
        }
    }
}

/// Reads the name of a preset, such as `sm_90`.
impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let presets = PRESETS.map(Self::preset);
        presets.iter().find(|target| target.to_string() == name).cloned().ok_or_else(|| {
            let known = presets.map(|target| target.to_string()).join(", ");
            Error::new(ErrorKind::Compile, format!("unknown target `{name}`; use one of {known}"))
        })
    }
}
