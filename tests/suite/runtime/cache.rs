//! The cache on disk, seen by processes that come and go.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nestrel::prelude::*;
use tempfile::tempdir;

use super::{child, passed};

/// The same kernel on the same lines, but for a helper and a constant.
macro_rules! edition {
    ($name:ident, $offset:literal, $factor:literal) => {
        mod $name {
            const OFFSET: f32 = $offset;
            nestrel::gpu_kernel! {
                fn helper(x: f32) -> f32 {
                    x * $factor
                }

                pub fn edited<N>(x: &mut [f32; N]) {
                    for i in 0..N {
                        x[i] = helper(x[i]) + OFFSET;
                    }
                }
            }
        }
    };
}

edition!(original, 1.0, 2.0);
edition!(other_constant, 5.0, 2.0);
edition!(other_helper, 1.0, 3.0);

const COMPILED: &str = "compiled 1, found 0";
const FOUND: &str = "compiled 0, found 1";

fn process(device: &Device, cache: &Path, edition: &str) -> Command {
    let label = if device.cudarc_stream().is_some() { "cuda" } else { "cpu" };
    let mut command = child(&format!("runtime::cache::one_edition_runs::{label}"));
    command.env("NESTREL_CACHE", cache).env("NESTREL_TEST_EDITION", edition);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn expect(process: &mut Command, outcome: &str) {
    let output = passed(process.output());
    assert!(output.contains(outcome), "{output}");
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect()
}

device_tests! {
    ["cpu", "cuda"]

    /// The tests below run this one in processes of their own.
    fn one_edition_runs(device) {
        let (device, mut x) = (device.new_stream()?, [10.0; 40]);
        let expected = match std::env::var("NESTREL_TEST_EDITION").as_deref() {
            Ok("constant") => other_constant::edited(&device, &mut x).map(|()| 25.0),
            Ok("helper") => other_helper::edited(&device, &mut x).map(|()| 31.0),
            _ => original::edited(&device, &mut x).map(|()| 21.0),
        };
        assert_eq!(x, [expected?; 40]);
        let counters = device.counters();
        println!("compiled {}, found {}", counters.compilations, counters.cache_hits);
    }

    fn an_edit_or_damage_means_a_new_compilation(device) {
        let folder = tempdir()?;
        let cache = &folder.path().join("made/on/demand");
        expect(&mut process(device, cache, ""), COMPILED);
        expect(&mut process(device, cache, ""), FOUND);
        let [entry] = &files(cache)[..] else { panic!("expected one entry") };
        let whole = fs::read(entry)?;

        expect(&mut process(device, cache, "constant"), COMPILED);
        expect(&mut process(device, cache, "helper"), COMPILED);
        let stranger = fs::read(files(cache).iter().find(|file| *file != entry).unwrap())?;
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&whole[..whole.len() / 2], &flipped, &stranger] {
            fs::write(entry, damaged)?;
            expect(&mut process(device, cache, ""), COMPILED);
        }
        expect(&mut process(device, cache, ""), FOUND);
    }

    fn eight_processes_leave_one_whole_entry(device) {
        let cache = tempdir()?;
        let started: Vec<_> = (0..8).map(|_| process(device, cache.path(), "").spawn()).collect();
        for process in started {
            passed(process?.wait_with_output());
        }
        assert_eq!(files(cache.path()).len(), 1);
        expect(&mut process(device, cache.path(), ""), FOUND);
    }
}

device_tests! {
    ["cpu"]

    fn a_cache_that_cannot_be_written_is_harmless(device) {
        let folder = tempdir()?;
        fs::write(folder.path().join("file"), "")?;
        expect(&mut process(device, &folder.path().join("file/cache"), ""), COMPILED);
        expect(process(device, Path::new("off"), "").current_dir(&folder), COMPILED);
        assert_eq!(files(folder.path()).len(), 1);
    }

    fn the_entry_used_longest_ago_is_evicted(device) {
        let folder = tempdir()?;
        let cache = folder.path();
        expect(&mut process(device, cache, ""), COMPILED);
        let room = 2.5 * fs::metadata(&files(cache)[0])?.len() as f64 / f64::from(1 << 20);
        fs::write(cache.join("notes.nestrel"), vec![0; 1 << 20])?;
        for edition in ["constant", "", "helper", "", "constant"] {
            let mut process = process(device, cache, edition);
            process.env("NESTREL_CACHE_MIB", room.to_string());
            expect(&mut process, if edition.is_empty() { FOUND } else { COMPILED });
        }
        assert!(files(cache).len() == 3 && cache.join("notes.nestrel").exists());
    }
}
