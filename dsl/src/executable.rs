//! What the compiler hands to the runtime.

use serde::{Deserialize, Serialize};

use crate::Target;
use crate::ir::Program;

/// A scheduled program with the code of its launches, valid for calls that meet its assumptions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executable {
    /// The host program. Only the simulator reads the bodies of its launches.
    pub program: Program,
    pub assumptions: Assumptions,
    pub target: Target,
    /// The same code in one or more forms, best first; each has an entry for every launch name.
    /// Empty for the simulator, and where nothing is launched.
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Image {
    Cubin(Vec<u8>),
    Ptx(String),
    /// An MLIR module for the CPU's execution engine.
    Cpu(String),
    /// GPU code that was compiled in pieces. It is the only image of its executable.
    Parts(Vec<Part>),
}

/// The code of some of a program's launches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// Their names.
    pub entries: Vec<String>,
    /// A cubin, PTX or both, best first.
    pub images: Vec<Image>,
}

impl Image {
    /// The architecture of code that only Hopper can run.
    pub const HOPPER_ONLY: &str = "sm_90a";

    pub fn needs_hopper(&self) -> bool {
        match self {
            Self::Ptx(ptx) => Self::is_for_hopper(ptx),
            Self::Parts(parts) => {
                parts.iter().flat_map(|part| &part.images).any(Self::needs_hopper)
            }
            Self::Cubin(_) | Self::Cpu(_) => false,
        }
    }

    pub fn is_for_hopper(ptx: &str) -> bool {
        let target = ptx.lines().find_map(|line| line.strip_prefix(".target "));
        target.is_some_and(|name| name.starts_with(Self::HOPPER_ONLY))
    }
}

/// What one compilation takes for granted about a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Assumptions {
    /// One for each of `Signature::integers`, in that order.
    pub ranges: Vec<Range>,
    /// One for each array parameter, in order. A host argument that is copied is `Aligned`.
    pub layouts: Vec<Layout>,
}

/// The values `min..=max` that are multiples of `multiple`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub min: i128,
    pub max: i128,
    pub multiple: u32,
}

/// How an argument lies in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Layout {
    /// Row-major without gaps, from an address that is a multiple of 16.
    Aligned,
    /// Row-major without gaps.
    Dense,
    /// The last axis is contiguous; the others have the strides in `Array::strides`.
    Strided,
    /// As `Strided`, where every row starts at a multiple of 16 bytes.
    AlignedRows,
}

impl Layout {
    /// Whether code for this layout also serves the `actual` one.
    pub fn admits(self, actual: Self) -> bool {
        self == actual || self == Self::Strided || (self, actual) == (Self::Dense, Self::Aligned)
    }
}

impl Range {
    pub fn contains(&self, value: i128) -> bool {
        (self.min..=self.max).contains(&value)
            && (self.multiple <= 1 || value % i128::from(self.multiple) == 0)
    }
}

impl Assumptions {
    /// Whether a call with these values of `Signature::integers` and these layouts may run.
    pub fn admit(&self, integers: &[i128], layouts: &[Layout]) -> bool {
        self.ranges.iter().zip(integers).all(|(range, &value)| range.contains(value))
            && self.layouts.iter().zip(layouts).all(|(assumed, &actual)| assumed.admits(actual))
    }
}
