//! Lets a time loop make its next state in the array that held a copy of the last, and swap the two.
//! [`ping_pong`](super::ping_pong) then takes the swap away.
//!
//! ```text
//! for t in 0..T {                               for t in 0..T {
//!     let old = a;                        =>        for i in 0..N { old[i] = if i > 0 { f(a, i) } else { a[i] }; }
//!     for i in 1..N { a[i] = f(old, i); }           swap(a, old);
//! }                                             }
//! ```
//!
//! That is right where nothing writes either array between the copy and the nest, and each point of the
//! nest has only its own element of `a`.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::ping_pong::alternate;
use crate::analysis::band::free_band;
use crate::analysis::coverage::Sweep;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, rewrite_upwards, with_body};
use crate::prove::{dead_code, simplify};

/// The fewest elements of a state, below which it may live in registers; and the least share of them that
/// the nest has to cover.
const LARGE: f64 = 1024.0;
const MOST: f64 = 0.5;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_upwards(body, &mut facts, &mut |stmt, facts, out| {
            if without_copy(&stmt, facts, &mut Writer::new(program, out, stmt.at)).is_none() {
                out.push(stmt);
            }
        });
    });
    Ok(())
}

fn without_copy(stmt: &Stmt, facts: &mut Facts, out: &mut Writer<'_>) -> Option<()> {
    let StmtKind::For(each @ Loop { mapping: Mapping::Serial, .. }) = &stmt.kind else {
        return None;
    };
    (facts.most_workers() == 1).then_some(())?;
    let mark = facts.enter(stmt, 0);
    let body = with_swap(&each.body, out.program, facts);
    facts.leave(mark);
    let mut body = body?;
    dead_code::block(&mut body, out.program);
    alternate(&StmtKind::For(Loop { body, ..each.clone() }).at(stmt.at), out)
}

/// The body of a step, with a swap in place of its first copy that can have one.
fn with_swap(body: &[Stmt], program: &mut Program, facts: &mut Facts) -> Option<Block> {
    (0..body.len()).find_map(|position| {
        let ([state, old], (before, rest)) =
            (copied(&body[position], program)?, body.split_at(position));
        let effects = Vec::from_iter(rest[1..].iter().map(|it| Effects::of_stmt(it, program)));
        let next = effects.iter().position(|it| it.writes.contains(&state))?;
        let is_clear = |it: &Effects| !it.writes.contains(&old) && !it.is_ordered();
        effects[..=next].iter().all(is_clear).then_some(())?;
        let (between, nest) = (&rest[1..=next], &rest[next + 1]);
        let (element, axes) = own_element(nest, state, program, facts)?;

        let (mut new, mut renaming) = (before.to_vec(), Renaming::default());
        renaming.set_array(old, state);
        new.extend(renaming.apply(between.to_vec(), program));
        let out = &mut Writer::new(program, &mut new, nest.at);
        let Array { name, ty, shape, .. } = out.program[state].clone();
        let loops = free_band(nest);
        out.sweep(&shape, Vec::new(), &|out, index| {
            let (cell, value) = (
                out.scalar(&name, ty, Space::Unplaced),
                out.load(Access { array: state, index: index.clone() }),
            );
            out.store(cell.clone(), value);
            let (mut renaming, mut bounds, mut point) =
                (renaming.clone(), Vec::new(), loops[loops.len() - 1].body.clone());
            for (each, (own, whole)) in axes.iter().zip(element.index.iter().zip(&index)) {
                let counter = whole - own.constant_part();
                bounds.extend([&each.count - 1 - &counter, counter.clone()]);
                renaming.set(each.var, counter);
            }
            walk_mut(&mut point, &mut |stmt| {
                access_of_mut(stmt)
                    .filter(|it| it.array == state)
                    .into_iter()
                    .for_each(|it| *it = cell.clone())
            });
            let (inside, point) = (
                out.all_non_negative(bounds),
                out.nested(|out| renaming.copy(&point, out.program, out.block)),
            );
            out.guard(inside, point);
            let value = out.load(cell);
            out.store(Access { array: old, index }, value);
        });
        for_each_nested(out.block.last_mut()?, facts, |inner, facts| {
            simplify::block(inner, out.program, facts);
            dead_code::block(inner, out.program);
        });
        out.sweep(&shape, Vec::new(), &|out, index| {
            let [a, b] = [state, old].map(|array| Access { array, index: index.clone() });
            let (x, y) = (out.load(a.clone()), out.load(b.clone()));
            out.store(a, y);
            out.store(b, x);
        });
        new.extend_from_slice(&rest[next + 2..]);
        Some(new)
    })
}

