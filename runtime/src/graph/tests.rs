//! Recordings of host programs that the compiler seldom makes.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use crate::Device;
use crate::sketch::{LEN, Sketch, at, call, constant};

#[test]
fn a_host_array_is_recorded_as_it_was() -> Result<()> {
    let mut s = Sketch::new();
    let list = s.array("list", LEN as i128, Space::Host);
    let then = vec![
        s.line(StmtKind::Alloc(list)),
        s.store(at(list, 5), constant(7u32)),
        s.line(StmtKind::Copy { from: list, to: s.out }),
        s.store(at(list, 5), constant(8u32)),
    ];
    let (executable, device) = (s.finish(1, 1, Vec::new(), then), Device::simulator());
    let mut out = device.zeros([LEN])?;
    let mut graph = device.record(|| call(&device, &executable, &mut out))?;
    for _ in 0..2 {
        out.copy_from(&[1; LEN])?;
        graph.replay()?;
        assert_eq!(out.to_vec()?[4..7], [0, 7, 0]);
    }
    Ok(())
}

#[test]
fn the_host_cannot_look_at_the_device_between_recorded_launches() -> Result<()> {
    let device = Device::simulator();
    let mut out = device.zeros([LEN])?;

    let mut s = Sketch::new();
    let list = s.array("list", LEN as i128, Space::Host);
    let then =
        vec![s.line(StmtKind::Alloc(list)), s.line(StmtKind::Copy { from: s.out, to: list })];
    let reads = s.finish(1, 1, Vec::new(), then);

    let mut s = Sketch::new();
    let record = s.record();
    let then = vec![s.line(StmtKind::Raise(record))];
    let mut checks = s.finish(1, 1, Vec::new(), then);
    let body = &mut checks.program.body;
    body.extend(body.iter().find(|stmt| matches!(stmt.kind, StmtKind::Launch(_))).cloned());

    for (executable, words) in [(reads, "copy to or from the host"), (checks, "faults between")] {
        call(&device, &executable, &mut out)?;
        let error = device.record(|| call(&device, &executable, &mut out)).unwrap_err();
        assert!(error.kind() == ErrorKind::WrongDevice && error.to_string().contains(words));
    }
    Ok(())
}
