use nestrel_dsl::ir::*;
use nestrel_dsl::{Image, Layout, Part, Range};

use super::packed::Packed;
use super::precompiled::Entries;
use super::*;
use crate::sketch::{Sketch, at, constant, simulate};

/// Written by the first release. They must never be replaced.
const VERSION_1: &[u8] = include_bytes!("version-1.nestrel");
const VERSION_1_PARTS: &[u8] = include_bytes!("version-1-parts.nestrel");

fn sample() -> Entries {
    let mut s = Sketch::new();
    let tile = s.array("tile", 64, Space::Shared);
    let index = (&s.thread * -3 + 200).floor_div(&7.into()).minimum(&25.into());
    let (number, cast) = s.define(Type::U32, Rvalue::Index(index));
    let (shifted, shift) =
        s.define(Type::U32, Rvalue::Op(Op::Shl, vec![number.into(), constant(2u32)]));
    let (store, barrier) =
        (s.store(at(tile, s.thread.clone()), shifted), s.line(StmtKind::Barrier));
    let (value, load) = s.load(at(tile, -&s.thread + 63));
    let body = vec![cast, shift, store, barrier, load, s.store(at(s.out, s.thread.clone()), value)];
    let fault = Fault { kind: ErrorKind::Arithmetic, text: ["a ".into(), " b".into()].into() };
    let check = s.line(StmtKind::Check(Check {
        holds: Value::TRUE,
        fault,
        values: vec![i128::MIN.into()],
        guards_later_launches: false,
    }));
    let mut executable = s.finish(1, 64, body, vec![check]);
    executable.images = vec![Image::Cubin(vec![0, 255, 7]), Image::Ptx("ptx".into())];
    executable.assumptions.ranges = vec![Range { min: -1, max: u64::MAX.into(), multiple: 4 }];
    executable.assumptions.layouts = vec![Layout::Dense];
    vec![([9; 32], vec![executable])]
}

#[test]
fn a_file_of_version_1_opens_and_runs() {
    let Packed::<Entries>(entries) = unseal(VERSION_1).unwrap();
    assert_eq!(format!("{entries:?}"), format!("{:?}", sample()));
    let out = simulate(&entries[0].1[0]).unwrap();
    assert_eq!([out[0], out[63]], [4, 100]);
}

#[test]
fn code_in_parts_of_version_1_opens() {
    let part = |entries: &[&str], ptx: &str| Part {
        entries: entries.iter().map(|&name| name.into()).collect(),
        images: vec![Image::Cubin(vec![1, 2]), Image::Ptx(ptx.into())],
    };
    let parts = vec![part(&["k_0", "k_2"], ".target sm_90"), part(&["k_1"], ".target sm_90a")];
    let mut expected = sample();
    expected[0].1[0].images = vec![Image::Parts(parts)];
    let Packed::<Entries>(entries) = unseal(VERSION_1_PARTS).unwrap();
    assert_eq!(format!("{entries:?}"), format!("{expected:?}"));
    assert!(entries[0].1[0].images[0].needs_hopper());
}

#[test]
fn what_is_written_is_read() {
    let Packed::<Entries>(entries) = unseal(&seal(&Packed(sample()))).unwrap();
    assert_eq!(format!("{entries:?}"), format!("{:?}", sample()));
}

#[test]
fn malformed_contents_behind_a_right_checksum_do_not_panic() {
    let whole = encode(&sample());
    let read = decode::<Entries>;
    assert!((0..whole.len()).all(|len| read(&whole[..len]).is_none()));
    let mut refused = 0;
    for position in 0..whole.len() {
        for byte in [0, 1, 0x7f, 0xff] {
            let mut payload = whole.clone();
            payload[position] = byte;
            let verify = |entries: Entries| {
                entries
                    .iter()
                    .flat_map(|entry| &entry.1)
                    .all(|one| one.program.verify(Level::Scheduled).is_ok())
            };
            refused += usize::from(!read(&payload).is_some_and(verify));
        }
    }
    assert!(refused > whole.len());
}
