//! Ways to write the code for one point of a band, which differ in how far its loops are unrolled.

use nestrel_dsl::ir::*;

use super::Worker;
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::edit::jam::merge_siblings;
use crate::edit::{Writer, unroll};
use crate::prove::{dead_code, simplify};

/// The most iterations of a pooling window, or the like, that run side by side.
const MAX_WINDOW: i128 = 16;
/// The most iterations of innermost loops that are unrolled in full.
const MAX_TAPS: i128 = 49;
/// The most statements that unrolling may make for one point.
const MAX_SIZE: usize = 2500;
/// The most statements that unrolling in part may make.
const MAX_PARTIAL_SIZE: usize = 700;

pub struct Body {
    pub code: Block,
    /// The registers, of four bytes, that carry values through its loops.
    pub accumulators: usize,
}

pub fn variants(
    original: &[Stmt],
    worker: Worker,
    program: &mut Program,
    facts: &mut Facts,
) -> Vec<Body> {
    let mut tidy = |code: &mut Block, program: &mut Program| {
        simplify::block(code, program, facts);
        dead_code::block(code, program);
    };
    let mut code = original.to_vec();
    if size(&code) > MAX_SIZE || !contains(&code, &is_loop) {
        return vec![Body { code, accumulators: 0 }];
    }
    unroll_fully(&mut code, MAX_WINDOW, &is_window, program);
    tidy(&mut code, program);
    merge_siblings(&mut code, program);
    tidy(&mut code, program);
    let accumulators = accumulators(&code, program);
    unroll_fully(&mut code, MAX_TAPS, &|each, _| !contains(&each.body, &is_loop), program);
    tidy(&mut code, program);

    let mut bodies = vec![Body { code, accumulators }];
    for factor in [2, 4, 8].into_iter().filter(|_| worker != Worker::Core) {
        let mut code = bodies[0].code.clone();
        if size(&code) * factor <= MAX_PARTIAL_SIZE
            && unroll_innermost(&mut code, factor as i128, program)
        {
            tidy(&mut code, program);
            bodies.push(Body { code, accumulators });
        }
    }
    bodies
}

/// Whether a loop holds another that owes nothing to its earlier iterations.
fn is_window(each: &Loop, program: &Program) -> bool {
    let carried = Effects::of(&each.body, program).writes;
    each.body.iter().any(|stmt| {
        let effects = Effects::of_stmt(stmt, program);
        matches!(stmt.kind, StmtKind::For(_))
            && !effects.is_ordered()
            && !carried.iter().any(|&array| effects.touches(array))
    })
}

/// Unrolls the loops that are `wanted`, innermost first, and gives the most copies made of anything.
fn unroll_fully(
    block: &mut Block,
    budget: i128,
    wanted: &impl Fn(&Loop, &Program) -> bool,
    program: &mut Program,
) -> i128 {
    let mut most = 1;
    for mut stmt in std::mem::take(block) {
        let inner = stmt
            .blocks_mut()
            .map(|inner| unroll_fully(inner, budget, wanted, program))
            .max()
            .unwrap_or(1);
        most = most.max(inner);
        if let StmtKind::For(each) = &stmt.kind
            && let Some(count) = each.count.as_constant().filter(|&count| count <= budget / inner)
            && size(&each.body) as i128 * count <= MAX_SIZE as i128
            && !each.hints.seldom
            && wanted(each, program)
        {
            unroll::copies(each, Index::ZERO, count, &mut Writer::new(program, block, stmt.at));
            most = most.max(inner * count);
        } else {
            block.push(stmt);
        }
    }
    most
}

/// Unrolls each innermost loop by `factor`, and gives whether there was any.
fn unroll_innermost(block: &mut Block, factor: i128, program: &mut Program) -> bool {
    let mut any = false;
    for mut stmt in std::mem::take(block) {
        match &stmt.kind {
            StmtKind::For(each)
                if !contains(&each.body, &is_loop)
                    && each
                        .count
                        .as_constant()
                        .is_none_or(|count| count % factor == 0 || count > 8 * factor) =>
            {
                // Checks take many registers, and such loops are mostly short.
                let is_checked = contains(&each.body, &|kind| matches!(kind, StmtKind::Check(_)));
                let factor = if is_checked { 2 } else { factor };
                unroll::by(each, factor, &mut Writer::new(program, block, stmt.at));
                any = true;
            }
            _ => {
                stmt.blocks_mut().for_each(|inner| any |= unroll_innermost(inner, factor, program));
                block.push(stmt);
            }
        }
    }
    any
}

fn accumulators(code: &[Stmt], program: &Program) -> usize {
    let mut words = 0;
    walk(code, &mut |stmt| {
        if let StmtKind::Alloc(array) = stmt.kind {
            let elements = program[array]
                .element_count()
                .as_constant()
                .map_or(1 << 16, |count| count.clamp(0, 1 << 16));
            words += elements as usize * program[array].ty.bytes().div_ceil(4);
        }
    });
    words
}
