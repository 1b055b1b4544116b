//! Lowers the checks that are left in launches. None may trap, since that would kill the CUDA
//! context: a failed one is recorded, and the rest of its block touches no memory. The host looks
//! at the record before it relies on anything that the device computed.
//!
//! ```text
//! check k < N                    if !(k < N) { record the fault }
//! let v = a[k];          =>      let v = a[k] if k < N;
//! b[i] = v;                      if k < N { b[i] = v; }
//! ```
//!
//! A check on which later launches rely also sets a word after the record, and these do nothing once
//! that is set. The host need not look in between, so the call can be recorded.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::effects::{contains, is_register};
use crate::analysis::layout::{element_at, offset};
use crate::context::Context;
use crate::edit::{Writer, for_each_launch, with_body};

/// A block with more checks than this keeps its first fault in registers, and reports it at its end.
/// LLVM and `ptxas` take time for branches by their square.
const MAX_BRANCHES: usize = 16;
/// How far back an equal fault is looked for.
const MAX_SEARCHED: usize = 256;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let Some(record) = context.fault_record else { return Ok(()) };
    let facts = context.facts(program);
    let has_elements = |array: &Array| {
        matches!(array.origin, Origin::Twin(_))
            && array.shape.iter().all(|n| facts.proves(&(n - 1)))
    };
    let arrays = (0..).map(ArrayId).zip(&program.arrays);
    let filled: Vec<_> = arrays
        .filter(|(_, array)| array.rank() > 0 && has_elements(array))
        .map(|it| it.0)
        .collect();
    with_body(program, |program, body| {
        gate(body, record, false, program);
        if raise(body, record, false, program) {
            body.push(StmtKind::Raise(record).at(SiteId::default()));
        }
        for_each_launch(body, &mut |launch, _| lower(&mut launch.body, record, &filled, program));
    });
    Ok(())
}

fn is_check(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Check(_))
}

fn may_fault(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Launch(launch) if contains(&launch.body, &is_check))
}

fn stopped(record: ArrayId) -> Access {
    Access { array: record, index: vec![(FAULT_RECORD_LEN as i128).into()] }
}

/// Makes each launch that `relies` on an earlier one's checks ask whether they held, and gives
/// whether the launches after the block do.
fn gate(block: &mut Block, record: ArrayId, mut relies: bool, program: &mut Program) -> bool {
    for stmt in block {
        let StmtKind::Launch(launch) = &mut stmt.kind else {
            // A launch in a loop follows itself, but no iteration relies on another's checks.
            let before = relies;
            stmt.blocks_mut().for_each(|inner| relies |= gate(inner, record, before, program));
            continue;
        };
        // A check outside every loop of a lone block guards the statements after that launch too.
        for stmt in launch.body.iter_mut().filter(|_| launch.blocks == Index::ONE) {
            if let StmtKind::Check(check) = &mut stmt.kind {
                check.guards_later_launches = true;
            }
        }
        let guards = contains(
            &launch.body,
            &|kind| matches!(kind, StmtKind::Check(it) if it.guards_later_launches),
        );
        if relies {
            let body = std::mem::take(&mut launch.body);
            let mut out = Writer::new(program, &mut launch.body, stmt.at);
            let word = out.load(stopped(record));
            let goes_on = out.bind(Type::Bool, Rvalue::IsZero(word.into()));
            // Threads that work together have to see the same.
            if guards && contains(&body, &is_collective) {
                out.push(StmtKind::Barrier);
            }
            out.guard(goes_on.into(), body);
        }
        relies |= guards;
    }
    relies
}

fn is_collective(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Barrier | StmtKind::Shuffle { .. })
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
        unseen |= faults;
    }
    unseen
}

