//! All the plans that a product can have, and which is quickest at given sizes.

use nestrel_dsl::ir::*;

use super::cost::{MAX_PARTS, Priced, Prices, Side};
use super::factor::{DEPTH, routes};
use super::has_groups;
use super::outlet::outlet;
use super::tiling::{Brief, Plan, Unit};
use crate::analysis::effects::Effects;
use crate::analysis::facts::Facts;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::Writer;
use crate::raise::contraction::Product;

pub struct Model {
    pub(super) prices: Prices,
    /// Each with its sum in one part.
    plans: Vec<Priced>,
    /// The number of products, and their rows, columns and depth; and what they are likely to be.
    pub sizes: [Index; 4],
    pub likely: [f64; 4],
    /// The most results that there can be.
    pub most_results: i128,
}

/// Learns the sizes of the call that is being compiled for.
pub fn expecting(facts: &Facts, program: &Program, context: &Context) -> Facts {
    let mut facts = facts.clone();
    for ((_, var), size) in program
        .signature
        .integers()
        .zip(context.choices.planned_for.as_ref().unwrap_or(&context.choices.sizes))
    {
        size.iter().for_each(|&size| facts.expect(var, size));
    }
    facts
}

pub fn estimated(sizes: &[Index; 4], facts: &Facts) -> [f64; 4] {
    sizes.each_ref().map(|size| facts.estimate(size).max(1.0))
}

impl Model {
    /// There is none if the target can run no plan.
    pub fn new(
        product: &Product,
        program: &Program,
        facts: &Facts,
        context: &Context,
    ) -> Option<Self> {
        let (machine, ty, sizes) = (context.machine.clone()?, product.ty(), product.sizes());
        let mut facts = expecting(facts, program, context);
        product.conditions(&facts).into_iter().for_each(|slack| facts.assume(slack));
        let (likely, outlet) = (estimated(&sizes, &facts), outlet(product, program, &facts));
        let is_plain = product.pairing.is_none();
        let is_tensor =
            is_plain && (ty.bytes() < 4 || ty == Type::F32 && program[product.at].floats.tf32);
        let by_warps = is_tensor && !ty.is_eighth() && ty == product.factors[1].ty;
        let units = [
            (Unit::Group, is_tensor && has_groups(context)),
            (Unit::Warp, by_warps || is_plain && ty == Type::F64 && machine.gpu.arch >= 90),
            (Unit::Thread, !is_tensor),
        ];
        let brief = Brief {
            machine: &machine,
            ty,
            rights: product.sums.len() as i128,
            has_outlet: outlet.is_some(),
        };
        let mut plans = Vec::new();
        for (unit, _) in units.into_iter().filter(|it| it.1) {
            let all: Vec<_> = (0..product.factors.len())
                .map(|at| routes(product, at, unit, program, &facts))
                .collect();
            for right in
                all[1].iter().filter(|route| all[2..].iter().all(|others| others.contains(route)))
            {
                plans.extend(all[0].iter().flat_map(|left| brief.plans(unit, [*left, *right])));
            }
        }
        let sides = [0, 1].map(|side| {
            let (piece, bytes) = (&product.factors[side].piece, ty.bytes() as f64);
            let stored = |id: &ArrayId| {
                facts.estimate(&program[*id].element_count()) * program[*id].ty.bytes() as f64
            };
            let stored: f64 = Effects::of(&piece.code, program).reads.iter().map(stored).sum();
            let elements = likely[0] * likely[1 + side] * likely[3];
            let along = routes(product, side, Unit::Thread, program, &facts)
                .first()
                .map_or(DEPTH, |it| it.along);
            let operations = (size(&piece.code) + 4 * (piece.axes.concat().len() - 2)) as f64;
            Side { bytes: (stored / elements).min(2.0 * bytes), operations, along }
        });
        let cost = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Let { value: Rvalue::Op(Op::Math(_) | Op::Div, _), .. } => 10.0,
            StmtKind::Load { from, .. } if from.index.len() > 1 => 4.0,
            _ => 0.5,
        };
        let prices = Prices {
            sum: product.sum_type(),
            term: product
                .pairing
                .as_ref()
                .map_or(1.0, |it| it.code.len() as f64 + f64::from(it.fold != Op::Add)),
            epilogue: product.epilogue.code.iter().map(cost).sum(),
            result: outlet
                .map_or((4.0, false), |it| (it.value.ty().bytes() as f64, it.view.is_some())),
            ragged: product.extents().map(|extent| product.varies(&extent)),
            has_groups: product.groups.is_some(),
            most_rows: facts.range(&sizes[1]).max as f64,
            machine,
            sides,
        };
        let plans: Vec<_> = plans.into_iter().map(|plan| prices.of(plan)).collect();
        let most_results = facts.range(&(&sizes[0] * &sizes[1] * &sizes[2])).max;
        (!plans.is_empty()).then_some(Self { prices, plans, sizes, likely, most_results })
    }

    /// Whether tiles are quicker than a few results for each thread, with no shared memory.
    pub fn pays(&self) -> bool {
        self.least() < self.prices.without_tiles(&self.likely)
    }

    /// The time of the best plan.
    pub fn least(&self) -> f64 {
        self.timed(&self.likely).map(|it| it.1).fold(f64::INFINITY, f64::min)
    }

    /// Every plan, with the number of parts that suits it at these sizes, and its time.
    pub(super) fn timed(&self, sizes: &[f64; 4]) -> impl Iterator<Item = (Priced, f64)> {
        self.plans.iter().filter_map(move |priced| {
            let plan = priced.plan;
            let split = [1, plan.resident, 2 * plan.resident].into_iter().filter_map(|waves| {
                let parts = self.prices.parts(&Plan { waves, ..plan }, sizes) as i128;
                (parts > 1 && plan.rights == 1 && !self.prices.has_groups).then_some(Plan {
                    parts,
                    waves,
                    ..plan
                })
            });
            let all = [plan].into_iter().chain(split).map(|plan| Priced { plan, ..*priced });
            all.map(|it| (it, self.prices.cycles(&it, sizes, &mut |it| it)))
                .min_by(|a, b| a.1.total_cmp(&b.1))
        })
    }

    /// Appends the host's reckoning of the parts of `plan`.
    pub fn parts(&self, plan: &Plan, out: &mut Writer<'_>) -> Index {
        let sizes = self.sizes.each_ref().map(|size| size.minimum(&(1 << 24).into()));
        let parts = Index::from(out.index(Type::U32, self.prices.parts(plan, &sizes)));
        parts.minimum(&MAX_PARTS.into()).maximum(&Index::ONE)
    }
}
