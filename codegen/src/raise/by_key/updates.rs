//! Makes the steps of an operation atomic. What the card has no atomics for goes to a table of wider
//! or reordered bits, which is merged into the array after the loop.
//!
//! ```text
//!                                              let mut table = [0u32; G];
//! for i in 0..N {                              for i in 0..N { atomic table[key[i]].max(code(x[i])); }
//!     top[key[i]] = top[key[i]].max(x[i]); =>  for g in 0..G {
//! }                                                if table[g] != 0 { top[g] = top[g].max(value(table[g])); }
//!                                              }
//! ```

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::Freer;
use super::elements::{Keyed, Visit, retain};
use super::extremes::Extreme;
use super::winners::Winners;
use crate::analysis::definitions::Definitions;
use crate::analysis::effects::for_each_use;
use crate::analysis::facts::Facts;
use crate::edit::Writer;
use crate::prove::dead_code;

/// With more bins than this, a table of counts would not be kept on chip.
const MAX_COUNTED: i128 = 8192;

/// For each array of `usize` counts, by scalar: the check that a step of one does not overflow.
pub type Counters = BTreeMap<ArrayId, (Check, SiteId)>;

/// Takes out each check that is all that an element's old value is used for, besides a step of one.
pub fn take_overflow_checks(keyed: &mut Keyed, program: &mut Program) -> Counters {
    let (body, mut uses, mut found) =
        (&keyed.each().body, FxHashMap::<Var, usize>::default(), Counters::new());
    walk(body, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| *uses.entry(var).or_default() += 1)
    });
    let (definitions, mut blocks, mut tests) = (Definitions::of(body), vec![body], Vec::new());
    walk(body, &mut |stmt| blocks.extend(stmt.blocks()));
    let (steps, one) = (keyed.steps(), Value::from(Scalar::int(Type::U64, 1)));
    for (block, stmt) in blocks.iter().flat_map(|block| block.iter().map(move |stmt| (block, stmt)))
    {
        if let StmtKind::Check(check) = &stmt.kind
            && let Some(Rvalue::NonNegative(room)) = definitions.rvalue(check.holds)
            && let Some(old) = (-room + (i128::from(u64::MAX) - 1)).as_var()
            && let Some(element) =
                keyed.elements.iter().find(|it| definitions.loads(old.into(), it.scalar))
            && let [step] =
                Vec::from_iter(steps.iter().filter(|it| it.state == [element.scalar]))[..]
            && (step.monoid, &step.with[..], step.when)
                == (Monoid::Op(Op::Add), &[one][..], Value::TRUE)
            && uses[&old] == 1
            && check.values.is_empty()
        {
            let place =
                |test: &dyn Fn(&StmtKind) -> bool| block.iter().position(|it| test(&it.kind));
            let load = place(&|kind| matches!(kind, StmtKind::Load { var, .. } if *var == old));
            if load.is_some()
                && load < place(&|kind| matches!(kind, StmtKind::Fold(fold) if **fold == **step))
            {
                found.insert(element.scalar, (check.clone(), stmt.at));
                tests.push(check.holds);
            }
        }
    }
    if let (StmtKind::For(each), false) = (&mut keyed.nest.kind, tests.is_empty()) {
        retain(
            &mut each.body,
            &|stmt| !matches!(&stmt.kind, StmtKind::Check(check) if tests.contains(&check.holds)),
        );
        dead_code::block(&mut each.body, program);
    }
    found
}

/// How the steps on one array run.
enum Way {
    Direct,
    /// In a table of this type, which starts from a value that stands for no step.
    Table(ArrayId, Scalar),
}

fn word(ty: Type, value: i128) -> Value {
    Scalar::int(ty, value).into()
}

/// An unsigned integer of at least 32 bits that rises with `value`, or falls if the `least` is
/// wanted. That of a float is not zero, unless it is a NaN.
pub fn code(value: Value, least: bool, out: &mut Writer<'_>) -> Value {
    let ty = if value.ty().bytes() > 4 { Type::U64 } else { Type::U32 };
    let sign = word(ty, 1 << (ty.bits() - 1));
    let rising = if value.ty().is_float() {
        let value =
            if value.ty().is_narrow() { out.op(Type::F32, Op::Cast, &[value]) } else { value };
        let bits = out.op(ty, Op::Bitcast, &[value]);
        let is_positive = out.op(Type::Bool, Op::Lt, &[bits, sign]);
        let flips = out.op(ty, Op::Select, &[is_positive, sign, word(ty, -1)]);
        out.op(ty, Op::Xor, &[bits, flips])
    } else {
        let bits = out.op(ty, Op::Cast, &[value]);
        if value.ty().is_signed() { out.op(ty, Op::Xor, &[bits, sign]) } else { bits }
    };
    if least { out.op(ty, Op::Not, &[rising]) } else { rising }
}

