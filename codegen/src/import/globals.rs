//! Globals, which start from their initial values in every call.

use std::sync::Arc;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::importer::Importer;
use super::refusal;
use super::tree::{Attribute, MemrefType, Operation};
use super::value::scalars;
use super::view::{View, mixed, product};

impl Importer<'_> {
    pub fn get_global(&mut self, op: &Operation) -> Result<View> {
        let (ty, (global, _)) = (self.memref_type(op)?, self.lookup(op.symbol("name")?)?);
        if ty.in_workgroup && self.kernel.is_some() {
            let name = global_name(global);
            return self.once_for_block(global.key(), |this| {
                this.laid_out(name, ty, mixed(&ty.shape, Vec::new()))
            });
        }
        self.global(global, ty, "initial_value")
    }

    /// The array of a `memref.global` or a `krnl.global`, whose elements are in `attribute`.
    pub fn global(&mut self, op: &Operation, ty: &MemrefType, attribute: &str) -> Result<View> {
        if let Some(view) = self.globals.get(&op.key()) {
            return Ok(view.clone());
        }
        std::mem::swap(&mut self.block, &mut self.prologue);
        let view = self.initialised(op, ty, attribute);
        std::mem::swap(&mut self.block, &mut self.prologue);
        view.inspect(|view| drop(self.globals.insert(op.key(), view.clone())))
    }

    fn initialised(&mut self, op: &Operation, ty: &MemrefType, attribute: &str) -> Result<View> {
        let (name, shape, element) = (global_name(op), mixed(&ty.shape, Vec::new()), ty.element);
        let bytes = match op.attribute(attribute) {
            Some(Attribute::Elements(bytes)) => bytes,
            Some(Attribute::Other(text)) if text == "unit" => {
                return self.zeroed(name, element, shape);
            }
            Some(Attribute::Missing(resource)) => {
                return Err(refusal(format!(
                    "the elements of `{name}` are elided: the file does not hold the resource `{resource}`; \
                     write it again without `--mlir-elide-elementsattrs-if-larger`"
                )));
            }
            Some(_) => return Err(op.lacks(attribute)),
            None => {
                return Err(refusal(format!("the file does not hold the elements of `{name}`")));
            }
        };
        if let [splat] = scalars(bytes, element).take(2).collect::<Vec<_>>()[..] {
            return self.filled(name, shape, splat);
        }
        let is_valid = element != Type::Bool || bytes.iter().all(|&byte| byte <= 1);
        if product(&shape) * element.bytes() as i128 != (bytes.len() as i128).into() || !is_valid {
            return Err(refusal(format!(
                "the {} bytes of `{name}` do not fit its type",
                bytes.len()
            )));
        }
        let array = Array::temporary(name.clone(), element, shape.clone(), Space::Host);
        let table =
            self.program.new_array(Array { origin: Origin::Table(Arc::clone(bytes)), ..array });
        let table = View::whole(table, &self.program);
        if op.dialect() == "krnl" || op.attribute("constant").is_some() {
            return Ok(table);
        }
        let state = self.zeroed(name, element, shape)?;
        self.copy(&table.into(), &state.clone().into()).map(|()| state)
    }
}

fn global_name(op: &Operation) -> Arc<str> {
    format!("@{}", op.text("sym_name").or(op.text("name")).unwrap_or("global")).into()
}
