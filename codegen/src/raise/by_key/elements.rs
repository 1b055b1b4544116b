//! Raises the folds of the scalars that stand for elements.
//!
//! ```text
//! if z[i] < depth[p] {                         start d at depth[p]; start n at id[p];
//!     depth[p] = z[i]; id[p] = i;      =>      fold Best(d, n; z[i], i);
//! }
//! ```

use std::collections::BTreeSet;
use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::naming::{Element, Namer};
use crate::analysis::band::band;
use crate::analysis::definitions::Definitions;
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of, contains, for_each_use};
use crate::analysis::facts::Facts;
use crate::analysis::folds::Folds;
use crate::analysis::running::Running;
use crate::analysis::transitions::Rows;
use crate::edit::{Renaming, Writer, expand_folds};
use crate::prove::{dead_code, simplify};
use crate::raise::folds::folded;
use crate::raise::totals::totals_only;

/// A loop with scalars in the place of some elements. It is no program until it is rewritten.
pub struct Keyed {
    pub nest: Stmt,
    pub elements: Vec<Element>,
    /// How many loops of the nest no other arrays hold than those that hold the outermost.
    depth: usize,
}

pub enum Visit<'a> {
    Start(&'a Element),
    /// With the elements of the state.
    Step(&'a Fold, Vec<&'a Element>),
}

