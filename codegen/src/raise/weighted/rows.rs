//! Puts a box around the rows of a weighted sum, and finds those that share their keys and values.

use nestrel_dsl::ir::*;

use super::{MAX_KEYS, Weighted};
use crate::analysis::facts::Facts;
use crate::analysis::transitions::Expressions;
use crate::raise::formula::write::bounds;
use crate::raise::formula::{Algebra, Formulas, Node, Substitution};

pub fn arrange(form: &mut Weighted, algebra: &mut Algebra<'_>, facts: &mut Facts) -> Option<()> {
    let formulas = &*algebra.formulas;
    let fast = form.formulas_of_the_loop();
    let mut is_plain = fast.iter().all(|&it| !formulas.reduces(it));
    let each_row: Vec<_> = form.range.iter().flat_map(vars).chain([form.keeps]).collect();
    is_plain &=
        each_row.iter().all(|&it| !formulas.depends(it, form.column.0) && !formulas.reduces(it));
    // A thread reads an array that is written only at an element that it is about to store.
    let loads = |roots: &[Value]| loads(roots, formulas);
    let is_written = |from: &Access| form.outputs.iter().any(|it| it.to.array == from.array);
    is_plain &= !loads(&[fast, each_row, form.scales.clone(), form.doubts.clone()].concat())
        .iter()
        .any(|it| is_written(it.1));
    for output in &form.outputs {
        let indices: Vec<_> = output.to.index.iter().flat_map(vars).chain([output.when]).collect();
        let counts: Vec<_> = form.rows.iter().flat_map(|axis| vars(&axis.1)).collect();
        is_plain &= indices.iter().chain(&counts).all(|&it| !formulas.reduces(it))
            && loads(&[indices, counts].concat()).iter().all(|it| !is_written(it.1))
            && loads(&[output.as_written]).iter().all(|it| !is_written(it.1) || *it.1 == output.to);
    }
    is_plain.then_some(())?;

    widen(form, algebra, facts)?;
    anchor_keys(form, algebra, facts);
    for position in (0..form.rows.len()).rev() {
        split_groups(form, position, algebra, facts);
    }
    let formulas = &*algebra.formulas;
    let is_shared = |var| form.factors[1..].iter().all(|&it| !formulas.depends(it, var));
    (form.rows, form.batch) =
        std::mem::take(&mut form.rows).into_iter().partition(|axis| is_shared(axis.0));
    // The rows of a tile should have nearly the same keys.
    let moves = |var| {
        form.range.iter().any(|it| formulas.follows(it, var)) || formulas.depends(form.exists, var)
    };
    let mut rows = form.rows.clone();
    rows.sort_by_key(|axis| !moves(axis.0));
    form.rows = rows;
    Some(())
}

fn vars(index: &Index) -> Vec<Value> {
    let mut vars = Vec::new();
    index.for_each_var(&mut |var| vars.push(var.into()));
    vars
}

fn loads<'a>(roots: &[Value], formulas: &'a Formulas) -> Vec<(Value, &'a Access)> {
    let load =
        |it| if let Some(Node::Load(from)) = formulas.node(it) { Some((it, from)) } else { None };
    formulas.parts(roots, &|_| true).into_iter().filter_map(load).collect()
}

/// Gives each axis whose count varies the extent of the array that it is stored along.
fn widen(form: &mut Weighted, algebra: &mut Algebra<'_>, facts: &Facts) -> Option<()> {
    let (axes, to) = (form.rows.clone(), form.outputs[0].to.clone());
    for (var, count) in &mut form.rows {
        let formulas = &*algebra.formulas;
        if count.any_var(&|it| {
            formulas.node(it.into()).is_some() || axes.iter().any(|axis| axis.0 == it)
        }) {
            let along = |index: &Index| {
                index
                    .linear_in(*var)
                    .is_some_and(|(slope, rest)| slope == Index::ONE && facts.proves(&rest))
            };
            let extent = algebra.program[to.array].shape[to.index.iter().position(along)?].clone();
            let inside =
                algebra.non_negative(std::mem::replace(count, extent) - 1 - Index::from(*var));
            form.exists = algebra.and(form.exists, inside);
        }
    }
    // What guards every store of a row guards the row.
    let when = form.outputs[0].when;
    if form.outputs.iter().all(|it| it.when == when)
        && !algebra.formulas.depends(when, form.column.0)
    {
        form.exists = algebra.and(form.exists, when);
        form.outputs.iter_mut().for_each(|it| it.when = Value::TRUE);
    }
    Some(())
}

