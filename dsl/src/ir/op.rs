//! The operations on machine values. `eval.rs` defines what each computes.

use serde::{Deserialize, Serialize};

use super::Type;

/// A pure, total operation. Its result has the type of the variable that it defines.
///
/// Integers wrap. Operands have the result's type unless said otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero; a divisor of 0 acts as 1, and `MIN / -1` is `MIN`.
    Div,
    /// The remainder of `Div`, with the sign of the dividend.
    Rem,
    Neg,
    Abs,
    /// A NaN loses to a number, as in `f32::min`. Either zero may win a tie of `0.0` and `-0.0`.
    Min,
    Max,
    /// On floats only: a NaN wins, and `-0.0` is less than `0.0`, as in `arith.minimumf`.
    Minimum,
    Maximum,
    /// Comparisons take two operands of one type and give a `Bool`. Only `Ne` holds for a NaN.
    Eq,
    Ne,
    Lt,
    Le,
    /// Bitwise on integers and `Bool`.
    And,
    Or,
    Xor,
    Not,
    /// The distance is taken modulo the width. `Shr` extends the sign of a signed type.
    Shl,
    Shr,
    /// The upper half of the full product.
    MulHigh,
    CountOnes,
    LeadingZeros,
    TrailingZeros,
    /// `if a { b } else { c }` for a `Bool` `a`.
    Select,
    /// Rust's `as`, from any type to any but `Bool`. Half precision converts by way of `F32`.
    Cast,
    /// The same bits as another type of that width, not `Bool`.
    Bitcast,
    /// Two halves as a `U32`, the first in its low bits.
    Pair,
    /// `a * b + c` with one rounding.
    Fma,
    Math(Math),
}

/// A function on `F32` or `F64` that means what std's method of that name means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Math {
    Floor,
    Ceil,
    Trunc,
    Round,
    RoundTiesEven,
    Sqrt,
    Rsqrt,
    Cbrt,
    Exp,
    Exp2,
    ExpM1,
    Ln,
    Log2,
    Log10,
    Ln1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Atan2,
    Powf,
    Copysign,
    /// `1 / (1 + 2^x)`, with an error that is small beside one.
    Recip1pExp2,
    /// `2^x` within two units in the last place of an `F32`, and zero below `2^-126`.
    NormalExp2,
}

impl Op {
    pub fn arity(self) -> usize {
        use Op::*;
        match self {
            Select | Fma => 3,
            Math(self::Math::Atan2 | self::Math::Powf | self::Math::Copysign) => 2,
            Neg | Abs | Not | CountOnes | LeadingZeros | TrailingZeros | Cast | Bitcast
            | Math(_) => 1,
            _ => 2,
        }
    }

    /// Whether the operation may give a `result` from operands of these types.
    pub fn accepts(self, operands: &[Type], result: Type) -> bool {
        use Op::*;
        if operands.len() != self.arity() {
            return false;
        }
        let uniform = operands.iter().all(|&ty| ty == result);
        let real = result.is_float() && !result.is_narrow();
        match self {
            Add | Sub | Mul | Div | Rem | Neg | Abs | Min | Max => {
                uniform && (real || result.is_integer())
            }
            Eq | Ne | Lt | Le => {
                result == Type::Bool && operands[0] == operands[1] && !operands[0].is_narrow()
            }
            And | Or | Xor | Not => uniform && !result.is_float(),
            Shl | Shr | MulHigh | CountOnes | LeadingZeros | TrailingZeros => {
                uniform && result.is_integer()
            }
            Select => operands == [Type::Bool, result, result],
            Cast => result != Type::Bool,
            Bitcast => result != Type::Bool && operands[0].bits() == result.bits(),
            Pair => result == Type::U32 && operands[0] == operands[1] && operands[0].is_half(),
            Minimum | Maximum | Fma | Math(_) => uniform && real,
        }
    }
}
