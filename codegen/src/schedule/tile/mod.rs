//! Spreads a parallel band over workers, each of which computes a small tile of points together,
//! so that accumulators stay in registers and loads are shared and vectorised.

mod body;
mod cost;
mod jam;
mod profile;

use std::sync::Arc;

use nestrel_dsl::Target;
use nestrel_dsl::ir::*;

use self::cost::Plan;
use super::VECTOR_BYTES;
use super::flatten::offset;
use super::map::serialise;
use crate::analysis::band::band;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::{Facts, Mark};
use crate::passes::{dead_code, simplify};
use crate::rewrite::{Renaming, Writer, for_loop};

/// How many points of the innermost loop a core takes at a time, if the body has no loop.
const CPU_STRIP: i128 = 4096;

/// Who runs one tile of a band.
#[derive(Clone, Copy, PartialEq)]
pub enum Worker {
    /// A thread of a whole launch.
    Grid,
    /// A thread of one block.
    Block,
    /// A core of the CPU.
    Core,
}

#[derive(Clone)]
struct Axis {
    var: Var,
    name: Arc<str>,
    count: Index,
    /// How many of its first points are only there to align the rest, and do not run.
    lead: i128,
}

/// Independent points in a box, outermost axis first, and the code for one point.
pub struct Band {
    axes: Vec<Axis>,
    pub body: Block,
    at: SiteId,
}

impl Band {
    /// The first `depth` loops of `stmt`, or as many of them as a box can be put around.
    pub fn take(stmt: &Stmt, depth: usize, program: &mut Program, facts: &Facts) -> Self {
        let (mut axes, mut guards, mut inner) = (Vec::<Axis>::new(), Vec::new(), &[][..]);
        for each in band(stmt, |_, outer| outer.len() < depth) {
            let widen = |count: Index, axis: &Axis| facts.greatest(&count, axis.var, &axis.count);
            let Some(count) = axes.iter().try_fold(each.count.clone(), widen) else { break };
            if count != each.count {
                guards.push(&each.count - 1 - Index::from(each.var));
            }
            axes.push(Axis { var: each.var, name: each.name.clone(), count, lead: 0 });
            inner = &each.body;
        }
        let mut body = Block::new();
        let mut out = Writer::new(program, &mut body, stmt.at);
        let inside = out.all_non_negative(guards);
        out.guard(inside, inner.to_vec());
        Self { axes, body, at: stmt.at }
    }

    /// The first `depth` loops of `stmt`, as fewer where they are digits of one number.
    pub fn join(stmt: &Stmt, depth: usize, program: &mut Program, facts: &Facts) -> Stmt {
        let loops = band(stmt, |each, outer| {
            outer.len() < depth
                && each.hints == Hints::default()
                && !outer.iter().any(|outer| each.count.mentions(outer.var))
        });
        if loops.len() < 2
            || !contains(&loops[0].body, &|kind| {
                loops[0].mapping == Mapping::Folding || matches!(kind, StmtKind::Atomic { .. })
            })
        {
            return stmt.clone();
        }
        let mut whole = Self::take(stmt, loops.len(), program, facts);
        whole.collapse(program, facts);
        if whole.axes.len() == 1 { whole.into_nest(loops[0].mapping) } else { stmt.clone() }
    }

    /// As [`Band::join`], for a nest that accumulates.
    pub fn join_folds(stmt: Stmt, program: &mut Program, facts: &Facts) -> Stmt {
        match band(&stmt, |each, _| each.mapping == Mapping::Folding).len() {
            0 | 1 => stmt,
            depth => Self::join(&stmt, depth, program, facts),
        }
    }

    pub fn points(&self, facts: &Facts) -> f64 {
        self.axes.iter().map(|axis| facts.estimate(&axis.count)).product()
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.axes.iter().map(|axis| axis.name.clone()).collect()
    }

    /// Learns the ranges of the counters.
    pub fn enter(&self, facts: &mut Facts) -> Mark {
        let mark = facts.mark();
        self.axes.iter().for_each(|axis| facts.count(axis.var, &axis.count));
        mark
    }

