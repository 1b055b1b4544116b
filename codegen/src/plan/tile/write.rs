//! Writes the code for one tile, and for the tiles that an edge cuts through.

use std::collections::BTreeSet;

use nestrel_dsl::ir::*;

use super::cost::Plan;
use crate::analysis::effects::{Effects, access_of, contains, for_each_use, is_loop};
use crate::edit::band::{Axis, Band};
use crate::edit::jam::lockstep;
use crate::edit::{Renaming, Writer};

impl Band {
    /// The band of tiles that `plan` describes, in the order in which workers take them.
    pub(super) fn tiled(&self, plan: &Plan, code: &[Stmt], program: &mut Program) -> Self {
        let tile_count = |(axis, &size): (&Axis, &i128)| {
            axis.with_count(axis.count.ceil_div(&size.into()), program)
        };
        let tiles: Vec<_> = self.axes.iter().zip(&plan.tile).map(tile_count).collect();
        let mut numbers: Vec<_> = tiles.iter().map(|tile| Index::from(tile.var)).collect();
        let mut axes: Vec<_> = plan.order.iter().map(|&position| tiles[position].clone()).collect();
        let mut exists = Index::ZERO;
        if let (Some(width), Some(&fastest)) = (plan.width, plan.order.last()) {
            let whole = &tiles[fastest];
            let [columns, lanes] = [whole.count.ceil_div(&width.into()), width.into()]
                .map(|n| whole.with_count(n, program));
            numbers[fastest] = Index::from(columns.var) * width + Index::from(lanes.var);
            exists = &whole.count - 1 - &numbers[fastest];
            axes.pop();
            axes.insert(axes.len() - 1, columns);
            axes.push(lanes);
        }
        let starts: Vec<_> =
            numbers.iter().zip(&plan.tile).map(|(number, &size)| number * size).collect();
        let mut body = Block::new();
        let mut out = Writer::new(program, &mut body, self.at);
        let exists = out.non_negative(exists);
        let tile = out.nested(|out| self.write_tile(&plan.tile, &starts, code, out));
        out.guard(exists, tile);
        Self { axes, body, at: self.at }
    }

    /// Whether a tile that passes the edge repeats the last point, rather than running another way.
    /// The repeats leave out their stores, so they have no result of an atomic.
    pub(super) fn repeats_last_point(&self, program: &Program) -> bool {
        let mut read = BTreeSet::new();
        walk(&self.body, &mut |stmt| for_each_use(stmt, program, &mut |var| _ = read.insert(var)));
        let is_asked =
            |kind: &StmtKind| matches!(kind, StmtKind::Atomic { old, .. } if read.contains(old));
        contains(&self.body, &is_loop)
            && !contains(&self.body, &is_asked)
            && !Effects::of(&self.body, program).is_ordered()
    }

    fn write_tile(&self, sizes: &[i128], starts: &[Index], code: &[Stmt], out: &mut Writer<'_>) {
        let ragged: Vec<_> = (0..sizes.len())
            .filter(|&at| {
                self.axes[at].lead + self.axes[at].margin > 0
                    || self.axes[at].count.exact_div(&sizes[at].into()).is_none()
            })
            .collect();
        let mut lanes = vec![Renaming::default()];
        let clamps = self.repeats_last_point(out.program);
        let mut slack = Vec::new();
        for (position, axis) in self.axes.iter().enumerate() {
            let room =
                (clamps && ragged.contains(&position)).then(|| out.program.new_var(Type::I64));
            slack.extend(room.map(Index::from));
            let fan = |lane: &Renaming, step: i128| {
                let (mut lane, point, last) =
                    (lane.clone(), &starts[position] + step, &axis.count - 1);
                lane.set(
                    axis.var,
                    if room.is_some() { point.minimum(&last) } else { point.clone() },
                );
                room.into_iter().for_each(|room| lane.set(room, &last - &point));
                lane
            };
            lanes = lanes
                .iter()
                .flat_map(|lane| (0..sizes[position]).map(|step| fan(lane, step)))
                .collect();
        }
        if clamps || ragged.is_empty() {
            let mut code = code.to_vec();
            let outputs = Effects::of(&code, out.program).writes;
            guard_stores(&mut code, &|array| outputs.contains(&array), &slack, out.program);
            return lockstep(&code, &mut lanes, out.program, out.block);
        }
        let condition = out.all_non_negative(
            ragged.iter().flat_map(|&at| self.axes[at].room(&starts[at], sizes[at])),
        );
        let then = out.nested(|out| lockstep(code, &mut lanes, out.program, out.block));
        let otherwise = out.nested(|out| {
            self.write_partial_tile(sizes, starts, Renaming::default(), out);
            // Its count is a difference of large numbers, which estimates would take to be large.
            out.ask(Hints { seldom: true, ..Hints::default() });
        });
        out.push(StmtKind::If { condition, then, otherwise });
    }

    /// Loops over the points of a tile, for the axes that `sizes` has left.
    fn write_partial_tile(
        &self,
        sizes: &[i128],
        starts: &[Index],
        mut renaming: Renaming,
        out: &mut Writer<'_>,
    ) {
        let Some((&size, inner)) = sizes.split_first() else {
            return renaming.copy(&self.body, out.program, out.block);
        };
        let position = self.axes.len() - sizes.len();
        let (axis, start) = (&self.axes[position], &starts[position]);
        let (first, end) = (start.maximum(&axis.lead.into()), axis.count.minimum(&(start + size)));
        out.repeat(&axis.name, end - &first, Mapping::Serial, |out, step| {
            renaming.set(axis.var, first + step);
            self.write_partial_tile(inner, starts, renaming, out);
        });
    }
}

/// Makes each store to an output depend on all of `slack` being at least zero.
fn guard_stores(
    block: &mut Block,
    is_output: &impl Fn(ArrayId) -> bool,
    slack: &[Index],
    program: &mut Program,
) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| guard_stores(inner, is_output, slack, program));
        let guarded = access_of(&stmt).is_some_and(|(to, writes)| writes && is_output(to.array));
        let mut out = Writer::new(program, block, stmt.at);
        let inside = out.all_non_negative(slack.iter().filter(|_| guarded).cloned());
        out.guard(inside, vec![stmt]);
    }
}
