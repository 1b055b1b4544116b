//! Turns a block of statements into a [`Routine`].

use nestrel_dsl::Result;
use nestrel_dsl::ir::{
    Access, ArrayId, Index, LaunchArg, Op, Part, Program, Rvalue, Scalar, SiteId, Stmt, StmtKind,
    Type, Value, Var, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Instruction, Place, Poly, Register, Routine};

/// The statements that one user of the machine adds to the common ones.
pub trait Dialect<'p>: Sized {
    type Effect;

    /// Assembles a block, offering each statement to [`Assembler::common`] first.
    fn block(&mut self, to: &mut Assembler<'p, Self::Effect>, block: &'p [Stmt]) -> Result<()>;
}

/// Where a routine keeps each variable and array.
#[derive(Default)]
pub struct Names {
    pub registers: FxHashMap<Var, Register>,
    pub slots: FxHashMap<ArrayId, usize>,
    /// The array in each slot.
    pub arrays: Vec<ArrayId>,
}

pub struct Assembler<'p, E> {
    pub program: &'p Program,
    routine: Routine<E>,
    names: Names,
    constants: FxHashMap<u64, Register>,
    /// The arrays of rank 0 that need no address.
    scalars: FxHashMap<ArrayId, Register>,
}

impl<'p, E> Assembler<'p, E> {
    pub fn new(program: &'p Program, body: &[Stmt]) -> Self {
        let routine = Routine { instructions: Vec::new(), registers: Vec::new() };
        let (names, constants, scalars) = Default::default();
        let mut assembler = Self { program, routine, names, constants, scalars };
        for array in plain_scalars(program, body) {
            let register = assembler.fresh(0);
            assembler.scalars.insert(array, register);
        }
        assembler
    }

    pub fn finish(self) -> (Routine<E>, Names) {
        (self.routine, self.names)
    }

    fn fresh(&mut self, bits: u64) -> Register {
        self.routine.registers.push(bits);
        (self.routine.registers.len() - 1) as Register
    }

    pub fn register(&mut self, value: impl Into<Value>) -> Register {
        let value = value.into();
        let next = self.routine.registers.len() as Register;
        let register = *match value {
            Value::Const(scalar) => self.constants.entry(scalar.bits).or_insert(next),
            Value::Var(var) => self.names.registers.entry(var).or_insert(next),
        };
        if register == next {
            self.fresh(value.as_const().map_or(0, |scalar| scalar.bits));
        }
        register
    }

    pub fn slot(&mut self, array: ArrayId) -> usize {
        let Names { slots, arrays, .. } = &mut self.names;
        *slots.entry(array).or_insert_with(|| {
            arrays.push(array);
            arrays.len() - 1
        })
    }

    pub fn poly(&mut self, index: &Index) -> Poly {
        Poly::new(index, &mut |var| self.register(var))
    }

    pub fn shape(&mut self, array: ArrayId) -> Box<[Poly]> {
        self.program[array].shape.iter().map(|extent| self.poly(extent)).collect()
    }

    pub fn place(&mut self, access: &Access, site: SiteId) -> Place {
        let offset = self.poly(&self.program[access.array].offset(&access.index));
        Place { slot: self.slot(access.array), offset, site }
    }

    pub fn pause(&mut self, effect: E) {
        self.push(Instruction::Pause(Box::new(effect)));
    }

    /// Pauses only where `condition` is false.
    pub fn pause_unless(&mut self, condition: Value, effect: E) {
        let condition = self.register(condition);
        let skip = self.push(Instruction::JumpIf { condition, target: 0 });
        self.pause(effect);
        self.land(skip);
    }

    fn push(&mut self, instruction: Instruction<E>) -> usize {
        self.routine.instructions.push(instruction);
        self.routine.instructions.len() - 1
    }

    /// Makes an earlier jump lead to the next instruction.
    fn land(&mut self, jump: usize) {
        let here = self.routine.instructions.len() as u32;
        if let Instruction::JumpIf { target, .. } | Instruction::JumpUnless { target, .. } =
            &mut self.routine.instructions[jump]
        {
            *target = here;
        }
    }

