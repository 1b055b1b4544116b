//! Splits a loop that appends at a cursor in two, so that neighbouring threads store neighbouring
//! elements: one collects what a chunk keeps in shared memory, and the other appends that.
//!
//! ```text
//! for i in chunk {                        for i in chunk {
//!     if x[i] > 0.0 {                         if x[i] > 0.0 { stage[n] = x[i]; n += 1; }
//!         y[kept] = x[i];         =>      }
//!         kept += 1;                      for k in 0..n { y[kept + k] = stage[k]; }
//! } }
//! ```

use nestrel_dsl::ir::*;

use crate::analysis::effects::Effects;
use crate::analysis::folds::Folds;
use crate::analysis::work::size;
use crate::edit::{Renaming, Writer};
use crate::prove::dead_code;

/// The most statements in the body, of which a thread gets a copy for each of its iterations.
const MAX_STATEMENTS: usize = 80;

pub(super) struct Compaction {
    /// The cursor's value before it moves on.
    old: Var,
    /// The body up to where it needs the cursor, in the last branch of its last branch.
    head: Block,
    depth: usize,
    tail: Block,
    /// What the tail takes from the head.
    inputs: Vec<Var>,
    at: SiteId,
}

/// The code under the last statement of `block`, if that is an `if` without an `else`.
fn last_branch(block: &mut Block) -> Option<&mut Block> {
    match &mut block.last_mut()?.kind {
        StmtKind::If { then, otherwise, .. } if otherwise.is_empty() => Some(then),
        _ => None,
    }
}

impl Compaction {
    pub fn of(each: &Loop, found: &Folds, program: &mut Program) -> Option<Self> {
        let [Fold { monoid: Monoid::Op(Op::Add), state, with, when: Value::TRUE }] =
            &found.folds[..]
        else {
            return None;
        };
        let cursor = state[0];
        let on_cursor = |stmt: &Stmt| {
            stmt.blocks().next().is_none()
                && Effects::without_variables(std::slice::from_ref(stmt)).touches(cursor)
        };
        let mut accesses = Vec::new();
        walk(&each.body, &mut |stmt| accesses.extend(on_cursor(stmt).then_some(stmt)));
        let [load, store] = accesses[..] else { return None };
        let StmtKind::Load { var: old, mask: Value::TRUE, .. } = load.kind else { return None };
        if size(&each.body) > MAX_STATEMENTS || with[0] != Scalar::int(Type::U64, 1).into() {
            return None;
        }
        let (mut head, mut depth) = (each.body.clone(), 0);
        let mut block = &mut head;
        while !block.contains(store) {
            block.retain(|stmt| stmt != load);
            (block, depth) = (last_branch(block)?, depth + 1);
        }
        block.retain(|stmt| !on_cursor(stmt));
        let needs_cursor = |stmt: &Stmt| found.running.reach(stmt, program);
        let mut tail = block.split_off(block.iter().position(needs_cursor)?);
        dead_code::block(&mut tail, program);
        let [early, late] = [&head, &tail].map(|code| Effects::of(code, program));
        // A failed check in the head would leave gaps in the stage.
        let separable = !early.checks
            && !early.touches(cursor)
            && !early.uses.contains(&old)
            && !early.allocates.iter().any(|&array| late.touches(array));
        let crosses = |var: &Var| *var == each.var || early.defines.contains(var);
        let inputs = late.uses.into_iter().filter(crosses).collect();
        (separable && depth > 0).then_some(Self { old, head, depth, tail, inputs, at: store.at })
    }

    /// The bytes that the stage needs for one iteration.
    pub fn bytes(&self) -> i128 {
        self.inputs.iter().map(|input| input.ty.bytes() as i128).sum()
    }

    pub fn stage(&self, size: i128, out: &mut Writer<'_>) -> Vec<ArrayId> {
        let array =
            |input: &Var| Array::temporary("kept", input.ty, vec![size.into()], Space::Shared);
        self.inputs.iter().map(|input| out.alloc(array(input))).collect()
    }

    /// The body of the first loop, which counts in the `U32` `kept`.
    pub fn collect(
        &self,
        stage: &[ArrayId],
        kept: &Access,
        size: i128,
        program: &mut Program,
    ) -> Block {
        let mut head = self.head.clone();
        if let Some(block) = (0..self.depth).try_fold(&mut head, |block, _| last_branch(block)) {
            let mut out = Writer::new(program, block, self.at);
            let old = out.load(kept.clone());
            // This changes no position, but tells the emitter how wide it is.
            let position =
                out.op(Type::U32, Op::And, &[old, Scalar::int(Type::U32, size - 1).into()]);
            for (&array, &input) in stage.iter().zip(&self.inputs) {
                out.store(Access { array, index: vec![position.into()] }, input.into());
            }
            out.fold(
                Monoid::Op(Op::Add),
                &[kept.array],
                &[Scalar::int(Type::U32, 1).into()],
                Value::TRUE,
            );
        }
        head
    }

    /// Appends the body of the second loop, for a chunk that finds the cursor at `first`.
    pub fn append(&self, stage: &[ArrayId], first: Value, position: Index, out: &mut Writer<'_>) {
        let step = out.index(Type::U64, position.clone());
        let mut renaming =
            Renaming::of(self.old, out.op(Type::U64, Op::Add, &[first, step]).into());
        for (&array, &input) in stage.iter().zip(&self.inputs) {
            renaming.set(input, out.load(Access { array, index: vec![position.clone()] }).into());
        }
        let mut tail = self.tail.clone();
        crate::edit::serialise(&mut tail);
        renaming.copy(&tail, out.program, out.block);
    }
}
