//! Float operations of `arith` and `math`. Half precision is computed in `F32`, and rounded after
//! each operation.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::importer::Importer;
use super::tree::Operation;
use super::value::{Val, with_sign};

const OPERATIONS: &[(&str, Op)] = &[
    ("addf", Op::Add),
    ("subf", Op::Sub),
    ("mulf", Op::Mul),
    ("divf", Op::Div),
    ("remf", Op::Rem),
    ("negf", Op::Neg),
    ("absf", Op::Abs),
    ("minnumf", Op::Min),
    ("maxnumf", Op::Max),
    ("minimumf", Op::Minimum),
    ("maximumf", Op::Maximum),
    ("fma", Op::Fma),
];

const FUNCTIONS: &[(&str, Math)] = &[
    ("floor", Math::Floor),
    ("ceil", Math::Ceil),
    ("trunc", Math::Trunc),
    ("round", Math::Round),
    ("roundeven", Math::RoundTiesEven),
    ("round_even", Math::RoundTiesEven),
    ("sqrt", Math::Sqrt),
    ("rsqrt", Math::Rsqrt),
    ("cbrt", Math::Cbrt),
    ("exp", Math::Exp),
    ("exp2", Math::Exp2),
    ("expm1", Math::ExpM1),
    ("log", Math::Ln),
    ("log2", Math::Log2),
    ("log10", Math::Log10),
    ("log1p", Math::Ln1p),
    ("sin", Math::Sin),
    ("cos", Math::Cos),
    ("tan", Math::Tan),
    ("asin", Math::Asin),
    ("acos", Math::Acos),
    ("atan", Math::Atan),
    ("sinh", Math::Sinh),
    ("cosh", Math::Cosh),
    ("tanh", Math::Tanh),
    ("asinh", Math::Asinh),
    ("acosh", Math::Acosh),
    ("atanh", Math::Atanh),
    ("erf", Math::Erf),
    ("atan2", Math::Atan2),
    ("powf", Math::Powf),
    ("copysign", Math::Copysign),
];

/// The functions of C's library whose names differ from MLIR's.
const C_NAMES: &[(&str, &str)] = &[
    ("pow", "powf"),
    ("fabs", "absf"),
    ("fmod", "remf"),
    ("fmin", "minnumf"),
    ("fmax", "maxnumf"),
];

