//! The entry function: which it is, its parameters and its results.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::importer::{Function, Importer};
use super::tree::{Id, Layout, MemrefType, Module, Operation, Ty};
use super::value::Val;
use super::view::{View, product};
use super::{MlirOptions, refusal};
use crate::analysis::effects::Effects;
use crate::analysis::interval::Interval;

/// No dynamic extent of an argument passes this, so that arithmetic on extents stays exact.
const MAX_EXTENT: i128 = 1 << 40;
/// The most functions that a message lists.
const MAX_LISTED: usize = 12;

/// The function that was asked for, or else `main`, onnx-mlir's entry point, the only public
/// function or the only one.
pub fn choose<'m>(module: &'m Module, options: &MlirOptions) -> Result<Function<'m>> {
    let (mut functions, mut marked, mut strangers) = (Vec::new(), Vec::new(), Vec::new());
    let mut scopes = vec![&module.root];
    while let Some(scope) = scopes.pop() {
        for op in scope.children() {
            match (&*op.name, op.text("sym_name")) {
                ("builtin.module", _) => scopes.push(op),
                ("func.func", Some(name)) if op.children().next().is_some() => {
                    functions.push(Function { name, op, scope })
                }
                ("krnl.entry_point", _) => marked.extend(op.symbol("func").unwrap_or_default()),
                ("func.func" | "memref.global" | "gpu.module", _) => {}
                _ => strangers.push(op),
            }
        }
    }
    let only = |test: &dyn Fn(&Function<'m>) -> bool| match functions
        .iter()
        .filter(|function| test(function))
        .collect::<Vec<_>>()[..]
    {
        [function] => Some(*function),
        _ => None,
    };
    let chosen = match &options.entry {
        Some(name) => only(&|function| function.name == name.trim_start_matches('@')),
        None => only(&|function| function.name == "main")
            .or_else(|| only(&|function| marked.iter().any(|name| *name == function.name)))
            .or_else(|| {
                only(&|function| {
                    function
                        .op
                        .text("sym_visibility")
                        .is_none_or(|visibility| visibility == "public")
                })
            })
            .or_else(|| only(&|_| true)),
    };
    chosen.ok_or_else(|| no_entry(&functions, strangers.first().copied(), options))
}

