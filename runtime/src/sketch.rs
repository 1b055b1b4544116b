//! Writes scheduled programs by hand, for tests of what the compiler should never make.

use std::sync::Arc;

use nestrel_dsl::ir::*;
use nestrel_dsl::{Assumptions, Element, Executable, Result, Target};

use crate::host::{Caller, Loaded};
use crate::{Arg, ArrayArgMut, Device};

/// The length of the one parameter, an array of `u32` that is not uploaded.
pub const LEN: usize = 64;

/// A program under construction. Each statement that is made lies on the next line, from 1.
pub struct Sketch {
    pub program: Program,
    /// The parameter's twin.
    pub out: ArrayId,
    pub block: Index,
    pub thread: Index,
    /// The arrays in the launch's shared memory, with their offsets.
    pub shared: Vec<(ArrayId, Index)>,
    pub shared_bytes: i128,
}

pub fn constant(value: impl Element) -> Value {
    value.to_scalar().into()
}

pub fn at(array: ArrayId, index: impl Into<Index>) -> Access {
    Access { array, index: vec![index.into()] }
}

impl Sketch {
    pub fn new() -> Self {
        let mut program = Program::default();
        program.new_site(Site { kernel: "sketch".into(), file: "k.rs".into(), ..Site::default() });
        let shape = vec![(LEN as i128).into()];
        let dense = |space| Array::temporary("out", Type::U32, shape.clone(), space);
        let array = program.new_array(Array { origin: Origin::Param, ..dense(Space::Host) });
        let out = program.new_array(Array { origin: Origin::Twin(array), ..dense(Space::Global) });
        let kind = ParamKind::Array { array, shape, writable: true };
        program.signature.params.push(Param { name: "out".into(), kind });
        let [block, thread] = [(); 2].map(|()| program.new_var(Type::U64).into());
        Self { program, out, block, thread, shared: Vec::new(), shared_bytes: 0 }
    }

    pub fn array(&mut self, name: &str, len: i128, space: Space) -> ArrayId {
        let id = self.program.new_array(Array::temporary(name, Type::U32, vec![len.into()], space));
        if space == Space::Shared {
            self.shared.push((id, self.shared_bytes.into()));
            self.shared_bytes += len * 4;
        }
        id
    }

    pub fn record(&mut self) -> ArrayId {
        let shape = vec![(FAULT_RECORD_LEN as i128).into()];
        self.program.new_array(Array::temporary("record", Type::U64, shape, Space::Global))
    }

    pub fn line(&mut self, kind: StmtKind) -> Stmt {
        let site = Site { line: self.program.sites.len() as u32, ..self.program.sites[0].clone() };
        kind.at(self.program.new_site(site))
    }

    pub fn store(&mut self, to: Access, value: impl Into<Value>) -> Stmt {
        self.line(StmtKind::Store { to, value: value.into() })
    }

    pub fn load(&mut self, from: Access) -> (Var, Stmt) {
        let var = self.program.new_var(self.program[from.array].ty);
        (var, self.line(StmtKind::Load { var, from, mask: Value::TRUE }))
    }

    pub fn atomic(&mut self, op: AtomicOp, to: Access, value: Value) -> Stmt {
        let old = self.program.new_var(value.ty());
        self.line(StmtKind::Atomic { old, op, to, value })
    }

    pub fn define(&mut self, ty: Type, value: Rvalue) -> (Var, Stmt) {
        let var = self.program.new_var(ty);
        (var, StmtKind::Let { var, value }.at(SiteId(0)))
    }

    /// Runs `then` where `index` is at least zero.
    pub fn when(&mut self, index: Index, then: Block) -> Block {
        let (condition, test) = self.define(Type::Bool, Rvalue::NonNegative(index));
        let branch = StmtKind::If { condition: condition.into(), then, otherwise: Vec::new() };
        vec![test, branch.at(SiteId(0))]
    }

    /// The program that launches `body`, which is given every global array, runs `then` on the
    /// host, and copies the parameter back.
    pub fn finish(mut self, blocks: i128, threads: u32, body: Block, then: Block) -> Executable {
        let ids = (0..).map(ArrayId).zip(&self.program.arrays);
        let globals: Vec<_> =
            ids.filter(|(_, array)| array.space == Space::Global).map(|(id, _)| id).collect();
        let records = then.iter().filter_map(|stmt| match stmt.kind {
            StmtKind::Raise(record) => Some(StmtKind::Zero(record)),
            _ => None,
        });
        let launch = StmtKind::Launch(Launch {
            name: "sketch_0".into(),
            blocks: blocks.into(),
            threads,
            block_var: self.block.as_var().unwrap(),
            thread_var: self.thread.as_var().unwrap(),
            args: globals.iter().copied().map(LaunchArg::Array).collect(),
            shared: self.shared,
            shared_bytes: self.shared_bytes.into(),
            maps: Vec::new(),
            resident: 0,
            work_per_block: 1,
            body,
        });
        let back = StmtKind::Copy { from: self.out, to: ArrayId(0) };
        let host = globals.into_iter().map(StmtKind::Alloc).chain(records).chain([launch, back]);
        self.program.body =
            host.map(|kind| kind.at(SiteId(0))).chain(then.iter().cloned()).collect();
        let (assumptions, target) = (Assumptions::default(), Target::sm_90());
        Executable { program: self.program, assumptions, target, images: Vec::new() }
    }

    pub fn run(self, blocks: i128, threads: u32, body: Block) -> Result<[u32; LEN]> {
        simulate(&self.finish(blocks, threads, body, Vec::new()))
    }
}

pub fn simulate(executable: &Executable) -> Result<[u32; LEN]> {
    let mut out = [0; LEN];
    call(&Device::simulator(), executable, &mut out).map(|()| out)
}

pub fn call(
    simulator: &Device,
    executable: &Executable,
    out: &mut impl ArrayArgMut<u32, 1>,
) -> Result<()> {
    // SAFETY: the simulator checks every access.
    let load = |_: &_, _: &_| {
        unsafe { Loaded::new(simulator, executable, |_| unreachable!()) }.map(Arc::new)
    };
    Caller::new(&executable.program).call(simulator, &mut [Arg::array_mut(out)], &load).map(drop)
}
