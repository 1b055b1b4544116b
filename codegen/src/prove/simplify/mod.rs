//! One forward walk that folds constants, shares repeated work, forwards stored values, proves
//! conditions and checks away, and turns small branches into selects.
//!
//! ```text
//! for i in 0..N {                           for i in 0..N {
//!     check i < N                               let inside = i >= 1;
//!     let mut v = 0.0;                  =>      let v = a[i - 1] if inside;
//!     if i >= 1 { v = a[i - 1]; }               b[i] = v;
//!     b[i] = v;                             }
//! }
//! ```

mod fold;
mod integers;
mod speculate;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::counters::{MAX_COUNTER, counters};
use crate::analysis::effects::{Effects, contains, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::interval::Interval;
use crate::context::Context;
use crate::edit::with_body;
use crate::scoped::Scoped;

/// The largest index that is copied into those that use it.
const MAX_INLINED_INDEX: usize = 48;
/// The longest table whose range of values is worked out.
const MAX_SCANNED_BYTES: usize = 1024;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| block(body, program, &mut facts));
    Ok(())
}

/// Simplifies a block at whose start `facts` hold.
pub fn block(block: &mut Block, program: &mut Program, facts: &mut Facts) {
    with_open_starts(block, &[], program, facts)
}

/// As [`block`], where the scalars of `open` start at any value, and not at zero.
pub fn with_open_starts(
    block: &mut Block,
    open: &[ArrayId],
    program: &mut Program,
    facts: &mut Facts,
) {
    let (mark, mut counters) = (facts.mark(), counters(block, program));
    counters.retain(|it| !open.contains(it));
    // The block may be the body of a parallel loop.
    let written = Effects::without_variables(block).writes;
    let contested = written.into_iter().filter(|it| !open.contains(it)).collect();
    let mut simplifier = Simplifier {
        counters,
        program,
        facts,
        replaced: FxHashMap::default(),
        computed: Scoped::default(),
        remembered: Scoped::default(),
        versions: Scoped::default(),
        last_version: 0,
        masks: FxHashMap::default(),
        owners: FxHashMap::default(),
        worker: None,
        contested,
    };
    simplifier.statements(std::mem::take(block), block);
    facts.leave(mark);
}

struct Simplifier<'a> {
    program: &'a mut Program,
    facts: &'a mut Facts,
    replaced: FxHashMap<Var, Value>,
    computed: Scoped<(Type, Rvalue, FloatMode), Value>,
    /// What a load gives, by its element, the version of its array and its mask.
    remembered: Scoped<(Access, u32, Value), Value>,
    /// Each write makes a new version of its array.
    versions: Scoped<ArrayId, u32>,
    last_version: u32,
    /// The mask of each masked load.
    masks: FxHashMap<Var, Value>,
    /// The `worker` at which each array of the block is declared.
    owners: FxHashMap<ArrayId, Option<Var>>,
    /// The counter of the innermost loop around this point whose iterations may run at once.
    worker: Option<Var>,
    /// What other iterations of the parallel loops around this point may write.
    contested: Vec<ArrayId>,
    counters: FxHashSet<ArrayId>,
}

