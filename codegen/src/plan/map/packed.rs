//! Has a thread take a whole vector of packed integers in each step of a sum along their rows, and
//! several rows at once, which share whatever else they load.
//!
//! ```text
//! for n in 0..N { for k in 0..K {          for n in (0..N).step_by(4) { for k in (0..K).step_by(32) {
//!     sum += nibble(w[[n, k / 2]], k)  =>      32 terms for each of four sums
//!         * x[k]; } }                      } }
//! ```
//!
//! A sum of scaled inner sums is first made one sum, of scaled pieces of those.

use nestrel_dsl::ir::*;

use super::Mapper;
use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, access_of, contains, for_each_use, is_loop, is_register};
use crate::analysis::layout::offset;
use crate::analysis::work::size;
use crate::edit::jam::lockstep;
use crate::edit::unroll::copies;
use crate::edit::{Renaming, Writer, expand_folds, for_loop};
use crate::machine::{VECTOR_BYTES, WARP};
use crate::prove::{dead_code, simplify};

const ROWS: i128 = 4;
/// The most iterations in one step, and the most statements of a row.
const MAX_STEP: i128 = 64;
const MAX_SIZE: usize = 80;

fn only_loop(block: &[Stmt]) -> Option<(usize, &Loop)> {
    let mut loops = (0..block.len()).filter(|&at| contains(&block[at..=at], &is_loop));
    match (loops.next().map(|at| (at, &block[at].kind)), loops.next()) {
        (Some((at, StmtKind::For(each))), None)
            if each.mapping == Mapping::Folding && each.hints == Hints::default() =>
        {
            Some((at, each))
        }
        _ => None,
    }
}

/// The folds of `block` itself, if each is a plain sum of floats.
fn sums(block: &[Stmt]) -> Option<Vec<&Fold>> {
    let folds = block
        .iter()
        .filter_map(|stmt| if let StmtKind::Fold(it) = &stmt.kind { Some(&**it) } else { None });
    let is_sum = |it: &&Fold| it.monoid == Monoid::Op(Op::Add) && it.with[0].ty().is_float();
    Some(folds.collect::<Vec<_>>()).filter(|all| !all.is_empty() && all.iter().all(is_sum))
}

/// How many iterations of `each` one vector of the integers of a `row` serves.
fn step(each: &Loop, row: Var, program: &Program) -> Option<i128> {
    let is_straight = each.body.iter().all(|it| {
        matches!(it.kind, StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Fold(_))
    });
    let mut loads = each.body.iter().filter_map(access_of).map(|it| it.0);
    sums(&each.body)
        .filter(|_| is_straight && loads.clone().all(|it| program[it.array].rank() > 0))?;
    loads.find_map(|from| {
        let (array, place) = (&program[from.array], offset(from, program));
        let lanes = (VECTOR_BYTES / array.ty.bytes()) as i128;
        (array.ty.is_integer() && array.aligned && place.mentions(row)).then_some(())?;
        [1, 2, 4, 8, 16].into_iter().map(|packed| packed * lanes).find(|&step| {
            let at = |within: i128| place.with(each.var, &(Index::from(each.var) * step + within));
            let is_aligned = at(0).exact_div(&lanes.into()).is_some();
            (16..=MAX_STEP).contains(&step)
                && is_aligned
                && at(step - 1) == at(0) + lanes - 1
                && at(step) == at(0) + lanes
                && each.count.exact_div(&step.into()).is_some()
        })
    })
}

