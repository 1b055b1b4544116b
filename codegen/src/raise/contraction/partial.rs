//! Sums beforehand the factors that one loop of a large sum runs through, where they are the same for many
//! of its other terms or results.
//!
//! ```text
//! for j in 0..J {                                       for i in 0..I { part[i] = the sum of a[[.., i]]; }
//!     for n in 0..N { for i in 0..I {             =>    for j in 0..J {
//!         y[j] += a[[n, i]] * b[[i, j]];                    for i in 0..I { y[j] += part[i] * b[[i, j]]; }
//! } } }                                                 }
//! ```
//!
//! That is right if nothing skips a term by that loop's counter. A sum that comes out not finite is taken
//! again as written.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::term::{CHANGING, Set, Term};
use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::transitions::Expressions;
use crate::analysis::work::work;
use crate::context::Context;
use crate::edit::band::Band;
use crate::edit::{Renaming, Writer, expand_folds, rewrite_downwards, with_body};
use crate::prove::dead_code;

/// Fewer operations do not repay a launch. The loop, and the use of each part, have to be this long.
const MUCH_WORK: f64 = 1e8;
const LONG: f64 = 16.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |stmt, facts, out| {
            let mark = facts.mark();
            let nests =
                (facts.most_workers() == 1).then(|| in_two(&stmt, program, facts)).flatten();
            facts.leave(mark);
            out.extend(nests.unwrap_or_else(|| vec![stmt]));
        });
    });
    Ok(())
}

/// Leaves what it learns of the counters in `facts`.
fn in_two(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Block> {
    let loops = free_band(stmt);
    let inner = &loops.last()?.body;
    let is_plain = !Effects::of(inner, program).is_ordered()
        && !contains(inner, &|it| matches!(it, StmtKind::Atomic { .. }));
    let position = inner.iter().position(|it| is_loop(&it.kind)).filter(|_| is_plain)?;
    (work(std::slice::from_ref(stmt), program, facts) >= MUCH_WORK).then_some(())?;
    let mut band = Band::take(stmt, loops.len(), program, facts);
    (band.body == *inner).then_some(())?;
    band.enter(facts);
    let (term, update) = Term::find(band.axes(), inner, program, facts)?;
    let ty = update.term.ty();
    let is_sum = update.fold == Op::Add && matches!(ty, Type::F32 | Type::F64);
    (is_sum && term.axes.iter().all(|it| facts.proves(&(&it.1 - 1)))).then_some(())?;

    let (factors, length) =
        (term.leaves(Op::Mul, update.term), |axis: usize| facts.estimate(&term.axes[axis].1));
    let of = |axis: usize| {
        factors
            .iter()
            .map(|&it| term.depends(it))
            .filter(|set| set >> axis & 1 == 1)
            .fold(0, |all: Set, set| all | set)
    };
    let suits = |&axis: &usize| {
        let uses: f64 =
            (0..term.axes.len()).filter(|other| of(axis) >> other & 1 == 0).map(length).product();
        of(axis) != 0
            && of(axis) & CHANGING == 0
            && of(axis).count_ones() as usize <= MAX_RANK
            && uses.min(length(axis)) >= LONG
            && term.skips().iter().all(|&it| term.depends(it) >> axis & 1 == 0)
    };
    let axis = (loops.len()..term.axes.len()).find(suits)?;
    let is_summed = |factor: Value| term.depends(factor) >> axis & 1 == 1;
    let kept = Vec::from_iter(
        (0..term.axes.len())
            .filter(|&it| it != axis && of(axis) >> it & 1 == 1)
            .map(|it| term.axes[it].clone()),
    );
    let (counter, count) = term.axes[axis].clone();
    let multiply = |with: &mut dyn FnMut(Value) -> Option<Value>, out: &mut Writer<'_>| {
        product(&term, &factors, update.term, with, out).expect("a factor follows the axis")
    };

    let mut nests = Block::new();
    let out = &mut Writer::new(program, &mut nests, update.at);
    let shape = Vec::from_iter(kept.iter().map(|it| it.1.clone()));
    let parts = out.alloc(Array::temporary("parts", ty, shape.clone(), Space::Unplaced));
    out.sweep(&shape, Vec::new(), &|out, index| {
        let total = out.scalar("part", ty, Space::Unplaced);
        out.store(total.clone(), Scalar::float(ty, -0.0).into());
        out.repeat("term", count.clone(), Mapping::Folding, |out, step| {
            let (mut renaming, mut code) = (
                Renaming::of(counter, step),
                out.nested(|out| {
                    term.slice(of(axis), facts, out);
                    let value = multiply(&mut |it| is_summed(it).then_some(it), out);
                    out.fold(Monoid::Op(Op::Add), &[total.array], &[value], Value::TRUE);
                }),
            );
            dead_code::block(&mut code, out.program);
            kept.iter().zip(&index).for_each(|(axis, at)| renaming.set(axis.0, at.clone()));
            renaming.copy(&code, out.program, out.block);
        });
        let sum = out.load(total);
        out.store(Access { array: parts, index }, sum);
    });

    // The sum takes the parts for its innermost term, and leaves out the loop that they stand for.
    let (mut written, mut sum) = (vec![inner[position].clone()], vec![inner[position].clone()]);
    let (mut folds, mut are_whole) = (0, true);
    walk(&sum, &mut |stmt| match &stmt.kind {
        StmtKind::Fold(_) => folds += 1,
        StmtKind::For(each) => are_whole &= term.axes.contains(&(each.var, each.count.clone())),
        _ => {}
    });
    (folds == 1 && are_whole).then_some(())?;
    walk_mut(&mut sum, &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind
            && each.var == counter
        {
            each.count = Index::ONE;
        }
        for block in stmt.blocks_mut() {
            let Some(Stmt { kind: StmtKind::Fold(mut fold), at }) =
                block.pop_if(|it| matches!(it.kind, StmtKind::Fold(_)))
            else {
                continue;
            };
            let out = &mut Writer::new(out.program, block, at);
            let index = kept.iter().map(|it| it.0.into()).collect();
            let mut part = Some(out.load(Access { array: parts, index }));
            let value = multiply(&mut |it| if is_summed(it) { part.take() } else { Some(it) }, out);
            let value = if update.op == Op::Sub { out.op(ty, Op::Neg, &[value]) } else { value };
            fold.when = term.skips().iter().fold(Value::TRUE, |all, &it| out.and(all, it));
            fold.with = vec![value];
            out.push(StmtKind::Fold(fold));
        }
    });
    let code = out.nested(|out| {
        let start = out.load(update.total.clone());
        out.block.extend(sum);
        if !factors.iter().all(|&it| is_summed(it)) {
            let found = out.load(update.total.clone());
            let size = out.op(ty, Op::Abs, &[found]);
            let is_finite =
                out.op(Type::Bool, Op::Lt, &[size, Scalar::float(ty, f64::INFINITY).into()]);
            let (is_lost, flag) =
                (out.not(is_finite), out.scalar("lost", Type::U32, Space::Unplaced));
            let raised = out.op(Type::U32, Op::Cast, &[is_lost]);
            out.store(flag.clone(), raised);
            expand_folds(&mut written, out.program);
            let again = out.nested(|out| {
                out.store(update.total.clone(), start);
                Renaming::default().copy(&written, out.program, out.block);
            });
            out.seldom(flag, again);
        }
    });
    band.body.splice(position..=position, code);
    dead_code::block(&mut band.body, program);
    nests.push(band.into_nest(Mapping::Parallel));
    Some(nests)
}

