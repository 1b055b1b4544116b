//! How a factor gets from global to shared memory, and packing it first where that is quicker.

use nestrel_dsl::ir::*;

use super::tiling::Unit;
use super::view::{View, view};
use crate::analysis::effects::{Effects, access_of};
use crate::analysis::facts::Facts;
use crate::analysis::layout::offset;
use crate::machine::VECTOR_BYTES;
use crate::raise::contraction::piece::{Axes, mentions, points};
use crate::raise::contraction::{Factor, Product};

/// The sides of a factor.
pub const OUTER: usize = 0;
pub const DEPTH: usize = 1;

/// A packed factor may be so many times the size of the arrays from which it is computed.
const MAX_GROWTH: f64 = 2.0;

/// The most elements that a thread computes together, which 16 bytes hold at four bits each.
const MAX_RUN: i128 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// The copy engine fetches boxes.
    Boxes,
    /// Threads start copies (`cp.async`).
    Copies,
    /// Threads compute the elements, and store them.
    Registers,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Route {
    pub way: Way,
    /// Whether a launch of its own first writes the factor out as a plain matrix.
    pub packs: bool,
    /// The side along which elements are neighbours in global memory, and in shared memory.
    pub along: usize,
    pub lies: usize,
    /// How many of them a thread takes together.
    pub run: i128,
}

/// The load whose value is the factor, with its mask and the code that comes before it.
pub fn plain_load(code: &[Stmt]) -> Option<(&[Stmt], &Access, Value)> {
    let [before @ .., load, store] = code else { return None };
    match (&load.kind, &store.kind) {
        (StmtKind::Load { var, from, mask }, StmtKind::Store { value, .. })
            if *value == (*var).into() =>
        {
            Some((before, from, *mask))
        }
        _ => None,
    }
}

/// The value of a factor, with the code that computes it.
pub fn value(code: &[Stmt]) -> (&[Stmt], Value) {
    match code {
        [before @ .., Stmt { kind: StmtKind::Store { value, .. }, .. }] => (before, *value),
        _ => unreachable!("a factor ends by storing its value"),
    }
}

/// The factor as it lies: its way by threads, with no packing.
fn plain_route(Factor { piece, ty, .. }: &Factor, program: &Program, facts: &Facts) -> Route {
    let mut loads = Vec::new();
    walk(&piece.code, &mut |stmt| loads.extend(access_of(stmt).filter(|it| !it.1).map(|it| it.0)));
    let main = loads
        .into_iter()
        .max_by_key(|it| facts.estimate(&program[it.array].element_count()) as u64);
    // How many bytes the main load moves on by in a longest run, where it skips none.
    let bytes = |side: usize| {
        let (var, main) = (piece.last_axis(side).0, main?);
        let slope = offset(main, program)
            .with(var, &(Index::from(var) * MAX_RUN))
            .linear_in(var)?
            .0
            .as_constant()?;
        (1..=MAX_RUN).contains(&slope).then(|| slope * program[main.array].ty.bytes() as i128)
    };
    let along = [DEPTH, OUTER].into_iter().find(|&side| bytes(side).is_some()).unwrap_or(DEPTH);
    let (vector, load) = ((VECTOR_BYTES / ty.bytes()) as i128, plain_load(&piece.code));
    let (var, count) = piece.last_axis(along);
    let divides =
        |run: i128| piece.axes[along].len() == 1 || count.exact_div(&run.into()).is_some();
    let in_vectors = load.is_some_and(|(before, from, _)| {
        let rest = offset(from, program) - Index::from(var);
        program[from.array].aligned
            && !rest.mentions(var)
            && rest.exact_div(&vector.into()).is_some()
            && !mentions(before, var, program)
    });
    let (way, run) = match bytes(along) {
        _ if in_vectors && divides(vector) => (Way::Copies, vector),
        _ if ty.bytes() >= 4 => (if load.is_some() { Way::Copies } else { Way::Registers }, 1),
        bytes => {
            let run = bytes.map(|it| {
                1 << (VECTOR_BYTES as i128 * MAX_RUN / it).clamp(vector, MAX_RUN).ilog2()
            });
            (Way::Registers, run.filter(|&run| divides(run)).unwrap_or(1))
        }
    };
    Route { way, packs: false, along, lies: along, run }
}

