//! Values that know how far the documented reordering of floats can move them.
//!
//! A value that additions and multiplications made is a polynomial of values that were made
//! otherwise. In any order, with or without fusing, it errs by at most one rounding for each
//! operation, relative to the same polynomial of absolute values; and not at all while that is a
//! small enough multiple of one power of two.

use crate::ir::{Arithmetic, FloatMode, Math, Op, Scalar, Type};

/// The error of an approximate function, in units of `EPSILON`, and under `#[fast_math]`.
const APPROXIMATE: f64 = 8.0;
const FAST: f64 = 1.0 / 1024.0;
/// The error of a product whose factors keep ten bits of fraction.
const TF32: f64 = 1.0 / 256.0;
/// The error of a sum of products of 8-bit floats, which keeps 13 bits over each 128 terms.
const EIGHTHS: f64 = 1.0 / 64.0;
/// The grain of zero, which every power of two divides.
const ANY_GRAIN: i32 = 1 << 20;

/// What running in order gives, and how far any right schedule can be from that.
#[derive(Clone, Copy, Debug)]
pub struct Bounded {
    pub value: Scalar,
    pub(super) doubt: Doubt,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Doubt {
    /// What the polynomial inherits from its inputs. It is infinite if nothing is known.
    pub slack: f64,
    /// The polynomial of the absolute values of the finite inputs.
    size: f64,
    /// The most that any part of it can be, and at least one.
    reach: f64,
    operations: f32,
    /// The exponent of a power of two that divides every term.
    grain: i32,
    role: Role,
    /// What rounded factors add to the slack, if the sum ends as a half.
    loose: f32,
}

/// What a value can be in a sum of products that ends as a half.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    None,
    Weight,
    Half(Type),
}

impl Doubt {
    pub const NONE: Self = Self {
        slack: 0.0,
        size: 0.0,
        reach: 1.0,
        operations: 0.0,
        grain: ANY_GRAIN,
        role: Role::None,
        loose: 0.0,
    };
}

/// `EPSILON`, the least normal value and the greatest value.
fn limits(ty: Type) -> [f64; 3] {
    match ty {
        Type::F16 => [1.0 / 1024.0, 1.0 / 16384.0, 65504.0],
        Type::E4M3 => [1.0 / 8.0, 1.0 / 64.0, 448.0],
        Type::E5M2 => [1.0 / 4.0, 1.0 / 16384.0, 57344.0],
        Type::BF16 => [1.0 / 128.0, f32::MIN_POSITIVE.into(), 3.38e38],
        Type::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
        _ => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
    }
}

fn grain_of(value: f64) -> i32 {
    if value == 0.0 || !value.is_finite() {
        return ANY_GRAIN;
    }
    let bits = value.to_bits();
    (bits >> 52 & 0x7ff) as i32 - 1075 + (bits | 1 << 52).trailing_zeros() as i32
}

impl From<Scalar> for Bounded {
    #[inline]
    fn from(value: Scalar) -> Self {
        if value.ty.is_float() {
            Self::within(value, 0.0)
        } else {
            Self { value, doubt: Doubt::NONE }
        }
    }
}

impl Bounded {
    pub(super) fn unknown(value: Scalar) -> Self {
        Self { value, doubt: Doubt { slack: f64::INFINITY, ..Doubt::NONE } }
    }

    fn within(value: Scalar, slack: f64) -> Self {
        let number = value.as_float();
        let size = if number.is_finite() { number.abs() } else { 0.0 };
        let doubt =
            Doubt { slack, size, reach: size.max(1.0), grain: grain_of(number), ..Doubt::NONE };
        let may_overflow = slack > 0.0 && size + slack >= limits(value.ty)[2];
        if may_overflow || slack.is_nan() { Self::unknown(value) } else { Self { value, doubt } }
    }

    /// As [`Bounded::within`], for a result that may have the other sign if it is zero.
    fn computed(value: Scalar, slack: f64) -> Self {
        let mut result = Self::within(value, slack);
        result.doubt.operations = f32::from(u8::from(value.as_float() == 0.0));
        result
    }

