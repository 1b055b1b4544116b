//! Sizes, parameters and results.

use super::{Kind, Message, Num, Recorder, Window, refuse};
use crate::ir::{Array, Index, MAX_RANK, Origin, Param, ParamKind, Size, Space, Type};
use crate::{ErrorKind, Result};

impl Recorder {
    fn declare(&self, name: &str) -> Result<()> {
        let sizes = self.program.signature.sizes.iter().map(|size| &size.name);
        let mut names = sizes.chain(self.params.iter().map(|(_, param)| &param.name));
        if name != "_" && names.any(|other| **other == *name) {
            return refuse(format!("the name `{name}` is declared twice"));
        }
        self.at_top_level(name)
    }

    fn at_top_level(&self, name: &str) -> Result<()> {
        if self.frames.len() > 1 {
            return refuse(format!(
                "`{name}` is declared inside a loop, branch or block; move it to the top level"
            ));
        }
        Ok(())
    }

    pub fn size(&mut self, name: &str) -> Result<Num> {
        self.declare(name)?;
        let var = self.new_count();
        self.program.signature.sizes.push(Size { name: name.into(), var });
        Ok(Num::new(Kind::USIZE, var))
    }

    fn param(&mut self, name: &str, kind: ParamKind) {
        self.params.push((self.position, Param { name: name.into(), kind }));
    }

    pub fn scalar_param(&mut self, name: &str, kind: Kind) -> Result<Num> {
        self.declare(name)?;
        let var = self.program.new_var(kind.ty);
        self.param(name, ParamKind::Scalar(var));
        Ok(Num::new(kind, self.convert(var.into(), kind.carrier())))
    }

    pub fn array_param(
        &mut self,
        name: &str,
        kind: Kind,
        shape: Vec<Index>,
        writable: bool,
    ) -> Result<Window> {
        self.declare(name)?;
        if shape.len() > MAX_RANK {
            return refuse(format!("`{name}` has more than {MAX_RANK} axes"));
        }
        let known = |var| {
            self.program.signature.sizes.iter().any(|size| size.var == var)
                || self.params.iter().any(|(_, param)| param.kind == ParamKind::Scalar(var))
        };
        let unknown = |var| !known(var) || !matches!(var.ty, Type::U64 | Type::I64);
        if let Some(axis) = shape.iter().position(|extent| extent.any_var(&unknown)) {
            return refuse(format!(
                "the extent of axis {axis} of `{name}` cannot be checked before launch; compute \
                 it from sizes, constants and `usize` parameters with `+ - * / %`, `min`, `max` \
                 and `div_ceil`"
            ));
        }
        let array = Array::temporary(name, kind.ty, shape.clone(), Space::Host);
        let array = self.program.new_array(Array { origin: Origin::Param, ..array });
        self.param(name, ParamKind::Array { array, shape: shape.clone(), writable });
        Ok(Window::whole(kind, array, name.into(), shape))
    }

    pub fn result(&mut self, value: &Num) -> Result<()> {
        let name = format!("result{}", self.program.signature.results.len());
        self.at_top_level(&name)?;
        let array = Array::temporary(&*name, value.kind.ty, Vec::new(), Space::Host);
        let array = self.program.new_array(Array { origin: Origin::Result, ..array });
        self.program.signature.results.push(array);
        self.write(&Window::whole(value.kind, array, name.into(), Vec::new()), &[], value);
        Ok(())
    }

    /// Checks one extent of a view against the one that was written as `text` for some `purpose`.
    pub fn expect_extent(
        &mut self,
        window: &Window,
        axis: usize,
        expected: &Index,
        [text, purpose]: [&str; 2],
    ) {
        let equal = self.is_zero(&window.shape[axis] - expected);
        self.check(equal, ErrorKind::Shape, || {
            let message = window.describe(Message::default());
            let wanted = format!(" does not fit {purpose}: axis {axis} must have extent `{text}`");
            let message = message.text(&wanted);
            // A negative extent cannot be shown.
            let plain = expected.constant_part() >= 0
                && expected.terms().iter().all(|term| term.coefficient > 0);
            if plain && text.parse::<usize>().is_err() {
                message.text(", which is ").value(expected)
            } else {
                message
            }
        });
    }
}
