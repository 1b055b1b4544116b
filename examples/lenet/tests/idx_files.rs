use std::io::{self, Read};

use flate2::Compression;
use flate2::read::GzEncoder;

use super::{assert_fails_with, idx_file};
use crate::idx::{self, Idx, PIXELS};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(bytes, Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

fn read(file: &[u8]) -> anyhow::Result<Idx> {
    idx::read(file)
}

#[test]
fn the_test_set_is_mnists() {
    let (images, labels) = idx::test_set();
    assert_eq!((images.len(), labels.len()), (10_000 * PIXELS, 10_000));
    assert_eq!(labels[..10], [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]);
}

#[test]
fn images_read_the_same_in_every_form() {
    let pixels: Vec<u8> = (0..2 * PIXELS).map(|i| i as u8).collect();
    for shape in [&[2, 28, 28][..], &[2, 784], &[2, 1, 28, 28], &[2, 28, 28, 1]] {
        let plain = idx_file(shape, &pixels);
        let two_members = [gzip(&plain[..100]), gzip(&plain[100..])].concat();
        for file in [gzip(&plain), two_members, plain] {
            assert_eq!(read(&file).unwrap(), Idx::Images(pixels.clone()));
        }
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let plain = idx_file(&[1, 28, 28], &[7; PIXELS]);
    for file in [gzip(&plain), plain] {
        for length in 2..file.len() {
            assert_fails_with(read(&file[..length]), "truncated");
        }
    }
}

#[test]
fn wrong_files_name_the_cause() {
    let mut bad_checksum = gzip(&idx_file(&[3], &[1, 2, 3]));
    let checksum = bad_checksum.len() - 8;
    bad_checksum[checksum] ^= 1;

    for (file, cause) in [
        (idx_file(&[1, 32, 32], &[0; 1024]), "shape is [1, 32, 32]"),
        (idx_file(&[], &[]), "shape is []"),
        (idx_file(&[0, 28, 28], &[]), "holds no images"),
        (idx_file(&[u32::MAX, 28, 28], &[]), "the limit is 250000"),
        (idx_file(&[9, 28, 28], &[0; 2 * PIXELS]), "ends after 2"),
        (idx_file(&[3], &[1, 26, 3]), "label 1 is 26"),
        (vec![0, 0, 0x0d, 1, 0, 0, 0, 0], "not unsigned bytes"),
        (gzip(b"label,pixel0,pixel1"), "not an IDX file"),
        (bad_checksum, "damaged gzip"),
    ] {
        assert_fails_with(read(&file), cause);
    }
}

#[test]
fn endless_gzip_data_is_read_no_further_than_the_header_says() {
    let header = idx_file(&[5], &[]);
    let bomb = GzEncoder::new(header.as_slice().chain(io::repeat(0)), Compression::fast());
    assert_fails_with(idx::read(bomb), "more data follows the 5 labels");
}