/// The array that `stmt` copies as a whole, and the one of its shape that it copies to.
fn copied(stmt: &Stmt, program: &Program) -> Option<[ArrayId; 2]> {
    let loops = free_band(stmt);
    let [Stmt { kind: StmtKind::Load { var, from, mask: Value::TRUE }, .. }, store] =
        &loops.last()?.body[..]
    else {
        return None;
    };
    let StmtKind::Store { to, value } = &store.kind else { return None };
    let is_copy = *value == (*var).into()
        && from.array != to.array
        && from.index == to.index
        && program[from.array].shape == program[to.array].shape
        && [from, to].iter().all(|it| {
            program[it.array].origin != Origin::Temporary
                || program[it.array].space == Space::Unplaced
        });
    (is_copy && Sweep::of(&loops, to, program).is_some()).then_some([from.array, to.array])
}

/// The only element of `state` that a point of `nest` has, and the loop that runs along each of its axes,
/// if the points make up most of the array.
fn own_element<'a>(
    nest: &'a Stmt,
    state: ArrayId,
    program: &Program,
    facts: &Facts,
) -> Option<(Access, Vec<&'a Loop>)> {
    let (loops, mut elements) = (free_band(nest), Vec::new());
    let body = &loops.last()?.body;
    walk(body, &mut |stmt| {
        elements.extend(access_of(stmt).map(|it| it.0).filter(|it| it.array == state))
    });
    let (element, shape) = (*elements.first()?, &program[state].shape);
    let runs_along = |(each, (at, extent)): (&&Loop, (&Index, &Index))| {
        (at - Index::from(each.var))
            .as_constant()
            .is_some_and(|start| start >= 0 && facts.proves(&(extent - start - &each.count)))
            && each.hints == Hints::default()
            && !loops.iter().any(|it| each.count.mentions(it.var))
    };
    let along = |at: &Index| loops.iter().copied().find(|each| at.mentions(each.var));
    let axes = element.index.iter().map(along).collect::<Option<Vec<_>>>()?;
    let whole = facts.estimate(&program[state].element_count());
    let points: f64 = loops.iter().map(|it| facts.estimate(&it.count)).product();
    (elements.iter().all(|it| *it == element)
        && loops.len() == shape.len()
        && loops.iter().all(|each| axes.iter().any(|it| it.var == each.var))
        && axes.iter().zip(element.index.iter().zip(shape)).all(runs_along)
        && !contains(body, &|it| matches!(it, StmtKind::Atomic { .. }))
        && whole >= LARGE
        && points >= MOST * whole)
        .then(|| (element.clone(), axes))
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_step_needs_no_copy_of_its_state() {
        let text = "
            fn f<N>(a: [i32; N], y: [i32; N])
              for t < N
                alloc old: [i32; N]
                for i < N
                  value = a[i]
                  old[i] = value
                for j < N - 2
                  left = old[j]
                  right = old[j + 2]
                  own = a[j + 1]
                  both: i32 = Xor(left, right)
                  new: i32 = Or(both, own)
                  a[j + 1] = new
                last = old[t]
                y[t] = last";
        let misses = [
            ("own = a[j + 1]", "own = a[j]"),
            ("value = a[i]", "value = a[N - 1 - i]"),
            ("for j <", "first = y[0]\n                old[0] = first\n                for j <"),
        ];
        only_where_right(text, &[super::run], ") / 2", &misses);
    }
}
