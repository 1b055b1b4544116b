//! Shares a term out between a left and a right factor, in the narrowest types that are allowed.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::Pairing;
use super::term::{CHANGING, Set, Term, Update};
use crate::analysis::effects::{for_each_use, is_register};
use crate::analysis::transitions::Expressions;
use crate::edit::Writer;

/// How many operations a value is followed through.
const REACH: u32 = 8;
/// The most operations that make a term of two factors. Beside more, their loads cost little.
const MAX_PAIRING: usize = 6;

pub struct Shares {
    /// The operands that are multiplied to give each factor.
    pub sides: [Vec<Value>; 2],
    /// The axes on which each side depends.
    pub sets: [Set; 2],
    /// What is the same for every term, and is applied to the sum.
    pub scales: Vec<Value>,
    pub types: [Type; 2],
    /// Whether a factor is rounded to its type.
    pub rounds: bool,
    pub pairing: Option<Pairing>,
}

/// What may be done with factors that are narrow.
pub struct Licence {
    /// Whether the tensor cores take 8-bit floats, and factors of two types.
    pub mixes: bool,
    /// The types that the sum ends as, if it is used in no other way than by elementwise code.
    pub ends_as: Option<BTreeSet<Type>>,
    pub floats: FloatMode,
}

impl Shares {
    pub fn reverse(&mut self) {
        self.sides.reverse();
        self.sets.reverse();
        self.types.reverse();
        self.pairing.iter_mut().for_each(|pairing| pairing.values.reverse());
    }
}

/// The multiplications stay as they were written, unless that would cost the tensor cores or
/// leave a factor that depends on both rows and columns.
pub fn share_out(term: &Term, update: &Update, of_band: Set, licence: &Licence) -> Option<Shares> {
    let arrange = |leaves: &[Value]| {
        let (moving, scales): (Vec<Value>, _) =
            leaves.iter().partition(|&&leaf| term.depends(leaf) & !of_band != 0);
        let set = |leaf: &Value| term.depends(*leaf) & (of_band | CHANGING);
        let mut pairs = moving.iter().flat_map(|a| moving.iter().map(move |b| [set(a), set(b)]));
        let covers = |sets: &[Set; 2]| {
            moving.iter().all(|leaf| sets.iter().any(|side| set(leaf) & !side == 0))
        };
        let sets = pairs.find(|sets| are_apart(*sets) && covers(sets))?;
        let sides = <[Vec<_>; 2]>::from(moving.iter().partition(|leaf| set(leaf) & !sets[0] == 0));
        let exact = exact_types(&sides, term, licence);
        let rounded = exact.is_none().then(|| rounded_type(&sides, term, licence)).flatten();
        let types = exact.unwrap_or([rounded.unwrap_or(moving[0].ty()); 2]);
        Some(Shares { sides, sets, scales, types, rounds: rounded.is_some(), pairing: None })
    };
    let multiplied = match (update.fold, term.operation(update.term)) {
        (Op::Add, Some((Op::Mul, factors))) => match arrange(&term.leaves(Op::Mul, update.term)) {
            Some(shares) if shares.types[0].bytes() < 4 => Some(shares),
            regrouped => arrange(factors).or(regrouped),
        },
        _ => None,
    };
    multiplied.or_else(|| paired(term, update, of_band))
}

fn are_apart([a, b]: [Set; 2]) -> bool {
    a & !b != 0 && b & !a != 0 && (a | b) & CHANGING == 0
}

/// The shares of a term that is a few operations on one value of each side.
fn paired(term: &Term, update: &Update, of_band: Set) -> Option<Shares> {
    let set = |value: Value| term.depends(value) & (of_band | CHANGING);
    let (code, leaves) =
        term.top(update.term, &|value| [0, set(update.term)].contains(&set(value)))?;
    let is_cheap = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Let { value, .. } if !matches!(value, Rvalue::Op(Op::Math(_) | Op::Div | Op::Rem, _)));
    let (values @ [a, b], ty) = (<[Var; 2]>::try_from(leaves).ok()?, update.term.ty());
    let sets = values.map(|var| set(var.into()));
    let is_fit = code.len() <= MAX_PAIRING && code.iter().all(is_cheap) && term.skips().is_empty();
    (is_fit && are_apart(sets) && a.ty == b.ty && a.ty.bytes() == ty.bytes()).then(|| Shares {
        sides: values.map(|var| vec![var.into()]),
        sets,
        scales: Vec::new(),
        types: [a.ty; 2],
        rounds: false,
        pairing: Some(Pairing { values, code, term: update.term, fold: update.fold }),
    })
}

