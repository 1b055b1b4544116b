//! Joins a thread's accesses to neighbouring elements into aligned ones of up to 16 bytes.
//!
//! ```text
//! a = x[4 * i]; b = x[4 * i + 1]; ..; d = x[4 * i + 3];    =>    (a, b, c, d) = x[4 * i..];
//! ```

use std::collections::BTreeMap;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::effects::Effects;
use crate::analysis::layout::{element_at, offset};
use crate::context::Context;
use crate::edit::{for_each_launch, with_body};
use crate::machine::VECTOR_BYTES;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.target.gpu().is_some() {
        with_body(program, |program, body| {
            for_each_launch(body, &mut |launch, _| block(&mut launch.body, program))
        });
    }
    Ok(())
}

/// Accesses that can all move to one place: the position of each, by its constant offset.
type Run = BTreeMap<i128, usize>;

/// The open runs of one array, by the rest of their offset and their mask.
#[derive(Default)]
struct Open {
    writes: bool,
    runs: FxHashMap<(Index, Value), Run>,
}

fn block(block: &mut Block, program: &Program) {
    let mut open = BTreeMap::<ArrayId, Open>::new();
    let mut closed = Vec::new();
    for (position, stmt) in block.iter_mut().enumerate() {
        stmt.blocks_mut().for_each(|inner| self::block(inner, program));
        let (access, mask, writes) = match &stmt.kind {
            StmtKind::Load { from, mask, .. } => (from, *mask, false),
            StmtKind::Store { to, .. } => (to, Value::TRUE, true),
            StmtKind::Let { .. } | StmtKind::Alloc(_) => continue,
            _ => {
                let effects = Effects::of_stmt(stmt, program);
                let disturbed = |array: &ArrayId, open: &mut Open| {
                    effects.is_ordered()
                        || effects.writes.contains(array)
                        || open.writes && effects.reads.contains(array)
                };
                closed.extend(open.extract_if(.., disturbed));
                continue;
            }
        };
        let array = &program[access.array];
        if !array.aligned || array.ty == Type::Bool || array.space == Space::Private {
            continue;
        }
        let offset = offset(access, program);
        let (key, lane) = ((offset.without_constant(), mask), offset.constant_part());
        let state = open.entry(access.array).or_default();
        // A store may pass only stores that are certain to be to other elements.
        let passes =
            |(other, run): (&(Index, Value), &Run)| *other == key && !run.contains_key(&lane);
        if state.writes != writes || writes && !state.runs.iter().all(passes) {
            closed
                .push((access.array, std::mem::replace(state, Open { writes, ..Open::default() })));
        }
        state.runs.entry(key).or_default().entry(lane).or_insert(position);
    }
    let mut slots: Vec<_> = std::mem::take(block).into_iter().map(Some).collect();
    for (array, open) in closed.into_iter().chain(open) {
        for ((base, mask), run) in open.runs {
            join(array, &base, mask, run, &mut slots, program);
        }
    }
    block.extend(slots.into_iter().flatten());
}

fn join(
    array: ArrayId,
    base: &Index,
    mask: Value,
    mut run: Run,
    slots: &mut [Option<Stmt>],
    program: &Program,
) {
    let widest = gcd(base.content(), (VECTOR_BYTES / program[array].ty.bytes()) as i128);
    while let Some((&first, _)) = run.first_key_value() {
        let whole = |&width: &i128| {
            first.rem_euclid(width) == 0
                && (first..first + width).all(|lane| run.contains_key(&lane))
        };
        let width =
            [16, 8, 4, 2].into_iter().filter(|&width| width <= widest).find(whole).unwrap_or(1);
        let positions: Vec<_> =
            (first..first + width).filter_map(|lane| run.remove(&lane)).collect();
        let (Some(&earliest), Some(&latest), 2..) =
            (positions.iter().min(), positions.iter().max(), width)
        else {
            continue;
        };
        let (mut vars, mut values, mut at) = (Vec::new(), Vec::new(), SiteId::default());
        for stmt in positions.iter().filter_map(|&position| slots[position].take()) {
            at = stmt.at;
            match stmt.kind {
                StmtKind::Load { var, .. } => vars.push(var),
                StmtKind::Store { value, .. } => values.push(value),
                _ => {}
            }
        }
        let element = element_at(array, base + first, program);
        if values.is_empty() {
            slots[earliest] = Some(StmtKind::LoadVector { vars, from: element, mask }.at(at));
        } else {
            slots[latest] = Some(StmtKind::StoreVector { to: element, values }.at(at));
        }
    }
}
