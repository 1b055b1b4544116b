//! Small changes that turn a loop of a known pattern into one that only looks like it. Each keeps
//! the rules of the IR: every access is still in bounds wherever it is reached.

use std::collections::HashSet;

use nestrel_dsl::ir::*;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};

type Mutation = fn(&mut Spot<'_>) -> Option<()>;

pub const ASSERTION: &str = "an assertion";

const MUTATIONS: [(&str, Mutation); 13] = [
    ("a load moved out of its loop", hoist_load),
    ("a capped store", cap),
    ("a saturating update", saturate),
    ("another operator", change_operator),
    ("another comparison", change_comparison),
    ("another bound", change_bound),
    ("an accumulator read", read_accumulator),
    ("an aliased array", alias_array),
    ("an aliased operand", alias_operand),
    ("a shifted subscript", shift_subscript),
    ("a guarded store", guard_store),
    ("a scaled or restarted load", disturb_load),
    (ASSERTION, assert_something),
];

/// What the user asks for can be refused once the loops have changed.
pub fn drop_attributes(program: &mut Program) {
    program.signature.must_be_parallel = false;
    let temporaries = program.arrays.iter_mut().filter(|array| array.origin == Origin::Temporary);
    temporaries.for_each(|array| array.space = Space::Unplaced);
    walk_mut(&mut program.body, &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind {
            (each.mapping, each.hints) = (Mapping::Serial, Hints::default());
        }
    });
}

/// Makes one change, and names it.
pub fn once(program: &mut Program, random: &mut SmallRng) -> Option<&'static str> {
    let &(name, mutation) = MUTATIONS.choose(random)?;
    let mut paths = Vec::new();
    list(&program.body, &mut Vec::new(), &mut paths);
    let checked = checked(program);
    for _ in 0..200 {
        let (path, position) = paths.choose(random)?.clone();
        if mutation(&mut Spot { program, random, path, position, checked: &checked }).is_some() {
            return Some(name);
        }
    }
    None
}

/// The position of a statement in its block, and which of its own blocks is meant.
type Path = Vec<(usize, usize)>;

fn list(block: &[Stmt], path: &mut Path, found: &mut Vec<(Path, usize)>) {
    for (position, stmt) in block.iter().enumerate() {
        found.push((path.clone(), position));
        for (branch, inner) in stmt.blocks().enumerate() {
            path.push((position, branch));
            list(inner, path, found);
            path.pop();
        }
    }
}

/// The truth values that checks rest on.
fn checked(program: &Program) -> HashSet<Value> {
    let (mut all, mut found) = (Vec::new(), HashSet::new());
    walk(&program.body, &mut |stmt| all.push(stmt));
    for stmt in all.into_iter().rev() {
        match &stmt.kind {
            StmtKind::Check(check) => _ = found.insert(check.holds),
            StmtKind::Let { var, value: Rvalue::Op(_, operands) }
                if found.contains(&(*var).into()) =>
            {
                found.extend(operands.iter().filter(|operand| operand.ty() == Type::Bool))
            }
            _ => {}
        }
    }
    found
}

/// One statement. A mutation changes nothing unless it succeeds.
struct Spot<'a> {
    program: &'a mut Program,
    random: &'a mut SmallRng,
    path: Path,
    position: usize,
    checked: &'a HashSet<Value>,
}

/// What a statement can name.
#[derive(Default)]
struct Scope {
    vars: Vec<Var>,
    /// Of the loops around it, outermost first.
    counters: Vec<Var>,
    /// Only what holds values already.
    arrays: Vec<ArrayId>,
}