/// The product `value`, `with` each of its `factors` replaced or left out. It is grouped as written, since
/// another grouping may underflow.
fn product(
    term: &Term,
    factors: &[Value],
    value: Value,
    with: &mut dyn FnMut(Value) -> Option<Value>,
    out: &mut Writer<'_>,
) -> Option<Value> {
    let Some((Op::Mul, &[left, right])) =
        term.operation(value).filter(|_| !factors.contains(&value))
    else {
        return with(value);
    };
    match [left, right].map(|side| product(term, factors, side, with, out)) {
        [Some(left), Some(right)] => Some(out.op(value.ty(), Op::Mul, &[left, right])),
        [left, right] => left.or(right),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_factor_that_all_results_share_is_summed_once() {
        let text = "
            fn f<N>(a: [f32; N, N], b: [f32; N, N], y: [f32; N])
              for j < N
                alloc sum: [f32; ]
                sum[] = 0.0
                for n < N
                  for i < N
                    below = j - i >= 0
                    if below
                      left = a[n, i]
                      right = b[i, j]
                      term: f32 = Mul(left, right)
                      old = sum[]
                      new: f32 = Sub(old, term)
                      sum[] = new
                total = sum[]
                y[j] = total";
        let misses = [
            ("j - i >= 0", "n - i >= 0"),
            ("b[i, j]", "b[n, j]"),
            ("Mul(left", "Max(left"),
            ("for i < N", "for i < n"),
        ];
        only_where_right(text, &[crate::raise::folds::run, super::run], "parts#", &misses);
    }
}
