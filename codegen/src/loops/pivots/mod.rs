//! Takes many steps of an elimination at a time: LU, Cholesky, triangular solves and shortest paths, with
//! their three loops in any order.
//!
//! ```text
//! for i { for j {                               for each stretch of steps {
//!     for k in 0..min(i, j) {                       the tile on the diagonal takes them;        one block
//!         a[[i, j]] -= a[[i, k]] * a[[k, j]];  =>   the tiles in its rows and columns do;       a block each
//!     }                                             for the other i and j { for k in the stretch {
//!     ..                                                a[[i, j]] -= column[k][i] * row[k][j];
//! } }                                           } } }
//! ```
//!
//! It is right if every element is changed in the order of its steps `k`, and reads of the other elements
//! only those of row and column `k`, as they are just before that step or just after it. The tiles keep
//! those, so each element goes through the same operations on the same values as it does in order.

mod pieces;
mod steps;
mod tiles;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::pieces::Nest;
use crate::context::Context;
use crate::edit::{Writer, rewrite_serial_loops, with_body};

/// The steps of a stretch.
const SIDE: i128 = 32;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.machine.is_none() || context.is_on_chip {
        return Ok(());
    }
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_serial_loops(body, 2.0, &mut facts, &mut |stmt, facts| {
            (facts.most_workers() == 1).then_some(())?;
            let nest = Nest::of(stmt, program)?;
            nest.shape.iter().all(|it| facts.estimate(it) >= 4.0 * SIDE as f64).then_some(())?;
            let (steps, mut code) = (steps::of(&nest, facts)?, Block::new());
            let side = facts.in_true_scale(SIDE);
            tiles::write(&nest, &steps, side, &mut Writer::new(program, &mut code, stmt.at));
            Some(code)
        })
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn a_step_sees_its_row_and_column_before_or_after_it() {
        let text = "
            fn f<N>(a: [i32; N, N])
              for k < N
                for i < N
                  for j < N
                    left = a[i, k]
                    above = a[k, j]
                    old = a[i, j]
                    both: i32 = Sub(left, above)
                    new: i32 = Xor(old, both)
                    a[i, j] = new";
        let misses = [("a[k, j]", "a[j, k]"), ("a[i, k]", "a[k, i]"), ("a[k, j]", "a[0, j]")];
        only_where_right(text, &[super::run], "Shared", &misses);
    }

    #[test]
    fn a_sum_reads_only_elements_that_have_taken_their_steps() {
        let text = "
            fn f<N>(a: [i32; N, N])
              for i < N
                for j < i
                  alloc sum: [i32; ]
                  sum[] = 1
                  for k < j
                    left = a[i, k]
                    other = a[j, k]
                    both: i32 = Sub(left, other)
                    old = sum[]
                    new: i32 = Xor(old, both)
                    sum[] = new
                  total = sum[]
                  pivot = a[j, j]
                  last: i32 = Sub(total, pivot)
                  a[i, j] = last";
        let misses = [("k < j", "k < i"), ("j < i", "j < N"), ("a[j, j]", "a[j, i]")];
        only_where_right(text, &[super::run], "Shared", &misses);
    }
}
