//! Spreads a parallel band over workers, each of which computes a small tile of points together,
//! so that accumulators stay in registers and loads are shared and vectorised.

mod body;
mod cost;
mod profile;
mod reshape;
mod write;

use nestrel_dsl::ir::*;

use self::cost::Plan;
use crate::analysis::effects::{contains, is_loop};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::band::{Axis, Band};
use crate::edit::{Renaming, Writer, expand_folds, serialise};
use crate::prove::{dead_code, simplify};

/// How many points of the innermost loop a core takes at a time, if the body has no loop.
const CPU_STRIP: i128 = 4096;
/// How many of the model's best tiles tuning may try.
const ALTERNATIVES: usize = 6;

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

impl Band {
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
        context: &mut Context,
        program: &mut Program,
        facts: &mut Facts,
        out: &mut Block,
    ) -> String {
        serialise(&mut self.body);
        expand_folds(&mut self.body, program);
        self.collapse(program, facts);
        let mapping = if worker == Worker::Block { Mapping::Threads } else { Mapping::Parallel };
        if worker == Worker::Core && !contains(&self.body, &is_loop) {
            self.strip_innermost(program);
            out.push(self.into_nest(mapping));
            return format!("over the cores, {CPU_STRIP} points at a time");
        }
        self.align(program);
        let mark = self.enter(facts);
        let interior = self.interior(program, facts);
        let bodies = body::variants(&interior, worker, program, facts);
        let rank = context.choices.pick(ALTERNATIVES, 0);
        let plan =
            cost::best(&self, &bodies, worker, rank, context.machine.as_ref(), program, facts);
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
}

impl Axis {
    /// What is at least zero if `size` points from `start` on are clear of the margins.
    fn room(&self, start: &Index, size: i128) -> [Index; 2] {
        [&self.count - start - size - self.margin, start - self.lead - self.margin]
    }

    fn with_count(&self, count: Index, program: &mut Program) -> Self {
        Self { var: program.new_var(Type::U64), name: self.name.clone(), count, lead: 0, margin: 0 }
    }
}
