//! What the compiler decided, in the user's terms.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::analysis::effects::is_loop;
use crate::analysis::facts::Facts;
use crate::analysis::work::work;
use crate::machine::WARP;

/// Operations from which a nest on one thread is worth a warning.
const LARGE: f64 = 1e6;

/// How a kernel runs: each loop's mapping, each transfer and each check left in. Print it to read
/// the whole.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    pub(crate) title: String,
    pub(crate) times: Option<Times>,
    pub(crate) launch_times: Vec<String>,
    pub(crate) in_order: Vec<String>,
    pub(crate) temporaries: Vec<String>,
    pub(crate) mappings: Vec<String>,
    pub(crate) parallel_share: f64,
    pub(crate) launches: Vec<String>,
    pub(crate) serial_loops: Vec<SerialLoop>,
    pub(crate) uploads: Vec<String>,
    pub(crate) downloads: Vec<String>,
    pub(crate) checks_before_launch: Vec<String>,
    pub(crate) checks_in_kernels: Vec<String>,
}

/// Of one call, in microseconds, each with what sets it.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub estimated: f64,
    pub limit: &'static str,
    pub least: f64,
    pub bound: &'static str,
    pub launches: u64,
    pub waits: u64,
}

/// Microseconds, to two or three digits.
pub fn duration(time: f64) -> String {
    let (value, unit) = match time {
        ..1e3 => (time, "µs"),
        ..1e6 => (time / 1e3, "ms"),
        _ => (time / 1e6, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value < 10.0))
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
    /// About how long a call takes with its arrays on the GPU. There is none for the CPU, or where a
    /// size was left out.
    pub fn estimated_time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.times?.estimated / 1e6).ok()
    }

    /// The least that the card's rates allow for the kernel's bytes and arithmetic.
    pub fn least_time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.times?.least / 1e6).ok()
    }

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
        let timed = [
            ("times", &self.launch_times),
            ("loops that run in order", &self.in_order),
            ("temporaries", &self.temporaries),
        ];
        let sections = [
            ("parallel loops", &self.mappings),
            ("serial loops", &serial),
            ("launches", &self.launches),
            ("uploads", &self.uploads),
            ("downloads", &self.downloads),
            ("checks before launch", &self.checks_before_launch),
            ("checks in kernels", &self.checks_in_kernels),
        ];
        write!(f, "{}", self.title)?;
        if let Some(Times { estimated, limit, least, bound, launches, waits }) = self.times {
            write!(f, ": about {}, held by {limit}", duration(estimated))?;
            writeln!(f, "\nthe least that the card allows: {}, set by {bound}", duration(least))?;
            write!(f, "launches in a call: {launches}, waits: {waits}")?;
        }
        write!(f, ", {:.0}% in parallel", (100.0 * self.parallel_share + 0.01).floor())?;
        for (heading, lines) in
            sections.into_iter().chain(timed.into_iter().filter(|_| self.times.is_some()))
        {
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
    /// What would free the loop at each such position.
    pub(crate) mends: FxHashMap<usize, &'static str>,
    /// The least time for the program as it was written, and what sets it.
    pub(crate) least: (f64, &'static str),
    /// The blocks of each launch, where the sizes tell.
    pub(crate) grids: FxHashMap<Arc<str>, i128>,
    /// The conditions by which the host takes one of several plans for the same work.
    pub(crate) plans: Vec<Var>,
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

    /// The position in `serial_loops` of a loop on this line.
    pub fn serial_at(&self, site: &Site) -> Option<usize> {
        self.explanation
            .serial_loops
            .iter()
            .rposition(|it| *it.file == *site.file && it.line == site.line)
    }

    /// What holds the serial loop at `position`, and a mend.
    pub fn advice(&self, position: usize) -> String {
        let held = &self.explanation.serial_loops[position];
        match self.mends.get(&position).filter(|_| held.file.ends_with(".rs")) {
            Some(mend) => format!("{held}; {mend}, or mark the loop `#[serial]` if that is meant"),
            None => held.to_string(),
        }
    }

    /// The serial loop deepest in `stmt` that has most of its work.
    fn innermost(&self, stmt: &Stmt, program: &Program, facts: &mut Facts) -> Option<usize> {
        let own = counter(&stmt.kind)
            .filter(|it| it.2.as_constant().is_none_or(|count| count > WARP.into()));
        let own = own.and_then(|it| self.serial.get(&it.0).copied());
        let mark = facts.enter(stmt, 0);
        let nested = stmt.blocks().flatten().filter(|it| it.blocks().next().is_some());
        let largest = nested
            .map(|it| (work(std::slice::from_ref(it), program, facts), it))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let inner = largest.and_then(|it| self.innermost(it.1, program, facts));
        facts.leave(mark);
        inner.or(own)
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
        let position = self.innermost(stmt, program, facts).unwrap_or(*held);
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
            self.warnings.push(format!("`{}`, {}", program[stmt.at].kernel, self.advice(position)));
        }
        Ok(())
    }
}
