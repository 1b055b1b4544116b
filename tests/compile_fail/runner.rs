//! Compiles each file in `cases/` and compares its errors with the `.stderr` beside it.
//! `TRYBUILD=overwrite` rewrites those.

use std::path::Path;
use std::process::Command;

use libtest_mimic::{Arguments, Trial};

fn main() {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let can_build = Path::new("cases").is_dir() && Command::new(cargo).arg("-V").output().is_ok();
    let trial = Trial::test("compile_errors", || {
        trybuild::TestCases::new().compile_fail("cases/*.rs");
        Ok(())
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial.with_ignored_flag(!can_build)]).exit()
}
