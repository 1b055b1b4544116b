//! Where elements lie in their arrays.

use nestrel_dsl::ir::*;

/// How many elements into its array an access lies.
pub fn offset(access: &Access, program: &Program) -> Index {
    match access.index.split_last() {
        Some((last, outer)) if outer.iter().all(|index| *index == Index::ZERO) => last.clone(),
        _ => program[access.array].offset(&access.index),
    }
}

/// The flattened access to the element at `offset`.
pub fn element_at(array: ArrayId, offset: Index, program: &Program) -> Access {
    let mut index = vec![Index::ZERO; program[array].rank()];
    if let Some(last) = index.last_mut() {
        *last = offset;
    }
    Access { array, index }
}

/// Subscripts that give the offset of `access`, each with all the terms that its stride divides.
pub fn subscripts(access: &Access, program: &Program) -> Vec<Index> {
    let (array, mut rest) = (&program[access.array], offset(access, program));
    let split = |axis: usize| {
        let whole;
        (whole, rest) = rest.split(&stride(array, axis));
        whole
    };
    (0..array.rank()).map(split).collect()
}

pub fn stride(array: &Array, axis: usize) -> Index {
    array.offset(&Vec::from_iter(
        (0..array.rank()).map(|other| Index::from(i128::from(other == axis))),
    ))
}

/// Whether `code` uses two counters only as `outer * count + inner`.
pub fn are_digits(outer: Var, inner: Var, count: &Index, code: &[Stmt], program: &Program) -> bool {
    let mut joined = true;
    walk(code, &mut |stmt| {
        stmt.parts(|part| match part {
            Part::Value(Value::Var(var)) => joined &= ![outer, inner].contains(var),
            Part::Allocates(array) => {
                joined &=
                    !program[*array].shape.iter().any(|n| n.mentions(outer) || n.mentions(inner));
            }
            Part::Index(index) => {
                let slopes = index.linear_in(outer).zip(index.linear_in(inner));
                joined &= slopes.is_some_and(|((outer, _), (slope, _))| outer == slope * count);
            }
            _ => {}
        });
    });
    joined
}

/// How far `offset` moves as `counter` moves by one, but where some quotient changes, as at a
/// periodic boundary. There is none if only quotients follow the counter.
pub fn usual_slope(offset: &Index, counter: Var) -> Option<Index> {
    if let Some((slope, _)) = offset.linear_in(counter) {
        return Some(slope);
    }
    let is_quotient =
        |atom: &Atom| matches!(atom, Atom::Div(_)) && atom.any_var(&|var| var == counter);
    let between = offset.map_atoms(&mut |atom| is_quotient(atom).then_some(Index::ZERO));
    Some(between.linear_in(counter)?.0).filter(|slope| *slope != Index::ZERO)
}

/// Whether `offset` moves on by one element as `counter` does, but perhaps at the ends of rows that
/// the counter has been divided into.
pub fn walks_along(offset: &Index, counter: Var) -> bool {
    let mut rest = offset
        .terms()
        .iter()
        .filter(|term| !term.atoms.iter().any(|it| matches!(it, Atom::Div(_))));
    let own = Index::from(counter);
    rest.clone().filter(|&term| Index::from(term.clone()).mentions(counter)).count() == 1
        && rest.any(|term| Index::from(term.clone()) == own)
}
