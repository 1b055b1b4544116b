//! Finds the statements that make up a weighted sum, parts them from their neighbours in the parallel
//! loops around them, and seals them in a loop that runs once, which other passes leave alone.
//!
//! ```text
//! for h in 0..H {                           let mut q = [0.0; [H, D]];
//!     let q = project(x, w[h]);       =>    for h in 0..H { q[h] = project(x, w[h]); }
//!     out[h] = attend(q, k[h], v[h]);       sealed { for h in 0..H { out[h] = attend(q[h], k[h], v[h]); } }
//! }
//! ```

use std::ops::Range;
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::Weighted;
use crate::analysis::band::is_free;
use crate::analysis::effects::{Effects, contains, is_loop, is_sealed};
use crate::analysis::facts::Facts;
use crate::analysis::work::work;
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, for_loop, with_body};
use crate::loops::{distribute, early_checks, parallelise};
use crate::machine::LAUNCH;

/// How many loops a run may take in on either side of the one with the exponential.
const REACH: usize = 6;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    if context.machine.is_some() && !context.is_on_chip && contains(&program.body, &is_exponential)
    {
        with_body(program, |program, body| Finder { program }.host(body, &mut facts));
    }
    Ok(())
}

fn is_exponential(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::Let { value: Rvalue::Op(Op::Math(Math::Exp | Math::Exp2), _), .. })
}

fn has_loop(stmt: &Stmt) -> bool {
    contains(from_ref(stmt), &is_loop)
}

/// Whether `stmt` only makes an array or gives it a constant.
fn prepares(stmt: &Stmt) -> Option<ArrayId> {
    match &stmt.kind {
        StmtKind::Alloc(array) => Some(*array),
        StmtKind::Store { to, value: Value::Const(_) } => Some(to.array),
        StmtKind::For(each) if each.body.len() == 1 => prepares(&each.body[0]),
        _ => None,
    }
}

struct Finder<'a> {
    program: &'a mut Program,
}

