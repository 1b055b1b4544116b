//! Writes statements that compute formulas, each value once.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::{Formulas, Kind, Node, Reduction, Substitution};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{element_at, offset};
use crate::edit::Writer;

/// For some loads, what has to be at least zero for them to lie in their arrays, and is not known.
pub type Bounds = FxHashMap<Value, Vec<Index>>;

/// What is at least zero if an access lies within its array, unless `facts` say so.
pub fn bounds(access: &Access, program: &Program, facts: &Facts) -> Vec<Index> {
    let axes = access.index.iter().zip(&program[access.array].shape);
    let claims = axes.flat_map(|(index, extent)| [index.clone(), extent - 1 - index]);
    claims.filter(|claim| !facts.proves(claim)).collect()
}

/// What has been computed in a block and those around it. An inner block gets a clone.
#[derive(Clone)]
pub struct Scope<'a> {
    formulas: &'a Formulas,
    bounds: &'a Bounds,
    made: FxHashMap<(Type, Node, Value), Value>,
}

impl<'a> Scope<'a> {
    pub fn new(formulas: &'a Formulas, bounds: &'a Bounds) -> Self {
        Self { formulas, bounds, made: FxHashMap::default() }
    }

    /// Computes a formula at a point, which learns the values of its parts.
    pub fn value(&mut self, value: Value, at: &mut Substitution, out: &mut Writer<'_>) -> Value {
        let Some(var) = value.as_var() else { return value };
        if let Some(&known) = at.values.get(&var) {
            return known;
        } else if let Some(index) = at.indices.get(&var) {
            return self.bind(var.ty, Rvalue::Index(index.clone()), out);
        }
        let Some(entry) = self.formulas.entries.get(&var) else { return value };
        let site = std::mem::replace(&mut out.at, entry.at);
        let new = match &entry.node {
            Node::Let(Rvalue::Op(Op::Select, parts))
                if parts[1..].iter().any(|&it| self.is_costly(it, at)) =>
            {
                self.choose(parts, at, out)
            }
            Node::Let(rvalue) => {
                let rvalue = match rvalue {
                    Rvalue::Op(op, all) => {
                        Rvalue::Op(*op, all.iter().map(|&it| self.value(it, at, out)).collect())
                    }
                    Rvalue::Index(it) => Rvalue::Index(self.index(it, at, out)),
                    Rvalue::NonNegative(it) => Rvalue::NonNegative(self.index(it, at, out)),
                    Rvalue::IsZero(it) => Rvalue::IsZero(self.index(it, at, out)),
                };
                self.bind(var.ty, rvalue, out)
            }
            Node::Load(_) => {
                let (from, mask) = self.place(value, at, out);
                *self.made.entry((var.ty, Node::Load(from.clone()), mask)).or_insert_with(|| {
                    let var = out.program.new_var(var.ty);
                    out.push(StmtKind::Load { var, from, mask });
                    var.into()
                })
            }
            Node::Reduce(reduction) => self.reduce(reduction, at, out),
            Node::Old(_) => unreachable!("no old element outlasts its loop"),
        };
        out.at = site;
        at.values.insert(var, new);
        new
    }

    pub fn index(&mut self, index: &Index, at: &mut Substitution, out: &mut Writer<'_>) -> Index {
        let mut new = FxHashMap::default();
        index.for_each_var(&mut |var| {
            let exact = at.indices.get(&var).cloned();
            new.insert(var, exact.unwrap_or_else(|| self.value(var.into(), at, out).into()));
        });
        index.substitute(&|var| new.get(&var).cloned())
    }

    pub fn all_non_negative(
        &mut self,
        claims: &[Index],
        at: &mut Substitution,
        out: &mut Writer<'_>,
    ) -> Value {
        claims.iter().fold(Value::TRUE, |all, claim| {
            let claim = self.index(claim, at, out);
            let holds = self.bind(Type::Bool, Rvalue::NonNegative(claim), out);
            self.bind(Type::Bool, Rvalue::Op(Op::And, vec![all, holds]), out)
        })
    }

    /// The element of a formula that is a load, and whether it lies in its array.
    pub fn place(
        &mut self,
        load: Value,
        at: &mut Substitution,
        out: &mut Writer<'_>,
    ) -> (Access, Value) {
        let Some(Node::Load(access)) = self.formulas.node(load) else {
            unreachable!("it is a load")
        };
        let claims = self.bounds.get(&load).cloned();
        let claims = claims.unwrap_or_else(|| bounds(access, out.program, &Facts::default()));
        (self.element(access, at, out), self.all_non_negative(&claims, at, out))
    }

