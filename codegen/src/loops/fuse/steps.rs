//! Takes several steps of a time loop in one pass over its arrays.
//!
//! ```text
//! for t in 0..T {                 let mut c = a;
//!     b = f(a);                   for t in 0..T / 2 { c = g(f(a)); a = g(f(c)); }
//!     a = g(b);             =>    if T is odd { b = f(a); a = g(b); } else { b = f(c); }
//! }
//! ```
//!
//! The steps may do more, such as keep a history or add to a sum. That is right where nothing else writes
//! `a`, `b` or what `f` reads, nothing reads `b` before `f` has made it, and all steps store the same elements.

use std::collections::{BTreeSet, VecDeque};
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::producer::Producer;
use super::siblings;
use crate::analysis::band::free_band;
use crate::analysis::coverage::read_first;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, rewrite_upwards, with_body};
use crate::prove::{dead_code, simplify};

/// Arrays smaller than this stay in the card's cache from one step to the next.
const LARGE_BYTES: f64 = 8e6;
/// Fewer steps than this do not repay the copy.
const MANY_STEPS: f64 = 3.0;
/// Along a shorter axis every point tests the border, and so shares no work with its neighbours.
const LONG_AXIS: f64 = 200.0;
/// The most statements that computing `b` where it is read may copy, without the tests of borders, for each
/// array that this saves a pass over.
const MAX_COPIED: usize = 80;
/// The most nests in a step.
const MAX_NESTS: usize = 8;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.target.gpu().is_some() {
        with_body(program, |program, body| block(body, program, &mut facts));
    }
    Ok(())
}

fn block(code: &mut Block, program: &mut Program, facts: &mut Facts) {
    let mut rest = VecDeque::from(std::mem::take(code));
    while let Some(mut stmt) = rest.pop_front() {
        let start = code.len();
        if let Some(pass) = Pass::of(&stmt, program, facts) {
            let is_wanted = !code.iter().any(|it| it.kind == StmtKind::Alloc(pass.between))
                || read_first(rest.make_contiguous(), program).contains(&pass.between);
            pass.repeat(is_wanted, &mut Writer::new(program, code, stmt.at));
        } else {
            for_each_nested(&mut stmt, facts, |inner, facts| block(inner, program, facts));
            code.push(stmt);
        }
        code[start..].iter().for_each(|it| facts.pass(it));
    }
}

/// An iteration of a time loop that stores nothing `between`, and leaves its new `state` in `next`.
struct Pass<'a> {
    each: &'a Loop,
    code: Block,
    /// The nest that stores only what is between.
    first: Stmt,
    state: ArrayId,
    between: ArrayId,
    next: ArrayId,
    fills_next: bool,
}

impl<'a> Pass<'a> {
    fn of(stmt: &'a Stmt, program: &mut Program, facts: &mut Facts) -> Option<Self> {
        let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
            return None;
        };
        ((2..=MAX_NESTS).contains(&each.body.len())
            && each.body.iter().all(|nest| !free_band(nest).is_empty())
            && each.hints == Hints::default()
            && facts.estimate(&each.count) >= MANY_STEPS)
            .then_some(())?;
        let effects = Effects::without_variables(&each.body);
        let is_large = |array: &ArrayId| {
            facts.estimate(&program[*array].element_count()) * program[*array].ty.bytes() as f64
                >= LARGE_BYTES
        };
        let large = Vec::from_iter(effects.writes.iter().copied().filter(is_large));
        (!large.is_empty() && !effects.is_ordered()).then_some(())?;

