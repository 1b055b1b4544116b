//! Statements.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ArrayId, Fold, Index, Op, Region, SiteId, TensorMap, TileOp, TileStmt, Value, Var};
use crate::ErrorKind;

pub type Block = Vec<Stmt>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stmt {
    pub kind: StmtKind,
    pub at: SiteId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StmtKind {
    Let {
        var: Var,
        value: Rvalue,
    },
    /// Reads an element. Where `mask` is false it touches no memory and gives zero.
    Load {
        var: Var,
        from: Access,
        mask: Value,
    },
    Store {
        to: Access,
        value: Value,
    },
    /// Makes a temporary or a twin, with unwritten elements, that lives to the end of the block.
    Alloc(ArrayId),
    For(Loop),
    Repeat(Repeat),
    If {
        condition: Value,
        then: Block,
        otherwise: Block,
    },
    /// Ends the call with an error unless its condition holds. None is left inside a launch.
    Check(Check),
    /// Only between raising and lowering.
    Fold(Box<Fold>),

    // Only on the host, at any level. Each keeps its place among the others and among checks.
    /// Writes text as C's `printf` does. A value's type takes the place of a length modifier.
    Print {
        format: Arc<str>,
        values: Vec<Value>,
        to_stderr: bool,
    },
    /// Waits for the device, and gives an `F64` the seconds since 1970.
    Clock(Var),

    // Only in a scheduled program, on the host. All work on a device is in stream order.
    Launch(Launch),
    /// Copies a whole array to one of the same shape, between host and global memory.
    Copy {
        from: ArrayId,
        to: ArrayId,
    },
    /// Sets every byte of a global array to zero.
    Zero(ArrayId),
    /// Waits for the device, and ends the call with the fault in this global record, if it holds
    /// one. See [`FAULT_RECORD_LEN`].
    Raise(ArrayId),

    // Only inside a launch, but for an `Atomic` in a loop that is to become one.
    /// Reads neighbours along the last axis at once: a power of two of them, 16 bytes at most,
    /// from an address that is a multiple of their size. `mask` is as in `Load`.
    LoadVector {
        vars: Vec<Var>,
        from: Access,
        mask: Value,
    },
    /// Writes neighbours at once, under the rules of `LoadVector`.
    StoreVector {
        to: Access,
        values: Vec<Value>,
    },
    /// Updates an element indivisibly, and gives `old` its previous value. Atomics
    /// never race with each other, and order nothing else.
    Atomic {
        old: Var,
        op: AtomicOp,
        to: Access,
        value: Value,
    },
    /// Waits for every thread of the block, and makes their writes visible to each other.
    Barrier,
    /// Gives `var` the `value` of another thread of the warp, or its own where there is no such
    /// thread. All 32 must take part.
    Shuffle {
        var: Var,
        mode: ShuffleMode,
        value: Value,
        lane: Index,
    },
    Tile(Box<TileStmt>),
    /// Stands between two `Barrier`s, with which it waits for every block of the launch. It counts them
    /// in this global `U32`, which starts as zero. The blocks of such a launch all run at once.
    GridBarrier(ArrayId),

    /// Only in a program as it was written.
    Region(Box<Region>),
}

impl StmtKind {
    pub fn at(self, at: SiteId) -> Stmt {
        Stmt { kind: self, at }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rvalue {
    Op(Op, Vec<Value>),
    /// An integer that is known to fit the variable's type, for instance from a preceding check.
    Index(Index),
    /// Whether the index is at least zero.
    NonNegative(Index),
    /// Whether the index is zero.
    IsZero(Index),
}

/// One element of an array: a subscript for each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub array: ArrayId,
    pub index: Vec<Index>,
}

impl Access {
    /// The only element of an array of rank 0.
    pub fn scalar(array: ArrayId) -> Self {
        Self { array, index: Vec::new() }
    }
}

/// `for var in 0..count`, which is empty for a count below 1. `var` is a `U64`; the user's own
/// counter is a polynomial of it, whatever its start, step and direction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub var: Var,
    /// The user's name for the counter.
    pub name: Arc<str>,
    pub count: Index,
    pub body: Block,
    /// What the compiler has proved or decided. Running in order is right for every mapping.
    pub mapping: Mapping,
    pub hints: Hints,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mapping {
    #[default]
    Serial,
    /// The iterations are independent.
    Parallel,
    /// Independent, and spread over the blocks of a launch.
    Blocks,
    /// Independent, and spread over the threads of a block.
    Threads,
    /// The iterations are independent but for their [`Fold`]s.
    Folding,
    /// One iteration for each thread of a block, which folds its element of some arrays into as
    /// many scalars, by an operation that is associative and commutative.
    Combined,
    /// As `Combined`, and each first leaves the totals so far in its element of other arrays.
    Scanned,
    /// Only ever asked for: the iterations may interleave.
    Unordered,
}

/// What the user's attributes ask of a loop, and what passes have noted of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hints {
    pub mapping: Option<Mapping>,
    /// Tile sizes for this loop and those nested directly in it.
    pub tile: Vec<u32>,
    pub unroll: bool,
    /// Nearly no point runs any of its iterations.
    pub seldom: bool,
    /// It belongs to a weighted sum, which is lowered as a whole and until then left alone.
    pub sealed: bool,
    /// Each of its threads walks rows of its own, which pass through shared memory.
    pub staged: bool,
    /// One warp runs it, and the atomic at its top, which adds 0 or 1, goes in the order of iterations.
    pub in_turns: bool,
    /// It runs once, with kernels inside it, as one launch of so many blocks; or 0.
    pub grid: u32,
    /// How many of its blocks the registers must leave room for on one multiprocessor, or 0.
    pub resident: u32,
}

/// A loop that can end early: a `while`, a `loop`, or a `for` with a `break`.
///
/// It runs `body` for `var` in `0..limit`, and ends before any iteration, even the first, at
/// which `stop` is true. An open-ended loop has the limit [`MAX_COUNT`](super::MAX_COUNT).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub var: Var,
    pub limit: Index,
    /// A `Bool` array of rank 0.
    pub stop: ArrayId,
    pub body: Block,
}

