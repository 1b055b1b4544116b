//! The rule for a minimum or a maximum over loops. Only its first and last values are kept: the way back
//! finds the term that won, and its iterations then depend on one another no more than before.

use std::collections::BTreeMap;
use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::backward::Backward;
use super::{carrier, convert};
use crate::analysis::effects::{Effects, for_each_use, is_register};
use crate::edit::Writer;

/// `scalar = scalar.max(term)`, in loops that do nothing else with the scalar, and of which all but the
/// outermost have the same count each time.
#[derive(Clone)]
pub struct Extreme {
    pub scalar: ArrayId,
    /// The counter of the outermost loop.
    outermost: Var,
    term: Value,
    /// The number of the iteration, counted through all the loops.
    ordinal: Index,
    /// Whether a term wins a tie with the value so far.
    later_wins: bool,
    first: Value,
    pub last: Var,
}

/// The extremes over the loop `stmt` that are not yet `known`. `out` is the block before it.
pub fn find(
    stmt: &Stmt,
    known: &BTreeMap<Var, Extreme>,
    out: &mut Writer<'_>,
) -> Vec<(Var, Extreme)> {
    let StmtKind::For(each) = &stmt.kind else { return Vec::new() };
    let (effects, mut found) = (Effects::of(from_ref(stmt), out.program), Vec::new());
    for &scalar in effects.writes.iter() {
        if !is_register(&out.program[scalar]) || !out.program[scalar].ty.is_float() {
            continue;
        }
        let Some((block, ordinal)) = sole_block(&each.body, scalar, each.var.into(), &effects)
        else {
            continue;
        };
        let Some((new, term, later_wins)) =
            update(block, scalar, out.program).filter(|it| !known.contains_key(&it.0))
        else {
            continue;
        };
        let writer = out
            .block
            .iter()
            .rfind(|it| Effects::without_variables(from_ref(it)).writes.contains(&scalar));
        let first = match writer.map(|it| &it.kind) {
            Some(&StmtKind::Store { value, .. }) => value,
            _ => out.load(Access::scalar(scalar)),
        };
        let last = out.program.new_var(new.ty);
        found.push((
            new,
            Extreme { scalar, outermost: each.var, term, ordinal, later_wins, first, last },
        ));
    }
    found
}

fn mentions(stmt: &Stmt, scalar: ArrayId) -> bool {
    Effects::without_variables(from_ref(stmt)).touches(scalar)
}

/// The block that has all the accesses to `scalar`, with the ordinal of its iterations.
fn sole_block<'a>(
    block: &'a [Stmt],
    scalar: ArrayId,
    ordinal: Index,
    nest: &Effects,
) -> Option<(&'a [Stmt], Index)> {
    let [only] = Vec::from_iter(block.iter().filter(|it| mentions(it, scalar)))[..] else {
        return Some((block, ordinal));
    };
    match &only.kind {
        StmtKind::For(each) if !each.count.any_var(&|var| nest.defines.contains(&var)) => {
            sole_block(&each.body, scalar, ordinal * &each.count + Index::from(each.var), nest)
        }
        StmtKind::If { .. } => {
            let [branch] =
                Vec::from_iter(only.blocks().filter(|it| it.iter().any(|it| mentions(it, scalar))))
                    [..]
            else {
                return None;
            };
            sole_block(branch, scalar, ordinal, nest)
        }
        _ => None,
    }
}

/// The new value, the term and who wins a tie, if all that `block` does with `scalar` is one update.
fn update(block: &[Stmt], scalar: ArrayId, program: &Program) -> Option<(Var, Value, bool)> {
    let accesses =
        Vec::from_iter(block.iter().filter(|it| mentions(it, scalar)).map(|it| &it.kind));
    let [
        &StmtKind::Load { var: old, mask: Value::TRUE, .. },
        &StmtKind::Store { value: Value::Var(new), .. },
    ] = accesses[..]
    else {
        return None;
    };
    let operands = block.iter().find_map(|stmt| match &stmt.kind {
        StmtKind::Let {
            var,
            value: Rvalue::Op(Op::Min | Op::Max | Op::Minimum | Op::Maximum, operands),
        } if *var == new => Some(operands),
        _ => None,
    })?;
    let (position, mut uses) = (operands.iter().position(|&it| it == old.into())?, 0);
    walk(block, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| uses += usize::from(var == old || var == new))
    });
    (uses == 2).then_some((new, operands[1 - position], position == 1))
}

/// A term's key has its rank in so many bits, and above them its distance from the extreme.
const RANK_BITS: i128 = 47;
/// The rank that stands for no term.
const NONE: i128 = (1 << RANK_BITS) - 1;

fn number(value: i128) -> Value {
    Scalar::int(Type::U64, value).into()
}

/// Fifteen bits that grow with the distance of two floats, and are zero only where they are equal.
/// A term that is computed again can round otherwise, so the winner is the nearest and need not be equal.
fn distance(sides: [Value; 2], out: &mut Writer<'_>) -> Value {
    let ty = carrier(sides[0].ty());
    let sides = sides.map(|it| convert(it, ty, out));
    let (equal, difference) = (out.op(Type::Bool, Op::Eq, &sides), out.op(ty, Op::Sub, &sides));
    let size = out.op(ty, Op::Abs, &[difference]);
    let bits = out.op(Type::unsigned(ty.bytes()), Op::Bitcast, &[size]);
    let bits = convert(bits, Type::U64, out);
    let top = out.op(Type::U64, Op::Shr, &[bits, number(ty.bits() as i128 - 16)]);
    let top = out.op(Type::U64, Op::Max, &[top, number(1)]);
    out.op(Type::U64, Op::Select, &[equal, number(0), top])
}

