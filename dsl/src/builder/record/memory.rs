//! Temporaries and tables, their elements, and operations on whole arrays.

use std::sync::Arc;

use super::{Kind, Message, Num, Recorder, Steps, Window, refuse};
use crate::ir::{
    Access, Array, ArrayId, Index, MAX_RANK, Origin, Scalar, Space, StmtKind, Type, Value,
};
use crate::{ErrorKind, Result};

/// What tells one table from another: its type, shape and bytes.
pub type Table = (Type, Vec<usize>, Arc<[u8]>);

impl Recorder {
    /// A temporary whose elements the caller must write.
    pub fn temporary(&mut self, name: &str, kind: Kind, shape: Vec<Index>) -> Result<Window> {
        self.bound_count(&shape, ErrorKind::OutOfMemory, || {
            Message::new("no memory can hold a temporary of shape ").shape(&shape)
        })?;
        let ty = if shape.is_empty() { kind.carrier() } else { kind.ty };
        let array = Array::temporary(name, ty, shape.clone(), Space::Unplaced);
        let array = self.program.new_array(array);
        self.emit(StmtKind::Alloc(array));
        Ok(Window::whole(kind, array, name.into(), shape))
    }

    /// Gives a new temporary the name of its variable.
    pub fn rename(&mut self, window: Window, name: &str) -> Window {
        self.rename_array(window.array, name);
        window.named(name)
    }

    pub fn rename_array(&mut self, array: ArrayId, name: &str) {
        self.program[array].name = name.into();
    }

    pub fn set_space(&mut self, window: &Window, space: Space) -> Result<()> {
        let array = &mut self.program[window.array];
        if array.origin != Origin::Temporary {
            return refuse(format!(
                "only a temporary can be placed in a memory space, and `{}` is not one",
                array.name
            ));
        }
        array.space = space;
        Ok(())
    }

    pub fn table(
        &mut self,
        name: &str,
        kind: Kind,
        shape: &[usize],
        elements: &[Scalar],
    ) -> Result<Window> {
        let count = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent));
        if shape.len() > MAX_RANK || count != Some(elements.len()) {
            let given = elements.len();
            return refuse(format!("the {given} elements of `{name}` cannot have shape {shape:?}"));
        }
        let bytes = |scalar: &Scalar| scalar.bits.to_le_bytes().into_iter().take(kind.ty.bytes());
        let bytes: Arc<[u8]> = elements.iter().flat_map(bytes).collect();
        let extents: Vec<Index> = shape.iter().map(|&extent| (extent as i128).into()).collect();
        let array =
            *self.tables.entry((kind.ty, shape.to_vec(), bytes.clone())).or_insert_with(|| {
                let array = Array::temporary(name, kind.ty, extents.clone(), Space::Host);
                self.program.new_array(Array { origin: Origin::Table(bytes), ..array })
            });
        Ok(Window::whole(kind, array, name.into(), extents))
    }

    pub fn load(&mut self, kind: Kind, from: Access) -> Num {
        if let Some(scalar) = self.table_entry(&from) {
            return Num::from_scalar(kind, scalar);
        }
        let var = self.program.new_var(self.program[from.array].ty);
        self.emit(StmtKind::Load { var, from, mask: Value::TRUE });
        Num::new(kind, self.convert(var.into(), kind.carrier()))
    }

    /// The element, where it lies at a constant place in a table.
    fn table_entry(&self, access: &Access) -> Option<Scalar> {
        let array = &self.program[access.array];
        let Origin::Table(bytes) = &array.origin else { return None };
        let position = usize::try_from(array.offset(&access.index).as_constant()?).ok()?;
        let element = bytes.chunks(array.ty.bytes()).nth(position)?;
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Some(Scalar { ty: array.ty, bits })
    }

    /// Reads the element at `index`, which lies in the view.
    pub fn read(&mut self, window: &Window, index: &[Index]) -> Num {
        let from = self.resolve(window, index.to_vec());
        self.load(window.kind, from)
    }

    /// Writes the element at `index`, which lies in the view.
    pub fn write(&mut self, window: &Window, index: &[Index], number: &Num) {
        let to = self.resolve(window, index.to_vec());
        let value = self.machine(number);
        let value = self.convert(value, self.program[to.array].ty);
        self.emit(StmtKind::Store { to, value });
    }

    /// Records a loop nest over `shape`.
    fn each(&mut self, shape: &[Index], body: impl FnOnce(&mut Self, &[Index])) -> Result<()> {
        let mut index = Vec::new();
        for (axis, extent) in shape.iter().enumerate() {
            let steps = Steps::new(Kind::USIZE, Index::ZERO, Some(extent.clone()));
            index.push(self.begin_loop(&format!("axis{axis}"), steps)?.index());
        }
        body(self, &index);
        shape.iter().try_for_each(|_| self.end_loop())
    }

    pub fn fill(&mut self, window: &Window, number: &Num) -> Result<()> {
        self.each(&window.shape, |recorder, index| recorder.write(window, index, number))
    }

    pub fn same_shape(&mut self, a: &Window, b: &Window) {
        for (left, right) in a.shape.iter().zip(&b.shape) {
            let equal = self.is_zero(left - right);
            self.check(equal, ErrorKind::Shape, || {
                b.describe(a.describe(Message::default()).text(" does not match "))
            });
        }
    }

    /// A new temporary with the same elements.
    pub fn duplicate(&mut self, from: &Window) -> Result<Window> {
        let to = self.temporary(&from.name, from.kind, from.shape.clone())?;
        self.copy(&to, from)?;
        Ok(to)
    }

    /// Copies as if every element were read before any is written.
    pub fn copy(&mut self, to: &Window, from: &Window) -> Result<()> {
        self.same_shape(to, from);
        let overlap = to.array == from.array && !to.shape.is_empty();
        let from = if overlap { self.duplicate(from)? } else { from.clone() };
        self.each(&to.shape, |recorder, index| {
            let element = recorder.read(&from, index);
            recorder.write(to, index, &element);
        })
    }

    pub fn swap(&mut self, a: &Window, b: &Window) -> Result<()> {
        self.same_shape(a, b);
        self.each(&a.shape, |recorder, index| {
            let (left, right) = (recorder.read(a, index), recorder.read(b, index));
            recorder.write(a, index, &right);
            recorder.write(b, index, &left);
        })
    }
}
