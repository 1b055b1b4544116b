//! The loop over the depth in which every thread both copies and multiplies. The stages form a
//! ring: while one is multiplied, copies into the next ones are under way.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::lower::tiles::tile_op;
use crate::plan::product::buffer::extents;
use crate::plan::product::factor::{DEPTH, OUTER, plain_load, value};
use crate::raise::contraction::piece::{Point, divide, locate, masked, points, renaming};

/// Lanes that copy single elements along the depth cover this many bytes of one line.
const SECTOR_BYTES: i128 = 32;

/// A thread's position along one side of a factor.
#[derive(Clone)]
struct Station {
    in_tile: Index,
    point: Point,
    /// How many elements are left from here on, and whether that is any.
    room: Index,
    inside: Value,
}

/// One thread's share of copying a factor.
struct Copier {
    side: usize,
    code: Block,
    inside: Var,
    outer: Vec<Station>,
    /// Its positions along the depth of a stage.
    depths: Vec<Index>,
}

impl Kernel<'_> {
    pub fn ring(&self, block: &Index, out: &mut Writer<'_>) {
        let corner = self.corner(block.clone(), out);
        let copiers = [0, 1].map(|side| self.copier(side, &corner, out));
        let stages = Index::from(self.plan.stages);
        let stage_of = |step: &Index, out: &mut Writer<'_>| {
            let ty = crate::raise::contraction::piece::counter_type(&self.steps(), self.facts);
            divide(step.clone(), stages.clone(), ty, out)[1].clone()
        };
        let fetch = |step: Index, out: &mut Writer<'_>| {
            let (stage, start) =
                (stage_of(&step, out), &corner.start[2] + step * self.plan.tile[2]);
            copiers.iter().for_each(|copier| self.copy(copier, &corner.batch, &stage, &start, out));
            tile_op(TileOp::CommitCopies, out);
        };
        // With enough stages, a group goes on to the next step while its multiplies still run.
        let lag = i128::from(self.plan.in_groups() && self.plan.stages > 3);
        let ahead = self.plan.stages - 1 - lag;
        out.repeat("stage", ahead.into(), Mapping::Serial, |out, step| fetch(step, out));
        let sums = self.zero_sums(out);
        out.repeat("step", self.steps(), Mapping::Serial, |out, step| {
            tile_op(TileOp::AwaitCopies { pending: ahead as u32 - 1 }, out);
            if self.plan.in_groups() {
                tile_op(TileOp::Publish, out);
            }
            out.push(StmtKind::Barrier);
            let stage = stage_of(&step, out);
            self.multiply(&sums, &stage, &|out| fetch(&step + ahead, out), out);
            if self.plan.in_groups() {
                tile_op(TileOp::AwaitMultiplies { pending: lag as u32 }, out);
            }
        });
        tile_op(TileOp::AwaitCopies { pending: 0 }, out);
        let sums = self.finished(&sums, out);
        self.epilogue(sums, &corner, out);
    }

    fn copier(&self, side: usize, corner: &Corner, out: &mut Writer<'_>) -> Copier {
        let (grain, threads) = (self.grains[side], self.plan.threads());
        let [length, lines] =
            [grain.along, 1 - grain.along].map(|side_of| extents(self.plan, side)[side_of]);
        let across = match grain.run {
            1 if grain.along == DEPTH => {
                (SECTOR_BYTES / self.product.ty.bytes() as i128).max(threads / lines)
            }
            run => threads.min(length / run),
        };
        let [line, place] = divide(self.thread.clone(), across.into(), Type::U32, out);
        let spaced = |first: Index, step: i128, end: i128| -> Vec<Index> {
            (0..end / step).map(|turn| &first + turn * step).collect()
        };
        let mut positions = [
            spaced(place * grain.run, across * grain.run, length),
            spaced(line, threads / across, lines),
        ];
        positions.rotate_left(grain.along);
        let [outer, depths] = positions;
        let outer = outer
            .into_iter()
            .map(|at| self.station(side, OUTER, &corner.start[side], at, out))
            .collect();
        let (code, inside) = masked(&self.product.factors[side].code, out.program);
        Copier { side, code, inside, outer, depths }
    }

    fn station(
        &self,
        side: usize,
        along: usize,
        start: &Index,
        in_tile: Index,
        out: &mut Writer<'_>,
    ) -> Station {
        let (axes, grain) = (&self.product.factors[side].axes[along], self.grains[side]);
        let (number, run) = (start + &in_tile, if along == grain.along { grain.run } else { 1 });
        let room = points(axes) - &number;
        let (point, inside) =
            (locate(axes, &number, run, self.facts, out), out.non_negative(&room - 1));
        Station { in_tile, point, room, inside }
    }

    /// Starts to fill a stage with the step that begins at the depth `start`.
    fn copy(
        &self,
        copier: &Copier,
        batch: &Point,
        stage: &Index,
        start: &Index,
        out: &mut Writer<'_>,
    ) {
        let (grain, buffer) = (self.grains[copier.side], &self.buffers[copier.side]);
        let mut stores = Block::new();
        for depth in &copier.depths {
            let depth = self.station(copier.side, DEPTH, start, depth.clone(), out);
            for outer in &copier.outer {
                let mut renaming = renaming([batch, &outer.point, &depth.point]);
                let inside = out.and(outer.inside, depth.inside);
                renaming.set(copier.inside, inside.into());
                let to = buffer.at(stage, [&outer.in_tile, &depth.in_tile], out);
                let Some((before, from, mask)) =
                    plain_load(&copier.code).filter(|_| grain.is_plain)
                else {
                    let (code, value) = value(&copier.code);
                    renaming.copy(code, out.program, out.block);
                    let choices =
                        [inside, renaming.value(value, out), Scalar::zero(value.ty()).into()];
                    let value = out.op(value.ty(), Op::Select, &choices);
                    stores.push(StmtKind::Store { to, value }.at(out.at));
                    continue;
                };
                renaming.copy(before, out.program, out.block);
                let (room, run) = (&[outer, &depth][grain.along].room, Index::from(grain.run));
                let length = match room.exact_div(&run) {
                    Some(_) => run,
                    None => room.minimum(&run).maximum(&Index::ZERO),
                };
                let choices = [
                    renaming.value(mask, out),
                    out.index(Type::U32, length),
                    Scalar::zero(Type::U32).into(),
                ];
                let from = Access {
                    array: from.array,
                    index: from.index.iter().map(|at| renaming.index(at)).collect(),
                };
                let copy = TileStmt {
                    values: vec![out.op(Type::U32, Op::Select, &choices)],
                    reads: vec![from],
                    writes: vec![to],
                    ..TileStmt::new(TileOp::StartCopy { length: grain.run as u32 })
                };
                out.push(StmtKind::Tile(copy.into()));
            }
        }
        out.block.append(&mut stores);
    }
}
