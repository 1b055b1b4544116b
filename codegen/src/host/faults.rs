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

/// The arrays in `filled` certainly have an element.
fn lower(block: &mut Block, record: ArrayId, filled: &[ArrayId], program: &mut Program) {
    let (mut alive, mut first) = (Value::TRUE, Report::default());
    let is_long = block.iter().filter(|stmt| is_check(&stmt.kind)).count() > MAX_BRANCHES;
    // A long run is cut short, and the rest of it put under one branch.
    let mut checks = (0..block.len()).filter(|&at| is_check(&block[at].kind));
    if let Some(cut) = checks.nth(2 * MAX_BRANCHES)
        && !contains(&block[cut..], &|kind| {
            matches!(kind, StmtKind::Barrier | StmtKind::Shuffle { .. })
        })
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