        let mark = facts.enter(stmt, 0);
        let nests = joined(each.body.clone(), program, facts);
        let writes = Vec::from_iter(nests.iter().map(|it| Effects::of_stmt(it, program).writes));
        let mut producers = Vec::new();
        for &array in &effects.writes {
            if let [at] =
                Vec::from_iter((0..nests.len()).filter(|&at| writes[at].contains(&array)))[..]
                && let Some(nest) = storing(&nests[at], &|it| it == array, program, facts)
            {
                let producer = Producer::of(&nest, &Effects::of_stmt(&nest, program), program);
                producers.extend(producer.map(|it| (at, it, nest)));
            }
        }
        let pairs = producers.iter().flat_map(|a| producers.iter().map(move |b| [a, b]));
        let pass = pairs
            .filter(|[there, back]| there.0 < back.0 && large.contains(&back.1.target.array))
            .find_map(|pair| Self::with(each, &nests, pair, program, facts));
        facts.leave(mark);
        pass
    }

    /// `there` and `back` are what the nests at `first` and `second` store in the two arrays.
    fn with(
        each: &'a Loop,
        nests: &[Stmt],
        [(first, there, alone), (second, back, ending)]: [&(usize, Producer, Stmt); 2],
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<Self> {
        let (state, between) = (back.target.array, there.target.array);
        let written = Effects::without_variables(nests).writes;
        let reads = |code: &[Stmt], array| Effects::without_variables(code).reads.contains(&array);
        let is_fixed = |nest: &Stmt| !free_band(nest).iter().any(|it| it.count.mentions(each.var));
        (there.inputs.iter().filter(|it| written.contains(it)).eq([&state])
            && back.inputs.contains(&between)
            && is_fixed(alone)
            && is_fixed(ending)
            && !reads(&nests[..=*first], between)
            && !reads(from_ref(&nests[*second]), state)
            && !contains(nests, &|it| matches!(it, StmtKind::Atomic { .. }))
            && pays(there, nests, program, facts))
        .then_some(())?;

        let Array { name, ty, shape, .. } = program[state].clone();
        let (next, mut code) =
            (program.new_array(Array::temporary(name, ty, shape, Space::Unplaced)), Block::new());
        for (at, mut nest) in nests.iter().cloned().enumerate() {
            if at >= *second {
                walk_mut(std::slice::from_mut(&mut nest), &mut |stmt| {
                    let access = access_of_mut(stmt).filter(|it| it.array == state);
                    access.into_iter().for_each(|it| it.array = next)
                });
            }
            if at > *first {
                there.inline_into(&mut nest, program, facts);
            }
            code.extend(storing(&nest, &|it| it != between, program, facts));
        }
        let code = joined(code, program, facts);
        Some(Self {
            each,
            code,
            first: alone.clone(),
            state,
            between,
            next,
            fills_next: back.is_whole(),
        })
    }

    /// The array between is left as it should be only if it `is_wanted` afterwards.
    fn repeat(&self, is_wanted: bool, out: &mut Writer<'_>) {
        let Self { each, state, next, .. } = self;
        let rounds = each.count.maximum(&Index::ZERO).floor_div(&2.into());
        let (any, is_odd) =
            (out.non_negative(&rounds - 1), out.non_negative(&each.count - 1 - &rounds * 2));
        let joined = out.nested(|out| {
            let other = match self.fills_next {
                true => out.alloc(out.program[*next].clone()),
                false => out.copy_of(*state),
            };
            let copy = |code: &[Stmt], counter, [from, to]: [ArrayId; 2], out: &mut Writer<'_>| {
                let mut renaming = Renaming::of(each.var, counter);
                renaming.set_array(*state, from);
                renaming.set_array(*next, to);
                renaming.copy(code, out.program, out.block);
            };
            out.repeat(&each.name, rounds.clone(), Mapping::Serial, |out, round| {
                copy(&self.code, &round * 2, [*state, other], out);
                copy(&self.code, &round * 2 + 1, [other, *state], out);
            });
            if is_wanted {
                let is_even = out.not(is_odd);
                let last = out.nested(|out| {
                    copy(from_ref(&self.first), &each.count - 1, [other, *state], out)
                });
                out.guard(is_even, last);
            }
        });
        out.guard(any, joined);
        let last = out.nested(|out| {
            Renaming::of(each.var, &each.count - 1).copy(&each.body, out.program, out.block)
        });
        out.guard(is_odd, last);
    }
}

