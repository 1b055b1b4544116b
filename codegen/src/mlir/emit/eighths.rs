//! Conversions between `f32` and the floats of eight bits, which are held as integers. Only some cards
//! have instructions for them, and those treat infinity otherwise.

use nestrel_dsl::ir::*;

use super::{Emitter, Ssa, op};

impl Emitter<'_> {
    /// By way of the `f16` that has the same bits in its exponent and its fraction.
    pub(super) fn widen_eighth(&mut self, value: Ssa, from: Type) -> Ssa {
        let [seven, eight, fields, low] =
            [7, 8, 0xbf80, 0x7f].map(|it| self.constant(Scalar::int(Type::U16, it)));
        let wide = op!(self, "arith.extsi {value} : i8 to i16");
        let mut bits = op!(
            self,
            "arith.shli {wide}, {} : i16",
            if from == Type::E5M2 { eight } else { seven }
        );
        if from == Type::E4M3 {
            let (size, nan) = (
                op!(self, "arith.andi {wide}, {low} : i16"),
                self.constant(Scalar::int(Type::U16, 0x7e00)),
            );
            let is_nan = op!(self, "arith.cmpi eq, {size}, {low} : i16");
            bits = op!(self, "arith.andi {bits}, {fields} : i16");
            bits = op!(self, "arith.select {is_nan}, {nan}, {bits} : i16");
        }
        let half = op!(self, "arith.bitcast {bits} : i16 to f16");
        let single = self.cast(half, Type::F16, Type::F32);
        if from == Type::E5M2 {
            return single;
        }
        let scale = self.constant(Scalar::float(Type::F32, 256.0));
        op!(self, "arith.mulf {single}, {scale} : f32")
    }

    pub(super) fn round_to_eighth(&mut self, value: Ssa, to: Type) -> Ssa {
        let (fraction, bias) = if to == Type::E4M3 { (3, 7) } else { (2, 15) };
        let [most, infinite] = [f32::MAX.into(), f64::INFINITY].map(|it| Scalar::float(to, it));
        let (dropped, most) = (23 - fraction, Scalar::float(Type::F32, most.as_float()));
        // Adding this leaves a subnormal value, rounded, in the lowest bits.
        let magic = (127 + dropped + 1 - bias) << 23;
        let mut word = |value: i128| self.constant(Scalar::int(Type::U32, value));
        let [one, shift, size, limit, infinity] =
            [1, dropped, 0x7fff_ffff, most.bits.into(), 0x7f80_0000].map(&mut word);
        let [rebias, least_normal, base] =
            [(1 << (dropped - 1)) - 1 - ((127 - bias) << 23), (128 - bias) << 23, magic]
                .map(&mut word);
        let [top, sign, nan, endless] = [24, 0x80, 0x7f, infinite.bits.into()].map(&mut word);

        let bits = op!(self, "arith.bitcast {value} : f32 to i32");
        let size = op!(self, "arith.andi {bits}, {size} : i32");
        let held = op!(self, "arith.minui {size}, {limit} : i32");
        let kept = op!(self, "arith.shrui {held}, {shift} : i32");
        let odd = op!(self, "arith.andi {kept}, {one} : i32");
        let normal = op!(self, "arith.addi {held}, {rebias} : i32");
        let normal = op!(self, "arith.addi {normal}, {odd} : i32");
        let normal = op!(self, "arith.shrui {normal}, {shift} : i32");
        let [small, magic] = [held, base].map(|it| op!(self, "arith.bitcast {it} : i32 to f32"));
        let small = op!(self, "arith.addf {small}, {magic} : f32");
        let small = op!(self, "arith.bitcast {small} : f32 to i32");
        let small = op!(self, "arith.subi {small}, {base} : i32");
        let sign_bit = op!(self, "arith.shrui {bits}, {top} : i32");
        let sign_bit = op!(self, "arith.andi {sign_bit}, {sign} : i32");
        let unless = |this: &mut Self, relation: &str, bound: Ssa, then: Ssa, usual: Ssa| {
            let holds = op!(this, "arith.cmpi {relation}, {size}, {bound} : i32");
            op!(this, "arith.select {holds}, {then}, {usual} : i32")
        };
        let finite = unless(self, "ult", least_normal, small, normal);
        let number = unless(self, "eq", infinity, endless, finite);
        let signed = op!(self, "arith.ori {number}, {sign_bit} : i32");
        let result = unless(self, "ugt", infinity, nan, signed);
        op!(self, "arith.trunci {result} : i32 to i8")
    }
}
