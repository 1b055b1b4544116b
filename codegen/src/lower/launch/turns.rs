//! Keeps the counts of a loop in the order of its iterations, while a warp takes 32 at a time. The
//! lanes that have one key find each other by a vote on each of its bits, and the first adds for all.

use nestrel_dsl::ir::*;

use crate::analysis::layout::offset;
use crate::edit::{Renaming, Writer};
use crate::machine::{TURNS, WARP};

pub fn is_in_turns(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(each) if each.hints.in_turns && each.mapping == Mapping::Threads)
}

pub fn expand(body: &mut Block, lane: Var, program: &mut Program) {
    walk_mut(body, &mut |stmt| {
        let (true, StmtKind::For(each)) = (is_in_turns(&stmt.kind), &mut stmt.kind) else { return };
        let steps = std::mem::take(&mut each.body);
        let (before, after) = steps.split_at(
            steps.iter().take_while(|it| !matches!(it.kind, StmtKind::Atomic { .. })).count(),
        );
        let (step, warp) = (Index::from(each.var), Index::from(i128::from(WARP)));
        let turn = |turn| {
            Renaming::of(
                each.var,
                (step.floor_div(&warp) * TURNS + turn) * &warp + step.floor_mod(&warp),
            )
        };
        let (mut turns, mut all) = (Vec::from_iter((0..TURNS).map(turn)), Block::new());
        for part in [before, after] {
            turns.iter_mut().for_each(|turn| turn.copy(part, program, &mut all));
        }
        each.count = each.count.floor_div(&TURNS.into());
        for stmt in all {
            match stmt.kind {
                StmtKind::Atomic { old, to, value, .. } => {
                    count(old, to, value, lane, &mut Writer::new(program, &mut each.body, stmt.at))
                }
                _ => each.body.push(stmt),
            }
        }
    });
}

fn count(old: Var, to: Access, value: Value, lane: Var, out: &mut Writer<'_>) {
    let word = |value: i128| Value::from(Scalar::int(Type::U32, value));
    let op = |op, operands: &[Value], out: &mut Writer<'_>| out.op(Type::U32, op, operands);
    let exchange = |mode, value, lane: Index, out: &mut Writer<'_>| {
        let var = out.program.new_var(Type::U32);
        out.push(StmtKind::Shuffle { var, mode, value, lane });
        Value::from(var)
    };
    let bins = out.program[to.array].element_count().as_constant().unwrap_or(1 << 32);
    let (key, mut peers) = (out.index(Type::U32, offset(&to, out.program)), word(-1));
    for bit in (0..32).map(|bit| 1 << bit).take_while(|&bit| bit < bins) {
        let own = op(Op::And, &[key, word(bit)], out);
        let (votes, is_set) = (
            exchange(ShuffleMode::Ballot, own, Index::ZERO, out),
            out.op(Type::Bool, Op::Ne, &[own, word(0)]),
        );
        let others = op(Op::Not, &[votes], out);
        let alike = op(Op::Select, &[is_set, votes, others], out);
        peers = op(Op::And, &[peers, alike], out);
    }
    let counted = exchange(ShuffleMode::Ballot, value, Index::ZERO, out);
    let (counted, lane) = (op(Op::And, &[peers, counted], out), op(Op::Cast, &[lane.into()], out));
    let own = op(Op::Shl, &[word(1), lane], out);
    let earlier = op(Op::Sub, &[own, word(1)], out);

    let (leader, base) =
        (op(Op::TrailingZeros, &[peers], out), out.scalar("count", Type::U32, Space::Unplaced));
    out.store(base.clone(), word(0));
    let leads = out.op(Type::Bool, Op::Eq, &[leader, lane]);
    let add = out.nested(|out| {
        let (old, value) = (out.program.new_var(Type::U32), op(Op::CountOnes, &[counted], out));
        out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(Op::Add), to, value });
        out.store(base.clone(), old.into());
    });
    out.guard(leads, add);
    let base = out.load(base);
    let base = exchange(
        ShuffleMode::Lane,
        base,
        Index::from(leader).minimum(&(i128::from(WARP) - 1).into()),
        out,
    );
    let before = op(Op::And, &[counted, earlier], out);
    let before = op(Op::CountOnes, &[before], out);
    out.push(StmtKind::Let { var: old, value: Rvalue::Op(Op::Add, vec![base, before]) });
}
