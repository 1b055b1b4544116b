//! Operations on machine values, each made to mean exactly what `Op::eval` says.

use nestrel_dsl::ir::*;

use super::integers::Width;
use super::{Emitter, Held, Side, Ssa, list, op};

const ZERO_IS_DEFINED: &str = " <{is_zero_poison = false}>";

/// The `math` operation of a function, its name in C, and whether it is exact and an instruction.
fn names(function: Math) -> (&'static str, &'static str, bool) {
    match function {
        Math::Floor => ("floor", "floor", true),
        Math::Ceil => ("ceil", "ceil", true),
        Math::Trunc => ("trunc", "trunc", true),
        Math::Round => ("round", "round", false),
        Math::RoundTiesEven => ("roundeven", "roundeven", true),
        Math::Sqrt => ("sqrt", "sqrt", true),
        Math::Copysign => ("copysign", "copysign", true),
        Math::Rsqrt => ("rsqrt", "", false),
        Math::Cbrt => ("cbrt", "cbrt", false),
        Math::Exp => ("exp", "exp", false),
        Math::Exp2 | Math::Recip1pExp2 | Math::NormalExp2 => ("exp2", "exp2", false),
        Math::ExpM1 => ("expm1", "expm1", false),
        Math::Ln => ("log", "log", false),
        Math::Log2 => ("log2", "log2", false),
        Math::Log10 => ("log10", "log10", false),
        Math::Ln1p => ("log1p", "log1p", false),
        Math::Sin => ("sin", "sin", false),
        Math::Cos => ("cos", "cos", false),
        Math::Tan => ("tan", "tan", false),
        Math::Asin => ("asin", "asin", false),
        Math::Acos => ("acos", "acos", false),
        Math::Atan => ("atan", "atan", false),
        Math::Sinh => ("sinh", "sinh", false),
        Math::Cosh => ("cosh", "cosh", false),
        Math::Tanh => ("tanh", "tanh", false),
        Math::Asinh => ("asinh", "asinh", false),
        Math::Acosh => ("acosh", "acosh", false),
        Math::Atanh => ("atanh", "atanh", false),
        Math::Erf => ("erf", "erf", false),
        Math::Atan2 => ("atan2", "atan2", false),
        Math::Powf => ("powf", "pow", false),
    }
}

