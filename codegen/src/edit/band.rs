//! Parallel loops taken out of their nest, as a box of points.

use std::sync::Arc;

use nestrel_dsl::ir::*;

use super::{Writer, for_loop, serialise};
use crate::analysis::band::band;
use crate::analysis::facts::{Facts, Mark};

#[derive(Clone)]
pub struct Axis {
    pub var: Var,
    pub name: Arc<str>,
    pub count: Index,
    /// How many of its first points are only there to align the rest, and do not run.
    pub lead: i128,
    /// How many points at either end the code for whole tiles leaves out.
    pub margin: i128,
}

/// Independent points in a box, outermost axis first, and the code for one point.
pub struct Band {
    pub axes: Vec<Axis>,
    pub body: Block,
    pub at: SiteId,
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
            axes.push(Axis { var: each.var, name: each.name.clone(), count, lead: 0, margin: 0 });
            inner = &each.body;
        }
        let mut body = Block::new();
        let mut out = Writer::new(program, &mut body, stmt.at);
        let inside = out.all_non_negative(guards);
        out.guard(inside, inner.to_vec());
        Self { axes, body, at: stmt.at }
    }

    pub fn points(&self, facts: &Facts) -> f64 {
        self.axes.iter().map(|axis| facts.estimate(&axis.count)).product()
    }

    /// The counter and the count of each axis.
    pub fn axes(&self) -> Vec<(Var, Index)> {
        self.axes.iter().map(|axis| (axis.var, axis.count.clone())).collect()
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

    /// The band as a kernel with one point for each thread, whatever would be quickest.
    pub fn plain(mut self) -> Stmt {
        serialise(&mut self.body);
        self.into_nest(Mapping::Parallel)
    }
}
