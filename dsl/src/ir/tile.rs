//! Operations on whole tiles: asynchronous copies into shared memory, and tensor-core products.
//!
//! A *swizzled* tile lies in lines of 128 bytes, and the eight 16-byte chunks of a line are permuted
//! as [`swizzle`] says, so that a column meets every bank once.
//!
//! In a launch of *pairs*, blocks `2 * n` and `2 * n + 1` are a cluster. Both must run the same paired
//! operations with the same operands.

use serde::{Deserialize, Serialize};

use super::{Access, ArrayId, Index, Type, Value, Var};

/// The halves in one line of a swizzled tile.
pub const LINE: i128 = line(Type::F16);

/// The elements in one line of a swizzled tile.
pub const fn line(ty: Type) -> i128 {
    128 / ty.bytes() as i128
}

/// Where a swizzled array keeps the element that would otherwise lie at `offset`.
pub fn swizzle(offset: i128, ty: Type) -> i128 {
    offset ^ ((offset / line(ty) % 8) * (line(ty) / 8))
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
    /// Orders what the lanes of a warp did before it with what they do after it.
    MeetWarp,
    /// Gives one lane of the warp true. `ptxas` then knows that what this guards runs once.
    Elect,

    /// A warp reads four matrices of 8 rows of 16 bytes; each lane names one row of one. Lane `4 * g + t`
    /// gets from each word `t` of row `g`, or halves `2 * t` and `2 * t + 1` of column `g`.
    LoadMatrices { transposed: bool },
    /// A warp adds a 16×K by K×8 product to its sums. The values are four parts of the left
    /// factor, two of the right, and the sums. A part is a word of narrow elements or one
    /// wide one, K is eight parts, and `F32` is rounded to TF32. Lane `4 * g + t` holds part `t` and then
    /// part `t + 4` of rows `g` and `g + 8`, and of column `g`.
    WarpMultiply { factors: Type },

    /// Comes before the group multiplies that touch sums which other statements have touched.
    BeginMultiplies,
    /// Four warps start to add a 64×K by K×N product of two swizzled tiles to their sums, or to zero
    /// if there are none. K is 32 bytes, and `F32` is cut to TF32. A line runs along K, or for halves
    /// that are `transposed` across it, with [`LINE`] lines to each panel.
    GroupMultiply { transposed: [bool; 2] },
    /// As `GroupMultiply` of halves, with the left factor in the first four values, as `WarpMultiply`
    /// has it.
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
    /// Arrives at a signal, and announces so many bytes, or else as many as its value says.
    Arrive { bytes: u32 },
    /// Arrives at a signal once the copies that the thread has started have landed.
    ArriveAfterCopies,
    /// A warp waits for the end of the latest phase whose parity is the value.
    AwaitSignal,
    /// Starts to copy the box at these `U32` coordinates of one of `Launch::maps` to a swizzled
    /// tile, and counts its bytes at a signal. What lies outside the map becomes zero.
    CopyBox { map: u32 },
    /// A warp meets, and starts to copy a swizzled tile to the box at these coordinates. What lies
    /// outside the map is dropped.
    StoreBox { map: u32 },
    /// A warp waits until at most so many of its boxes are still being read, and meets.
    AwaitStores { pending: u32 },
    /// Fetches a map's description ahead of its first use.
    PrefetchMap { map: u32 },

    /// Every thread of a pair waits for the others. A launch that has it is one of pairs.
    MeetPair,
    /// As `CopyBox`. One block of the pair fetches the box for both (multicast).
    CopyBoxToPair { map: u32, by: u32 },
    /// Arrives at a signal in both blocks.
    ArriveInPair,

    /// Lets the next launch start, once every block of this one has come here or ended.
    LetNextStart,
    /// Waits for the end of the launches before.
    AwaitEarlier,
    /// The same, in a launch that takes no memory for constant, and so may follow another call's.
    AwaitAnyEarlier,
}

impl TileOp {
    /// Whether only Hopper has the operation.
    pub fn needs_hopper(self) -> bool {
        matches!(
            self,
            Self::GroupMultiply { .. } | Self::HeldMultiply { .. } | Self::CopyBox { .. }
        )
    }

    /// The position in `Launch::maps` that it names.
    pub fn map(self) -> Option<u32> {
        match self {
            Self::CopyBox { map }
            | Self::StoreBox { map }
            | Self::PrefetchMap { map }
            | Self::CopyBoxToPair { map, .. } => Some(map),
            _ => None,
        }
    }

    /// Whether it only changes when things happen.
    pub fn is_hint(self) -> bool {
        use TileOp::*;
        matches!(self, LetNextStart | AwaitEarlier | AwaitAnyEarlier | PrefetchMap { .. })
    }
}

impl TileStmt {
    pub fn new(op: TileOp) -> Self {
        Self { op, results: Vec::new(), values: Vec::new(), reads: Vec::new(), writes: Vec::new() }
    }

    /// Whether the statement has as many operands as its operation takes.
    pub fn is_complete(&self) -> bool {
        use TileOp::*;
        let (values, sums) = (self.values.len(), self.results.len().max(1).next_multiple_of(4));
        [self.results.len(), values, self.reads.len(), self.writes.len()]
            == match self.op {
                StartCopy { .. } => [0, 1, 1, 1],
                CommitCopies | AwaitCopies { .. } | Publish | SetRegisters { .. } => [0; 4],
                BeginMultiplies | CommitMultiplies | LetNextStart | AwaitEarlier => [0; 4],
                MeetWarp | MeetPair | AwaitStores { .. } | PrefetchMap { .. } | AwaitAnyEarlier => {
                    [0; 4]
                }
                Elect => [1, 0, 0, 0],
                LoadMatrices { .. } => [4, 0, 1, 0],
                WarpMultiply { .. } => [4, 10, 0, 0],
                GroupMultiply { .. } => [sums, if values == 0 { 0 } else { sums }, 2, 0],
                HeldMultiply { .. } => [sums, if values == 4 { 4 } else { 4 + sums }, 1, 0],
                AwaitMultiplies { .. } => [values, values, 0, 0],
                Arrive { .. } => [0, values.min(1), 0, 1],
                InitSignal { .. } | ArriveAfterCopies | ArriveInPair => [0, 0, 0, 1],
                AwaitSignal => [0, 1, 1, 0],
                CopyBox { .. } | CopyBoxToPair { .. } => {
                    [0, values.clamp(2, TensorMap::MAX_AXES), 1, 2]
                }
                StoreBox { .. } => [0, values.clamp(2, TensorMap::MAX_AXES), 1, 1],
            }
    }
}

/// A strided view of an array, in which the copy engine (TMA) reads or writes boxes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    pub array: ArrayId,
    /// How many elements into the array it starts.
    pub offset: Index,
    /// The extent and the stride of each axis. The first has a stride of one, and the others and
    /// the offset are multiples of 16 bytes.
    pub axes: Vec<(Index, Index)>,
    /// A box is a [`line()`] of the first axis by this many of the second.
    pub lines: Index,
    /// Whether `F32` is rounded to TF32 on its way in.
    pub rounds: bool,
}

impl TensorMap {
    pub const MAX_AXES: usize = 5;
}
