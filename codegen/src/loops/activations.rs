//! Computes `1 + tanh(x)`, the core of GELU, as `2 / (1 + exp(-2x))`. The sum loses the precision
//! near zero for which `tanh` alone needs a branch and a polynomial.
//!
//! ```text
//! 0.5 * x * (1.0 + (c * y).tanh())      =>      x * (1 / (1 + 2^(-2c * log2(e) * y)))
//! ```

use std::f64::consts::LOG2_E;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::edit::{Writer, with_body};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.target.gpu().is_some() {
        with_body(program, |program, body| Seen::default().block(body, program));
    }
    Ok(())
}

/// How the values so far were computed.
#[derive(Default)]
struct Seen {
    tanh_of: FxHashMap<Value, Value>,
    multiples: FxHashMap<Value, (f64, Value)>,
    /// Half of each `1 + tanh`.
    halves: FxHashMap<Value, Value>,
}

fn constant(value: f64) -> Value {
    Scalar::float(Type::F32, value).into()
}

impl Seen {
    fn block(&mut self, block: &mut Block, program: &mut Program) {
        for mut stmt in std::mem::take(block) {
            stmt.blocks_mut().for_each(|inner| self.block(inner, program));
            if let StmtKind::Let { var, value: Rvalue::Op(op, operands) } = &mut stmt.kind
                && var.ty == Type::F32
                && !program[stmt.at].floats.strict
            {
                let mut out = Writer::new(program, block, stmt.at);
                if let Some(factors) = self.as_product((*var).into(), *op, operands, &mut out) {
                    (*op, *operands) = (Op::Mul, factors.to_vec());
                }
            }
            block.push(stmt);
        }
    }

    /// Two factors that give `result` more quickly than `op` does.
    fn as_product(
        &mut self,
        result: Value,
        op: Op,
        operands: &[Value],
        out: &mut Writer<'_>,
    ) -> Option<[Value; 2]> {
        if op == Op::Math(Math::Tanh) {
            self.tanh_of.insert(result, operands[0]);
        }
        let &[a, b] = operands else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(a, b)| match op {
            Op::Add if a == constant(1.0) => {
                let half = self.logistic(*self.tanh_of.get(&b)?, out);
                self.halves.insert(result, half);
                Some([constant(2.0), half])
            }
            Op::Mul => {
                self.multiples.extend(a.as_const().map(|scale| (result, (scale.as_float(), b))));
                let (scale, rest) = self.as_multiple(a);
                self.halves.get(&b).filter(|_| scale == 0.5).map(|&half| [rest, half])
            }
            _ => None,
        })
    }

    fn as_multiple(&self, value: Value) -> (f64, Value) {
        match value.as_const() {
            Some(scale) => (scale.as_float(), constant(1.0)),
            None => self.multiples.get(&value).copied().unwrap_or((1.0, value)),
        }
    }

    /// `1 / (1 + exp(-2x))`.
    fn logistic(&self, x: Value, out: &mut Writer<'_>) -> Value {
        const RATE: f64 = -2.0 * LOG2_E;
        let joins = |(scale, _): &(f64, Value)| ((RATE * scale) as f32).is_normal();
        let (scale, rest) = Some(self.as_multiple(x)).filter(joins).unwrap_or((1.0, x));
        let exponent = out.op(Type::F32, Op::Mul, &[constant(RATE * scale), rest]);
        out.op(Type::F32, Op::Math(Math::Recip1pExp2), &[exponent])
    }
}
