//! Splits a loop over a flattened view into loops over the axes behind it.
//!
//! ```text
//! for e in 0..M * N {                      for i in 0..M {
//!     .. a[[e / N, e % N]] ..       =>         for j in 0..N { .. a[[i, j]] .. }
//! }                                        }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Renaming, for_loop, rewrite_downwards, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_downwards(body, &mut facts, &mut |mut stmt, facts, out| {
            split(&mut stmt, program, facts);
            out.push(stmt);
        });
    });
    Ok(())
}

fn split(stmt: &mut Stmt, program: &mut Program, facts: &Facts) {
    let StmtKind::For(each) = &mut stmt.kind else { return };
    if each.mapping != Mapping::Parallel || each.hints != Hints::default() {
        return;
    }
    let mut divisors = Vec::new();
    walk(&each.body, &mut |stmt| {
        stmt.parts(|part| {
            let Part::Index(index) = part else { return };
            for atom in index.atoms() {
                if let Atom::Div(pair) = atom
                    && pair[0].as_var() == Some(each.var)
                    && !divisors.contains(&pair[1])
                {
                    divisors.push(pair[1].clone());
                }
            }
        });
    });
    if divisors.is_empty() {
        return;
    }
    let inside = Effects::of(&each.body, program).defines;
    divisors.retain(|divisor| {
        !divisor.any_var(&|var| var == each.var || inside.contains(&var))
            && facts.range(divisor).min >= 1
            && each.count.exact_div(divisor).is_some_and(|count| count != Index::ONE)
    });
    // The widest first: the loop that it leaves inside is split in its turn.
    let widest =
        divisors.into_iter().max_by(|a, b| facts.estimate(a).total_cmp(&facts.estimate(b)));
    let Some(width) = widest else { return };
    let [outer, inner] = [(); 2].map(|()| program.new_var(Type::U64));
    let mut renaming = Renaming::of(each.var, Index::from(outer) * &width + Index::from(inner));
    let body = renaming.apply(std::mem::take(&mut each.body), program);
    each.count = each.count.floor_div(&width);
    each.var = outer;
    each.body.push(for_loop(inner, &each.name, width, Mapping::Parallel, body).at(stmt.at));
}
