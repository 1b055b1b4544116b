//! Turns what one thread runs into what a block runs, with a loop over the threads for each stretch
//! between barriers.
//!
//! ```text
//! let v = a[t];                    for t in 0..T { kept[t] = a[t]; }
//! for k in 0..K {                  for k in 0..K {
//!     s[t] = v + k;                    for t in 0..T { s[t] = kept[t] + k; }
//!     barrier;              =>         for t in 0..T { b[t] += s[T - 1 - t]; }
//!     b[t] += s[T - 1 - t];        }
//! }
//! ```

use std::collections::BTreeSet;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::refusal;
use super::varying::Varying;
use crate::analysis::effects::{Effects, access_of_mut, contains, for_each_use};
use crate::edit::{Renaming, Writer, for_loop};

/// A loop over one axis of a grid or a block.
pub struct Axis {
    pub var: Var,
    pub name: String,
    pub count: Index,
    pub mapping: Mapping,
}

/// A condition that the threads in a stretch meet, or fail if the flag is false.
type Guard = (Value, bool);

struct Splitter<'a> {
    program: &'a mut Program,
    /// From the innermost out.
    axes: &'a [Axis],
    /// A thread's position in its block, and the number of threads there.
    thread: Index,
    threads: Index,
    warp_barriers: &'a FxHashSet<SiteId>,
    varying: Varying,
    /// How often each variable and array is used in the whole body.
    uses: FxHashMap<LaunchArg, usize>,
    /// The statement that gives a later stretch each variable: its definition, or a load.
    recalls: FxHashMap<Var, Stmt>,
    /// The variables that depend on memory.
    loaded: FxHashSet<Var>,
    /// The arrays that have gained a first axis, for the thread.
    widened: FxHashSet<ArrayId>,
    /// The variables that the body defines, and the ids of threads.
    inner: FxHashSet<Var>,
    allocations: Block,
    at: SiteId,
}

pub fn allocated(body: &[Stmt]) -> FxHashSet<ArrayId> {
    let mut arrays = FxHashSet::default();
    walk(body, &mut |stmt| {
        arrays.extend(if let StmtKind::Alloc(array) = stmt.kind { Some(array) } else { None })
    });
    arrays
}

pub fn split(
    program: &mut Program,
    body: Block,
    axes: &[Axis],
    (thread, threads): (Index, Index),
    warp_barriers: &FxHashSet<SiteId>,
    at: SiteId,
) -> Result<Block> {
    let (own, ids) = (allocated(&body), axes.iter().map(|axis| axis.var));
    let varying = Varying::new(&body, ids.clone(), &|array| own.contains(&array));
    let inner = Effects::of(&body, program).defines.into_iter().chain(ids).collect();
    let (uses, (recalls, loaded, widened, allocations)) =
        (count_uses(&body, program), Default::default());
    let mut splitter = Splitter {
        program,
        axes,
        thread,
        threads,
        warp_barriers,
        varying,
        uses,
        recalls,
        loaded,
        widened,
        inner,
        allocations,
        at,
    };
    let block = splitter.block(body, &[])?;
    Ok([splitter.allocations, block].concat())
}

fn count_uses(block: &[Stmt], program: &Program) -> FxHashMap<LaunchArg, usize> {
    let mut uses = FxHashMap::default();
    walk(block, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| {
            *uses.entry(LaunchArg::Scalar(var)).or_default() += 1
        });
        stmt.parts(|part| {
            if let Part::Reads(array) | Part::Writes(array) = part {
                *uses.entry(LaunchArg::Array(*array)).or_default() += 1;
            }
        });
    });
    uses
}

