//! Plants each fault that the simulator reports, beside a twin without it.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use crate::sketch::{LEN, Sketch, at, constant, simulate};

const ADD: AtomicOp = AtomicOp::Apply(Op::Add);

#[track_caller]
fn reports(outcome: Result<[u32; LEN]>, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Driver, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no `{word}` in: {error}");
    }
}

/// Each thread writes its number to a tile, and then reads the element at `read(thread)`.
fn exchange(space: Space, barrier: bool, read: fn(Index) -> Index) -> Result<[u32; LEN]> {
    let mut s = Sketch::new();
    let (tile, thread) = (s.array("tile", 64, space), s.thread.clone());
    let (number, cast) = s.define(Type::U32, Rvalue::Index(thread.clone()));
    let mut body = vec![cast, s.store(at(tile, thread.clone()), number)];
    let (value, load) = s.load(at(tile, read(thread.clone())));
    body.extend(barrier.then(|| s.line(StmtKind::Barrier)));
    body.extend([load, s.store(at(s.out, thread), value)]);
    s.run(1, 64, body)
}

#[test]
fn a_read_races_with_a_write_unless_a_barrier_parts_them() {
    let earlier = |thread: Index| thread.floor_div(&2.into());
    for (space, name) in [(Space::Shared, "shared memory"), (Space::Global, "global memory")] {
        let words = [
            "`tile`",
            name,
            "thread 1 of block 0 reads it at k.rs:2",
            "thread 0 writes it at k.rs:1",
        ];
        reports(exchange(space, false, earlier), &words);
        assert_eq!(exchange(space, true, earlier).unwrap()[9], 4);
        assert_eq!(exchange(space, false, |own| own).unwrap()[9], 9);
    }
}

#[test]
fn a_write_races_with_any_earlier_reader() {
    for writer in [0, 1, 63] {
        let mut s = Sketch::new();
        let fill = s.store(at(s.out, s.thread.clone()), constant(1u32));
        let (barrier, (_, load)) = (s.line(StmtKind::Barrier), s.load(at(s.out, 0)));
        // The shuffle lets a whole warp read before any of it writes, and orders nothing.
        let (var, mode, value) = (s.program.new_var(Type::U32), ShuffleMode::Lane, constant(0u32));
        let shuffle = s.line(StmtKind::Shuffle { var, mode, value, lane: Index::ZERO });
        let (store, gap) = (s.store(at(s.out, 0), constant(2u32)), &s.thread - writer);
        let body =
            [vec![fill, barrier, load, shuffle], s.when(-(&gap * &gap), vec![store])].concat();
        reports(s.run(1, 64, body), &["writes it at k.rs:5", "reads it at k.rs:3", "no barrier"]);
    }
}

#[test]
fn blocks_race_in_global_memory_whatever_their_barriers() {
    let run = |step: i128, blocks| {
        let mut s = Sketch::new();
        let to = at(s.out, &s.block * step + &s.thread);
        let body =
            vec![s.line(StmtKind::Barrier), s.store(to, constant(1u32)), s.line(StmtKind::Barrier)];
        s.run(blocks, 32, body)
    };
    reports(
        run(31, 2),
        &["element 31 of `out`", "block 1 writes", "another block writes it at k.rs:2"],
    );
    assert_eq!(run(32, 2).unwrap(), [1; LEN]);
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    let run = |then_read: bool| {
        let mut s = Sketch::new();
        let fill = s.store(at(s.out, s.thread.clone()), constant(5u32));
        let mut body =
            vec![fill, s.line(StmtKind::Barrier), s.atomic(ADD, at(s.out, 3), constant(2u32))];
        body.extend(then_read.then(|| s.load(at(s.out, 3)).1));
        s.run(1, 64, body)
    };
    assert_eq!(run(false).unwrap()[2..5], [5, 133, 5]);
    reports(run(true), &["atomically updates it at k.rs:3", "reads it at k.rs:4"]);
}

