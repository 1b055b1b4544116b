//! Sorts the loops of a contraction into batch, rows, columns and depth, by which factors use them.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::piece::{Axes, Piece, points};
use super::shares::{Licence, ends_as, narrow, share_out};
use super::term::{CHANGING, Set, Term};
use super::{Factor, Groups, Product};
use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, access_of, contains, is_loop, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{offset, subscripts};
use crate::analysis::work::size;
use crate::edit::band::Band;
use crate::edit::{Renaming, Writer, expand_folds, serialise};

/// The most statements in a nest, whose epilogue is written out for each of a thread's sums.
const MAX_SIZE: usize = 400;

/// `mixes` says whether the tensor cores take 8-bit floats, and factors of two types.
pub fn product(
    stmt: &Stmt,
    mixes: bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Product> {
    [with_depths, take_apart, with_bounds, with_sunk_bounds].into_iter().find_map(|read| {
        let mark = facts.mark();
        let product = read(stmt, mixes, program, facts);
        facts.leave(mark);
        product
    })
}

/// A band whose first counter sets the length of the sum for a whole product.
fn with_depths(
    stmt: &Stmt,
    mixes: bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Product> {
    let loops = Some(free_band(stmt)).filter(|loops| loops.len() > 2)?;
    let follows =
        |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.count.mentions(loops[0].var));
    contains(&loops.last()?.body, &follows)
        .then(|| in_groups(&loops[..1], mixes, program, facts))?
}

fn with_bounds(
    stmt: &Stmt,
    mixes: bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Product> {
    in_groups(&free_band(stmt), mixes, program, facts)
}

/// A band whose innermost body starts by loading what depends only on its first counter.
fn with_sunk_bounds(
    stmt: &Stmt,
    mixes: bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Product> {
    let loops = Some(free_band(stmt)).filter(|loops| loops.len() > 2)?;
    let (mut inner, mut bounds) =
        (BTreeSet::from_iter(loops[1..].iter().map(|each| each.var)), Block::new());
    let mut body = loops[loops.len() - 1].body.clone();
    let leading = body
        .iter()
        .take_while(|it| matches!(it.kind, StmtKind::Let { .. } | StmtKind::Load { .. }))
        .count();
    bounds.extend(body.extract_if(..leading, |stmt| {
        let Effects { uses, defines, .. } = Effects::of_stmt(stmt, program);
        let is_outer = uses.is_disjoint(&inner);
        inner.extend(defines.into_iter().filter(|_| !is_outer));
        is_outer
    }));
    let is_whole = loops.iter().all(|each| !each.count.mentions(loops[0].var));
    (is_whole && !bounds.is_empty()).then_some(())?;
    let around = |body, each: &Loop| StmtKind::For(Loop { body, ..each.clone() }).at(stmt.at);
    bounds.extend(loops[1..].iter().rev().fold(body, |body, each| vec![around(body, each)]));
    with_bounds(&around(bounds, loops[0]), mixes, program, facts)
}

/// Loops whose points each work out some bounds, from what the nest leaves alone, and run a product.
fn in_groups(
    loops: &[&Loop],
    mixes: bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Product> {
    let (nest, bounds) = loops.last()?.body.split_last()?;
    let is_bound = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Load { .. });
    (bounds.iter().all(is_bound) && free_band(nest).len() >= 2).then_some(())?;
    let (axes, first): (Axes, _) = (
        loops.iter().map(|each| (each.var, each.count.clone())).collect(),
        Effects::of(bounds, program),
    );
    let own: BTreeSet<_> =
        first.defines.into_iter().chain(axes.iter().map(|axis| axis.0)).collect();
    let varies = |index: &Index| index.any_var(&|var| own.contains(&var));
    let is_settled = first.reads.is_disjoint(&Effects::of_stmt(nest, program).writes);
    (is_settled && !axes.iter().any(|(_, count)| varies(count))).then_some(())?;
    axes.iter().for_each(|(var, count)| facts.count(*var, count));
    bounds.iter().for_each(|stmt| facts.pass(stmt));
    let mut product = take_apart(nest, mixes, program, facts)?;

    // Groups whose counts are data share out the extent that a counter runs along from an offset, or else
    // each use half of it.
    let usual = |(var, count): &(Var, Index)| {
        let count = count.substitute(&|var| match facts.definition(var.into()) {
            Some(Rvalue::Index(index)) if own.contains(&var) => Some(index.clone()),
            _ => None,
        });
        let middle = |var| Some(axes.iter().find(|it| it.0 == var)?.1.floor_div(&2.into()));
        let mut found = Some(count.substitute(&middle)).filter(|it| !varies(it));
        walk(std::slice::from_ref(nest), &mut |stmt| {
            let places = access_of(stmt).into_iter().flat_map(|(it, _)| {
                subscripts(it, program).into_iter().zip(&program[it.array].shape)
            });
            for (index, extent) in places.filter(|(index, _)| index.mentions(*var)) {
                found.get_or_insert(extent.ceil_div(&if varies(&index) {
                    points(&axes)
                } else {
                    2.into()
                }));
            }
        });
        found
    };
    let [left, right] = [0, 1].map(|side| &product.factors[side].piece.axes);
    let [rows, columns, depth] = [&left[0], &right[0], &left[1]]
        .map(|axes| axes.iter().try_fold(Index::ONE, |all, axis| Some(all * usual(axis)?)));
    // A scale is loaded even where a sum has no terms.
    let may_be_empty = varies(&points(&left[1]));
    (!(varies(&points(&product.batch)) || may_be_empty && product.scale.is_some())).then_some(())?;
    product.counts.extend(axes.iter().map(|axis| axis.1.clone()));
    product.names.splice(0..0, loops.iter().map(|each| each.name.clone()));
    let groups = Groups { axes, bounds: bounds.to_vec(), own, usual: [rows?, columns?, depth?] };
    Some(Product { groups: Some(groups), ..product })
}

/// Leaves what it learns of the counters in `facts`.
fn take_apart(
    stmt: &Stmt,
    mixes: bool,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Product> {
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
    let outside_the_sum = facts.mark();
    let (term, update) = Term::find(outer, &band.body, program, facts)?;
    let ty = program[update.total.array].ty;
    if ty.bytes() < 4 || !term.axes.iter().all(|(_, count)| facts.proves(&(count - 1))) {
        return None;
    }
    let of_band: Set = (1 << loops.len()) - 1;
    let ends_as = ends_as(&band.body, update.total.array, program);
    let licence = Licence { mixes, ends_as, floats: program[update.at].floats };
    let mut shares = share_out(&term, &update, of_band, &licence)?;

    let result = last_access(&band.body, program);
    let select = |set: Set| -> Axes {
        let chosen = term.axes.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        chosen.map(|(_, axis)| axis.clone()).collect()
    };
    if select(shares.sets[0] & !shares.sets[1]).iter().any(|(var, _)| follows(&result, *var)) {
        shares.reverse();
    }
    let fits = |condition: &Value, side: usize| {
        term.depends(*condition) & (of_band | CHANGING) & !shares.sets[side] == 0
    };
    // A condition that is the same for all the terms of a sum, and that no factor can take, skips the sum.
    let (skips, guards): (Vec<Value>, Vec<_>) =
        term.skips().iter().partition(|condition| fits(condition, 0) || fits(condition, 1));
    guards.iter().all(|&it| term.depends(it) & !of_band == 0).then_some(())?;
    let is_exact = shares.scales.is_empty()
        && !shares.rounds
        && shares.sides.iter().all(|side| side.len() == 1)
        && skips.iter().all(|condition| fits(condition, 0) && fits(condition, 1));

    let (sum, mut unused) = (program.new_var(ty), Block::new());
    let mut out = Writer::new(program, &mut unused, update.at);
    let codes = [0, 1].map(|side| {
        let ty = shares.types[side];
        let cell = Access::scalar(out.program.new_array(Array::temporary(
            "factor",
            ty,
            Vec::new(),
            Space::Private,
        )));
        let mut code = out.nested(|out| {
            term.slice((shares.sets[side] | !of_band) & !CHANGING, facts, out);
            let value = multiply(&shares.sides[side], out);
            let value = narrow(value, ty, &term, out);
            let kept = skips.iter().filter(|condition| fits(condition, side));
            let kept = kept.fold(Value::TRUE, |all, &next| out.and(all, next));
            let value = out.op(ty, Op::Select, &[kept, value, Scalar::zero(ty).into()]);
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
            let mut new = out.op(ty, update.op, &[old, scaled]);
            for &guard in &guards {
                new = out.op(ty, Op::Select, &[guard, new, old]);
            }
            out.store(update.total.clone(), new);
        });
        crate::prove::dead_code::block(&mut code, out.program);
        Renaming::default().copy(&code, out.program, out.block);
    });
    replace_loop(&mut epilogue, &update_once);
    let scale = (!shares.scales.is_empty()).then(|| {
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
    let mut whole = band.body.clone();
    serialise(&mut whole);
    expand_folds(&mut whole, program);
    let factor = |(side, code): (usize, Block)| Factor {
        is_aliased: !Effects::of(&code, program).reads.is_disjoint(&effects.writes),
        piece: Piece::new([[&rows, &columns][side].clone(), depth.clone()], code, program, facts),
        ty: shares.types[side],
    };
    let factors = codes.into_iter().enumerate().map(factor).collect();
    facts.leave(outside_the_sum);
    let mut piece = |code| Piece::new([rows.clone(), columns.clone()], code, program, facts);
    Some(Product {
        groups: None,
        batch: select(of_band & !(left ^ right)),
        factors,
        pairing: shares.pairing,
        epilogue: without_added_zero(piece(epilogue), sum),
        in_order: (ty.is_float() && !is_exact).then(|| piece(whole)),
        scale: scale.map(piece),
        sums: vec![sum],
        counts: term.axes.iter().map(|(_, count)| count.clone()).collect(),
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
