//! Makes each loop that garbage could keep going look at the fault record now and then, so that a
//! fault anywhere ends the launch promptly.

use nestrel_dsl::ir::*;

use super::staying::barrier;
use crate::analysis::effects::contains;
use crate::analysis::facts::Facts;
use crate::edit::{Writer, rewrite_upwards};

/// Iterations between two looks.
const INTERVAL: i128 = 256;
/// A loop that is known to be shorter than this is left to finish.
const LONG: i128 = 1 << 40;

pub fn insert(body: &mut Block, record: ArrayId, program: &mut Program, facts: &mut Facts) {
    rewrite_upwards(body, facts, &mut |stmt, facts, out| {
        let mut out = Writer::new(program, out, stmt.at);
        let from_data = |count: &Index| {
            count.any_var(&|var| facts.range_of(var).max > MAX_COUNT)
                && !facts.proves(&(-count + LONG))
        };
        let mut repeat = match stmt.kind {
            StmtKind::Repeat(repeat) if !facts.proves(&(-&repeat.limit + LONG)) => repeat,
            StmtKind::For(each)
                if each.mapping == Mapping::Serial
                    && from_data(&each.count)
                    && contains(&each.body, &|kind| matches!(kind, StmtKind::Check(_))) =>
            {
                let stop = out.scalar("stop", Type::Bool, Space::Unplaced);
                out.store(stop.clone(), Value::FALSE);
                Repeat { var: each.var, limit: each.count, stop: stop.array, body: each.body }
            }
            kind => return out.push(kind),
        };
        let mut word = None;
        walk(&repeat.body, &mut |stmt| {
            word = if let StmtKind::GridBarrier(it) = stmt.kind { Some(it) } else { word }
        });
        // It comes first, since a failed check skips the rest of its block.
        let mut body = out.nested(|out| {
            let phase = Index::from(repeat.var).floor_mod(&INTERVAL.into());
            let due = out.non_negative(phase - (INTERVAL - 1));
            let look = out.nested(|out| {
                let (old, to) = (
                    out.program.new_var(Type::U64),
                    Access { array: record, index: vec![Index::ZERO] },
                );
                // Blocks that wait for each other have to see the same.
                let wait = |out: &mut Writer<'_>| {
                    word.into_iter().flat_map(barrier).for_each(|kind| out.push(kind))
                };
                wait(out);
                out.push(match word {
                    Some(_) => StmtKind::Load { var: old, from: to, mask: Value::TRUE },
                    None => StmtKind::Atomic {
                        old,
                        op: AtomicOp::Apply(Op::Or),
                        to,
                        value: Scalar::zero(Type::U64).into(),
                    },
                });
                wait(out);
                let faulted = out.non_negative(Index::from(old) - 1);
                let stop = out.nested(|out| out.store(Access::scalar(repeat.stop), Value::TRUE));
                out.guard(faulted, stop);
            });
            out.guard(due, look);
        });
        let mut tail = Writer::new(out.program, &mut body, stmt.at);
        let stopped = tail.load(Access::scalar(repeat.stop));
        tail.push(StmtKind::If { condition: stopped, then: Block::new(), otherwise: repeat.body });
        repeat.body = body;
        out.push(StmtKind::Repeat(repeat));
    });
}