/// Numbers the keys by where they lie, where each row counts them from a start of its own.
pub fn anchor_keys(form: &mut Weighted, algebra: &mut Algebra<'_>, facts: &Facts) -> Option<()> {
    let loads = loads(&form.factors[1..2], algebra.formulas);
    let subscript = loads.iter().flat_map(|it| &it.1.index).find(|it| it.mentions(form.key))?;
    let (slope, rest) = subscript.linear_in(form.key)?;
    let terms = rest.split(&slope).0;
    let shift = |var: Var| {
        let is_step = |term: &&Term| match &term.atoms[..] {
            [Atom::Var(it)] => *it == var && term.coefficient == 1,
            [atom] => atom.any_var(&|it| it == var),
            _ => false,
        };
        Index::from_terms(terms.terms().iter().filter(is_step).cloned().collect(), 0)
    };
    let mut axes = form.rows.clone();
    axes.sort_by(|a, b| facts.estimate(&b.1).total_cmp(&facts.estimate(&a.1)));
    let (var, shift) =
        axes.iter().map(|axis| (axis.0, shift(axis.0))).find(|it| it.1 != Index::ZERO)?;
    let mut moved = Substitution::of([(form.key, Index::from(form.key) - &shift)]);
    let [keys, values] = [1, 2].map(|side| algebra.with(form.factors[side], &mut moved));
    if [keys, values].iter().all(|&it| !algebra.formulas.depends(it, var)) {
        form.change(&mut moved, algebra);
        form.range
            .iter_mut()
            .chain(form.unweighed.iter_mut().flatten())
            .for_each(|end| *end = &*end + &shift);
    }
    Some(())
}

/// Splits an axis that the keys follow through a quotient into that and the remainder.
fn split_groups(
    form: &mut Weighted,
    position: usize,
    algebra: &mut Algebra<'_>,
    facts: &mut Facts,
) -> Option<()> {
    let (var, count) = form.rows[position].clone();
    let loads = loads(&form.factors[1..], algebra.formulas);
    let atoms = || loads.iter().flat_map(|it| &it.1.index).flat_map(Index::atoms);
    let is_outer = |it: Var| {
        algebra.formulas.node(it.into()).is_none()
            && form.rows.iter().all(|axis| axis.0 != it)
            && it != form.key
    };
    let size = atoms().find_map(|atom| match atom {
        Atom::Div(pair) if pair[0] == var.into() && !pair[1].any_var(&|it| !is_outer(it)) => {
            Some(pair[1].clone())
        }
        _ => None,
    })?;
    facts.proves(&(&size - 1)).then_some(())?;
    let [group, member] = [(); 2].map(|()| algebra.program.new_var(Type::U64));
    algebra.formulas.zeros.extend(Index::from(member).floor_div(&size).as_atom().cloned());
    let whole = Index::from(group) * &size + Index::from(member);
    if count.exact_div(&size).is_none() {
        let inside = algebra.non_negative(&count - 1 - Index::from(var));
        form.exists = algebra.and(form.exists, inside);
    }
    form.change(&mut Substitution::of([(var, whole)]), algebra);
    form.rows.splice(position..=position, [(group, count.ceil_div(&size)), (member, size)]);
    Some(())
}

/// Finds the loads that need no test, at any row of the box and any key that some row has.
pub fn bound_loads(form: &mut Weighted, algebra: &mut Algebra<'_>, facts: &mut Facts) {
    let axes: Vec<_> = form.batch.iter().chain(&form.rows).cloned().collect();
    axes.iter().for_each(|(var, count)| facts.count(*var, count));
    [form.depth, form.column].iter().for_each(|&(var, count)| facts.count(var, &count.into()));
    let formulas = &*algebra.formulas;
    let is_outer =
        |var: Var| formulas.node(var.into()).is_none() && axes.iter().all(|axis| axis.0 != var);
    let [first, end] = form.unweighed.as_ref().unwrap_or(&form.range).clone();
    form.most_keys = facts.upper_bound(&end, &is_outer).filter(|_| facts.proves(&first));
    if let Some(most) = &form.most_keys {
        facts.count(form.key, most);
    }
    let claims = [&form.range[0] + MAX_KEYS - 1, -&form.range[1] + MAX_KEYS - 1];
    for claim in claims.into_iter().filter(|claim| !facts.proves(claim)) {
        form.doubts.push(algebra.non_negative(-claim - 1));
    }
    let mut roots =
        [form.formulas_of_the_loop(), form.scales.clone(), form.doubts.clone()].concat();
    roots.extend(
        form.outputs
            .iter()
            .map(|it| it.value)
            .chain(form.range.iter().flat_map(vars))
            .chain([form.exists]),
    );
    let formulas = &*algebra.formulas;
    for (load, from) in loads(&roots, formulas) {
        let mut claims = bounds(from, algebra.program, facts);
        // A whole line is read or none of it, which keeps its loads wide.
        for (side, (var, count)) in [form.depth, form.depth, form.column].into_iter().enumerate() {
            let factor = form.factors[side];
            if factor == load || formulas.operation(factor) == Some((Op::Cast, &[load])) {
                let least = |claim: &Index| {
                    facts
                        .greatest(&-claim, var, &count.into())
                        .filter(|it| !formulas.follows(it, var))
                };
                claims
                    .iter_mut()
                    .for_each(|claim| *claim = least(claim).map_or(claim.clone(), |it| -it));
            }
        }
        form.bounds.insert(load, claims);
    }
    for output in &mut form.outputs {
        for claim in bounds(&output.to, algebra.program, facts) {
            let holds = algebra.non_negative(claim);
            output.when = algebra.and(output.when, holds);
        }
    }
}