impl Finder<'_> {
    fn host(&mut self, block: &mut Block, facts: &mut Facts) {
        let mut at = 0;
        while at < block.len() {
            let stmt = from_ref(&block[at]);
            if contains(stmt, &is_exponential) && !is_sealed(&stmt[0].kind) {
                if let Some([before, run, after]) = self.cut(block, at, facts) {
                    if work(&run, self.program, facts) > LAUNCH
                        && let Some(sealed) = self.seal(run, facts)
                    {
                        at = before.len() + sealed.len();
                        *block = [before, sealed, after].concat();
                        continue;
                    }
                } else if let Some(parts) = self.part(&block[at], facts) {
                    block.splice(at..=at, parts);
                    continue;
                } else if !matches!(&block[at].kind, StmtKind::For(each) if each.mapping != Mapping::Serial || each.hints.mapping.is_some_and(|it| it != Mapping::Serial))
                {
                    for_each_nested(&mut block[at], facts, |inner, facts| self.host(inner, facts));
                }
            }
            facts.pass(&block[at]);
            at += 1;
        }
    }

    /// The statements before, of and after a weighted sum that has the one at `anchor` in it. It starts
    /// as late as it can, so that its inputs are arrays, and ends as late as it can.
    fn cut(&mut self, block: &[Stmt], anchor: usize, facts: &mut Facts) -> Option<[Block; 3]> {
        let mut ends = vec![anchor + 1];
        for (at, stmt) in
            block.iter().enumerate().skip(anchor + 1).filter(|it| prepares(it.1).is_none())
        {
            let effects = Effects::without_variables(from_ref(stmt));
            if ends.len() > REACH || effects.waits {
                break;
            } else if has_loop(stmt) || !effects.writes.is_empty() {
                ends.push(at + 1);
            }
        }
        let starts = (0..=anchor)
            .rev()
            .filter(|&at| at == anchor || has_loop(&block[at]) && prepares(&block[at]).is_none());
        let runs =
            starts.take(REACH).flat_map(|start| ends.iter().rev().map(move |&end| start..end));
        runs.into_iter().find_map(|run| {
            let [before, run, after] = self.gather(block, run)?;
            let mark = facts.mark();
            before.iter().for_each(|stmt| facts.pass(stmt));
            let is_one = Weighted::of(&run, self.program, facts).is_some();
            facts.leave(mark);
            is_one.then_some([before, run, after])
        })
    }

    /// Moves into a run what prepares its arrays, and out of it what later statements need.
    fn gather(&self, block: &[Stmt], range: Range<usize>) -> Option<[Block; 3]> {
        let (mut before, mut run, after) =
            (block[..range.start].to_vec(), block[range.clone()].to_vec(), &block[range.end..]);
        let has_hints = |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.hints.mapping.is_some_and(|it| it != Mapping::Parallel) || !each.hints.tile.is_empty());
        let is_sum = |stmt: &Stmt| stmt.blocks().any(|inner| contains(inner, &is_loop));
        (run.iter().any(is_sum) && !contains(&run, &has_hints)).then_some(())?;
        let (own, later) = (Effects::of(&run, self.program), Effects::of(after, self.program));
        later.uses.is_disjoint(&own.defines).then_some(())?;
        let (mut open, mut taken) = (own.writes.clone(), Block::new());
        for at in (0..before.len()).rev() {
            match prepares(&before[at]).filter(|array| open.contains(array)) {
                Some(_) => taken.insert(0, before.remove(at)),
                None => {
                    let effects = Effects::without_variables(&before[at..=at]);
                    open.retain(|&array| !effects.touches(array));
                }
            }
        }
        run.splice(0..0, taken);
        before.extend(run.extract_if(
            ..,
            |stmt| matches!(stmt.kind, StmtKind::Alloc(array) if later.touches(array)),
        ));
        Some([before, run, after.to_vec()])
    }

    /// A parallel loop as several, one of which holds nothing but a weighted sum.
    fn part(&mut self, stmt: &Stmt, facts: &mut Facts) -> Option<Block> {
        let StmtKind::For(each) = &stmt.kind else { return None };
        is_free(each).then_some(())?;
        let (mark, mut body) = (facts.enter(stmt, 0), each.body.clone());
        let (mut at, mut found) = (0, None);
        while at < body.len() && found.is_none() {
            if contains(&body[at..=at], &is_exponential) {
                found = self.cut(&body, at, facts);
                if found.is_none()
                    && let Some(parts) = self.part(&body[at], facts)
                {
                    body.splice(at..=at, parts);
                    continue;
                }
            }
            facts.pass(&body[at]);
            at += 1;
        }
        facts.leave(mark);
        let mut parts = Block::new();
        distribute::around(
            each,
            found?,
            facts,
            &mut Writer::new(self.program, &mut parts, stmt.at),
        )?;
        Some(parts)
    }

    /// The checks of `run`, and then the rest of it as a sealed loop.
    fn seal(&mut self, run: Block, facts: &mut Facts) -> Option<Block> {
        let (at, var) = (
            run.iter().find(|stmt| has_loop(stmt) && prepares(stmt).is_none())?.at,
            self.program.new_var(Type::U64),
        );
        let mut sealed = for_loop(var, "once", Index::ONE, Mapping::Serial, run).at(at);
        let mut checks = Block::new();
        if Effects::without_variables(from_ref(&sealed)).checks {
            checks = early_checks::of(&sealed, self.program)?;
            early_checks::remove(&mut sealed, self.program);
            checks = checks.remove(0).blocks().next()?.clone();
            parallelise::block(&mut checks, self.program, facts);
        }
        walk_mut(std::slice::from_mut(&mut sealed), &mut |stmt| {
            if let StmtKind::For(each) = &mut stmt.kind {
                each.mapping = Mapping::Serial;
                each.hints =
                    Hints { mapping: Some(Mapping::Serial), sealed: true, ..Hints::default() };
            }
        });
        Weighted::of(sealed.blocks().next()?, self.program, facts)?;
        Some([checks, vec![sealed]].concat())
    }
}
