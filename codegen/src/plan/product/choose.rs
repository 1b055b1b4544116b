//! Picks the plans that a product is compiled with. Code serves whole classes of sizes, so where no one
//! plan suits them all it has a few, and the host takes the one that the model finds quickest.

use nestrel_dsl::ir::*;

use super::factor::Way;
use super::model::{MAX_PARTIALS, Model, Sizes, estimated};
use super::tiling::{Plan, Unit};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::Writer;
use crate::machine::LAUNCH;

/// How many of the quickest plans tuning tries, beside the quickest of each kind.
const QUICKEST: usize = 8;
/// The sizes at which plans are compared, for each doubling that the class spans and at most.
const SAMPLES: [usize; 2] = [2, 96];
/// No size is taken to be greater.
const LARGE: i128 = 1 << 14;
/// Another plan is worth its code if it saves this share of the time on average.
const GAIN: f64 = 0.02;
/// The same, where the code is compiled for a call that is waiting.
const GAIN_AT_A_CALL: f64 = 0.08;
/// The most plans for factors that go straight to the tensor cores, and for others.
const MAX_PLANS: [usize; 2] = [10, 2];

fn is_bounded(plan: &Plan, model: &Model) -> bool {
    plan.parts == 1 || model.most_results <= MAX_PARTIALS / plan.parts
}

/// The first is the quickest at the likely sizes.
pub fn plans(model: &Model, facts: &Facts, context: &mut Context) -> Vec<Plan> {
    let kind = |plan: &Plan| {
        let width = if plan.unit == Unit::Group { 0 } else { plan.tile[1] };
        (
            plan.unit,
            plan.tile[0],
            width,
            plan.tile[2],
            plan.warps,
            plan.teams,
            plan.pair,
            plan.resident,
            plan.routes,
        )
    };
    let mut options: Vec<Plan> = Vec::new();
    for (plan, _) in model.ranked(&model.likely) {
        if options.len() < std::env::var("QUICKEST").map_or(QUICKEST, |it| it.parse().unwrap())
            || options.iter().all(|other| kind(other) != kind(&plan))
        {
            options.push(plan);
        }
    }
    let pick = context.choices.pick(options.len(), 0);
    let first = options[pick];
    let gain =
        if context.choices.sizes.iter().any(Option::is_some) { GAIN_AT_A_CALL } else { GAIN };
    let mut chosen = if pick == 0 { covering(first, gain, model, facts) } else { vec![first] };
    if !chosen.iter().any(|plan| is_bounded(plan, model)) {
        chosen.push(Plan { parts: 1, ..first });
    }
    chosen
}

/// Adds plans to the `first`, each the one that helps most over the class.
fn covering(first: Plan, least_gain: f64, model: &Model, facts: &Facts) -> Vec<Plan> {
    let samples = samples(&model.sizes, facts);
    let mut pool = vec![first];
    for (best, _) in samples.iter().map(|sizes| model.ranked(sizes)[0]) {
        pool.extend((!pool.contains(&best)).then_some(best));
    }
    let times = |plan: &Plan| {
        Vec::from_iter(samples.iter().map(|sizes| (LAUNCH + model.time(plan, sizes)).ln()))
    };
    let pool: Vec<_> = pool.into_iter().map(|plan| (plan, times(&plan))).collect();
    let is_direct = first.unit != Unit::Thread
        && first.routes.iter().all(|it| !it.packs && it.way != Way::Registers && it.run > 1);
    let (mut chosen, mut reached) = (vec![first], pool[0].1.clone());
    while chosen.len() < MAX_PLANS[usize::from(!is_direct)] {
        let gain = |times: &[f64]| {
            reached.iter().zip(times).map(|(old, new)| (old - new).max(0.0)).sum::<f64>()
        };
        // In a wide class, each plan serves a smaller part.
        let least = least_gain * samples.len().min(SAMPLES[1] / 4) as f64;
        let best = pool
            .iter()
            .filter(|it| gain(&it.1) > least)
            .max_by(|a, b| gain(&a.1).total_cmp(&gain(&b.1)));
        let Some((plan, times)) = best else { break };
        chosen.push(*plan);
        reached = reached.iter().zip(times).map(|(old, new)| old.min(*new)).collect();
    }
    chosen
}

/// Round sizes from all over the class, evenly in their logarithms.
fn samples(sizes: &Sizes, facts: &Facts) -> Vec<Sizes> {
    let mut vars = std::collections::BTreeSet::new();
    sizes.iter().for_each(|size| size.for_each_var(&mut |var| _ = vars.insert(var)));
    let span = |var: Var| {
        let range = facts.range_of(var);
        // A batch of products is small, and the sides of weights are not.
        let (least, most) = match sizes.iter().position(|size| size.mentions(var)) {
            Some(0) => (1, 64),
            Some(1) => (1, LARGE),
            _ => (256, LARGE),
        };
        [least, most].map(|end| (end.clamp(range.min, range.max).max(1) as f64).log2())
    };
    let doublings: f64 = vars.iter().map(|&var| span(var)).map(|[least, most]| most - least).sum();
    let count = (SAMPLES[0] as f64 * doublings * (doublings / 4.0).max(1.0)).min(SAMPLES[1] as f64);
    let mut facts = facts.clone();
    let sample = |number: usize| {
        for (&var, step) in vars.iter().zip([0.618, 0.414, 0.732, 0.236, 0.646].into_iter().cycle())
        {
            let [least, most] = span(var);
            let value = (least + (most - least) * (number as f64 * step).fract()).exp2();
            let unit = (value.log2().floor() - 2.0).max(0.0).exp2();
            facts.expect(var, ((value / unit).ceil() * unit) as i128);
        }
        estimated(sizes, &facts)
    };
    (1..=count as usize).map(sample).collect()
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
        let mut cycles = model.cycles(plan, &sizes, &mut bind).minimum(&(1 << 50).into());
        if !is_bounded(plan, model) {
            cycles = cycles
                + (&results * plan.parts - MAX_PARTIALS).maximum(&Index::ZERO).minimum(&Index::ONE)
                    * (1 << 51);
        }
        bind(cycles * count + position)
    });
    let least = keys.reduce(|a, b| a.minimum(&b)).unwrap_or_default();
    let least = Index::from(out.index(Type::I64, least));
    out.index(Type::I64, least.floor_mod(&count.into())).into()
}
