//! The bounds of counters in a region that linear constraints describe.

use nestrel_dsl::ir::*;

use super::facts::Facts;

/// What is at least zero wherever the body of these loops runs.
pub fn constraints<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> Vec<Index> {
    let of_loop = |each: &Loop| [each.var.into(), &each.count - 1 - Index::from(each.var)];
    loops.into_iter().flat_map(of_loop).collect()
}

fn slope(constraint: &Index, var: Var) -> Option<(i128, Index)> {
    let (slope, rest) = constraint.linear_in(var)?;
    Some((slope.as_constant().filter(|slope| slope.abs() < 1 << 16)?, rest))
}

/// Constraints without `var` that hold wherever these do.
fn eliminate(constraints: &[Index], var: Var) -> Option<Vec<Index>> {
    let split: Vec<_> = constraints.iter().map(|each| slope(each, var)).collect::<Option<_>>()?;
    let mut found = Vec::new();
    for (rise, lower) in split.iter().filter(|(slope, _)| *slope >= 0) {
        if *rise == 0 {
            found.push(lower.clone());
            continue;
        }
        let uppers = split.iter().filter(|(slope, _)| *slope < 0);
        found.extend(uppers.map(|(fall, upper)| lower * -fall + upper * *rise));
    }
    Some(found)
}

/// The first value and the number of values of a range that holds every `var` in the region, for
/// any values of the counters in `free`. With none free, the range is exactly what the constraints
/// that mention `var` allow.
pub fn range(region: &[Index], var: Var, free: &[Var], facts: &Facts) -> Option<(Index, Index)> {
    let region = free.iter().try_fold(region.to_vec(), |region, &var| eliminate(&region, var))?;
    let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
    for constraint in &region {
        match slope(constraint, var)? {
            (0, _) => {}
            (slope @ 1.., rest) => firsts.push((-rest).ceil_div(&slope.into())),
            (slope, rest) => lasts.push(rest.floor_div(&(-slope).into())),
        }
    }
    let tightest = |sign: i128, either: fn(&Index, &Index) -> Index| {
        move |a: Index, b: Index| match () {
            () if facts.proves(&((&a - &b) * sign)) => a,
            () if facts.proves(&((&b - &a) * sign)) => b,
            () => either(&a, &b),
        }
    };
    let first = firsts.into_iter().reduce(tightest(1, Index::maximum))?;
    let count = lasts.into_iter().reduce(tightest(-1, Index::minimum))? - &first + 1;
    Some((first, count))
}
