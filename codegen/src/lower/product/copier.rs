//! One thread's share of filling a stage: by copies that it starts, or through its registers.

use nestrel_dsl::ir::*;

use super::kernel::{Corner, Kernel};
use crate::edit::Writer;
use crate::edit::jam::lockstep;
use crate::machine::VECTOR_BYTES;
use crate::plan::product::factor::{DEPTH, OUTER, Route, Way, plain_load, value};
use crate::prove::simplify;
use crate::raise::contraction::piece::{Point, divide, locate, masked, points, renaming};

/// A thread's position along one side of a factor.
struct Station {
    in_tile: Index,
    point: Point,
    /// How many elements are left from here on, and whether that is any.
    room: Index,
    inside: Value,
}

pub struct Copier {
    /// That of its factor among the product's.
    position: usize,
    route: Route,
    code: Block,
    inside: Var,
    outer: Vec<Station>,
    /// Its positions along the depth of a stage.
    depths: Vec<Index>,
}

/// A run of a factor, with its position in a stage.
pub struct Run([Index; 2], Content);

enum Content {
    /// Where it is, and how many of its elements exist.
    Stored(Access, Value),
    /// Its elements, and whether they exist.
    Computed(Vec<Value>, Value),
}

impl Kernel<'_> {
    /// The depth at which a step begins.
    pub fn depth(&self, corner: &Corner, step: &Index) -> Index {
        &corner.start[2] + step * self.plan.tile[2]
    }

    pub fn copier(
        &self,
        position: usize,
        thread: &Index,
        corner: &Corner,
        out: &mut Writer<'_>,
    ) -> Copier {
        let (side, threads) = (position.min(1), self.plan.copiers());
        let route @ Route { along, run, .. } = self.plan.routes[side];
        let [length, lines] = [along, 1 - along].map(|it| self.plan.extents(side)[it]);
        let Some(across) = self.plan.across(side) else {
            unreachable!("a plan's copiers cover its stages")
        };
        let [line, place] = divide(thread.clone(), across.into(), Type::U32, out);
        let spaced = |first: Index, step: i128, end: i128| -> Vec<Index> {
            (0..end / step).map(|turn| &first + turn * step).collect()
        };
        let mut positions =
            [spaced(place * run, across * run, length), spaced(line, threads / across, lines)];
        positions.rotate_left(along);
        let [outer, depths] = positions;
        let outer = outer
            .into_iter()
            .map(|at| self.station(position, OUTER, &corner.start[side], at, out))
            .collect();
        let (code, inside) = masked(&self.product.factors[position].piece.code, out.program);
        Copier { position, route, code, inside, outer, depths }
    }

    fn station(
        &self,
        position: usize,
        along: usize,
        start: &Index,
        in_tile: Index,
        out: &mut Writer<'_>,
    ) -> Station {
        let (axes, route) =
            (&self.product.factors[position].piece.axes[along], self.plan.routes[position.min(1)]);
        let (number, run) = (start + &in_tile, if along == route.along { route.run } else { 1 });
        let room = points(axes) - &number;
        let (point, inside) =
            (locate(axes, &number, run, self.facts, out), out.non_negative(&room - 1));
        Station { in_tile, point, room, inside }
    }

    /// Finds or computes the thread's runs of a step. That needs no free stage.
    pub fn take(
        &self,
        copier: &Copier,
        corner: &Corner,
        step: &Index,
        out: &mut Writer<'_>,
    ) -> Vec<Run> {
        let mut runs = Vec::new();
        for depth in &copier.depths {
            let depth =
                self.station(copier.position, DEPTH, &self.depth(corner, step), depth.clone(), out);
            for outer in &copier.outer {
                let content = self.content(copier, &corner.batch, [outer, &depth], out);
                runs.push(Run([outer.in_tile.clone(), depth.in_tile.clone()], content));
            }
        }
        runs
    }

    fn content(
        &self,
        copier: &Copier,
        batch: &Point,
        stations: [&Station; 2],
        out: &mut Writer<'_>,
    ) -> Content {
        let (Route { way, along, run, .. }, inside) =
            (copier.route, out.and(stations[0].inside, stations[1].inside));
        let (room, mut first) =
            (&stations[along].room, renaming([batch, &stations[0].point, &stations[1].point]));
        let is_whole = room.exact_div(&run.into()).is_some();
        first.set(copier.inside, inside.into());
        if let Some((before, from, mask)) = plain_load(&copier.code).filter(|_| way == Way::Copies)
        {
            first.copy(before, out.program, out.block);
            let length =
                if is_whole { run.into() } else { room.minimum(&run.into()).maximum(&Index::ZERO) };
            let choices = [
                first.value(mask, out),
                out.index(Type::U32, length),
                Scalar::zero(Type::U32).into(),
            ];
            let from = Access {
                array: from.array,
                index: from.index.iter().map(|at| first.index(at)).collect(),
            };
            return Content::Stored(from, out.op(Type::U32, Op::Select, &choices));
        }
        let ((code, value), (var, at)) =
            (value(&copier.code), &stations[along].point[stations[along].point.len() - 1]);
        let exists = |step: i128| match is_whole {
            true => inside,
            false => {
                let own = out.non_negative(room - 1 - step);
                out.and(stations[1 - along].inside, own)
            }
        };
        let exist: Vec<_> = (0..run).map(exists).collect();
        let lane = |(step, &exists): (i128, &Value)| {
            let mut lane = first.clone();
            lane.set(*var, at + step);
            lane.set(copier.inside, exists.into());
            lane
        };
        // A masked load gives zero by itself, and a whole run is cleared as one.
        let is_plain = plain_load(&copier.code).is_some();
        let (is_masked, whole) = (
            is_plain || is_whole && run > 1,
            if is_plain || !is_whole || run == 1 { Value::TRUE } else { inside },
        );
        let (mut lanes, results): (Vec<_>, Vec<_>) =
            (0..).zip(&exist).map(|it| (lane(it), out.program.new_var(value.ty()))).unzip();
        let cell = Access::scalar(out.program.new_array(Array::temporary(
            "run",
            value.ty(),
            Vec::new(),
            Space::Private,
        )));
        let mut computed = out.nested(|out| {
            lockstep(code, &mut lanes, out.program, out.block);
            for (lane, &exists) in lanes.iter().zip(&exist) {
                let choices = [
                    if is_masked { Value::TRUE } else { exists },
                    lane.value(value, out),
                    Scalar::zero(value.ty()).into(),
                ];
                let value = out.op(value.ty(), Op::Select, &choices);
                out.push(StmtKind::StoreVector { to: cell.clone(), values: vec![value] });
            }
        });
        // Each lane's own place in its run is known, which settles what it takes of a packed word.
        simplify::block(&mut computed, out.program, &mut self.facts.clone());
        let mut left = results.iter();
        for stmt in &mut computed {
            if let StmtKind::StoreVector { values, .. } = &stmt.kind
                && let Some(&var) = left.next()
            {
                stmt.kind = StmtKind::Let { var, value: Rvalue::Op(Op::Cast, values.clone()) };
            }
        }
        out.block.extend(computed);
        Content::Computed(results.into_iter().map(Value::from).collect(), whole)
    }

    pub fn put(&self, copier: &Copier, runs: Vec<Run>, stage: &Index, out: &mut Writer<'_>) {
        let (buffer, along) = (&self.buffers[copier.position.min(1)], copier.route.along);
        let beside = (copier.position as i128 - 1).max(0) * self.plan.tile[1];
        for Run([outer, depth], content) in runs {
            let mut position = [outer + beside, depth];
            match content {
                Content::Stored(from, length) => {
                    let copy = TileStmt {
                        values: vec![length],
                        reads: vec![from],
                        writes: vec![buffer.at(stage, position.each_ref(), out)],
                        ..TileStmt::new(TileOp::StartCopy { length: copier.route.run as u32 })
                    };
                    out.push(StmtKind::Tile(copy.into()));
                }
                Content::Computed(values, exists) => {
                    let (mut then, mut zeros) = (Block::new(), Block::new());
                    for values in values.chunks(VECTOR_BYTES / self.plan.ty.bytes()) {
                        let to = buffer.at(stage, position.each_ref(), out);
                        let store = |values: Vec<Value>| match values[..] {
                            [value] => StmtKind::Store { to: to.clone(), value },
                            _ => StmtKind::StoreVector { to: to.clone(), values },
                        };
                        then.push(store(values.into()).at(out.at));
                        zeros.push(
                            store(vec![Scalar::zero(values[0].ty()).into(); values.len()])
                                .at(out.at),
                        );
                        position[along] = &position[along] + values.len() as i128;
                    }
                    match exists {
                        Value::TRUE => out.block.extend(then),
                        condition => out.push(StmtKind::If { condition, then, otherwise: zeros }),
                    }
                }
            }
        }
    }
}
