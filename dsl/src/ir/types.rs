//! Scalar types, constants and variables.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::{e4m3, e5m2};

/// The type of a value or an element. `usize` is `U64` and `isize` is `I64`.
///
/// Floats of fewer than 32 bits are only loaded, stored, selected and cast; arithmetic on them is `F32`.
/// A `Bool` takes one byte in memory, holding 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Type {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    E4M3,
    E5M2,
}

impl Type {
    /// The unsigned integer of 1, 2, 4 or 8 bytes.
    pub const fn unsigned(bytes: usize) -> Self {
        [Self::U8, Self::U16, Self::U32, Self::U64][bytes.ilog2() as usize]
    }

    pub const fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 | Self::E4M3 | Self::E5M2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn bits(self) -> u32 {
        if self == Self::Bool { 1 } else { self.bytes() as u32 * 8 }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64 | Self::E4M3 | Self::E5M2)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether it is a float that is computed in `F32`.
    pub fn is_narrow(self) -> bool {
        self.is_float() && self.bytes() < 4
    }

    pub fn is_eighth(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// The least and greatest value of an integer type or `Bool`.
    pub fn range(self) -> (i128, i128) {
        let span = 1i128 << self.bits();
        if self.is_signed() { (-span / 2, span / 2 - 1) } else { (0, span - 1) }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A typed value, held as the bits that it has in memory, extended with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scalar {
    pub ty: Type,
    pub bits: u64,
}

impl Scalar {
    pub const FALSE: Self = Self::bool(false);
    pub const TRUE: Self = Self::bool(true);

    pub const fn zero(ty: Type) -> Self {
        Self { ty, bits: 0 }
    }

    pub const fn bool(value: bool) -> Self {
        Self { ty: Type::Bool, bits: value as u64 }
    }

    /// `value` wrapped to the integer type `ty`.
    #[inline]
    pub fn int(ty: Type, value: i128) -> Self {
        Self { ty, bits: value as u64 & (u64::MAX >> (64 - ty.bits())) }
    }

    /// `value` rounded to the float type `ty`. A narrow one is reached by way of `f32`.
    #[inline]
    pub fn float(ty: Type, value: f64) -> Self {
        let bits = match ty {
            Type::F16 => f16::from_f32(value as f32).to_bits().into(),
            Type::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            Type::E4M3 => e4m3::from_f64(value).to_bits().into(),
            Type::E5M2 => e5m2::from_f64(value).to_bits().into(),
            Type::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Self { ty, bits }
    }

    #[inline]
    pub fn as_bool(self) -> bool {
        self.bits != 0
    }

    /// The exact value of an integer or a `Bool`.
    #[inline]
    pub fn as_int(self) -> i128 {
        if self.ty.is_signed() {
            let unused = 64 - self.ty.bits();
            ((self.bits << unused) as i64 >> unused).into()
        } else {
            self.bits.into()
        }
    }

    /// The exact value of a float.
    #[inline]
    pub fn as_float(self) -> f64 {
        match self.ty {
            Type::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Type::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            Type::E4M3 => e4m3::from_bits(self.bits as u8).to_f64(),
            Type::E5M2 => e5m2::from_bits(self.bits as u8).to_f64(),
            Type::F32 => f32::from_bits(self.bits as u32).into(),
            _ => f64::from_bits(self.bits),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Type::Bool => write!(f, "{}", self.as_bool()),
            Type::F64 => write!(f, "{:?}", self.as_float()),
            ty if ty.is_float() => write!(f, "{:?}", self.as_float() as f32),
            _ => write!(f, "{}", self.as_int()),
        }
    }
}

/// An immutable variable. Ids are dense: each is below `Program::var_count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Var {
    pub id: u32,
    pub ty: Type,
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.id)
    }
}

/// An operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    Const(Scalar),
    Var(Var),
}

impl Value {
    pub const FALSE: Self = Self::Const(Scalar::FALSE);
    pub const TRUE: Self = Self::Const(Scalar::TRUE);

    pub fn ty(self) -> Type {
        match self {
            Self::Const(scalar) => scalar.ty,
            Self::Var(var) => var.ty,
        }
    }

    pub fn as_var(self) -> Option<Var> {
        match self {
            Self::Const(_) => None,
            Self::Var(var) => Some(var),
        }
    }

    pub fn as_const(self) -> Option<Scalar> {
        match self {
            Self::Const(scalar) => Some(scalar),
            Self::Var(_) => None,
        }
    }
}

impl From<Var> for Value {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        Self::Const(scalar)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(scalar) => scalar.fmt(f),
            Self::Var(var) => var.fmt(f),
        }
    }
}
