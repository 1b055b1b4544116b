//! The time that each launch takes on the device.

#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use nestrel_dsl::Result;
use rustc_hash::FxHashMap;

use crate::Device;
use crate::backend::Mark;
use crate::host::Loaded;
use crate::stream::Stream;

/// The most launches whose timers are yet to be read.
const MOST_PENDING: usize = 1024;

thread_local! {
    /// Whether `SESSIONS` has any. Reading it costs a warm call next to nothing.
    static ACTIVE: Cell<bool> = const { Cell::new(false) };
    /// The calls of `Device::profile` that this thread is in, innermost last.
    static SESSIONS: RefCell<Vec<Session>> = const { RefCell::new(Vec::new()) };
}

/// The device's time for each launch, from [`Device::profile`]. It prints as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they first ran.
    pub launches: Vec<LaunchTime>,
}

/// All the runs of one launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchTime {
    /// The kernel that was called.
    pub kernel: String,
    /// The launch's name in the cubin, as NVIDIA's tools show it.
    pub name: String,
    /// The file and the line of its loop.
    pub location: (String, u32),
    /// How often it ran.
    pub runs: u64,
    /// The sum of their times.
    pub time: Duration,
}

impl Profile {
    /// The sum of the times of all launches.
    pub fn total(&self) -> Duration {
        self.launches.iter().map(|launch| launch.time).sum()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>12} {:>8} {:>10}  launch", "total µs", "runs", "µs each")?;
        for LaunchTime { name, location: (file, line), runs, time, .. } in &self.launches {
            let total = time.as_secs_f64() * 1e6;
            writeln!(
                f,
                "{total:12.1} {runs:8} {:10.1}  {name} at {file}:{line}",
                total / *runs as f64
            )?;
        }
        Ok(())
    }
}

struct Session {
    device: u64,
    profile: Profile,
    rows: FxHashMap<(String, String, u32), usize>,
    pending: VecDeque<(usize, Mark, Mark)>,
}

impl Session {
    fn settle(&mut self, left: usize) -> Result<()> {
        for (row, start, end) in self.pending.drain(..self.pending.len().saturating_sub(left)) {
            self.profile.launches[row].time += end.since(&start)?;
        }
        Ok(())
    }
}

impl Device {
    /// Runs `work`, and times each launch that it makes on this device from this thread.
    ///
    /// On a GPU the timers add a few microseconds to each launch, and a graph replays launch by
    /// launch. Of nested profiles, the innermost gets the launch.
    pub fn profile(&self, work: impl FnOnce() -> Result<()>) -> Result<Profile> {
        let (device, (profile, rows, pending)) = (self.stream.context.id(), Default::default());
        SESSIONS
            .with_borrow_mut(|sessions| sessions.push(Session { device, profile, rows, pending }));
        let was_active = ACTIVE.replace(true);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        ACTIVE.set(was_active);
        let Some(mut session) = SESSIONS.with_borrow_mut(Vec::pop) else {
            unreachable!("it was pushed above")
        };
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        session.settle(0).map(|()| session.profile)
    }
}

#[inline]
pub fn is_active() -> bool {
    ACTIVE.get()
}

/// Runs `launch`, which is the one at `position` in `of`, between two timers.
#[cold]
pub fn time(
    stream: &Stream,
    of: &Loaded,
    position: usize,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let start = stream.backend.mark(true)?;
    launch()?;
    let end = stream.backend.mark(true)?;
    SESSIONS.with_borrow_mut(|sessions| {
        let Some(session) =
            sessions.iter_mut().rfind(|session| session.device == stream.context.id())
        else {
            return Ok(());
        };
        let prepared = &of.plan.launches[position];
        let (name, site) = (prepared.launch.name.to_string(), &of.program[prepared.site]);
        let (file, launches) = (site.file.to_string(), &mut session.profile.launches);
        let row =
            *session.rows.entry((name.clone(), file.clone(), site.line)).or_insert_with(|| {
                let (kernel, location) = (of.program.signature.name.to_string(), (file, site.line));
                launches.push(LaunchTime { kernel, name, location, runs: 0, time: Duration::ZERO });
                launches.len() - 1
            });
        launches[row].runs += 1;
        session.pending.push_back((row, start, end));
        session.settle(MOST_PENDING)
    })
}
