//! The folds of a loop that has been raised.

use nestrel_dsl::ir::*;

use super::effects::{Effects, contains};
use super::running::Running;

pub struct Folds {
    /// The first statement of each.
    pub folds: Vec<Fold>,
    /// Whether the loop also uses the running values, which makes it a scan.
    pub observed: bool,
    pub running: Running,
}

impl Folds {
    /// None if `body` changes a scalar from outside by anything but one kind of fold.
    pub fn of(body: &[Stmt], program: &Program) -> Option<Self> {
        let mut scalars = Effects::without_variables(body).writes;
        scalars.retain(|&array| program[array].rank() == 0);
        let (mut folds, mut only_folds) = (Vec::<Fold>::new(), true);
        walk(body, &mut |stmt| match &stmt.kind {
            StmtKind::Fold(fold) if scalars.contains(&fold.state[0]) => {
                let is_new = folds.iter().all(|known| known.state != fold.state);
                only_folds &= folds.iter().all(|known| {
                    known.state == fold.state && known.monoid == fold.monoid
                        || known.state.iter().all(|it| !fold.state.contains(it))
                });
                folds.extend(is_new.then(|| Fold::clone(fold)));
            }
            _ => stmt.parts(|part| {
                only_folds &= !matches!(part, Part::Writes(it) if scalars.contains(it))
            }),
        });
        let observed = contains(body, &|kind| match kind {
            StmtKind::Load { from: Access { array, .. }, .. }
            | StmtKind::Repeat(Repeat { stop: array, .. }) => scalars.contains(array),
            _ => false,
        });
        only_folds.then(|| Self { folds, observed, running: Running::of(body, &scalars, program) })
    }
}