/// Whether all that `outer` does with the sum of its loop at `position` is to add up multiples of it.
fn only_scales(outer: &Loop, position: usize, program: &Program) -> Option<()> {
    let (before, [inner, after @ ..]) = outer.body.split_at(position) else { return None };
    let [part] = Vec::from_iter(Effects::of_stmt(inner, program).writes)[..] else { return None };
    let starts = |stmt: &Stmt| match &stmt.kind {
        StmtKind::Store { to, value } => {
            to.array == part && *value == Scalar::zero(value.ty()).into()
        }
        StmtKind::Load { from, .. } => !is_register(&program[from.array]),
        kind => matches!(kind, StmtKind::Let { .. } | StmtKind::Alloc(_)),
    };
    (before.iter().all(starts) && before.iter().any(|it| it.kind == StmtKind::Alloc(part)))
        .then_some(())?;
    let mut linear = Vec::<Value>::new();
    for stmt in after {
        let mut uses = 0;
        for_each_use(stmt, program, &mut |var| uses += usize::from(linear.contains(&var.into())));
        match (&stmt.kind, uses) {
            (StmtKind::Load { var, from, .. }, 0) if from.array == part => {
                linear.push((*var).into())
            }
            (StmtKind::Load { from, .. }, 0) if !is_register(&program[from.array]) => {}
            (StmtKind::Let { var, value: Rvalue::Op(Op::Mul, _) }, 1) => linear.push((*var).into()),
            (StmtKind::Let { .. }, 0) => {}
            (StmtKind::Fold(fold), 1) if linear.contains(&fold.with[0]) => {}
            _ => return None,
        }
    }
    sums(after).map(|_| ())
}

impl Mapper<'_> {
    /// The nests that take the place of `stmt`, if it sums along rows of packed integers.
    pub(super) fn unpacks(&mut self, stmt: &Stmt) -> Option<Block> {
        let [rows] = free_band(stmt)[..] else { return None };
        let (position, outer) = only_loop(&rows.body)?;
        let is_long = |each: &Loop, times: f64| {
            self.facts.estimate(&each.count) * times >= 8.0 * f64::from(WARP)
        };
        (size(&rows.body) <= MAX_SIZE && !Effects::of(&rows.body, self.program).is_ordered())
            .then_some(())?;
        let (mut body, mut sum) = (rows.body.clone(), Block::new());
        let mut out = Writer::new(self.program, &mut sum, body[position].at);
        if let Some((at, inner)) = only_loop(&outer.body) {
            let (step, length) = (step(inner, rows.var, out.program)?, inner.count.as_constant()?);
            only_scales(outer, at, out.program)
                .filter(|()| length > 0 && is_long(outer, length as f64))?;
            let pieces = Index::from(length / step);
            out.repeat(&outer.name, &outer.count * &pieces, Mapping::Folding, |out, piece| {
                let mut terms =
                    out.nested(|out| copies(inner, piece.floor_mod(&pieces) * step, step, out));
                expand_folds(&mut terms, out.program);
                let code = [&outer.body[..at], &terms, &outer.body[at + 1..]].concat();
                Renaming::of(outer.var, piece.floor_div(&pieces)).copy(
                    &code,
                    out.program,
                    out.block,
                );
            });
        } else {
            let step = step(outer, rows.var, out.program).filter(|_| is_long(outer, 1.0))?;
            out.repeat(
                &outer.name,
                outer.count.floor_div(&step.into()),
                Mapping::Folding,
                |out, turn| copies(outer, turn * step, step, out),
            );
        }
        body.splice(position..=position, sum);
        let mark = self.facts.enter(stmt, 0);
        simplify::block(&mut body, self.program, self.facts);
        dead_code::block(&mut body, self.program);
        self.facts.leave(mark);

        let all = rows.count.maximum(&Index::ZERO);
        let whole = all.floor_div(&ROWS.into());
        let parts = [(whole.clone(), Index::ZERO, ROWS), (&all - &whole * ROWS, whole * ROWS, 1)];
        let nest = |(count, first, together): (Index, Index, i128)| {
            let (var, mut code) = (self.program.new_var(Type::U64), Block::new());
            let mut lanes: Vec<_> = (0..together)
                .map(|it| Renaming::of(rows.var, Index::from(var) * together + &first + it))
                .collect();
            lockstep(&body, &mut lanes, self.program, &mut code);
            let mut nest = Block::new();
            let mut out = Writer::new(self.program, &mut nest, stmt.at);
            out.push(for_loop(var, &rows.name, count, Mapping::Parallel, code));
            out.ask(Hints { mapping: Some(Mapping::Blocks), ..Hints::default() });
            nest
        };
        Some(parts.into_iter().filter(|it| it.0 != Index::ZERO).flat_map(nest).collect())
    }
}
