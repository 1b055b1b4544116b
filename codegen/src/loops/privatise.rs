//! Gives each iteration its own copy of a scratch array that is still wanted afterwards. The last
//! iteration hands its copy back. `dead_code` does the same for arrays that are not wanted.
//!
//! ```text
//! for i in 0..M {                           for i in 0..M {
//!     for j in 0..N { t[j] = .. }               let mut own: [f32; N];
//!     .. t[k] ..                      =>        for j in 0..N { own[j] = .. }
//! }                                             .. own[k] ..
//!                                               if i == M - 1 { t = own; }
//!                                           }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::band;
use crate::analysis::coverage::overwritten_first;
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_loop, rewrite_serial_loops, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_serial_loops(body, f64::INFINITY, &mut facts, &mut |stmt, facts| {
            let loops = band(stmt, |each, outer| {
                each.hints == Hints::default()
                    && !outer.iter().any(|outer| each.count.mentions(outer.var))
            });
            (1..=loops.len()).rev().find_map(|depth| free(stmt, &loops[..depth], program, facts))
        });
    });
    Ok(())
}

/// `stmt` as parallel loops, if only arrays that each point of `loops` overwrites hold them.
fn free(stmt: &Stmt, loops: &[&Loop], program: &mut Program, facts: &mut Facts) -> Option<Block> {
    let body = &loops.last()?.body;
    let effects = Effects::of(body, program);
    let mut scratch = overwritten_first(body, program);
    scratch.retain(|&array| {
        effects.reads.contains(&array)
            && (program[array].origin != Origin::Temporary
                || program[array].space == Space::Unplaced)
    });
    if scratch.is_empty() || effects.waits {
        return None;
    }
    let mut mappings = Vec::new();
    for each in loops {
        let mut held = conflicts(stmt, each.var, program, facts).map(|conflict| conflict.array);
        let is_free = held.all(|array| scratch.contains(&array));
        mappings.push(if is_free { Mapping::Parallel } else { each.mapping });
    }
    if mappings[0] == Mapping::Serial {
        return None;
    }

    let (mut point, mut renaming, mut copies) = (Block::new(), Renaming::default(), Vec::new());
    let mut out = Writer::new(program, &mut point, stmt.at);
    for &array in &scratch {
        let Array { name, ty, shape, .. } = out.program[array].clone();
        let own = out.alloc(Array::temporary(name, ty, shape, Space::Unplaced));
        renaming.set_array(array, own);
        copies.push((own, array));
    }
    out.block.extend(renaming.apply(body.clone(), out.program));
    for (own, array) in copies {
        let shape = out.program[own].shape.clone();
        out.sweep(&shape, Vec::new(), &|out, index| {
            let is_last =
                out.all_non_negative(loops.iter().map(|it| Index::from(it.var) + 1 - &it.count));
            let hand_back = out.nested(|out| {
                let value = out.load(Access { array: own, index: index.clone() });
                out.store(Access { array, index }, value);
            });
            out.guard(is_last, hand_back);
        });
    }
    let wrap = |body, (each, mapping): (&&Loop, Mapping)| {
        vec![for_loop(each.var, &each.name, each.count.clone(), mapping, body).at(stmt.at)]
    };
    Some(loops.iter().zip(mappings).rev().fold(point, wrap))
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_scratch_row_is_written_before_it_is_read() {
        let text = "
            fn f<N>(x: [i32; N, N], y: [i32; N, N])
              alloc row: [i32; N]
              for k < N
                row[k] = 0
              for i < N
                for j < N
                  value = x[i, j]
                  row[j] = value
                for j < N
                  value = row[N - 1 - j]
                  y[i, j] = value";
        let misses = [("row[j] = value", "row[min(i, j)] = value")];
        only_where_right(text, &[super::run], "Parallel\n    alloc row", &misses);
    }
}
