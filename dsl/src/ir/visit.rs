//! The parts of each statement, listed once so that analyses and rewrites need not match on kinds.

use super::{ArrayId, AtomicOp, Block, Index, Rvalue, Stmt, StmtKind, Value, Var, WayBack};

/// Something that a statement mentions itself, outside its nested blocks.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Value(&'a Value),
    Index(&'a Index),
    Reads(&'a ArrayId),
    Writes(&'a ArrayId),
    Allocates(&'a ArrayId),
    Defines(&'a Var),
}

/// A [`Part`] that can be changed.
#[derive(Debug)]
pub enum PartMut<'a> {
    Value(&'a mut Value),
    Index(&'a mut Index),
    Reads(&'a mut ArrayId),
    Writes(&'a mut ArrayId),
    Allocates(&'a mut ArrayId),
    Defines(&'a mut Var),
}

macro_rules! parts {
    ($kind:expr, $visit:ident, $Part:ident, $iter:ident, $($borrow:tt)+) => {{
        macro_rules! access {
            ($access:ident, $effect:ident) => {{
                $access.index.$iter().for_each(|index| $visit($Part::Index(index)));
                $visit($Part::$effect($($borrow)+ $access.array));
            }};
        }
        match $kind {
            StmtKind::Let { var, value } => {
                match value {
                    Rvalue::Op(_, operands) => {
                        operands.$iter().for_each(|value| $visit($Part::Value(value)));
                    }
                    Rvalue::Index(index) | Rvalue::NonNegative(index) | Rvalue::IsZero(index) => {
                        $visit($Part::Index(index));
                    }
                }
                $visit($Part::Defines(var));
            }
            StmtKind::Load { var, from, mask } => {
                $visit($Part::Value(mask));
                access!(from, Reads);
                $visit($Part::Defines(var));
            }
            StmtKind::Store { to, value } => {
                $visit($Part::Value(value));
                access!(to, Writes);
            }
            StmtKind::Alloc(array) => $visit($Part::Allocates(array)),
            StmtKind::For(each) => {
                $visit($Part::Index($($borrow)+ each.count));
                $visit($Part::Defines($($borrow)+ each.var));
            }
            StmtKind::Repeat(repeat) => {
                $visit($Part::Index($($borrow)+ repeat.limit));
                $visit($Part::Reads($($borrow)+ repeat.stop));
                $visit($Part::Defines($($borrow)+ repeat.var));
            }
            StmtKind::If { condition, .. } => $visit($Part::Value(condition)),
            StmtKind::Check(check) => {
                $visit($Part::Value($($borrow)+ check.holds));
                check.values.$iter().for_each(|index| $visit($Part::Index(index)));
            }
            StmtKind::Fold(fold) => {
                fold.with.$iter().for_each(|value| $visit($Part::Value(value)));
                $visit($Part::Value($($borrow)+ fold.when));
                fold.state.$iter().for_each(|scalar| $visit($Part::Reads(scalar)));
                fold.state.$iter().for_each(|scalar| $visit($Part::Writes(scalar)));
            }
            StmtKind::Print { values, .. } => {
                values.$iter().for_each(|value| $visit($Part::Value(value)));
            }
            StmtKind::Clock(var) => $visit($Part::Defines(var)),
            StmtKind::Launch(launch) => {
                $visit($Part::Index($($borrow)+ launch.blocks));
                $visit($Part::Index($($borrow)+ launch.shared_bytes));
                for (array, offset) in launch.shared.$iter() {
                    $visit($Part::Index(offset));
                    $visit($Part::Allocates(array));
                }
                for map in launch.maps.$iter() {
                    $visit($Part::Reads($($borrow)+ map.array));
                    $visit($Part::Index($($borrow)+ map.offset));
                    $visit($Part::Index($($borrow)+ map.lines));
                    for (extent, stride) in map.axes.$iter() {
                        $visit($Part::Index(extent));
                        $visit($Part::Index(stride));
                    }
                }
                $visit($Part::Defines($($borrow)+ launch.block_var));
                $visit($Part::Defines($($borrow)+ launch.thread_var));
            }
            StmtKind::Copy { from, to } => {
                $visit($Part::Reads(from));
                $visit($Part::Writes(to));
            }
            StmtKind::Zero(array) => $visit($Part::Writes(array)),
            StmtKind::Raise(array) | StmtKind::GridBarrier(array) => $visit($Part::Reads(array)),
            StmtKind::LoadVector { vars, from, mask } => {
                $visit($Part::Value(mask));
                access!(from, Reads);
                vars.$iter().for_each(|var| $visit($Part::Defines(var)));
            }
            StmtKind::StoreVector { to, values } => {
                values.$iter().for_each(|value| $visit($Part::Value(value)));
                access!(to, Writes);
            }
            StmtKind::Atomic { old, op, to, value } => {
                if let AtomicOp::CompareExchange(expected) = op {
                    $visit($Part::Value(expected));
                }
                $visit($Part::Value(value));
                access!(to, Writes);
                $visit($Part::Defines(old));
            }
            StmtKind::Barrier => {}
            StmtKind::Region(region) => {
                for (array, gradient) in region.arriving.$iter() {
                    $visit($Part::Reads(array));
                    $visit($Part::Reads(gradient));
                }
                for (array, gradient) in region.wanted.$iter() {
                    $visit($Part::Reads(array));
                    $visit($Part::Writes(gradient));
                }
                // What a given way back leaves there is taken from there.
                if region.way_back == WayBack::Given {
                    region.wanted.$iter().for_each(|it| $visit($Part::Reads($($borrow)+ it.1)));
                }
            }
            StmtKind::Tile(tile) => {
                tile.values.$iter().for_each(|value| $visit($Part::Value(value)));
                tile.reads.$iter().for_each(|from| access!(from, Reads));
                tile.writes.$iter().for_each(|to| access!(to, Writes));
                tile.results.$iter().for_each(|var| $visit($Part::Defines(var)));
            }
            StmtKind::Shuffle { var, value, lane, .. } => {
                $visit($Part::Value(value));
                $visit($Part::Index(lane));
                $visit($Part::Defines(var));
            }
        }
    }};
}

macro_rules! blocks {
    ($kind:expr, $($borrow:tt)+) => {
        match $kind {
            StmtKind::For(each) => [Some($($borrow)+ each.body), None],
            StmtKind::Repeat(repeat) => [Some($($borrow)+ repeat.body), None],
            StmtKind::Launch(launch) => [Some($($borrow)+ launch.body), None],
            StmtKind::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            StmtKind::Region(region) => [Some($($borrow)+ region.forward), Some($($borrow)+ region.backward)],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    };
}

impl Stmt {
    /// Visits what the statement uses, and then what it defines. An atomic counts as a write
    /// only. Left out are `Launch::args`, which follow from the body, and the extents of arrays.
    pub fn parts<'a>(&'a self, mut visit: impl FnMut(Part<'a>)) {
        parts!(&self.kind, visit, Part, iter, &);
    }

    /// As [`Stmt::parts`].
    pub fn parts_mut(&mut self, mut visit: impl FnMut(PartMut<'_>)) {
        parts!(&mut self.kind, visit, PartMut, iter_mut, &mut);
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        blocks!(&self.kind, &)
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        blocks!(&mut self.kind, &mut)
    }
}

/// Visits every statement at every depth, each before those nested in it.
pub fn walk<'a>(block: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        visit(stmt);
        stmt.blocks().for_each(|inner| walk(inner, visit));
    }
}

/// As [`walk`].
pub fn walk_mut(block: &mut [Stmt], visit: &mut impl FnMut(&mut Stmt)) {
    for stmt in block {
        visit(stmt);
        stmt.blocks_mut().for_each(|inner| walk_mut(inner, visit));
    }
}
