//! Sorts the loops of a contraction into batch, rows, columns and depth, by which factors use them.

use nestrel_dsl::ir::*;

use super::Product;
use super::piece::{Axes, Piece};
use super::term::{CHANGING, Set, Term, Update};
use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, access_of, contains, is_loop, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::layout::offset;
use crate::analysis::transitions::Expressions;
use crate::analysis::work::size;
use crate::edit::band::Band;
use crate::edit::{Renaming, Writer, expand_folds, serialise};

/// The most statements in a nest, whose epilogue is written out for each of a thread's sums.
const MAX_SIZE: usize = 400;

/// The operands of a term's multiplications, shared out.
struct Shares {
    sides: [Vec<Value>; 2],
    /// The axes on which each side depends.
    sets: [Set; 2],
    /// What is the same for every term, and is applied to the sum.
    scales: Vec<Value>,
    ty: Type,
}

pub fn product(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Product> {
    let mark = facts.mark();
    let product = take_apart(stmt, program, facts);
    facts.leave(mark);
    product
}

/// Leaves what it learns of the counters in `facts`.
fn take_apart(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Product> {
    let loops = free_band(stmt);
    let inner = &loops.last().filter(|_| loops.len() >= 2)?.body;
    let is_unfit = |kind: &StmtKind| match kind {
        StmtKind::Alloc(array) => !is_register(&program[*array]),
        kind => matches!(kind, StmtKind::Atomic { .. }),
    };
    let effects = Effects::of(inner, program);
    if size(inner) > MAX_SIZE || effects.is_ordered() || contains(inner, &is_unfit) {
        return None;
    }
    let band = Band::take(stmt, loops.len(), program, facts);
    band.enter(facts);
    let outer = Some(band.axes()).filter(|axes| axes.len() == loops.len())?;
    let (term, update) = Term::find(outer, &band.body, program, facts)?;
    let ty = program[update.total.array].ty;
    if ty.bytes() < 4 || !term.axes.iter().all(|(_, count)| facts.proves(&(count - 1))) {
        return None;
    }
    let of_band: Set = (1 << loops.len()) - 1;
    let mut shares = share_out(&term, &update, of_band)?;

    let result = last_access(&band.body, program);
    let select = |set: Set| -> Axes {
        let chosen = term.axes.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        chosen.map(|(_, axis)| axis.clone()).collect()
    };
    if select(shares.sets[0] & !shares.sets[1]).iter().any(|(var, _)| follows(&result, *var)) {
        shares.sides.reverse();
        shares.sets.reverse();
    }
    let fits = |condition: &Value, side: usize| {
        term.depends(*condition) & (of_band | CHANGING) & !shares.sets[side] == 0
    };
    term.skips().iter().all(|condition| fits(condition, 0) || fits(condition, 1)).then_some(())?;
    let is_exact = shares.scales.is_empty()
        && shares.sides.iter().all(|side| side.len() == 1)
        && term.skips().iter().all(|condition| fits(condition, 0) && fits(condition, 1));

    let (sum, mut unused) = (program.new_var(ty), Block::new());
    let mut out = Writer::new(program, &mut unused, update.at);
    let codes = [0, 1].map(|side| {
        let cell = Access::scalar(out.program.new_array(Array::temporary(
            "factor",
            shares.ty,
            Vec::new(),
            Space::Private,
        )));
        let mut code = out.nested(|out| {
            term.slice((shares.sets[side] | !of_band) & !CHANGING, facts, out);
            let value = multiply(&shares.sides[side], out);
            let value = narrow(value, shares.ty, &term, out);
            let kept = term.skips().iter().filter(|condition| fits(condition, side));
            let kept = kept.fold(Value::TRUE, |all, &next| out.and(all, next));
            let value =
                out.op(shares.ty, Op::Select, &[kept, value, Scalar::zero(shares.ty).into()]);
            out.store(cell, value);
        });
        crate::prove::dead_code::block(&mut code, out.program);
        code
    });
    let mut epilogue = band.body.clone();
    let update_once = out.nested(|out| {
        let mut code = out.nested(|out| {
            term.slice(of_band, facts, out);
            let scaled = multiply(&[&shares.scales[..], &[sum.into()]].concat(), out);
            let old = out.load(update.total.clone());
            let new = out.op(ty, update.op, &[old, scaled]);
            out.store(update.total.clone(), new);
        });
        crate::prove::dead_code::block(&mut code, out.program);
        Renaming::default().copy(&code, out.program, out.block);
    });
    replace_loop(&mut epilogue, &update_once);
    let scale = (ty.is_float() && !shares.scales.is_empty()).then(|| {
        let cell = out.program.new_array(Array::temporary("scale", ty, Vec::new(), Space::Private));
        out.nested(|out| {
            term.slice(of_band, facts, out);
            let scale = multiply(&shares.scales, out);
            out.store(Access::scalar(cell), scale);
        })
    });

    // Neighbours along each side should be neighbours in memory.
    let reads = codes.each_ref().map(|code| last_access(code, program));
    let ordered = |set: Set, leaders: &[&Index]| {
        let mut axes = select(set);
        let leader = leaders.iter().find(|at| axes.iter().any(|(var, _)| follows(at, *var)));
        axes.sort_by_key(|(var, _)| leader.is_some_and(|at| follows(at, *var)));
        axes
    };
    let [left, right] = shares.sets;
    let rows = ordered(left & !right, &[&reads[0]]);
    let columns = ordered(right & !left, &[&result, &reads[1]]);
    let depth = ordered(!of_band, &[&reads[0], &reads[1]]);
    let aliased =
        codes.each_ref().map(|code| !Effects::of(code, program).reads.is_disjoint(&effects.writes));
    let mut whole = band.body.clone();
    serialise(&mut whole);
    expand_folds(&mut whole, program);
    let [first, second] = codes;
    let mut piece =
        |axes: [&Axes; 2], code| Piece::new(axes.map(Axes::clone), code, program, facts);
    Some(Product {
        batch: select(of_band & !(left ^ right)),
        factors: [piece([&rows, &depth], first), piece([&columns, &depth], second)],
        epilogue: without_added_zero(piece([&rows, &columns], epilogue), sum),
        in_order: (ty.is_float() && !is_exact).then(|| piece([&rows, &columns], whole)),
        scale: scale.map(|code| piece([&rows, &columns], code)),
        sum,
        counts: term.axes.iter().map(|(_, count)| count.clone()).collect(),
        aliased,
        ty: shares.ty,
        names: band.names(),
        at: update.at,
    })
}

/// `sum` starts from zero already. LLVM drops the addition of a negative zero, but of no other.
fn without_added_zero(mut epilogue: Piece, sum: Var) -> Piece {
    walk_mut(&mut epilogue.code, &mut |stmt| {
        if let StmtKind::Let { value: Rvalue::Op(Op::Add, operands), .. } = &mut stmt.kind
            && sum.ty.is_float()
            && *operands == [Scalar::zero(sum.ty).into(), sum.into()]
        {
            operands[0] = Scalar::float(sum.ty, -0.0).into();
        }
    });
    epilogue
}

/// The multiplications stay as they were written, unless that would cost the tensor cores or
/// leave a factor that depends on both rows and columns.
fn share_out(term: &Term, update: &Update, of_band: Set) -> Option<Shares> {
    let arrange = |leaves: &[Value]| {
        let (moving, scales): (Vec<Value>, _) =
            leaves.iter().partition(|&&leaf| term.depends(leaf) & !of_band != 0);
        let set = |leaf: &Value| term.depends(*leaf) & (of_band | CHANGING);
        let mut pairs = moving.iter().flat_map(|a| moving.iter().map(move |b| [set(a), set(b)]));
        let covers = |sets: &[Set; 2]| {
            moving.iter().all(|leaf| sets.iter().any(|side| set(leaf) & !side == 0))
        };
        let sets = pairs.find(|&[a, b]| {
            a & !b != 0 && b & !a != 0 && (a | b) & CHANGING == 0 && covers(&[a, b])
        })?;
        let (left, right) = moving.iter().partition(|leaf| set(leaf) & !sets[0] == 0);
        let is_exact_in = |half| moving.iter().all(|&leaf| is_narrow(leaf, half, term, 8));
        let halves = [Type::BF16, Type::F16]
            .into_iter()
            .find(|&half| moving.len() == 2 && is_exact_in(half));
        Some(Shares { sides: [left, right], sets, scales, ty: halves.unwrap_or(moving[0].ty()) })
    };
    let regrouped = arrange(&update.factors.map(|factor| term.leaves(Op::Mul, factor)).concat());
    match regrouped {
        Some(shares) if shares.ty.is_half() => Some(shares),
        _ => arrange(&update.factors).or(regrouped),
    }
}

/// Whether an `F32` is certainly a value of the type `half`.
pub fn is_narrow(value: Value, half: Type, on: &dyn Expressions, reach: u32) -> bool {
    let all = |values: &[Value]| {
        reach > 0 && values.iter().all(|&value| is_narrow(value, half, on, reach - 1))
    };
    value.ty() == Type::F32
        && match on.operation(value) {
            Some((Op::Cast, [from])) => from.ty() == half || from.ty().bytes() == 1,
            Some((Op::Select, [_, choices @ ..])) => all(choices),
            Some((Op::Neg | Op::Abs | Op::Min | Op::Max, operands)) => all(operands),
            _ => value == Scalar::zero(Type::F32).into(),
        }
}

/// `value` as a `ty`, in a form from which the widening of what was loaded cancels.
fn narrow(value: Value, ty: Type, term: &Term, out: &mut Writer<'_>) -> Value {
    match term.operation(value) {
        _ if value.ty() == ty => value,
        Some((Op::Select, &[condition, a, b])) => {
            let [a, b] = [a, b].map(|choice| narrow(choice, ty, term, out));
            out.op(ty, Op::Select, &[condition, a, b])
        }
        _ => out.op(ty, Op::Cast, &[value]),
    }
}

fn multiply(values: &[Value], out: &mut Writer<'_>) -> Value {
    values[1..]
        .iter()
        .fold(values[0], |product, &next| out.op(next.ty(), Op::Mul, &[product, next]))
}

fn replace_loop(block: &mut Block, with: &[Stmt]) {
    match block.iter().position(|stmt| is_loop(&stmt.kind)) {
        Some(at) => drop(block.splice(at..=at, with.iter().cloned())),
        None => {
            block.iter_mut().flat_map(Stmt::blocks_mut).for_each(|inner| replace_loop(inner, with))
        }
    }
}

/// The offset of the last access in `code` to the largest array.
pub fn last_access(code: &[Stmt], program: &Program) -> Index {
    let mut accesses = Vec::new();
    walk(code, &mut |stmt| accesses.extend(access_of(stmt)));
    accesses.retain(|(access, _)| !is_register(&program[access.array]));
    let main = accesses
        .into_iter()
        .max_by_key(|&(access, writes)| (writes, offset(access, program).terms().len()));
    main.map_or(Index::ZERO, |(access, _)| offset(access, program))
}

/// Whether `offset` moves on by one element as `var` does.
pub fn follows(offset: &Index, var: Var) -> bool {
    offset.linear_in(var).is_some_and(|(slope, _)| slope == Index::ONE)
}