    /// Assembles a statement that every dialect has, and says whether it was one.
    pub fn common(
        &mut self,
        stmt: &'p Stmt,
        dialect: &mut impl Dialect<'p, Effect = E>,
    ) -> Result<bool> {
        match &stmt.kind {
            StmtKind::Let { var, value } => self.define(*var, value),
            StmtKind::Load { var, from, mask } => {
                let to = self.register(*var);
                self.load(to, from, *mask, stmt.at);
            }
            StmtKind::Store { to, value } => {
                let from = self.register(*value);
                let store = match self.scalars.get(&to.array) {
                    Some(&to) => Instruction::Move { to, from },
                    None => Instruction::Store { to: Box::new(self.place(to, stmt.at)), from },
                };
                self.push(store);
            }
            StmtKind::Alloc(array) if self.scalars.contains_key(array) => {
                self.clear(self.scalars[array]);
            }
            StmtKind::For(each) => {
                self.counted(each.var, &each.count, |to| dialect.block(to, &each.body))?;
            }
            StmtKind::Repeat(repeat) => {
                let mut exit = 0;
                self.counted(repeat.var, &repeat.limit, |to| {
                    let condition = to.fresh(0);
                    to.load(condition, &Access::scalar(repeat.stop), Value::TRUE, stmt.at);
                    exit = to.push(Instruction::JumpIf { condition, target: 0 });
                    dialect.block(to, &repeat.body)
                })?;
                self.land(exit);
            }
            StmtKind::If { condition, then, otherwise } => {
                let condition = self.register(*condition);
                let mut skip = self.push(Instruction::JumpUnless { condition, target: 0 });
                dialect.block(self, then)?;
                if !otherwise.is_empty() {
                    let end = self.push(Instruction::JumpIf { condition, target: 0 });
                    self.land(std::mem::replace(&mut skip, end));
                    dialect.block(self, otherwise)?;
                }
                self.land(skip);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn clear(&mut self, to: Register) {
        let from = self.register(Scalar::FALSE);
        self.push(Instruction::Move { to, from });
    }

    fn counted(
        &mut self,
        var: Var,
        count: &Index,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (counter, limit, count) = (self.register(var), self.fresh(0), self.poly(count));
        self.clear(counter);
        self.push(Instruction::Count { to: limit, count: Box::new(count) });
        let skip = self.push(Instruction::JumpUnless { condition: limit, target: 0 });
        body(self)?;
        self.push(Instruction::Next { counter, limit, target: skip as u32 + 1 });
        self.land(skip);
        Ok(())
    }

    fn load(&mut self, to: Register, from: &Access, mask: Value, site: SiteId) {
        let load = match self.scalars.get(&from.array).copied() {
            Some(from) if mask == Value::TRUE => Instruction::Move { to, from },
            Some(from) => {
                let operands = [self.register(mask), from, self.register(Scalar::FALSE)];
                Instruction::Select { to, operands }
            }
            None => {
                let from = Box::new(self.place(from, site));
                Instruction::Load { to, from, mask: self.register(mask) }
            }
        };
        self.push(load);
    }

    fn define(&mut self, var: Var, value: &Rvalue) {
        let to = self.register(var);
        let instruction = match value {
            Rvalue::Op(op, values) => {
                let operands = [0, 1, 2].map(|n| self.register(values[n.min(values.len() - 1)]));
                match (*op, var.ty) {
                    (Op::Select, _) => Instruction::Select { to, operands },
                    (Op::Fma, Type::F32) => Instruction::FmaF32 { to, operands },
                    (Op::Add, Type::F32) => Instruction::AddF32 { to, operands },
                    (Op::Mul, Type::F32) => Instruction::MulF32 { to, operands },
                    (op, result) => {
                        Instruction::Op { op, to, operands, ty: values[0].ty(), result }
                    }
                }
            }
            Rvalue::Index(index) => {
                Instruction::Index { to, ty: var.ty, index: Box::new(self.poly(index)) }
            }
            Rvalue::NonNegative(index) => {
                Instruction::NonNegative { to, index: Box::new(self.poly(index)) }
            }
            Rvalue::IsZero(index) => Instruction::IsZero { to, index: Box::new(self.poly(index)) },
        };
        self.push(instruction);
    }
}

/// The arrays of rank 0 that `body` makes, and only loads and stores, outside any launch.
fn plain_scalars(program: &Program, body: &[Stmt]) -> Vec<ArrayId> {
    let (mut made, mut addressed) = (Vec::new(), FxHashSet::default());
    walk(body, &mut |stmt| match &stmt.kind {
        StmtKind::Alloc(array) if program[*array].rank() == 0 => made.push(*array),
        StmtKind::Load { .. } | StmtKind::Store { .. } | StmtKind::Repeat(_) => {}
        StmtKind::Launch(launch) => {
            addressed.extend(launch.args.iter().filter_map(|arg| match arg {
                LaunchArg::Array(array) => Some(*array),
                LaunchArg::Scalar(_) => None,
            }));
            walk(&launch.body, &mut |inner| {
                if let StmtKind::Alloc(array) = inner.kind {
                    addressed.insert(array);
                }
            });
        }
        _ => stmt.parts(|part| {
            if let Part::Reads(array) | Part::Writes(array) = part {
                addressed.insert(*array);
            }
        }),
    });
    made.retain(|array| !addressed.contains(array));
    made
}
