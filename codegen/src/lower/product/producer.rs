//! The warps that fill the stages on Hopper. One thread keeps the copy engine going, and a whole group
//! brings in what that cannot.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::lower::tiles::signals::{Cursor, EMPTY, FULL};
use crate::lower::tiles::tile_op;
use crate::plan::product::factor::{DEPTH, Way, box_view};
use crate::plan::product::tiling::GROUP;
use crate::plan::product::view::View;
use crate::raise::contraction::piece::{Point, renaming};

/// A factor that the copy engine fetches.
pub struct Feed {
    position: usize,
    view: View,
    map: u32,
}

/// The coordinates of the element at `point`, and the array that they are of.
pub fn coordinates(view: &View, point: [&Point; 2], out: &mut Writer<'_>) -> (Vec<Value>, Access) {
    let (renaming, array) = (renaming(point), view.map.array);
    let values = view.corner.iter().map(|at| out.index(Type::U32, renaming.index(at))).collect();
    (values, Access { array, index: vec![Index::ZERO; out.program[array].rank()] })
}

impl Kernel<'_> {
    fn takes(&self, way: Way) -> bool {
        self.plan.routes.iter().any(|route| route.way == way)
    }

    /// How many arrivals say that a stage is full.
    pub fn fillers(&self) -> i128 {
        let ways = [(Way::Boxes, 1), (Way::Copies, GROUP), (Way::Registers, GROUP)];
        ways.into_iter().filter(|it| self.takes(it.0)).map(|it| it.1).sum()
    }

    pub fn feeds(&self, maps: &mut Vec<TensorMap>, program: &Program) -> Vec<Feed> {
        let in_boxes = (0..self.product.factors.len())
            .filter(|&it| self.plan.routes[it.min(1)].way == Way::Boxes);
        let feed = |position: usize| {
            let (side, along) = (position.min(1), self.buffers[position.min(1)].along);
            let Some(mut view) = box_view(self.product, position, along, program, self.facts)
            else {
                unreachable!("the route is offered only for factors that the copy engine can fetch")
            };
            let halves = if self.plan.pair == Some(side) { 2 } else { 1 };
            view.map.lines =
                if along == DEPTH { self.plan.tile[side] / halves } else { LINE } as u32;
            maps.push(view.map.clone());
            Feed { position, view, map: maps.len() as u32 - 1 }
        };
        in_boxes.map(feed).collect()
    }

    pub fn produce(&self, feeds: &[Feed], cursor: &Cursor, out: &mut Writer<'_>) {
        let thread = (&self.thread - self.plan.threads()).maximum(&Index::ZERO);
        let (thread, is_first) =
            (Index::from(out.index(Type::U32, thread.clone())), out.non_negative(-thread));
        self.for_each_tile(out, &|corner, out| {
            let by_threads = (0..self.product.factors.len())
                .filter(|&at| feeds.iter().all(|it| it.position != at));
            let copiers: Vec<_> =
                by_threads.map(|position| self.copier(position, &thread, corner, out)).collect();
            out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
                let runs: Vec<_> =
                    copiers.iter().map(|copier| self.take(copier, corner, &step, out)).collect();
                let stage = cursor.wait(EMPTY, out);
                if !feeds.is_empty() {
                    let fetch =
                        out.nested(|out| self.fetch(feeds, cursor, corner, [&stage, &step], out));
                    out.guard(is_first, fetch);
                }
                copiers
                    .iter()
                    .zip(runs)
                    .for_each(|(copier, runs)| self.put(copier, runs, &stage, out));
                if self.takes(Way::Copies) {
                    cursor.touch(TileOp::ArriveAfterCopies, &stage, FULL, out);
                }
                if self.takes(Way::Registers) {
                    tile_op(TileOp::Publish, out);
                    cursor.touch(TileOp::Arrive { bytes: 0 }, &stage, FULL, out);
                }
                cursor.advance(out);
            })
        });
        // A block must not end while copies or its partner's arrivals are on their way to it.
        if self.plan.pair.is_some() || self.takes(Way::Copies) {
            out.repeat("stage", self.plan.stages.into(), Mapping::Serial, |out, _| {
                cursor.wait(EMPTY, out);
                cursor.advance(out);
            });
        }
    }

    fn fetch(
        &self,
        feeds: &[Feed],
        cursor: &Cursor,
        corner: &Corner,
        [stage, step]: [&Index; 2],
        out: &mut Writer<'_>,
    ) {
        let elements: i128 = feeds
            .iter()
            .map(|it| self.plan.extents(it.position.min(1)).iter().product::<i128>())
            .sum();
        cursor.touch(
            TileOp::Arrive { bytes: (elements * self.plan.ty.bytes() as i128) as u32 },
            stage,
            FULL,
            out,
        );
        for &Feed { position, ref view, map } in feeds {
            let (side, axes) = (position.min(1), &self.product.factors[position].piece.axes);
            let [width, deep] = self.plan.extents(side);
            let outers = (0..width).step_by(view.map.lines as usize);
            let boxes = (0..deep)
                .step_by(line(self.plan.ty) as usize)
                .flat_map(|depth| outers.clone().map(move |it| [it, depth]));
            for (number, [outer, depth]) in (0..).zip(boxes) {
                let point = vec![
                    (axes[0][0].0, &corner.start[side] + outer),
                    (axes[1][0].0, self.depth(corner, step) + depth),
                ];
                let (values, whole) = coordinates(view, [&corner.batch, &point], out);
                let op = match self.plan.pair == Some(side) {
                    true => TileOp::CopyBoxToPair { map, by: number % 2 },
                    false => TileOp::CopyBox { map },
                };
                let to = self.buffers[side].corner(
                    stage,
                    &((position - side) as i128 * width + outer).into(),
                    depth,
                );
                let writes = vec![to, cursor.signal(stage, FULL)];
                out.push(StmtKind::Tile(
                    TileStmt { values, reads: vec![whole], writes, ..TileStmt::new(op) }.into(),
                ));
            }
        }
    }
}