    pub fn into_nest(self, mapping: Mapping) -> Stmt {
        let wrap = |body, axis: Axis| {
            vec![for_loop(axis.var, &axis.name, axis.count, mapping, body).at(self.at)]
        };
        self.axes.into_iter().rev().fold(self.body, wrap).remove(0)
    }

    /// The band of tiles of these sizes, whose body is a `#[threads]` nest over one tile.
    pub fn into_tiles(self, sizes: &[u32], program: &mut Program) -> Self {
        let (mut tiles, mut points, mut guards) = (Vec::new(), Vec::new(), Vec::new());
        let mut renaming = Renaming::default();
        for (axis, &size) in self.axes.iter().zip(sizes) {
            let size = Index::from(i128::from(size.max(1)));
            let [tile, point] = [axis.count.ceil_div(&size), size.clone()]
                .map(|count| axis.with_count(count, program));
            let position = Index::from(tile.var) * size + Index::from(point.var);
            guards.push(&axis.count - 1 - &position);
            renaming.set(axis.var, position);
            tiles.push(tile);
            points.push(point);
        }
        let (inner, mut body) = (renaming.apply(self.body, program), Block::new());
        let mut out = Writer::new(program, &mut body, self.at);
        let inside = out.all_non_negative(guards);
        out.guard(inside, inner);
        serialise(&mut body);
        let depth = points.len();
        let mut nest = Self { axes: points, body, at: self.at }.into_nest(Mapping::Parallel);
        let mut left = depth;
        walk_mut(std::slice::from_mut(&mut nest), &mut |stmt| {
            if let (StmtKind::For(each), 1..) = (&mut stmt.kind, left) {
                each.hints.mapping = Some(Mapping::Threads);
                left -= 1;
            }
        });
        Self { axes: tiles, body: vec![nest], at: self.at }
    }

    /// Appends the band as a nest with one iteration for each worker, and says how it is cut.
    pub fn spread(
        mut self,
        worker: Worker,
        target: &Target,
        program: &mut Program,
        facts: &mut Facts,
        out: &mut Block,
    ) -> String {
        serialise(&mut self.body);
        self.collapse(program, facts);
        let mapping = if worker == Worker::Block { Mapping::Threads } else { Mapping::Parallel };
        if worker == Worker::Core && !contains(&self.body, &is_loop) {
            self.strip_innermost(program);
            out.push(self.into_nest(mapping));
            return format!("over the cores, {CPU_STRIP} points at a time");
        }
        self.align(program);
        let mark = self.enter(facts);
        let bodies = body::variants(&self.body, worker, program, facts);
        let plan = cost::best(&self, &bodies, worker, target, program, facts);
        facts.leave(mark);
        let how = self.describe(&plan, worker);
        let mut tiled = self.tiled(&plan, &bodies[plan.body].code, program);
        let mark = tiled.enter(facts);
        simplify::block(&mut tiled.body, program, facts);
        dead_code::block(&mut tiled.body, program);
        facts.leave(mark);
        out.push(tiled.into_nest(mapping));
        how
    }

    fn describe(&self, plan: &Plan, worker: Worker) -> String {
        let whom = match worker {
            Worker::Grid => "threads",
            Worker::Block => "the threads of the block",
            Worker::Core => "the cores",
        };
        let tiled = self.axes.iter().zip(&plan.tile).filter(|&(_, &size)| size > 1);
        let tile: Vec<_> = tiled.map(|(axis, size)| format!("{size} of `{}`", axis.name)).collect();
        format!(
            "over {whom}, {} each",
            if tile.is_empty() { "one point".into() } else { tile.join(" by ") }
        )
    }