impl Simplifier<'_> {
    fn statements(&mut self, block: Block, out: &mut Block) {
        block.into_iter().for_each(|stmt| self.stmt(stmt, out));
    }

    fn value(&self, value: Value) -> Value {
        let value =
            value.as_var().and_then(|var| self.replaced.get(&var)).map_or(value, |&new| new);
        let truth = value.as_var().and_then(|var| self.facts.truth(var));
        truth.map_or(value, |truth| Scalar::bool(truth).into())
    }

    fn version(&self, array: ArrayId) -> u32 {
        self.versions.get(&array).copied().unwrap_or(0)
    }

    fn forget(&mut self, arrays: impl IntoIterator<Item = ArrayId>) {
        for array in arrays {
            self.last_version += 1;
            self.versions.insert(array, self.last_version);
        }
    }

    fn stmt(&mut self, mut stmt: Stmt, out: &mut Block) {
        stmt.parts_mut(|part| match part {
            PartMut::Value(value) => *value = self.value(*value),
            PartMut::Index(index) => *index = self.index(index),
            PartMut::Allocates(array) => {
                let shape = self.program[*array].shape.iter().map(|n| self.index(n)).collect();
                self.program[*array].shape = shape;
                self.owners.insert(*array, self.worker);
            }
            _ => {}
        });
        let at = stmt.at;
        match stmt.kind {
            StmtKind::Let { var, value } => {
                let value = self.compute(var.ty, value, Some(var), at, out);
                self.replace(var, value);
            }
            StmtKind::Load { var, from, mask } => self.load(var, from, mask, at, out),
            StmtKind::Store { ref to, value } => {
                let key = |this: &Self| (to.clone(), this.version(to.array), Value::TRUE);
                if self.remembered.get(&key(self)) != Some(&value) {
                    self.forget([to.array]);
                    self.remembered.insert(key(self), value);
                    out.push(stmt);
                }
            }
            StmtKind::Check(Check { holds: Value::TRUE, .. }) => {}
            StmtKind::If { condition: Value::TRUE, then: taken, .. }
            | StmtKind::If { condition: Value::FALSE, otherwise: taken, .. } => {
                self.statements(taken, out);
            }
            StmtKind::If { condition, then, otherwise }
                if then.is_empty() && !otherwise.is_empty() =>
            {
                let condition = self.negate(condition, at, out);
                self.stmt(StmtKind::If { condition, then: otherwise, otherwise: then }.at(at), out);
            }
            StmtKind::For(ref each) if self.facts.proves(&-&each.count) => {}
            StmtKind::For(each) if each.count == Index::ONE && !is_pinned(&each) => {
                self.replace(each.var, Scalar::zero(each.var.ty).into());
                self.statements(each.body, out);
            }
            _ => self.compound(stmt, out),
        }
    }

    fn replace(&mut self, var: Var, value: Value) {
        if value != var.into() {
            self.replaced.insert(var, value);
        }
    }

    /// The operand that holds `value`: an old one if possible, else `name` or a new variable.
    fn compute(
        &mut self,
        ty: Type,
        value: Rvalue,
        name: Option<Var>,
        at: SiteId,
        out: &mut Block,
    ) -> Value {
        let floats = self.program[at].floats;
        let key = |value: &Rvalue| {
            let rounds = matches!(value, Rvalue::Op(..)) && ty.is_float();
            (ty, value.clone(), if rounds { floats } else { FloatMode::default() })
        };
        let value = match self.fold(ty, value, at, out) {
            Folded::Operand(operand) => return self.value(operand),
            Folded::Rvalue(value) => value,
        };
        if let Some(&old) = self.computed.get(&key(&value)) {
            return self.value(old);
        }
        let var = name.unwrap_or_else(|| self.program.new_var(ty));
        self.facts.define(var, &value);
        self.computed.insert(key(&value), var.into());
        out.push(StmtKind::Let { var, value }.at(at));
        var.into()
    }

    fn op(&mut self, ty: Type, op: Op, operands: &[Value], at: SiteId, out: &mut Block) -> Value {
        self.compute(ty, Rvalue::Op(op, operands.to_vec()), None, at, out)
    }

    fn load(&mut self, var: Var, from: Access, mask: Value, at: SiteId, out: &mut Block) {
        if mask == Value::FALSE {
            return self.replace(var, Scalar::zero(var.ty).into());
        }
        let key = (from.clone(), self.version(from.array), mask);
        let tabled = self.table_entry(&from).filter(|_| mask == Value::TRUE);
        if let Some(known) = tabled.or_else(|| self.remembered.get(&key).copied()) {
            return self.replace(var, known);
        }
        self.remembered.insert(key, var.into());
        if self.counters.contains(&from.array) {
            self.facts.set_range(var, Interval { min: 0, max: MAX_COUNTER });
        }
        if let Some(range) = self.table_range(from.array) {
            let zero = Interval { min: 0, max: 0 };
            self.facts.set_range(var, if mask == Value::TRUE { range } else { range.union(zero) });
        }
        if mask != Value::TRUE {
            self.masks.insert(var, mask);
        }
        out.push(StmtKind::Load { var, from, mask }.at(at));
    }

    /// What a short table of integers holds.
    fn table_range(&self, array: ArrayId) -> Option<Interval> {
        let Array { ty, origin: Origin::Table(bytes), .. } = &self.program[array] else {
            return None;
        };
        (ty.is_integer() && bytes.len() <= MAX_SCANNED_BYTES).then_some(())?;
        let entries = bytes.chunks(ty.bytes()).map(|bytes| scalar(*ty, bytes).as_int());
        entries.map(|entry| Interval { min: entry, max: entry }).reduce(Interval::union)
    }

    fn table_entry(&self, access: &Access) -> Option<Value> {
        let array = &self.program[access.array];
        let Origin::Table(bytes) = &array.origin else { return None };
        let position = usize::try_from(array.offset(&access.index).as_constant()?).ok()?;
        let element = bytes.chunks(array.ty.bytes()).nth(position)?;
        Some(scalar(array.ty, element).into())
    }

    /// Any other statement, with or without blocks in it.
    fn compound(&mut self, mut stmt: Stmt, out: &mut Block) {
        let Effects { writes: written, waits, .. } =
            Effects::without_variables(std::slice::from_ref(&stmt));
        if waits && contains(std::slice::from_ref(&stmt), &|kind| *kind == StmtKind::Barrier) {
            // Behind a barrier, what other threads have written shows.
            let arrays = (0..).map(ArrayId).zip(&self.program.arrays);
            let common = arrays.filter(|(_, array)| !is_register(array)).map(|it| it.0);
            self.forget(common.collect::<Vec<_>>());
        }
        if !matches!(stmt.kind, StmtKind::If { .. }) {
            self.forget(written.iter().copied());
        }
        let (worker, contested) = (self.worker, self.contested.len());
        if let StmtKind::For(each) = &stmt.kind
            && each.mapping != Mapping::Serial
        {
            self.worker = Some(each.var);
            self.contested.extend(written.iter().filter(|_| each.mapping == Mapping::Parallel));
        }
        for branch in 0..stmt.blocks().count() {
            let marks = [self.computed.mark(), self.remembered.mark(), self.versions.mark()];
            let mark = self.facts.enter(&stmt, branch);
            if let Some(inner) = stmt.blocks_mut().nth(branch) {
                self.statements(std::mem::take(inner), inner);
            }
            self.facts.leave(mark);
            self.computed.restore(marks[0]);
            self.remembered.restore(marks[1]);
            self.versions.restore(marks[2]);
        }
        self.worker = worker;
        self.contested.truncate(contested);
        if let Some(stmt) = self.speculate(stmt, out) {
            self.forget(written);
            self.facts.pass(&stmt);
            out.push(stmt);
        }
    }
}

fn scalar(ty: Type, bytes: &[u8]) -> Scalar {
    Scalar { ty, bits: bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)) }
}

enum Folded {
    Operand(Value),
    Rvalue(Rvalue),
}

/// Whether a loop carries a request or a decision, and so must stay even if it runs once.
fn is_pinned(each: &Loop) -> bool {
    let placed = |mapping| matches!(mapping, Mapping::Blocks | Mapping::Threads);
    each.hints.sealed
        || each.hints.seldom
        || placed(each.mapping)
        || each.hints.mapping.is_some_and(placed)
        || !each.hints.tile.is_empty()
}
