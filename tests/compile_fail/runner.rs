//! Compiles each file in `cases/` and compares its errors with the `.stderr` beside it.
//! `TRYBUILD=overwrite` rewrites those.

use std::fs;
use std::path::Path;
use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};

/// Mistakes that only rustc can see, since a type is declared elsewhere. Its notes show the
/// expansion, under a headline that does not.
const FOUND_BY_RUSTC: &[&str] = &["call_across_macros.stderr", "constant_of_wrong_type.stderr"];

fn no_internal_names() -> Result<(), Failed> {
    for entry in fs::read_dir("cases")? {
        let path = entry?.path();
        let all = !FOUND_BY_RUSTC.iter().any(|name| path.ends_with(name));
        let text = fs::read_to_string(&path)?;
        for line in text.lines().filter(|line| all || line.starts_with("error")) {
            let internal = ["__private", "nestrel_dsl", "Value<", "View<", "$WORKSPACE"];
            assert!(!internal.iter().any(|name| line.contains(name)), "{path:?}: {line}");
        }
    }
    Ok(())
}

fn main() {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let can_build = Path::new("cases").is_dir() && Command::new(cargo).arg("-V").output().is_ok();
    let compare = Trial::test("compile_errors", || {
        trybuild::TestCases::new().compile_fail("cases/*.rs");
        Ok(())
    });
    let trials = [compare, Trial::test("errors_speak_of_the_users_code", no_internal_names)];
    let trials = trials.map(|trial| trial.with_ignored_flag(!can_build));
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit()
}
