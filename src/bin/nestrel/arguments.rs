//! The arguments of a run: numbers and `.npy` files, held against the entry's signature.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nestrel::ndarray::{ArrayD, ShapeBuilder};
use nestrel::{Arg, Element, Results, bf16, e4m3, e5m2, f16};
use nestrel_dsl::ir::{Index, Param, ParamKind, Program, Scalar, Type};

use crate::npy::Npy;

/// Evaluates `$body` with `$T` as the Rust type of the element type `$ty`.
macro_rules! with_element {
    ($ty:expr, $T:ident => $body:expr) => {
        with_element!($ty, $T => $body; Bool bool, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16,
            U32 u32, U64 u64, F16 f16, BF16 bf16, F32 f32, F64 f64, E4M3 e4m3, E5M2 e5m2)
    };
    ($ty:expr, $T:ident => $body:expr; $($name:ident $rust:ty),+) => {
        match $ty {
            $(Type::$name => {
                type $T = $rust;
                $body
            })+
        }
    };
}

/// An array of any element type.
pub trait Elements {
    fn arg(&mut self, kind: &ParamKind) -> Arg<'_>;
    fn to_npy(&self) -> Npy;
    /// The only element, at rank 0.
    fn scalar(&self) -> Option<Scalar>;
}

impl<T: Element> Elements for ArrayD<T> {
    fn arg(&mut self, kind: &ParamKind) -> Arg<'_> {
        match kind {
            ParamKind::Scalar(_) => Arg::scalar(self.first().copied().unwrap_or_default()),
            ParamKind::Array { writable: true, .. } => Arg::array_dyn_mut(self),
            ParamKind::Array { .. } => Arg::array_dyn(self),
        }
    }

    fn to_npy(&self) -> Npy {
        let mut data = Vec::with_capacity(self.len() * T::TYPE.bytes());
        self.iter().for_each(|element| {
            data.extend_from_slice(&element.to_scalar().bits.to_le_bytes()[..T::TYPE.bytes()])
        });
        Npy { ty: T::TYPE, shape: self.shape().to_vec(), is_column_major: false, data }
    }

    fn scalar(&self) -> Option<Scalar> {
        self.first().filter(|_| self.ndim() == 0).map(|element| element.to_scalar())
    }
}

pub struct Argument {
    pub elements: Box<dyn Elements>,
    /// The type in the file, whose sign may differ from the parameter's.
    pub stored_as: Type,
}

pub fn result(results: &Results, position: usize, ty: Type) -> Result<Box<dyn Elements>> {
    with_element!(ty, T => Ok(Box::new(results.array::<T>(position)?)))
}

/// Reads one argument for each parameter of `program`.
pub fn read(program: &Program, given: &[impl AsRef<Path>]) -> Result<Vec<Argument>> {
    let (name, params) = (&program.signature.name, &program.signature.params);
    let listed: Vec<_> = params
        .iter()
        .map(|param| format!("{}: {}", param.name, declared(program, param)))
        .collect();
    let signature = format!("@{name}({})", listed.join(", "));
    ensure!(
        given.len() == params.len(),
        "{signature} takes {} arguments, not {}",
        params.len(),
        given.len()
    );
    let argument = |(param, given): (&Param, &Path)| {
        argument(program, param, given).with_context(|| format!("{} of {signature}", param.name))
    };
    params.iter().zip(given.iter().map(AsRef::as_ref)).map(argument).collect()
}

fn type_and_shape<'p>(program: &Program, param: &'p Param) -> (Type, &'p [Index]) {
    match &param.kind {
        ParamKind::Scalar(var) => (var.ty, &[]),
        ParamKind::Array { array, shape, .. } => (program[*array].ty, shape),
    }
}

/// A parameter's type, as in `4x?xf32`.
fn declared(program: &Program, param: &Param) -> String {
    let (ty, shape) = type_and_shape(program, param);
    describe(
        ty,
        shape
            .iter()
            .map(|extent| extent.as_constant().map_or("?".into(), |extent| extent.to_string())),
    )
}

fn describe(ty: Type, extents: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    extents.into_iter().map(|extent| format!("{extent}x")).chain([ty.to_string()]).collect()
}

fn argument(program: &Program, param: &Param, given: &Path) -> Result<Argument> {
    let ((ty, shape), text) = (type_and_shape(program, param), given.to_string_lossy());
    let is_number = text.trim().parse::<f64>().is_ok() || matches!(&*text, "true" | "false");
    let npy = if shape.is_empty() && (is_number || !(given.exists() || text.ends_with(".npy"))) {
        let data = number(text.trim(), ty)?.bits.to_le_bytes()[..ty.bytes()].to_vec();
        Npy { ty, shape: Vec::new(), is_column_major: false, data }
    } else if is_number && !given.exists() {
        bail!("an array must come from a `.npy` file, and `{}` is a number", text.trim());
    } else {
        let is_device = given
            .metadata()
            .is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_char_device(&file.file_type()));
        ensure!(!is_device, "{text} is not a `.npy` file");
        let file = std::fs::read(given).with_context(|| format!("cannot read {text}"))?;
        Npy::parse(file).with_context(|| text.to_string())?
    };

    // An integer of MLIR has no sign, so NumPy's may have either.
    let types_agree =
        npy.ty == ty || (ty.is_signed() && npy.ty.is_integer() && npy.ty.bits() == ty.bits());
    let agrees = |(extent, &actual): (&Index, &usize)| {
        extent.as_constant().is_none_or(|extent| extent == actual as i128)
    };
    let fits =
        types_agree && npy.shape.len() == shape.len() && shape.iter().zip(&npy.shape).all(agrees);
    ensure!(
        fits,
        "{text} holds {}, not {}",
        describe(npy.ty, &npy.shape),
        declared(program, param)
    );
    Ok(Argument {
        stored_as: npy.ty,
        elements: with_element!(ty, T => Box::new(array::<T>(&npy)?)),
    })
}

fn array<T: Element>(npy: &Npy) -> Result<ArrayD<T>> {
    let element = |bytes: &[u8]| {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        T::from_scalar(Scalar { ty: T::TYPE, bits: u64::from_le_bytes(word) })
    };
    let elements = npy.data.chunks_exact(T::TYPE.bytes()).map(element).collect();
    let array = ArrayD::from_shape_vec(npy.shape.clone().set_f(npy.is_column_major), elements)?;
    Ok(if npy.is_column_major { array.as_standard_layout().into_owned() } else { array })
}

fn number(text: &str, ty: Type) -> Result<Scalar> {
    let value = match (ty, text) {
        (Type::Bool, "true" | "false") => Some(Scalar::bool(text == "true")),
        (Type::F64, _) => text.parse().ok().map(f64::to_scalar),
        _ if ty.is_float() => text.parse::<f32>().ok().map(|value| Scalar::float(ty, value.into())),
        _ => text
            .parse()
            .ok()
            .filter(|value| (ty.range().0..1 << ty.bits()).contains(value))
            .map(|value| Scalar::int(ty, value)),
    };
    value.with_context(|| format!("`{text}` is not a value of type {ty}"))
}
