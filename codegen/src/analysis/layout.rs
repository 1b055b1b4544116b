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