/// The float of which `code` is the [`code`].
pub fn float_of(code: Value, ty: Type, least: bool, out: &mut Writer<'_>) -> Value {
    let (bits, wide) = (code.ty(), if ty == Type::F64 { ty } else { Type::F32 });
    let (rising, sign) = (
        if least { out.op(bits, Op::Not, &[code]) } else { code },
        word(bits, 1 << (bits.bits() - 1)),
    );
    let is_negative = out.op(Type::Bool, Op::Lt, &[rising, sign]);
    let flips = out.op(bits, Op::Select, &[is_negative, word(bits, -1), sign]);
    let value = out.op(bits, Op::Xor, &[rising, flips]);
    let value = out.op(wide, Op::Bitcast, &[value]);
    out.op(ty, Op::Cast, &[value])
}

pub fn update_if(when: Value, to: Access, op: Op, value: Value, out: &mut Writer<'_>) {
    let old = out.program.new_var(value.ty());
    out.guard(when, vec![StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value }.at(out.at)]);
}

/// Appends a table in the shape of `array`, filled with `start`.
pub fn table_for(array: ArrayId, start: Scalar, out: &mut Writer<'_>) -> ArrayId {
    let Array { name, shape, .. } = out.program[array].clone();
    let table = out.alloc(Array::temporary(name, start.ty, shape.clone(), Space::Unplaced));
    out.sweep(&shape, Vec::new(), &|out, index| {
        out.store(Access { array: table, index }, start.into())
    });
    table
}

/// Appends a check that `steps` of one take a count that was `old` no further than it can go.
fn check_room(old: Value, steps: Index, (check, at): &(Check, SiteId), out: &mut Writer<'_>) {
    let holds = out.non_negative(-Index::from(old) - steps + i128::from(u64::MAX));
    out.block.push(StmtKind::Check(Check { holds, ..check.clone() }).at(*at));
}

