//! What passes share for writing IR: appending statements, and copying code under a renaming.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

/// Appends statements from one source location to a block.
pub struct Writer<'a> {
    pub program: &'a mut Program,
    pub block: &'a mut Block,
    pub at: SiteId,
}

impl<'a> Writer<'a> {
    pub fn new(program: &'a mut Program, block: &'a mut Block, at: SiteId) -> Self {
        Self { program, block, at }
    }

    pub fn push(&mut self, kind: StmtKind) {
        self.block.push(kind.at(self.at));
    }

    pub fn bind(&mut self, ty: Type, value: Rvalue) -> Var {
        let var = self.program.new_var(ty);
        self.push(StmtKind::Let { var, value });
        var
    }

    pub fn op(&mut self, ty: Type, op: Op, operands: &[Value]) -> Value {
        self.bind(ty, Rvalue::Op(op, operands.to_vec())).into()
    }

    pub fn index(&mut self, ty: Type, index: Index) -> Value {
        match index.as_constant() {
            Some(value) => Scalar::int(ty, value).into(),
            None => self.bind(ty, Rvalue::Index(index)).into(),
        }
    }

    pub fn non_negative(&mut self, index: Index) -> Value {
        match index.as_constant() {
            Some(value) => Scalar::bool(value >= 0).into(),
            None => self.bind(Type::Bool, Rvalue::NonNegative(index)).into(),
        }
    }

    pub fn all_non_negative(&mut self, indices: impl IntoIterator<Item = Index>) -> Value {
        indices.into_iter().fold(Value::TRUE, |all, index| {
            let next = self.non_negative(index);
            self.and(all, next)
        })
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        match (a, b) {
            (Value::TRUE, other) | (other, Value::TRUE) => other,
            _ => self.op(Type::Bool, Op::And, &[a, b]),
        }
    }

    pub fn not(&mut self, a: Value) -> Value {
        self.op(Type::Bool, Op::Not, &[a])
    }

    pub fn load(&mut self, from: Access) -> Value {
        let var = self.program.new_var(self.program[from.array].ty);
        self.push(StmtKind::Load { var, from, mask: Value::TRUE });
        var.into()
    }

    pub fn store(&mut self, to: Access, value: Value) {
        self.push(StmtKind::Store { to, value });
    }

    pub fn alloc(&mut self, array: Array) -> ArrayId {
        let id = self.program.new_array(array);
        self.push(StmtKind::Alloc(id));
        id
    }

    /// Allocates a mutable scalar.
    pub fn scalar(&mut self, name: &str, ty: Type, space: Space) -> Access {
        Access::scalar(self.alloc(Array::temporary(name, ty, Vec::new(), space)))
    }

