//! What each operation computes: the definition shared by constant folding, the host interpreter
//! and the simulator, and which generated code must match.

use super::{Math, Op, Scalar, Type};

impl Op {
    /// Applies the operation to operands that it [accepts](Op::accepts).
    #[inline]
    pub fn eval(self, operands: &[Scalar], result: Type) -> Scalar {
        let a = operands[0];
        let b = operands.get(1).copied().unwrap_or(a);
        let c = operands.get(2).copied().unwrap_or(a);
        match (self, a.ty) {
            (Op::Select, _) => *if a.as_bool() { &b } else { &c },
            (Op::Cast, _) => cast(a, result),
            (Op::Bitcast, _) => Scalar { ty: result, bits: a.bits },
            (Op::Pair, _) => Scalar { ty: result, bits: a.bits | b.bits << 16 },
            (_, Type::F32) => single(self, [a, b, c].map(|x| f32::from_bits(x.bits as u32))),
            (_, Type::F64) => double(self, [a, b, c].map(|x| f64::from_bits(x.bits))),
            _ => Scalar::int(result, integer(self, a, b)),
        }
    }
}

fn cast(from: Scalar, to: Type) -> Scalar {
    match (from.ty.is_float(), to.is_float()) {
        _ if from.ty == to => from,
        (true, true) => Scalar::float(to, from.as_float()),
        (true, false) => {
            let (min, max) = to.range();
            Scalar::int(to, (from.as_float() as i128).clamp(min, max))
        }
        (false, true) if to == Type::F64 => Scalar::float(to, from.as_int() as f64),
        (false, true) => Scalar::float(to, (from.as_int() as f32).into()),
        (false, false) => Scalar::int(to, from.as_int()),
    }
}

#[inline]
fn integer(op: Op, left: Scalar, right: Scalar) -> i128 {
    let (a, b, width) = (left.as_int(), right.as_int(), left.ty.bits());
    let divisor = if b == 0 { 1 } else { b };
    match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a.wrapping_mul(b),
        Op::Div => a / divisor,
        Op::Rem => a % divisor,
        Op::Neg => -a,
        Op::Abs => a.abs(),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Not => !a,
        Op::Shl => a << (right.bits % u64::from(width)),
        Op::Shr => a >> (right.bits % u64::from(width)),
        Op::MulHigh => a.wrapping_mul(b) >> width,
        Op::CountOnes => left.bits.count_ones().into(),
        Op::LeadingZeros => (left.bits.leading_zeros() + width - 64).into(),
        Op::TrailingZeros => left.bits.trailing_zeros().min(width).into(),
        _ => unreachable!("the verifier rejects {op:?} on {}", left.ty),
    }
}

macro_rules! float_ops {
    ($name:ident, $float:ty, $ty:expr) => {
        #[inline]
        fn $name(op: Op, [a, b, c]: [$float; 3]) -> Scalar {
            let value = match op {
                Op::Eq => return Scalar::bool(a == b),
                Op::Ne => return Scalar::bool(a != b),
                Op::Lt => return Scalar::bool(a < b),
                Op::Le => return Scalar::bool(a <= b),
                Op::Add => a + b,
                Op::Sub => a - b,
                Op::Mul => a * b,
                Op::Div => a / b,
                Op::Rem => a % b,
                Op::Neg => -a,
                Op::Abs => a.abs(),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                Op::Minimum | Op::Maximum if a.is_nan() || b.is_nan() => a + b,
                Op::Minimum => std::cmp::min_by(a, b, <$float>::total_cmp),
                Op::Maximum => std::cmp::max_by(a, b, <$float>::total_cmp),
                Op::Fma => a.mul_add(b, c),
                Op::Math(Math::Copysign) => a.copysign(b),
                Op::Math(function) => math(function, a.into(), b.into()) as $float,
                _ => unreachable!("the verifier rejects {op:?} on floats"),
            };
            Scalar { ty: $ty, bits: value.to_bits().into() }
        }
    };
}

float_ops!(single, f32, Type::F32);
float_ops!(double, f64, Type::F64);

fn math(function: Math, a: f64, b: f64) -> f64 {
    match function {
        Math::Floor => a.floor(),
        Math::Ceil => a.ceil(),
        Math::Trunc => a.trunc(),
        Math::Round => a.round(),
        Math::RoundTiesEven => a.round_ties_even(),
        Math::Sqrt => a.sqrt(),
        Math::Rsqrt => a.sqrt().recip(),
        Math::Cbrt => a.cbrt(),
        Math::Exp => a.exp(),
        Math::Exp2 => a.exp2(),
        Math::ExpM1 => a.exp_m1(),
        Math::Ln => a.ln(),
        Math::Log2 => a.log2(),
        Math::Log10 => a.log10(),
        Math::Ln1p => a.ln_1p(),
        Math::Sin => a.sin(),
        Math::Cos => a.cos(),
        Math::Tan => a.tan(),
        Math::Asin => a.asin(),
        Math::Acos => a.acos(),
        Math::Atan => a.atan(),
        Math::Sinh => a.sinh(),
        Math::Cosh => a.cosh(),
        Math::Tanh => a.tanh(),
        Math::Recip1pExp2 => (1.0 + a.exp2()).recip(),
        Math::NormalExp2 if a < -126.0 => 0.0,
        Math::NormalExp2 => a.exp2(),
        Math::Asinh => libm::asinh(a),
        // libm gives numbers for some arguments below -1.
        Math::Acosh if a < 1.0 => f64::NAN,
        Math::Acosh => libm::acosh(a),
        Math::Atanh => libm::atanh(a),
        Math::Erf => libm::erf(a),
        Math::Atan2 => a.atan2(b),
        Math::Powf => a.powf(b),
        Math::Copysign => a.copysign(b),
    }
}
