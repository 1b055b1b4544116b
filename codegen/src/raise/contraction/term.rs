//! Finds the one term that a nest sums, and everything on the way down to it.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::piece::Axes;
use crate::analysis::effects::{Effects, contains, is_loop, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::layout::offset;
use crate::analysis::transitions::Expressions;
use crate::edit::Writer;

/// A set of axes, as bits: those of the band, and then those of the depth.
pub type Set = u64;
/// Stands for whatever the nest itself changes.
pub const CHANGING: Set = 1 << 63;

#[derive(Default)]
pub struct Term {
    /// The band's axes, and then the depth's.
    pub axes: Axes,
    /// The definitions on the way, each with the number of `conditions` under which it runs.
    definitions: Vec<(Stmt, usize)>,
    rvalues: FxHashMap<Var, Rvalue>,
    /// Those of branches around the whole sum, and then those that skip a term.
    conditions: Vec<Value>,
    around: usize,
    depends: FxHashMap<Var, Set>,
    /// The arrays that are written before the sum.
    written: BTreeSet<ArrayId>,
}

/// `total = total op term`. Where that is a subtraction, the terms `fold` by addition.
pub struct Update {
    pub total: Access,
    pub op: Op,
    pub fold: Op,
    pub term: Value,
    pub at: SiteId,
}

impl Expressions for Term {
    fn operation(&self, value: Value) -> Option<(Op, &[Value])> {
        match self.rvalues.get(&value.as_var()?)? {
            Rvalue::Op(op, operands) => Some((*op, operands)),
            _ => None,
        }
    }

    fn runs(&self, value: Value) -> bool {
        self.depends(value) & CHANGING != 0
    }
}

impl Term {
    pub fn find(
        band: Axes,
        body: &[Stmt],
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<(Self, Update)> {
        let mut term = Self { axes: band, ..Self::default() };
        let sum = term.descend(body, program)?;
        term.around = term.conditions.len();
        let update = term.nest(sum, program, facts)?;
        term.written.insert(update.total.array);
        (term.axes.len() < 63).then_some(())?;
        term.find_dependences(program, facts);
        let is_fixed =
            |(_, count): &(Var, Index)| !count.any_var(&|var| term.depends.contains_key(&var));
        term.axes.iter().all(is_fixed).then_some((term, update))
    }

    fn define(&mut self, stmt: &Stmt) -> bool {
        match &stmt.kind {
            StmtKind::Let { var, value } => _ = self.rvalues.insert(*var, value.clone()),
            StmtKind::Load { .. } => {}
            _ => return false,
        }
        self.definitions.push((stmt.clone(), self.conditions.len()));
        true
    }

    /// The only loop of `block`, which may stand in branches.
    fn descend<'a>(&mut self, block: &'a [Stmt], program: &Program) -> Option<&'a Stmt> {
        let at = block.chunks(1).position(|stmt| contains(stmt, &is_loop))?;
        (!contains(&block[at + 1..], &is_loop)).then_some(())?;
        for stmt in &block[..at] {
            if !self.define(stmt) {
                self.written.extend(Effects::of_stmt(stmt, program).writes);
            }
        }
        match &block[at].kind {
            StmtKind::If { condition, then, otherwise } if !contains(otherwise, &is_loop) => {
                self.conditions.push(*condition);
                self.descend(then, program)
            }
            StmtKind::For(Loop { mapping: Mapping::Folding, .. }) => Some(&block[at]),
            _ => None,
        }
    }

    fn nest(&mut self, stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Update> {
        let inner = match &stmt.kind {
            StmtKind::For(each) if each.hints == Hints::default() => {
                let widen = |count, (var, most): &(Var, Index)| facts.greatest(&count, *var, most);
                let count = self.axes.iter().rev().try_fold(each.count.clone(), widen)?;
                if count != each.count {
                    let (var, value) =
                        (program.new_var(Type::Bool), &each.count - 1 - Index::from(each.var));
                    self.define(
                        &StmtKind::Let { var, value: Rvalue::NonNegative(value) }.at(stmt.at),
                    );
                    self.conditions.push(var.into());
                }
                facts.count(each.var, &count);
                self.axes.push((each.var, count));
                &each.body
            }
            StmtKind::If { condition, then, otherwise } if otherwise.is_empty() => {
                self.conditions.extend(self.conjuncts(*condition));
                then
            }
            StmtKind::Fold(fold) if is_register(&program[fold.state[0]]) => {
                return self.update(fold, stmt.at, program);
            }
            _ => return None,
        };
        let (last, before, totals) = match subtotal(inner, program) {
            Some((before, sum, totals)) => (sum, before, Some(totals)),
            None => inner.split_last().map(|(last, before)| (last, before, None))?,
        };
        before.iter().all(|stmt| self.define(stmt)).then_some(())?;
        let update = self.nest(last, program, facts)?;
        let Some([part, total]) = totals else { return Some(update) };
        (update.total.array == part && update.fold == Op::Add)
            .then(|| Update { total: Access::scalar(total), ..update })
    }

    fn update(&mut self, fold: &Fold, at: SiteId, program: &mut Program) -> Option<Update> {
        let (Monoid::Op(folds), &[mut term]) = (fold.monoid, &fold.with[..]) else { return None };
        self.conditions
            .extend(self.conjuncts(fold.when).into_iter().filter(|&it| it != Value::TRUE));
        let mut op = folds;
        loop {
            term = match self.operation(term).filter(|_| folds == Op::Add) {
                Some((Op::Neg, &[term])) => {
                    op = if op == Op::Add { Op::Sub } else { Op::Add };
                    term
                }
                Some((Op::Select, &[condition, term, zero]))
                    if zero == Scalar::zero(zero.ty()).into() =>
                {
                    self.conditions.extend(self.conjuncts(condition));
                    term
                }
                _ => break,
            };
        }
        let (total, term) =
            (Access::scalar(fold.state[0]), self.as_multiplication(term, at, program));
        Some(Update { total, op, fold: folds, term, at })
    }

    /// `value`, as an operation if it is a polynomial that only multiplies two variables.
    fn as_multiplication(&mut self, value: Value, at: SiteId, program: &mut Program) -> Value {
        let Some(Rvalue::Index(index)) = value.as_var().and_then(|var| self.rvalues.get(&var))
        else {
            return value;
        };
        let [&Atom::Var(a), &Atom::Var(b)] = index.atoms().collect::<Vec<_>>()[..] else {
            return value;
        };
        if *index != Index::from(a) * Index::from(b) {
            return value;
        }
        let mut code = Block::new();
        let mut out = Writer::new(program, &mut code, at);
        let factors = [a, b].map(|var| out.op(value.ty(), Op::Cast, &[var.into()]));
        let product = out.op(value.ty(), Op::Mul, &factors);
        code.iter().for_each(|stmt| _ = self.define(stmt));
        product
    }

    /// The definitions that lead to `value` and are `kept`, and the other variables of the nest that they use.
    pub fn top(&self, value: Value, kept: &dyn Fn(Value) -> bool) -> Option<(Block, Vec<Var>)> {
        let (mut needed, mut code) = (BTreeSet::from([value.as_var()?]), Block::new());
        for (stmt, _) in self.definitions.iter().rev() {
            if let StmtKind::Let { var, .. } | StmtKind::Load { var, .. } = stmt.kind
                && kept(var.into())
                && needed.remove(&var)
            {
                stmt.parts(|part| match part {
                    Part::Value(value) => needed.extend(value.as_var()),
                    Part::Index(index) => index.for_each_var(&mut |var| _ = needed.insert(var)),
                    _ => {}
                });
                code.insert(0, stmt.clone());
            }
        }
        Some((code, needed.into_iter().filter(|var| self.depends.contains_key(var)).collect()))
    }

    fn conjuncts(&self, condition: Value) -> Vec<Value> {
        self.leaves(Op::And, condition)
    }

    /// The conditions that skip a term.
    pub fn skips(&self) -> &[Value] {
        &self.conditions[self.around..]
    }

    pub fn depends(&self, value: Value) -> Set {
        value.as_var().and_then(|var| self.depends.get(&var)).map_or(0, |set| *set)
    }

    /// A load does not depend on the conditions that skip its term, since they can be lifted off it.
    fn find_dependences(&mut self, program: &Program, facts: &mut Facts) {
        self.depends.extend(self.axes.iter().enumerate().map(|(at, (var, _))| (*var, 1 << at)));
        for (stmt, _) in &self.definitions {
            let (mut set, mut defined) = (0, None);
            stmt.parts(|part| match part {
                Part::Index(index) => {
                    index.for_each_var(&mut |var| set |= self.depends(var.into()))
                }
                Part::Value(&mask) if matches!(stmt.kind, StmtKind::Load { .. }) => {
                    let own = self
                        .conjuncts(mask)
                        .into_iter()
                        .filter(|part| !self.skips().contains(part));
                    own.for_each(|part| set |= self.depends(part));
                }
                Part::Value(&value) => set |= self.depends(value),
                Part::Reads(array)
                    if self.written.contains(array) || is_register(&program[*array]) =>
                {
                    set |= CHANGING
                }
                Part::Defines(&var) => defined = Some(var),
                _ => {}
            });
            self.depends.extend(defined.map(|var| (var, set)));
            facts.pass(stmt);
        }
    }

    /// Appends the definitions that depend on no axes but `allowed`. They give the values that the
    /// nest gives wherever it adds the term, and stay in bounds everywhere else.
    pub fn slice(&self, allowed: Set, facts: &Facts, out: &mut Writer<'_>) {
        let is_allowed = |value: &Value| self.depends(*value) & !allowed == 0;
        for (stmt, conditions) in &self.definitions {
            let mut stmt = stmt.clone();
            match &mut stmt.kind {
                StmtKind::Load { var, from, mask } if is_allowed(&(*var).into()) => {
                    let skips = &self.conditions[self.around.min(*conditions)..*conditions];
                    let (kept, lifted): (Vec<_>, Vec<_>) =
                        skips.iter().copied().chain(self.conjuncts(*mask)).partition(is_allowed);
                    *mask = kept.into_iter().fold(Value::TRUE, |all, next| out.and(all, next));
                    if !lifted.is_empty() || self.around.min(*conditions) > 0 {
                        let bounds = bounds(from, out.program)
                            .into_iter()
                            .filter(|claim| !facts.proves(claim));
                        let inside = out.all_non_negative(bounds);
                        *mask = out.and(*mask, inside);
                    }
                }
                StmtKind::Let { var, .. } if is_allowed(&(*var).into()) => {}
                _ => continue,
            }
            out.block.push(stmt);
        }
    }
}

/// If `block` ends with a loop whose sum starts from zero and is then added to a total: what comes before,
/// the loop, and the scalars of that sum and of the total.
fn subtotal<'a>(
    block: &'a [Stmt],
    program: &Program,
) -> Option<(&'a [Stmt], &'a Stmt, [ArrayId; 2])> {
    let (before, [alloc, start, sum, end, add]) = block.split_last_chunk()?;
    let (
        &StmtKind::Alloc(part),
        StmtKind::Store { to, value },
        StmtKind::Load { var, from, mask: Value::TRUE },
        StmtKind::Fold(fold),
    ) = (&alloc.kind, &start.kind, &end.kind, &add.kind)
    else {
        return None;
    };
    let is_subtotal = [to, from] == [&Access::scalar(part); 2]
        && *value == Scalar::zero(value.ty()).into()
        && matches!(sum.kind, StmtKind::For(Loop { mapping: Mapping::Folding, .. }))
        && (fold.monoid, &fold.with[..], fold.when)
            == (Monoid::Op(Op::Add), &[(*var).into()], Value::TRUE)
        && is_register(&program[fold.state[0]])
        && program[fold.state[0]].ty == var.ty;
    is_subtotal.then(|| (before, sum, [part, fold.state[0]]))
}

/// What is at least zero if an access lies within its array.
fn bounds(access: &Access, program: &Program) -> [Index; 3] {
    let (array, at) = (&program[access.array], offset(access, program));
    let last: Vec<_> = array.shape.iter().map(|extent| extent - 1).collect();
    [array.offset(&last) - &at, at, array.element_count() - 1]
}
