//! Writes the launch of a weighted sum. A tile of rows goes over its keys once, a step at a time, and
//! keeps each row's sums relative to the greatest score so far, as FlashAttention does.
//!
//! ```text
//! launch a block for each tile of rows, and each part of their keys {
//!     for step in the keys that any of the rows has {
//!         dots = left · right;   mask, if some row lacks some key;
//!         shrink the sums to the new top;   sums += weights · values;
//!     }
//!     store the results, or the sums if there are parts, which a second launch merges
//! }
//! ```

mod bulk;
mod finish;
mod lanes;
mod rows;
mod warps;
mod weights;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::tiles::Shape;
use crate::analysis::band::is_kernel;
use crate::analysis::effects::is_sealed;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::band::Band;
use crate::edit::{Writer, for_each_nested, for_loop, with_body};
use crate::machine::WARP;
use crate::plan::tile::Worker;
use crate::plan::weighted::{Plan, Unit, ranked};
use crate::raise::contraction::piece::{Axes, divide};
use crate::raise::formula::Substitution;
use crate::raise::weighted::Weighted;

/// What the parts of the kernel share.
struct Kernel<'a> {
    form: &'a Weighted,
    plan: &'a Plan,
    facts: &'a Facts,
    /// A word that is not zero if a value which is passed over is not finite.
    flag: Option<Access>,
    /// Where each part leaves its top and its totals, and its sums of values.
    partials: Option<[ArrayId; 2]>,
}

/// Who is running.
struct Seat {
    block: Index,
    thread: Index,
    warp: Index,
    lane: Index,
    /// The lane's row on the tensor cores, and the two bits of its columns.
    row: Index,
    lane_bits: [Index; 2],
}

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| host(body, program, &mut facts, context));
    Ok(())
}

fn host(block: &mut Block, program: &mut Program, facts: &mut Facts, context: &mut Context) {
    for mut stmt in std::mem::take(block) {
        if is_sealed(&stmt.kind)
            && let Some(form) =
                stmt.blocks().next().and_then(|run| Weighted::of(run, program, facts))
        {
            let plans = ranked(&form, program, facts, context);
            let plan = plans[context.choices.pick(plans.len(), 0)];
            let mut names = Vec::new();
            walk(std::slice::from_ref(&stmt), &mut |stmt| match &stmt.kind {
                StmtKind::For(each)
                    if form.outputs.iter().any(|it| it.counters.contains(&each.var)) =>
                {
                    names.push(each.name.clone())
                }
                _ => {}
            });
            context.notes.mapped(&names, &program[stmt.at], &plan.to_string());
            launch(&form, &plan, facts, context, &mut Writer::new(program, block, stmt.at));
            continue;
        } else if !is_kernel(&stmt.kind) {
            for_each_nested(&mut stmt, facts, |inner, facts| host(inner, program, facts, context));
        }
        facts.pass(&stmt);
        block.push(stmt);
    }
}

fn nest(axes: Axes, body: Block, facts: &Facts, out: &mut Writer<'_>) -> Band {
    let depth = axes.len();
    let wrap = |body, (var, count)| {
        vec![for_loop(var, "element", count, Mapping::Parallel, body).at(out.at)]
    };
    Band::take(&axes.into_iter().rev().fold(body, wrap)[0], depth, out.program, facts)
}

/// Appends a kernel that raises a flag unless all the values of the first `keys` are finite.
fn look_at_values(
    form: &Weighted,
    keys: &Index,
    facts: &mut Facts,
    context: &mut Context,
    out: &mut Writer<'_>,
) -> Access {
    let array = out.alloc(Array::temporary("doubt", Type::U32, vec![Index::ONE], Space::Global));
    out.push(StmtKind::Zero(array));
    let own = [(form.key, keys.clone()), (form.column.0, form.column.1.into())];
    let (flag, mut at) = (Access { array, index: vec![Index::ZERO] }, Substitution::default());
    let mut fresh = |(var, count): &(Var, Index)| {
        let counter = out.program.new_var(Type::U64);
        at.indices.insert(*var, counter.into());
        (counter, count.clone())
    };
    let axes = form.batch.iter().chain(&own).map(&mut fresh).collect();
    let body = out.nested(|out| {
        let value = form.scope().value(form.factors[2], &mut at, out);
        let size = out.op(Type::F32, Op::Abs, &[value]);
        let is_finite = out.op(Type::Bool, Op::Lt, &[size, weights::float(f64::INFINITY)]);
        let (is_odd, old, value) =
            (out.not(is_finite), out.program.new_var(Type::U32), Scalar::int(Type::U32, 1).into());
        out.guard(
            is_odd,
            vec![
                StmtKind::Atomic { old, op: AtomicOp::Apply(Op::Or), to: flag.clone(), value }
                    .at(out.at),
            ],
        );
    });
    nest(axes, body, facts, out).spread(Worker::Grid, context, out.program, facts, out.block);
    flag
}

fn launch(
    form: &Weighted,
    plan: &Plan,
    facts: &mut Facts,
    context: &mut Context,
    host: &mut Writer<'_>,
) {
    let keys = form.most_keys.as_ref().filter(|_| form.unweighed.is_some());
    let flag = keys.map(|keys| look_at_values(form, keys, facts, context, host));
    let mut own_facts = facts.clone();
    let mut kernel = Kernel { form, plan, facts, flag, partials: None };
    if plan.parts > 1 {
        kernel.partials = Some([1 + form.totals.len() as i128, form.column.1].map(|width| {
            let length = kernel.all_rows() * (plan.parts * width);
            host.alloc(Array::temporary("parts", Type::F32, vec![length], Space::Global))
        }));
    }
    let vars = [(); 2].map(|()| host.program.new_var(Type::U64));
    let mut body = Block::new();
    let out = &mut Writer::new(host.program, &mut body, host.at);
    let mut digits = |number: Index, base: i128| divide(number, base.into(), Type::U32, out);
    let [warp, lane] = digits(vars[1].into(), WARP.into());
    let [pairs, low] = digits(lane.clone(), 2);
    let [row, high] = digits(pairs, 2);
    let seat = Seat {
        block: vars[0].into(),
        thread: vars[1].into(),
        warp,
        lane,
        row,
        lane_bits: [low, high],
    };
    let multiprocessors = context.target.gpu().map_or(1, |gpu| gpu.multiprocessors);
    let shape: Shape = match plan.unit {
        Unit::Lanes => kernel.by_lanes(&seat, out),
        Unit::Warp => kernel.by_warps(&seat, out),
        Unit::Bulk => kernel.in_bulk(seat, multiprocessors, &mut own_facts, out),
    };
    shape.launch(vars, body, host);
    if let Some(partials) = kernel.partials {
        let (axes, body) = kernel.merge(partials, host);
        let merge = nest(axes, body, facts, host).plain();
        host.block.push(merge);
    }
}