impl<'p> Backward<'p> {
    /// Finds the winners of the extremes over the loop `stmt`, and gives their updates.
    pub fn find_winners(&mut self, stmt: &'p Stmt, counter: Var, out: &mut Writer<'_>) -> Vec<Var> {
        let is_own =
            |it: &(&Var, &Extreme)| it.1.outermost == counter && self.activity.has(it.1.term);
        let own = Vec::from_iter(self.marks.extremes.iter().filter(is_own));
        for &(&new, extreme) in &own {
            let key = out.scalar("the winner", Type::U64, Space::Unplaced);
            out.store(key.clone(), number(i64::MAX.into()));
            self.search(stmt, extreme, &key, out);
            let key = out.load(key);
            let sides = [extreme.first, extreme.last.into()].map(|it| self.again.value(it, out));
            let mut first_wins = out.op(Type::Bool, Op::Eq, &sides);
            // As for one `max`, a tie goes to what has no gradient, or else to the first operand.
            if extreme.later_wins && self.activity.has(extreme.first) {
                let is_alone = out.op(Type::Bool, Op::Lt, &[number(NONE), key]);
                first_wins = out.op(Type::Bool, Op::And, &[first_wins, is_alone]);
            }
            let rank = out.op(Type::U64, Op::And, &[key, number(NONE)]);
            let rank = out.op(Type::U64, Op::Select, &[first_wins, number(NONE), rank]);
            self.winners.insert(new, rank.into());
        }
        own.into_iter().map(|it| *it.0).collect()
    }

    /// Lower for a term that wins a tie.
    fn rank(&self, extreme: &Extreme) -> Index {
        let ordinal =
            self.again.index(&extreme.ordinal).minimum(&(NONE - 1).into()).maximum(&Index::ZERO);
        if extreme.later_wins { -ordinal + (NONE - 1) } else { ordinal }
    }

    /// Runs through the terms under `stmt`, and leaves the lowest of their keys.
    fn search(&mut self, stmt: &'p Stmt, extreme: &Extreme, key: &Access, out: &mut Writer<'_>) {
        let inside = |this: &mut Self, block: &'p [Stmt], out: &mut Writer<'_>| {
            let Some(next) = block.iter().rfind(|it| mentions(it, extreme.scalar)) else { return };
            this.keeper.around.push(stmt);
            let earlier = block.iter().take_while(|&it| !std::ptr::eq(it, next));
            earlier.for_each(|it| this.keeper.compute_again(it, &mut this.again, out));
            this.search(next, extreme, key, out);
            this.keeper.around.pop();
        };
        match &stmt.kind {
            StmtKind::For(each) => out.repeat(
                &each.name,
                self.again.index(&each.count),
                Mapping::Serial,
                |out, counter| {
                    self.again.set(each.var, counter);
                    inside(self, &each.body, out);
                },
            ),
            StmtKind::If { condition, then, otherwise } => {
                let condition = self.again.value(*condition, out);
                let [then, otherwise] =
                    [then, otherwise].map(|it| out.nested(|out| inside(self, it, out)));
                out.push(StmtKind::If { condition, then, otherwise });
            }
            _ => {
                let sides = [extreme.term, extreme.last.into()].map(|it| self.again.value(it, out));
                let (far, rank) = (distance(sides, out), out.index(Type::U64, self.rank(extreme)));
                let far = out.op(Type::U64, Op::Shl, &[far, number(RANK_BITS)]);
                let (own, old) = (out.op(Type::U64, Op::Or, &[far, rank]), out.load(key.clone()));
                let least = out.op(Type::U64, Op::Min, &[old, own]);
                out.store(key.clone(), least);
            }
        }
    }

    /// The gradient at the extreme, if `rank` is that of the winner, and otherwise zero.
    fn share(&mut self, update: Var, rank: Index, out: &mut Writer<'_>) -> Value {
        let d = out.load(Access::scalar(self.gradient_of(self.marks.extremes[&update].scalar)));
        let has_won = out.bind(Type::Bool, Rvalue::IsZero(rank - &self.winners[&update]));
        out.op(d.ty(), Op::Select, &[has_won.into(), d, Scalar::zero(d.ty()).into()])
    }

    pub fn pass_to_winner(&mut self, update: Var, out: &mut Writer<'_>) {
        let extreme = &self.marks.extremes[&update];
        let share = self.share(update, self.rank(extreme), out);
        self.add(extreme.term, share, out);
    }

    /// Leaves the gradient for the value before the loop.
    pub fn pass_to_start(&mut self, update: Var, out: &mut Writer<'_>) {
        let share = self.share(update, NONE.into(), out);
        out.store(Access::scalar(self.gradient_of(self.marks.extremes[&update].scalar)), share);
        self.winners.remove(&update);
    }
}
