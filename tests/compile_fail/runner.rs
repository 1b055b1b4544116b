//! Compiles each file in `cases/` and compares its errors with the `.stderr` beside it.
//! `TRYBUILD=overwrite` rewrites those.

use std::fs;
use std::path::Path;
use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};

/// Here rustc puts the bound that failed in the place of our label, so only the headline is held.
const RELABELLED: &[&str] = &["call_without_mut.stderr", "call_without_reference.stderr"];

/// The headline and the labels under the user's code. rustc's notes may name the bound that failed.
fn no_internal_names() -> Result<(), Failed> {
    for entry in fs::read_dir("cases")? {
        let (path, mut is_note) = (entry?.path(), false);
        for line in fs::read_to_string(&path)?.lines() {
            let starts = |words: &[&str]| words.iter().any(|it| line.trim_start().starts_with(it));
            let is_relabelled = RELABELLED.iter().any(|name| path.ends_with(name));
            is_note = (is_note || is_relabelled || starts(&["note", "help", "= "]))
                && !starts(&["error"]);
            let internal =
                ["__private", "nestrel_dsl", "Value<", "View<", "$WORKSPACE", "/ gpu_kernel!"];
            assert!(
                is_note || !internal.iter().any(|name| line.contains(name)),
                "{path:?}: {line}"
            );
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
