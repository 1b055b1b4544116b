//! What the compiler decided, in the user's terms.

use std::fmt;
use std::sync::Arc;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::analysis::effects::is_loop;
use crate::analysis::facts::Facts;
use crate::analysis::work::work;

/// Operations from which a nest on one thread is worth a warning.
const LARGE: f64 = 1e6;

/// How a kernel runs: each loop's mapping, each transfer and each check left in. Print it to read
/// the whole.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    pub(crate) title: String,
    pub(crate) mappings: Vec<String>,
    pub(crate) parallel_share: f64,
    pub(crate) launches: Vec<String>,
    pub(crate) serial_loops: Vec<SerialLoop>,
    pub(crate) uploads: Vec<String>,
    pub(crate) downloads: Vec<String>,
    pub(crate) checks_before_launch: Vec<String>,
    pub(crate) checks_in_kernels: Vec<String>,
}

/// A loop whose iterations have to run in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SerialLoop {
    /// The loop's counter, or nothing for a loop that can end early.
    pub counter: String,
    /// The source file in which it was written.
    pub file: String,
    /// The line on which it starts.
    pub line: u32,
    /// What holds it: two accesses that conflict, with their lines, or an attribute.
    pub dependence: String,
}

impl Explanation {
    /// A line for each band of parallel loops, with how it is spread.
    pub fn parallel_loops(&self) -> &[String] {
        &self.mappings
    }

    /// The estimated share of all operations, from 0 to 1, that lie in loops spread over threads.
    pub fn parallel_share(&self) -> f64 {
        self.parallel_share
    }

    /// The loops that have to run in order, each with the reason.
    pub fn serial_loops(&self) -> &[SerialLoop] {
        &self.serial_loops
    }

    /// A line for each place at which a kernel is launched.
    pub fn launches(&self) -> &[String] {
        &self.launches
    }

    /// The arrays that are copied to the device, unless they are there already.
    pub fn uploads(&self) -> &[String] {
        &self.uploads
    }

    /// The arrays and scalars that are copied to the host, unless the caller keeps them on the device.
    pub fn downloads(&self) -> &[String] {
        &self.downloads
    }

    /// The checks that the host makes.
    pub fn checks_before_launch(&self) -> &[String] {
        &self.checks_before_launch
    }

    /// The checks that depend on data, and so are left in kernels.
    pub fn checks_in_kernels(&self) -> &[String] {
        &self.checks_in_kernels
    }
}

impl fmt::Display for SerialLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let over = if self.counter.is_empty() {
            String::new()
        } else {
            format!(" over `{}`", self.counter)
        };
        write!(f, "{}:{}: the loop{over} runs in order: {}", self.file, self.line, self.dependence)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let serial: Vec<_> = self.serial_loops.iter().map(SerialLoop::to_string).collect();
        let sections = [
            ("parallel loops", &self.mappings),
            ("serial loops", &serial),
            ("launches", &self.launches),
            ("uploads", &self.uploads),
            ("downloads", &self.downloads),
            ("checks before launch", &self.checks_before_launch),
            ("checks in kernels", &self.checks_in_kernels),
        ];
        write!(f, "{}, {:.0}% in parallel", self.title, 100.0 * self.parallel_share)?;
        for (heading, lines) in sections {
            write!(f, "\n{heading}:{}", if lines.is_empty() { " none" } else { "" })?;
            lines.iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        }
        Ok(())
    }
}

/// What passes have recorded so far.
#[derive(Default)]
pub struct Notes {
    pub explanation: Explanation,
    pub warnings: Vec<String>,
    /// The position in `serial_loops` of the loop with each counter.
    pub(crate) serial: FxHashMap<Var, usize>,
}

pub fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|old| *old == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

pub fn counter(kind: &StmtKind) -> Option<(Var, &str, &Index)> {
    match kind {
        StmtKind::For(each) => Some((each.var, &each.name, &each.count)),
        StmtKind::Repeat(repeat) => Some((repeat.var, "", &repeat.limit)),
        _ => None,
    }
}

impl Notes {
    /// Records `how` the loops with these counters are spread.
    pub fn mapped(&mut self, counters: &[Arc<str>], site: &Site, how: &str) {
        let counters: Vec<_> = counters.iter().map(|name| format!("`{name}`")).collect();
        self.explanation.mappings.push(format!("{site}: {}: {how}", counters.join(", ")));
    }

    /// Warns of a large nest that is left to one thread, or refuses it under `#[parallel]`.
    pub fn one_thread(&mut self, stmt: &Stmt, program: &Program, facts: &mut Facts) -> Result<()> {
        if !is_loop(&stmt.kind) {
            return stmt
                .blocks()
                .flatten()
                .try_for_each(|inner| self.one_thread(inner, program, facts));
        }
        let Some((held, count)) =
            counter(&stmt.kind).and_then(|(var, _, count)| Some((self.serial.get(&var)?, count)))
        else {
            return Ok(());
        };
        let held = &self.explanation.serial_loops[*held];
        let asked = matches!(&stmt.kind, StmtKind::For(each) if each.hints.mapping == Some(Mapping::Serial));
        let large = !asked && work(std::slice::from_ref(stmt), program, facts) >= LARGE;
        if program.signature.must_be_parallel && (large || !asked && count.as_constant().is_none())
        {
            let message = format!(
                "the kernel is marked `#[parallel]`, but this loop has to run on one thread: {}",
                held.dependence
            );
            return Err(Error::new(ErrorKind::Compile, message).at(&program[stmt.at]));
        } else if large {
            let advice = if held.file.ends_with(".rs") {
                "; mark it `#[serial]` if one thread is meant to run it"
            } else {
                ""
            };
            self.warnings.push(format!("`{}`, {held}{advice}", program[stmt.at].kernel));
        }
        Ok(())
    }
}