#[test]
fn unwritten_memory_is_not_read() {
    for space in [Space::Global, Space::Shared, Space::Private] {
        let mut s = Sketch::new();
        let scratch = s.array("scratch", 4, space);
        let mut body = vec![s.store(at(scratch, 1), constant(1u32)), s.load(at(scratch, 2)).1];
        body.splice(..0, (space == Space::Private).then(|| s.line(StmtKind::Alloc(scratch))));
        reports(s.run(1, 1, body), &["k.rs:2", "element 2 of `scratch`", "unwritten"]);
    }
}

#[test]
fn each_block_starts_with_unwritten_shared_memory() {
    let mut s = Sketch::new();
    let tile = s.array("tile", 1, Space::Shared);
    let store = s.store(at(tile, 0), constant(1u32));
    let body = [s.when(-&s.block, vec![store]), vec![s.load(at(tile, 0)).1]].concat();
    reports(s.run(2, 1, body), &["unwritten", "block 1"]);
}

#[test]
fn an_unwritten_register_reads_as_zero() {
    let mut s = Sketch::new();
    let register =
        s.program.new_array(Array::temporary("r", Type::U32, Vec::new(), Space::Private));
    let (alloc, (value, load)) =
        (s.line(StmtKind::Alloc(register)), s.load(Access::scalar(register)));
    let body = vec![alloc, load, s.store(at(s.out, s.thread.clone()), value)];
    assert_eq!(s.run(1, 64, body).unwrap(), [0; LEN]);
}

#[test]
fn unwritten_elements_do_not_reach_the_caller() {
    let mut s = Sketch::new();
    let body = vec![s.store(at(s.out, s.thread.clone()), constant(1u32))];
    reports(s.run(1, 63, body), &["element 63 of `out`", "unwritten"]);
}

#[test]
fn a_recorded_fault_excuses_unwritten_memory() {
    let run = |code: u64| {
        let mut s = Sketch::new();
        let record = s.record();
        let fault = Fault { kind: ErrorKind::Assertion, text: ["got ".into(), "!".into()].into() };
        s.program.faults.push((fault, SiteId(2)));
        let body = vec![
            s.load(at(s.out, 0)).1,
            s.atomic(AtomicOp::SetIfZero, at(record, 0), constant(code)),
            s.store(at(record, 1), constant(7u64)),
        ];
        let raise = s.line(StmtKind::Raise(record));
        simulate(&s.finish(1, 2, body, vec![raise]))
    };
    assert_eq!(format!("{:?}", run(1).unwrap_err()), "Assertion: `sketch`, k.rs:2: got 7!");
    reports(run(0), &["k.rs:1", "unwritten"]);
}

#[test]
fn accesses_stay_in_bounds() {
    for (space, index) in [(Space::Global, 4), (Space::Shared, -1), (Space::Private, 1 << 64)] {
        let mut s = Sketch::new();
        let short = s.array("short", 4, space);
        let mut body = vec![s.store(at(short, index), constant(1u32))];
        body.splice(..0, (space == Space::Private).then(|| s.line(StmtKind::Alloc(short))));
        reports(
            s.run(1, 1, body),
            &["k.rs:1", &format!("element {index} of `short`, which has 4")],
        );
    }
}

#[test]
fn vectors_are_aligned_and_whole() {
    let run = |first: i128, padding: i128, len: i128| {
        let mut s = Sketch::new();
        s.array("padding", padding, Space::Shared);
        let (tile, values) = (s.array("tile", len, Space::Shared), [1u32, 2, 3, 4].map(constant));
        let vars: Vec<_> = (0..4).map(|_| s.program.new_var(Type::U32)).collect();
        let loaded = vars.iter().map(|&var| var.into()).collect();
        let body = vec![
            s.line(StmtKind::StoreVector { to: at(tile, first), values: values.into() }),
            s.line(StmtKind::LoadVector { vars, from: at(tile, first), mask: Value::TRUE }),
            s.line(StmtKind::StoreVector { to: at(s.out, &s.block * 4), values: loaded }),
        ];
        s.run(16, 1, body)
    };
    assert_eq!(run(4, 4, 8).unwrap()[60..], [1, 2, 3, 4]);
    reports(run(2, 4, 8), &["k.rs:1", "misaligned access of 16 bytes at element 2 of `tile`"]);
    reports(run(4, 1, 8), &["misaligned"]);
    reports(run(4, 4, 7), &["element 7 of `tile`"]);
}