impl Importer<'_> {
    pub fn float(&mut self, op: &Operation, args: &[Val]) -> Result<Vec<Val>> {
        let name = op.mnemonic();
        if let Some(value) = self.float_function(name, args)? {
            return Ok(vec![value]);
        }
        let ty = self.result_type(op)?.machine().ok_or_else(|| op.unsupported())?;
        let value = match (name, &self.machines(args)?[..]) {
            ("cmpf", &[a, b]) => {
                self.compare_floats(op.int("predicate").ok_or_else(|| op.lacks("predicate"))?, a, b)
            }
            ("truncf", _) if op.int("roundingmode").is_some_and(|mode| mode != 0) => {
                return Err(op.unsupported_with("a rounding mode other than `to_nearest_even`"));
            }
            ("extf" | "truncf", &[a]) => self.rounded(a, ty),
            ("sitofp" | "uitofp", &[a]) => {
                let a = self.widened(a, name == "sitofp");
                // Whatever `F32` has to round is too large for `F16`.
                if ty == Type::BF16 && a.ty().bytes() >= 4 {
                    let exact = self.exact_enough(a);
                    self.rounded(exact, ty)
                } else {
                    self.cast(a, ty)
                }
            }
            ("fptosi" | "fptoui", &[a]) => {
                let whole =
                    with_sign(if ty == Type::Bool { Type::I8 } else { ty }, name == "fptosi");
                let whole = self.cast(a, whole);
                self.narrowed(whole, ty)
            }
            ("bitcast", &[a]) => self.op(ty, Op::Bitcast, &[a]),
            ("fpowi", &[a, power]) => {
                let whole = self.widened(power, true);
                let operands = [a, whole].map(|value| self.cast(value, Type::F64));
                let mut power = self.op(Type::F64, Op::Math(Math::Powf), &operands);
                if whole.ty().bytes() == 8 {
                    // A float of more than 53 bits is even, so the sign has to come from the integer.
                    let one = Scalar::int(whole.ty(), 1).into();
                    let bit = self.op(whole.ty(), Op::And, &[whole, one]);
                    let is_odd = self.logic(Op::Eq, &[bit, one]);
                    let signed =
                        self.op(Type::F64, Op::Math(Math::Copysign), &[power, operands[0]]);
                    power = self.op(Type::F64, Op::Select, &[is_odd, signed, power]);
                }
                self.rounded(power, ty)
            }
            ("clampf", &[a, least, most]) => {
                let capped = self.compute(Op::Minimum, &[a, most]);
                self.compute(Op::Maximum, &[capped, least])
            }
            ("sincos", &[a]) => {
                return Ok([Math::Sin, Math::Cos]
                    .map(|function| self.compute(Op::Math(function), &[a]).into())
                    .into());
            }
            ("isnan" | "isinf" | "isfinite" | "isnormal", &[a]) => self.classify(name, a),
            _ => return Err(op.unsupported()),
        };
        Ok(vec![value.into()])
    }

    /// Applies the operation of this name whose operands and result have one float type, if there is one.
    pub fn float_function(&mut self, name: &str, args: &[Val]) -> Result<Option<Val>> {
        let functions = FUNCTIONS.iter().map(|&(name, function)| (name, Op::Math(function)));
        let Some((_, op)) = OPERATIONS.iter().copied().chain(functions).find(|row| row.0 == name)
        else {
            return Ok(None);
        };
        let operands = self.machines(args)?;
        let fits = operands.len() == op.arity()
            && operands.iter().all(|value| value.ty().is_float() && value.ty() == operands[0].ty());
        Ok(fits.then(|| self.compute(op, &operands).into()))
    }

    /// Applies the function of C's `math.h` that has this name, if there is one.
    pub fn c_function(&mut self, name: &str, args: &[Val]) -> Result<Option<Val>> {
        let is_single = args.first().is_some_and(|arg| arg.bits() == 32);
        let Some(name) = (if is_single { name.strip_suffix('f') } else { Some(name) }) else {
            return Ok(None);
        };
        match C_NAMES.iter().find(|row| row.0 == name) {
            Some((_, name)) => self.float_function(name, args),
            None if FUNCTIONS.iter().any(|row| row.0 == name) => self.float_function(name, args),
            None => Ok(None),
        }
    }

    /// Applies `op` to floats of any one type.
    pub fn compute(&mut self, op: Op, operands: &[Value]) -> Value {
        let wide: Vec<_> = operands.iter().map(|&value| self.computable(value)).collect();
        let result = self.op(wide[0].ty(), op, &wide);
        self.cast(result, operands[0].ty())
    }

    pub fn computable(&mut self, value: Value) -> Value {
        if value.ty().is_half() { self.cast(value, Type::F32) } else { value }
    }

    /// Converts between float types with one rounding. On the way from `F64` to half precision,
    /// rounding to odd keeps the step through `F32` from counting as another.
    fn rounded(&mut self, value: Value, ty: Type) -> Value {
        if value.ty() != Type::F64 || !ty.is_half() {
            return self.cast(value, ty);
        }
        let near = self.cast(value, Type::F32);
        let back = self.cast(near, Type::F64);
        let sizes = [value, back].map(|value| self.op(Type::F64, Op::Abs, &[value]));
        let [overshot, inexact] = [Op::Lt, Op::Ne].map(|op| {
            let holds = self.logic(op, &sizes);
            self.cast(holds, Type::U32)
        });
        let bits = self.op(Type::U32, Op::Bitcast, &[near]);
        let truncated = self.op(Type::U32, Op::Sub, &[bits, overshot]);
        let odd = self.op(Type::U32, Op::Or, &[truncated, inexact]);
        let odd = self.op(Type::F32, Op::Bitcast, &[odd]);
        self.cast(odd, ty)
    }

    /// An integer as an `F64` that rounds to a narrower float as the integer itself does. Of one too
    /// long for that, the lowest bits count only for whether any is set.
    fn exact_enough(&mut self, whole: Value) -> Value {
        let (ty, near) = (whole.ty(), self.cast(whole, Type::F64));
        if ty.bytes() < 8 {
            return near;
        }
        let [low, high] = [0x7ff, !0x7ff].map(|bits| Value::from(Scalar::int(ty, bits)));
        let rest = self.op(ty, Op::And, &[whole, low]);
        let carry = self.op(ty, Op::Add, &[rest, low]);
        let sticky = self.op(ty, Op::Or, &[whole, carry]);
        let short = self.op(ty, Op::And, &[sticky, high]);
        let (short, size) = (self.cast(short, Type::F64), self.op(Type::F64, Op::Abs, &[near]));
        let fits = self.logic(Op::Lt, &[size, Scalar::float(Type::F64, 2f64.powi(53)).into()]);
        self.op(Type::F64, Op::Select, &[fits, near, short])
    }

    /// Predicates 1 to 7 are false for a NaN; each of 8 to 14 is the negation of one of them.
    fn compare_floats(&mut self, predicate: i128, a: Value, b: Value) -> Value {
        let (a, b) = (self.computable(a), self.computable(b));
        let mut both = |join, op, first: [Value; 2], second: [Value; 2]| {
            let parts = [first, second].map(|operands| self.logic(op, &operands));
            self.logic(join, &parts)
        };
        match predicate {
            0 => Value::FALSE,
            6 => both(Op::Or, Op::Lt, [a, b], [b, a]),
            7 => both(Op::And, Op::Eq, [a, a], [b, b]),
            1 => self.logic(Op::Eq, &[a, b]),
            2 => self.logic(Op::Lt, &[b, a]),
            3 => self.logic(Op::Le, &[b, a]),
            4 => self.logic(Op::Lt, &[a, b]),
            5 => self.logic(Op::Le, &[a, b]),
            13 => self.logic(Op::Ne, &[a, b]),
            8..=12 | 14 => {
                let opposite =
                    self.compare_floats(if predicate == 14 { 7 } else { 14 - predicate }, a, b);
                self.logic(Op::Not, &[opposite])
            }
            _ => Value::TRUE,
        }
    }

    fn classify(&mut self, class: &str, value: Value) -> Value {
        let least_normal = match value.ty() {
            Type::F16 => 2f64.powi(-14),
            Type::F64 => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        let value = self.computable(value);
        let size = self.op(value.ty(), Op::Abs, &[value]);
        let [infinity, least_normal] =
            [f64::INFINITY, least_normal].map(|bound| Scalar::float(value.ty(), bound).into());
        match class {
            "isnan" => self.logic(Op::Ne, &[value, value]),
            "isinf" => self.logic(Op::Eq, &[size, infinity]),
            "isfinite" => self.logic(Op::Lt, &[size, infinity]),
            _ => {
                let bounds = [
                    self.logic(Op::Le, &[least_normal, size]),
                    self.logic(Op::Lt, &[size, infinity]),
                ];
                self.logic(Op::And, &bounds)
            }
        }
    }

    /// `linalg.softmax` on memrefs, which upstream passes leave as it is.
    pub fn softmax(&mut self, op: &Operation, args: &[Val]) -> Result<()> {
        let ([from, to], Some(axis)) = (args, op.int("dimension")) else {
            return Err(op.unsupported());
        };
        let (axis, mut rows) = (axis as usize, self.sizes(from)?);
        let (length, ty) = ([rows.remove(axis)], self.element_type(from)?);
        if !ty.is_float() || ty != self.element_type(to)? {
            return Err(op.unsupported_with("anything but one float type"));
        }
        self.over(&rows, |this, row| {
            let at = |column: &[Index]| [&row[..axis], column, &row[axis..]].concat();
            let mut reduce = |start, op, term: &dyn Fn(&mut Self, Value) -> Value| {
                let total = this.variable("softmax", Scalar::float(ty, start).into());
                this.over(&length, |this, column| {
                    let element = this.load(from, &at(column))?;
                    let operands = [this.out().load(total.clone()), term(this, element)];
                    let next = this.compute(op, &operands);
                    this.out().store(total.clone(), next);
                    Ok(())
                })?;
                Result::<_>::Ok(this.out().load(total))
            };
            let largest = reduce(f64::NEG_INFINITY, Op::Max, &|_, element| element)?;
            let weight = |this: &mut Self, element| {
                let lowered = this.compute(Op::Sub, &[element, largest]);
                this.compute(Op::Math(Math::Exp), &[lowered])
            };
            let sum = reduce(0.0, Op::Add, &weight)?;
            this.over(&length, |this, column| {
                let weight = this.load(from, &at(column)).map(|element| weight(this, element))?;
                let share = this.compute(Op::Div, &[weight, sum]);
                this.store(to, &at(column), share)
            })
        })
    }
}
