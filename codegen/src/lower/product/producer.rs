//! The warps that fill the stages on Hopper. One thread keeps the copy engine going, and a whole group
//! brings in what that cannot.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::lower::tiles::signals::{Cursor, EMPTY, FULL};
use crate::lower::tiles::{by_one_lane, tile_op};
use crate::plan::product::factor::{DEPTH, Way, box_view};
use crate::plan::product::tiling::{GROUP, Plan};
use crate::plan::product::view::View;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Point, renaming};

/// A factor that the copy engine fetches.
pub struct Feed {
    position: usize,
    view: View,
    /// The lines of a box, and the map that has such boxes.
    lines: i128,
    map: u32,
    /// Whether the next map is for the box at the matrix's edge. It has only the lines that exist, since
    /// the engine takes three times as long over one that does not.
    has_edge: bool,
}

/// The coordinates of the element at `point`, and the array that they are of.
pub fn coordinates(view: &View, point: [&Point; 2], out: &mut Writer<'_>) -> (Vec<Value>, Access) {
    let (renaming, array) = (renaming(point), view.map.array);
    let values = view.corner.iter().map(|at| out.index(Type::U32, renaming.index(at))).collect();
    (values, Access { array, index: vec![Index::ZERO; out.program[array].rank()] })
}

/// What is left in the lines beyond the edge could make a sum seem not finite.
fn trims_edge(product: &Product, side: usize, along: usize, plan: &Plan) -> bool {
    let extent = &product.extents()[side];
    let is_whole = extent.exact_div(&plan.span(side).into()).is_some();
    along == DEPTH && product.in_order.is_none() && !is_whole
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
            let Some(view) = box_view(self.product, position, along, program, self.facts) else {
                unreachable!("the route is offered only for factors that the copy engine can fetch")
            };
            let halves = if self.plan.pair == Some(side) { 2 } else { 1 };
            let (lines, map) = (
                if along == DEPTH { self.plan.tile[side] / halves } else { LINE },
                maps.len() as u32,
            );
            let (extent, has_edge) = (
                &self.product.extents()[side],
                view.runs_on == [false; 2] && trims_edge(self.product, side, along, self.plan),
            );
            maps.push(TensorMap { lines: lines.into(), ..view.map.clone() });
            maps.extend(has_edge.then(|| TensorMap {
                lines: (extent - 1).floor_mod(&lines.into()) + 1,
                ..view.map.clone()
            }));
            Feed { position, view, lines, map, has_edge }
        };
        in_boxes.map(feed).collect()
    }

    pub fn produce(&self, feeds: &[Feed], cursor: &Cursor, out: &mut Writer<'_>) {
        let [thread, warp] =
            [(&self.thread, self.plan.threads()), (&self.warp, self.plan.consumers())]
                .map(|(id, first)| (id - first).maximum(&Index::ZERO));
        let ([_, thread], [feeder, warp]) =
            (self.digits(&thread, GROUP, out), self.digits(&warp, 4, out));
        let is_first = if self.plan.copiers() > 0 { out.non_negative(-warp) } else { Value::TRUE };
        // How many steps are other feeders' before this one's next.
        let (wait, feeder) =
            (out.scalar("wait", Type::U32, Space::Private), out.index(Type::U32, feeder));
        out.store(wait.clone(), feeder);
        self.for_each_tile(out, &|corner, out| {
            let by_threads = (0..self.product.factors.len())
                .filter(|&at| feeds.iter().all(|it| it.position != at));
            let copiers: Vec<_> =
                by_threads.map(|position| self.copier(position, &thread, corner, out)).collect();
            out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
                let fill = out.nested(|out| {
                    let runs: Vec<_> = copiers
                        .iter()
                        .map(|copier| self.take(copier, corner, &step, out))
                        .collect();
                    let stage = cursor.wait(EMPTY, out);
                    if !feeds.is_empty() {
                        let fetch = out
                            .nested(|out| self.fetch(feeds, cursor, corner, [&stage, &step], out));
                        let fetch = out.nested(|out| by_one_lane(fetch, out));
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
                });
                let mut is_own = Value::TRUE;
                if self.plan.feeders > 1 {
                    let left = Index::from(out.load(wait.clone()));
                    is_own = out.non_negative(-&left);
                    let choices = [
                        is_own,
                        out.index(Type::U32, (self.plan.feeders - 1).into()),
                        out.index(Type::U32, left - 1),
                    ];
                    let left = out.op(Type::U32, Op::Select, &choices);
                    out.store(wait.clone(), left);
                }
                out.guard(is_own, fill);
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
        let (line, mut bytes, mut copies) = (line(self.plan.ty), Index::ZERO, Block::new());
        for &Feed { position, ref view, lines, map, has_edge } in feeds {
            let (side, axes) = (position.min(1), &self.product.factors[position].piece.axes);
            let ([width, deep], room) =
                (self.plan.extents(side), &self.product.extents()[side] - &corner.start[side]);
            let fetched = if has_edge {
                room.minimum(&width.into()).maximum(&Index::ZERO)
            } else {
                width.into()
            };
            bytes = bytes + fetched * deep * self.plan.ty.bytes() as i128;
            for (number, outer) in (0..).zip((0..width).step_by(lines as usize)) {
                let out = &mut Writer::new(out.program, &mut copies, out.at);
                let mut through = |map: u32| {
                    let op = match self.plan.pair == Some(side) {
                        true => TileOp::CopyBoxToPair { map, by: number % 2 },
                        false => TileOp::CopyBox { map },
                    };
                    out.nested(|out| {
                        for depth in (0..deep).step_by(line as usize) {
                            let start =
                                [&corner.start[side] + outer, self.depth(corner, step) + depth];
                            let point = axes.iter().map(|axes| axes[0].0).zip(start).collect();
                            let (values, whole) = coordinates(view, [&corner.batch, &point], out);
                            let beside = (position - side) as i128 * width;
                            let writes = vec![
                                self.buffers[side].corner(stage, &(beside + outer).into(), depth),
                                cursor.signal(stage, FULL),
                            ];
                            out.push(StmtKind::Tile(
                                TileStmt {
                                    values,
                                    reads: vec![whole],
                                    writes,
                                    ..TileStmt::new(op)
                                }
                                .into(),
                            ));
                        }
                    })
                };
                let then = through(map);
                if !has_edge {
                    out.block.extend(then);
                    continue;
                }
                let edge = through(map + 1);
                let [condition, is_any] =
                    [lines, 1].map(|least| out.non_negative(&room - outer - least));
                let otherwise = out.nested(|out| out.guard(is_any, edge));
                out.push(StmtKind::If { condition, then, otherwise });
            }
        }
        cursor.announce(bytes, stage, out);
        out.block.extend(copies);
    }
}
