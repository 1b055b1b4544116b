//! Makes floats of small integers without the card's conversion, which is eight times as slow as an
//! addition. The bits stay where they are in their word, under the exponent that makes them a count
//! of ones, and an addition takes that power of two away again. Nothing is rounded.

use nestrel_dsl::ir::*;

use super::{Emitter, Side, Ssa, op};

/// The bits of an `f32`'s fraction.
const FRACTION: u32 = 23;
/// The most bits of a field, and the greatest constant that is added to one.
const MAX_BITS: u32 = 16;
const MAX_BIAS: i128 = 1 << 15;

/// A value that is `bias` more than some bits of a word. The top one is inverted if `is_flipped`.
#[derive(Clone, Copy)]
pub struct Field {
    word: Ssa,
    shift: u32,
    bits: u32,
    bias: i128,
    is_flipped: bool,
}

impl Field {
    fn is_plain(&self) -> bool {
        self.bias == 0 && !self.is_flipped
    }

    fn without_low(self, bits: u32) -> Option<Self> {
        (self.is_plain() && bits < self.bits).then(|| Self {
            shift: self.shift + bits,
            bits: self.bits - bits,
            ..self
        })
    }

    fn only_low(self, bits: u32) -> Option<Self> {
        (self.is_plain() && bits > 0).then(|| Self { bits: self.bits.min(bits), ..self })
    }

    fn plus(self, more: i128) -> Option<Self> {
        let bias =
            self.bias.checked_add(more).filter(|it| it.unsigned_abs() <= MAX_BIAS as u128)?;
        Some(Self { bias, ..self })
    }

    fn fits(&self, ty: Type) -> bool {
        let (least, most) = match ty {
            Type::F32 => (-1 << MAX_BITS, 2 << MAX_BITS),
            Type::F16 | Type::BF16 => (-256, 256),
            _ => ty.range(),
        };
        least <= self.bias && self.bias + (1 << self.bits) - 1 <= most
    }
}

fn exponent(value: i128) -> Option<u32> {
    (value > 0 && value.count_ones() == 1).then(|| value.ilog2())
}

impl Emitter<'_> {
    /// Notes where each integer of a `loaded` vector lies.
    pub(super) fn note_fields(&mut self, vars: &[Var], loaded: Ssa, ty: &str) {
        let (element, bits) = (vars[0].ty, vars[0].ty.bits());
        let words = vars.len() as u32 * bits / 32;
        if self.side != Side::Gpu
            || !element.is_integer()
            || bits > 32
            || words == 0
            || vars.len() == 1
        {
            return;
        }
        let all = format!("vector<{words}xi32>");
        let vector =
            if bits == 32 { loaded } else { op!(self, "llvm.bitcast {loaded} : {ty} to {all}") };
        for (number, vars) in vars.chunks(32 / bits as usize).enumerate() {
            let word = op!(self, "vector.extract {vector}[{number}] : i32 from {all}");
            for (&var, shift) in vars.iter().zip((0..).step_by(bits as usize)) {
                let is_flipped = element.is_signed() && bits < 32;
                let bias = if is_flipped { element.range().0 } else { 0 };
                // The high bits of a negative word are no field.
                if !element.is_signed() || is_flipped {
                    self.fields.insert(var, Field { word, shift, bits, bias, is_flipped });
                }
            }
        }
    }

    /// The float that `value` gives `var`, if it is a field. Notes any other field too.
    pub(super) fn field(&mut self, var: Var, value: &Rvalue) -> Option<Ssa> {
        let of = |value: &Value| self.fields.get(&value.as_var()?).copied();
        let whole = |it: &Scalar| {
            Some(it.as_float())
                .filter(|it| it.fract() == 0.0 && it.abs() < 1e9)
                .map(|it| it as i128)
        };
        let is_float = var.ty == Type::F32;
        let field = match value {
            _ if self.fields.is_empty()
                || !is_float && !var.ty.is_integer() && !var.ty.is_half() =>
            {
                None
            }
            Rvalue::Index(index) => self.field_of(index),
            Rvalue::Op(op, operands) => match (op, &operands[..]) {
                (Op::Cast, [from]) => of(from),
                (Op::And, [Value::Const(mask), from] | [from, Value::Const(mask)]) => {
                    of(from)?.only_low(exponent(mask.as_int() + 1)?)
                }
                (Op::Shr, [from, Value::Const(by)]) => {
                    of(from)?.without_low(u32::try_from(by.as_int()).ok()?)
                }
                (Op::Add, [Value::Const(more), from] | [from, Value::Const(more)]) if is_float => {
                    of(from)?.plus(whole(more)?)
                }
                (Op::Sub, [from, Value::Const(less)]) if is_float => of(from)?.plus(-whole(less)?),
                _ => None,
            },
            _ => None,
        };
        let field = field.filter(|it| it.fits(var.ty) && (!is_float || it.bits <= MAX_BITS))?;
        self.fields.insert(var, field);
        is_float.then(|| self.float_of(field))
    }

    /// Reads `x / 2^a - 2^b * (x / 2^(a + b)) + c`, with or without its parts.
    fn field_of(&self, index: &Index) -> Option<Field> {
        let own = |term: &Term| match &term.atoms[..] {
            [Atom::Var(var)] => Some((*var, 0)),
            [Atom::Div(pair)] => Some((pair[0].as_var()?, exponent(pair[1].as_constant()?)?)),
            _ => None,
        };
        let lead = index.terms().iter().find(|it| it.coefficient == 1)?;
        let (var, shift) = own(lead)?;
        let mut field = self.fields.get(&var).copied()?;
        if shift > 0 {
            field = field.without_low(shift)?;
        }
        let mut others = index.terms().iter().filter(|&it| it != lead);
        if let Some(high) = others.next() {
            let bits = exponent(high.coefficient.checked_neg()?)?;
            (own(high)? == (var, shift + bits) && others.next().is_none()).then_some(())?;
            field = field.only_low(bits)?;
        }
        field.plus(index.constant_part())
    }

    fn float_of(&mut self, Field { mut word, mut shift, bits, bias, is_flipped }: Field) -> Ssa {
        if shift + bits > FRACTION {
            // Several fields share one shift.
            let down = (shift / 8 * 8).min(16).max(shift + bits - FRACTION);
            let by = self.constant(Scalar::int(Type::U32, down.into()));
            (word, shift) = (op!(self, "arith.shrui {word}, {by} : i32"), shift - down);
        }
        let (power, mask) = (FRACTION - shift, ((1u32 << bits) - 1) << shift);
        let top = (127 + power) << FRACTION | u32::from(is_flipped) << (shift + bits - 1);
        // Left to itself, `ptxas` takes two instructions for two constants.
        let code = format!("lop3.b32 $0, $1, {mask:#x}, {top:#x}, 0x6a;");
        let bits = op!(self, "llvm.inline_asm \"{code}\", \"=r,r\" {word} : (i32) -> i32");
        let (large, rest) = (op!(self, "arith.bitcast {bits} : i32 to f32"), bias - (1 << power));
        let rest = self.constant(Scalar::float(Type::F32, rest as f64));
        op!(self, "arith.addf {large}, {rest} : f32")
    }
}
