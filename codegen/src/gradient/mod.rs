//! Reverse-mode differentiation of a program in order, before it is scheduled.
//!
//! The program runs as written, and *keeps* each loaded value that the way back needs and that may be
//! overwritten by then. The way back computes everything else again, and writes only gradients.

mod activity;
mod backward;
mod keeping;
mod rules;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result};

use self::activity::Activity;
use self::backward::Backward;
use self::keeping::Keeper;
use crate::edit::Writer;
use crate::prove::dead_code;

/// The type in which the gradient of a `ty` is summed.
fn carrier(ty: Type) -> Type {
    if ty.is_half() { Type::F32 } else { ty }
}

fn fill(array: ArrayId, value: f64, out: &mut Writer<'_>) {
    let Array { ty, shape, .. } = out.program[array].clone();
    let value = if ty.is_float() { Scalar::float(ty, value) } else { Scalar::zero(ty) };
    out.sweep(&shape, Vec::new(), &|out, index| out.store(Access { array, index }, value.into()));
}

fn convert(value: Value, ty: Type, out: &mut Writer<'_>) -> Value {
    if value.ty() == ty { value } else { out.op(ty, Op::Cast, &[value]) }
}

fn copy(from: ArrayId, to: ArrayId, out: &mut Writer<'_>) {
    let Array { ty, shape, .. } = out.program[to].clone();
    out.sweep(&shape, Vec::new(), &|out, index| {
        let value = out.load(Access { array: from, index: index.clone() });
        let value = convert(value, ty, out);
        out.store(Access { array: to, index }, value);
    });
}

/// Appends a parameter for the gradient of `param`.
fn parameter(param: &Param, role: &str, writable: bool, program: &mut Program) -> ArrayId {
    let (ty, shape, own) = match &param.kind {
        ParamKind::Scalar(var) => (var.ty, Vec::new(), Vec::new()),
        ParamKind::Array { array, shape, .. } => {
            (program[*array].ty, shape.clone(), program[*array].shape.clone())
        }
    };
    let name = format!("{role} {}", param.name);
    let array = Array { origin: Origin::Param, ..Array::temporary(&*name, ty, own, Space::Host) };
    let array = program.new_array(array);
    program
        .signature
        .params
        .push(Param { name: name.into(), kind: ParamKind::Array { array, shape, writable } });
    array
}

/// The parameters with these names, which must be floats.
fn named<'a>(source: &'a Program, names: &[&str]) -> Result<Vec<&'a Param>> {
    let refuse = |why: String| Error::new(ErrorKind::Compile, why).at(&source[SiteId::default()]);
    if names.is_empty() {
        return Err(refuse("a gradient needs the name of a parameter".into()));
    }
    let find = |(position, name): (usize, &&str)| {
        let param = source.signature.params.iter().find(|it| &*it.name == *name);
        let param = param.ok_or_else(|| {
            refuse(format!("there is no parameter `{name}` to take a gradient for"))
        })?;
        let ty = match param.kind {
            ParamKind::Scalar(var) => var.ty,
            ParamKind::Array { array, .. } => source[array].ty,
        };
        match (ty.is_float(), names[..position].contains(name)) {
            (false, _) => {
                Err(refuse(format!("`{name}` has no gradient, as it is not made of floats")))
            }
            (_, true) => Err(refuse(format!("the gradient for `{name}` is asked for twice"))),
            _ => Ok(param),
        }
    };
    names.iter().enumerate().map(find).collect()
}

/// The program that does what `source` does, and gives the gradients for the parameters `names`.
pub fn gradient(source: &Program, names: &[&str]) -> Result<Program> {
    let (named, mut program) = (named(source, names)?, source.clone());
    program.signature.name = format!("{}_gradient", source.signature.name).into();
    let mut forward = std::mem::take(&mut program.body);
    keeping::prepare(&mut forward, &mut program);
    let activity = Activity::of(&forward, &named, &program)?;

    let mut arriving = Vec::new();
    for param in &source.signature.params {
        if let ParamKind::Array { array, writable: true, .. } = param.kind
            && source[array].ty.is_float()
        {
            arriving.push((array, parameter(param, "the gradient at", false, &mut program)));
        }
    }
    let outputs = Vec::from_iter(
        named.iter().map(|it| parameter(it, "the gradient for", true, &mut program)),
    );

    let (mut keeper, mut back) = (Keeper::new(&forward, &program), Block::new());
    let mut backward = Backward::new(&activity, &mut keeper);
    let out = &mut Writer::new(&mut program, &mut back, SiteId::default());
    let outer =
        source.signature.arrays().map(|it| it.0).chain(source.signature.results.iter().copied());
    for array in outer.filter(|it| activity.arrays.contains(it)) {
        let is_own =
            |it: &&Param| matches!(it.kind, ParamKind::Array { array: own, .. } if own == array);
        let output = named
            .iter()
            .position(is_own)
            .map(|at| outputs[at])
            .filter(|_| !source[array].ty.is_half());
        let gradient = backward.home_of_array(array, output, out);
        match arriving.iter().find(|it| it.0 == array) {
            Some(&(_, from)) => copy(from, gradient, out),
            None => fill(gradient, f64::from(source[array].origin == Origin::Result), out),
        }
    }
    let sums = Vec::from_iter(named.iter().map(|param| match param.kind {
        ParamKind::Scalar(var) => backward.home_of_variable(var, out),
        ParamKind::Array { array, .. } => backward.gradient_of(array),
    }));
    backward.block(&forward, out);
    for (sum, output) in sums.into_iter().zip(outputs).filter(|(sum, output)| sum != output) {
        copy(sum, output, out);
    }
    dead_code::block(&mut back, &mut program);

    program.body = keeper.forward(&forward, &back, &mut program);
    program.body.extend(back);
    Ok(program)
}
