//! Calls whose types are known only at run time.

use nestrel::ndarray::ArrayD;
use nestrel::{Arg, Element, Result, Results, bf16, e4m3, e5m2, f16};
use nestrel_dsl::ir::{ParamKind, Program, Type};
use nestrel_dsl::reference::Elements;
use nestrel_runtime::glue;

trait Owned {
    fn arg(&mut self, is_array: bool) -> Arg<'_>;
    fn elements(&self) -> Elements;
}

impl<T: Element> Owned for ArrayD<T> {
    fn arg(&mut self, is_array: bool) -> Arg<'_> {
        if is_array { Arg::array_dyn_mut(self) } else { Arg::scalar(self[[]]) }
    }

    fn elements(&self) -> Elements {
        let mut bytes = Vec::with_capacity(self.len() * T::TYPE.bytes());
        for x in self.as_slice().unwrap_or_default() {
            bytes.extend_from_slice(&x.to_scalar().bits.to_le_bytes()[..T::TYPE.bytes()]);
        }
        Elements::new(T::TYPE, self.shape().to_vec(), bytes)
    }
}

fn own(from: &Elements) -> Box<dyn Owned> {
    fn typed<T: Element>(from: &Elements) -> Box<dyn Owned> {
        let elements = (0..from.len()).map(|at| T::from_scalar(from.value(at))).collect();
        Box::new(ArrayD::from_shape_vec(&*from.shape, elements).unwrap_or_default())
    }
    macro_rules! each_type {
        ($($name:ident $rust:ty),+) => { match from.ty { $(Type::$name => typed::<$rust>(from),)+ } };
    }
    each_type!(Bool bool, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,
        F16 f16, BF16 bf16, F32 f32, F64 f64, E4M3 e4m3, E5M2 e5m2)
}

/// Makes a `call` on copies of the arguments of `program`, and gives each writable one as it is
/// afterwards, and then the results.
pub fn outputs(
    program: &Program,
    arguments: &[Elements],
    call: impl FnOnce(&mut [Arg<'_>]) -> Result<Results>,
) -> Result<Vec<Elements>> {
    let kinds = || program.signature.params.iter().map(|param| &param.kind);
    let mut owned: Vec<_> = arguments.iter().map(own).collect();
    let args = owned.iter_mut().zip(kinds());
    let args = args.map(|(own, kind)| own.arg(matches!(kind, ParamKind::Array { .. })));
    let results = call(&mut args.collect::<Vec<_>>())?;
    let written = owned
        .iter()
        .zip(kinds())
        .filter(|it| matches!(it.1, ParamKind::Array { writable: true, .. }));
    Ok(written.map(|(own, _)| own.elements()).chain(glue::elements_in(&results)).collect())
}
