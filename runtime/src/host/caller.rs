//! Checks a call's arguments against the signature, and finds the code that serves them.

use std::cell::Cell;
use std::sync::{Arc, PoisonError, RwLock};

use nestrel_dsl::ir::{
    Index, MAX_COUNT, Param, ParamKind, Program, Scalar, Signature, Site, Type, Var,
};
use nestrel_dsl::{Error, ErrorKind, Layout, Result};
use rustc_hash::FxHashMap;

use super::{Frame, Loaded, Results, run};
use crate::Device;
use crate::args::{Arg, Passed, RawArray};

/// The most calls that a kernel remembers. Forgetting one costs a search, not a compilation.
const MEMO_LIMIT: usize = 4096;

/// Gives a kernel's code for the values of `Signature::integers` and the layouts of the arrays.
type Find<'a> = dyn Fn(&[i128], &[Layout]) -> Result<Arc<Loaded>> + 'a;

/// The entry to one kernel, for all its variants and devices.
pub struct Caller {
    signature: Signature,
    site: Site,
    /// The element type of each parameter.
    types: Vec<Type>,
    /// `Signature::integers`.
    integers: Vec<Var>,
    /// The parameter and the axis from which each size takes its value.
    sources: Vec<(usize, usize)>,
    /// The code for each exact set of device, integers and layouts seen so far.
    memo: RwLock<FxHashMap<Box<[u64]>, Arc<Loaded>>>,
}

/// Kept between the calls of a thread, so that a warm call allocates nothing.
#[derive(Default)]
struct Scratch {
    integers: Vec<i128>,
    layouts: Vec<Layout>,
    key: Vec<u64>,
    frame: Frame,
}

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

impl Caller {
    /// Takes a program that has passed the verifier.
    pub fn new(program: &Program) -> Self {
        let signature = program.signature.clone();
        let types = signature.params.iter().map(|param| match param.kind {
            ParamKind::Scalar(var) => var.ty,
            ParamKind::Array { array, .. } => program[array].ty,
        });
        let sources = signature.sizes.iter().filter_map(|size| {
            signature.params.iter().enumerate().find_map(|(position, param)| {
                let ParamKind::Array { shape, .. } = &param.kind else { return None };
                Some((position, shape.iter().position(|extent| extent.as_var() == Some(size.var))?))
            })
        });
        Self {
            site: program.sites.first().cloned().unwrap_or_default(),
            types: types.collect(),
            integers: signature.integers().map(|(_, var)| var).collect(),
            sources: sources.collect(),
            memo: RwLock::default(),
            signature,
        }
    }