/// The routes by which the factor at `position` can reach a `unit`.
pub fn routes(
    product: &Product,
    position: usize,
    unit: Unit,
    program: &Program,
    facts: &Facts,
) -> Vec<Route> {
    let factor = &product.factors[position];
    let (plain, bytes) = (plain_route(factor, program, facts), factor.ty.bytes());
    let lies = match unit {
        // A thread reads its columns as vectors, and its rows either way.
        Unit::Thread if position > 0 => OUTER,
        // The tensor cores turn only halves.
        Unit::Group if bytes != 2 => DEPTH,
        Unit::Warp if bytes == 1 => DEPTH,
        _ => plain.along,
    };
    let turned = |route: Route, lies: usize| match route.way {
        _ if lies == route.along => route,
        Way::Copies if bytes >= 4 => Route { lies, run: 1, ..route },
        _ => Route { way: Way::Registers, lies, run: 1, ..route },
    };
    let mut routes = vec![turned(plain, lies)];
    if unit == Unit::Group
        && lies == plain.along
        && box_view(product, position, lies, program, facts).is_some()
    {
        routes[0].way = Way::Boxes;
    } else if unit == Unit::Thread && lies == DEPTH {
        routes.push(turned(plain, OUTER));
    }
    let size = |array: &ArrayId| facts.estimate(&program[*array].element_count());
    let sources: f64 = Effects::of(&factor.piece.code, program).reads.iter().map(size).sum();
    let is_slow = routes[0].way == Way::Registers || unit == Unit::Group && routes[0].run == 1;
    let fits = facts.estimate(&elements(product, position, program)) <= MAX_GROWTH * sources;
    if factor.is_aliased {
        routes.clear();
    }
    if (factor.is_aliased || is_slow && fits) && product.groups.is_none() {
        let along = if unit == Unit::Thread { plain.along } else { lies };
        let batch = batch_of(product, position, program);
        let mut counts =
            product.extents().into_iter().chain(batch.iter().map(|axis| axis.1.clone()));
        // The packed strides are made of these, and the engine takes no stride of zero.
        let has_boxes = unit == Unit::Group
            && batch.len() + 2 <= TensorMap::MAX_AXES
            && counts
                .all(|count| facts.range(&count).min > 0 && facts.range(&count).fits(Type::I32));
        let (way, run) =
            (if has_boxes { Way::Boxes } else { Way::Copies }, (VECTOR_BYTES / bytes) as i128);
        routes.push(turned(Route { way, packs: true, along, lies: along, run }, lies));
    }
    routes
}

/// The axes of the batch on which a factor depends.
pub fn batch_of(product: &Product, position: usize, program: &Program) -> Axes {
    let used =
        |(var, _): &&(Var, Index)| mentions(&product.factors[position].piece.code, *var, program);
    product.batch.iter().filter(used).cloned().collect()
}

fn elements(product: &Product, position: usize, program: &Program) -> Index {
    points(&batch_of(product, position, program))
        * points(&product.factors[position].piece.axes.concat())
}

/// The factor as the copy engine would see it. It must end where the depth does.
pub fn box_view(
    product: &Product,
    position: usize,
    along: usize,
    program: &Program,
    facts: &Facts,
) -> Option<View> {
    let piece = &product.factors[position].piece;
    let ([], from, Value::TRUE) = plain_load(&piece.code)? else { return None };
    let mut view =
        view(from, [&piece.axes[along], &piece.axes[1 - along]], product, program, facts)?;
    view.map.rounds = program[from.array].ty == Type::F32;
    (!view.is_uneven[usize::from(along != DEPTH)]).then_some(view)
}
