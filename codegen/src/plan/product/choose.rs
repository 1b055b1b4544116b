//! Picks the plans that a product is compiled with. Code serves whole classes of sizes, so where no one
//! plan suits them all it has a few, and the host takes the one that the model finds quickest.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::cost::Priced;
use super::model::{Model, estimated};
use super::tiling::{Plan, Unit};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::Writer;
use crate::machine::LAUNCH;

/// How many of the quickest plans tuning tries, beside the quickest of each kind.
const QUICKEST: usize = 8;
/// The sizes at which plans are compared, for each doubling that the class spans and at most.
const SAMPLES: [f64; 2] = [12.0, 256.0];
/// No size is taken to be greater.
const LARGE: i128 = 1 << 14;
/// Another plan is worth its code if the shares of their times that it saves at the samples add up to this.
const GAIN: f64 = 0.8;
/// The most plans for factors that go straight to the tensor cores, and for others.
const MAX_PLANS: [usize; 2] = [16, 2];
/// The most sums that all parts may leave.
const MAX_PARTIALS: i128 = 1 << 28;

/// Where the call takes more parts than the plan has, they are no more than fill the card.
fn is_bounded(plan: &Plan, model: &Model) -> bool {
    plan.parts == 1 || model.most_results <= MAX_PARTIALS / plan.parts
}

/// The first is the quickest at the likely sizes.
pub fn plans(model: &Model, facts: &Facts, context: &mut Context) -> Vec<Plan> {
    let kind = |Priced { plan, .. }: &Priced| {
        let tile =
            [plan.tile[0], if plan.unit == Unit::Group { 0 } else { plan.tile[1] }, plan.tile[2]];
        (
            plan.unit,
            tile,
            plan.warps,
            [plan.teams, plan.feeders, plan.resident],
            plan.pair,
            plan.routes,
        )
    };
    let (mut ranked, mut options) = (Vec::from_iter(model.timed(&model.likely)), Vec::new());
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    for &(plan, _) in &ranked {
        // Code for one number of parts is a little quicker.
        let plan = Priced { plan: Plan { waves: 0, ..plan.plan }, ..plan };
        if options.len() < QUICKEST || options.iter().all(|other| kind(other) != kind(&plan)) {
            options.push(plan);
        }
    }
    options.extend(ranked.iter().find(|it| it.0.plan.parts > 1).map(|it| for_any_sizes(it.0)));
    let pick = context.choices.pick(options.len(), 0);
    let mut chosen = match options[pick] {
        first if pick == 0 => covering(first, model, &samples(&model.sizes, facts)),
        asked => vec![asked.plan],
    };
    if !chosen.iter().any(|plan| is_bounded(plan, model)) {
        chosen.push(Plan { parts: 1, waves: 0, ..chosen[0] });
    }
    chosen
}

/// Forgets the number of parts that suited some sizes.
fn for_any_sizes(priced: Priced) -> Priced {
    Priced { plan: Plan { parts: priced.plan.parts.min(2), ..priced.plan }, ..priced }
}

