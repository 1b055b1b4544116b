//! The loop over the depth on Hopper. The last warps fill the stages, the others multiply, and each
//! stage has two signals by which they hand it to and fro. A block stays for many tiles, so the next
//! one's copies overlap this one's epilogue.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use super::staging::Staging;
use crate::edit::Writer;
use crate::lower::tiles::signals::{Cursor, FULL, Turns, specialise};
use crate::lower::tiles::sums::update;
use crate::lower::tiles::{Shape, tile_op};
use crate::machine::WARP;
use crate::plan::product::factor::Way;

/// What the warps that multiply have for all their tiles.
struct Consumer<'a> {
    cursor: Cursor,
    turns: Option<Turns>,
    staging: Option<Staging<'a>>,
    /// Whether the lane speaks for its warp.
    leads: Value,
}

impl Kernel<'_> {
    pub fn in_groups(&self, shape: &mut Shape, out: &mut Writer<'_>) {
        let plan = self.plan;
        let [is_first, leads] = [&self.thread, &self.lane].map(|id| out.non_negative(-id));
        let (feeds, staging) =
            (self.feeds(&mut shape.maps, out.program), self.staging(shape, out.program));
        let prefetch = out.nested(|out| {
            (0..shape.maps.len() as u32).for_each(|map| tile_op(TileOp::PrefetchMap { map }, out))
        });
        out.guard(is_first, prefetch);
        let cursor = Cursor::new(
            plan.stages,
            [self.fillers(), plan.warps[0]],
            plan.pair.is_some(),
            is_first,
            out,
        );
        let turns =
            (plan.teams > 1).then(|| Turns::new(self.warp.floor_div(&4.into()), is_first, out));
        shape
            .shared
            .extend([cursor.signals].into_iter().chain(turns.as_ref().map(|it| it.signals)));
        out.push(StmtKind::Barrier);
        if plan.pair.is_some() {
            tile_op(TileOp::MeetPair, out);
        }

        let producer = out.nested(|out| self.produce(&feeds, &cursor, out));
        let own = Consumer { cursor, turns, staging, leads };
        let consumer = out.nested(|out| {
            self.for_each_tile(out, &|corner, out| {
                let Some(turns) = &own.turns else { return self.consume(&own, corner, out) };
                let (condition, round) = turns.next(out);
                let then = out.nested(|out| {
                    turns.wait(round, out);
                    self.consume(&own, corner, out);
                });
                let otherwise = out.nested(|out| own.cursor.skip(self.steps(), out));
                out.push(StmtKind::If { condition, then, otherwise });
            });
            own.staging.iter().for_each(|staging| staging.finish(out));
        });
        let [summing, fetching, even] = plan.registers();
        let (registers, producers) = (
            (summing > even).then_some([fetching, summing]),
            if plan.copiers() > 0 { 4 * plan.feeders } else { 1 },
        );
        specialise(&self.warp, [producers, plan.consumers()], [producer, consumer], registers, out);
        shape.threads +=
            WARP * if registers.is_some() { 4 * plan.feeders } else { producers } as u32;
    }

    fn consume(
        &self,
        Consumer { cursor, turns, staging, leads }: &Consumer<'_>,
        corner: &Corner,
        out: &mut Writer<'_>,
    ) {
        // A step's multiplies run on into the next, unless its sums are gathered apart.
        let (sums, runs_on) = (self.zero_sums(out), !self.plan.ty.is_eighth());
        out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
            let stage = cursor.wait(FULL, out);
            if self.plan.routes.iter().any(|route| route.way == Way::Copies) {
                tile_op(TileOp::Publish, out);
            }
            sums.change(out, |sums, out| self.by_groups(sums, &stage, out));
            if runs_on {
                tile_op(TileOp::AwaitMultiplies { pending: 1 }, out);
                let is_later = out.non_negative(step - 1);
                cursor.release(out.and(*leads, is_later), out);
            }
            cursor.advance(out);
            if !runs_on {
                cursor.release(*leads, out);
            }
        });
        turns.iter().for_each(|turns| turns.pass(*leads, out));
        let mut sums = sums.map(|cell| out.load(cell.clone()));
        if runs_on {
            update(
                TileStmt::new(TileOp::AwaitMultiplies { pending: 0 }),
                sums.cells.iter_mut().flatten().collect(),
                out,
            );
            let has_steps = if self.product.varies(&self.steps()) {
                out.non_negative(self.steps() - 1)
            } else {
                Value::TRUE
            };
            cursor.release(out.and(*leads, has_steps), out);
        }
        self.epilogue(sums, corner, staging.as_ref(), out);
    }
}
