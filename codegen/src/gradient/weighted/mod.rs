//! Gives a weighted mean, such as attention, a way back that consists of matrix products.
//!
//! ```text
//! out[i] = Sum(j: p[i, j] * v[j]), with p[i] = softmax(x[i]) and x[i, j] = slope * dot(q[i], k[j]) + ..
//!
//! ds[i, j] = p[i, j] * (dot(dout[i], v[j]) - dot(dout[i], out[i])) * slope
//! dq = ds k        dk = dsᵀ q        dv = pᵀ dout
//! ```
//!
//! It is right if only `q`, `k` and `v` have gradients, and `x` has no other part that depends on them.

mod back;

use nestrel_dsl::ir::*;

use super::activity::Activity;
use crate::analysis::coverage::overwritten;
use crate::analysis::effects::{Effects, contains};
use crate::analysis::facts::Facts;
use crate::analysis::transitions::Expressions;
use crate::edit::Writer;
use crate::prove::{dead_code, simplify};
use crate::raise::contraction::piece::Axes;
use crate::raise::formula::write::bounds;
use crate::raise::formula::{Formulas, Node};
use crate::raise::weighted::Weighted;

struct Mean {
    form: Weighted,
    batch: Axes,
    row: (Var, Index),
    /// How many keys there can be, the depth, and the columns.
    keys: Index,
    widths: [Index; 2],
    /// The elements of `q`, `k` and `v`.
    factors: [Access; 3],
    /// What is applied in turn to one to give the slope of the score.
    slope: Vec<(Op, Value)>,
    /// Whether no key of a row has a greater number than the row.
    is_causal: bool,
}

/// Gives each statement of `block` that is such a mean its way back.
pub fn give(block: &mut Block, activity: &Activity, program: &mut Program) {
    let mut facts = Facts::default();
    facts.assume_arguments(program);
    for stmt in block {
        let mark = facts.mark();
        let mean = Mean::of(stmt, activity, program, &mut facts);
        facts.leave(mark);
        facts.pass(stmt);
        let Some(mean) = mean else { continue };
        let mut beside = |array: ArrayId, ty| {
            let Array { name, shape, .. } = program[array].clone();
            let name = format!("the gradient of {name}");
            (array, program.new_array(Array::temporary(name, ty, shape, Space::Unplaced)))
        };
        let mut region = Region::new(WayBack::Given, vec![stmt.clone()]);
        region.arriving.push(beside(mean.form.outputs[0].to.array, mean.weights()));
        for array in
            mean.factors.iter().map(|it| it.array).filter(|it| activity.arrays.contains(it))
        {
            if region.wanted.iter().all(|it| it.0 != array) {
                region.wanted.push(beside(array, Type::F32));
            }
        }
        let mut backward = Block::new();
        back::write(&mean, &region, &mut Writer::new(program, &mut backward, stmt.at));
        *stmt = Region { backward, ..region }.at(stmt.at);
    }
}

