//! Modules, and the functions in them.

use nestrel_dsl::ir::*;

use super::integers::Width;
use super::memory::Memref;
use super::{Emitter, Held, Side, emit, list, op, quoted};
use crate::analysis::effects::{Effects, contains};
use crate::analysis::facts::{Facts, inspect};

/// The name of the `gpu.module`.
pub const MODULE: &str = "nestrel.kernels";
/// The attribute of a parameter that is a tensor map, and of no other.
pub const MAP_ALIGNMENT: &str = "llvm.align = 64 : i64";

/// What `gpu.dynamic_shared_memory` lowers to. Left to itself, MLIR defines an internal array of no
/// bytes, from which LLVM concludes that no two accesses to shared memory overlap.
const SHARED_MEMORY: &str = "llvm.mlir.global external @shared_memory() \
    {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<0 x i8>";

type Wanted<'a> = &'a dyn Fn(&str) -> bool;

/// The program as one function, after its tables and the kernels that it launches, if any. If
/// `flat`, its accesses have been flattened.
pub fn whole_module(program: &Program, facts: &mut Facts, flat: bool) -> String {
    module_of(Emitter::new(program, facts, flat))
}

/// [`whole_module`] of a finished program for a GPU, which has memory there even if it launches nothing.
pub fn finished_module(program: &Program, facts: &mut Facts) -> String {
    module_of(Emitter { has_device: true, ..Emitter::new(program, facts, true) })
}

fn module_of(mut emitter: Emitter<'_>) -> String {
    emitter.line(if emitter.has_device {
        "module attributes {gpu.container_module} {"
    } else {
        "module {"
    });
    emitter.region(|this| {
        if this.has_device {
            this.gpu_module(&|_| true);
        }
        this.function();
        this.declare_imports();
    });
    emitter.line("}");
    emitter.finish()
}

/// Only the `gpu.module` of [`whole_module`], with the launches whose names are `wanted`.
pub fn device_module(program: &Program, facts: &mut Facts, wanted: Wanted<'_>) -> String {
    let mut emitter = Emitter::new(program, facts, true);
    emitter.line("module attributes {gpu.container_module} {");
    emitter.region(|this| this.gpu_module(wanted));
    emitter.line("}");
    emitter.finish()
}

/// A function for each launch, which runs the blocks from its first argument up to its second.
pub fn cpu_module(program: &Program, facts: &mut Facts) -> String {
    let mut emitter = Emitter::new(program, facts, true);
    emitter.line("module {");
    emitter.region(|this| {
        this.entries(Side::Cpu, &|_| true);
        this.declare_imports();
    });
    emitter.line("}");
    emitter.finish()
}

