//! The dependence test, against every access that a nest makes at every size.

use nestrel_dsl::ir::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Score, linear, polynomial};
use crate::analysis::dependence::conflict;
use crate::analysis::facts::Facts;
use crate::analysis::interval::Interval;
use crate::edit::Writer;

const LARGEST_SIZE: i128 = 5;

struct Generator {
    random: SmallRng,
    sizes: [Var; 2],
    /// Of the loops that are open.
    counters: Vec<Var>,
    array: ArrayId,
    /// Accesses in real nests are mostly alike, so each tends to follow the last.
    last: Vec<Index>,
}

impl Generator {
    fn vars(&self) -> Vec<Var> {
        [&self.sizes[..], &self.counters].concat()
    }

    fn subscript(&mut self) -> Index {
        let any = self.counters[self.random.random_range(0..self.counters.len())];
        let (outer, inner) = (self.counters[0], self.counters[self.counters.len() - 1]);
        let vars = self.vars();
        match self.random.random_range(0..5) {
            0 => any.into(),
            1 => Index::from(outer) * Index::from(self.sizes[1]) + Index::from(inner),
            2 => linear(&mut self.random, &self.counters),
            _ => polynomial(&mut self.random, &vars),
        }
    }

    fn access(&mut self, rank: usize) -> Access {
        let vars = self.vars();
        let hidden = |index: &Index| index.any_var(&|var| !vars.contains(&var));
        if self.last.is_empty() || self.last.iter().any(hidden) || self.random.random_bool(0.2) {
            self.last = (0..rank).map(|_| self.subscript()).collect();
        }
        let shifts = [0, 0, 0, 0, 1, -1, 3];
        let shifted = |index| index + shifts[self.random.random_range(0..shifts.len())];
        Access { array: self.array, index: self.last.iter().map(shifted).collect() }
    }

    fn nest(&mut self, out: &mut Writer<'_>) {
        let vars = self.vars();
        let count = match self.random.random_range(0..6) {
            0 => self.random.random_range(2..5).into(),
            1 if !self.counters.is_empty() => linear(&mut self.random, &vars).minimum(&6.into()),
            2 => vars[vars.len() - 1].into(),
            _ => self.sizes[self.counters.len().min(1)].into(),
        };
        out.repeat("i", count, Mapping::Serial, |out, counter| {
            self.counters.extend(counter.as_var());
            (0..self.random.random_range(1..3)).for_each(|_| self.statement(out));
            self.counters.pop();
        });
    }

    fn statement(&mut self, out: &mut Writer<'_>) {
        let (rank, vars) = (out.program[self.array].rank(), self.vars());
        match self.random.random_range(0..10) {
            0..4 if self.counters.len() < 3 => self.nest(out),
            4 => {
                let test = [Rvalue::NonNegative, Rvalue::IsZero][self.random.random_range(0..2)];
                let condition = out.bind(Type::Bool, test(linear(&mut self.random, &vars))).into();
                let [then, otherwise] = [(); 2].map(|()| out.nested(|out| self.statement(out)));
                out.push(StmtKind::If { condition, then, otherwise });
            }
            5 | 6 => _ = out.load(self.access(rank)),
            _ => out.store(self.access(rank), Value::TRUE),
        }
    }
}

/// An element, the value of the counter under test when it was touched, and whether it was written.
type Touch = (Vec<i128>, i128, bool);

fn run(block: &[Stmt], counter: Var, values: &mut [i128], touches: &mut Vec<Touch>) {
    for stmt in block {
        let eval = |index: &Index| index.eval(&|var| values[var.id as usize]);
        match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::NonNegative(index) } => {
                values[var.id as usize] = (eval(index) >= 0).into();
            }
            StmtKind::Let { var, value: Rvalue::IsZero(index) } => {
                values[var.id as usize] = (eval(index) == 0).into();
            }
            StmtKind::If { condition, then, otherwise } => {
                let taken = if eval(&(*condition).into()) == 1 { then } else { otherwise };
                run(taken, counter, values, touches);
            }
            StmtKind::For(each) => {
                for value in 0..eval(&each.count) {
                    values[each.var.id as usize] = value;
                    run(&each.body, counter, values, touches);
                }
            }
            StmtKind::Load { from: access, .. } | StmtKind::Store { to: access, .. } => {
                let writes = matches!(stmt.kind, StmtKind::Store { .. });
                let element = access.index.iter().map(eval).collect();
                touches.push((element, eval(&counter.into()), writes));
            }
            other => unreachable!("the generator makes no {other:?}"),
        }
    }
}

fn is_independent(nest: &[Stmt], counter: Var, program: &Program) -> bool {
    let sizes = (0..=LARGEST_SIZE).flat_map(|m| (0..=LARGEST_SIZE).map(move |n| [m, n]));
    { sizes }.all(|sizes| {
        let (mut values, mut touches) = (vec![0; program.var_count as usize], Vec::new());
        values[..2].copy_from_slice(&sizes);
        run(nest, counter, &mut values, &mut touches);
        touches.sort();
        touches.chunk_by(|a, b| a.0 == b.0).all(|same| {
            same.iter().all(|touch| touch.1 == same[0].1) || same.iter().all(|touch| !touch.2)
        })
    })
}

#[test]
fn the_dependence_test_agrees_with_enumeration() {
    let (mut outermost, mut interchanged) = (Score::default(), Score::default());
    for seed in 0..5000 {
        let (mut program, mut nest, mut facts) = <(Program, Block, Facts)>::default();
        let sizes = [(); 2].map(|()| program.new_var(Type::U64));
        let shape = sizes[..1 + seed as usize % 2].iter().map(|&size| size.into()).collect();
        let array = program.new_array(Array::temporary("a", Type::Bool, shape, Space::Unplaced));
        let random = SmallRng::seed_from_u64(seed);
        Generator { random, sizes, counters: Vec::new(), array, last: Vec::new() }
            .nest(&mut Writer::new(&mut program, &mut nest, SiteId::default()));
        for size in sizes {
            facts.set_range(size, Interval { min: 0, max: LARGEST_SIZE });
        }
        let loops = crate::analysis::band::band(&nest[0], |_, _| true);
        for (each, score) in loops.iter().zip([&mut outermost, &mut interchanged]) {
            let proved = conflict(&nest[0], each.var, &program, &mut facts).is_none();
            score.record(seed, is_independent(&nest, each.var, &program), proved);
        }
    }
    outermost.expect_percent(85);
    interchanged.expect_percent(85);
}
