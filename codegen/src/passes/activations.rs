//! Makes one operation of `1 + tanh(x)`, the core of GELU. The sum loses the precision near zero
//! for which `tanh` alone needs a branch and a polynomial.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::pipeline::Context;
use crate::rewrite::with_body;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.target.gpu().is_none() {
        return Ok(());
    }
    let (one, mut arguments) = (Value::from(Scalar::float(Type::F32, 1.0)), FxHashMap::default());
    with_body(program, |program, body| {
        walk_mut(body, &mut |stmt| {
            let StmtKind::Let { var, value: Rvalue::Op(op, operands) } = &mut stmt.kind else {
                return;
            };
            match (*op, &operands[..]) {
                _ if program[stmt.at].floats.strict => {}
                (Op::Math(Math::Tanh), &[x]) => _ = arguments.insert(Value::from(*var), x),
                (Op::Add, &[a, b]) if a == one || b == one => {
                    if let Some(&x) = arguments.get(&a).or(arguments.get(&b)) {
                        (*op, *operands) = (Op::Math(Math::Tanh1p), vec![x]);
                    }
                }
                _ => {}
            }
        })
    });
    Ok(())
}