/// The arrays in `filled` certainly have an element.
fn lower(block: &mut Block, record: ArrayId, filled: &[ArrayId], program: &mut Program) {
    let (mut alive, mut first) = (Value::TRUE, Report::default());
    let is_long = block.iter().filter(|stmt| is_check(&stmt.kind)).count() > MAX_BRANCHES;
    let stops = block
        .iter()
        .any(|stmt| matches!(&stmt.kind, StmtKind::Check(it) if it.guards_later_launches));
    // A long run is cut short, and the rest of it put under one branch.
    let mut checks = (0..block.len()).filter(|&at| is_check(&block[at].kind));
    if let Some(cut) = checks.nth(2 * MAX_BRANCHES)
        && !contains(&block[cut..], &is_collective)
    {
        let (at, then) = (block[cut].at, block.split_off(cut));
        block.push(StmtKind::If { condition: Value::TRUE, then, otherwise: Block::new() }.at(at));
    }
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| lower(inner, record, filled, program));
        let mut out = Writer::new(program, block, stmt.at);
        let guard = match &mut stmt.kind {
            StmtKind::Check(check) if is_long => {
                first.replace_if(alive, Report::of(check, &mut out), &mut out);
                alive = out.and(alive, check.holds);
                continue;
            }
            StmtKind::Check(check) => {
                let fails = out.not(check.holds);
                let first = out.and(alive, fails);
                let report = out.nested(|out| Report::of(check, out).write(record, out));
                out.guard(first, report);
                alive = out.and(alive, check.holds);
                continue;
            }
            // After a fault, the first element is as good as none, and takes no branch.
            StmtKind::Load { from, mask: Value::TRUE, .. }
                if is_long && alive != Value::TRUE && filled.contains(&from.array) =>
            {
                let position =
                    offset(from, out.program) * Index::from(out.op(Type::U8, Op::Cast, &[alive]));
                *from = element_at(from.array, position, out.program);
                Value::TRUE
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
            | StmtKind::GridBarrier(_)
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
    if let Some(at) = block.last().filter(|_| is_long).map(|stmt| stmt.at) {
        let mut out = Writer::new(program, block, at);
        let (failed, report) = (out.not(alive), out.nested(|out| first.write(record, out)));
        out.guard(failed, report);
    }
    if let Some(at) = block.last().filter(|_| stops).map(|stmt| stmt.at) {
        let mut out = Writer::new(program, block, at);
        let stop = StmtKind::Store { to: stopped(record), value: out.index(Type::U64, Index::ONE) };
        let failed = out.not(alive);
        out.guard(failed, vec![stop.at(at)]);
    }
}

/// The words that a fault leaves in the record.
#[derive(Default)]
struct Report(Vec<Value>);

impl Report {
    fn of(check: &Check, out: &mut Writer<'_>) -> Self {
        let (fault, faults) = ((check.fault.clone(), out.at), &mut out.program.faults);
        let known = faults.iter().rev().take(MAX_SEARCHED).position(|known| *known == fault);
        faults.extend(known.is_none().then_some(fault));
        let number = Index::from((faults.len() - known.unwrap_or(0)) as i128);
        Self(
            [&number]
                .into_iter()
                .chain(&check.values)
                .map(|it| out.index(Type::U64, it.clone()))
                .collect(),
        )
    }

    fn replace_if(&mut self, condition: Value, new: Self, out: &mut Writer<'_>) {
        for (position, word) in new.0.into_iter().enumerate() {
            match self.0.get_mut(position) {
                Some(old) if *old != word => {
                    *old = out.op(Type::U64, Op::Select, &[condition, word, *old])
                }
                Some(_) => {}
                None => self.0.push(word),
            }
        }
    }

    /// Writes the fault to the record, unless that holds one already.
    fn write(&self, record: ArrayId, out: &mut Writer<'_>) {
        let word = |position: i128| Access { array: record, index: vec![position.into()] };
        let old = out.program.new_var(Type::U64);
        out.push(StmtKind::Atomic { old, op: AtomicOp::SetIfZero, to: word(0), value: self.0[0] });
        if self.0.len() > 1 {
            let is_first = out.bind(Type::Bool, Rvalue::IsZero(old.into()));
            let details = out.nested(|out| {
                (1..).zip(&self.0[1..]).for_each(|(at, &it)| out.store(word(at), it))
            });
            out.guard(is_first.into(), details);
        }
    }
}