#[test]
fn every_thread_reaches_a_barrier() {
    for last in [4, 31] {
        let mut s = Sketch::new();
        let barrier = s.line(StmtKind::Barrier);
        let body = s.when(-&s.thread + last, vec![barrier]);
        reports(
            s.run(1, 64, body),
            &["barrier at k.rs:1", &format!("thread {} has ended", last + 1)],
        );
    }
    let mut s = Sketch::new();
    let [first, second] = [(); 2].map(|()| s.line(StmtKind::Barrier));
    let body = [s.when(-&s.thread, vec![first]), s.when(&s.thread - 1, vec![second])].concat();
    reports(s.run(1, 2, body), &["barrier at k.rs:1", "barrier at k.rs:2"]);
}

#[test]
fn shuffles_read_other_lanes_of_a_whole_warp() {
    let run = |mode, threads, takers: i128| {
        let mut s = Sketch::new();
        let (number, cast) = s.define(Type::U32, Rvalue::Index(s.thread.clone()));
        let var = s.program.new_var(Type::U32);
        let shuffle = s.line(StmtKind::Shuffle { var, mode, value: number.into(), lane: 3.into() });
        let body = vec![cast, shuffle, s.store(at(s.out, s.thread.clone()), var)];
        let body = s.when(-&s.thread + takers - 1, body);
        s.run(1, threads, body)
    };
    let ends = |mode| run(mode, 64, 64).map(|out| [out[32], out[40], out[63]]).unwrap();
    assert_eq!(ends(ShuffleMode::Lane), [35, 35, 35]);
    assert_eq!(ends(ShuffleMode::Xor), [35, 43, 60]);
    assert_eq!(ends(ShuffleMode::Up), [32, 37, 60]);
    assert_eq!(ends(ShuffleMode::Down), [35, 43, 63]);
    let totals = [ShuffleMode::Least, ShuffleMode::Most, ShuffleMode::Sum];
    assert_eq!(totals.map(ends), [[32; 3], [63; 3], [1520; 3]]);
    reports(run(ShuffleMode::Xor, 64, 40), &["shuffle at k.rs:1", "thread 40 has ended"]);
    reports(run(ShuffleMode::Xor, 40, 40), &["only 8 threads"]);
}

#[test]
fn a_launch_touches_no_host_array() {
    let mut s = Sketch::new();
    let body = vec![s.load(at(ArrayId(0), 0)).1];
    reports(s.run(1, 1, body), &["k.rs:1", "`out`, which is in host memory"]);
}

#[test]
fn a_launch_keeps_to_the_limits() {
    reports(Sketch::new().run(1, 1025, Vec::new()), &["1025 threads", "allows 1024"]);
    reports(Sketch::new().run(1 << 31, 1, Vec::new()), &["2147483648 blocks"]);

    let mut s = Sketch::new();
    s.array("tile", 227 * 256 + 1, Space::Shared);
    reports(s.run(1, 1, Vec::new()), &["232452 bytes of shared memory", "allows 232448"]);

    let mut s = Sketch::new();
    (0..512).for_each(|_| _ = s.array("many", 1, Space::Global));
    reports(s.run(1, 1, Vec::new()), &["4104 bytes of parameters"]);

    let mut s = Sketch::new();
    let large = s.array("large", 1 << 20, Space::Private);
    let body = vec![s.line(StmtKind::Alloc(large))];
    reports(s.run(1, 1, body), &["`large` needs 4194304 bytes of private memory"]);
}

#[test]
fn shared_arrays_lie_apart_and_inside_their_memory() {
    for offset in [12, 20] {
        let mut s = Sketch::new();
        s.array("first", 4, Space::Shared);
        s.array("second", 4, Space::Shared);
        s.shared[1].1 = offset.into();
        reports(s.run(1, 1, Vec::new()), &[&format!("`second` at bytes {offset}..")]);
    }
}
