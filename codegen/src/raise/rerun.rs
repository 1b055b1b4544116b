//! Keeps the promise that what is finite in order stays finite, for folds whose parts can overflow
//! or meet infinity by themselves. A state that is not finite raises a flag, and the nest then runs
//! again as it was written, from copies of whatever it has overwritten and needs.
//!
//! ```text
//!                                    for t in 0..N {                           folding
//! for t in 0..N {                        fold Affine(h; a[t], x[t]); y[t] = h;
//!     h = a[t] * h + x[t];     =>        if !h.is_finite() { doubt = true; }
//!     y[t] = h;                      }
//! }                                  if doubt { the loop on the left }         seldom
//! ```

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::folds::Later;
use crate::analysis::band::band;
use crate::analysis::coverage::read_first;
use crate::analysis::dependence::Dependences;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::folds::Folds;
use crate::analysis::running::Running;
use crate::edit::{Renaming, Writer, for_loop};

pub struct Rerun {
    /// The nest as it was written.
    nest: Stmt,
    flag: Option<Access>,
    /// The arrays that a wrong state could have written where the right one does not.
    steered: BTreeSet<ArrayId>,
}

fn raise_if(condition: Value, flag: &Access, out: &mut Writer<'_>) {
    let (old, value) = (out.program.new_var(Type::U32), Scalar::int(Type::U32, 1).into());
    let raise = StmtKind::Atomic { old, op: AtomicOp::Apply(Op::Or), to: flag.clone(), value };
    out.guard(condition, vec![raise.at(out.at)]);
}

/// Raises the flag unless all of `scalars` are finite.
fn test(scalars: &[ArrayId], flag: &Access, out: &mut Writer<'_>) {
    let are_finite = scalars.iter().fold(Value::TRUE, |all, &scalar| {
        let value = out.load(Access::scalar(scalar));
        let size = out.op(value.ty(), Op::Abs, &[value]);
        let next =
            out.op(Type::Bool, Op::Lt, &[size, Scalar::float(value.ty(), f64::INFINITY).into()]);
        out.and(all, next)
    });
    raise_if(out.not(are_finite), flag, out);
}

/// Puts what `write` writes after each step of the fold of `state`.
fn after_steps(
    block: &mut Block,
    state: &[ArrayId],
    program: &mut Program,
    write: &dyn Fn(&Fold, &mut Writer<'_>),
) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| after_steps(inner, state, program, write));
        block.push(stmt.clone());
        if let StmtKind::Fold(fold) = &stmt.kind
            && fold.state == state
        {
            write(fold, &mut Writer::new(program, block, stmt.at));
        }
    }
}

impl Rerun {
    pub fn of(nest: &Stmt) -> Self {
        Self { nest: nest.clone(), flag: None, steered: BTreeSet::new() }
    }

    /// Makes a loop in the nest raise the flag where it has to, and gives whether it can be run so.
    pub fn watch(
        &mut self,
        each: &mut Loop,
        [before, after]: [&mut Block; 2],
        later: Later<'_>,
        at: SiteId,
        program: &mut Program,
    ) -> bool {
        let Some(Folds { mut folds, observed, .. }) = Folds::of(&each.body, program) else {
            return false;
        };
        folds.retain(|fold| fold.monoid.is_delicate() && fold.with[0].ty().is_float());
        if folds.is_empty() {
            return true;
        }
        let scalars = folds.iter().flat_map(|fold| fold.state.iter().copied()).collect();
        let running = Running::of(from_ref(&self.nest), &scalars, program);
        if running.decides_an_end || Effects::of_stmt(&self.nest, program).waits {
            return false;
        }
        self.steered.extend(running.steered);
        let flag = &*self.flag.get_or_insert_with(|| {
            let flag = Array::temporary("doubt", Type::U32, vec![Index::ONE], Space::Unplaced);
            Access { array: program.new_array(flag), index: vec![Index::ZERO] }
        });
        for Fold { monoid, state, .. } in &folds {
            let is_rescaled = matches!(monoid, Monoid::Rescaled(_));
            let watched = &state[usize::from(is_rescaled)..];
            if observed {
                after_steps(&mut each.body, state, program, &|_, out| test(watched, flag, out));
            }
            if !observed || state.iter().any(|&scalar| later(scalar)) {
                test(watched, flag, &mut Writer::new(program, after, at));
            }
            if is_rescaled {
                watch_the_start(each, state, flag, [before, after], at, program);
            }
        }
        true
    }