impl Spot<'_> {
    fn block(&mut self) -> &mut Block {
        self.path.iter().fold(&mut self.program.body, |block, &(position, branch)| {
            block[position].blocks_mut().nth(branch).expect("the path was listed")
        })
    }

    fn kind(&mut self) -> &mut StmtKind {
        let position = self.position;
        &mut self.block()[position].kind
    }

    fn scope(&self) -> Scope {
        let mut scope = Scope { vars: self.program.signature.vars().collect(), ..Scope::default() };
        scope.arrays.extend(self.program.signature.arrays().map(|(array, _)| array));
        let mut block = &self.program.body;
        for &(position, branch) in self.path.iter().chain([&(self.position, usize::MAX)]) {
            let mut made = Vec::new();
            for stmt in &block[..position] {
                match stmt.kind {
                    StmtKind::Let { var, .. } | StmtKind::Load { var, .. } => scope.vars.push(var),
                    StmtKind::Alloc(array) => made.push(array),
                    _ => scope.arrays.extend(made.extract_if(.., |&mut it| writes(stmt, it))),
                }
            }
            let Some(inner) = block[position].blocks().nth(branch) else { break };
            if let StmtKind::For(Loop { var, .. }) | StmtKind::Repeat(Repeat { var, .. }) =
                block[position].kind
            {
                scope.vars.push(var);
                scope.counters.push(var);
            }
            block = inner;
        }
        scope
    }

    /// Puts a statement before this one.
    fn insert(&mut self, kind: StmtKind) {
        let position = self.position;
        let block = self.block();
        block.insert(position, kind.at(block[position].at));
        self.position += 1;
    }

    fn define(&mut self, ty: Type, value: Rvalue) -> Value {
        let var = self.program.new_var(ty);
        self.insert(StmtKind::Let { var, value });
        var.into()
    }

    fn small(&mut self, ty: Type) -> Value {
        let number = *[-1, 0, 1, 2, 3, 5, 20].choose(self.random).unwrap_or(&0);
        if ty.is_float() {
            Scalar::float(ty, number.into())
        } else {
            Scalar::int(ty, number.into())
        }
        .into()
    }

    /// A test of a counter or of data, inside a loop.
    fn condition(&mut self) -> Option<Value> {
        let Scope { vars, counters, .. } = self.scope();
        let counter = Index::from(*counters.choose(self.random)?);
        let data = vars.iter().rev().take(6).filter(|var| computes(var.ty) && var.ty != Type::U64);
        Some(match data.choose(self.random).filter(|_| self.random.random()) {
            Some(&var) => {
                let limit = self.small(var.ty);
                self.define(Type::Bool, Rvalue::Op(Op::Lt, vec![var.into(), limit]))
            }
            None => {
                let period = Index::from(self.random.random_range(2..40i128));
                self.define(Type::Bool, Rvalue::NonNegative(counter.floor_mod(&period) - 1))
            }
        })
    }

    /// The operation here, if no check rests on it.
    fn operation(&mut self) -> Option<(Var, Op, Vec<Value>)> {
        let StmtKind::Let { var, value: Rvalue::Op(op, operands) } = self.kind().clone() else {
            return None;
        };
        (!self.checked.contains(&var.into())).then_some((var, op, operands))
    }

    fn redefine(&mut self, var: Var, value: Rvalue) -> Option<()> {
        *self.kind() = StmtKind::Let { var, value };
        Some(())
    }

    fn access(&mut self) -> Option<&mut Access> {
        match self.kind() {
            StmtKind::Load { from: at, .. } | StmtKind::Store { to: at, .. } => Some(at),
            _ => None,
        }
    }

    /// Whether the innermost loop around this statement writes `array`.
    fn is_carried(&self, array: ArrayId) -> bool {
        let (mut block, mut carried) = (&self.program.body, false);
        for &(position, branch) in &self.path {
            if !matches!(block[position].kind, StmtKind::If { .. }) {
                carried = writes(&block[position], array);
            }
            block = block[position].blocks().nth(branch).expect("the path was listed");
        }
        carried
    }
}

fn computes(ty: Type) -> bool {
    ty != Type::Bool && !ty.is_half()
}

fn writes(stmt: &Stmt, array: ArrayId) -> bool {
    let mut found = false;
    walk(std::slice::from_ref(stmt), &mut |stmt| {
        found |= matches!(&stmt.kind, StmtKind::Store { to, .. } if to.array == array)
    });
    found
}

fn hoist_load(spot: &mut Spot<'_>) -> Option<()> {
    let StmtKind::Load { var, from, mask: Value::TRUE } = spot.kind().clone() else { return None };
    let (loops, is_carried) = (spot.scope().counters.len(), spot.is_carried(from.array));
    let (path, position) = (spot.path.clone(), spot.position);
    while spot.scope().counters.len() == loops {
        spot.position = spot.path.pop()?.0;
    }
    let Scope { vars, arrays, .. } = spot.scope();
    let is_visible = !from.index.iter().any(|index| index.any_var(&|var| !vars.contains(&var)));
    (is_carried && is_visible && arrays.contains(&from.array)).then_some(())?;
    let outside = (std::mem::replace(&mut spot.path, path), spot.position);
    spot.block().remove(position);
    (spot.path, spot.position) = outside;
    let mut mask = Value::TRUE;
    for (index, extent) in from.index.iter().zip(spot.program[from.array].shape.clone()) {
        let inside =
            spot.define(Type::Bool, Rvalue::NonNegative((extent - 1 - index).minimum(index)));
        mask = spot.define(Type::Bool, Rvalue::Op(Op::And, vec![mask, inside]));
    }
    spot.insert(StmtKind::Load { var, from, mask });
    Some(())
}

