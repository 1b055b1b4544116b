//! A bar chart of the ratios, in SVG.

use crate::report::Report;
use crate::table::Row;

const WIDTH: f64 = 560.0;
const LEFT: f64 = 130.0;
const TOP: f64 = 48.0;
const ROW_HEIGHT: f64 = 18.0;
/// The length of a ratio of 1.
const UNIT: f64 = 190.0;
/// Longer bars end here, and their labels tell the rest.
const LONGEST: f64 = 2.0;

/// Shows the workloads whose output is right; the variants only in a run that has nothing else.
/// The programs have a table of their own.
pub fn svg(report: &Report) -> String {
    let valid = |row: &&Row| row.work.is_some() && !row.is_program() && row.correct == Some(true);
    let only_variants = report.rows.iter().filter(valid).all(Row::is_variant);
    let bars: Vec<_> = (report.rows.iter().filter(valid))
        .filter(|row| row.is_variant() == only_variants)
        .filter_map(|row| Some((row.name, row.ratio?)))
        .collect();
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;
    let (height, level) = (bottom + 24.0, LEFT + UNIT);
    let device = report.device.replace('&', "&amp;").replace('<', "&lt;");

    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="10" y="20" font-weight="bold">Speed relative to the best peer</text>"#.into(),
        format!(r#"<text x="10" y="36" fill="dimgray">{device}</text>"#),
        format!(r#"<path d="M{level} {TOP}V{bottom}" stroke="silver"/>"#),
        format!(r#"<text x="{level}" y="{}" text-anchor="middle">1.0</text>"#, bottom + 14.0),
    ];
    for (index, (name, ratio)) in bars.into_iter().enumerate() {
        let top = TOP + ROW_HEIGHT * index as f64 + 2.0;
        let (baseline, length) = (top + 11.0, UNIT * ratio.min(LONGEST));
        let (name_at, ratio_at) = (LEFT - 6.0, LEFT + length + 4.0);
        let colour = if ratio >= 1.0 { "steelblue" } else { "lightsteelblue" };
        lines.extend([
            format!(r#"<text x="{name_at}" y="{baseline}" text-anchor="end">{name}</text>"#),
            format!(
                r#"<rect x="{LEFT}" y="{top}" width="{length:.1}" height="14" fill="{colour}"/>"#
            ),
            format!(r#"<text x="{ratio_at:.1}" y="{baseline}">{ratio:.2}</text>"#),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}
