//! Holds the time that `explain` estimates against the time that was measured.

use std::cell::Cell;

use nestrel::Arg;
use nestrel::prelude::*;
use nestrel_dsl::ir::Program;
use nestrel_runtime::glue::Caller;

use crate::table::Row;

thread_local! {
    /// The microseconds of the calls that this thread has made, while it counts them.
    static TOTAL: Cell<Option<f64>> = const { Cell::new(None) };
}

/// Each call under [`of`] is then scheduled once more, so first calls take longer.
pub fn turn_on() {
    Kernel::watch_calls(|kernel, program, device, args| {
        TOTAL.set(
            TOTAL.get().and_then(|total| Some(total + estimate(kernel, program, device, args)?)),
        );
    });
}

fn estimate(kernel: &Kernel, program: &Program, device: &Device, args: &[Arg<'_>]) -> Option<f64> {
    let (integers, _) = Caller::new(program).describe(device, args).ok()?;
    let names = program.signature.integers().map(|(name, _)| name);
    let sizes: Vec<_> =
        names.zip(integers).filter_map(|(name, it)| Some((name, it.try_into().ok()?))).collect();
    Some(kernel.explain(device, &sizes).ok()?.estimated_time()?.as_secs_f64() * 1e6)
}

/// The result of `calls`, and their estimated microseconds.
pub fn of<T>(calls: impl FnOnce() -> T) -> (T, Option<f64>) {
    TOTAL.set(Some(0.0));
    (calls(), TOTAL.take().filter(|&total| total > 0.0))
}

/// How many estimates lie within a factor of two, and the others with their factors.
pub fn summary(rows: &[Row]) -> Option<String> {
    let factors: Vec<_> =
        rows.iter().filter_map(|row| Some((row.name, row.estimate? / row.microseconds?))).collect();
    let far = factors.iter().filter(|it| !(0.5..=2.0).contains(&it.1));
    let far: Vec<_> = far.map(|(name, factor)| format!("; {name} at {factor:.2} times")).collect();
    let (near, all) = (factors.len() - far.len(), factors.len());
    (all > 0).then(|| format!("estimates within a factor of two: {near} of {all}{}", far.concat()))
}
