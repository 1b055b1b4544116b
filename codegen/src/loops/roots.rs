//! Under `#[fast_math]`, divides by a square root with the instruction for its reciprocal.
//!
//! That takes a subnormal for zero, so the operand must be a sum with a constant that leaves none.
//!
//! ```text
//! a / (x + 0.01).sqrt()      =>      a * (x + 0.01).rsqrt()
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::Context;
use crate::edit::{Writer, with_body};

/// A sum with this much is zero or normal, also where its other term is a fused product.
const LEAST_TERM: f64 = 1e-20;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.target.gpu().is_some() {
        with_body(program, |program, body| Seen::default().block(body, program));
    }
    Ok(())
}

#[derive(Default)]
struct Seen {
    sums: FxHashSet<Value>,
    root_of: FxHashMap<Value, Value>,
}

impl Seen {
    fn block(&mut self, block: &mut Block, program: &mut Program) {
        let is_large =
            |term: &Value| term.as_const().is_some_and(|it| it.as_float().abs() >= LEAST_TERM);
        for mut stmt in std::mem::take(block) {
            stmt.blocks_mut().for_each(|inner| self.block(inner, program));
            let mode = program[stmt.at].floats;
            if let StmtKind::Let { var, value: Rvalue::Op(op, operands) } = &mut stmt.kind
                && var.ty == Type::F32
                && mode.fast_math
                && !mode.strict
            {
                match (*op, &operands[..]) {
                    (Op::Add, terms) if terms.iter().any(is_large) => {
                        self.sums.extend([Value::from(*var)])
                    }
                    (Op::Math(Math::Sqrt), &[sum]) if self.sums.contains(&sum) => {
                        self.root_of.extend([((*var).into(), sum)])
                    }
                    (Op::Div, &[above, below]) if let Some(&sum) = self.root_of.get(&below) => {
                        let inverse = Writer::new(program, block, stmt.at).op(
                            Type::F32,
                            Op::Math(Math::Rsqrt),
                            &[sum],
                        );
                        (*op, *operands) = (Op::Mul, vec![above, inverse]);
                    }
                    _ => {}
                }
            }
            block.push(stmt);
        }
    }
}
