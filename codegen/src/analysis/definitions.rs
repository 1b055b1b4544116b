//! Where each variable comes from.

use std::slice::from_ref;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::effects::contains;

/// The definition of each variable in some code.
pub struct Definitions<'a>(FxHashMap<Var, &'a Stmt>);

impl<'a> Definitions<'a> {
    pub fn of(block: &'a [Stmt]) -> Self {
        let mut definitions = FxHashMap::default();
        walk(block, &mut |stmt| {
            if let StmtKind::Let { var, .. } | StmtKind::Load { var, .. } = stmt.kind {
                definitions.insert(var, stmt);
            }
        });
        Self(definitions)
    }

    pub fn stmt(&self, value: Value) -> Option<&'a Stmt> {
        self.0.get(&value.as_var()?).copied()
    }

    pub fn rvalue(&self, value: Value) -> Option<&'a Rvalue> {
        match &self.stmt(value)?.kind {
            StmtKind::Let { value, .. } => Some(value),
            _ => None,
        }
    }

    /// The exact value of an integer.
    pub fn index(&self, value: Value) -> Index {
        match self.rvalue(value) {
            Some(Rvalue::Index(index)) => index.clone(),
            _ => value.into(),
        }
    }

    /// Whether `value` is some load of `array`, which need not be what that holds now.
    pub fn loads(&self, value: Value, array: ArrayId) -> bool {
        let kind = self.stmt(value).map(|stmt| &stmt.kind);
        matches!(kind, Some(StmtKind::Load { from, mask: Value::TRUE, .. }) if from.array == array)
    }

    /// The condition and the new value, if `value` is that or else some load of `scalar`.
    pub fn choice(&self, value: Value, scalar: ArrayId) -> Option<(Value, Value)> {
        match self.rvalue(value)? {
            Rvalue::Op(Op::Select, operands) if self.loads(operands[2], scalar) => {
                Some((operands[0], operands[1]))
            }
            _ => None,
        }
    }
}

/// Whether `first` runs anew each time that `second` does: it stands in the same block, or in one
/// around it with no loop in between.
pub fn runs_for_each(first: &Stmt, second: &Stmt, body: &[Stmt]) -> bool {
    fn reaches(block: &[Stmt], wanted: &Stmt) -> bool {
        block.iter().any(|stmt| {
            std::ptr::eq(stmt, wanted)
                || matches!(stmt.kind, StmtKind::If { .. })
                    && stmt.blocks().any(|it| reaches(it, wanted))
        })
    }
    match body.iter().any(|stmt| std::ptr::eq(stmt, first)) {
        true => reaches(body, second),
        false => {
            body.iter().flat_map(Stmt::blocks).any(|inner| runs_for_each(first, second, inner))
        }
    }
}

/// Whether data picks the element of some store to `array`.
pub fn is_picked(array: ArrayId, stmt: &Stmt) -> bool {
    let definitions = Definitions::of(from_ref(stmt));
    let is_data = |atom: &Atom| {
        matches!(atom, Atom::Div(_)) || atom.any_var(&|var| definitions.stmt(var.into()).is_some())
    };
    contains(
        from_ref(stmt),
        &|kind| matches!(kind, StmtKind::Store { to, .. } if to.array == array && to.index.iter().flat_map(Index::atoms).any(is_data)),
    )
}
