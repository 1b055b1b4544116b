//! The command from its arguments to its output.

use std::io;

use clap::Parser;
use tempfile::TempDir;

use super::{assert_fails_with, idx_file};
use crate::idx::{self, PIXELS};
use crate::weights::TRAINED;
use crate::{Args, is_closed_pipe, run};

const SEVEN: &[u8] = include_bytes!("../data/seven.png");

/// Runs the command with `options`, then files of these names and contents.
fn lenet(options: &[&str], files: &[(&str, &[u8])]) -> anyhow::Result<String> {
    let folder = TempDir::new()?;
    let mut words = vec!["lenet".to_string()];
    words.extend(options.iter().map(|option| option.to_string()));
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::write(&path, content)?;
        words.push(path.display().to_string());
    }
    let mut out = Vec::new();
    run(&Args::try_parse_from(words)?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

/// The first test images, which are 7, 2, 1 and 0.
fn four_images() -> Vec<u8> {
    idx_file(&[4, 28, 28], &idx::test_set().0[..4 * PIXELS])
}

#[test]
fn labels_give_an_accuracy_whatever_the_files_are_called() {
    let one_wrong = idx_file(&[4], &[7, 2, 1, 5]);
    let out = lenet(&[], &[("a.png", &one_wrong), ("b.gz", &four_images())]).unwrap();
    assert!(out.lines().any(|line| line == "accuracy: 75.00%"), "{out}");
}

#[test]
fn images_without_labels_give_each_answer() {
    let out = lenet(&[], &[("images", &four_images())]).unwrap();
    assert!(out.contains("0: 7 2 1 0\n"), "{out}");
}

#[test]
fn a_picture_is_drawn_beside_its_answer() {
    let out = lenet(&["--weights"], &[("weights", TRAINED), ("mine", SEVEN)]).unwrap();
    let line = out.lines().find(|line| line.contains("mine: 7 ("));
    assert!(line.is_some_and(|line| line.contains('█')), "{out}");
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let labels = idx_file(&[3], &[7, 2, 1]);
    for (content, cause) in [
        (&b""[..], "file: the file is empty"),
        (b"hello", "file: not a PNG, JPEG or IDX file"),
        (b"GIF89a\x01\0\x01\0", "file: this is a GIF picture"),
        (b"\0\0\0\x18ftypheic", "file: this is a HEIC"),
        (TRAINED, "file: this is a safetensors file"),
        (&idx::TEST_IMAGES[..5000], "file: truncated"),
        (&labels, "file: labels with no IDX image file"),
    ] {
        assert_fails_with(lenet(&[], &[("file", content)]), cause);
    }

    let mismatched = lenet(&[], &[("images", &four_images()), ("labels", &labels)]);
    assert_fails_with(mismatched, "labels: 3 labels for the 4 images");
    assert_fails_with(lenet(&["no/such.png"], &[]), "no/such.png: No such file");
    let oversized = lenet(&["--weights"], &[("file", &vec![0; (16 << 20) + 1])]);
    assert_fails_with(oversized, "file: the file is larger than the limit of 16 MiB");
}

#[test]
fn a_closed_pipe_is_not_a_failure() {
    let (reader, mut writer) = io::pipe().unwrap();
    drop(reader);
    let error = run(&Args::parse_from(["lenet"]), &mut writer).unwrap_err();
    assert!(is_closed_pipe(&error), "{error:#}");
}