    /// Whether anything can be said of the value.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.doubt.slack.is_finite()
    }

    /// How far a right result can be from `value`.
    pub fn radius(&self) -> f64 {
        let Doubt { slack, size, reach, operations, grain, .. } = self.doubt;
        if operations == 0.0 || !self.is_known() {
            return slack;
        } else if !self.value.as_float().is_finite() {
            return 0.0;
        }
        let carried_in = if self.value.ty.is_narrow() { Type::F32 } else { self.value.ty };
        let ([epsilon, least, _], unit) = (limits(carried_in), libm::scalbn(1.0, grain));
        let is_exact = slack == 0.0 && size * epsilon < unit && unit >= least * reach;
        if is_exact {
            0.0
        } else {
            slack + f64::from(operations) * (epsilon * size + least * reach)
        }
    }

    /// Whether a right schedule can give `found`.
    pub fn admits(&self, found: Scalar) -> bool {
        if !self.is_known() || !found.ty.is_float() {
            return !self.is_known() || found == self.value;
        }
        let (expected, found) = (self.value.as_float(), found.as_float());
        expected == found
            || expected.is_nan() && found.is_nan()
            || (expected - found).abs() <= self.radius()
    }

    /// `self`, where a right schedule may have taken `other` in its place.
    pub(super) fn or(self, other: Self) -> Self {
        let is_float = self.value.ty.is_float();
        if !self.is_known() || !other.is_known() || !is_float && self.value != other.value {
            return Self::unknown(self.value);
        } else if !is_float {
            return self;
        }
        let gap = match self.value == other.value {
            true => 0.0,
            false => (self.value.as_float() - other.value.as_float()).abs(),
        };
        if gap.is_nan() && !(self.value.as_float().is_nan() && other.value.as_float().is_nan()) {
            return Self::unknown(self.value);
        }
        Self::computed(self.value, self.radius().max(gap + other.radius()))
    }

    /// Whether every bit is certain, which those of a NaN and the sign of a computed zero are not.
    fn has_fixed_bits(&self) -> bool {
        let number = self.value.as_float();
        self.radius() == 0.0 && !number.is_nan() && (number != 0.0 || self.doubt.operations == 0.0)
    }

    fn may_be_zero(&self) -> bool {
        let radius = self.radius();
        radius > 0.0 && radius >= self.value.as_float().abs()
    }

    /// The least and the greatest that the value can be.
    fn ends(&self) -> [Scalar; 2] {
        let (number, radius) = (self.value.as_float(), self.radius());
        // Rounding must not bring an end back to the middle.
        let step =
            if radius > 0.0 { radius + number.abs() * limits(self.value.ty)[0] } else { 0.0 };
        match step > 0.0 && number.is_finite() {
            true => [number - step, number + step].map(|end| Scalar::float(self.value.ty, end)),
            false => [self.value; 2],
        }
    }

    /// `op` of the first `op.arity()` of `operands`.
    #[inline]
    pub(super) fn apply(op: Op, operands: &[Self; 3], ty: Type, floats: FloatMode) -> Self {
        use Op::*;
        let is_linear = matches!(op, Add | Sub | Mul | Fma | Neg | Cast | Select);
        if is_linear || operands[..op.arity()].iter().all(|it| it.doubt.loose == 0.0) {
            return Self::apply_tightly(op, operands, ty, floats);
        }
        let [mut tight, loosened] = [false, true].map(|counts| {
            let settled = operands.map(|Self { value, doubt }| {
                let slack = doubt.slack + if counts { doubt.loose.into() } else { 0.0 };
                Self { value, doubt: Doubt { slack, loose: 0.0, ..doubt } }
            });
            Self::apply_tightly(op, &settled, ty, floats)
        });
        tight.doubt.loose = (loosened.radius() - tight.radius()).max(0.0) as f32;
        if ty.is_float() { tight } else { loosened }
    }

    #[inline]
    fn apply_tightly(op: Op, operands: &[Self; 3], ty: Type, floats: FloatMode) -> Self {
        let [a, b, c] = *operands;
        let value = op.eval(&[a.value, b.value, c.value], ty);
        if op == Op::Select {
            let (taken, other) = if a.value.as_bool() { (b, c) } else { (c, b) };
            return if a.is_known() { taken } else { taken.or(other) };
        } else if !operands[..op.arity()].iter().all(Self::is_known) {
            return Self::unknown(value);
        } else if !a.value.ty.is_float() {
            return value.into();
        }
        let is_rigid = floats.strict && operands[..op.arity()].iter().all(|it| it.radius() == 0.0);
        match op {
            Op::Add | Op::Sub | Op::Mul | Op::Fma if is_rigid => Self::computed(value, 0.0),
            Op::Add | Op::Sub => a.sum(b, value),
            Op::Mul => a.product(b, value, floats),
            Op::Fma => a.product(b, Op::Mul.eval(&[a.value, b.value], ty), floats).sum(c, value),
            Op::Neg => Self { value, ..a },
            Op::Abs => Self::within(value, a.radius()),
            Op::Eq | Op::Ne | Op::Lt | Op::Le if a.may_tie(&b) => Self::unknown(value),
            Op::Eq | Op::Ne | Op::Lt | Op::Le => value.into(),
            Op::Min | Op::Max | Op::Minimum | Op::Maximum => {
                let winner = if value == a.value { a } else { b };
                let radius =
                    if a.may_tie(&b) { a.radius().max(b.radius()) } else { winner.radius() };
                Self::computed(value, radius)
            }
            Op::Bitcast if a.has_fixed_bits() => value.into(),
            Op::Bitcast => Self::unknown(value),
            Op::Cast => {
                let mut cast = a.cast(value, is_rigid);
                if ty.is_narrow() {
                    cast.doubt.slack += f64::from(a.doubt.loose);
                    cast.doubt.loose = 0.0;
                } else if a.value.ty.is_narrow() {
                    cast.doubt.role = Role::Half(a.value.ty);
                }
                cast
            }
            _ => {
                let mut result = a.function(op, b, value, floats);
                match op {
                    Op::Math(Math::Exp | Math::Exp2) => result.doubt.role = Role::Weight,
                    Op::Div if a.doubt.role == Role::Weight => result.doubt.role = Role::Weight,
                    _ => {}
                }
                result
            }
        }
    }

    fn may_tie(&self, other: &Self) -> bool {
        let radius = self.radius() + other.radius();
        radius > 0.0 && (self.value.as_float() - other.value.as_float()).abs() <= radius
    }

    fn polynomial(value: Scalar, doubt: Doubt) -> Self {
        let fits = doubt.reach + doubt.slack < limits(value.ty)[2] / 2.0 && doubt.operations < 1e30;
        if fits { Self { value, doubt } } else { Self::unknown(value) }
    }

    fn sum(self, other: Self, value: Scalar) -> Self {
        if !self.is_known() {
            return Self::unknown(value);
        }
        let (a, b) = (self.doubt, other.doubt);
        let (size, operations) = (a.size + b.size, a.operations + b.operations + 1.0);
        let (reach, grain) = (size.max(a.reach).max(b.reach), a.grain.min(b.grain));
        let (slack, role, loose) = (a.slack + b.slack, Role::None, a.loose + b.loose);
        Self::polynomial(value, Doubt { slack, size, reach, operations, grain, role, loose })
    }

    fn product(self, other: Self, value: Scalar, floats: FloatMode) -> Self {
        let is_infinite = |factor: &Self| factor.value.as_float().is_infinite();
        if is_infinite(&self) && other.may_be_zero() || is_infinite(&other) && self.may_be_zero() {
            return Self::unknown(value);
        }
        let (a, b) = (self.doubt, other.doubt);
        let (size, operations) = (a.size * b.size, a.operations + b.operations + 1.0);
        let mut slack = a.slack * (b.size + b.slack) + b.slack * a.size;
        let is_short = |it: Doubt| it.slack == 0.0 && it.size < libm::scalbn(1024.0, it.grain);
        if floats.tf32 && value.ty == Type::F32 && !(is_short(a) && is_short(b)) {
            slack += TF32 * size;
        }
        let grain = if size == 0.0 && (a.size == 0.0 || b.size == 0.0) {
            ANY_GRAIN
        } else {
            (a.grain + b.grain).clamp(-ANY_GRAIN, ANY_GRAIN)
        };
        let (mut role, mut loose) =
            (Role::None, f64::from(a.loose) * b.size + f64::from(b.loose) * a.size);
        match (a.role, b.role) {
            _ if floats.strict => {}
            (Role::Half(one), Role::Half(other)) if one.is_eighth() && other.is_eighth() => {
                match floats.fast_math || floats.tf32 {
                    true => slack += EIGHTHS * size,
                    false => loose += EIGHTHS * size,
                }
            }
            // The product is exact, but a third factor may be joined with either.
            (Role::Half(one), Role::Half(other)) if one == other => role = a.role,
            (Role::Half(ty), _) | (_, Role::Half(ty)) if ty.is_half() => {
                let [half, other] = if a.role == Role::Half(ty) { [a, b] } else { [b, a] };
                loose += limits(ty)[0] * (other.size + limits(ty)[1]) * half.size
            }
            (Role::Weight, _) | (_, Role::Weight) => role = Role::Weight,
            _ => {}
        }
        let (reach, loose) = (a.reach * b.reach, loose.min(f32::MAX.into()) as f32);
        Self::polynomial(value, Doubt { slack, size, reach, operations, grain, role, loose })
    }

    fn cast(self, value: Scalar, is_rigid: bool) -> Self {
        let (from, to, radius) = (self.value.ty, value.ty, self.radius());
        if !to.is_float() {
            let agree = self.ends().iter().all(|&end| Op::Cast.eval(&[end], to) == value);
            return if agree { value.into() } else { Self::unknown(value) };
        } else if radius == 0.0 && self.doubt.operations == 0.0 {
            return value.into();
        } else if from == to || from.is_narrow() && to == Type::F32 {
            return Self { value, ..self };
        }
        let ([epsilon, least, most], number) = (limits(to), self.value.as_float());
        let rounding = 2.0 * epsilon * (number.abs() + radius).max(least);
        if !to.is_narrow() || from != Type::F32 || is_rigid || !number.is_finite() {
            return Self::computed(value, if radius > 0.0 { radius + rounding } else { 0.0 });
        } else if number.abs() + radius + rounding > most {
            return Self::unknown(value);
        }
        // A sum into an element of half precision may stay in `f32` until its loop ends.
        let is_exact = radius == 0.0 && value.as_float() == number;
        let slack = self.doubt.slack + if is_exact { 0.0 } else { rounding };
        Self { value, doubt: Doubt { slack, ..self.doubt } }
    }

    /// A division or a function, which between the ends of its operands goes no further than there.
    fn function(self, op: Op, other: Self, value: Scalar, floats: FloatMode) -> Self {
        use Math::*;
        let other = if op.arity() == 2 { other } else { self };
        let (radius, number) = (self.radius() + other.radius(), value.as_float());
        let has_doubtful_sign =
            |it: &Self| it.may_be_zero() || !it.has_fixed_bits() && it.radius() == 0.0;
        let is_erratic = match op {
            Op::Rem | Op::Math(Tan) => radius > 0.0,
            Op::Div => has_doubtful_sign(&other) && !other.value.as_float().is_nan(),
            Op::Math(Copysign) => has_doubtful_sign(&other),
            Op::Math(Rsqrt | Powf | Atan2) => has_doubtful_sign(&self) || has_doubtful_sign(&other),
            _ => false,
        };
        let mut spread = if matches!(op, Op::Math(Sin | Cos)) { self.radius() } else { 0.0 };
        for (a, b) in self.ends().into_iter().flat_map(|a| other.ends().map(|b| (a, b))) {
            let end = if radius > 0.0 { op.eval(&[a, b], value.ty).as_float() } else { number };
            if end != number && !(end.is_nan() && number.is_nan()) {
                let gap = (end - number).abs();
                spread = spread.max(if gap.is_nan() { f64::INFINITY } else { gap });
            }
        }
        let ([epsilon, least, most], is_fast) =
            (limits(value.ty), floats.fast_math && !floats.strict);
        let is_extreme = |it: &Self| {
            let size = it.value.as_float().abs();
            size != 0.0 && size < least || size.is_finite() && size > most / 8.0
        };
        let error = match op {
            Op::Math(Floor | Ceil | Trunc | Round | RoundTiesEven | Copysign) | Op::Rem => 0.0,
            _ if is_fast && (is_extreme(&self) || is_extreme(&other)) => f64::INFINITY,
            _ if !number.is_finite() => 0.0,
            Op::Div | Op::Math(Sqrt | Rsqrt) if is_fast => FAST * number.abs() + least,
            _ if is_fast => FAST * (1.0 + number.abs()) * (1.0 + self.doubt.size),
            // A recurrence that divides a sum may divide each of its terms.
            Op::Div if self.doubt.operations > 0.0 && !floats.strict => {
                APPROXIMATE
                    * epsilon
                    * (self.doubt.size / other.value.as_float().abs()).max(number.abs())
                    + least
            }
            Op::Div | Op::Math(Sqrt) if radius == 0.0 => 0.0,
            _ => APPROXIMATE * epsilon * number.abs() + least,
        };
        if is_erratic { Self::unknown(value) } else { Self::computed(value, spread + error) }
    }
}

impl Arithmetic for FloatMode {
    type Value = Bounded;

    fn type_of(value: Bounded) -> Type {
        value.value.ty
    }

    fn constant(&mut self, value: Scalar) -> Bounded {
        value.into()
    }

    fn compute(&mut self, ty: Type, op: Op, operands: &[Bounded]) -> Bounded {
        Bounded::apply(op, &[0, 1, 2].map(|at| operands[at.min(operands.len() - 1)]), ty, *self)
    }
}
