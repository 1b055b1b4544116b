//! Lists what each launch takes from the host, and holds it against the limits of the target.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use rustc_hash::FxHashMap;

use crate::analysis::effects::{Effects, access_of_mut, for_each_use};
use crate::analysis::facts::inspect;
use crate::analysis::layout::offset;
use crate::context::Context;
use crate::edit::{for_each_launch, with_body};
use crate::machine::VECTOR_BYTES;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (limit, mut is_crowded) = (context.target.gpu().map(|gpu| gpu.parameter_bytes), false);
    list(program);
    for_each_launch(&mut program.body, &mut |launch, _| {
        is_crowded |= limit
            .is_some_and(|limit| 8 * launch.args.len() + 128 * launch.maps.len() > limit as usize)
    });
    if is_crowded {
        with_body(program, |program, body| pack(body, program));
        list(program);
    }
    check(program, context)
}

/// Lays temporaries of one type and shape, that only launches touch, end to end in one array.
fn pack(block: &mut Block, program: &mut Program) {
    let mut named = Vec::new();
    walk(block, &mut |stmt| match &stmt.kind {
        StmtKind::Repeat(repeat) => named.push(repeat.stop),
        StmtKind::Copy { from, to } => named.extend([*from, *to]),
        StmtKind::Zero(array) | StmtKind::Raise(array) => named.push(*array),
        StmtKind::Launch(launch) => named.extend(launch.maps.iter().map(|map| map.array)),
        _ => {}
    });
    let (mut packs, mut places) = (FxHashMap::default(), FxHashMap::default());
    block.retain_mut(|stmt| {
        let StmtKind::Alloc(id) = &mut stmt.kind else { return true };
        let Array { ty, space, ref origin, .. } = program[*id];
        if (space, origin) != (Space::Global, &Origin::Temporary) || named.contains(id) {
            return true;
        }
        let lanes = Index::from((VECTOR_BYTES / ty.bytes()) as i128);
        let length = program[*id].element_count().maximum(&Index::ZERO).ceil_div(&lanes) * lanes;
        let empty = || program.new_array(Array::temporary("packed", ty, vec![Index::ZERO], space));
        let whole = *packs.entry((ty, length.clone())).or_insert_with(empty);
        let start = program[whole].element_count();
        program[whole].shape = vec![&start + length];
        let is_first = start == Index::ZERO;
        places.insert(std::mem::replace(id, whole), (whole, start));
        is_first
    });
    walk_mut(block, &mut |stmt| {
        let mut relocate = |access: &mut Access| {
            if let Some((array, start)) = places.get(&access.array) {
                *access = Access { array: *array, index: vec![start + offset(access, program)] };
            }
        };
        match &mut stmt.kind {
            StmtKind::Tile(tile) => {
                tile.reads.iter_mut().chain(&mut tile.writes).for_each(relocate)
            }
            _ => access_of_mut(stmt).into_iter().for_each(&mut relocate),
        }
    });
    let hosted = block.iter_mut().filter(|stmt| !matches!(stmt.kind, StmtKind::Launch(_)));
    hosted.flat_map(Stmt::blocks_mut).for_each(|inner| pack(inner, program));
}

fn list(program: &mut Program) {
    with_body(program, |program, body| {
        for_each_launch(body, &mut |launch, _| {
            let Effects { reads, writes, mut uses, .. } = Effects::of(&launch.body, program);
            for (array, offset) in &launch.shared {
                offset.for_each_var(&mut |var| _ = uses.insert(var));
                for_each_use(&StmtKind::Alloc(*array).at(SiteId::default()), program, &mut |var| {
                    _ = uses.insert(var)
                });
            }
            uses.retain(|var| ![launch.block_var, launch.thread_var].contains(var));
            let arrays =
                reads.union(&writes).filter(|&&array| program[array].space != Space::Shared);
            launch.args = arrays
                .copied()
                .map(LaunchArg::Array)
                .chain(uses.into_iter().map(LaunchArg::Scalar))
                .collect();
        });
    });
}

fn check(program: &Program, context: &Context) -> Result<()> {
    let mut outcome = Ok(());
    inspect(&program.body, &mut context.facts(program), &mut |stmt, facts| {
        if let (StmtKind::Launch(launch), Some(gpu), Ok(())) =
            (&stmt.kind, context.target.gpu(), &outcome)
        {
            // What depends on the call is checked again, with the registers, when it is launched.
            let [blocks, bytes] = [&launch.blocks, &launch.shared_bytes]
                .map(|index| facts.range(index).min.max(0) as u64);
            outcome = gpu
                .check_launch(blocks, launch.threads, bytes, 0, launch.args.len())
                .map_err(|error| error.at(&program[stmt.at]));
        }
    });
    outcome
}