impl Mean {
    fn of(
        stmt: &Stmt,
        activity: &Activity,
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<Self> {
        let is_exponential = |kind: &StmtKind| {
            matches!(
                kind,
                StmtKind::Let { value: Rvalue::Op(Op::Math(Math::Exp | Math::Exp2), _), .. }
            )
        };
        let is_odd =
            |kind: &StmtKind| matches!(kind, StmtKind::Region(_) | StmtKind::Atomic { .. });
        let (mut run, effects) = (vec![stmt.clone()], Effects::of_stmt(stmt, program));
        (contains(&run, &is_exponential) && !contains(&run, &is_odd) && activity.touches(stmt))
            .then_some(())?;
        simplify::with_open_starts(
            &mut run,
            &Vec::from_iter(effects.writes.clone()),
            program,
            facts,
        );
        dead_code::block(&mut run, program);
        let (form, widths) = Weighted::of_any_width(&run, program, facts)?;
        let (formulas, one) = (&form.formulas, Value::from(Scalar::float(Type::F32, 1.0)));
        let ([output], &[(total, weight)]) = (&form.outputs[..], &form.totals[..]) else {
            return None;
        };
        let is_whole = overwritten(run.last()?, program).contains(&output.to.array);
        let is_plain = [weight, form.mixed.1] == [one; 2]
            && form.doubts.len() == 1
            && output.when == Value::TRUE;
        (is_whole && is_plain && is_quotient(output.value, [form.mixed.0, total], formulas))
            .then_some(())?;

        let element = |value: Value| match formulas.node(uncast(value, formulas))? {
            Node::Load(from) if program[from.array].ty.is_float() => Some(from.clone()),
            _ => None,
        };
        let [q, k, v] = form.factors.map(element);
        let factors = [q?, k?, v?];
        let extent = |at: &Access| {
            let axis = at.index.iter().position(|it| it.as_var() == Some(form.key))?;
            Some(program[at.array].shape[axis].clone())
        };
        let keys = extent(&factors[1])?.minimum(&extent(&factors[2])?);
        let is_shared = |var| form.factors[1..].iter().all(|&it| !formulas.depends(it, var));
        let moves = |var| form.range.iter().any(|it| formulas.follows(it, var));
        let shared = (0..form.rows.len()).filter(|&at| is_shared(form.rows[at].0));
        let mut batch = form.rows.clone();
        let row = batch.remove(shared.max_by_key(|&at| moves(form.rows[at].0))?);

        // Any key may be tried with any row, so all that is read has to exist for all of them.
        facts.count(form.key, &keys);
        facts.count(form.depth.0, &widths[0]);
        let mut others = vec![form.score, form.scale, form.keeps];
        form.range.iter().for_each(|it| it.for_each_var(&mut |var| others.push(var.into())));
        let loads = formulas.parts(&others, &|_| true).into_iter().filter_map(|it| match formulas
            .node(it)?
        {
            Node::Load(from) => Some(from),
            _ => None,
        });
        let loads: Vec<_> = loads.collect();
        let is_direct = |index: &Index| !index.any_var(&|var| formulas.node(var.into()).is_some());
        let is_fixed =
            |count: &Index| is_direct(count) && form.rows.iter().all(|it| !count.mentions(it.0));
        let is_safe = |at: &&Access| {
            at.array != output.to.array
                && at.index.iter().all(is_direct)
                && bounds(at, program, facts).is_empty()
        };
        let is_constant = loads.iter().all(|it| !activity.arrays.contains(&it.array))
            && !effects
                .uses
                .iter()
                .any(|&it| activity.has(it.into()) && !effects.defines.contains(&it));
        let counts = form.rows.iter().map(|it| &it.1).chain(&widths);
        (is_constant
            && loads.iter().copied().chain(&factors).all(|it| is_safe(&it))
            && output.to.index.iter().all(is_direct)
            && counts.into_iter().all(is_fixed)
            && others
                .iter()
                .all(|&it| !formulas.reduces(it) && !formulas.depends(it, form.column.0)))
        .then_some(())?;

        let slope = slope(form.score, form.dot, formulas)?;
        let is_causal = facts.proves(&(Index::from(row.0) + 1 - &form.range[1]));
        Some(Self { form, batch, row, keys, widths, factors, slope, is_causal })
    }

    /// The type in which the weights and their gradients are multiplied. `f16` has too small a range for them.
    fn weights(&self) -> Type {
        let formulas = &self.form.formulas;
        let all = self.form.factors.map(|it| uncast(it, formulas).ty());
        if all == [Type::BF16; 3] && self.form.outputs[0].value.ty() == Type::BF16 {
            Type::BF16
        } else {
            Type::F32
        }
    }
}

fn uncast(value: Value, formulas: &Formulas) -> Value {
    match formulas.operation(value) {
        Some((Op::Cast, &[from])) if from.ty().is_float() && value.ty().is_float() => from,
        _ => value,
    }
}

/// Whether `value` is the first of these over the second, once common factors have cancelled.
fn is_quotient(value: Value, parts: [Var; 2], formulas: &Formulas) -> bool {
    let (mut open, mut sides) = (vec![(uncast(value, formulas), 0)], [Vec::new(), Vec::new()]);
    while let Some((value, side)) = open.pop() {
        match formulas.operation(value) {
            Some((Op::Mul, &[a, b])) => open.extend([(a, side), (b, side)]),
            Some((Op::Div, &[a, b])) => open.extend([(a, side), (b, 1 - side)]),
            _ if value == Scalar::float(Type::F32, 1.0).into() => {}
            _ => match sides[1 - side].iter().position(|&it| it == value) {
                Some(at) => _ = sides[1 - side].remove(at),
                None => sides[side].push(value),
            },
        }
    }
    sides == parts.map(|it| vec![Value::from(it)])
}

/// The products and quotients by which `value` follows `dot`, if it is linear in it.
fn slope(value: Value, dot: Var, formulas: &Formulas) -> Option<Vec<(Op, Value)>> {
    if value == dot.into() {
        return Some(Vec::new());
    }
    let (op, &[a, b]) = formulas.operation(value)? else { return None };
    let (inner, step) = match (op, [a, b].map(|it| formulas.depends(it, dot))) {
        (Op::Add | Op::Sub, [true, false]) => (a, None),
        (Op::Add, [false, true]) => (b, None),
        (Op::Mul | Op::Div, [true, false]) => (a, Some((op, b))),
        (Op::Mul, [false, true]) => (b, Some((op, a))),
        _ => return None,
    };
    Some(Vec::from_iter(slope(inner, dot, formulas)?.into_iter().chain(step)))
}