/// Narrow types that hold both factors exactly, and in which the tensor cores may multiply them.
fn exact_types(sides: &[Vec<Value>; 2], term: &Term, licence: &Licence) -> Option<[Type; 2]> {
    let ([left], [right]) = (&sides[0][..], &sides[1][..]) else { return None };
    let (values, FloatMode { fast_math, tf32, .. }) = ([*left, *right], licence.floats);
    if let [Some(a), Some(b)] = values.map(|value| source(value, term, REACH)) {
        // Their sums keep only 13 bits, over as many terms as are added before `f32` takes over.
        let is_coarse = fast_math || tf32 || licence.ends_as.is_some();
        let are_bytes = [a, b].iter().all(|ty| matches!(ty, Type::I8 | Type::U8));
        let are_integers = are_bytes && left.ty().is_integer() && left.ty().bytes() == 4;
        if are_integers && (a == b || licence.mixes)
            || a.is_eighth()
                && b.is_eighth()
                && left.ty() == Type::F32
                && licence.mixes
                && is_coarse
        {
            return Some([a, b]);
        }
    }
    let holds = |half: &Type| values.iter().all(|&value| is_narrow(value, *half, term, REACH));
    [Type::BF16, Type::F16].into_iter().find(holds).map(|half| [half; 2])
}

/// The half that one factor is and the sum ends as, if the other is known to fit in it. Only its
/// least values have to, since one that overflows makes the sum not finite.
fn rounded_type(sides: &[Vec<Value>; 2], term: &Term, licence: &Licence) -> Option<Type> {
    let &[half] = &Vec::from_iter(licence.ends_as.clone()?)[..] else { return None };
    let is_half = |leaf: &Value| leaf.ty() == Type::F32 && source(*leaf, term, REACH) == Some(half);
    let fits = |side: &[Value]| {
        let fractions: Vec<_> = side.iter().filter(|&&leaf| !is_whole(leaf, term, REACH)).collect();
        half == Type::BF16 || fractions.len() <= 1 && fractions.into_iter().all(is_half)
    };
    let suits =
        |own: usize| matches!(&sides[own][..], [only] if is_half(only)) && fits(&sides[1 - own]);
    (half.is_half() && (0..2).any(suits)).then_some(half)
}

/// The type from which `value` was converted, where it is not zero.
fn source(value: Value, term: &Term, reach: u32) -> Option<Type> {
    match term.operation(value).filter(|_| reach > 0)? {
        (Op::Cast, [from]) => Some(from.ty()),
        (Op::Select, &[_, a, zero] | &[_, zero, a]) if zero == Scalar::zero(zero.ty()).into() => {
            source(a, term, reach - 1)
        }
        _ => None,
    }
}

fn is_whole(value: Value, term: &Term, reach: u32) -> bool {
    match term.operation(value).filter(|_| reach > 0) {
        _ if !value.ty().is_float() => true,
        Some((Op::Cast | Op::Add | Op::Sub | Op::Neg | Op::Select, operands)) => {
            operands.iter().all(|&operand| is_whole(operand, term, reach - 1))
        }
        _ => value.as_const().is_some_and(|it| it.as_float().fract() == 0.0),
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

/// The narrow floats that what `total` holds ends as in `body`, if nothing but arithmetic and choices
/// between values leads there, and it ends in no other way.
pub fn ends_as(body: &[Stmt], total: ArrayId, program: &Program) -> Option<BTreeSet<Type>> {
    let (mut vars, mut cells, mut ends) =
        (BTreeSet::new(), BTreeSet::from([total]), Some(BTreeSet::new()));
    walk(body, &mut |stmt| {
        let mut is_reached = false;
        for_each_use(stmt, program, &mut |var| is_reached |= vars.contains(&var));
        match &stmt.kind {
            StmtKind::Load { var, from, .. } if cells.contains(&from.array) => {
                _ = vars.insert(*var)
            }
            _ if !is_reached => {}
            StmtKind::Let { var, value: Rvalue::Op(Op::Cast | Op::Select, _) }
                if var.ty.is_narrow() =>
            {
                ends.iter_mut().for_each(|ends| _ = ends.insert(var.ty))
            }
            StmtKind::Let { var, .. } if matches!(var.ty, Type::F32 | Type::Bool) => {
                _ = vars.insert(*var)
            }
            StmtKind::Store { to, .. } if is_register(&program[to.array]) => {
                _ = cells.insert(to.array)
            }
            _ => ends = None,
        }
    });
    ends
}

/// `value` as a `ty`, in a form from which the widening of what was loaded cancels.
pub fn narrow(value: Value, ty: Type, term: &Term, out: &mut Writer<'_>) -> Value {
    match term.operation(value) {
        _ if value.ty() == ty => value,
        Some((Op::Cast, &[from])) if from.ty() == ty => from,
        Some((Op::Select, &[condition, a, b])) => {
            let [a, b] = [a, b].map(|choice| narrow(choice, ty, term, out));
            out.op(ty, Op::Select, &[condition, a, b])
        }
        _ => out.op(ty, Op::Cast, &[value]),
    }
}