impl Splitter<'_> {
    fn block(&mut self, block: Block, guards: &[Guard]) -> Result<Block> {
        let (mut out, mut stretch) = (Block::new(), Block::new());
        for stmt in block {
            if !contains(std::slice::from_ref(&stmt), &|kind| *kind == StmtKind::Barrier) {
                stretch.push(stmt);
                continue;
            }
            self.stretch(std::mem::take(&mut stretch), guards, &mut out)?;
            let at = stmt.at;
            self.control(stmt, guards, &mut out).map_err(|error| error.at(&self.program[at]))?;
        }
        self.stretch(stretch, guards, &mut out).map(|()| out)
    }

    /// Lifts a loop or a branch that holds a barrier out of the thread loops.
    fn control(&mut self, stmt: Stmt, guards: &[Guard], out: &mut Block) -> Result<()> {
        let mut used = Vec::new();
        for_each_use(&stmt, self.program, &mut |var| used.push(var));
        let is_uniform = !self.varying.affects(&stmt)
            && (guards.is_empty() || !used.iter().any(|var| self.loaded.contains(var)));
        let (at, guarded) = (stmt.at, |condition, holds| [guards, &[(condition, holds)]].concat());
        let kind = match stmt.kind {
            StmtKind::If { condition, then, otherwise } if is_uniform => {
                let condition = self
                    .for_first_thread(used, out)
                    .value(condition, &mut Writer::new(self.program, out, at));
                StmtKind::If {
                    condition,
                    then: self.block(then, guards)?,
                    otherwise: self.block(otherwise, guards)?,
                }
            }
            StmtKind::If { condition, then, otherwise } => {
                out.extend(self.block(then, &guarded(condition, true))?);
                out.extend(self.block(otherwise, &guarded(condition, false))?);
                return Ok(());
            }
            StmtKind::For(each) if is_uniform => {
                let count = self.for_first_thread(used, out).index(&each.count);
                StmtKind::For(Loop { count, body: self.block(each.body, guards)?, ..each })
            }
            StmtKind::For(each) => {
                let count = self.longest(&each.count, guards, out);
                let var = self.program.new_var(Type::Bool);
                let value = Rvalue::NonNegative(&each.count - 1 - Index::from(each.var));
                self.recalls.insert(var, StmtKind::Let { var, value }.at(at));
                StmtKind::For(Loop {
                    count,
                    body: self.block(each.body, &guarded(var.into(), true))?,
                    ..each
                })
            }
            StmtKind::Repeat(repeat) if is_uniform && guards.is_empty() => {
                let stop =
                    Writer::new(self.program, out, at).scalar("done", Type::Bool, Space::Unplaced);
                let mut body = self.block(repeat.body, guards)?;
                for block in [&mut *out, &mut body] {
                    let mut to = Writer::new(self.program, block, at);
                    let done = to.load(Access { array: repeat.stop, index: vec![Index::ZERO] });
                    to.store(stop.clone(), done);
                }
                StmtKind::Repeat(Repeat { stop: stop.array, body, ..repeat })
            }
            StmtKind::Repeat(_) => {
                return Err(refusal(
                    "this loop holds a barrier or a shuffle, but threads may leave it at different times",
                ));
            }
            _ if guards.is_empty() || self.warp_barriers.contains(&at) => return Ok(()),
            _ => {
                return Err(refusal(
                    "every thread of a block must reach this barrier, but the way to it depends on the thread",
                ));
            }
        };
        out.push(kind.at(at));
        Ok(())
    }

    /// Computes variables that are the same for all threads, outside the thread loops.
    fn for_first_thread(&mut self, vars: Vec<Var>, out: &mut Block) -> Renaming {
        let mut renaming = Renaming::default();
        self.axes.iter().for_each(|axis| renaming.set(axis.var, Index::ZERO));
        renaming.copy(&self.recall(vars, &mut FxHashSet::default()), self.program, out);
        renaming
    }

    /// The largest value of `count` among the threads that meet `guards`.
    fn longest(&mut self, count: &Index, guards: &[Guard], out: &mut Block) -> Index {
        let mut to = Writer::new(self.program, out, self.at);
        let most = to.scalar("longest", Type::U64, Space::Unplaced);
        to.store(most.clone(), Scalar::zero(Type::U64).into());
        let update = to.nested(|to| {
            let operands =
                [to.load(most.clone()), to.index(Type::U64, count.maximum(&Index::ZERO))];
            let larger = to.op(Type::U64, Op::Max, &operands);
            to.store(most.clone(), larger);
        });
        self.thread_loops(update, guards, false, out);
        Writer::new(self.program, out, self.at).load(most).into()
    }

    /// Appends the thread loops for statements without a barrier, and keeps what later ones need.
    fn stretch(&mut self, mut stretch: Block, guards: &[Guard], out: &mut Block) -> Result<()> {
        let here = count_uses(&stretch, self.program);
        let is_used_later = |uses: &FxHashMap<_, usize>, name| uses.get(&name) > here.get(&name);
        let mut recomputed = FxHashSet::default();
        for stmt in &stretch {
            let (StmtKind::Let { var, .. } | StmtKind::Load { var, .. } | StmtKind::Clock(var)) =
                stmt.kind
            else {
                continue;
            };
            let mut is_loaded = !matches!(stmt.kind, StmtKind::Let { .. });
            for_each_use(stmt, self.program, &mut |used| is_loaded |= self.loaded.contains(&used));
            self.loaded.extend(is_loaded.then_some(var));
            // An index is always computed again, since its range is known only from its definition.
            recomputed.extend(
                (!is_loaded || matches!(stmt.kind, StmtKind::Let { value: Rvalue::Index(_), .. }))
                    .then_some(var),
            );
        }
        let (mut needed, mut recalls, mut saves) = (FxHashSet::default(), Vec::new(), Block::new());
        for stmt in stretch.iter().rev() {
            match stmt.kind {
                StmtKind::Let { var, .. } | StmtKind::Load { var, .. } | StmtKind::Clock(var)
                    if needed.contains(&var)
                        || is_used_later(&self.uses, LaunchArg::Scalar(var)) =>
                {
                    if recomputed.contains(&var) {
                        for_each_use(stmt, self.program, &mut |used| _ = needed.insert(used));
                        recalls.push((var, stmt.clone()));
                        continue;
                    }
                    let array = Array::temporary(
                        "kept",
                        var.ty,
                        vec![self.threads.clone()],
                        Space::Unplaced,
                    );
                    let array =
                        Writer::new(self.program, &mut self.allocations, stmt.at).alloc(array);
                    let place = Access { array, index: vec![self.thread.clone()] };
                    saves
                        .push(StmtKind::Store { to: place.clone(), value: var.into() }.at(stmt.at));
                    recalls.push((
                        var,
                        StmtKind::Load { var, from: place, mask: Value::TRUE }.at(stmt.at),
                    ));
                }
                StmtKind::Alloc(array) if is_used_later(&self.uses, LaunchArg::Array(array)) => {
                    if self.program[array]
                        .shape
                        .iter()
                        .any(|extent| extent.any_var(&|var| self.inner.contains(&var)))
                    {
                        return Err(refusal("an allocation that lives across a barrier must get its size from outside the launch").at(&self.program[stmt.at]));
                    }
                    self.program[array].shape.insert(0, self.threads.clone());
                    self.widened.insert(array);
                    self.allocations.push(stmt.clone());
                }
                _ => {}
            }
        }
        stretch.retain(
            |stmt| !matches!(stmt.kind, StmtKind::Alloc(array) if self.widened.contains(&array)),
        );
        stretch.extend(saves);
        walk_mut(&mut stretch, &mut |stmt| {
            if let Some(access) =
                access_of_mut(stmt).filter(|access| self.widened.contains(&access.array))
            {
                access.index.insert(0, self.thread.clone());
            }
        });
        if stretch.iter().any(|stmt| !matches!(stmt.kind, StmtKind::Let { .. })) {
            self.thread_loops(stretch, guards, true, out);
        }
        self.recalls.extend(recalls);
        Ok(())
    }

    /// The statements that give `vars` their values from earlier stretches, but for those `known`.
    fn recall(&self, mut vars: Vec<Var>, known: &mut FxHashSet<Var>) -> Block {
        let mut needed = BTreeSet::new();
        while let Some(var) = vars.pop() {
            if let Some(stmt) = self.recalls.get(&var).filter(|_| known.insert(var)) {
                needed.insert(var);
                for_each_use(stmt, self.program, &mut |used| vars.push(used));
            }
        }
        needed.iter().map(|var| self.recalls[var].clone()).collect()
    }

    fn thread_loops(
        &mut self,
        stretch: Block,
        guards: &[Guard],
        may_be_parallel: bool,
        out: &mut Block,
    ) {
        let (mut known, at) =
            (FxHashSet::default(), stretch.first().map_or(self.at, |stmt| stmt.at));
        let tests: Vec<_> = guards
            .iter()
            .map(|(condition, _)| self.recall(condition.as_var().into_iter().collect(), &mut known))
            .collect();
        let used = Effects::of(&stretch, self.program).uses.into_iter().collect();
        let mut body = [self.recall(used, &mut known), stretch].concat();
        for (mut test, &(condition, holds)) in tests.into_iter().zip(guards).rev() {
            let (then, otherwise) = if holds { (body, Block::new()) } else { (Block::new(), body) };
            test.push(StmtKind::If { condition, then, otherwise }.at(at));
            body = test;
        }
        for axis in self.axes {
            let mapping = if may_be_parallel { axis.mapping } else { Mapping::Serial };
            body =
                vec![for_loop(axis.var, &axis.name, axis.count.clone(), mapping, body).at(self.at)];
        }
        Renaming::default().copy(&body, self.program, out);
    }
}