/// Adds plans to the `first`, each the one that helps most over the class.
fn covering(first: Priced, model: &Model, samples: &[[f64; 4]]) -> Vec<Plan> {
    let mut pool = vec![first];
    for (best, _) in
        samples.iter().filter_map(|sizes| model.timed(sizes).min_by(|a, b| a.1.total_cmp(&b.1)))
    {
        let best = for_any_sizes(best);
        pool.extend((!pool.contains(&best)).then_some(best));
    }
    let time = |plan: &Priced, sizes: &[f64; 4]| {
        (LAUNCH / 2.0 + model.prices.cycles(plan, sizes, &mut |it| it)).ln()
    };
    let pool: Vec<(_, Vec<_>)> = pool
        .iter()
        .map(|it| (it.plan, samples.iter().map(|sizes| time(it, sizes)).collect()))
        .collect();
    let Plan { unit, routes, .. } = first.plan;
    let is_direct = unit != Unit::Thread
        && !first.plan.computes()
        && routes.iter().all(|it| !it.packs && it.run > 1);
    let (mut chosen, mut reached) = (vec![first.plan], pool[0].1.clone());
    while chosen.len() < MAX_PLANS[usize::from(!is_direct)] {
        let gain = |times: &[f64]| {
            reached.iter().zip(times).map(|(old, new)| (old - new).max(0.0)).sum::<f64>()
        };
        let best = pool
            .iter()
            .filter(|it| gain(&it.1) > GAIN)
            .max_by(|a, b| gain(&a.1).total_cmp(&gain(&b.1)));
        let Some((plan, times)) = best else { break };
        chosen.push(*plan);
        reached = reached.iter().zip(times).map(|(old, new)| old.min(*new)).collect();
    }
    chosen
}

/// Sizes from all over the class, evenly in their logarithms. All but half of the rows are round.
fn samples(sizes: &[Index; 4], facts: &Facts) -> Vec<[f64; 4]> {
    let mut vars = BTreeSet::new();
    sizes.iter().for_each(|size| size.for_each_var(&mut |var| _ = vars.insert(var)));
    let role = |var: Var| sizes.iter().position(|size| size.mentions(var));
    let span = |var: Var| {
        // A batch of products is small, and the sides of weights are not.
        let (range, usual) =
            (facts.range_of(var), [[1, 64], [1, LARGE], [256, LARGE], [256, LARGE]]);
        usual[role(var).unwrap_or(0)]
            .map(|end| (end.min(range.max).max(range.min).max(1) as f64).log2())
    };
    let doublings: f64 = vars.iter().map(|&var| span(var)).map(|[least, most]| most - least).sum();
    let mut facts = facts.clone();
    let sample = |number: usize| {
        for (&var, step) in vars.iter().zip([0.618, 0.414, 0.732, 0.236, 0.646].into_iter().cycle())
        {
            let [least, most] = span(var);
            let value = (least + (most - least) * (number as f64 * step).fract()).exp2();
            let is_round = role(var) != Some(1) || number.is_multiple_of(2);
            let unit = if is_round { (value.log2().floor() - 2.0).max(0.0).exp2() } else { 1.0 };
            facts.expect(var, ((value / unit).ceil() * unit) as i128);
        }
        estimated(sizes, &facts)
    };
    (1..=(SAMPLES[0] * doublings).min(SAMPLES[1]) as usize).map(sample).collect()
}

/// Appends the host's choice among `plans`, and gives the position of the one that it takes.
pub fn at_the_call(plans: &[Plan], model: &Model, out: &mut Writer<'_>) -> Index {
    let mut bind = |index: Index| Index::from(out.index(Type::I64, index));
    let sizes = model.sizes.each_ref().map(|size| bind(size.minimum(&(1 << 24).into())));
    let results =
        (&model.sizes[0] * &model.sizes[1] * &model.sizes[2]).minimum(&MAX_PARTIALS.into());
    let (results, count) = (bind(results), plans.len() as i128);
    // The position rides below the time. One whose parts would take too much memory gets the longest.
    let keys = (0..).zip(plans).map(|(position, plan)| {
        let cycles = model
            .prices
            .cycles(&model.prices.of(*plan), &sizes, &mut bind)
            .minimum(&(1 << 50).into());
        let excess = if is_bounded(plan, model) {
            Index::ZERO
        } else {
            &results * plan.parts - MAX_PARTIALS
        };
        bind(
            (cycles + excess.maximum(&Index::ZERO).minimum(&Index::ONE) * (1 << 51)) * count
                + position,
        )
    });
    let least = keys.reduce(|a, b| a.minimum(&b)).unwrap_or_default();
    let least = Index::from(out.index(Type::I64, least));
    out.index(Type::I64, least.floor_mod(&count.into())).into()
}