    /// Runs the kernel. `find` is asked only for a call unlike any before.
    pub fn call(&self, device: &Device, args: &mut [Arg<'_>], find: &Find<'_>) -> Result<Results> {
        let mut scratch = SCRATCH.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let outcome = self.bind(device, args, &mut scratch).and_then(|()| {
            let loaded = self.variant(&scratch, find)?;
            run::call(&loaded, &device.stream, &scratch.integers, args, &mut scratch.frame)
        });
        // This fails only while the thread ends.
        let _ = SCRATCH.try_with(|kept| kept.set(Some(scratch)));
        outcome.map_err(|error| error.at(&self.site))
    }

    /// The values of `Signature::integers` and the layouts of the arrays, if the arguments fit.
    pub fn describe(&self, device: &Device, args: &[Arg<'_>]) -> Result<(Vec<i128>, Vec<Layout>)> {
        let mut scratch = Scratch::default();
        self.bind(device, args, &mut scratch).map_err(|error| error.at(&self.site))?;
        Ok((scratch.integers, scratch.layouts))
    }

    /// Makes every later call ask for its code again.
    pub fn forget(&self) {
        self.memo.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn variant(
        &self,
        Scratch { integers, layouts, key, .. }: &Scratch,
        find: &Find<'_>,
    ) -> Result<Arc<Loaded>> {
        if let Some(known) = self.memo.read().unwrap_or_else(PoisonError::into_inner).get(&**key) {
            return Ok(known.clone());
        }
        let loaded = find(integers, layouts)?;
        if !loaded.assumptions.admit(integers, layouts) {
            let message = format!("the code at hand was not compiled for the sizes {integers:?}");
            return Err(Error::new(ErrorKind::Compile, message));
        }
        let mut memo = self.memo.write().unwrap_or_else(PoisonError::into_inner);
        if memo.len() >= MEMO_LIMIT {
            memo.clear();
        }
        memo.insert(key.as_slice().into(), loaded.clone());
        Ok(loaded)
    }

    fn bind(&self, device: &Device, args: &[Arg<'_>], scratch: &mut Scratch) -> Result<()> {
        let params = &self.signature.params;
        if args.len() != params.len() {
            let message = format!("takes {} arguments, but got {}", params.len(), args.len());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        for ((param, &ty), arg) in params.iter().zip(&self.types).zip(args) {
            self.check_type(param, ty, arg)?;
        }

        let Scratch { integers, layouts, key, .. } = scratch;
        integers.clear();
        integers.extend(self.sources.iter().map(|&(position, axis)| match &args[position].0 {
            Passed::Array(array) => array.span.shape()[axis] as i128,
            Passed::Scalar(_) => 0,
        }));
        if let Some((size, value)) =
            self.signature.sizes.iter().zip(&*integers).find(|(_, value)| **value > MAX_COUNT)
        {
            let message = format!(
                "{} = {value} is too large for an extent, even of an empty array",
                size.name
            );
            return Err(Error::new(ErrorKind::Shape, message));
        }
        integers.extend(args.iter().filter_map(|arg| match arg.0 {
            Passed::Scalar(value @ Scalar { ty: Type::U64 | Type::I64, .. }) => {
                Some(value.as_int())
            }
            _ => None,
        }));

        layouts.clear();
        for (param, arg) in params.iter().zip(args) {
            let (ParamKind::Array { shape, .. }, Passed::Array(array)) = (&param.kind, &arg.0)
            else {
                continue;
            };
            let mut extents = shape.iter().zip(array.span.shape());
            if !extents.all(|(extent, &actual)| self.eval(extent, integers) == actual as i128) {
                return Err(self.wrong_shape(param, shape, array, integers));
            }
            array.check_device(&device.stream, format_args!("`{}`", param.name))?;
            layouts.push(array.layout(&device.stream));
        }

        key.clear();
        key.extend(device.stream.context.code_key());
        key.extend(integers.iter().map(|&value| value as u64));
        key.extend(layouts.iter().map(|&layout| layout as u64));
        Ok(())
    }

    fn position(&self, var: Var) -> Option<usize> {
        self.integers.iter().position(|&other| other == var)
    }

    fn eval(&self, extent: &Index, integers: &[i128]) -> i128 {
        extent.eval(&|var| self.position(var).map_or(0, |position| integers[position]))
    }

    fn check_type(&self, param: &Param, ty: Type, arg: &Arg<'_>) -> Result<()> {
        let name = &param.name;
        let message = match (&param.kind, &arg.0) {
            (ParamKind::Scalar(_), Passed::Scalar(value)) if value.ty == ty => return Ok(()),
            (ParamKind::Array { shape, writable, .. }, Passed::Array(array))
                if array.ty == ty && array.span.rank == shape.len() =>
            {
                if array.writable || !writable {
                    return Ok(());
                }
                format!("`{name}` is mutable; pass it with `Arg::array_mut`")
            }
            (kind, passed) => {
                let describe = |ty: Type, rank: Option<usize>| match rank {
                    Some(rank) => format!("an array of {ty} of rank {rank}"),
                    None => format!("a scalar of type {ty}"),
                };
                let expected = match kind {
                    ParamKind::Scalar(_) => describe(ty, None),
                    ParamKind::Array { shape, .. } => describe(ty, Some(shape.len())),
                };
                let actual = match passed {
                    Passed::Scalar(value) => describe(value.ty, None),
                    Passed::Array(array) => describe(array.ty, Some(array.span.rank)),
                };
                format!("`{name}` must be {expected}, but is {actual}")
            }
        };
        Err(Error::new(ErrorKind::Shape, message))
    }

    #[cold]
    fn wrong_shape(
        &self,
        param: &Param,
        shape: &[Index],
        array: &RawArray<'_>,
        integers: &[i128],
    ) -> Error {
        let names: Vec<_> = self.signature.integers().map(|(name, _)| name).collect();
        let name = |var| self.position(var).map_or("?", |position| names[position]).to_owned();
        let declared = bracketed(shape.iter().map(|extent| extent.render(&name)));
        let expected = bracketed(shape.iter().map(|extent| self.eval(extent, integers)));
        let actual = array.span.shape();
        let mut message =
            format!("`{}` has the shape {actual:?}, but must be {declared}", param.name);
        if declared != expected {
            message += &format!(" = {expected}");
        }
        let wrong: Vec<_> = (shape.iter().zip(actual))
            .filter(|&(extent, &actual)| self.eval(extent, integers) != actual as i128)
            .collect();
        for (position, &var) in self.integers.iter().enumerate() {
            if wrong.iter().any(|(extent, _)| extent.mentions(var)) {
                message += &format!("; {} = {}", names[position], integers[position]);
                if let Some(&(source, axis)) = self.sources.get(position) {
                    let source = &self.signature.params[source].name;
                    message += &format!(" comes from axis {axis} of `{source}`");
                }
            }
        }
        Error::new(ErrorKind::Shape, message)
    }
}

fn bracketed(items: impl Iterator<Item = impl ToString>) -> String {
    format!("[{}]", items.map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}
