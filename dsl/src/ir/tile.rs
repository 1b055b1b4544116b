//! Operations on whole tiles: asynchronous copies into shared memory, and tensor-core products.
//!
//! A tile of halves is *swizzled*: it lies in lines of [`LINE`] elements, and the eight 16-byte
//! chunks of a line are permuted as [`swizzle`] says, so that a column meets every bank once.

use serde::{Deserialize, Serialize};

use super::{Access, ArrayId, Index, Type, Value, Var};

/// The elements in one line of a swizzled tile.
pub const LINE: i128 = 64;

/// Where a swizzled array keeps the element that would otherwise lie at `offset`.
pub fn swizzle(offset: i128) -> i128 {
    offset ^ ((offset / LINE % 8) * 8)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TileStmt {
    pub op: TileOp,
    pub results: Vec<Var>,
    pub values: Vec<Value>,
    /// The first element of each piece of memory that is read.
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
}

/// In a product, lane `4 * g + t` of a warp holds the sums of rows `g` and `g + 8` of the warp's
/// 16, and of columns `2 * t` and `2 * t + 1` of each 8: four values for each 8 columns, by rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TileOp {
    /// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory. The value, a `U32`,
    /// says how many of the `length` elements are read; the rest become zero.
    StartCopy { length: u32 },
    /// Closes a group of the thread's copies.
    CommitCopies,
    /// Waits until at most so many of the thread's groups are under way.
    AwaitCopies { pending: u32 },
    /// Lets group multiplies see what the thread has written to shared memory, after a barrier.
    Publish,

    /// A warp reads four 8×8 matrices of halves; each lane names one row of one. Lane `4 * g + t`
    /// gets from each, as a `U32`, elements `2 * t` and `2 * t + 1` of row `g`, or of column `g`.
    LoadMatrices { transposed: bool },
    /// A warp adds a 16×K by K×8 product to its sums. The values are four parts of the left
    /// factor, two of the right, and the sums. A part is a pair of halves, with K = 16; or one
    /// element, with K = 8, and `F32` is rounded to TF32. Lane `4 * g + t` holds part `t` and then
    /// part `t + 4` of rows `g` and `g + 8`, and of column `g`.
    WarpMultiply { factors: Type },

    /// Comes before the group multiplies that touch sums which other statements have touched.
    BeginMultiplies,
    /// Four warps start to add a 64×16 by 16×N product of two swizzled tiles to their sums. A line
    /// runs along the 16, or if `transposed` across it, with [`LINE`] lines to each panel.
    GroupMultiply { transposed: [bool; 2] },
    /// As `GroupMultiply`, with the left factor in the first four values, as `WarpMultiply` has it.
    /// If there are no others, the sums start from zero.
    HeldMultiply { transposed: bool },
    /// Closes a group of multiplies.
    CommitMultiplies,
    /// Waits until at most so many groups are under way, and gives its values back.
    AwaitMultiplies { pending: u32 },

    /// Four warps give back registers, or wait for `more`, until each thread has so many.
    SetRegisters { count: u32, more: bool },
    /// Makes a `U64` in shared memory a signal, whose phase ends once it has had so many arrivals
    /// and all the bytes that they announced.
    InitSignal { arrivals: u32 },
    /// Arrives at a signal, and announces bytes.
    Arrive { bytes: u32 },
    /// A warp waits for the end of the latest phase whose parity is the value.
    AwaitSignal,
    /// Starts to copy the box at these `U32` coordinates of one of `Launch::maps` to a swizzled
    /// tile, and counts its bytes at a signal. What lies outside the map becomes zero.
    CopyBox { map: u32 },

    /// Lets the next launch start, once every block of this one has come here or ended.
    LetNextStart,
    /// Waits for the end of the launches before.
    AwaitEarlier,
}

impl TileOp {
    /// Whether only Hopper has the operation.
    pub fn needs_hopper(self) -> bool {
        matches!(
            self,
            Self::GroupMultiply { .. } | Self::HeldMultiply { .. } | Self::CopyBox { .. }
        )
    }

    /// Whether it only changes when things happen.
    pub fn is_hint(self) -> bool {
        matches!(self, Self::LetNextStart | Self::AwaitEarlier)
    }
}

impl TileStmt {
    pub fn new(op: TileOp) -> Self {
        Self { op, results: Vec::new(), values: Vec::new(), reads: Vec::new(), writes: Vec::new() }
    }

    /// Whether the statement has as many operands as its operation takes.
    pub fn is_complete(&self) -> bool {
        use TileOp::*;
        let values = self.values.len();
        [self.results.len(), values, self.reads.len(), self.writes.len()]
            == match self.op {
                StartCopy { .. } => [0, 1, 1, 1],
                CommitCopies | AwaitCopies { .. } | Publish | SetRegisters { .. } => [0; 4],
                BeginMultiplies | CommitMultiplies | LetNextStart | AwaitEarlier => [0; 4],
                LoadMatrices { .. } => [4, 0, 1, 0],
                WarpMultiply { .. } => [4, 10, 0, 0],
                GroupMultiply { .. } => [values, values.next_multiple_of(4), 2, 0],
                HeldMultiply { .. } => {
                    let sums = self.results.len().max(1).next_multiple_of(4);
                    [sums, if values == 4 { 4 } else { 4 + sums }, 1, 0]
                }
                AwaitMultiplies { .. } => [values, values, 0, 0],
                InitSignal { .. } | Arrive { .. } => [0, 0, 0, 1],
                AwaitSignal => [0, 1, 1, 0],
                CopyBox { .. } => [0, values.clamp(2, TensorMap::MAX_AXES), 1, 2],
            }
    }
}

/// A strided view of an array of halves, from which the copy engine fetches boxes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    pub array: ArrayId,
    /// How many elements into the array it starts.
    pub offset: Index,
    /// The extent and the stride of each axis. The first has a stride of one, and the others and
    /// the offset are multiples of 16 bytes.
    pub axes: Vec<(Index, Index)>,
    /// A box is [`LINE`] elements of the first axis by this many of the second.
    pub lines: u32,
}

impl TensorMap {
    pub const MAX_AXES: usize = 5;
}
