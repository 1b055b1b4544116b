//! The IR: a typed loop tree that mirrors MLIR's affine, scf, memref and gpu operations.
//!
//! - A [`Var`] is defined once and never changes. It is visible to the end of its block.
//! - All mutable state is in arrays. A `let mut` scalar is an array of rank 0.
//! - Subscripts, extents and trip counts are [`Index`] polynomials over exact integers. There are
//!   no views: whoever makes the IR resolves each to its allocation.
//! - Every [`Rvalue`] is pure and total, so it may be moved, repeated or dropped. Whatever can go
//!   wrong is a [`Check`], and an access must be in bounds whenever it is reached.
//!
//! A program starts at the *in-order* level, which means its statements run one after another.
//! Scheduling ends at the *per-thread* level: a host program of [`Launch`]es and copies.

mod eval;
mod gradient;
mod index;
mod monoid;
mod op;
mod parse;
mod print;
mod program;
mod stmt;
mod tile;
mod types;
mod verify;
mod visit;

pub use gradient::{Region, WayBack};
pub use index::{Atom, Index, Term, gcd};
pub use monoid::{Arithmetic, Fold, Monoid, Rank};
pub use op::{Math, Op};
pub use program::{
    Array, ArrayId, FloatMode, Origin, Param, ParamKind, Program, Signature, Site, SiteId, Size,
    Space,
};
pub use stmt::{
    Access, AtomicOp, Block, Check, FAULT_RECORD_LEN, Fault, Hints, Launch, LaunchArg, Loop,
    Mapping, Repeat, Rvalue, ShuffleMode, Stmt, StmtKind,
};
pub use tile::{LINE, TensorMap, TileOp, TileStmt, line, swizzle};
pub use types::{Scalar, Type, Value, Var};
pub use verify::Level;
pub use visit::{Part, PartMut, walk, walk_mut};

/// The highest rank of an array.
pub const MAX_RANK: usize = 8;
/// No extent, element count or loop counter passes this: no memory is that large, and no loop
/// gets that far.
pub const MAX_COUNT: i128 = 1 << 62;
/// The most levels of loops and branches in a program, after inlining.
pub const MAX_NESTING: usize = 128;
/// The most IR statements in a program, after inlining.
pub const MAX_STATEMENTS: usize = 1_000_000;
