//! Cuts a scan down to what its totals need, so that those can be found ahead of the rest.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use crate::analysis::effects::{Effects, access_of, contains};
use crate::analysis::folds::Folds;
use crate::prove::dead_code;

/// The body of a scan with nothing but its accumulation, if that can run ahead of the rest.
pub fn totals_only(body: &[Stmt], found: &Folds, program: &mut Program) -> Option<Block> {
    // What was raised for an inner loop may fold a value that runs in this one.
    let is_step = |kind: &StmtKind| matches!(kind, StmtKind::Fold(fold) if found.folds.iter().any(|it| it.state == fold.state));
    let mut feeds_itself = false;
    walk(body, &mut |stmt| {
        feeds_itself |=
            found.running.reach(stmt, program) && contains(std::slice::from_ref(stmt), &is_step)
    });
    (!feeds_itself).then_some(())?;
    let mut outputs = Effects::of(body, program).writes;
    outputs.retain(|&array| program[array].rank() > 0);
    let mut slicer = Slicer {
        found,
        outputs: outputs.into_iter().collect(),
        written: FxHashSet::default(),
        unsafe_loads: Vec::new(),
    };
    let mut totals = body.to_vec();
    slicer.block(&mut totals, false, program);
    dead_code::block(&mut totals, program);
    let effects = Effects::of(&totals, program);
    let repeats_on_totals = effects.repeats && contains_running_stop(&totals, found);
    (!slicer
        .unsafe_loads
        .iter()
        .any(|var| effects.defines.contains(var) || effects.uses.contains(var))
        && !repeats_on_totals)
        .then_some(totals)
}

/// Whether a loop that can end early depends on a running value, which a part does not know.
fn contains_running_stop(block: &[Stmt], found: &Folds) -> bool {
    contains(
        block,
        &|kind| matches!(kind, StmtKind::Repeat(repeat) if found.running.has(repeat.var)),
    )
}

struct Slicer<'a> {
    found: &'a Folds,
    outputs: FxHashSet<ArrayId>,
    written: FxHashSet<ArrayId>,
    /// Loads that a dropped check guarded, or that read what a dropped store wrote.
    unsafe_loads: Vec<Var>,
}

impl Slicer<'_> {
    fn block(&mut self, block: &mut Block, mut unguarded: bool, program: &Program) {
        block.retain_mut(|stmt| {
            let running = self.found.running.reach(stmt, program);
            if stmt.blocks().next().is_some() {
                self.written.extend(Effects::of_stmt(stmt, program).writes.iter().filter(
                    |array| {
                        self.outputs.contains(array) && !matches!(stmt.kind, StmtKind::If { .. })
                    },
                ));
                stmt.blocks_mut().for_each(|inner| self.block(inner, unguarded, program));
                return !running;
            }
            match (&stmt.kind, access_of(stmt)) {
                (StmtKind::Check(_), _) => {
                    unguarded |= running;
                    return !running;
                }
                (StmtKind::Load { var, from, .. }, _)
                    if program[from.array].rank() > 0
                        && (unguarded || self.written.contains(&from.array)) =>
                {
                    self.unsafe_loads.push(*var);
                }
                (StmtKind::Atomic { old, to, .. }, _) => {
                    self.unsafe_loads.push(*old);
                    self.written.insert(to.array);
                    return !self.outputs.contains(&to.array);
                }
                (_, Some((to, true))) if program[to.array].rank() > 0 => {
                    let dropped = running || unguarded || self.outputs.contains(&to.array);
                    self.written.extend(dropped.then_some(to.array));
                    return !dropped;
                }
                _ => {}
            }
            true
        });
    }
}
