//! The way back. Each block first computes its variables again, and then passes their gradients on
//! from its last statement to its first.

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::keeping::Keeper;
use super::{carrier, fill, rules};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of, for_each_use};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer};

pub struct Backward<'a, 'p> {
    activity: &'a Activity,
    keeper: &'a mut Keeper<'p>,
    /// What stands for each variable on the way back.
    again: Renaming,
    facts: Facts,
    arrays: FxHashMap<ArrayId, ArrayId>,
    /// The gradient so far of a variable: a scalar if inner blocks add to it, and otherwise a value.
    homes: FxHashMap<Var, ArrayId>,
    sums: FxHashMap<Var, Value>,
}

fn add_to(sum: Access, d: Value, out: &mut Writer<'_>) {
    let old = out.load(sum.clone());
    let new = out.op(d.ty(), Op::Add, &[old, d]);
    out.store(sum, new);
}

/// The stores of `block` that only add to their element, by position, each with its load's variable
/// and its sum's. The gradient of that element passes them unchanged.
fn additions(block: &[Stmt], program: &Program) -> FxHashMap<usize, [Var; 2]> {
    let mut uses = FxHashMap::<Var, usize>::default();
    walk(block, &mut |stmt| {
        for_each_use(stmt, program, &mut |var| *uses.entry(var).or_default() += 1)
    });
    let (mut loads, mut sums, mut found) =
        (FxHashMap::<Var, &Access>::default(), FxHashMap::default(), FxHashMap::default());
    for (position, stmt) in block.iter().enumerate() {
        match &stmt.kind {
            StmtKind::Load { var, from, mask: Value::TRUE } if uses.get(var) == Some(&1) => {
                _ = loads.insert(*var, from)
            }
            StmtKind::Let { var, value: Rvalue::Op(op @ (Op::Add | Op::Sub), terms) }
                if uses.get(var) == Some(&1) =>
            {
                sums.insert(*var, &terms[..if *op == Op::Add { 2 } else { 1 }]);
            }
            StmtKind::Store { to, value: Value::Var(sum) } => {
                let mut terms =
                    sums.get(sum).into_iter().flat_map(|it| it.iter()).filter_map(|it| it.as_var());
                found.extend(
                    terms.find(|it| loads.get(it) == Some(&to)).map(|old| (position, [old, *sum])),
                );
            }
            _ => {}
        }
        let written = Effects::without_variables(from_ref(stmt)).writes;
        if !written.is_empty() {
            loads.retain(|_, from| !written.contains(&from.array));
        }
    }
    found
}

impl<'a, 'p> Backward<'a, 'p> {
    pub fn new(activity: &'a Activity, keeper: &'a mut Keeper<'p>) -> Self {
        let (again, facts, arrays, homes, sums) = Default::default();
        Self { activity, keeper, again, facts, arrays, homes, sums }
    }

    pub fn gradient_of(&self, array: ArrayId) -> ArrayId {
        self.arrays[&array]
    }

    /// The array for the gradient of `array`, which is `given` or new.
    pub fn home_of_array(
        &mut self,
        array: ArrayId,
        given: Option<ArrayId>,
        out: &mut Writer<'_>,
    ) -> ArrayId {
        let Array { name, ty, shape, .. } = &out.program[array];
        let shape = shape.iter().map(|it| self.again.index(it)).collect();
        let new = Array::temporary(
            format!("the gradient of {name}"),
            carrier(*ty),
            shape,
            Space::Unplaced,
        );
        let home = given.unwrap_or_else(|| out.alloc(new));
        self.arrays.insert(array, home);
        home
    }

    pub fn home_of_variable(&mut self, var: Var, out: &mut Writer<'_>) -> ArrayId {
        let home = out.scalar("a gradient", carrier(var.ty), Space::Unplaced).array;
        fill(home, 0.0, out);
        self.homes.insert(var, home);
        home
    }

    fn element(&self, at: &Access) -> Access {
        Access {
            array: self.arrays[&at.array],
            index: at.index.iter().map(|it| self.again.index(it)).collect(),
        }
    }

    fn add(&mut self, to: Value, d: Value, out: &mut Writer<'_>) {
        let Some(var) = to.as_var().filter(|_| self.activity.has(to)) else { return };
        match (self.homes.get(&var), self.sums.get(&var)) {
            (Some(&home), _) => add_to(Access::scalar(home), d, out),
            (_, Some(&sum)) => _ = self.sums.insert(var, out.op(d.ty(), Op::Add, &[sum, d])),
            _ => _ = self.sums.insert(var, d),
        }
    }

    fn take(&mut self, var: Var, out: &mut Writer<'_>) -> Option<Value> {
        self.homes
            .remove(&var)
            .map(|home| out.load(Access::scalar(home)))
            .or(self.sums.remove(&var))
    }