    /// Joins neighbouring axes that the body uses only as the digits of one number.
    fn collapse(&mut self, program: &mut Program, facts: &Facts) {
        for position in (1..self.axes.len()).rev() {
            let (outer, inner) = (&self.axes[position - 1], &self.axes[position]);
            let mut joined = facts.range(&inner.count).min >= 0;
            walk(&self.body, &mut |stmt| {
                stmt.parts(|part| match part {
                    Part::Value(Value::Var(var)) => joined &= ![outer.var, inner.var].contains(var),
                    Part::Allocates(array) => {
                        joined &= !program[*array]
                            .shape
                            .iter()
                            .any(|n| n.mentions(outer.var) || n.mentions(inner.var));
                    }
                    Part::Index(index) => {
                        let slopes = index.linear_in(outer.var).zip(index.linear_in(inner.var));
                        joined &= slopes
                            .is_some_and(|((outer, _), (slope, _))| outer == slope * &inner.count);
                    }
                    _ => {}
                });
            });
            if joined {
                let outer = self.axes.remove(position - 1);
                self.body = Renaming::of(outer.var, Index::ZERO)
                    .apply(std::mem::take(&mut self.body), program);
                let inner = &mut self.axes[position - 1];
                inner.count = &inner.count * outer.count;
            }
        }
    }

    /// Shifts the contiguous axis of the last store, so that tiles start at aligned elements.
    fn align(&mut self, program: &mut Program) {
        let Some(Stmt { kind: StmtKind::Store { to, .. }, .. }) =
            self.body.last().filter(|_| !contains(&self.body, &is_loop))
        else {
            return;
        };
        let (start, width) =
            (offset(to, program), (VECTOR_BYTES / program[to.array].ty.bytes()) as i128);
        let contiguous = |axis: &&mut Axis| {
            start
                .linear_in(axis.var)
                .is_some_and(|(slope, rest)| slope == Index::ONE && rest.content() % width == 0)
        };
        let lead = start.constant_part().rem_euclid(width);
        if let Some(axis) =
            self.axes.iter_mut().find(contiguous).filter(|_| lead > 0 && program[to.array].aligned)
        {
            (axis.count, axis.lead) = (&axis.count + lead, lead);
            self.body = Renaming::of(axis.var, Index::from(axis.var) - lead)
                .apply(std::mem::take(&mut self.body), program);
        }
    }

    /// Leaves the innermost axis to a serial loop over a strip, which LLVM can vectorise.
    fn strip_innermost(&mut self, program: &mut Program) {
        let Some(axis) = self.axes.pop() else { return };
        let strips = axis.with_count(axis.count.ceil_div(&CPU_STRIP.into()), program);
        let start = Index::from(strips.var) * CPU_STRIP;
        let body = std::mem::take(&mut self.body);
        let count = (&axis.count - &start).minimum(&CPU_STRIP.into());
        Writer::new(program, &mut self.body, self.at).repeat(
            &axis.name,
            count,
            Mapping::Serial,
            |out, step| {
                Renaming::of(axis.var, start + step).copy(&body, out.program, out.block);
            },
        );
        self.axes.push(strips);
    }

    /// The band of tiles that `plan` describes, in the order in which workers take them.
    fn tiled(&self, plan: &Plan, code: &[Stmt], program: &mut Program) -> Self {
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
    fn repeats_last_point(&self, program: &Program) -> bool {
        contains(&self.body, &is_loop) && !Effects::of(&self.body, program).is_ordered()
    }

    fn write_tile(&self, sizes: &[i128], starts: &[Index], code: &[Stmt], out: &mut Writer<'_>) {
        let ragged: Vec<_> = (0..sizes.len())
            .filter(|&at| {
                self.axes[at].lead > 0 || self.axes[at].count.exact_div(&sizes[at].into()).is_none()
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
            return jam::lockstep(&code, &mut lanes, out.program, out.block);
        }
        let condition = out.all_non_negative(ragged.iter().flat_map(|&at| {
            [&self.axes[at].count - &starts[at] - sizes[at], &starts[at] - self.axes[at].lead]
        }));
        let then = out.nested(|out| jam::lockstep(code, &mut lanes, out.program, out.block));
        let otherwise =
            out.nested(|out| self.write_partial_tile(sizes, starts, Renaming::default(), out));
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

impl Axis {
    fn with_count(&self, count: Index, program: &mut Program) -> Self {
        Self { var: program.new_var(Type::U64), name: self.name.clone(), count, lead: 0 }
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