    /// Appends the nest as it has been `raised`, and what runs it again if need be.
    pub fn write(self, raised: Block, facts: &mut Facts, out: &mut Writer<'_>) {
        let Some(flag) = &self.flag else { return out.block.extend(raised) };
        out.push(StmtKind::Alloc(flag.array));
        out.store(flag.clone(), Scalar::zero(Type::U32).into());
        let spoilt = self.spoilt(out.program, facts);
        let copies: Vec<_> = spoilt.into_iter().map(|array| (array, out.copy_of(array))).collect();
        out.block.extend(raised);

        let seldom = |body: Block, out: &mut Writer<'_>| out.seldom(flag.clone(), body);
        for (array, copy) in copies {
            out.sweep(&out.program[array].shape.clone(), Vec::new(), &|out, index| {
                let restore = out.nested(|out| {
                    let value = out.load(Access { array: copy, index: index.clone() });
                    out.store(Access { array, index }, value);
                });
                seldom(restore, out);
            });
        }
        let loops = band(&self.nest, |each, _| each.mapping == Mapping::Parallel);
        let body = out.nested(|out| {
            seldom(loops.last().map_or(from_ref(&self.nest), |it| &it.body).to_vec(), out)
        });
        let wrap = |body, each: &&Loop| {
            vec![for_loop(each.var, &each.name, each.count.clone(), each.mapping, body).at(out.at)]
        };
        let nest = loops.iter().rev().fold(body, wrap);
        Renaming::default().copy(&nest, out.program, out.block);
    }

    /// The arrays that a second run would not find as the first did, as far as it matters.
    fn spoilt(&self, program: &Program, facts: &mut Facts) -> BTreeSet<ArrayId> {
        let (effects, needed) =
            (Effects::of_stmt(&self.nest, program), read_first(from_ref(&self.nest), program));
        let dependences = Dependences::of(&self.nest, program, facts);
        let mut is_overwritten = |array: ArrayId| {
            dependences.as_ref().is_none_or(|all| {
                all.pairs()
                    .any(|it| it.array == array && !it.early.writes && all.is_within(it, 0, facts))
            })
        };
        let is_spoilt = |array: &ArrayId| {
            self.steered.contains(array)
                || effects.updates.contains(array)
                || needed.contains(array) && is_overwritten(*array)
        };
        effects.writes.iter().copied().filter(is_spoilt).collect()
    }
}

/// As written, the sums become NaN if the top is minus infinity and so is the first `x`. A fold
/// passes over such an `x`, so this finds whether the first was one.
fn watch_the_start(
    each: &mut Loop,
    state: &[ArrayId],
    flag: &Access,
    [before, after]: [&mut Block; 2],
    at: SiteId,
    program: &mut Program,
) {
    let (ty, word) =
        (program[state[0]].ty, |value: i128| Value::from(Scalar::int(Type::U64, value)));
    let is_something = |value, out: &mut Writer<'_>| {
        out.op(Type::Bool, Op::Lt, &[Scalar::float(ty, f64::NEG_INFINITY).into(), value])
    };
    // Twice the number of an iteration, and one more if its `x` is something.
    let mut out = Writer::new(program, before, at);
    let (first, top) =
        (out.scalar("first", Type::U64, Space::Unplaced), out.load(Access::scalar(state[0])));
    let has_started = is_something(top, &mut out);
    out.store(first.clone(), word(-1));
    let counter = Index::from(each.var);
    after_steps(&mut each.body, state, program, &|fold, out| {
        let is_odd = is_something(fold.with[0], out);
        let bit = Index::from(out.op(Type::U8, Op::Cast, &[is_odd]));
        let mark = out.index(Type::U64, &counter * 2 + bit);
        out.fold(Monoid::Op(Op::Min), &[first.array], &[mark], fold.when);
    });
    let mut out = Writer::new(program, after, at);
    let first = out.load(first);
    let bit = out.op(Type::U64, Op::And, &[first, word(1)]);
    let (is_even, is_empty) = (out.op(Type::Bool, Op::Eq, &[bit, word(0)]), out.not(has_started));
    raise_if(out.and(is_even, is_empty), flag, &mut out);
}
