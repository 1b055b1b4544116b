//! Keeps the counts of a loop in the order of its iterations, while a warp takes 32 at a time. The
//! lanes that have one key each set their bit in a word for it, and the first adds for all. These words
//! are the second half of the array of counts, and are zero between turns.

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
    let bins = out.program[to.array].element_count().floor_div(&2.into());
    let lanes = Access { array: to.array, index: vec![bins + offset(&to, out.program)] };
    let lane = op(Op::Cast, &[lane.into()], out);
    let (own, unused) = (op(Op::Shl, &[value, lane], out), out.program.new_var(Type::U32));
    out.push(StmtKind::Atomic {
        old: unused,
        op: AtomicOp::Apply(Op::Or),
        to: lanes.clone(),
        value: own,
    });
    out.push(StmtKind::Barrier);
    let (peers, base) = (out.load(lanes.clone()), out.load(to.clone()));
    out.push(StmtKind::Barrier);

    let earlier = op(Op::Shl, &[word(1), lane], out);
    let earlier = op(Op::Sub, &[earlier, word(1)], out);
    let before = op(Op::And, &[peers, earlier], out);
    let leads = out.op(Type::Bool, Op::Lt, &[before, value]);
    let add = out.nested(|out| {
        let all = op(Op::CountOnes, &[peers], out);
        let new = op(Op::Add, &[base, all], out);
        out.store(to, new);
        out.store(lanes, word(0));
    });
    out.guard(leads, add);
    out.push(StmtKind::Barrier);
    let before = op(Op::CountOnes, &[before], out);
    out.push(StmtKind::Let { var: old, value: Rvalue::Op(Op::Add, vec![base, before]) });
}