    pub fn block(&mut self, block: &'p [Stmt], out: &mut Writer<'_>) {
        let mut inner = BTreeSet::new();
        for nested in block.iter().flat_map(Stmt::blocks) {
            inner.extend(Effects::of(nested, out.program).uses);
        }
        for stmt in block {
            out.at = stmt.at;
            self.compute_again(stmt, out);
            if let StmtKind::Let { var, .. } | StmtKind::Load { var, .. } = stmt.kind
                && self.activity.has(var.into())
                && inner.contains(&var)
            {
                self.home_of_variable(var, out);
            }
        }
        let additions = additions(block, out.program);
        let olds = BTreeSet::from_iter(additions.values().map(|it| it[0]));
        for (position, stmt) in
            block.iter().enumerate().rev().filter(|it| self.activity.touches(it.1))
        {
            out.at = stmt.at;
            match &stmt.kind {
                StmtKind::Load { var, .. } if olds.contains(var) => {}
                StmtKind::Store { to, value } => {
                    let (at, zero) = (self.element(to), Scalar::zero(carrier(value.ty())));
                    let d = out.load(at.clone());
                    if !additions.contains_key(&position) {
                        out.store(at, zero.into());
                    }
                    self.add(*value, d, out);
                }
                _ => self.pass_on(stmt, &block[position + 1..], out),
            }
        }
    }

    /// The checks stay, since on a GPU the way back also runs after a fault.
    fn compute_again(&mut self, stmt: &'p Stmt, out: &mut Writer<'_>) {
        match &stmt.kind {
            StmtKind::Let { .. } | StmtKind::Check(_) => {
                self.again.copy(from_ref(stmt), out.program, out.block)
            }
            StmtKind::Load { var, from, mask } => {
                let from = self.keeper.place(stmt, from, out.program);
                self.again.copy(
                    &[StmtKind::Load { var: *var, from, mask: *mask }.at(stmt.at)],
                    out.program,
                    out.block,
                );
            }
            StmtKind::Alloc(array) if self.activity.arrays.contains(array) => {
                let home = self.home_of_array(*array, None, out);
                fill(home, 0.0, out);
            }
            _ => {}
        }
    }

    fn pass_on(&mut self, stmt: &'p Stmt, later: &[Stmt], out: &mut Writer<'_>) {
        match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::Op(op, operands) } => {
                let Some(d) = self.take(*var, out) else { return };
                let is_active = Vec::from_iter(operands.iter().map(|&it| self.activity.has(it)));
                let again = Vec::from_iter(operands.iter().map(|&it| self.again.value(it, out)));
                let y = self.again.value((*var).into(), out);
                for position in (0..operands.len()).filter(|&it| is_active[it]) {
                    if let Some(share) =
                        rules::pass_on(*op, &again, position, &is_active, [y, d], out)
                    {
                        self.add(operands[position], share, out);
                    }
                }
            }
            StmtKind::Load { var, from, mask } => {
                let Some(d) = self.take(*var, out) else { return };
                let (mask, add) = (
                    self.again.value(*mask, out),
                    out.nested(|out| add_to(self.element(from), d, out)),
                );
                out.guard(mask, add);
            }
            StmtKind::If { condition, then, otherwise } => {
                let condition = self.again.value(*condition, out);
                let [then, otherwise] =
                    [then, otherwise].map(|branch| self.inside(stmt, branch, out));
                out.push(StmtKind::If { condition, then, otherwise });
            }
            StmtKind::For(each) => {
                let is_any_order = self.is_any_order(stmt, each, out.program);
                let mark = self.facts.mark();
                self.facts.count(each.var, &each.count);
                self.repeat(stmt, &each.name, (each.var, &each.count), is_any_order, out);
                self.facts.leave(mark);
            }
            StmtKind::Repeat(each) => {
                let StmtKind::Load { var: steps, .. } = later[0].kind else {
                    unreachable!("its steps are counted")
                };
                self.repeat(stmt, "step", (each.var, &steps.into()), false, out);
            }
            _ => {}
        }
    }

    fn inside(&mut self, stmt: &'p Stmt, block: &'p [Stmt], out: &mut Writer<'_>) -> Block {
        self.keeper.around.push(stmt);
        let back = out.nested(|out| self.block(block, out));
        self.keeper.around.pop();
        back
    }

    fn repeat(
        &mut self,
        stmt: &'p Stmt,
        name: &str,
        (var, count): (Var, &Index),
        is_any_order: bool,
        out: &mut Writer<'_>,
    ) {
        let count = self.again.index(count);
        out.repeat(name, count.clone(), Mapping::Serial, |out, step| {
            self.again.set(var, if is_any_order { step } else { count - 1 - step });
            for body in stmt.blocks() {
                let back = self.inside(stmt, body, out);
                out.block.extend(back);
            }
        });
    }

    /// Whether no gradient passes from one iteration to another, but through sums that nothing reads.
    fn is_any_order(&mut self, stmt: &Stmt, each: &Loop, program: &Program) -> bool {
        let (mut blocks, mut others) = (vec![&each.body], BTreeSet::new());
        walk(&each.body, &mut |stmt| blocks.extend(stmt.blocks()));
        for block in blocks {
            let additions = additions(block, program);
            for (position, stmt) in block.iter().enumerate() {
                let is_old = matches!(stmt.kind, StmtKind::Load { var, .. } if additions.values().any(|it| it[0] == var));
                if !is_old && !additions.contains_key(&position) {
                    others.extend(access_of(stmt).map(|it| it.0.array));
                }
            }
        }
        !conflicts(stmt, each.var, program, &mut self.facts)
            .any(|it| others.contains(&it.array) && self.activity.arrays.contains(&it.array))
    }
}
