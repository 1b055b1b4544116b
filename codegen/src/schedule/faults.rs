//! Lowers the checks that are left in launches. None may trap, since that would kill the CUDA
//! context: a failed one is recorded, and the rest of its block touches no memory. The host looks
//! at the record before it relies on anything that the device computed.
//!
//! ```text
//! check k < N                    if !(k < N) { record the fault }
//! let v = a[k];          =>      let v = a[k] if k < N;
//! b[i] = v;                      if k < N { b[i] = v; }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{contains, is_register};
use crate::pipeline::Context;
use crate::rewrite::{Writer, for_each_launch, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let Some(record) = context.fault_record else { return Ok(()) };
    with_body(program, |program, body| {
        if raise(body, record, false, program) {
            body.push(StmtKind::Raise(record).at(SiteId::default()));
        }
        for_each_launch(body, &mut |launch, _| lower(&mut launch.body, record, program));
    });
    Ok(())
}

fn is_check(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Check(_))
}

fn may_fault(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Launch(launch) if contains(&launch.body, &is_check))
}

/// Inserts the looks at the record, and gives whether a fault may be `unseen` at the end.
fn raise(block: &mut Block, record: ArrayId, mut unseen: bool, program: &Program) -> bool {
    for mut stmt in std::mem::take(block) {
        let look = StmtKind::Raise(record).at(stmt.at);
        let relies = match &stmt.kind {
            StmtKind::Copy { to, .. } => program[*to].space == Space::Host,
            StmtKind::Let { .. }
            | StmtKind::Load { .. }
            | StmtKind::Store { .. }
            | StmtKind::Alloc(_)
            | StmtKind::Zero(_) => false,
            _ => stmt.blocks().next().is_none(),
        };
        if relies && std::mem::take(&mut unseen) {
            block.push(look.clone());
        }
        let faults = contains(std::slice::from_ref(&stmt), &may_fault);
        // A check outside every loop of a lone block guards the statements after that launch too.
        let guards_the_rest = matches!(&stmt.kind, StmtKind::Launch(launch)
            if launch.blocks == Index::ONE && launch.body.iter().any(|stmt| is_check(&stmt.kind)));
        match &mut stmt.kind {
            StmtKind::Launch(_) => {}
            StmtKind::Repeat(repeat) => {
                if raise(&mut repeat.body, record, unseen || faults, program) {
                    repeat.body.push(look.clone());
                }
            }
            _ => stmt
                .blocks_mut()
                .for_each(|inner| _ = raise(inner, record, unseen || faults, program)),
        }
        block.push(stmt);
        unseen = (unseen || faults) && !guards_the_rest;
        block.extend(guards_the_rest.then_some(look));
    }
    unseen
}

fn lower(block: &mut Block, record: ArrayId, program: &mut Program) {
    let mut alive = Value::TRUE;
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| lower(inner, record, program));
        let mut out = Writer::new(program, block, stmt.at);
        let guard = match &mut stmt.kind {
            StmtKind::Check(check) => {
                let fails = out.not(check.holds);
                let first = out.and(alive, fails);
                let report = out.nested(|out| report(check, record, out));
                out.guard(first, report);
                alive = out.and(alive, check.holds);
                continue;
            }
            StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. }
                if is_register(&out.program[at.array]) =>
            {
                Value::TRUE
            }
            StmtKind::Load { mask, .. } | StmtKind::LoadVector { mask, .. } => {
                *mask = out.and(*mask, alive);
                Value::TRUE
            }
            StmtKind::Let { .. }
            | StmtKind::Alloc(_)
            | StmtKind::Barrier
            | StmtKind::Shuffle { .. } => Value::TRUE,
            StmtKind::Atomic { old, .. } if alive != Value::TRUE => {
                let (result, found) =
                    (out.scalar("old", old.ty, Space::Private), out.program.new_var(old.ty));
                let var = std::mem::replace(old, found);
                out.store(result.clone(), Scalar::zero(var.ty).into());
                let keep = StmtKind::Store { to: result.clone(), value: found.into() }.at(stmt.at);
                out.guard(alive, vec![stmt, keep]);
                out.push(StmtKind::Load { var, from: result, mask: Value::TRUE });
                continue;
            }
            _ => alive,
        };
        out.guard(guard, vec![stmt]);
    }
}

/// Writes the fault to the record, unless that holds one already.
fn report(check: &Check, record: ArrayId, out: &mut Writer<'_>) {
    let fault = (check.fault.clone(), out.at);
    let faults = &mut out.program.faults;
    let position = faults
        .iter()
        .rposition(|known| known.1 == fault.1 && *known == fault)
        .unwrap_or_else(|| {
            faults.push(fault);
            faults.len() - 1
        });
    let word = |position: usize| Access { array: record, index: vec![(position as i128).into()] };
    let (old, value) =
        (out.program.new_var(Type::U64), Scalar::int(Type::U64, position as i128 + 1).into());
    out.push(StmtKind::Atomic { old, op: AtomicOp::SetIfZero, to: word(0), value });
    if !check.values.is_empty() {
        let is_first = out.bind(Type::Bool, Rvalue::IsZero(old.into()));
        let details = out.nested(|out| {
            for (position, value) in check.values.iter().enumerate() {
                let value = out.index(Type::U64, value.clone());
                out.store(word(position + 1), value);
            }
        });
        out.guard(is_first.into(), details);
    }
}
