//! The ways in which a loop can fold its iterations into a state, such that parts of it may run
//! apart. Every reduction, search, scan and recurrence is one row of this table.
//!
//! | Monoid | State | An iteration gives | Step |
//! |---|---|---|---|
//! | `Op` | `s` | `x` | `s = s op x` |
//! | `Restarting` | `s` | `restarts, x` | `s = if restarts { x } else { s op x }` |
//! | `Last` | any values | as many | they replace the state |
//! | `Best` | `key`, companions | as many | they replace the state if their key beats its |
//! | `Affine(n)` | `n` values | a matrix by rows, and `n` values | `s = matrix · s + values` |
//! | `Rescaled` | `top`, sums | `x`, terms | `top = top.max(x)`; each sum of `term · exp(x - top)` follows |
//!
//! What an iteration gives is an *element*. A state that is as long as an element is one, so a part
//! of a loop is the same steps from [`Monoid::identity`], and its result is one more step.

use serde::{Deserialize, Serialize};

use super::{ArrayId, Math, Op, Scalar, Type, Value};

/// One step of a monoid on some arrays of rank 0, which is skipped unless `when`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fold {
    pub monoid: Monoid,
    pub state: Vec<ArrayId>,
    pub with: Vec<Value>,
    pub when: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Monoid {
    /// By one of [`Monoid::OPERATIONS`].
    Op(Op),
    Restarting(Op),
    Last,
    Best(Rank),
    Affine(u32),
    /// By `Exp` or `Exp2`. An `x` of minus infinity adds nothing.
    Rescaled(Math),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub least: bool,
    /// Whether a later iteration wins a tie.
    pub or_equal: bool,
}

/// What computes a step: on numbers, or by writing statements.
pub trait Arithmetic {
    type Value: Copy;

    fn type_of(value: Self::Value) -> Type;
    fn constant(&mut self, value: Scalar) -> Self::Value;
    fn compute(&mut self, ty: Type, op: Op, operands: &[Self::Value]) -> Self::Value;

    /// An operation whose result has the type of its last operand.
    fn apply(&mut self, op: Op, operands: &[Self::Value]) -> Self::Value {
        self.compute(Self::type_of(operands[operands.len() - 1]), op, operands)
    }

    fn choose(
        &mut self,
        test: Self::Value,
        a: &[Self::Value],
        b: &[Self::Value],
    ) -> Vec<Self::Value> {
        a.iter().zip(b).map(|(&a, &b)| self.apply(Op::Select, &[test, a, b])).collect()
    }
}

fn number(ty: Type, value: f64) -> Scalar {
    if ty.is_float() { Scalar::float(ty, value) } else { Scalar::int(ty, value as i128) }
}

/// The value that no other is above, if `greatest`, or else below.
fn extreme(ty: Type, greatest: bool) -> Scalar {
    match (ty.is_float(), greatest) {
        (true, _) => Scalar::float(ty, if greatest { f64::INFINITY } else { f64::NEG_INFINITY }),
        (false, _) => Scalar::int(ty, if greatest { ty.range().1 } else { ty.range().0 }),
    }
}

impl Rank {
    pub fn beats<A: Arithmetic>(self, new: A::Value, old: A::Value, on: &mut A) -> A::Value {
        let test = if self.or_equal { Op::Le } else { Op::Lt };
        on.compute(Type::Bool, test, &if self.least { [new, old] } else { [old, new] })
    }
}

impl Monoid {
    /// Those that are associative and commutative, on floats but for rounding.
    pub const OPERATIONS: [Op; 9] =
        [Op::Add, Op::Mul, Op::Min, Op::Max, Op::Minimum, Op::Maximum, Op::And, Op::Or, Op::Xor];

    /// What one of [`Monoid::OPERATIONS`] leaves every value unchanged with.
    pub fn neutral(op: Op, ty: Type) -> Scalar {
        match op {
            Op::Min | Op::Max if ty.is_float() => Scalar::float(ty, f64::NAN),
            Op::Min | Op::Minimum => extreme(ty, true),
            Op::Max | Op::Maximum => extreme(ty, false),
            Op::Mul => number(ty, 1.0),
            Op::And => Scalar::int(ty, -1),
            _ => number(ty, -0.0),
        }
    }

    /// Whether it keeps the values of one iteration. A part of the loop then needs one more
    /// companion, its *stamp*: one more than the number of that iteration, or 0 for none.
    pub fn chooses(self) -> bool {
        matches!(self, Self::Last | Self::Best(_))
    }

