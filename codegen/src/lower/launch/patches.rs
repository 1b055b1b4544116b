//! Gives a warp a patch of a plane, and not a strip, where the data decide how long each point takes.
//! A warp takes as long as its slowest point, and points that lie close tend to take as long.

use nestrel_dsl::ir::*;

use super::share::Axes;
use crate::analysis::effects::contains;
use crate::analysis::facts::Facts;
use crate::analysis::work::work;
use crate::edit::{Renaming, Writer};

/// Its rows and columns. Eight `f32` fill a sector of memory.
const PATCH: [i128; 2] = [4, 8];
/// With less work at each point, or shorter axes, whole lines of memory matter more.
const MIN_WORK: f64 = 1000.0;
const MIN_EXTENT: f64 = 64.0;

pub fn split(
    axes: &mut Axes,
    body: &mut Block,
    at: SiteId,
    program: &mut Program,
    facts: &mut Facts,
) {
    let Some(plane) = axes.last_chunk::<2>().cloned() else { return };
    let is_shared = |kind: &StmtKind| matches!(kind, StmtKind::Shuffle { .. } | StmtKind::Barrier);
    if !contains(body, &|kind| matches!(kind, StmtKind::Repeat(_)))
        || contains(body, &is_shared)
        || plane.iter().any(|(_, count)| facts.estimate(count) < MIN_EXTENT)
        || work(body, program, facts) < MIN_WORK
    {
        return;
    }
    axes.truncate(axes.len() - 2);
    let (mut renaming, mut inner, mut slack) = (Renaming::default(), Axes::new(), Vec::new());
    for ((var, count), side) in plane.into_iter().zip(PATCH) {
        let [patch, within] = [(); 2].map(|()| program.new_var(var.ty));
        let position = Index::from(patch) * side + Index::from(within);
        axes.push((patch, count.ceil_div(&side.into())));
        inner.push((within, side.into()));
        slack.push(count - 1 - &position);
        renaming.set(var, position);
    }
    axes.extend(inner);
    let point = renaming.apply(std::mem::take(body), program);
    let mut out = Writer::new(program, body, at);
    let exists = out.all_non_negative(slack);
    out.guard(exists, point);
}