/// A condition that the rest of its block relies on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub holds: Value,
    pub fault: Fault,
    /// What the fault's message shows, each a `usize`; fewer than [`FAULT_RECORD_LEN`].
    pub values: Vec<Index>,
    /// Whether what comes after the outermost loop around it relies on it too.
    pub guards_later_launches: bool,
}

/// The error of a failed check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: ErrorKind,
    /// The message, in pieces with one value between each two.
    pub text: Arc<[String]>,
}

impl Fault {
    pub fn message(&self, values: impl IntoIterator<Item = u64>) -> String {
        let mut values = values.into_iter();
        let mut message = self.text.first().cloned().unwrap_or_default();
        for piece in self.text.iter().skip(1) {
            message += &format!("{}{piece}", values.next().unwrap_or_default());
        }
        message
    }
}

/// The number of `U64`s in a fault record. The first is 0, or one more than a position in
/// `Program::faults`; the values for the message follow it.
pub const FAULT_RECORD_LEN: usize = 16;

/// Runs `body` once for each thread of each block, in no order. Nothing runs if `blocks` is below 1.
///
/// Grids and blocks have one dimension, so the limits on `y` and `z` never arise. On the CPU a
/// block has one thread, and the blocks are shared out among the cores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// The entry in the image: an identifier that is unique in the program.
    pub name: Arc<str>,
    pub blocks: Index,
    pub threads: u32,
    pub block_var: Var,
    pub thread_var: Var,
    /// Everything from outside that the body uses, in the order of the entry's parameters.
    pub args: Vec<LaunchArg>,
    /// Each block's arrays in shared memory, with their offsets in bytes. They have no `Alloc`.
    pub shared: Vec<(ArrayId, Index)>,
    pub shared_bytes: Index,
    /// The entry's last parameters.
    pub maps: Vec<TensorMap>,
    /// How many blocks the registers must leave room for on one multiprocessor, or 0.
    pub resident: u32,
    /// About how many operations a block runs, so that the CPU can keep small work on one core.
    pub work_per_block: u64,
    pub body: Block,
}

impl Launch {
    /// Whether it waits for the launches before it by itself, and so may start early.
    pub fn overlaps(&self) -> bool {
        self.has(TileOp::LetNextStart)
    }

    /// Whether it may start early even as the first of its call.
    pub fn overlaps_calls(&self) -> bool {
        self.has(TileOp::AwaitAnyEarlier)
    }

    fn has(&self, op: TileOp) -> bool {
        let mut found = false;
        super::walk(&self.body, &mut |stmt| {
            found |= matches!(&stmt.kind, StmtKind::Tile(it) if it.op == op)
        });
        found
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LaunchArg {
    /// The address of a global array's first element.
    Array(ArrayId),
    /// A value, as its bits.
    Scalar(Var),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AtomicOp {
    /// Combines an element of 4 or 8 bytes with the value: `Add`, or on integers `Min`, `Max`, `And`, `Or`, `Xor`.
    Apply(Op),
    /// Stores the value if the element is zero. Integers only.
    SetIfZero,
    /// These four take elements of any type. `Read` ignores the value, and `Write` gives no old one.
    Read,
    Write,
    Exchange,
    /// Stores the value if the element has these bits.
    CompareExchange(Value),
}

/// Which lane a shuffle reads, from its operand and the thread's own lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShuffleMode {
    Lane,
    Xor,
    Up,
    Down,
    /// All of them, for a `U32` with a bit for each whose value is not zero.
    Ballot,
    /// All of them, for the least, the greatest or the wrapping sum of 32-bit integers. From `sm_80` on.
    Least,
    Most,
    Sum,
}