fn cap(spot: &mut Spot<'_>) -> Option<()> {
    let StmtKind::Store { to, value: value @ Value::Var(_) } = spot.kind().clone() else {
        return None;
    };
    let op = *[Op::Min, Op::Max].choose(spot.random).filter(|_| computes(value.ty()))?;
    let limit = spot.small(value.ty());
    let value = spot.define(value.ty(), Rvalue::Op(op, vec![value, limit]));
    *spot.kind() = StmtKind::Store { to, value };
    Some(())
}

/// Computes a sum of integers exactly, as `usize` arithmetic is, and holds it within a range.
fn saturate(spot: &mut Spot<'_>) -> Option<()> {
    let (var, op, operands) = spot.operation().filter(|it| it.0.ty.is_integer())?;
    let exact = match op {
        Op::Add => Index::from(operands[0]) + Index::from(operands[1]),
        Op::Sub => Index::from(operands[0]) - Index::from(operands[1]),
        _ => return None,
    };
    let (least, most) = var.ty.range();
    let most = if spot.random.random() { most } else { 20 };
    spot.redefine(var, Rvalue::Index(exact.maximum(&least.into()).minimum(&most.into())))
}

fn change_operator(spot: &mut Spot<'_>) -> Option<()> {
    use Op::*;
    const BINARY: [Op; 8] = [Add, Sub, Mul, Min, Max, And, Or, Xor];
    let (var, old, mut operands) = spot.operation().filter(|it| BINARY.contains(&it.1))?;
    let new =
        *BINARY.choose(spot.random).filter(|&&op| op != old && op.accepts(&[var.ty; 2], var.ty))?;
    operands.rotate_left(spot.random.random_range(0..2));
    spot.redefine(var, Rvalue::Op(new, operands))
}

fn change_comparison(spot: &mut Spot<'_>) -> Option<()> {
    const TESTS: [Op; 4] = [Op::Lt, Op::Le, Op::Eq, Op::Ne];
    if let StmtKind::Let { var, value: Rvalue::NonNegative(index) } = spot.kind().clone() {
        let tests = [&index + 1, &index - 1, -&index].map(Rvalue::NonNegative);
        let test = tests.choose(spot.random).filter(|_| !spot.checked.contains(&var.into()))?;
        return spot.redefine(var, test.clone());
    }
    let (var, _, mut operands) = spot.operation().filter(|it| TESTS.contains(&it.1))?;
    operands.rotate_left(spot.random.random_range(0..2));
    let test = TESTS[spot.random.random_range(0..6) % 4];
    spot.redefine(var, Rvalue::Op(test, operands))
}

/// Makes a loop run over a part of its range, or backwards.
fn change_bound(spot: &mut Spot<'_>) -> Option<()> {
    let (outer, position) = (spot.scope().counters, spot.position);
    let StmtKind::For(Loop { var, count, .. }) = spot.kind().clone() else { return None };
    // The loop that fills a temporary has to stay whole.
    let fills = position > 0 && matches!(spot.block()[position - 1].kind, StmtKind::Alloc(_));
    let step = Index::from(spot.program.new_var(Type::U64));
    let outer = outer.choose(spot.random).map_or(Index::ONE, |&var| var.into());
    let (count, counter) = match spot.random.random_range(0..7) {
        0 => (count.clone(), &count - 1 - &step),
        _ if fills => return None,
        1 => (&count - 1, step.clone()),
        2 => (&count - 1, &step + 1),
        3 => (count.minimum(&(&outer + 1)), step.clone()),
        4 => (&count - &outer, &step + &outer),
        5 => (
            (&count + 1 - outer.floor_mod(&2.into())).floor_div(&2.into()),
            &step * 2 + outer.floor_mod(&2.into()),
        ),
        _ => (count.floor_div(&2.into()), step.clone()),
    };
    let at = spot.block()[position].at;
    let StmtKind::For(each) = spot.kind() else { return None };
    each.body.insert(0, StmtKind::Let { var, value: Rvalue::Index(counter) }.at(at));
    (each.var, each.count) = (step.as_var()?, count);
    Some(())
}

fn read_accumulator(spot: &mut Spot<'_>) -> Option<()> {
    let mut kind = spot.kind().clone();
    let operand = match &mut kind {
        StmtKind::Store { value, .. } => value,
        StmtKind::Let { value: Rvalue::Op(_, operands), .. } if spot.operation().is_some() => {
            operands.iter_mut().choose(spot.random)?
        }
        _ => return None,
    };
    let is_accumulator = |&array: &ArrayId| {
        spot.program[array].rank() == 0
            && spot.program[array].ty == operand.ty()
            && spot.is_carried(array)
    };
    let scalars: Vec<_> = spot.scope().arrays.into_iter().filter(is_accumulator).collect();
    let from = Access::scalar(*scalars.choose(spot.random)?);
    let var = spot.program.new_var(operand.ty());
    spot.insert(StmtKind::Load { var, from, mask: Value::TRUE });
    *operand = match computes(var.ty) && spot.random.random() {
        true => spot.define(var.ty, Rvalue::Op(Op::Add, vec![*operand, var.into()])),
        false => var.into(),
    };
    *spot.kind() = kind;
    Some(())
}