    /// Whether [`Monoid::merge`] needs the earlier part first.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Restarting(_) | Self::Affine(_))
    }

    /// Whether parts in floats can overflow, or meet infinity, where the loop in order does not.
    pub fn is_delicate(self) -> bool {
        matches!(self, Self::Affine(_) | Self::Rescaled(_))
    }

    /// The element of these types from which a part starts.
    pub fn identity(self, types: &[Type]) -> Vec<Scalar> {
        let value = |(position, &ty): (usize, &Type)| match (self, position as u32) {
            (Self::Op(op), _) | (Self::Restarting(op), 1) => Self::neutral(op, ty),
            (Self::Best(rank), 0) => extreme(ty, rank.least),
            (Self::Affine(n), at) if at < n * n => {
                number(ty, f64::from(u8::from(at % (n + 1) == 0)))
            }
            (Self::Rescaled(_), 0) => extreme(ty, false),
            (Self::Affine(_) | Self::Rescaled(_), _) => Self::neutral(Op::Add, ty),
            _ => Scalar::zero(ty),
        };
        types.iter().enumerate().map(value).collect()
    }

    /// Whether a state of so many values can take an element of so many.
    pub fn fits(self, state: usize, element: usize) -> bool {
        match self {
            Self::Op(_) => [state, element] == [1, 1],
            Self::Restarting(_) => element == 2 && (1..=2).contains(&state),
            Self::Affine(n) => {
                element == (n * n + n) as usize && [n as usize, element].contains(&state)
            }
            _ => state == element && state > 0,
        }
    }

    /// The state after a step `with` an element, which is skipped unless `when`.
    pub fn step<A: Arithmetic>(
        self,
        state: &[A::Value],
        with: &[A::Value],
        mut when: Option<A::Value>,
        on: &mut A,
    ) -> Vec<A::Value> {
        let new = match self {
            Self::Op(op) => vec![on.apply(op, &[state[0], with[0]])],
            Self::Restarting(op) => {
                let continued = on.apply(op, &[state[state.len() - 1], with[1]]);
                let value = on.apply(Op::Select, &[with[0], with[1], continued]);
                let restarted = (state.len() == 2).then(|| on.apply(Op::Or, &[state[0], with[0]]));
                restarted.into_iter().chain([value]).collect()
            }
            Self::Last => with.to_vec(),
            Self::Best(rank) => {
                let beats = rank.beats(with[0], state[0], on);
                when = Some(when.map_or(beats, |when| on.apply(Op::And, &[when, beats])));
                with.to_vec()
            }
            Self::Affine(n) => affine(n as usize, state, with, on),
            Self::Rescaled(function) => rescaled(function, state, with, on),
        };
        match when {
            Some(when) => on.choose(when, &new, state),
            None => new,
        }
    }

    /// The element of two parts. Unless it [is ordered](Monoid::is_ordered), their iterations may
    /// be interleaved.
    pub fn merge<A: Arithmetic>(self, a: &[A::Value], b: &[A::Value], on: &mut A) -> Vec<A::Value> {
        let stamps = [a[a.len() - 1], b[b.len() - 1]];
        let wins = match self {
            Self::Last => on.compute(Type::Bool, Op::Lt, &stamps),
            Self::Best(rank) => {
                let order = if rank.or_equal { stamps } else { [stamps[1], stamps[0]] };
                let wins_a_tie = on.compute(Type::Bool, Op::Lt, &order);
                let ties = on.compute(Type::Bool, Op::Eq, &[a[0], b[0]]);
                let is_better = Rank { or_equal: false, ..rank }.beats(b[0], a[0], on);
                on.apply(Op::Select, &[ties, wins_a_tie, is_better])
            }
            _ => return self.step(a, b, None, on),
        };
        on.choose(wins, b, a)
    }
}

fn affine<A: Arithmetic>(
    n: usize,
    state: &[A::Value],
    with: &[A::Value],
    on: &mut A,
) -> Vec<A::Value> {
    let ((matrix, values), (old_matrix, old)) =
        (with.split_at(n * n), state.split_at(state.len() - n));
    let mut dot = |row: usize, column: &dyn Fn(usize) -> A::Value, start: Option<A::Value>| {
        let products = (0..n).map(|k| [matrix[row * n + k], column(k)]);
        products.fold(start, |sum, factors| {
            let product = on.apply(Op::Mul, &factors);
            Some(sum.map_or(product, |sum| on.apply(Op::Add, &[product, sum])))
        })
    };
    let cells = 0..old_matrix.len();
    let mut new: Vec<_> =
        cells.filter_map(|at| dot(at / n, &|k| old_matrix[k * n + at % n], None)).collect();
    new.extend((0..n).filter_map(|row| dot(row, &|k| old[k], Some(values[row]))));
    new
}

/// It takes one exponential, since the greater top has the weight 1. A NaN or plus infinity in
/// either spoils the sums, as it does in `exp(x - top)`.
fn rescaled<A: Arithmetic>(
    function: Math,
    state: &[A::Value],
    with: &[A::Value],
    on: &mut A,
) -> Vec<A::Value> {
    let ty = A::type_of(state[0]);
    let [zero, one, bottom] = [0.0, 1.0, f64::NEG_INFINITY].map(|it| on.constant(number(ty, it)));
    let rises = on.compute(Type::Bool, Op::Lt, &[state[0], with[0]]);
    let tops = on.choose(rises, &[with[0], state[0]], &[state[0], with[0]]);
    let [nothing, gap] = [0, 1].map(|at| on.apply(Op::Sub, &[tops[at], tops[0]]));
    let weights = [on.apply(Op::Add, &[one, nothing]), on.apply(Op::Math(function), &[gap])];
    let [full, scaled] = [(0, one), (1, zero)].map(|(at, otherwise)| {
        let is_empty = on.compute(Type::Bool, Op::Eq, &[tops[at], bottom]);
        on.apply(Op::Select, &[is_empty, otherwise, weights[at]])
    });
    let weights = on.choose(rises, &[scaled, full], &[full, scaled]);
    let sums = state[1..].iter().zip(&with[1..]).map(|(&old, &term)| {
        let parts = [on.apply(Op::Mul, &[old, weights[0]]), on.apply(Op::Mul, &[term, weights[1]])];
        on.apply(Op::Add, &parts)
    });
    [tops[0]].into_iter().chain(sums).collect()
}

#[cfg(test)]
mod tests;
