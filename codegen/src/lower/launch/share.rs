//! Numbers the points of a band, and deals them out to workers.

use nestrel_dsl::ir::*;

use crate::analysis::band::{band, is_threads};
use crate::analysis::facts::Facts;
use crate::edit::{Writer, rewrite_downwards};

/// The counters and counts of a band, outermost first.
pub type Axes = Vec<(Var, Index)>;

/// Takes apart the band of loops that have the mapping of the first.
pub fn unnest(mut stmt: Stmt) -> (Axes, Block) {
    let depth =
        band(&stmt, |each, outer| outer.first().is_none_or(|first| first.mapping == each.mapping))
            .len();
    let mut axes = Axes::new();
    while let StmtKind::For(mut each) = stmt.kind {
        axes.push((each.var, each.count));
        if axes.len() == depth {
            return (axes, each.body);
        }
        stmt = each.body.remove(0);
    }
    (axes, Block::new())
}

/// The number of points, which is zero if any axis is empty.
pub fn points<'a>(counts: impl Iterator<Item = &'a Index>, facts: &Facts) -> Index {
    let at_least_zero = |count: &Index| {
        if facts.proves(count) { count.clone() } else { count.maximum(&Index::ZERO) }
    };
    let points = counts.fold(Index::ONE, |points, count| points * at_least_zero(count));
    if facts.range(&points).max > MAX_COUNT { points.minimum(&MAX_COUNT.into()) } else { points }
}

/// The points of a band that fall to one `worker`: every `workers`-th of the `total`.
pub struct Share {
    pub axes: Axes,
    pub total: Index,
    pub worker: Index,
    pub workers: Index,
    /// Whether there are at least as many workers as points.
    pub once: bool,
}

impl Share {
    pub fn write(&self, body: Block, facts: &Facts, out: &mut Writer<'_>) {
        let Self { total, worker, workers, .. } = self;
        if self.once {
            let exists =
                if total == workers { Value::TRUE } else { out.non_negative(total - 1 - worker) };
            let point = out.nested(|out| self.point(worker.clone(), body, facts, out));
            return out.guard(exists, point);
        }
        let turns = total.exact_div(workers).unwrap_or_else(|| (total - worker).ceil_div(workers));
        out.repeat("turn", turns, Mapping::Serial, |out, turn| {
            self.point(turn * workers + worker, body, facts, out)
        });
    }

    /// Defines the counters of the point at position `number`, and appends `body`.
    fn point(&self, number: Index, body: Block, facts: &Facts, out: &mut Writer<'_>) {
        let ty = if facts.range(&self.total).fits(Type::I32) { Type::U32 } else { Type::U64 };
        let loose = self.axes.iter().skip(1).any(|(_, count)| count.as_constant().is_none());
        let mut rest = out.index(ty, number);
        for (position, (var, count)) in self.axes.iter().enumerate().rev() {
            let mut digit = Index::from(rest);
            if position > 0 {
                let count = out.index(ty, count.clone());
                digit = out.op(ty, Op::Rem, &[rest, count]).into();
                rest = out.op(ty, Op::Div, &[rest, count]);
            } else if loose {
                // This changes no value, but tells the emitter how wide the counter is.
                digit = digit.minimum(&facts.counter_range(count).max.into());
            }
            out.push(StmtKind::Let { var: *var, value: Rvalue::Index(digit) });
        }
        out.block.extend(body);
    }
}

/// Replaces each band of `Threads` loops with the share of `thread`.
pub fn among_threads(
    body: &mut Block,
    thread: Var,
    threads: u32,
    program: &mut Program,
    facts: &mut Facts,
) {
    let workers = Index::from(i128::from(threads));
    rewrite_downwards(body, facts, &mut |stmt, facts, out| {
        if !is_threads(&stmt.kind) {
            return out.push(stmt);
        }
        let mut out = Writer::new(program, out, stmt.at);
        let (axes, body) = unnest(stmt);
        let total = points(axes.iter().map(|(_, count)| count), facts);
        let once = facts.proves(&(&workers - &total));
        Share { axes, total, worker: thread.into(), workers: workers.clone(), once }
            .write(body, facts, &mut out);
    });
}
