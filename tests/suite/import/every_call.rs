//! With `NESTREL_ROUND_TRIP` set, each kernel that any test calls makes the round trip too.
//!
//! The kernel, and what is imported from its affine stage, are both interpreted in order on copies
//! of the call's arguments. They must give the same bits, or both fault.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use nestrel::{Arg, Device, ErrorKind, Kernel, Result};
use nestrel_dsl::ir::{ParamKind, Program, Type};
use nestrel_dsl::reference::Elements;
use nestrel_runtime::glue::{self, Digest};

use super::reimported;

/// Written to standard error for each kernel that has made the trip.
pub const MARK: &str = "round trip:";
/// The interpreter is slow, so only the first calls of a kernel are repeated, and no large ones.
const CALLS: usize = 4;
const MOST_ELEMENTS: usize = 1 << 17;

/// The number of calls of each kernel so far, and what was imported.
type Seen = HashMap<Digest, (usize, Kernel)>;

pub fn compare_if_asked(kernel: &Kernel, program: &Program, device: &Device, args: &[Arg<'_>]) {
    if std::env::var_os("NESTREL_ROUND_TRIP").is_some() {
        // What the repeats print is no part of the test's output.
        glue::capture_output(|| compare(kernel, program, device, args));
    }
}

fn compare(kernel: &Kernel, program: &Program, device: &Device, args: &[Arg<'_>]) {
    static SEEN: LazyLock<Mutex<Seen>> = LazyLock::new(Mutex::default);
    let (name, digest) = (&program.signature.name, glue::key(program));
    let known = nestrel_runtime::lock(&SEEN).get(&digest).cloned();
    if !program.sites[0].file.ends_with(".rs") || known.as_ref().is_some_and(|seen| seen.0 >= CALLS)
    {
        return;
    }
    let copies = args.iter().map(|arg| glue::elements_of(arg, device, MOST_ELEMENTS));
    let Ok(copies) = copies.collect::<Result<Vec<_>>>() else { return };
    let types = program.signature.params.iter().map(|param| match param.kind {
        ParamKind::Scalar(var) => var.ty,
        ParamKind::Array { array, .. } => program[array].ty,
    });
    let expected = match outputs(kernel, program, &copies, |ty| ty) {
        // MLIR's types do not say which extents must be equal.
        Err(error) if error.kind() == ErrorKind::Shape => return,
        _ if !types.eq(copies.iter().map(|copy| copy.ty)) => return,
        outcome => outcome,
    };

    let import =
        || reimported(kernel).unwrap_or_else(|error| panic!("importing `{name}`: {error}"));
    let (calls, imported) = known.unwrap_or_else(|| (0, import()));
    nestrel_runtime::lock(&SEEN).insert(digest, (calls + 1, imported.clone()));
    match (outputs(&imported, program, &copies, signed), expected) {
        (Ok(found), Ok(expected)) => {
            let wrong = found.iter().zip(&expected).enumerate().find(|(_, (a, b))| a != b);
            assert_eq!((found.len(), wrong), (expected.len(), None), "`{name}`, imported again");
        }
        (Err(_), Err(_)) => {}
        (found, expected) => {
            panic!("`{name}` gives {:?} imported again, not {:?}", found.err(), expected.err())
        }
    }
    if calls == 0 {
        eprintln!("{MARK} {name}");
    }
}

/// MLIR's integers have no sign, and are imported as signed. Floats of 8 bits are emitted as their bytes.
fn signed(ty: Type) -> Type {
    match ty {
        Type::U8 | Type::E4M3 | Type::E5M2 => Type::I8,
        Type::U16 => Type::I16,
        Type::U32 => Type::I32,
        Type::U64 => Type::I64,
        ty => ty,
    }
}

/// The bits of every output of a call. All NaNs of more than 8 bits count as one.
fn outputs(
    kernel: &Kernel,
    program: &Program,
    copies: &[Elements],
    retype: fn(Type) -> Type,
) -> Result<Vec<u64>> {
    let mut copies = copies.to_vec();
    copies.iter_mut().for_each(|copy| copy.ty = retype(copy.ty));
    let outputs = crate::dynamic::outputs(program, &copies, |args| kernel.call_in_order(args))?;
    let values = outputs.iter().flat_map(|all| (0..all.len()).map(|at| all.value(at)));
    Ok(values
        .map(|it| {
            if it.ty.is_float() && !it.ty.is_eighth() && it.as_float().is_nan() {
                u64::MAX
            } else {
                it.bits
            }
        })
        .collect())
}
