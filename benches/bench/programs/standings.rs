//! Holds the programs' ratios against those that are required.

use super::{Part, Program};
use crate::table::{Row, geometric_mean};

/// A table in Markdown after an empty line, aligned so that it suits the terminal too.
pub fn table(rows: &[Row]) -> Vec<String> {
    let line = |[name, ours, launches, theirs, peer, ratio, required, verdict]: [&str; 8]| {
        format!(
            "| {name:<28} | {ours:>11} | {launches:>8} | {theirs:>9} | {peer:<13} | {ratio:>7} \
             | {required:>8} | {verdict:<9} |"
        )
    };
    let of_row = |row: &Row| {
        let (_, program) = Program::of(row.name)?;
        let best = row.peers.iter().min_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
        let time = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1}"));
        let verdict = match counted(row) {
            _ if !row.passed() => "FAILED",
            Some(ratio) if ratio >= program.required => "met",
            Some(_) => "missed",
            None if row.correct.is_none() => "unchecked",
            None => "no peer",
        };
        Some(line([
            row.name,
            &time(row.microseconds),
            &row.launches.map_or("-".into(), |count| count.to_string()),
            &time(row.best_peer()),
            best.map_or("-", |peer| &peer.name),
            &row.ratio.map_or("-".into(), two_digits),
            &format!("{:.2}", program.required),
            verdict,
        ]))
    };
    let body: Vec<_> = rows.iter().filter_map(of_row).collect();
    if body.is_empty() {
        return body;
    }
    let headings =
        ["µs per call", "Nestrel", "launches", "best peer", "which", "ratio", "required", ""];
    let rule = ["---", "--:", "--:", "--:", "---", "--:", "--:", "---"];
    [String::new(), line(headings), line(rule)].into_iter().chain(body).collect()
}

/// A line for each part, one for the whole group, and one for the layers.
pub fn summary(rows: &[Row]) -> Vec<String> {
    let of_part = |part: &Part| mean(&format!("programs, {}", part.name), part.programs, rows);
    let whole = mean("programs", super::all().map(|(_, program)| program), rows);
    let is_layer =
        |row: &&Row| Program::of(row.name).is_some_and(|(part, _)| part.name == super::LAYERS);
    let ratios: Vec<_> = rows.iter().filter(is_layer).filter_map(counted).collect();
    let layers = (!ratios.is_empty()).then(|| {
        format!(
            "layers, geometric mean of {} shapes: {}",
            ratios.len(),
            two_digits(geometric_mean(ratios.iter().copied()))
        )
    });
    Part::ALL.iter().filter_map(of_part).chain(whole).chain(layers).collect()
}

/// A program counts with the worst of its rows in the run, and only if all of them have a ratio.
fn mean(
    label: &str,
    programs: impl IntoIterator<Item = &'static Program>,
    rows: &[Row],
) -> Option<String> {
    let (mut ran, mut met) = (0, 0);
    let (mut worst_of_each, mut ratios) = (Vec::new(), Vec::new());
    for program in programs {
        let is_own = |row: &&Row| Program::of(row.name).is_some_and(|it| it.1.name == program.name);
        let own: Vec<_> = rows.iter().filter(is_own).collect();
        ran += usize::from(!own.is_empty());
        ratios.extend(own.iter().filter_map(|row| Some((counted(row)?, row.name))));
        let each: Option<Vec<_>> = own.iter().map(|row| counted(row)).collect();
        if let Some(worst) = each.and_then(|each| each.into_iter().reduce(f64::min)) {
            met += usize::from(worst >= program.required);
            worst_of_each.push(worst);
        }
    }
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (worst, best, count) = (ratios.first()?, ratios.last()?, worst_of_each.len());
    let mean = match count {
        0 => "-".into(),
        _ => two_digits(geometric_mean(worst_of_each.into_iter())),
    };
    Some(format!(
        "{label}, geometric mean of the worst ratios of {count} of {ran} workloads: {mean}; \
         {met} as required; the worst row is {} at {}, and the best {} at {}",
        worst.1,
        two_digits(worst.0),
        best.1,
        two_digits(best.0)
    ))
}

/// The ratio of a row whose output is right and whose peers all ran.
fn counted(row: &Row) -> Option<f64> {
    row.ratio.filter(|_| row.correct == Some(true) && row.passed())
}

/// Two decimals, or as many more as it takes to show two digits.
fn two_digits(ratio: f64) -> String {
    let decimals = (1.0 - ratio.log10().floor()).clamp(2.0, 8.0) as usize;
    format!("{ratio:.decimals$}")
}