/// The nests for a loop that does not look at its elements.
pub fn free(
    freer: &mut Freer<'_>,
    keyed: Keyed,
    counters: &Counters,
    stmt: &Stmt,
    facts: &mut Facts,
) -> Option<Block> {
    let (mut monoids, mut is_loose) = (BTreeMap::new(), true);
    walk(&keyed.each().body, &mut |stmt| {
        if let StmtKind::Fold(fold) = &stmt.kind
            && keyed.element(fold.state[0]).is_some()
        {
            let floats = freer.program[stmt.at].floats;
            let rounds = fold.monoid == Monoid::Op(Op::Add) && fold.with[0].ty().is_float();
            is_loose &= !(rounds && (floats.strict || floats.deterministic));
        }
    });
    for step in keyed.steps() {
        for &scalar in &step.state {
            (*monoids.entry(keyed.element(scalar)?.at.array).or_insert(step.monoid) == step.monoid
                && is_loose)
                .then_some(())?;
        }
    }
    let (mut nests, mut ways) = (Block::new(), BTreeMap::new());
    for (&array, &monoid) in &monoids {
        let Monoid::Op(op) = monoid else {
            freer.affords(array, stmt, facts).then_some(())?;
            continue;
        };
        let (ty, affords) = (freer.program[array].ty, freer.affords(array, stmt, facts));
        let own = || keyed.elements.iter().filter(|it| it.at.array == array);
        let is_counted = own().all(|it| counters.contains_key(&it.scalar))
            && affords
            && facts.range(&freer.program[array].element_count()).max <= MAX_COUNTED;
        let start = match (op, ty.is_float()) {
            (Op::Mul, _) => return None,
            _ if is_counted => Some(Scalar::zero(
                if most_steps(&keyed.each().body, facts, &keyed.each().count) <= u32::MAX.into() {
                    Type::U32
                } else {
                    ty
                },
            )),
            (Op::Add, _) | (_, false) if ty.bytes() >= 4 => None,
            (Op::Add, true) => return None,
            (_, true) => Some(Scalar::zero(if ty == Type::F64 { Type::U64 } else { Type::U32 })),
            (_, false) => Some(Op::Cast.eval(
                &[Monoid::neutral(op, ty)],
                if ty.is_signed() { Type::I32 } else { Type::U32 },
            )),
        };
        let mut out = Writer::new(freer.program, &mut nests, stmt.at);
        (affords || start.is_none()).then_some(())?;
        ways.insert(
            array,
            (
                op,
                start.map_or(Way::Direct, |start| {
                    Way::Table(table_for(array, start, &mut out), start)
                }),
            ),
        );
    }

    let extremes =
        Extreme::all(&keyed, facts, &mut Writer::new(freer.program, &mut nests, stmt.at))
            .unwrap_or_default();
    let mut write = |visit: Visit<'_>, out: &mut Writer<'_>| {
        let Visit::Step(Fold { with, when, .. }, state) = visit else { return };
        let (to, mut value, mut when) = (state[0].at.clone(), with[0], *when);
        if let Some(extreme) = extremes.iter().find(|it| it.array == to.array) {
            return extreme.step(&to.index, value, when, out);
        }
        match (&ways[&to.array], counters.get(&state[0].scalar)) {
            (&(op, Way::Direct), Some(check)) => {
                let old = out.program.new_var(Type::U64);
                out.push(StmtKind::Atomic { old, op: AtomicOp::Apply(op), to, value });
                check_room(old.into(), Index::ONE, check, out);
            }
            (&(op, Way::Direct), _) => update_if(when, to, op, value, out),
            (&(op, Way::Table(array, start)), _) if value.ty().is_float() => {
                let is_number = out.op(Type::Bool, Op::Eq, &[value, value]);
                value = code(value, matches!(op, Op::Min | Op::Minimum), out);
                match op {
                    Op::Min | Op::Max => when = out.and(when, is_number),
                    _ => {
                        value =
                            out.op(start.ty, Op::Select, &[is_number, value, word(start.ty, -1)])
                    }
                }
                update_if(when, Access { array, ..to }, Op::Max, value, out);
            }
            (&(op, Way::Table(array, start)), _) => {
                let value = out.op(start.ty, Op::Cast, &[value]);
                update_if(when, Access { array, ..to }, op, value, out);
            }
        }
    };
    let mut out = Writer::new(freer.program, &mut nests, stmt.at);
    if extremes.is_empty() && monoids.values().any(|it| it.chooses()) {
        Winners::of(&keyed, facts, &mut out)?.write(&mut write, facts, &mut out)?;
    } else {
        let nest = keyed.rewrite(std::slice::from_ref(&keyed.nest), out.program, &mut write);
        out.block.extend(nest);
    }
    extremes.iter().for_each(|it| it.finish(&mut out));
    for (&array, (op, way)) in &ways {
        let &Way::Table(table, start) = way else { continue };
        let check = keyed
            .elements
            .iter()
            .find(|it| it.at.array == array)
            .and_then(|it| counters.get(&it.scalar));
        out.sweep(&out.program[array].shape.clone(), Vec::new(), &|out, index| {
            let found = out.load(Access { array: table, index: index.clone() });
            let is_touched = out.op(Type::Bool, Op::Ne, &[found, start.into()]);
            let merged = out.nested(|out| merge(Access { array, index }, *op, found, check, out));
            out.guard(is_touched, merged);
        });
    }
    Some(nests)
}

/// Applies to an element what has been `found` for it in a table.
fn merge(to: Access, op: Op, found: Value, check: Option<&(Check, SiteId)>, out: &mut Writer<'_>) {
    let (ty, old) = (out.program[to.array].ty, out.load(to.clone()));
    check.into_iter().for_each(|check| check_room(old, found.into(), check, out));
    let value = match ty {
        Type::Bool => out.op(ty, Op::Ne, &[found, word(found.ty(), 0)]),
        _ if ty.is_float() => float_of(found, ty, matches!(op, Op::Min | Op::Minimum), out),
        _ => out.op(ty, Op::Cast, &[found]),
    };
    let new = out.op(ty, op, &[old, value]);
    out.store(to, new);
}

/// The most folds that `count` runs of `body` can step.
fn most_steps(body: &[Stmt], facts: &Facts, count: &Index) -> i128 {
    let own = |stmt: &Stmt| match &stmt.kind {
        StmtKind::For(Loop { count, body, .. })
        | StmtKind::Repeat(Repeat { limit: count, body, .. }) => most_steps(body, facts, count),
        StmtKind::Fold(fold) => (fold.monoid != Monoid::Last).into(),
        _ => stmt
            .blocks()
            .map(|inner| most_steps(inner, facts, &Index::ONE))
            .fold(0, i128::saturating_add),
    };
    body.iter().map(own).fold(0, i128::saturating_add).saturating_mul(facts.range(count).max.max(0))
}
