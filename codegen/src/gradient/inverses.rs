//! For an element of an array, the iterations of a nest whose subscripts name it.

use nestrel_dsl::ir::*;

use crate::analysis::dependence::conflict;
use crate::analysis::facts::Facts;
use crate::edit::for_loop;

/// How far a subscript that is not linear may be from its counter.
const MAX_REACH: i128 = 2;

/// A counter with a bound on its count that holds for the whole nest.
pub type Axis = (Var, Index);

/// Whether different values of `owners` always give different elements.
pub fn is_one_to_one(at: &Access, owners: &[Axis], program: &Program, facts: &mut Facts) -> bool {
    let store =
        StmtKind::Store { to: at.clone(), value: Scalar::zero(program[at.array].ty).into() };
    let around = |inner: Stmt, (var, count): &Axis| {
        for_loop(*var, "", count.clone(), Mapping::Serial, vec![inner]).at(SiteId(0))
    };
    let nest = owners.iter().rfold(store.at(SiteId(0)), around);
    owners.iter().all(|it| conflict(&nest, it.0, program, facts).is_none())
}

/// The values of `counter` at which `subscript` can be `element`. Each is another, and has yet to be tried.
pub fn solve(
    subscript: &Index,
    (counter, count): &Axis,
    element: &Index,
    facts: &Facts,
) -> Option<Vec<Index>> {
    if let Some((slope, rest)) = subscript.linear_in(*counter) {
        let slope = slope.as_constant().filter(|&it| it != 0)?;
        return Some(vec![((element - &rest) * slope.signum()).floor_div(&slope.abs().into())]);
    }
    let around_a_ring = subscript.atoms().find_map(|atom| {
        let Atom::Div(pair) = atom else { return None };
        let [dividend, ring] = &**pair;
        let (slope, rest) = dividend.linear_in(*counter)?;
        let is_remainder = slope == Index::ONE
            && *subscript == dividend.floor_mod(ring)
            && !ring.mentions(*counter);
        (is_remainder && facts.proves(&(ring - count)))
            .then(|| vec![(element - &rest).floor_mod(ring)])
    });
    around_a_ring.or_else(|| {
        let distance = subscript - &Index::from(*counter);
        let reach =
            |sign: i128| (0..=MAX_REACH).find(|&most| facts.proves(&(&distance * -sign + most)));
        Some((-reach(1)?..=reach(-1)?).map(|step| element + step).collect())
    })
}
