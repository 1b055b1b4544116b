//! Gives a program other element types.

use nestrel_dsl::ir::Type::*;
use nestrel_dsl::ir::*;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};

const ALL: [Type; 13] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];
const COMPUTED: [Type; 14] = [I8, I16, I32, I32, I64, U8, U16, U32, U64, F32, F32, F32, F64, F64];

fn convert(value: Scalar, to: Type) -> Scalar {
    match value.ty.is_float() && !to.is_float() && value.as_float().is_finite() {
        // A weight of 0.2 is not to become zero.
        true => Scalar::int(to, (value.as_float().abs().ceil().copysign(value.as_float())) as i128),
        false => Op::Cast.eval(&[value], to),
    }
}

/// Computes in another type whatever is computed in the type of one argument. Floats that become
/// integers give exact results in any order, whatever the kernel does with them.
pub fn computation(program: &mut Program, random: &mut SmallRng) -> String {
    let types = program.signature.arrays().map(|(array, _)| program[array].ty);
    let from = types.filter(|ty| matches!(ty, I32 | F32 | F64)).choose(random);
    let (Some(from), Some(&to)) = (from, COMPUTED.choose(random)) else { return String::new() };
    replace(program, from, to)
}

/// Computes in `to` whatever is computed in `from`, where that can be done.
pub fn replace(program: &mut Program, from: Type, to: Type) -> String {
    let var = |var: &mut Var| var.ty = if var.ty == from { to } else { var.ty };
    // Such a parameter would be a size of its own.
    let has_scalar = program.signature.vars().any(|var| var.ty == from);
    let mut is_in_an_index = false;
    walk(&program.body, &mut |stmt| {
        is_in_an_index |=
            matches!(&stmt.kind, StmtKind::Let { var, value: Rvalue::Index(_) } if var.ty == from);
        stmt.parts(|part| {
            is_in_an_index |=
                matches!(part, Part::Index(index) if index.any_var(&|var| var.ty == from))
        })
    });
    if is_in_an_index || has_scalar && matches!(to, I64 | U64) {
        return String::new();
    }
    for array in program.arrays.iter_mut().filter(|array| array.ty == from) {
        if let Origin::Table(bytes) = &mut array.origin {
            let old = nestrel_dsl::reference::Elements::new(from, Vec::new(), bytes.to_vec());
            let new = (0..old.len()).map(|at| convert(old.value(at), to).bits.to_le_bytes());
            *bytes = new.flat_map(|bytes| bytes.into_iter().take(to.bytes())).collect();
        }
        array.ty = to;
    }
    for param in &mut program.signature.params {
        if let ParamKind::Scalar(own) = &mut param.kind {
            var(own);
        }
    }
    walk_mut(&mut program.body, &mut |stmt| {
        stmt.parts_mut(|part| match part {
            PartMut::Defines(own) | PartMut::Value(Value::Var(own)) => var(own),
            PartMut::Value(Value::Const(value)) if value.ty == from => *value = convert(*value, to),
            _ => {}
        });
        if let StmtKind::Let { var, value: Rvalue::Op(op, operands) } = &mut stmt.kind
            && !op.accepts(&Vec::from_iter(operands.iter().map(|it| it.ty())), var.ty)
        {
            operands.truncate(2);
            *op = match operands.len() {
                1 if *op == Op::Bitcast => Op::Cast,
                1 => Op::Neg,
                _ => Op::Add,
            };
        }
    });
    format!(", in {to} for {from}")
}

/// Keeps some arguments in another type, to and from which each access converts.
pub fn storage(program: &mut Program, random: &mut SmallRng) -> String {
    let arrays: Vec<_> = program.signature.arrays().map(|(array, _)| array).collect();
    let (mut story, common) = (String::new(), ALL.choose(random).filter(|_| random.random()));
    for array in arrays {
        let Some(&ty) =
            common.or(ALL.choose(random)).filter(|_| common.is_some() || random.random())
        else {
            continue;
        };
        // A store may go by way of the bits of a float, of which it keeps the lowest.
        let bits = [(F16, U16), (BF16, I16), (F32, U32), (F64, U64)].choose(random);
        let bits = bits.copied().filter(|_| ty.is_integer() && random.random());
        story += &format!(
            ", `{}` of {ty}{}",
            program[array].name,
            if bits.is_some() { " by its bits" } else { "" }
        );
        program[array].ty = ty;
        let mut body = std::mem::take(&mut program.body);
        convert_accesses(&mut body, array, bits, program);
        program.body = body;
    }
    story
}

fn cast(value: Value, ty: Type) -> Rvalue {
    match ty {
        Bool if value.ty() != Bool => {
            Rvalue::Op(Op::Lt, vec![Scalar::zero(value.ty()).into(), value])
        }
        Bool => Rvalue::Op(Op::Or, vec![value, value]),
        _ => Rvalue::Op(Op::Cast, vec![value]),
    }
}

fn convert_accesses(
    block: &mut Block,
    array: ArrayId,
    bits: Option<(Type, Type)>,
    program: &mut Program,
) {
    let ty = program[array].ty;
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| convert_accesses(inner, array, bits, program));
        let at = stmt.at;
        match &mut stmt.kind {
            StmtKind::Load { var, from, .. } if from.array == array => {
                let (loaded, wanted) = (program.new_var(ty), *var);
                *var = loaded;
                block.extend([
                    stmt,
                    StmtKind::Let { var: wanted, value: cast(loaded.into(), wanted.ty) }.at(at),
                ]);
                continue;
            }
            StmtKind::Store { to, value } if to.array == array => {
                let mut define = |ty, value| {
                    let var = program.new_var(ty);
                    block.push(StmtKind::Let { var, value }.at(at));
                    Value::from(var)
                };
                if let Some((float, whole)) = bits {
                    let rounded = define(float, cast(*value, float));
                    *value = define(whole, Rvalue::Op(Op::Bitcast, vec![rounded]));
                }
                *value = define(ty, cast(*value, ty));
            }
            _ => {}
        }
        block.push(stmt);
    }
}
