//! Arrays, and reading and writing their elements.

use nestrel_dsl::ir::*;

use super::integers::Width;
use super::{Computed, Emitter, Held, Side, Ssa, emit, list, op};
use crate::analysis::layout::offset;

#[derive(Clone)]
pub struct Memref {
    pub name: Ssa,
    pub ty: String,
    /// The allocation that it views, with its type.
    pub whole: (Ssa, String),
}

impl Memref {
    pub fn new(name: Ssa, ty: String) -> Self {
        Self { name, whole: (name, ty.clone()), ty }
    }
}

impl Emitter<'_> {
    /// The type of an array with these extents, of which `None` is dynamic.
    pub(super) fn memref_type(
        &self,
        extents: impl IntoIterator<Item = Option<i128>>,
        ty: Type,
        space: Space,
    ) -> String {
        let extent = |extent: Option<i128>| {
            extent.map_or("?x".into(), |extent| format!("{}x", extent.max(0)))
        };
        let space = match space {
            Space::Global if self.side != Side::Cpu => ", #gpu.address_space<global>",
            Space::Shared => ", #gpu.address_space<workgroup>",
            Space::Private if self.side != Side::Cpu => ", #gpu.address_space<private>",
            _ => "",
        };
        format!(
            "memref<{}{}{space}>",
            extents.into_iter().map(extent).collect::<String>(),
            self.type_name(ty)
        )
    }

    /// Makes `whole` the memory of `array`, seen as one axis where accesses are flattened.
    pub(super) fn adopt(&mut self, array: ArrayId, whole: Memref, space: Space) {
        let mut memref = whole.clone();
        if self.flat {
            let length = match self.side {
                Side::Host => self.index(&self.program[array].element_count(), Width::Index),
                // A launch gets bare pointers, and needs no lengths.
                _ => self.integer(MAX_COUNT / 8, Width::Index),
            };
            memref.ty = self.memref_type([None], self.program[array].ty, space);
            memref.name = self.reinterpret(&whole, &length.to_string(), &memref.ty);
        }
        self.memrefs.insert(array, memref);
    }

    pub(super) fn reinterpret(
        &mut self,
        Memref { name, ty, .. }: &Memref,
        length: &str,
        to: &str,
    ) -> Ssa {
        op!(
            self,
            "memref.reinterpret_cast {name} to offset: [0], sizes: [{length}], strides: [1] : {ty} to {to}"
        )
    }

    pub(super) fn allocate(&mut self, id: ArrayId) {
        let array = &self.program[id];
        if self.is_register(id) {
            let zero = self.constant(Scalar::zero(array.ty));
            self.registers.insert(id, zero);
        } else if self.side == Side::Host && self.is_on_device(id) {
            self.allocate_on_device(id);
        } else if self.side == Side::Host {
            let dynamic = array.shape.iter().filter(|extent| extent.as_constant().is_none());
            let extents =
                list(dynamic.map(|extent| self.index(extent, Width::Index)).collect::<Vec<_>>());
            let ty =
                self.memref_type(array.shape.iter().map(Index::as_constant), array.ty, array.space);
            let name = op!(self, "memref.alloc({extents}) : {ty}");
            self.adopt(id, Memref::new(name, ty), array.space);
        }
    }

    pub(super) fn release(&mut self, array: ArrayId) {
        let in_memory = self.registers.remove(&array).is_none() && self.side == Side::Host;
        match self.memrefs.get(&array).filter(|_| in_memory).map(|memref| memref.whole.clone()) {
            Some((name, ty)) if self.is_on_device(array) => {
                self.in_stream(|token| format!("gpu.dealloc {token} {name} : {ty}"))
            }
            Some((name, ty)) => emit!(self, "memref.dealloc {name} : {ty}"),
            None => {}
        }
    }

    pub(super) fn is_register(&self, id: ArrayId) -> bool {
        let array = &self.program[id];
        array.rank() == 0
            && matches!(array.origin, Origin::Temporary | Origin::Result)
            && matches!(array.space, Space::Unplaced | Space::Private | Space::Host)
            && !self.copied.contains(&id)
    }

    /// The dialect that can name an element, the element, and the type of its array.
    fn place(&mut self, access: &Access) -> (&'static str, String, String) {
        let Memref { name, ty, .. } = self.memrefs[&access.array].clone();
        let subscripts =
            if self.flat { vec![offset(access, self.program)] } else { access.index.clone() };
        let mut operand =
            |name: Ssa, symbol| if symbol { format!("symbol({name})") } else { name.to_string() };
        let affine: Option<Vec<_>> =
            subscripts.iter().map(|index| self.affine_expression(index, &mut operand)).collect();
        match affine {
            Some(subscripts) => ("affine", format!("{name}[{}]", list(subscripts)), ty),
            None => {
                let subscripts: Vec<_> =
                    subscripts.iter().map(|index| self.address(index)).collect();
                ("memref", format!("{name}[{}]", list(subscripts)), ty)
            }
        }
    }

    /// MLIR would take a 64-bit integer to be aligned to 4 bytes, and have the card move it in two.
    fn alignment(&self, dialect: &str, array: ArrayId) -> &'static str {
        let array = &self.program[array];
        let is_wide = array.ty.bytes() == 8 && array.space != Space::Private;
        if is_wide && self.side == Side::Gpu && dialect == "memref" {
            " {alignment = 8}"
        } else {
            ""
        }
    }

    pub(super) fn element(&mut self, access: &Access) -> Ssa {
        self.registers.get(&access.array).copied().unwrap_or_else(|| {
            let (dialect, place, ty) = self.place(access);
            let alignment = self.alignment(dialect, access.array);
            op!(self, "{dialect}.load {place}{alignment} : {ty}")
        })
    }

    pub(super) fn load(&mut self, vars: &[Var], from: &Access, mask: Value) {
        let (lanes, element) = (vars.len(), vars[0].ty);
        let scalar = self.type_name(element);
        let ty = if lanes > 1 { format!("vector<{lanes}x{scalar}>") } else { scalar.into() };
        let in_memory = !self.registers.contains_key(&from.array);
        let place = in_memory.then(|| self.place(from));
        let read = |this: &mut Self| match &place {
            None => this.element(from),
            Some((dialect, place, memref)) if lanes == 1 => {
                let alignment = this.alignment(dialect, from.array);
                op!(this, "{dialect}.load {place}{alignment} : {memref}")
            }
            Some((_, place, memref)) => op!(
                this,
                "vector.load {place} {{alignment = {}}} : {memref}, {ty}",
                lanes * element.bytes()
            ),
        };
        let loaded = if mask == Value::TRUE {
            read(self)
        } else {
            let (mask, mut zero, result) =
                (self.value(mask), self.constant(Scalar::zero(element)), self.fresh());
            if lanes > 1 {
                zero = self.literal(format!(
                    "dense<{}> : {ty}",
                    if scalar.contains('f') { "0.0" } else { "0" }
                ));
            }
            self.line(&format!("{result} = scf.if {mask} -> ({ty}) {{"));
            self.region(|this| {
                let value = read(this);
                emit!(this, "scf.yield {value} : {ty}");
            });
            self.line("} else {");
            self.region(|this| emit!(this, "scf.yield {zero} : {ty}"));
            emit!(self, "}}");
            result
        };
        self.note_fields(vars, loaded, &ty);
        for (lane, &var) in vars.iter().enumerate() {
            let value = if lanes > 1 {
                op!(self, "vector.extract {loaded}[{lane}] : {scalar} from {ty}")
            } else {
                loaded
            };
            self.vars.insert(var, Held::Machine(value));
        }
    }

    pub(super) fn store(&mut self, to: &Access, values: &[Value]) {
        let (element, lanes) = (values[0].ty(), values.len());
        let values: Vec<_> = values.iter().map(|&value| self.value(value)).collect();
        if let Some(register) = self.registers.get_mut(&to.array) {
            *register = values[0];
            return;
        }
        let (dialect, place, memref) = self.place(to);
        if lanes == 1 {
            let alignment = self.alignment(dialect, to.array);
            return emit!(self, "{dialect}.store {}, {place}{alignment} : {memref}", values[0]);
        }
        let ty = format!("vector<{lanes}x{}>", self.type_name(element));
        let vector = op!(self, "vector.from_elements {} : {ty}", list(values));
        emit!(
            self,
            "vector.store {vector}, {place} {{alignment = {}}} : {memref}, {ty}",
            lanes * element.bytes()
        );
    }

    fn pointer_type(&self, array: ArrayId) -> &'static str {
        match (self.side, self.program[array].space) {
            (Side::Gpu, Space::Shared) => "!llvm.ptr<3>",
            (Side::Gpu, _) => "!llvm.ptr<1>",
            _ => "!llvm.ptr",
        }
    }

    /// The address of an element, which need not be in bounds.
    pub(super) fn pointer(&mut self, access: &Access) -> Ssa {
        let Memref { name, ty: memref, .. } = self.memrefs[&access.array].clone();
        let (pointer, element) = (self.pointer_type(access.array), self.program[access.array].ty);
        let start = self.cached(Computed::Start(access.array), |this| {
            let start =
                op!(this, "memref.extract_aligned_pointer_as_index {name} : {memref} -> index");
            let start = this.resize(start, Width::Index, Width::Bits(64), true);
            op!(this, "llvm.inttoptr {start} : i64 to {pointer}")
        });
        let offset = self.address(&offset(access, self.program));
        let offset = self.resize(offset, Width::Index, Width::Bits(64), true);
        let stride = format!("i{}", 8 * element.bytes());
        op!(self, "llvm.getelementptr {start}[{offset}] : ({pointer}, i64) -> {pointer}, {stride}")
    }

    /// Each block's first thread adds to the word so that the sum flips its top bit, and waits for that.
    pub(super) fn grid_barrier(&mut self, word: ArrayId) {
        const CODE: &str = "{ .reg .pred p; .reg .u32 step, old, now; \
            mov.u32 now, %tid.x; setp.ne.u32 p, now, 0; @p bra DONE; \
            mov.u32 step, %nctaid.x; sub.u32 step, 0x80000001, step; \
            mov.u32 now, %ctaid.x; setp.eq.u32 p, now, 0; selp.u32 step, step, 1, p; \
            atom.add.release.gpu.u32 old, [$0], step; \
            WAIT: ld.acquire.gpu.u32 now, [$0]; xor.b32 now, now, old; setp.ge.s32 p, now, 0; @p bra WAIT; \
            DONE: }";
        let (address, pointer) = (
            self.pointer(&Access { array: word, index: vec![Index::ZERO] }),
            self.pointer_type(word),
        );
        emit!(
            self,
            "llvm.inline_asm has_side_effects \"{CODE}\", \"l,~{{memory}}\" {address} : ({pointer}) -> ()"
        );
    }

    /// Written in the LLVM dialect, since `memref`'s atomics order all memory around them.
    pub(super) fn atomic(&mut self, old: Var, operation: AtomicOp, to: &Access, value: Value) {
        if self.program[to.array].space == Space::Private {
            // No other thread is there to come in between.
            self.load(&[old], to, Value::TRUE);
            let new = match operation {
                AtomicOp::Apply(op) => self.operation(op, &[old.into(), value], old.ty),
                AtomicOp::Read => return,
                _ => self.value(value),
            };
            let (dialect, place, memref) = self.place(to);
            return emit!(self, "{dialect}.store {new}, {place} : {memref}");
        }
        let scope = match (self.side, self.program[to.array].space) {
            (Side::Gpu, Space::Shared) => " syncscope(\"block\")",
            (Side::Gpu, _) => " syncscope(\"device\")",
            _ => "",
        };
        let (address, pointer) = (self.pointer(to), self.pointer_type(to.array));
        let only_reads = operation == AtomicOp::Read
            || operation == AtomicOp::Apply(Op::Or) && value == Scalar::zero(old.ty).into();
        let (own, bytes) = (self.type_name(old.ty), old.ty.bytes());
        // All but arithmetic is on the bits.
        let ty = if matches!(operation, AtomicOp::Apply(_)) {
            own.into()
        } else {
            format!("i{}", 8 * bytes)
        };
        let [widen, narrow] =
            if old.ty == Type::Bool { ["extui", "trunci"] } else { ["bitcast"; 2] };
        let bits = |this: &mut Self, value| match this.value(value) {
            value if ty == own => value,
            value => op!(this, "arith.{widen} {value} : {own} to {ty}"),
        };
        let (value, order) =
            (bits(self, value), format!("atomic{scope} monotonic {{alignment = {bytes}}}"));
        let swap = |this: &mut Self, expected| {
            let expected = bits(this, expected);
            let pair = op!(
                this,
                "llvm.cmpxchg {address}, {expected}, {value}{scope} monotonic monotonic : {pointer}, {ty}"
            );
            op!(this, "llvm.extractvalue {pair}[0] : !llvm.struct<({ty}, i1)>")
        };
        let update = |this: &mut Self, name: &str| {
            op!(this, "llvm.atomicrmw {name} {address}, {value}{scope} monotonic : {pointer}, {ty}")
        };
        let result = match operation {
            _ if only_reads => op!(self, "llvm.load {address} {order} : {pointer} -> {ty}"),
            AtomicOp::Read | AtomicOp::Write => {
                emit!(self, "llvm.store {value}, {address} {order} : {ty}, {pointer}");
                value
            }
            AtomicOp::Exchange => update(self, "xchg"),
            AtomicOp::SetIfZero => swap(self, Scalar::zero(old.ty).into()),
            AtomicOp::CompareExchange(expected) => swap(self, expected),
            AtomicOp::Apply(op) => {
                let prefix = match op {
                    Op::Add if old.ty.is_float() => "f",
                    Op::Min | Op::Max if !old.ty.is_signed() => "u",
                    Op::And | Op::Or | Op::Xor => "_",
                    _ => "",
                };
                update(self, &format!("{prefix}{op:?}").to_lowercase())
            }
        };
        let result =
            if ty == own { result } else { op!(self, "arith.{narrow} {result} : {ty} to {own}") };
        self.vars.insert(old, Held::Machine(result));
    }
}
