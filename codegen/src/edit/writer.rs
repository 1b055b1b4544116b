//! Appends statements to a block.

use nestrel_dsl::ir::*;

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

    /// Gives the loop that was appended last these hints.
    pub fn ask(&mut self, hints: Hints) {
        if let Some(Stmt { kind: StmtKind::For(each), .. }) = self.block.last_mut() {
            each.hints = hints;
        }
    }

    /// Makes a word that is zero, for atomics to raise.
    pub fn flag(&mut self, name: &str) -> Access {
        let array =
            self.alloc(Array::temporary(name, Type::U32, vec![Index::ONE], Space::Unplaced));
        let flag = Access { array, index: vec![Index::ZERO] };
        self.store(flag.clone(), Scalar::zero(Type::U32).into());
        flag
    }

    /// Runs `body` in order if `flag` has been raised, which it nearly never is.
    pub fn seldom(&mut self, flag: Access, mut body: Block) {
        super::serialise(&mut body);
        let (count, var) =
            (Index::from(self.load(flag)).minimum(&Index::ONE), self.program.new_var(Type::U64));
        let hints = Hints { seldom: true, mapping: Some(Mapping::Serial), ..Hints::default() };
        self.push(StmtKind::For(Loop {
            var,
            name: "again".into(),
            count,
            body,
            mapping: Mapping::Serial,
            hints,
        }));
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
