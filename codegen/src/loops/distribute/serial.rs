//! Splits a serial loop where that frees most of its work: some pieces are parallel, and others
//! become so when their loops are interchanged.
//!
//! ```text
//! for i in 0..M { for j in 0..N {          for i in 0..M { for j in 0..N { s[j] += a[[i, j]]; } }
//!     s[j] += a[[i, j]];             =>    for i in 0..M { for j in 0..N { q[i] += a[[i, j]]; } }
//!     q[i] += a[[i, j]];
//! } }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::{bind_users, write};
use crate::analysis::band::band;
use crate::analysis::definitions::Definitions;
use crate::analysis::dependence::{Dependences, conflicts};
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::slices::{Set, Slices};
use crate::analysis::transitions::{self, Rows};
use crate::analysis::work::work;
use crate::context::Context;
use crate::edit::{Writer, for_loop, rewrite_serial_loops, with_body};
use crate::loops::{interchange, parallelise, sink};

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| {
        rewrite_serial_loops(body, context.ample_workers(), &mut facts, &mut |stmt, facts| {
            split(stmt, program, facts)
        });
    });
    Ok(())
}

fn split(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> Option<Block> {
    let StmtKind::For(each) = &stmt.kind else { return None };
    let effects = Effects::of_stmt(stmt, program);
    if effects.repeats || effects.waits || !contains(&each.body, &is_loop) || scatters(&each.body) {
        return None;
    }
    let mut slices = Slices::of(&each.body, false, program)?;
    slices.order_as_written(|array| effects.allocates.contains(&array));
    bind_users(&mut slices, each, program, facts);
    if slices.groups().len() < 2 || is_one_pass(stmt, program, facts) {
        return None;
    }
    let (dependences, mut carried) = (Dependences::of(stmt, program, facts)?, Vec::new());
    for pair in dependences.pairs() {
        let [early, late] = [pair.early, pair.late].map(|it| slices.of_stmt[it.position - 1]);
        if dependences.is_carried(pair, 0, &[], facts) {
            carried.push((early, late));
        } else if (early | late).count_ones() < 2 || !dependences.is_within(pair, 1, facts) {
            continue;
        }
        slices.order(early, late);
    }

    let mut splitter = Splitter { stmt, each, slices: &slices, carried, program, facts };
    let pieces = splitter.pieces();
    let free: Set = pieces.iter().filter(|it| it.1 != Kind::Held).map(|it| it.0).sum();
    let [freed, held] = [free, !free].map(|set| splitter.work(set));
    // A perfect nest of two serial loops can run as tiles.
    let is_pair = |nest: &Stmt| band(nest, |each, _| each.mapping == Mapping::Serial).len() == 2;
    let perfects = free != 0 && pieces.len() == 2 && is_pair(&splitter.nest(!free));
    if pieces.len() < 2 || freed <= held && !perfects {
        return None;
    }
    let (pieces, mut nests) = (pieces.iter().map(|it| it.0).collect::<Vec<_>>(), Block::new());
    write(each, &slices, &pieces, &mut Writer::new(program, &mut nests, stmt.at));
    parallelise::block(&mut nests, program, facts);
    Some(nests)
}

/// Whether data picks the element of some store, which `by_key` deals with.
fn scatters(body: &[Stmt]) -> bool {
    let definitions = Definitions::of(body);
    let is_picked = |index: &Index| index.any_var(&|var| definitions.stmt(var.into()).is_some());
    contains(
        body,
        &|kind| matches!(kind, StmtKind::Store { to, .. } if to.index.iter().any(is_picked)),
    )
}

/// Whether the loop runs in parallel as it is, which passes over its data only once.
fn is_one_pass(stmt: &Stmt, program: &mut Program, facts: &mut Facts) -> bool {
    let mut loops = 0;
    walk(std::slice::from_ref(stmt), &mut |stmt| loops += usize::from(is_loop(&stmt.kind)));
    let StmtKind::For(each) = &stmt.kind else { return false };
    let folds = transitions::find(&each.body, Rows::default(), program).is_some();
    folds && conflicts(stmt, each.var, program, facts).all(|it| program[it.array].rank() == 0)
        || loops == 2 && interchanges(stmt.clone(), program, facts)
}

fn interchanges(stmt: Stmt, program: &mut Program, facts: &mut Facts) -> bool {
    let mut trial = vec![stmt];
    parallelise::block(&mut trial, program, facts);
    sink::block(&mut trial, program, facts);
    interchange::block(&mut trial, program, facts);
    matches!(&trial[0].kind, StmtKind::For(each) if each.mapping == Mapping::Parallel)
}

/// What becomes of the loop around some slices.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Parallel,
    Interchanged,
    Held,
}

struct Splitter<'a> {
    stmt: &'a Stmt,
    each: &'a Loop,
    slices: &'a Slices<'a>,
    /// The slices at both ends of each dependence between iterations.
    carried: Vec<(Set, Set)>,
    program: &'a mut Program,
    facts: &'a mut Facts,
}

impl Splitter<'_> {
    fn nest(&self, set: Set) -> Stmt {
        let Loop { var, name, count, .. } = self.each;
        let mut body = self.slices.take(set);
        // A temporary that other slices fill will be declared outside the loop.
        let mut written = Vec::new();
        walk(&body, &mut |stmt| {
            written.extend(access_of(stmt).filter(|it| it.1).map(|it| it.0.array))
        });
        body.retain(
            |stmt| !matches!(&stmt.kind, StmtKind::Alloc(array) if !written.contains(array)),
        );
        for_loop(*var, name, count.clone(), Mapping::Serial, body).at(self.stmt.at)
    }

    fn work(&mut self, set: Set) -> f64 {
        work(&[self.nest(set)], self.program, self.facts)
    }

    fn kind(&mut self, set: Set) -> Kind {
        if self.carried.iter().all(|(early, late)| early & set == 0 || late & set == 0) {
            Kind::Parallel
        } else if interchanges(self.nest(set), self.program, self.facts) {
            Kind::Interchanged
        } else {
            Kind::Held
        }
    }

    /// The groups in an order that they can run in, joined wherever that changes no kind.
    fn pieces(&mut self) -> Vec<(Set, Kind)> {
        let groups = self.slices.groups().into_iter();
        let mut left: Vec<_> =
            groups.map(|(set, earlier)| (set, earlier, self.kind(set))).collect();
        let (mut pieces, mut done) = (Vec::new(), 0);
        while !left.is_empty() {
            let (mut piece, _, kind) = left.remove(0);
            left.retain(|&(set, earlier, own)| {
                let joins =
                    own == kind && earlier & !(done | piece) == 0 && self.kind(piece | set) == kind;
                piece |= if joins { set } else { 0 };
                !joins
            });
            done |= piece;
            pieces.push((piece, kind));
        }
        pieces
    }
}
