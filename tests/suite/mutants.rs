//! Seeded damage to the files that Nestrel reads. Each must give a value or an error, not a panic.
//!
//! `NESTREL_MUTANTS=FIRST..END` chooses other seeds.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use flate2::Compression;
use flate2::read::GzEncoder;
use lzma_rust2::{Lzma2Options, Lzma2Reader, Lzma2Writer};
use nestrel::prelude::*;
use nestrel_runtime::glue;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::compiler::lenet::idx::{self, Idx, PIXELS};
use crate::import::files::OLD;

const EDGE_BYTES: [u8; 8] = [0, 1, 2, 8, 28, 0x7f, 0x80, 0xff];
const ODD_WORDS: &str = "0 -1 1 3 65 4294967296 9223372036854775807 -9223372036854775808 \
    99999999999999999999 ? é \" \\ // loc( ( ) [ ] { } < > -> , : i1 i8 index f16 symbol( \
    scf.parallel scf.yield transform.sequence dlti.dl_spec offset: strides:";

/// Runs `read` once for each seed. It gives whether its file was accepted, and some must be.
fn try_mutants(usual: u64, read: impl Fn(&mut SmallRng) -> bool) {
    let seeds = crate::harness::seeds("NESTREL_MUTANTS", 0..usual);
    let (mut accepted, mut refused, mut panicked) = (0, 0, Vec::new());
    for seed in seeds {
        match catch_unwind(AssertUnwindSafe(|| read(&mut SmallRng::seed_from_u64(seed)))) {
            Ok(true) => accepted += 1,
            Ok(false) => refused += 1,
            Err(_) => panicked.push(seed),
        }
    }
    assert!(panicked.is_empty(), "panics with the seeds {panicked:?}");
    assert!(accepted + refused < usual || accepted.min(refused) > 0, "{accepted}, {refused}");
}

/// Changes, inserts, drops or repeats a few items.
fn mutate<T: Clone>(items: &[T], odd: &[T], rng: &mut SmallRng) -> Vec<T> {
    let mut items = items.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        let Some(known) = items.choose(rng).cloned() else { break };
        let other = odd.choose(rng).filter(|_| rng.random()).map_or(known, T::clone);
        let start = rng.random_range(0..items.len());
        let run = start..items.len().min(start + rng.random_range(1..=12));
        match rng.random_range(0..12) {
            0..6 => items[start] = other,
            6 | 7 => items.insert(start, other),
            8 => drop(items.remove(start)),
            9 => drop(items.drain(run)),
            10 => drop(items.splice(start..start, items[run].to_vec())),
            _ => items.truncate(start),
        }
    }
    items
}

/// Numbers, names and single other characters.
fn words(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_.%@".contains(c);
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let end = rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(first.len_utf8());
        words.push(&rest[..end]);
        rest = &rest[end..];
    }
    words
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).expect("it is whole, and in memory");
    bytes
}

gpu_kernel! {
    fn sample<M, N>(x: &[f32; [M, N]], keys: &[u32; M], y: &mut [f32; 8]) -> f32 {
        let mut last = 0.0;
        for i in 0..M {
            last = 0.0;
            for j in 0..N {
                last += x[[i, j]];
            }
            y[keys[i] as usize] += last;
        }
        last
    }
}

host_tests! {
    fn idx_files() {
        let labels = [0, 0, 8, 1, 0, 0, 0, 5, 3, 1, 4, 1, 5].to_vec();
        let header = [0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 28, 0, 0, 0, 28];
        try_mutants(5000, |rng| {
            let mut file = match rng.random() {
                true => mutate(&labels, &EDGE_BYTES, rng),
                false => [mutate(&header, &EDGE_BYTES, rng), vec![7; PIXELS]].concat(),
            };
            let plain = file.clone();
            if rng.random_ratio(1, 3) {
                file = mutate(&read_all(GzEncoder::new(&plain[..], Compression::fast())), &EDGE_BYTES, rng);
            }
            match idx::read(&file[..]) {
                Ok(Idx::Images(data)) => assert!(data.len() == PIXELS && plain.ends_with(&data)),
                Ok(Idx::Labels(data)) => assert!(data == plain[8..] && data.iter().all(|&label| label < 10)),
                Err(_) => return false,
            }
            true
        });
    }

    /// The damage lies behind a right checksum, before or after the compression. The simulator
    /// reads and verifies a file, and then refuses it as code for another device.
    fn saved_executables() {
        let (device, file) = (Device::simulator(), sample::kernel().compile(&Target::sm_90())?.to_bytes());
        let packed: Vec<u8> = glue::unseal(&file)?;
        let plain = read_all(Lzma2Reader::new(&packed[..], 4 << 20, None));
        // The images that follow the first program are read as opaque bytes.
        let images = plain.windows(4).position(|word| word == b"\x7fELF" || word == b"//\n/");
        let (program, rest) = plain.split_at(images.ok_or("there is no image")?);
        let pack = |bytes: &[u8]| {
            let mut packer = Lzma2Writer::new(Vec::new(), Lzma2Options::with_preset(0));
            packer.write_all(bytes).and_then(|()| packer.finish()).expect("it goes to memory")
        };
        try_mutants(300, |rng| {
            let damaged = match rng.random_ratio(1, 4) {
                true => mutate(&packed, &EDGE_BYTES, rng),
                false => pack(&[&mutate(program, &EDGE_BYTES, rng), rest].concat()),
            };
            match device.load_bytes(&glue::seal(&damaged)).map_err(|error| error.kind()) {
                Ok(()) | Err(ErrorKind::WrongDevice) => true,
                Err(ErrorKind::Compile) => false,
                Err(kind) => panic!("an error of the kind {kind:?}"),
            }
        });
    }

    fn old_mlir() {
        let (files, odd) = (OLD.map(words), Vec::from_iter(ODD_WORDS.split_whitespace()));
        try_mutants(200, |rng| {
            let text = mutate(&files[rng.random_range(0..files.len())], &odd, rng).concat();
            let Err(error) = Kernel::from_mlir(&text) else { return true };
            let message = error.to_string();
            assert!(message.contains("<mlir>") && !message.contains("importer failed") && !message.contains("bug"), "{message}\n{text}");
            false
        });
    }
}
