//! Reverse-mode differentiation of a program in order, before it is scheduled.
//!
//! A region runs as written, and *keeps* each loaded value that the way back needs and that may be
//! overwritten by then. The way back computes everything else again, and writes only gradients.

mod activity;
mod backward;
mod checkpoints;
mod extremes;
mod gathering;
mod inverses;
mod keeping;
mod preparing;
mod regions;
mod rules;
mod sizes;
mod sums;
mod tidying;
mod weighted;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::activity::Activity;
use self::backward::Backward;
use self::keeping::{Keeper, Kept};
use crate::analysis::effects::{Effects, contains};
use crate::edit::Writer;
use crate::prove::dead_code;

/// The type in which the gradient of a `ty` is summed.
fn carrier(ty: Type) -> Type {
    if ty.is_narrow() { Type::F32 } else { ty }
}

fn fill(array: ArrayId, value: f64, out: &mut Writer<'_>) {
    let Array { ty, shape, .. } = out.program[array].clone();
    let value = if ty.is_float() { Scalar::float(ty, value) } else { Scalar::zero(ty) };
    out.sweep(&shape, Vec::new(), &|out, index| out.store(Access { array, index }, value.into()));
}

fn convert(value: Value, ty: Type, out: &mut Writer<'_>) -> Value {
    if value.ty() == ty { value } else { out.op(ty, Op::Cast, &[value]) }
}

fn copy(from: ArrayId, to: ArrayId, out: &mut Writer<'_>) {
    let Array { ty, shape, .. } = out.program[to].clone();
    out.sweep(&shape, Vec::new(), &|out, index| {
        let value = out.load(Access { array: from, index: index.clone() });
        let value = convert(value, ty, out);
        out.store(Access { array: to, index }, value);
    });
}

/// The same program with no [`Region`].
pub fn derive_gradients(source: &Program) -> Result<Program> {
    let mut program = source.clone();
    let mut body = std::mem::take(&mut program.body);
    derive_inside(&mut body, true, &mut program)?;
    strip(&mut body);
    program.body = body;
    program.verify(Level::InOrder).map(|()| program)
}

/// Derives the inner regions first, so that a gradient can have a gradient. Only the outermost is tidied,
/// which may compute both sides of a branch.
fn derive_inside(block: &mut Block, is_outermost: bool, program: &mut Program) -> Result<()> {
    for mut stmt in std::mem::take(block) {
        let is_derived =
            matches!(&stmt.kind, StmtKind::Region(it) if it.way_back == WayBack::Derived);
        stmt.blocks_mut()
            .try_for_each(|inner| derive_inside(inner, is_outermost && !is_derived, program))?;
        match stmt.kind {
            StmtKind::Region(region) if is_derived => {
                derive(*region, is_outermost, &mut Writer::new(program, block, stmt.at))?
            }
            _ => block.push(stmt),
        }
    }
    Ok(())
}

/// Leaves of each region what it does by itself.
fn strip(block: &mut Block) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(strip);
        match stmt.kind {
            StmtKind::Region(region) => block.extend(region.forward),
            _ => block.push(stmt),
        }
    }
}

/// A first try shows what would be kept, and so where it pays to run something again.
fn derive(mut region: Region, is_outermost: bool, out: &mut Writer<'_>) -> Result<()> {
    preparing::settle_integers(&mut region.forward, Default::default());
    preparing::share_loads(&mut region.forward);
    dead_code::block(&mut region.forward, out.program);
    if is_outermost {
        let activity =
            Activity::of(&region.forward, region.wanted.iter().map(|it| it.0), out.program)?;
        weighted::give(&mut region.forward, &activity, out.program);
    }
    let mut ways = Ways::of(&region, is_outermost, out)?;
    // A second run drops the regions in it, which a gradient of this one would need.
    let may_run_again =
        is_outermost || !contains(&region.forward, &|it| matches!(it, StmtKind::Region(_)));
    if may_run_again && checkpoints::insert(&mut region.forward, &ways.kept, out.program) {
        ways = Ways::of(&region, is_outermost, out)?;
    }
    let Ways { forward, mut back, homes, .. } = ways;
    let is_wanted = |array| region.wanted.iter().any(|it| it.0 == array);
    let arriving = |array| region.arriving.iter().find(|it| it.0 == array).map(|it| it.1);
    let zeros = out.nested(|out| {
        homes.iter().filter(|it| arriving(it.0).is_none()).for_each(|it| fill(it.1, 0.0, out))
    });
    back.splice(0..0, zeros);
    if is_outermost {
        let spent = homes.iter().filter(|it| !is_wanted(it.0)).map(|it| it.1);
        tidying::run(&mut back, &spent.collect(), out.program);
    }
    out.block.extend(forward);
    let written = Effects::without_variables(&back).writes;
    for &(array, home) in &homes {
        if let Some(from) =
            arriving(array).filter(|_| !written.contains(&home) && !is_wanted(array))
        {
            tidying::read_in_place(&mut back, home, from, out.program);
            continue;
        }
        if region.wanted.iter().all(|it| it.1 != home) {
            out.push(StmtKind::Alloc(home));
        }
        arriving(array).inspect(|&from| copy(from, home, out));
    }
    out.block.extend(back);
    for &(array, output) in &region.wanted {
        homes
            .iter()
            .filter(|it| it.0 == array && it.1 != output)
            .for_each(|it| copy(it.1, output, out));
    }
    Ok(())
}

/// A region's run, and its way back.
struct Ways {
    forward: Block,
    back: Block,
    kept: Vec<Kept>,
    /// The arrays from outside that have gradients, with the arrays for those, which are yet to be made.
    homes: Vec<(ArrayId, ArrayId)>,
}

impl Ways {
    fn of(region: &Region, is_outermost: bool, out: &mut Writer<'_>) -> Result<Self> {
        let mut forward = region.forward.clone();
        let marks = preparing::prepare(&mut forward, out.program);
        let activity = Activity::of(&forward, region.wanted.iter().map(|it| it.0), out.program)?;
        let mut backward =
            Backward::new(&activity, &marks, Keeper::new(&forward, out.program), is_outermost);
        let inner = Effects::without_variables(&forward).allocates;
        let home = |&array: &ArrayId| {
            let output = region.wanted.iter().find(|it| it.0 == array).map(|it| it.1);
            let output = output.filter(|&it| out.program[it].ty == carrier(out.program[array].ty));
            (array, backward.home_of_array(array, output, out.program))
        };
        let homes = activity.arrays.difference(&inner).map(home).collect();
        let mut back = out.nested(|out| backward.block(&forward, out));
        dead_code::block(&mut back, out.program);
        let (forward, kept) = backward.keeper.forward(&forward, &back, out);
        Ok(Self { forward, back, kept, homes })
    }
}
