//! What a piece of code reads, writes, uses and defines.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

/// The effects of some code that can be seen from outside it. Sets are ordered, so that whatever
/// is generated from them is the same on every run.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub reads: BTreeSet<ArrayId>,
    pub writes: BTreeSet<ArrayId>,
    /// Those of the `writes` that atomics update, which keep what they held without being `reads`.
    pub updates: BTreeSet<ArrayId>,
    /// Variables from outside.
    pub uses: BTreeSet<Var>,
    pub defines: BTreeSet<Var>,
    pub allocates: BTreeSet<ArrayId>,
    pub checks: bool,
    /// Whether it holds a loop that may never end.
    pub repeats: bool,
    /// Whether it waits for other threads or for the device, so that nothing may move across it.
    pub waits: bool,
}

impl Effects {
    pub fn of(block: &[Stmt], program: &Program) -> Self {
        let mut effects = Self::default();
        effects.add(block, program);
        effects
    }

    pub fn of_stmt(stmt: &Stmt, program: &Program) -> Self {
        Self::of(std::slice::from_ref(stmt), program)
    }

    /// Leaves `uses` and `defines` empty, which saves most of the time on unrolled code.
    pub fn without_variables(block: &[Stmt]) -> Self {
        let mut effects = Self::default();
        walk(block, &mut |stmt| effects.add_all_but_variables(stmt));
        effects
    }

    pub fn add(&mut self, block: &[Stmt], program: &Program) {
        walk(block, &mut |stmt| {
            self.add_all_but_variables(stmt);
            for_each_use(stmt, program, &mut |var| {
                if !self.defines.contains(&var) {
                    self.uses.insert(var);
                }
            });
            stmt.parts(|part| {
                if let Part::Defines(var) = part {
                    self.defines.insert(*var);
                }
            });
        });
    }

    fn add_all_but_variables(&mut self, stmt: &Stmt) {
        match stmt.kind {
            StmtKind::Check(_) => self.checks = true,
            ref kind if is_unordered(kind) || is_sealed(kind) => self.waits = true,
            StmtKind::Repeat(_) => self.repeats = true,
            StmtKind::Atomic { ref to, .. } if !self.allocates.contains(&to.array) => {
                self.updates.insert(to.array);
            }
            StmtKind::Barrier
            | StmtKind::GridBarrier(_)
            | StmtKind::Shuffle { .. }
            | StmtKind::Tile(_)
            | StmtKind::Raise(_)
            | StmtKind::Print { .. }
            | StmtKind::Clock(_) => self.waits = true,
            _ => {}
        }
        stmt.parts(|part| match part {
            Part::Reads(array) if !self.allocates.contains(array) => _ = self.reads.insert(*array),
            Part::Writes(array) if !self.allocates.contains(array) => {
                _ = self.writes.insert(*array)
            }
            Part::Allocates(array) => _ = self.allocates.insert(*array),
            _ => {}
        });
    }

    pub fn touches(&self, array: ArrayId) -> bool {
        self.reads.contains(&array) || self.writes.contains(&array)
    }

    /// Whether the code may fault, wait or run for ever.
    pub fn is_ordered(&self) -> bool {
        self.checks || self.repeats || self.waits
    }

    /// Whether `self`, which comes after `earlier`, has to stay after it.
    pub fn depends_on(&self, earlier: &Self) -> bool {
        self.is_ordered() || earlier.is_ordered() || self.shares_data_with(earlier)
    }

    /// Whether `self` uses or changes what `earlier` makes, or changes what it reads.
    pub fn shares_data_with(&self, earlier: &Self) -> bool {
        let changed =
            |array: &ArrayId| earlier.writes.contains(array) || earlier.allocates.contains(array);
        self.uses.iter().any(|var| earlier.defines.contains(var))
            || self.reads.iter().chain(&self.writes).any(changed)
            || !self.writes.is_disjoint(&earlier.reads)
    }

    pub fn merge(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self.updates.extend(other.updates);
        self.uses.extend(other.uses);
        self.defines.extend(other.defines);
        self.allocates.extend(other.allocates);
        self.checks |= other.checks;
        self.repeats |= other.repeats;
        self.waits |= other.waits;
    }
}

/// Visits the variables that `stmt` itself uses, with those in the extents of what it allocates.
pub fn for_each_use(stmt: &Stmt, program: &Program, visit: &mut impl FnMut(Var)) {
    stmt.parts(|part| match part {
        Part::Value(Value::Var(var)) => visit(*var),
        Part::Index(index) => index.for_each_var(visit),
        Part::Allocates(array) => program[*array].shape.iter().for_each(|n| n.for_each_var(visit)),
        _ => {}
    });
}

/// The element that a load or a store touches, and whether it is written.
pub fn access_of(stmt: &Stmt) -> Option<(&Access, bool)> {
    match &stmt.kind {
        StmtKind::Load { from, .. } | StmtKind::LoadVector { from, .. } => Some((from, false)),
        StmtKind::Store { to, .. }
        | StmtKind::StoreVector { to, .. }
        | StmtKind::Atomic { to, .. } => Some((to, true)),
        _ => None,
    }
}

pub fn access_of_mut(stmt: &mut Stmt) -> Option<&mut Access> {
    match &mut stmt.kind {
        StmtKind::Load { from, .. } | StmtKind::LoadVector { from, .. } => Some(from),
        StmtKind::Store { to, .. }
        | StmtKind::StoreVector { to, .. }
        | StmtKind::Atomic { to, .. } => Some(to),
        _ => None,
    }
}

/// Whether any statement, at any depth, passes `test`.
pub fn contains(block: &[Stmt], test: &impl Fn(&StmtKind) -> bool) -> bool {
    block.iter().any(|stmt| test(&stmt.kind) || stmt.blocks().any(|inner| contains(inner, test)))
}

pub fn is_unordered(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(each) if each.hints.mapping == Some(Mapping::Unordered))
}

/// Whether it is a loop of a weighted sum, which is lowered as a whole.
pub fn is_sealed(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(each) if each.hints.sealed)
}

/// Whether it is an access that only an unordered loop makes.
pub fn is_interleaved(kind: &StmtKind) -> bool {
    matches!(
        kind,
        StmtKind::Atomic {
            op: AtomicOp::Read | AtomicOp::Write | AtomicOp::CompareExchange(_),
            ..
        }
    )
}

pub fn is_loop(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(_) | StmtKind::Repeat(_))
}

/// Whether an array is a mutable scalar that no other thread can see.
pub fn is_register(array: &Array) -> bool {
    array.rank() == 0
        && array.origin == Origin::Temporary
        && matches!(array.space, Space::Unplaced | Space::Private)
}

/// The position after the checks that the host makes before it asks anything of the device.
pub fn first_device_statement(body: &[Stmt]) -> usize {
    body.iter()
        .take_while(|stmt| matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Check(_)))
        .count()
}