fn alias_array(spot: &mut Spot<'_>) -> Option<()> {
    let (old, arrays) = (spot.access()?.array, spot.scope().arrays);
    let is_store = matches!(spot.kind(), StmtKind::Store { .. });
    let form = |array: ArrayId| (spot.program[array].ty, &spot.program[array].shape);
    let is_written = |array| spot.program.body.iter().any(|stmt| writes(stmt, array));
    let others =
        arrays.iter().filter(|&&new| new != old && form(new) == form(old) && is_written(new));
    let new = *others.choose(spot.random).filter(|_| !is_store || arrays.contains(&old))?;
    spot.access()?.array = new;
    Some(())
}

fn alias_operand(spot: &mut Spot<'_>) -> Option<()> {
    let (var, op, mut operands) = spot.operation()?;
    let operand = operands.iter_mut().choose(spot.random)?;
    let others = spot
        .scope()
        .vars
        .into_iter()
        .rev()
        .filter(|it| it.ty == operand.ty() && *operand != (*it).into());
    *operand = others.take(5).choose(spot.random)?.into();
    spot.redefine(var, Rvalue::Op(op, operands))
}

fn shift_subscript(spot: &mut Spot<'_>) -> Option<()> {
    let (Access { array, mut index }, scope) = (spot.access()?.clone(), spot.scope());
    let axis = (0..index.len()).choose(spot.random).filter(|_| scope.arrays.contains(&array))?;
    let (old, extent) = (&index[axis], &spot.program[array].shape[axis]);
    let counter = Index::from(*scope.counters.choose(spot.random)?);
    index[axis] = match spot.random.random_range(0..6) {
        0 => (old - 1).maximum(&Index::ZERO),
        1 => (old + 1).minimum(&(extent - 1)),
        2 => (old + counter).floor_mod(extent),
        3 => (old * 2 + 1).floor_mod(extent),
        4 => extent - 1 - old,
        _ => old.floor_div(&2.into()),
    };
    spot.access()?.index = index;
    Some(())
}

fn guard_store(spot: &mut Spot<'_>) -> Option<()> {
    let StmtKind::Store { to, .. } = spot.kind().clone() else { return None };
    spot.scope().arrays.contains(&to.array).then_some(())?;
    let (condition, position) = (spot.condition()?, spot.position);
    let then = vec![spot.block()[position].clone()];
    *spot.kind() = StmtKind::If { condition, then, otherwise: Block::new() };
    Some(())
}

/// That a recent value is not some small number, which holds about as often as not.
fn assert_something(spot: &mut Spot<'_>) -> Option<()> {
    let Scope { vars, counters, .. } = spot.scope();
    counters.first()?;
    let var = *vars.iter().rev().take(6).filter(|it| computes(it.ty)).choose(spot.random)?;
    let other = spot.small(var.ty);
    let holds = spot.define(Type::Bool, Rvalue::Op(Op::Ne, vec![var.into(), other]));
    let fault = Fault { kind: nestrel::ErrorKind::Assertion, text: ["it is not".into()].into() };
    spot.insert(StmtKind::Check(Check {
        holds,
        fault,
        values: Vec::new(),
        guards_later_launches: false,
    }));
    Some(())
}

/// Makes a sum into a recurrence, or into one that starts again.
fn disturb_load(spot: &mut Spot<'_>) -> Option<()> {
    let StmtKind::Load { var, from, mask } = spot.kind().clone() else { return None };
    (computes(var.ty) && spot.is_carried(from.array)).then_some(())?;
    let (condition, other) = (spot.condition()?, spot.small(var.ty));
    let old = spot.program.new_var(var.ty);
    spot.insert(StmtKind::Load { var: old, from, mask });
    let data = spot.scope().vars.into_iter().rev().skip(1).find(|it| it.ty == var.ty);
    let value = match spot.random.random_range(0..3) {
        0 => Rvalue::Op(Op::Mul, vec![old.into(), other]),
        1 => Rvalue::Op(Op::Mul, vec![data.map_or(other, Value::from), old.into()]),
        _ => Rvalue::Op(Op::Select, vec![condition, old.into(), other]),
    };
    spot.redefine(var, value)
}