impl Emitter<'_> {
    pub(super) fn bind(&mut self, var: Var, value: &Rvalue) {
        let held = match value {
            _ if let Some(float) = self.field(var, value) => Held::Machine(float),
            Rvalue::Op(op, operands) => Held::Machine(self.operation(*op, operands, var.ty)),
            Rvalue::NonNegative(index) => Held::Machine(self.test(index, "ge")),
            Rvalue::IsZero(index) => Held::Machine(self.test(index, "eq")),
            Rvalue::Index(index) => match self.facts.range(index) {
                range if range.fits(var.ty) && range.fits(Type::I64) => {
                    let width = self.width(range);
                    Held::Exact(self.index(index, width), width)
                }
                _ => Held::Machine(self.index(index, Width::Bits(var.ty.bits()))),
            },
        };
        self.vars.insert(var, held);
    }

    pub(super) fn operation(&mut self, op: Op, operands: &[Value], result: Type) -> Ssa {
        let from = operands[0].ty();
        let names: Vec<_> = operands.iter().map(|&operand| self.value(operand)).collect();
        let (source, target) = (self.type_name(from), self.type_name(result));
        match op {
            Op::Select => op!(self, "arith.select {} : {target}", list(names)),
            Op::Cast => self.cast(names[0], from, result),
            Op::Pair => {
                let pair = op!(self, "vector.from_elements {} : vector<2x{source}>", list(names));
                op!(self, "llvm.bitcast {pair} : vector<2x{source}> to i32")
            }
            Op::Bitcast if source == target => names[0],
            Op::Bitcast => op!(self, "arith.bitcast {} : {source} to {target}", names[0]),
            _ if from.is_float() => self.on_floats(op, &names, from),
            _ => self.on_integers(op, operands, &names),
        }
    }

    fn on_floats(&mut self, op: Op, operands: &[Ssa], ty: Type) -> Ssa {
        let (arguments, types) =
            (list(operands), list(operands.iter().map(|_| self.type_name(ty))));
        let (name, mode) = (self.type_name(ty), self.program[self.at].floats);
        let flags = match (mode.strict, mode.fast_math) {
            (true, _) => "",
            (_, true) => " fastmath<reassoc,nsz,arcp,contract,afn>",
            _ => " fastmath<contract>",
        };
        // Left to MLIR, even these would be calls into libdevice. Its lowering to NVVM refuses the
        // operations of the LLVM dialect for them, so they are called by name.
        let (operation, intrinsic) = match op {
            Op::Add => ("arith.addf".into(), None),
            Op::Sub => ("arith.subf".into(), None),
            Op::Mul => ("arith.mulf".into(), None),
            Op::Div => ("arith.divf".into(), None),
            // The stock pipeline makes `llvm.frem` of `arith.remf`, and then refuses that.
            Op::Rem if self.side == Side::Gpu => return self.call("__nv_fmod", operands, ty),
            Op::Rem => ("arith.remf".into(), None),
            Op::Neg => ("arith.negf".into(), None),
            Op::Abs => ("math.absf".into(), Some("fabs")),
            Op::Min => ("arith.minnumf".into(), Some("minnum")),
            Op::Max => ("arith.maxnumf".into(), Some("maxnum")),
            Op::Minimum => ("arith.minimumf".into(), None),
            Op::Maximum => ("arith.maximumf".into(), None),
            Op::Fma => ("math.fma".into(), Some("fma")),
            Op::Math(Math::Rsqrt)
                if self.side == Side::Gpu && ty == Type::F32 && mode.fast_math && !mode.strict =>
            {
                return self.special("rsqrt.approx.ftz.f", operands[0]);
            }
            Op::Math(Math::NormalExp2) if self.side == Side::Gpu && ty == Type::F32 => {
                return self.special("ex2.approx.ftz.f32", operands[0]);
            }
            Op::Math(Math::Recip1pExp2) => return self.recip_1p_exp2(operands[0], ty),
            Op::Math(function) => {
                let (operation, c_name, exact) = names(function);
                if self.side == Side::Cpu && !exact && !c_name.is_empty() {
                    // MLIR's own lowering of several of these loses accuracy near zero.
                    return self.call(c_name, operands, ty);
                }
                (format!("math.{operation}"), exact.then_some(operation))
            }
            _ => {
                let relation = [(Op::Eq, "oeq"), (Op::Ne, "une"), (Op::Lt, "olt")]
                    .into_iter()
                    .find(|&(known, _)| known == op);
                return op!(
                    self,
                    "arith.cmpf {}, {arguments} : {name}",
                    relation.map_or("ole", |(_, name)| name)
                );
            }
        };
        match intrinsic.filter(|_| self.side == Side::Gpu) {
            Some(intrinsic) => {
                let flags = if mode.fast_math && !mode.strict {
                    " {fastmathFlags = #llvm.fastmath<afn>}"
                } else {
                    ""
                };
                let callee = format!("\"llvm.{intrinsic}.{name}\"");
                op!(self, "llvm.call_intrinsic {callee}({arguments}){flags} : ({types}) -> {name}")
            }
            None => op!(self, "{operation} {arguments}{flags} : {name}"),
        }
    }

    /// One instruction of the card's special function unit.
    fn special(&mut self, name: &str, operand: Ssa) -> Ssa {
        op!(self, "llvm.call_intrinsic \"llvm.nvvm.{name}\"({operand}) : (f32) -> f32")
    }

    fn recip_1p_exp2(&mut self, x: Ssa, ty: Type) -> Ssa {
        let one = self.constant(Scalar::float(ty, 1.0));
        if self.side != Side::Gpu || ty != Type::F32 {
            let power = self.on_floats(Op::Math(Math::Exp2), &[x], ty);
            let sum = self.on_floats(Op::Add, &[one, power], ty);
            return self.on_floats(Op::Div, &[one, sum], ty);
        }
        let power = self.special("ex2.approx.ftz.f32", x);
        let sum = self.on_floats(Op::Add, &[one, power], ty);
        self.special("rcp.approx.ftz.f", sum)
    }

    /// Calls a function of C's library or of libdevice, by the name that it has for `f64`.
    fn call(&mut self, function: &str, operands: &[Ssa], ty: Type) -> Ssa {
        let callee = format!("@{function}{}", if ty == Type::F32 { "f" } else { "" });
        let name = self.type_name(ty);
        let signature = format!("({}) -> {name}", list(operands.iter().map(|_| name)));
        self.imports.insert(format!("llvm.func {callee}{signature}"));
        op!(self, "llvm.call {callee}({}) : {signature}", list(operands))
    }

    fn on_integers(&mut self, op: Op, operands: &[Value], names: &[Ssa]) -> Ssa {
        let ty = operands[0].ty();
        let (name, sign) = (self.type_name(ty), if ty.is_signed() { "s" } else { "u" });
        let (a, mut b) = (names[0], names[names.len() - 1]);
        let constant = |this: &mut Self, value| this.constant(Scalar::int(ty, value));
        let operation = match op {
            Op::Add => "arith.addi".into(),
            Op::Sub => "arith.subi".into(),
            Op::Mul => "arith.muli".into(),
            Op::And => "arith.andi".into(),
            Op::Or => "arith.ori".into(),
            Op::Xor => "arith.xori".into(),
            Op::Min => format!("arith.min{sign}i"),
            Op::Max => format!("arith.max{sign}i"),
            Op::Eq => "arith.cmpi eq,".into(),
            Op::Ne => "arith.cmpi ne,".into(),
            Op::Lt => format!("arith.cmpi {sign}lt,"),
            Op::Le => format!("arith.cmpi {sign}le,"),
            Op::Not => {
                b = constant(self, -1);
                "arith.xori".into()
            }
            Op::Shl | Op::Shr => {
                let mask = constant(self, (ty.bits() - 1).into());
                b = op!(self, "arith.andi {b}, {mask} : {name}");
                if op == Op::Shl { "arith.shli".into() } else { format!("arith.shr{sign}i") }
            }
            Op::Div | Op::Rem => {
                if self.facts.range(&operands[1].into()).min < 1 {
                    b = self.safe_divisor(a, b, ty);
                }
                format!("arith.{}{sign}i", if op == Op::Div { "div" } else { "rem" })
            }
            Op::Neg => {
                let zero = constant(self, 0);
                return op!(self, "arith.subi {zero}, {a} : {name}");
            }
            Op::MulHigh => {
                let low = self.fresh();
                let high = self.fresh();
                self.located(&format!(
                    "{low}, {high} = arith.mul{sign}i_extended {a}, {b} : {name}"
                ));
                return high;
            }
            Op::Abs if !ty.is_signed() => return a,
            Op::Abs => {
                let zero = constant(self, 0);
                b = op!(self, "arith.subi {zero}, {a} : {name}");
                "arith.maxsi".into()
            }
            Op::CountOnes => return self.count_bits("ctpop", "", a, name),
            Op::LeadingZeros => return self.count_bits("ctlz", ZERO_IS_DEFINED, a, name),
            Op::TrailingZeros => return self.count_bits("cttz", ZERO_IS_DEFINED, a, name),
            Op::Select
            | Op::Cast
            | Op::Bitcast
            | Op::Pair
            | Op::Fma
            | Op::Minimum
            | Op::Maximum
            | Op::Math(_) => unreachable!("the verifier rejects {op:?} on {ty}"),
        };
        op!(self, "{operation} {a}, {b} : {name}")
    }

    /// The lowering to NVVM leaves the `math` dialect's counts of bits as they are.
    fn count_bits(&mut self, count: &str, properties: &str, a: Ssa, ty: &str) -> Ssa {
        match self.side {
            Side::Gpu => op!(self, "\"llvm.intr.{count}\"({a}){properties} : ({ty}) -> {ty}"),
            _ => op!(self, "math.{count} {a} : {ty}"),
        }
    }

    /// `b`, or 1 where dividing `a` by it would be undefined.
    fn safe_divisor(&mut self, a: Ssa, b: Ssa, ty: Type) -> Ssa {
        let name = self.type_name(ty);
        let [zero, one, minus_one, least] =
            [0, 1, -1, ty.range().0].map(|value| self.constant(Scalar::int(ty, value)));
        let mut undefined = op!(self, "arith.cmpi eq, {b}, {zero} : {name}");
        if ty.is_signed() {
            let is_least = op!(self, "arith.cmpi eq, {a}, {least} : {name}");
            let negates = op!(self, "arith.cmpi eq, {b}, {minus_one} : {name}");
            let overflows = op!(self, "arith.andi {is_least}, {negates} : i1");
            undefined = op!(self, "arith.ori {undefined}, {overflows} : i1");
        }
        op!(self, "arith.select {undefined}, {one}, {b} : {name}")
    }

    pub(super) fn cast(&mut self, value: Ssa, from: Type, to: Type) -> Ssa {
        let (source, target) = (self.type_name(from), self.type_name(to));
        let sign = |ty: Type| if ty.is_signed() { "si" } else { "ui" };
        match (from, to) {
            _ if from == to => value,
            _ if (from.is_narrow() || to.is_narrow()) && from != Type::F32 && to != Type::F32 => {
                let single = self.cast(value, from, Type::F32);
                self.cast(single, Type::F32, to)
            }
            _ if from.is_eighth() => self.widen_eighth(value, from),
            _ if to.is_eighth() => self.round_to_eighth(value, to),
            (Type::BF16, _) | (_, Type::BF16) if self.side == Side::Cpu => {
                self.cast_bf16_by_bits(value, to)
            }
            _ if from.is_float() && to.is_float() => {
                op!(
                    self,
                    "arith.{} {value} : {source} to {target}",
                    if from.bits() < to.bits() { "extf" } else { "truncf" }
                )
            }
            _ if to.is_float() => {
                op!(self, "arith.{}tofp {value} : {source} to {target}", sign(from))
            }
            _ if from.is_float() => {
                // MLIR leaves what does not fit undefined, where Rust saturates and gives 0 for NaN.
                let mut result = op!(self, "arith.fpto{} {value} : {source} to {target}", sign(to));
                let (min, max) = to.range();
                for (relation, bound, saturated) in
                    [("ole", min, min), ("oge", max + 1, max), ("uno", 0, 0)]
                {
                    let (bound, saturated) = (
                        self.constant(Scalar::float(from, bound as f64)),
                        self.constant(Scalar::int(to, saturated)),
                    );
                    let outside = op!(self, "arith.cmpf {relation}, {value}, {bound} : {source}");
                    result = op!(self, "arith.select {outside}, {saturated}, {result} : {target}");
                }
                result
            }
            _ => self.resize(
                value,
                Width::Bits(from.bits()),
                Width::Bits(to.bits()),
                from.is_signed(),
            ),
        }
    }

    fn cast_bf16_by_bits(&mut self, value: Ssa, to: Type) -> Ssa {
        let [one, half_width, just_below_half, quiet] =
            [1, 16, 0x7fff, 0x40_0000].map(|n| self.integer(n, Width::Bits(32)));
        if to == Type::F32 {
            let wide = op!(self, "arith.extui {value} : i16 to i32");
            let bits = op!(self, "arith.shli {wide}, {half_width} : i32");
            return op!(self, "arith.bitcast {bits} : i32 to f32");
        }
        let bits = op!(self, "arith.bitcast {value} : f32 to i32");
        let kept = op!(self, "arith.shrui {bits}, {half_width} : i32");
        let odd = op!(self, "arith.andi {kept}, {one} : i32");
        let bias = op!(self, "arith.addi {odd}, {just_below_half} : i32");
        let rounded = op!(self, "arith.addi {bits}, {bias} : i32");
        let quieted = op!(self, "arith.ori {bits}, {quiet} : i32");
        let is_nan = op!(self, "arith.cmpf uno, {value}, {value} : f32");
        let chosen = op!(self, "arith.select {is_nan}, {quieted}, {rounded} : i32");
        let high = op!(self, "arith.shrui {chosen}, {half_width} : i32");
        op!(self, "arith.trunci {high} : i32 to i16")
    }
}