    /// Builds a block of its own, to be nested in a statement.
    pub fn nested(&mut self, fill: impl FnOnce(&mut Writer<'_>)) -> Block {
        let mut block = Block::new();
        fill(&mut Writer::new(self.program, &mut block, self.at));
        block
    }

    /// Runs `then` only where `condition` holds.
    pub fn guard(&mut self, condition: Value, then: Block) {
        match condition {
            Value::TRUE => self.block.extend(then),
            _ => self.push(StmtKind::If { condition, then, otherwise: Block::new() }),
        }
    }

    /// Appends parallel loops over `shape`, whose body `fill` writes given `outer` and the counters.
    pub fn sweep(
        &mut self,
        shape: &[Index],
        outer: Vec<Index>,
        fill: &dyn Fn(&mut Writer<'_>, Vec<Index>),
    ) {
        let Some((extent, inner)) = shape.split_first() else { return fill(self, outer) };
        self.repeat("element", extent.clone(), Mapping::Parallel, |out, counter| {
            out.sweep(inner, [outer, vec![counter]].concat(), fill)
        });
    }

    /// Makes a temporary that starts as a copy of `array`.
    pub fn copy_of(&mut self, array: ArrayId) -> ArrayId {
        let Array { name, ty, shape, .. } = self.program[array].clone();
        let copy = self.alloc(Array::temporary(name, ty, shape.clone(), Space::Unplaced));
        self.sweep(&shape, Vec::new(), &|out, index| {
            let value = out.load(Access { array, index: index.clone() });
            out.store(Access { array: copy, index }, value);
        });
        copy
    }

    /// Appends a loop, whose body `fill` writes given the counter.
    pub fn repeat(
        &mut self,
        name: &str,
        count: Index,
        mapping: Mapping,
        fill: impl FnOnce(&mut Writer<'_>, Index),
    ) {
        let var = self.program.new_var(Type::U64);
        let body = self.nested(|inner| fill(inner, var.into()));
        self.push(for_loop(var, name, count, mapping, body));
    }
}

pub fn for_loop(var: Var, name: &str, count: Index, mapping: Mapping, body: Block) -> StmtKind {
    StmtKind::For(Loop { var, name: name.into(), count, body, mapping, hints: Hints::default() })
}

/// What stands in for variables and arrays in a copy of some code.
#[derive(Clone, Default)]
pub struct Renaming {
    /// Only an integer may stand for anything but another variable.
    vars: FxHashMap<Var, Index>,
    arrays: FxHashMap<ArrayId, ArrayId>,
}

impl Renaming {
    pub fn of(var: Var, value: Index) -> Self {
        let mut renaming = Self::default();
        renaming.set(var, value);
        renaming
    }

    pub fn set(&mut self, var: Var, value: Index) {
        self.vars.insert(var, value);
    }

    pub fn set_array(&mut self, array: ArrayId, replacement: ArrayId) {
        self.arrays.insert(array, replacement);
    }

    pub fn index(&self, index: &Index) -> Index {
        if !index.any_var(&|var| self.vars.contains_key(&var)) {
            return index.clone();
        }
        index.substitute(&|var| self.vars.get(&var).cloned())
    }

    /// The operand that replaces `value`, which is computed in `out` if it is a new polynomial.
    pub fn value(&self, value: Value, out: &mut Writer<'_>) -> Value {
        let Some(new) = value.as_var().and_then(|var| self.vars.get(&var)) else { return value };
        match new.as_var() {
            Some(var) if var.ty == value.ty() => var.into(),
            _ => out.index(value.ty(), new.clone()),
        }
    }

    /// Renames what `stmt` itself uses, leaving its definitions and its nested blocks.
    pub fn rename_uses(&self, stmt: &mut Stmt, program: &mut Program, out: &mut Block) {
        let mut out = Writer::new(program, out, stmt.at);
        stmt.parts_mut(|part| match part {
            PartMut::Value(value) => *value = self.value(*value, &mut out),
            PartMut::Index(index) => *index = self.index(index),
            PartMut::Reads(array) | PartMut::Writes(array) => {
                *array = self.arrays.get(array).copied().unwrap_or(*array);
            }
            PartMut::Allocates(array) => {
                let shape = out.program[*array].shape.iter().map(|n| self.index(n)).collect();
                out.program[*array].shape = shape;
            }
            PartMut::Defines(_) => {}
        });
    }

    /// Gives what `stmt` itself defines fresh names, and remembers them.
    fn refresh(&mut self, stmt: &mut Stmt, program: &mut Program) {
        stmt.parts_mut(|part| match part {
            PartMut::Defines(var) => {
                let fresh = program.new_var(var.ty);
                self.set(std::mem::replace(var, fresh), fresh.into());
            }
            PartMut::Allocates(array) => {
                let fresh = program.new_array(program[*array].clone());
                self.set_array(std::mem::replace(array, fresh), fresh);
            }
            _ => {}
        });
    }

    /// Appends to `out` a renamed copy of `block` that defines fresh variables and arrays.
    pub fn copy(&mut self, block: &[Stmt], program: &mut Program, out: &mut Block) {
        self.rewrite(block.to_vec(), true, program, out);
    }

    /// Renames the uses in `block`, which keeps its own definitions.
    pub fn apply(&mut self, block: Block, program: &mut Program) -> Block {
        let mut out = Block::with_capacity(block.len());
        self.rewrite(block, false, program, &mut out);
        out
    }

    fn rewrite(&mut self, block: Block, fresh: bool, program: &mut Program, out: &mut Block) {
        for mut stmt in block {
            if fresh {
                self.refresh(&mut stmt, program);
            }
            self.rename_uses(&mut stmt, program, out);
            for inner in stmt.blocks_mut() {
                self.rewrite(std::mem::take(inner), fresh, program, inner);
            }
            out.push(stmt);
        }
    }
}

/// Runs `change` on the program's body, while the tables stay free to grow.
pub fn with_body<T>(
    program: &mut Program,
    change: impl FnOnce(&mut Program, &mut Block) -> T,
) -> T {
    let mut body = std::mem::take(&mut program.body);
    let result = change(program, &mut body);
    program.body = body;
    result
}

/// Visits every launch of a host program.
pub fn for_each_launch(block: &mut [Stmt], visit: &mut impl FnMut(&mut Launch, SiteId)) {
    for stmt in block {
        match &mut stmt.kind {
            StmtKind::Launch(launch) => visit(launch, stmt.at),
            _ => stmt.blocks_mut().for_each(|inner| for_each_launch(inner, visit)),
        }
    }
}