/// Whether the readers in `nests` can afford to compute what they read of `there`.
fn pays(there: &Producer, nests: &[Stmt], program: &Program, facts: &Facts) -> bool {
    let (mut reads, mut size) = (Vec::new(), 0);
    walk(nests, &mut |stmt| {
        let index = access_of(stmt).filter(|_| there.is_read_by(stmt)).map(|(at, _)| &at.index);
        reads.extend(index.filter(|it| !reads.contains(it)))
    });
    walk(&there.body, &mut |stmt| {
        size += usize::from(!matches!(stmt.kind, StmtKind::Let { var, .. } if var.ty == Type::Bool))
    });
    let shape = &program[there.target.array].shape;
    let is_mostly_inside = shape.iter().enumerate().all(|(axis, extent)| {
        facts.estimate(extent) >= LONG_AXIS || reads.iter().all(|at| at[axis] == reads[0][axis])
    });
    is_mostly_inside
        && (1..=MAX_COPIED * (there.inputs.len() + 1).min(3)).contains(&(reads.len() * size))
        && !contains(&there.body, &is_loop)
}

fn joined(nests: Block, program: &mut Program, facts: &mut Facts) -> Block {
    let mut all = Block::new();
    nests.into_iter().for_each(|nest| siblings::append(nest, &mut all, program, facts));
    all.iter_mut().for_each(|nest| tidy(nest, program, facts));
    all
}

fn tidy(nest: &mut Stmt, program: &mut Program, facts: &mut Facts) {
    for_each_nested(nest, facts, |inner, facts| {
        simplify::block(inner, program, facts);
        dead_code::block(inner, program);
    });
}

/// What is left of `nest` with only its stores to the arrays that are `kept`, and to its own. There is
/// none if it reads one of the others, since that may be what it has stored.
fn storing(
    nest: &Stmt,
    kept: &dyn Fn(ArrayId) -> bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Stmt> {
    let (mut code, writes) = (vec![nest.clone()], Effects::of_stmt(nest, program).writes);
    let dropped = BTreeSet::from_iter(writes.iter().copied().filter(|&it| !kept(it)));
    if !dropped.is_empty() {
        rewrite_upwards(&mut code, facts, &mut |stmt, _, out| {
            if !matches!(&stmt.kind, StmtKind::Store { to, .. } if dropped.contains(&to.array)) {
                out.push(stmt);
            }
        });
        dead_code::block(&mut code, program);
    }
    code.pop().filter(|it| Effects::of_stmt(it, program).reads.is_disjoint(&dropped))
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn every_step_stores_the_same_elements() {
        let text = "
            fn f<N>(a: [i32; N, N], b: [i32; N, N], edge: [i32; N])
              for t < N
                for i < N
                  first = a[i, 0]
                  edge[i] = first
                  for j < N - 2
                    value = a[i, j]
                    b[i, j] = value
                for p < N
                  for q < N - 1
                    own = b[p, q]
                    beside = b[p, q + 1]
                    next: i32 = Xor(own, beside)
                    a[p, q] = next";
        only_where_right(text, &[super::run], "alloc a", &[("j < N - 2", "j < N - t")]);
    }

    #[test]
    fn a_step_may_keep_a_history_and_a_sum() {
        let text = "
            fn f<N>(a: [i32; N, N], b: [i32; N, N], r: [i32; N, N], sum: [i32; N, N], kept: [i32; N, N, N])
              for t < N
                for i < N - 1
                  for j < N
                    upper = a[i, j]
                    lower = a[i + 1, j]
                    rate = r[i, j]
                    both: i32 = Xor(upper, lower)
                    new: i32 = Xor(both, rate)
                    b[i, j] = new
                    kept[t, i, j] = upper
                for p < N - 1
                  for q < N
                    own = b[p, q]
                    below = b[p + 1, q]
                    next: i32 = Or(own, below)
                    a[p, q] = next
                    old = sum[p, q]
                    more: i32 = Xor(old, next)
                    sum[p, q] = more";
        let misses = [
            ("rate = r[i, j]", "rate = sum[i, j]"),
            ("rate = r[i, j]", "rate = b[i, j]"),
            ("kept[t, i, j] = upper", "r[i, j] = upper"),
            ("old = sum[p, q]", "old = a[N - 1, q]"),
            ("sum[p, q] = more", "b[p, q] = more"),
            ("for i < N - 1", "for i < N - 1 - t"),
            ("for p < N - 1", "for p < N - 1 - t"),
            (
                "b[i, j] = new",
                "upper2 = b[i, j]\n                    b[i, j] = new\n                    kept[0, i, j] = upper2",
            ),
        ];
        only_where_right(text, &[super::run], "alloc a", &misses);
    }
}
