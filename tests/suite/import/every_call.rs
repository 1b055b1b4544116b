//! With `NESTREL_ROUND_TRIP` set, each kernel that any test calls makes the round trip too.
//!
//! The kernel, and what is imported from its affine stage, are both interpreted in order on copies
//! of the call's arguments. They must give the same bits, or both fault.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use nestrel::ndarray::ArrayD;
use nestrel::{Arg, Device, Element, ErrorKind, Kernel, Result, bf16, f16};
use nestrel_dsl::ir::{ParamKind, Program, Scalar, Type};
use nestrel_runtime::glue::{self, Copied, Digest};

use super::reimported;

/// Written to standard error for each kernel that has made the trip.
pub const MARK: &str = "round trip:";
/// The interpreter is slow, so only the first calls of a kernel are repeated, and no large ones.
const CALLS: usize = 4;
const MOST_BYTES: usize = 1 << 19;

/// The number of calls of each kernel so far, and what was imported.
type Seen = HashMap<Digest, (usize, Kernel)>;

pub fn watch_if_asked() {
    if std::env::var_os("NESTREL_ROUND_TRIP").is_some() {
        Kernel::watch_calls(compare);
    }
}

fn compare(kernel: &Kernel, program: &Program, device: &Device, args: &[Arg<'_>]) {
    static SEEN: LazyLock<Mutex<Seen>> = LazyLock::new(Mutex::default);
    let (name, digest) = (&program.signature.name, glue::digest(program));
    let known = nestrel_runtime::lock(&SEEN).get(&digest).cloned();
    if !program.sites[0].file.ends_with(".rs") || known.as_ref().is_some_and(|seen| seen.0 >= CALLS)
    {
        return;
    }
    let copies = args.iter().map(|arg| Copied::of(arg, device, MOST_BYTES));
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

/// MLIR's integers have no sign, and are imported as signed.
fn signed(ty: Type) -> Type {
    match ty {
        Type::U8 => Type::I8,
        Type::U16 => Type::I16,
        Type::U32 => Type::I32,
        Type::U64 => Type::I64,
        ty => ty,
    }
}

/// Calls `$function::<T>` for the Rust type of `$ty`.
macro_rules! typed {
    ($ty:expr, $function:ident $args:tt) => {
        typed!($ty, $function $args; Bool bool, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16,
            U32 u32, U64 u64, F16 f16, BF16 bf16, F32 f32, F64 f64)
    };
    ($ty:expr, $function:ident $args:tt; $($name:ident $rust:ty),+) => {
        match $ty { $(Type::$name => $function::<$rust> $args,)+ }
    };
}

/// The bits of every element of the arguments after a call, and of the results.
fn outputs(
    kernel: &Kernel,
    program: &Program,
    copies: &[Copied],
    retype: fn(Type) -> Type,
) -> Result<Vec<u64>> {
    fn own<T: Element>(copy: &Copied) -> Box<dyn Owned> {
        let element = |bytes: &[u8]| {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            T::from_scalar(Scalar { ty: T::TYPE, bits })
        };
        let elements = copy.bytes.chunks(copy.ty.bytes()).map(element).collect();
        let shape = copy.shape.clone().unwrap_or_default();
        Box::new(ArrayD::from_shape_vec(shape, elements).unwrap_or_default())
    }
    fn result<T: Element>(results: &nestrel::Results, position: usize) -> Result<Vec<u64>> {
        Ok(results.array::<T>(position)?.bits())
    }

    let mut owned: Vec<_> = copies.iter().map(|copy| typed!(retype(copy.ty), own(copy))).collect();
    let args = owned.iter_mut().zip(copies).map(|(own, copy)| own.arg(copy.shape.is_some()));
    let results = kernel.call_in_order(&mut args.collect::<Vec<_>>())?;
    let mut bits: Vec<_> = owned.iter().flat_map(|own| own.bits()).collect();
    for (position, &array) in program.signature.results.iter().enumerate() {
        bits.extend(typed!(retype(program[array].ty), result(&results, position))?);
    }
    Ok(bits)
}

trait Owned {
    fn arg(&mut self, is_array: bool) -> Arg<'_>;
    /// All NaNs count as one.
    fn bits(&self) -> Vec<u64>;
}

impl<T: Element> Owned for ArrayD<T> {
    fn arg(&mut self, is_array: bool) -> Arg<'_> {
        if is_array { Arg::array_dyn_mut(self) } else { Arg::scalar(self[[]]) }
    }

    fn bits(&self) -> Vec<u64> {
        let bits = |x: &T| if x.eq(x) { x.to_scalar().bits } else { u64::MAX };
        self.iter().map(bits).collect()
    }
}
