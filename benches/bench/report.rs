//! Collects the rows, and shows them on the terminal, as Markdown and as JSON.

use std::io::{Result, Write, stdout};

use serde::Serialize;

use crate::polybench::Table;
use crate::programs::standings;
use crate::table::{Row, geometric_mean, headings};
use crate::{estimates, runtime};

const RATIO: &str = "ratio: the best peer's time over Nestrel's; above 1, Nestrel is faster";

#[derive(Default, Serialize)]
pub struct Report {
    pub device: String,
    peers: Option<String>,
    small: bool,
    /// GB/s, read and written, of the fastest copy in this run.
    pub ceiling: Option<f64>,
    #[serde(rename = "workloads")]
    pub rows: Vec<Row>,
    /// The peers that the last heading on the terminal named.
    #[serde(skip)]
    columns: Option<Vec<String>>,
}

impl Report {
    pub fn new(device: String, small: bool) -> Result<Self> {
        print(&format!("device: {device}"))?;
        Ok(Self { device, small, ..Self::default() })
    }

    pub fn set_peers(&mut self, description: &str) -> Result<()> {
        self.peers = Some(description.into());
        print(&format!("peers: {description}\n{RATIO}"))
    }

    /// Prints the row at once, so that a run which is cut short still shows its results.
    pub fn add(&mut self, row: Row) -> Result<()> {
        if row.name == "copy" {
            self.ceiling =
                self.ceiling.into_iter().chain(row.bandwidth(row.best_peer())).reduce(f64::max);
        }
        let peers = peers_of([&row]);
        self.columns.take_if(|columns| !peers.iter().all(|peer| columns.contains(peer)));
        if self.columns.is_none() {
            print(&format!("\n{}", aligned(&headings(&peers))))?;
        }
        let columns = self.columns.get_or_insert(peers);
        print(&aligned(&row.cells(columns, self.ceiling)))?;
        for failure in &row.failures {
            print(&format!("  FAILED: {failure}"))?;
        }
        self.rows.push(row);
        Ok(())
    }

    pub fn print_summary(&self) -> Result<()> {
        for line in standings::table(&self.rows) {
            print(&line)?;
        }
        print(&format!("\n{}", self.summary().join("\n")))
    }

    fn summary(&self) -> Vec<String> {
        let ratios = |label: &str, is_in: &dyn Fn(&&Row) -> bool| {
            let rows = self.rows.iter().filter(is_in);
            let valid = rows.clone().filter(|row| row.correct == Some(true));
            let ratios: Vec<_> = valid.filter_map(|row| Some((row.ratio?, row.name))).collect();
            let (least, name) = ratios.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
            let mean = geometric_mean(ratios.iter().map(|each| each.0));
            let (count, all) = (ratios.len(), rows.count());
            Some(format!(
                "{label}, geometric mean of {count} ratios in {all} rows: {mean:.2}; \
                 the least is {name} at {least:.2}"
            ))
        };
        let lines = [
            self.ceiling.map(|ceiling| format!("copy ceiling: {ceiling:.0} GB/s")),
            ratios("first group", &|row| row.in_first_group),
            ratios("variants", &|row| row.is_variant()),
            runtime::compile_times(&self.rows),
            estimates::summary(&self.rows),
        ];
        let polybench =
            Table::ALL.map(|it| ratios(it.label(), &|row| Table::of(row.name) == Some(it)));
        lines.into_iter().chain(polybench).flatten().chain(standings::summary(&self.rows)).collect()
    }

    pub fn json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    /// The conditions and the summary, then a table for each kind of row.
    pub fn markdown(&self) -> String {
        let mut notes = vec![format!("device: {}", self.device)];
        notes.extend(self.small.then(|| "tiny sizes, from `--small`".into()));
        notes.extend(self.peers.iter().flat_map(|peers| [format!("peers: {peers}"), RATIO.into()]));
        notes.extend(self.summary());
        for row in &self.rows {
            let first_lines = row.failures.iter().filter_map(|failure| failure.lines().next());
            notes.extend(first_lines.map(|line| format!("{} failed: {line}", row.name)));
        }
        let mut lines: Vec<_> = notes.iter().map(|note| format!("- {note}")).collect();

        let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
        let part = |row: &Row| {
            let is_runtime = runtime::NAMES.contains(&row.name);
            (row.is_variant(), row.is_program(), is_runtime, Table::of(row.name))
        };
        for rows in self.rows.chunk_by(|a, b| part(a) == part(b)) {
            let peers = peers_of(rows);
            let headings = headings(&peers);
            let rule = format!("|---|{}---|", "--:|".repeat(headings.len() - 2));
            lines.extend([String::new(), line(headings), rule]);
            lines.extend(rows.iter().map(|row| line(row.cells(&peers, self.ceiling))));
        }
        lines.extend(standings::table(&self.rows));
        lines.join("\n") + "\n"
    }
}

fn peers_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    let mut names = Vec::new();
    for peer in rows.into_iter().flat_map(|row| &row.peers) {
        if !names.contains(&peer.name) {
            names.push(peer.name.clone());
        }
    }
    names
}

fn aligned(cells: &[String]) -> String {
    let [name, ours, peers @ .., ratio, rate, share, first_call, check] = cells else {
        unreachable!("every line has these cells")
    };
    let peers: String = peers.iter().map(|peer| format!("{peer:>14}")).collect();
    format!("{name:<28}{ours:>12}{peers}{ratio:>9}{rate:>15}{share:>11}{first_call:>14}  {check}")
}

fn print(text: &str) -> Result<()> {
    let mut out = stdout().lock();
    writeln!(out, "{text}")?;
    out.flush()
}