    /// The flattened access.
    pub fn element(
        &mut self,
        access: &Access,
        at: &mut Substitution,
        out: &mut Writer<'_>,
    ) -> Access {
        let position = self.index(&offset(access, out.program), at, out);
        element_at(access.array, position, out.program)
    }

    fn bind(&mut self, ty: Type, rvalue: Rvalue, out: &mut Writer<'_>) -> Value {
        *self.made.entry((ty, Node::Let(rvalue.clone()), Value::TRUE)).or_insert_with(|| {
            match rvalue {
                Rvalue::Index(index) => out.index(ty, index),
                Rvalue::NonNegative(index) => out.non_negative(index),
                Rvalue::Op(Op::And, both) if ty == Type::Bool => out.and(both[0], both[1]),
                rvalue => out.bind(ty, rvalue).into(),
            }
        })
    }

    fn is_costly(&self, value: Value, at: &Substitution) -> bool {
        let is_due = |it: &Value| it.as_var().is_some_and(|var| !at.values.contains_key(&var));
        self.formulas.reduces(value) && self.formulas.outermost(&[value]).iter().any(is_due)
    }

    fn choose(&mut self, parts: &[Value], at: &mut Substitution, out: &mut Writer<'_>) -> Value {
        let (condition, chosen) =
            (self.value(parts[0], at, out), out.scalar("chosen", parts[1].ty(), Space::Unplaced));
        let [then, otherwise] = [parts[1], parts[2]].map(|choice| {
            out.nested(|out| {
                let value = self.clone().value(choice, &mut at.clone(), out);
                out.store(chosen.clone(), value);
            })
        });
        out.push(StmtKind::If { condition, then, otherwise });
        out.load(chosen)
    }

    /// Computes the reductions in `roots` that do not depend on `var`, ahead of a loop over it.
    pub fn hoist(
        &mut self,
        roots: &[Value],
        var: Var,
        at: &mut Substitution,
        out: &mut Writer<'_>,
    ) {
        let formulas = self.formulas;
        let is_open =
            |it: Var| it == var || formulas.bound.contains(&it) && !at.indices.contains_key(&it);
        let mut parts = formulas.parts(roots, &|_| true);
        parts.retain(|&it| formulas.reduction(it).is_some() && !formulas.depends_on(it, is_open));
        parts.into_iter().for_each(|part| _ = self.value(part, at, out));
    }

    fn reduce(
        &mut self,
        reduction: &Reduction,
        at: &mut Substitution,
        out: &mut Writer<'_>,
    ) -> Value {
        let &Reduction { kind, var, ref count, when, term, start } = reduction;
        // The parts that stand for something else inside are forgotten.
        let (formulas, mut inner) = (self.formulas, at.clone());
        inner.indices.remove(&var);
        inner.values.retain(|&it, _| !formulas.depends(it.into(), var));
        self.hoist(&[when, term], var, &mut inner, out);
        let (count, start) = (self.index(count, at, out), self.value(start, at, out));
        let [state, is_first] = [start, Value::TRUE].map(|value| {
            let scalar = out.scalar("state", value.ty(), Space::Unplaced);
            out.store(scalar.clone(), value);
            scalar
        });
        out.repeat("term", count, Mapping::Serial, |out, counter| {
            let mut scope = self.clone();
            inner.indices.insert(var, counter);
            let mut runs = scope.value(when, &mut inner, out);
            if kind == Kind::First {
                let is_first = out.load(is_first.clone());
                runs = out.and(runs, is_first);
            }
            let step = out.nested(|out| {
                let (new, old) = (scope.value(term, &mut inner, out), out.load(state.clone()));
                let new = match kind {
                    Kind::Sum => out.op(new.ty(), Op::Add, &[old, new]),
                    Kind::Max => out.op(new.ty(), Op::Max, &[old, new]),
                    Kind::Greater => {
                        let rises = out.op(Type::Bool, Op::Lt, &[old, new]);
                        out.op(new.ty(), Op::Select, &[rises, new, old])
                    }
                    Kind::First => new,
                };
                out.store(state.clone(), new);
                out.store(is_first, Scalar::FALSE.into());
            });
            out.guard(runs, step);
        });
        out.load(state)
    }
}
