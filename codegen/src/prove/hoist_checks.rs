//! Moves each check out of as many loops as leaves it exact, and those that depend only on the
//! arguments to the very start, where they run before anything is launched. None passes a print.
//!
//! ```text
//! for i in 0..N {                   check N < 1 || N + 4 < M
//!     check i + 5 < M         =>    for i in 0..N { b[i] = a[i + 5]; }
//!     b[i] = a[i + 5];
//! }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::effects::{Effects, for_each_use};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};

/// The largest formula for the first failing iteration that a message may hold.
const MAX_MESSAGE_INDEX: usize = 200;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        let mut hoister = Hoister {
            program,
            signs: facts.clone(),
            frames: Vec::new(),
            depths: FxHashMap::default(),
        };
        hoister.block(body, &mut facts);
        move_to_front(body, program);
    });
    Ok(())
}

/// "Where all `premises` are at least zero, so is `claim`."
#[derive(Clone)]
struct Requirement {
    premises: Vec<Index>,
    claim: Index,
    values: Vec<Index>,
}

/// A statement that the walk is inside, with the checks that have been moved to just before it.
struct Frame {
    kind: FrameKind,
    before: Block,
}

enum FrameKind {
    Loop(Var, Index),
    /// A branch that is taken exactly where these are at least zero.
    Branch(Vec<Index>),
    Opaque,
}

struct Hoister<'a> {
    program: &'a mut Program,
    /// What may be assumed about slopes: the facts at a check hold only where it is reached.
    signs: Facts,
    frames: Vec<Frame>,
    /// How many frames enclose the definition of each variable.
    depths: FxHashMap<Var, usize>,
}

impl Hoister<'_> {
    fn block(&mut self, block: &mut Block, facts: &mut Facts) {
        for mut stmt in std::mem::take(block) {
            if stmt.blocks().next().is_some() {
                block.extend(self.compound(&mut stmt, facts));
            }
            stmt.parts(|part| {
                if let Part::Defines(var) = part {
                    self.depths.insert(*var, self.frames.len());
                }
            });
            facts.pass(&stmt);
            if !matches!(&stmt.kind, StmtKind::Check(check) if self.hoist(check, stmt.at, facts)) {
                block.push(stmt);
            }
        }
    }

    fn compound(&mut self, stmt: &mut Stmt, facts: &mut Facts) -> Block {
        let waits = Effects::of_stmt(stmt, self.program).waits;
        let kinds = [true, false].map(|truth| match &stmt.kind {
            _ if waits => FrameKind::Opaque,
            StmtKind::For(each) => FrameKind::Loop(each.var, each.count.clone()),
            StmtKind::If { condition, .. } => match facts.consequences(*condition, truth) {
                (premises, true) => FrameKind::Branch(premises),
                _ => FrameKind::Opaque,
            },
            _ => FrameKind::Opaque,
        });
        if let StmtKind::For(Loop { var, .. }) | StmtKind::Repeat(Repeat { var, .. }) = stmt.kind {
            self.depths.insert(var, self.frames.len() + 1);
        }
        let (mut kinds, mut before) = (kinds.into_iter(), Block::new());
        for_each_nested(stmt, facts, |inner, facts| {
            self.frames.extend(kinds.next().map(|kind| Frame { kind, before: Block::new() }));
            self.block(inner, facts);
            before.extend(self.frames.pop().into_iter().flat_map(|frame| frame.before));
        });
        before
    }

    /// Moves the check out of at least one loop, if it can.
    fn hoist(&mut self, check: &Check, at: SiteId, facts: &Facts) -> bool {
        let claim = match facts.definition(check.holds) {
            Some(Rvalue::NonNegative(claim)) => claim.clone(),
            _ if check.holds == Value::FALSE => Index::constant(-1),
            _ => return false,
        };
        let mut requirement =
            Requirement { premises: Vec::new(), claim, values: check.values.clone() };
        let mut best = None;
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            let Some(outer) = requirement.lift(&frame.kind, &self.signs) else { break };
            let inside = |var| self.depths.get(&var).is_some_and(|&defined| defined > depth);
            if outer.indices().any(|index| index.any_var(&inside)) {
                break;
            }
            requirement = outer;
            if best.is_some() || matches!(frame.kind, FrameKind::Loop(..)) {
                best = Some((depth, requirement.clone()));
            }
        }
        let Some((depth, Requirement { premises, claim, values })) = best else { return false };
        // This is no `If`: a failed check guards only the rest of its own block.
        let mut out = Writer::new(self.program, &mut self.frames[depth].before, at);
        let failure = -claim - 1;
        // Without the premises that follow from the failure, the check may be a plain bound.
        let needed = premises.into_iter().filter(|it| self.signs.range(&(it - &failure)).min < 0);
        let fails = out.all_non_negative(needed.chain([failure.clone()]));
        let holds = out.not(fails);
        out.push(StmtKind::Check(Check { holds, values, ..check.clone() }));
        true
    }
}

impl Requirement {
    fn indices(&self) -> impl Iterator<Item = &Index> {
        self.premises.iter().chain([&self.claim]).chain(&self.values)
    }

    /// The requirement that holds before a frame exactly if this one holds throughout it.
    fn lift(&self, frame: &FrameKind, signs: &Facts) -> Option<Self> {
        let (var, count) = match frame {
            FrameKind::Opaque => return None,
            FrameKind::Branch(premises) => {
                return Some(Self {
                    premises: [&self.premises[..], premises].concat(),
                    ..self.clone()
                });
            }
            FrameKind::Loop(var, count) => (*var, count),
        };
        // The worst iteration must be the same end for the failure and for every premise.
        let failure = -&self.claim - 1;
        let moving = self.premises.iter().chain([&failure]).filter(|index| index.mentions(var));
        let ends: Vec<_> =
            moving.map(|index| signs.rises_with(index, var)).collect::<Option<_>>()?;
        let last = ends.contains(&true);
        if last && ends.contains(&false) {
            return None;
        }
        let worst = if last { count - 1 } else { Index::ZERO };
        let first_failure =
            self.first_failure(var).filter(|_| last).unwrap_or_else(|| worst.clone());
        Some(Self {
            premises: self
                .premises
                .iter()
                .map(|index| index.with(var, &worst))
                .chain([count - 1])
                .collect(),
            claim: self.claim.with(var, &worst),
            values: self.values.iter().map(|index| index.with(var, &first_failure)).collect(),
        })
    }

    /// The first value of `var` at which a falling claim fails, for the message.
    fn first_failure(&self, var: Var) -> Option<Index> {
        let (slope, start) = self.claim.linear_in(var)?;
        let first = (start.floor_div(&(-slope).maximum(&Index::ONE)) + 1).maximum(&Index::ZERO);
        let size = self.values.iter().map(Index::size).sum::<usize>() + first.size();
        let reached = !self.premises.iter().any(|premise| premise.mentions(var));
        (reached && size <= MAX_MESSAGE_INDEX).then_some(first)
    }
}

fn move_to_front(body: &mut Block, program: &Program) {
    let mut known: FxHashSet<Var> = program.signature.vars().collect();
    let mut waited = false;
    let (front, back): (Block, Block) = std::mem::take(body).into_iter().partition(|stmt| {
        waited = waited || Effects::of_stmt(stmt, program).waits;
        let mut early = !waited && matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Check(_));
        for_each_use(stmt, program, &mut |var| early &= known.contains(&var));
        if let (StmtKind::Let { var, .. }, true) = (&stmt.kind, early) {
            known.insert(*var);
        }
        early
    });
    *body = [front, back].concat();
}
