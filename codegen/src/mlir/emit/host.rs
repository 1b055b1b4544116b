//! What the host asks of the device, as asynchronous `gpu` operations. Nestrel's runtime does not
//! run these; they are for people who take the module to another pipeline.

use nestrel_dsl::ir::*;

use super::functions::MODULE;
use super::integers::Width;
use super::memory::Memref;
use super::{Emitter, emit, list, op};

impl Emitter<'_> {
    /// Whether the host has to ask the device for an array.
    pub(super) fn is_on_device(&self, array: ArrayId) -> bool {
        self.has_device && self.program[array].space == Space::Global
    }

    /// Runs the operation that `text` gives for an `async [..]` clause, and waits for it.
    pub(super) fn in_stream(&mut self, text: impl FnOnce(String) -> String) {
        let start = op!(self, "gpu.wait async");
        let done = op!(self, "{}", text(format!("async [{start}]")));
        emit!(self, "gpu.wait [{done}]");
    }

    /// The stock lowering of the host's side knows no address spaces, so kernels cast to theirs.
    pub(super) fn allocate_on_device(&mut self, id: ArrayId) {
        let array = &self.program[id];
        let (length, ty) = (
            self.index(&array.element_count(), Width::Index),
            self.memref_type([None], array.ty, Space::Host),
        );
        let (start, name, done) = (op!(self, "gpu.wait async"), self.fresh(), self.fresh());
        emit!(self, "{name}, {done} = gpu.alloc async [{start}] ({length}) : {ty}");
        emit!(self, "gpu.wait [{done}]");
        self.memrefs.insert(id, Memref::new(name, ty));
    }

    pub(super) fn copy(&mut self, from: ArrayId, to: ArrayId) {
        let [from, to] = [from, to].map(|array| self.memrefs[&array].clone());
        self.in_stream(|token| {
            format!("gpu.memcpy {token} {}, {} : {}, {}", to.name, from.name, to.ty, from.ty)
        });
    }

    /// By a copy, since the stock `gpu.memset` takes only elements of 16 and 32 bits.
    pub(super) fn zero(&mut self, array: ArrayId) {
        let zero = self.constant(Scalar::zero(self.program[array].ty));
        self.with_host_buffer(array, |this, host, length| {
            let Memref { name, ty, .. } = this.memrefs[&array].clone();
            let ([first, one], at) = ([0, 1].map(|value| this.integer(value, Width::Index)), this.fresh());
            emit!(this, "scf.for {at} = {first} to {length} step {one} {{ memref.store {zero}, {host}[{at}] : {ty} }}");
            this.in_stream(|token| format!("gpu.memcpy {token} {name}, {host} : {ty}, {ty}"));
        });
    }

    pub(super) fn raise(&mut self, record: ArrayId) {
        self.with_host_buffer(record, |this, host, _| {
            let Memref { name, ty, .. } = this.memrefs[&record].clone();
            this.in_stream(|token| format!("gpu.memcpy {token} {host}, {name} : {ty}, {ty}"));
            let (first, none) =
                (this.integer(0, Width::Index), this.constant(Scalar::zero(Type::U64)));
            let fault = op!(this, "memref.load {host}[{first}] : {ty}");
            let clean = op!(this, "arith.cmpi eq, {fault}, {none} : i64");
            emit!(this, "cf.assert {clean}, \"a check failed in a kernel\"");
        });
    }

    fn with_host_buffer(
        &mut self,
        like: ArrayId,
        body: impl FnOnce(&mut Self, super::Ssa, super::Ssa),
    ) {
        let (length, ty) = (
            self.index(&self.program[like].element_count(), Width::Index),
            self.memrefs[&like].ty.clone(),
        );
        let host = op!(self, "memref.alloc({length}) : {ty}");
        body(self, host, length);
        emit!(self, "memref.dealloc {host} : {ty}");
    }

    pub(super) fn launch(&mut self, launch: &Launch) {
        let mut arguments = Vec::new();
        for &argument in &launch.args {
            let ty = self.parameter_type(argument);
            let name = match argument {
                LaunchArg::Scalar(var) => self.value(var.into()),
                LaunchArg::Array(array) => {
                    self.reinterpret(&self.memrefs[&array].clone(), "0", &ty)
                }
            };
            arguments.push(format!("{name} : {ty}"));
        }
        let arguments = if arguments.is_empty() {
            String::new()
        } else {
            format!(" args({})", list(arguments))
        };
        let [blocks, threads, one] =
            [&launch.blocks, &i128::from(launch.threads).into(), &Index::ONE]
                .map(|n| self.index(n, Width::Index));
        let (shared, any) = (
            self.index(&launch.shared_bytes, Width::Bits(32)),
            self.test(&(&launch.blocks - 1), "ge"),
        );
        self.line(&format!("scf.if {any} {{"));
        self.region(|this| {
            let shape = format!("blocks in ({blocks}, {one}, {one}) threads in ({threads}, {one}, {one})");
            let callee = format!("@{MODULE}::@{}", launch.name);
            this.in_stream(|token| format!("gpu.launch_func {token} {callee} {shape} dynamic_shared_memory_size {shared}{arguments}"));
        });
        emit!(self, "}}");
    }
}