fn no_entry(
    functions: &[Function<'_>],
    stranger: Option<&Operation>,
    options: &MlirOptions,
) -> nestrel_dsl::Error {
    let mut names: Vec<_> =
        functions.iter().take(MAX_LISTED).map(|function| format!("`{}`", function.name)).collect();
    names.extend((functions.len() > MAX_LISTED).then(|| "…".into()));
    let names = names.join(", ");
    match (&options.entry, stranger) {
        (_, Some(op)) if functions.is_empty() => options.refuse(
            Some(op.line),
            format!("`{}` is not supported here, and there is no `func.func` to run", op.name),
        ),
        _ if functions.is_empty() => options.refuse(None, "there is no `func.func` to run"),
        (Some(name), _) => options
            .refuse(None, format!("there is no one function named `{name}`; the file has {names}")),
        (None, _) => options.refuse(
            None,
            format!("there is no one `main`; choose the entry (`--entry`) from {names}"),
        ),
    }
}

pub fn import(module: &Module, options: &MlirOptions) -> Result<Program> {
    let entry = choose(module, options)?;
    let mut importer = Importer::new(module, entry, options);
    importer.entry(entry).map_err(|error| error.at(&importer.program.sites[0]))?;
    Ok(importer.program)
}

impl<'m> Importer<'m> {
    fn entry(&mut self, entry: Function<'m>) -> Result<()> {
        let region = &entry.op.regions[0];
        let arguments =
            region.arguments.iter().map(|&id| self.parameter(id)).collect::<Result<_>>()?;
        let limits = std::mem::take(&mut self.block);
        let returned = self.region(region, arguments)?;
        self.at = region.operations.last().map_or(self.at, |last| self.site(last));
        for (position, value) in returned.iter().enumerate() {
            self.result(position, value, &returned)
                .map_err(|error| error.at(&self.program[self.at]))?;
        }
        let mut body =
            [limits, std::mem::take(&mut self.prologue), std::mem::take(&mut self.block)]
                .into_iter()
                .flatten()
                .collect::<Block>();
        body.retain(|stmt| !matches!(stmt.kind, StmtKind::Alloc(array) if self.program[array].origin == Origin::Result));
        let written = Effects::of(&body, &self.program).writes;
        for param in &mut self.program.signature.params {
            if let ParamKind::Array { array, writable, .. } = &mut param.kind {
                *writable = written.contains(array);
            }
        }
        (self.program.signature.name, self.program.body) = (entry.name.into(), body);
        Ok(())
    }

    fn parameter(&mut self, id: Id) -> Result<Val> {
        let name = format!("arg{}", self.program.signature.params.len());
        let (kind, value) = match self.ty(id) {
            Ty::Memref(ty) => {
                let shape: Vec<_> = ty
                    .shape
                    .iter()
                    .enumerate()
                    .map(|(axis, extent)| {
                        extent.map_or_else(|| self.size(&name, axis), Index::from)
                    })
                    .collect();
                let array = Array::temporary(&*name, ty.element, shape.clone(), Space::Host);
                let array = self.program.new_array(Array {
                    origin: Origin::Param,
                    aligned: false,
                    ..array
                });
                self.relaid.extend((!may_be_dense(ty, &shape)).then_some(array));
                (
                    ParamKind::Array { array, shape, writable: true },
                    View::whole(array, &self.program).into(),
                )
            }
            ty @ (Ty::Scalar(_) | Ty::Index) if let Some(ty) = ty.machine() => {
                let var = self.program.new_var(ty);
                (
                    ParamKind::Scalar(var),
                    if ty.is_signed() {
                        self.int(var.into(), ty.bits())?
                    } else {
                        Value::from(var).into()
                    },
                )
            }
            Ty::Other(ty) => {
                return Err(refusal(format!(
                    "`{name}` has the type `{ty}`, which is not supported"
                )));
            }
            _ => {
                return Err(refusal(format!(
                    "`{name}` must be a scalar of up to 64 bits, a ranked memref or a ranked tensor"
                )));
            }
        };
        self.program.signature.params.push(Param { name: name.into(), kind });
        Ok(value)
    }

    fn size(&mut self, array: &str, axis: usize) -> Index {
        let var = self.program.new_var(Type::U64);
        self.program.signature.sizes.push(Size { name: format!("{array}_{axis}").into(), var });
        let message = format!("axis {axis} of `{array}` is longer than {MAX_EXTENT}");
        self.require(-Index::from(var) + MAX_EXTENT, ErrorKind::Shape, &message, Vec::new());
        self.ranges.insert(var, Interval { min: 0, max: MAX_EXTENT });
        var.into()
    }

    fn result(&mut self, position: usize, value: &Val, all: &[Val]) -> Result<()> {
        let name = format!("result{position}");
        let (ty, shape) = match value {
            Val::Memref(_) => (self.element_type(value)?, self.sizes(value)?),
            Val::Vector(_) | Val::Token => {
                return Err(refusal(format!("`{name}` must be a scalar, a memref or a tensor")));
            }
            _ => (self.machine(value)?.ty(), Vec::new()),
        };
        let given: Vec<_> = self.program.signature.vars().collect();
        if shape.iter().any(|extent| extent.any_var(&|var| !given.contains(&var))) {
            return Err(refusal(format!(
                "the shape of `{name}` must follow from the shapes and integers that are passed in"
            )));
        }
        let result =
            Array { origin: Origin::Result, ..Array::temporary(name, ty, shape, Space::Host) };
        let array = match value {
            // A whole allocation that is returned once is the result itself.
            Val::Memref(views)
                if let [(_, view)] = &views[..]
                    && *view == View::whole(view.array, &self.program)
                    && self.program[view.array].origin == Origin::Temporary
                    && all
                        .iter()
                        .flat_map(|other| other.views().unwrap_or_default())
                        .filter(|(_, other)| other.array == view.array)
                        .count()
                        == 1 =>
            {
                self.program[view.array] = result;
                view.array
            }
            Val::Memref(_) => {
                let array = self.program.new_array(result);
                self.copy(value, &View::whole(array, &self.program).into()).map(|()| array)?
            }
            _ => {
                let (array, value) = (self.program.new_array(result), self.machine(value)?);
                self.out().store(Access::scalar(array), value);
                array
            }
        };
        self.program.signature.results.push(array);
        Ok(())
    }
}

/// Whether a row-major array of `shape` is of the type `ty`.
fn may_be_dense(ty: &MemrefType, shape: &[Index]) -> bool {
    match &ty.layout {
        Layout::Identity => true,
        Layout::Strided { strides, offset } => {
            let agrees = |(axis, stride): (usize, &Option<i128>)| {
                stride.is_none_or(|stride| product(&shape[axis + 1..]) == stride.into())
            };
            offset.unwrap_or(0) == 0 && strides.iter().enumerate().all(agrees)
        }
        Layout::Other => false,
    }
}
