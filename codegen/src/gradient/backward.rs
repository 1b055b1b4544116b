//! The way back. Each block first computes its variables again, and then passes their gradients on
//! from its last statement to its first.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::keeping::Keeper;
use super::preparing::Marks;
use super::sums::{add_to, additions, other_accesses, state_of};
use super::{carrier, fill, rules, strip};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, contains};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer};

pub struct Backward<'p> {
    pub activity: &'p Activity,
    pub marks: &'p Marks,
    pub keeper: Keeper<'p>,
    /// What stands for each variable on the way back.
    pub again: Renaming,
    /// For each update of an extreme, where the winning term stands among all.
    pub winners: FxHashMap<Var, Index>,
    /// Whether the statement at hand makes only constants.
    pub is_held: bool,
    /// Whether no gradient will be taken of the way back.
    pub is_outermost: bool,
    facts: Facts,
    arrays: FxHashMap<ArrayId, ArrayId>,
    /// The gradient so far of a variable: a scalar if inner blocks add to it, and otherwise a value.
    homes: FxHashMap<Var, ArrayId>,
    sums: FxHashMap<Var, Value>,
}

impl<'p> Backward<'p> {
    pub fn new(
        activity: &'p Activity,
        marks: &'p Marks,
        keeper: Keeper<'p>,
        is_outermost: bool,
    ) -> Self {
        let (again, winners, is_held, facts, arrays, homes, sums) = Default::default();
        Self {
            activity,
            marks,
            keeper,
            again,
            winners,
            is_held,
            is_outermost,
            facts,
            arrays,
            homes,
            sums,
        }
    }

    pub fn gradient_of(&self, array: ArrayId) -> ArrayId {
        self.arrays[&array]
    }

    /// The array for the gradient of `array`, which is `given` or new.
    pub fn home_of_array(
        &mut self,
        array: ArrayId,
        given: Option<ArrayId>,
        program: &mut Program,
    ) -> ArrayId {
        let Array { name, ty, shape, .. } = &program[array];
        let shape = shape.iter().map(|it| self.again.index(it)).collect();
        let new = Array::temporary(
            format!("the gradient of {name}"),
            carrier(*ty),
            shape,
            Space::Unplaced,
        );
        let home = given.unwrap_or_else(|| program.new_array(new));
        self.arrays.insert(array, home);
        home
    }

    fn home_of_variable(&mut self, var: Var, out: &mut Writer<'_>) {
        let home = out.scalar("a gradient", carrier(var.ty), Space::Unplaced).array;
        fill(home, 0.0, out);
        self.homes.insert(var, home);
    }

    fn element(&self, at: &Access) -> Access {
        Access {
            array: self.arrays[&at.array],
            index: at.index.iter().map(|it| self.again.index(it)).collect(),
        }
    }

    pub fn add(&mut self, to: Value, d: Value, out: &mut Writer<'_>) {
        let Some(var) = to.as_var().filter(|_| self.activity.has(to) && !self.is_held) else {
            return;
        };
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
        let olds = BTreeSet::from_iter(additions.values().map(|it| it.old));
        for (position, stmt) in
            block.iter().enumerate().rev().filter(|it| self.activity.touches(it.1))
        {
            out.at = stmt.at;
            match &stmt.kind {
                StmtKind::Load { var, .. } if olds.contains(var) && !self.is_held => {}
                StmtKind::Store { value: Value::Var(new), .. }
                    if self.winners.contains_key(new) =>
                {
                    self.pass_to_winner(*new, out);
                }
                StmtKind::Store { to, value } => {
                    let (at, zero) = (self.element(to), Scalar::zero(carrier(value.ty())));
                    let d = out.load(at.clone());
                    if self.is_held || !additions.contains_key(&position) {
                        out.store(at, zero.into());
                    }
                    self.add(*value, d, out);
                }
                StmtKind::Region(region) => {
                    self.through(stmt, region, (&block[..position], &block[position + 1..]), out)
                }
                _ => self.pass_on(stmt, out),
            }
        }
    }

    fn compute_again(&mut self, stmt: &'p Stmt, out: &mut Writer<'_>) {
        match &stmt.kind {
            StmtKind::Alloc(array) if self.activity.arrays.contains(array) => {
                let home = self.home_of_array(*array, None, out.program);
                out.push(StmtKind::Alloc(home));
                fill(home, 0.0, out);
            }
            _ => self.keeper.compute_again(stmt, &mut self.again, out),
        }
    }

    fn pass_on(&mut self, stmt: &'p Stmt, out: &mut Writer<'_>) {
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
                let extremes = self.find_winners(stmt, each.var, out);
                let is_any_order = self.is_any_order(stmt, each, out.program);
                let mark = self.facts.mark();
                self.facts.count(each.var, &each.count);
                self.repeat(stmt, &each.name, (each.var, &each.count), is_any_order, out);
                self.facts.leave(mark);
                extremes.into_iter().for_each(|it| self.pass_to_start(it, out));
            }
            StmtKind::Repeat(each) => {
                let steps = self.marks.steps[&each.var];
                self.repeat(stmt, "step", (each.var, &steps.into()), false, out);
            }
            _ => {}
        }
    }

    pub fn inside(&mut self, stmt: &'p Stmt, block: &'p [Stmt], out: &mut Writer<'_>) -> Block {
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
        // The scheduler could run all the segments again at once, which would keep every step.
        let is_segment = |it: &Stmt| match &it.kind {
            StmtKind::Region(region) if region.way_back == WayBack::Again => {
                let mut plain = region.forward.clone();
                strip(&mut plain);
                !state_of(&plain, out.program).is_empty()
            }
            _ => false,
        };
        if !is_any_order && stmt.blocks().flatten().any(is_segment) {
            out.ask(Hints { mapping: Some(Mapping::Serial), ..Hints::default() });
        }
    }

    /// Whether no gradient passes from one iteration to another, but through sums and extremes that
    /// nothing reads.
    fn is_any_order(&mut self, stmt: &Stmt, each: &Loop, program: &Program) -> bool {
        let [reads, writes] = other_accesses(&each.body, program);
        let mut others = &(&reads | &writes) & &self.activity.arrays;
        self.winners.keys().for_each(|it| _ = others.remove(&self.marks.extremes[it].scalar));
        let own = Effects::without_variables(&each.body).allocates;
        let takes_whole = |kind: &StmtKind| match kind {
            // There even an addition ends the gradient of what it adds to.
            StmtKind::Region(region) if region.way_back == WayBack::Held => {
                let written = Effects::without_variables(&region.forward).writes;
                written.difference(&own).any(|it| self.activity.arrays.contains(it))
            }
            StmtKind::Region(region) => region.arriving.iter().any(|it| !own.contains(&it.0)),
            _ => false,
        };
        !self.is_held
            && !contains(&each.body, &takes_whole)
            && !conflicts(stmt, each.var, program, &mut self.facts)
                .any(|it| others.contains(&it.array))
    }
}