impl Keyed {
    pub fn of(
        stmt: &Stmt,
        arrays: &[ArrayId],
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<Self> {
        [None, Some(stmt)]
            .into_iter()
            .find_map(|takes_checks| Self::attempt(stmt, arrays, takes_checks, program, facts))
    }

    fn attempt(
        stmt: &Stmt,
        arrays: &[ArrayId],
        takes_checks: Option<&Stmt>,
        program: &mut Program,
        facts: &mut Facts,
    ) -> Option<Self> {
        let (mut nest, mut elements) = (stmt.clone(), Vec::new());
        let StmtKind::For(each) = &mut nest.kind else { return None };
        expand_folds(&mut each.body, program);
        Namer { arrays, elements: &mut elements, program, takes_checks }
            .block(&mut each.body, &mut Vec::new())?;
        (takes_checks.is_none() || elements.iter().any(|it| !it.checks.is_empty())).then_some(())?;
        let mark = facts.mark();
        facts.count(each.var, &each.count);
        let own = Vec::from_iter(elements.iter().map(|it| it.scalar));
        simplify::with_open_starts(&mut each.body, &own, program, facts);
        facts.leave(mark);
        retain(
            &mut each.body,
            &|stmt| !matches!(stmt.kind, StmtKind::Alloc(array) if own.contains(&array)),
        );

        let (mut each, _) = folded(&nest, Rows::default(), program, facts).or_else(|| {
            reverse_tests(&mut nest, &mut elements, program)
                .then(|| folded(&nest, Rows::default(), program, facts))?
        })?;
        walk_mut(&mut each.body, &mut |stmt| {
            if let StmtKind::Store { to, .. } = &stmt.kind
                && let Some(element) = elements.iter_mut().find(|it| it.start == to.array)
            {
                let mut with = Vec::new();
                to.index
                    .iter()
                    .for_each(|index| index.for_each_var(&mut |var| with.push(var.into())));
                element.at.index.clone_from(&to.index);
                program[element.start].shape.clear();
                stmt.kind = StmtKind::Fold(
                    Fold {
                        monoid: Monoid::Last,
                        state: vec![element.start],
                        with,
                        when: Value::TRUE,
                    }
                    .into(),
                );
            }
        });
        elements.retain(|it| program[it.start].rank() == 0);
        let nest = StmtKind::For(each).at(stmt.at);
        let keyed = Self { depth: depth(&nest, program, facts), nest, elements };
        let fits = |fold: &&Fold| {
            let is_best = matches!(fold.monoid, Monoid::Best(_));
            fold.state.iter().enumerate().all(|(position, &scalar)| {
                let may_favour = is_best && position == 0;
                let may_check = is_best && position > 0;
                keyed.element(scalar).is_some_and(|it| {
                    (may_favour || !it.favours_nan) && (may_check || it.checks.is_empty())
                })
            })
        };
        let is_stepped =
            |it: &Element| keyed.steps().iter().any(|step| step.state.contains(&it.scalar));
        let is_sound = keyed.steps().iter().all(fits)
            && keyed.elements.iter().all(|it| it.checks.is_empty() || is_stepped(it));
        is_sound.then_some(keyed)
    }

    pub fn each(&self) -> &Loop {
        let StmtKind::For(each) = &self.nest.kind else { unreachable!("it was made of a loop") };
        each
    }

    pub fn element(&self, scalar: ArrayId) -> Option<&Element> {
        self.elements.iter().find(|it| it.scalar == scalar)
    }

    /// The steps that change some element.
    pub fn steps(&self) -> Vec<&Fold> {
        let mut steps = Vec::new();
        walk(&self.each().body, &mut |stmt| {
            if let StmtKind::Fold(fold) = &stmt.kind
                && fold.state.iter().any(|&it| self.element(it).is_some())
            {
                steps.push(&**fold);
            }
        });
        steps
    }

    /// Whether the loop uses what some element holds.
    pub fn is_observed(&self) -> bool {
        contains(
            from_ref(&self.nest),
            &|kind| matches!(kind, StmtKind::Load { from, .. } if self.element(from.array).is_some()),
        )
    }

    /// The element whose start this is.
    pub fn started(&self, kind: &StmtKind) -> Option<&Element> {
        let StmtKind::Fold(fold) = kind else { return None };
        self.elements.iter().find(|it| it.start == fold.state[0])
    }

    /// The box of loops at the top, the number of a point in it, and how many it has.
    pub fn points(&self, facts: &Facts) -> (Vec<&Loop>, Index, Index) {
        let loops = band(&self.nest, |each, outer| {
            let is_boxed = !outer.iter().any(|outer| each.count.mentions(outer.var));
            is_boxed && outer.len() < self.depth && each.hints.mapping != Some(Mapping::Serial)
        });
        let count = |each: &Loop| {
            if facts.proves(&each.count) {
                each.count.clone()
            } else {
                each.count.maximum(&Index::ZERO)
            }
        };
        let point = loops
            .iter()
            .fold(Index::ZERO, |point, each| point * &each.count + Index::from(each.var));
        let points = loops.iter().fold(Index::ONE, |points, each| points * count(each));
        (loops, point, points)
    }

    /// `block`, which is of this loop, with what `write` writes for each start and each step.
    pub fn rewrite(
        &self,
        block: &[Stmt],
        program: &mut Program,
        write: &mut dyn FnMut(Visit<'_>, &mut Writer<'_>),
    ) -> Block {
        let mut new = Block::new();
        for stmt in block {
            let StmtKind::Fold(fold) = &stmt.kind else {
                let mut copy = stmt.clone();
                copy.blocks_mut().for_each(|inner| *inner = self.rewrite(inner, program, write));
                new.push(copy);
                continue;
            };
            let mut out = Writer::new(program, &mut new, stmt.at);
            let state: Option<Vec<_>> = fold.state.iter().map(|&it| self.element(it)).collect();
            match (self.started(&stmt.kind), state) {
                (Some(element), _) => write(Visit::Start(element), &mut out),
                (_, Some(state)) => write(Visit::Step(fold, state), &mut out),
                _ => out.block.push(stmt.clone()),
            }
        }
        new
    }

    /// `body`, which is of this loop, cut down to the starts and steps of the elements that are
    /// `wanted`, if those can be run by themselves. It may still fold scalars that they use.
    pub fn slice(
        &self,
        body: &[Stmt],
        wanted: &dyn Fn(&Element) -> bool,
        program: &mut Program,
    ) -> Option<Block> {
        let is_of = |fold: &Fold, it: &Element| [it.start, it.scalar].contains(&fold.state[0]);
        let mut slice = body.to_vec();
        retain(&mut slice, &|stmt| match &stmt.kind {
            StmtKind::Fold(fold) => {
                self.elements.iter().find(|it| is_of(fold, it)).is_none_or(wanted)
            }
            _ => true,
        });
        // Only the elements count as running. A scan of scalars is run in full.
        let mut found = Folds::of(&slice, program)?;
        let scalars = self.elements.iter().map(|it| it.scalar).collect();
        found.running = Running::of(&slice, &scalars, program);
        let steps = |block: &[Stmt]| {
            let mut count = 0;
            walk(block, &mut |stmt| {
                count += usize::from(
                    matches!(&stmt.kind, StmtKind::Fold(fold) if self.elements.iter().any(|it| is_of(fold, it))),
                )
            });
            count
        };
        let all = steps(&slice);
        let mut slice = totals_only(&slice, &found, program).filter(|it| steps(it) == all)?;
        for _ in &found.folds {
            let mut loaded = Vec::new();
            walk(&slice, &mut |stmt| loaded.extend(access_of(stmt).map(|it| it.0.array)));
            retain(&mut slice, &|stmt| match &stmt.kind {
                StmtKind::Fold(fold) => {
                    self.elements.iter().any(|it| is_of(fold, it))
                        || fold.state.iter().any(|it| loaded.contains(it))
                }
                _ => true,
            });
            dead_code::block(&mut slice, program);
        }
        let (written, arrays) = (Effects::of_stmt(&self.nest, program).writes, || {
            self.elements.iter().map(|it| it.at.array)
        });
        let is_stale = |array: ArrayId| {
            program[array].rank() > 0 && written.contains(&array)
                || scalars.contains(&array)
                || arrays().any(|it| it == array)
        };
        let is_unfit = |kind: &StmtKind| match kind {
            StmtKind::Load { from, .. } => is_stale(from.array),
            StmtKind::Atomic { to, .. } => is_stale(to.array),
            _ => false,
        };
        (!contains(&slice, &is_unfit)).then_some(slice)
    }
}

/// Appends a fresh copy of `body` for the point with this `number` in a box of `loops`.
pub fn at_point(loops: &[&Loop], number: Index, body: &[Stmt], out: &mut Writer<'_>) {
    for_point(loops, number, out).copy(body, out.program, out.block);
}

pub fn for_point(loops: &[&Loop], mut number: Index, out: &mut Writer<'_>) -> Renaming {
    let mut renaming = Renaming::default();
    for each in loops[1..].iter().rev() {
        let count = each.count.maximum(&Index::ONE);
        renaming.set(each.var, out.index(Type::U64, number.floor_mod(&count)).into());
        number = number.floor_div(&count);
    }
    renaming.set(loops[0].var, number);
    renaming
}

/// `loops` around `body`, each in parallel but for the scalars that it folds.
pub fn in_parallel(loops: &[&Loop], body: Block, at: SiteId, program: &Program) -> Block {
    let folds = Effects::without_variables(&body).writes.iter().any(|&it| program[it].rank() == 0);
    let mapping = if folds { Mapping::Folding } else { Mapping::Parallel };
    loops.iter().rev().fold(body, |body, each| {
        let (var, name, count) = (each.var, each.name.clone(), each.count.clone());
        let hints = if folds { Hints::default() } else { each.hints.clone() };
        vec![StmtKind::For(Loop { var, name, count, body, mapping, hints }).at(at)]
    })
}

pub fn retain(block: &mut Block, keep: &dyn Fn(&Stmt) -> bool) {
    block.retain(keep);
    block.iter_mut().flat_map(Stmt::blocks_mut).for_each(|inner| retain(inner, keep));
}

/// Writes each choice `if old <= x { old } else { x }` of floats as `if x < old { x } else { old }`,
/// which differs only for a NaN, and gives whether there was any.
fn reverse_tests(nest: &mut Stmt, elements: &mut [Element], program: &mut Program) -> bool {
    let (original, mut tests) = (nest.clone(), Vec::new());
    let definitions = Definitions::of(from_ref(&original));
    walk(from_ref(&original), &mut |stmt| {
        if let StmtKind::Let { value: Rvalue::Op(Op::Select, operands), .. } = &stmt.kind
            && let Some(Rvalue::Op(op @ (Op::Lt | Op::Le), sides)) = definitions.rvalue(operands[0])
            && let Some(element) =
                elements.iter_mut().find(|it| definitions.loads(operands[1], it.scalar))
            && sides.contains(&operands[1])
            && sides.contains(&operands[2])
            && sides[0].ty().is_float()
        {
            element.favours_nan = true;
            let opposite = if *op == Op::Lt { Op::Le } else { Op::Lt };
            tests.push((operands[0], Rvalue::Op(opposite, vec![sides[1], sides[0]])));
        }
    });
    let mut is_contained = true;
    walk_mut(std::slice::from_mut(nest), &mut |stmt| {
        let reversed = |value: Value| tests.iter().find(|it| it.0 == value);
        match &mut stmt.kind {
            StmtKind::Let { var, value } if let Some(test) = reversed((*var).into()) => {
                *value = test.1.clone()
            }
            StmtKind::Let { value: Rvalue::Op(Op::Select, operands), .. }
                if reversed(operands[0]).is_some() =>
            {
                operands.swap(1, 2)
            }
            _ => {}
        }
    });
    // Nothing but such choices may use the tests, and the negations that are left of their branches.
    let mut cleaned = vec![nest.clone()];
    dead_code::block(&mut cleaned, program);
    walk(&cleaned, &mut |stmt| {
        let skipped = match &stmt.kind {
            StmtKind::Let { value: Rvalue::Op(Op::Select, operands), .. }
                if !operands[1..].contains(&operands[0]) =>
            {
                Some(operands[0])
            }
            _ => None,
        };
        for_each_use(stmt, program, &mut |var| {
            is_contained &= Some(var.into()) == skipped || tests.iter().all(|it| it.0 != var.into())
        });
    });
    is_contained && !tests.is_empty()
}

fn depth(nest: &Stmt, program: &Program, facts: &mut Facts) -> usize {
    let (mut stmt, mut outermost, mut depth) = (nest, None, 0);
    while let StmtKind::For(each) = &stmt.kind {
        let arrays = conflicts(stmt, each.var, program, facts).map(|conflict| conflict.array);
        let holders: BTreeSet<_> = arrays.filter(|&array| program[array].rank() > 0).collect();
        if !holders.is_subset(outermost.get_or_insert_with(|| holders.clone())) {
            break;
        }
        depth += 1;
        let [inner] = &each.body[..] else { break };
        stmt = inner;
    }
    depth
}