impl Emitter<'_> {
    fn declare_imports(&mut self) {
        std::mem::take(&mut self.imports).iter().for_each(|declaration| self.line(declaration));
    }

    fn gpu_module(&mut self, wanted: Wanted<'_>) {
        self.line(&format!("gpu.module @{MODULE} {{"));
        self.region(|this| {
            let shares = |kind: &StmtKind| matches!(kind, StmtKind::Launch(launch) if !launch.shared.is_empty());
            if contains(&this.program.body, &shares) {
                this.line(SHARED_MEMORY);
            }
            this.entries(Side::Gpu, wanted);
            this.declare_imports();
        });
        self.line("}");
    }

    fn entries(&mut self, side: Side, wanted: Wanted<'_>) {
        self.side = side;
        let mut host_facts = self.facts.clone();
        inspect(&self.program.body, &mut host_facts, &mut |stmt, facts| {
            if let StmtKind::Launch(launch) = &stmt.kind
                && wanted(&launch.name)
            {
                std::mem::swap(self.facts, facts);
                self.at = stmt.at;
                self.entry(stmt, launch);
                std::mem::swap(self.facts, facts);
            }
        });
        self.side = Side::Host;
    }

    /// An array is passed as a bare pointer, for which MLIR wants a static shape.
    pub(super) fn parameter_type(&self, argument: LaunchArg) -> String {
        match argument {
            LaunchArg::Scalar(var) => self.type_name(var.ty).into(),
            LaunchArg::Array(array) => {
                self.memref_type([Some(0)], self.program[array].ty, Space::Host)
            }
        }
    }

    fn entry(&mut self, stmt: &Stmt, launch: &Launch) {
        let writes = Effects::of(&launch.body, self.program).writes;
        let mut changing = std::collections::BTreeSet::new();
        if launch.overlaps() {
            walk(&self.program.body, &mut |stmt| {
                if let StmtKind::Launch(other) = &stmt.kind {
                    changing.extend(Effects::without_variables(&other.body).writes);
                }
            });
        }
        // `noalias` would let LLVM keep values across a barrier, after which other threads' show.
        let shares = |array: ArrayId| {
            contains(&launch.body, &|kind| match kind {
                StmtKind::Atomic { to, .. } => to.array == array,
                kind => *kind == StmtKind::Barrier,
            })
        };
        let names: Vec<_> = launch.args.iter().map(|_| self.fresh()).collect();
        let mut parameters: Vec<_> = (launch.args.iter().zip(&names))
            .map(|(&argument, name)| {
                let promises = match argument {
                    LaunchArg::Array(array)
                        if contains(&launch.body, &|it| *it == StmtKind::GridBarrier(array)) =>
                    {
                        ""
                    }
                    // An earlier launch may still write it, so no load may move ahead of the wait.
                    LaunchArg::Array(array)
                        if launch.overlaps_calls() || changing.contains(&array) =>
                    {
                        ""
                    }
                    LaunchArg::Array(array) if !writes.contains(&array) => {
                        " {llvm.noalias, llvm.readonly}"
                    }
                    LaunchArg::Array(array) if !shares(array) => " {llvm.noalias}",
                    _ => "",
                };
                format!("{name}: {}{promises}", self.parameter_type(argument))
            })
            .collect();
        self.maps = launch.maps.iter().map(|_| self.fresh()).collect();
        parameters
            .extend(self.maps.iter().map(|map| format!("{map}: !llvm.ptr {{{MAP_ALIGNMENT}}}")));
        let [first, end] = [self.fresh(), self.fresh()];
        if self.side == Side::Gpu {
            let mut block = format!("known_block_size = array<i32: {}, 1, 1>", launch.threads);
            if launch.resident > 0 {
                block += &format!(", nvvm.minctasm = {} : i32", launch.resident);
            }
            if contains(
                &launch.body,
                &|it| matches!(it, StmtKind::Tile(it) if it.op == TileOp::MeetPair),
            ) {
                block += ", nvvm.cluster_dim = array<i32: 2, 1, 1>";
            }
            self.line(&format!(
                "gpu.func @{}({}) kernel attributes {{{block}}} {{",
                launch.name,
                list(parameters)
            ));
        } else {
            parameters.insert(0, format!("{first}: i64, {end}: i64"));
            self.line(&format!("func.func @{}({}) {{", launch.name, list(parameters)));
        }
        self.region(|this| {
            this.facts.enter(stmt, 0);
            launch
                .args
                .iter()
                .zip(names)
                .for_each(|(&argument, name)| this.receive(argument, name));
            this.on_chip_arrays(launch);
            if this.side == Side::Gpu {
                for (var, operation) in
                    [(launch.block_var, "block_id"), (launch.thread_var, "thread_id")]
                {
                    let id = op!(this, "gpu.{operation} x");
                    let id = this.resize(id, Width::Index, Width::Bits(32), true);
                    this.vars.insert(var, Held::Exact(id, Width::Bits(32)));
                }
                this.block(&launch.body);
                return emit!(this, "gpu.return");
            }
            let ([zero, one], block) =
                ([0, 1].map(|value| this.integer(value, Width::Bits(64))), this.fresh());
            this.vars.extend(
                [(launch.thread_var, zero), (launch.block_var, block)]
                    .map(|(var, name)| (var, Held::Exact(name, Width::Bits(64)))),
            );
            this.line(&format!("scf.for {block} = {first} to {end} step {one} : i64 {{"));
            this.region(|this| this.block(&launch.body));
            emit!(this, "}}");
            emit!(this, "func.return");
        });
        emit!(self, "}}");
    }

    fn receive(&mut self, argument: LaunchArg, mut name: super::Ssa) {
        let array = match argument {
            LaunchArg::Scalar(var) => {
                self.vars.insert(var, Held::Machine(name));
                return;
            }
            LaunchArg::Array(array) => array,
        };
        let ty = self.memref_type([Some(0)], self.program[array].ty, Space::Global);
        if self.side == Side::Gpu {
            name = op!(
                self,
                "memref.memory_space_cast {name} : {} to {ty}",
                self.parameter_type(argument)
            );
        }
        self.adopt(array, Memref::new(name, ty), Space::Global);
    }

    fn on_chip_arrays(&mut self, launch: &Launch) {
        let bytes = self.memref_type([None], Type::U8, Space::Shared);
        let shared =
            (!launch.shared.is_empty()).then(|| op!(self, "gpu.dynamic_shared_memory : {bytes}"));
        for ((id, offset), shared) in launch.shared.iter().zip(shared.into_iter().cycle()) {
            let array = &self.program[*id];
            let (offset, length) = (
                self.index(offset, Width::Index),
                self.index(&array.element_count(), Width::Index),
            );
            let ty = self.memref_type([None], array.ty, Space::Shared);
            let name = op!(self, "memref.view {shared}[{offset}][{length}] : {bytes} to {ty}");
            self.memrefs.insert(*id, Memref::new(name, ty));
        }
        walk(&launch.body, &mut |stmt| match stmt.kind {
            StmtKind::Alloc(id) if !self.is_register(id) => {
                let array = &self.program[id];
                let ty = self.memref_type(
                    [array.element_count().as_constant()],
                    array.ty,
                    Space::Private,
                );
                let name = op!(self, "memref.alloca() {{alignment = 16}} : {ty}");
                self.memrefs.insert(id, Memref::new(name, ty));
            }
            _ => {}
        });
    }

    /// The type that an array has for the caller, whose view of it no pass changes.
    fn declared_type(&self, array: ArrayId, shape: &[Index]) -> String {
        self.memref_type(shape.iter().map(Index::as_constant), self.program[array].ty, Space::Host)
    }

    fn function(&mut self) {
        let program = self.program;
        let tables =
            (0..).map(ArrayId).zip(&program.arrays).filter_map(|(id, array)| match &array.origin {
                Origin::Table(bytes) => Some((id, bytes, self.declared_type(id, &array.shape))),
                _ => None,
            });
        let tables: Vec<_> = tables.collect();
        for (id, bytes, ty) in &tables {
            let data = match program[*id].ty {
                _ if bytes.is_empty() => String::new(),
                Type::Bool => nested_truths(bytes, &program[*id].shape),
                _ => format!(
                    "\"0x{}\"",
                    bytes.iter().map(|byte| format!("{byte:02X}")).collect::<String>()
                ),
            };
            self.line(&format!(
                "memref.global \"private\" constant @table.{} : {ty} = dense<{data}>",
                id.0
            ));
        }
        let parameters: Vec<_> = (program.signature.params.iter())
            .map(|param| match &param.kind {
                ParamKind::Scalar(var) => (self.fresh(), self.type_name(var.ty).to_string()),
                ParamKind::Array { array, shape, .. } => {
                    (self.fresh(), self.declared_type(*array, shape))
                }
            })
            .collect();
        let result_type = |&id: &ArrayId| match program[id].rank() {
            0 => self.type_name(program[id].ty).to_string(),
            _ => self.declared_type(id, &program[id].shape),
        };
        let results = list(program.signature.results.iter().map(result_type));
        let typed = list(parameters.iter().map(|(name, ty)| format!("{name}: {ty}")));
        self.line(&format!(
            "func.func @{}({typed}) -> ({results}) {{",
            quoted(&program.signature.name)
        ));
        self.region(|this| {
            this.arguments(parameters);
            for (id, _, ty) in tables {
                let name = op!(this, "memref.get_global @table.{} : {ty}", id.0);
                this.adopt(id, Memref::new(name, ty), Space::Host);
            }
            program.signature.results.iter().for_each(|&result| this.allocate(result));
            this.block(&program.body);
            let returned = |&id: &ArrayId| match program[id].rank() {
                0 => this.element(&Access::scalar(id)),
                _ => this.memrefs[&id].whole.0,
            };
            let values = list(program.signature.results.iter().map(returned).collect::<Vec<_>>());
            emit!(
                this,
                "func.return {values}{}{results}",
                if results.is_empty() { "" } else { " : " }
            );
        });
        emit!(self, "}}");
    }

    fn arguments(&mut self, parameters: Vec<(super::Ssa, String)>) {
        let (program, mut arrays) = (self.program, Vec::new());
        for (param, (name, ty)) in program.signature.params.iter().zip(parameters) {
            match &param.kind {
                ParamKind::Scalar(var) => _ = self.vars.insert(*var, Held::Machine(name)),
                ParamKind::Array { array, shape, .. } => {
                    arrays.push((*array, shape, Memref::new(name, ty)))
                }
            }
        }
        for size in &program.signature.sizes {
            let axis_of =
                |shape: &[Index]| shape.iter().position(|extent| extent.as_var() == Some(size.var));
            if let Some((axis, Memref { name, ty, .. })) =
                arrays.iter().find_map(|(_, shape, memref)| Some((axis_of(shape)?, memref)))
            {
                let axis = self.integer(axis as i128, Width::Index);
                let extent = op!(self, "memref.dim {name}, {axis} : {ty}");
                self.vars.insert(size.var, Held::Exact(extent, Width::Index));
                self.affine.insert(size.var, true);
            }
        }
        arrays.into_iter().for_each(|(array, _, memref)| self.adopt(array, memref, Space::Host));
        // The arguments of this function are dense.
        for array in &program.arrays {
            for (axis, &stride) in array.strides.iter().enumerate() {
                let elements = array.shape[axis + 1..]
                    .iter()
                    .fold(Index::ONE, |product, extent| product * extent);
                let elements = self.index(&elements, Width::Index);
                self.vars.insert(stride, Held::Exact(elements, Width::Index));
            }
        }
    }
}

/// A table of `bool`, for which MLIR has no plain hexadecimal form.
fn nested_truths(bytes: &[u8], shape: &[Index]) -> String {
    let Some((extent, inner)) = shape.split_first() else { return (bytes[0] != 0).to_string() };
    let rows = bytes.chunks(bytes.len() / extent.as_constant().unwrap_or(1) as usize);
    format!("[{}]", list(rows.map(|row| nested_truths(row, inner))))
}
