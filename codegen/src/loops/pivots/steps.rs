//! Proves that a nest may go step by step, and finds what a step does to each kind of element.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::BTreeMap;

use nestrel_dsl::ir::*;

use super::pieces::{Nest, Piece, Place};
use crate::analysis::effects::Effects;
use crate::analysis::facts::{Facts, inspect};

/// How `i` and `j` compare with `k`.
pub type Sides = [Ordering; 2];

/// Row `k` of an array, for axis 0, or its column; as it is before the step or after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub array: ArrayId,
    pub axis: usize,
    pub is_new: bool,
}

/// What a piece does to elements of one kind.
pub struct Update<'a> {
    pub piece: &'a Piece,
    /// What has to be at least zero for it to run.
    pub guards: Vec<Index>,
    /// For each load of another element: its line, and which of `i`, `j` and `k` is its place there.
    pub reads: BTreeMap<Var, (Line, usize)>,
}

pub struct Steps<'a> {
    pub count: Index,
    /// What comes before the first.
    pub first: Vec<Update<'a>>,
    pub updates: BTreeMap<Sides, Vec<Update<'a>>>,
}

/// What is at least zero where `a` compares with `b` in this way.
pub fn compared(a: &Index, side: Ordering, b: &Index) -> Vec<Index> {
    match side {
        Less => vec![b - a - 1],
        Equal => vec![a - b, b - a],
        Greater => vec![a - b - 1],
    }
}

pub fn of<'a>(nest: &'a Nest, facts: &Facts) -> Option<Steps<'a>> {
    let [i, j, k] = nest.cube.map(Index::from);
    let never = |claim: Index| {
        nest.pieces
            .iter()
            .all(|it| facts.excludes(&[&it.domain[..], std::slice::from_ref(&claim)].concat()))
    };
    let count = nest.shape.iter().find(|&extent| never(&k - extent))?.clone();
    never(-&k - 2).then_some(())?;
    let inside = vec![&nest.shape[0] - 1 - &i, &nest.shape[1] - 1 - &j];
    let all = |is_first: bool, known: Vec<Index>| -> Option<Vec<Update<'a>>> {
        let known = [known, inside.clone()].concat();
        let mut updates = Vec::new();
        for piece in &nest.pieces {
            let case = Case { nest, piece, known: [&known[..], &piece.domain].concat(), facts };
            if !facts.excludes(&case.known) {
                let is_open =
                    |claim: &&Index| !facts.excludes(&[&known[..], &[-*claim - 1]].concat());
                let guards = piece.domain.iter().filter(is_open).cloned().collect();
                updates.push(Update { piece, guards, reads: case.reads(is_first)? });
            }
        }
        Some(updates)
    };
    let first = all(true, compared(&k, Equal, &(-1).into()))?;
    let mut updates = BTreeMap::new();
    for sides in
        [Less, Equal, Greater].into_iter().flat_map(|a| [Less, Equal, Greater].map(|b| [a, b]))
    {
        let range = vec![k.clone(), &count - 1 - &k];
        let known = [compared(&i, sides[0], &k), compared(&j, sides[1], &k), range].concat();
        let found = all(false, known)?;
        // Away from the pivots each update goes through a stretch by itself, so an element may have only one.
        let meet = |a: &Update<'_>, b: &Update<'_>| {
            let other = Var { id: u32::MAX, ..nest.cube[2] };
            let away = |update: &Update<'_>| {
                [
                    compared(&i, sides[0], &k),
                    compared(&j, sides[1], &k),
                    update.piece.domain.clone(),
                ]
                .concat()
            };
            let second = away(b).into_iter().map(|it| it.with(nest.cube[2], &other.into()));
            !facts.excludes(&Vec::from_iter(second.chain(away(a))))
        };
        let overlap = (0..found.len()).any(|at| found[..at].iter().any(|it| meet(it, &found[at])));
        (sides.contains(&Equal) || !overlap).then_some(())?;
        updates.insert(sides, found);
    }
    Some(Steps { count, first, updates })
}

/// A piece at the points of the cube where all that is `known` is at least zero.
struct Case<'a> {
    nest: &'a Nest,
    piece: &'a Piece,
    known: Vec<Index>,
    facts: &'a Facts,
}

impl Case<'_> {
    fn reads(&self, is_first: bool) -> Option<BTreeMap<Var, (Line, usize)>> {
        let (piece, mut reads) = (self.piece, Some(BTreeMap::new()));
        self.keeps_order(piece.place, None).then_some(())?;
        // Branches and masks speak of the counters.
        let counters =
            piece.counters.iter().flat_map(|(var, it)| compared(&(*var).into(), Equal, it));
        let known = Vec::from_iter(counters.chain(self.known.clone()));
        inspect(&piece.code, &mut self.facts.clone(), &mut |stmt, facts| {
            let StmtKind::Load { var, from, mask } = &stmt.kind else { return };
            if self.nest.arrays.contains(&from.array) && reads.is_some() {
                let mut facts = facts.clone();
                facts.assume_value(*mask, true);
                match (Case { known: known.clone(), facts: &facts, ..*self }).read(*var, from) {
                    Some(None) => {}
                    Some(Some(line)) if !is_first => {
                        reads.iter_mut().for_each(|it| _ = it.insert(*var, line))
                    }
                    _ => reads = None,
                }
            }
        });
        reads
    }

    /// Whether a load can be served, and the line that it reads unless that is its own element.
    fn read(&self, var: Var, from: &Access) -> Option<Option<(Line, usize)>> {
        let (cube, piece) = (self.nest.cube.map(Index::from), self.piece);
        let place = piece.loads.get(&var).copied().unwrap_or(Some(piece.place))?;
        let element = [0, 1].map(|axis| piece.in_cube(&from.index[axis]));
        let is = |axis: usize, coordinate: usize| {
            [Less, Greater]
                .iter()
                .all(|&it| !self.may(compared(&element[axis], it, &cube[coordinate])))
        };
        if is(0, 0) && is(1, 1) {
            return self.keeps_order(place, Some(from.array)).then_some(None);
        }
        // The rows of the pivots run beside their columns, and so may not read those.
        let is_below = || {
            !self.may(compared(&cube[1], Greater, &cube[0]))
                && !self.may(compared(&cube[1], Less, &cube[2]))
        };
        let (axis, along) = match (is(0, 2), is(1, 2)) {
            (true, true) => (1, 2),
            (true, false) if is(1, 1) => (0, 1),
            (false, true) if is(0, 0) => (1, 0),
            (false, true) if is(0, 1) && is_below() => (1, 1),
            _ => return None,
        };
        let comes = |step, order| {
            self.writers(Some(from.array)).any(|it| self.may_come(it, &element, step, order, place))
        };
        let is_new = comes(Equal, Less);
        let is_mixed =
            comes(Less, Greater) || comes(Greater, Less) || is_new && comes(Equal, Greater);
        (!is_mixed).then_some(Some((Line { array: from.array, axis, is_new }, along)))
    }

    fn may(&self, more: Vec<Index>) -> bool {
        !self.facts.excludes(&[self.known.clone(), more].concat())
    }

    fn writers(&self, array: Option<ArrayId>) -> impl Iterator<Item = &Piece> {
        let writes = move |piece: &&Piece| {
            array.is_none_or(|it| Effects::without_variables(&piece.code).writes.contains(&it))
        };
        self.nest.pieces.iter().filter(writes)
    }

    /// Whether what stands at `place` finds its own element changed by just the earlier steps, and by
    /// the earlier pieces of this one.
    fn keeps_order(&self, place: Place, array: Option<ArrayId>) -> bool {
        let own = &[0, 1].map(|axis| self.nest.cube[axis].into());
        self.writers(array).all(|other| {
            let comes = |step, order| self.may_come(other, own, step, order, place);
            let written = other.place.number.cmp(&self.piece.place.number);
            !(comes(Less, Greater)
                || comes(Greater, Less)
                || written != Equal && comes(Equal, written.reverse()))
        })
    }

    /// Whether `other` may change `element`, at a step that compares with this one as `step` says, and
    /// in the nest come before (`Less`) or after what stands at `place`.
    fn may_come(
        &self,
        other: &Piece,
        element: &[Index; 2],
        step: Ordering,
        order: Ordering,
        place: Place,
    ) -> bool {
        let cube = self.nest.cube;
        let point =
            [element[0].clone(), element[1].clone(), Var { id: u32::MAX, ..cube[2] }.into()];
        let there = |index: &Index| {
            index.substitute(&|var| Some(point[cube.iter().position(|&it| it == var)?].clone()))
        };
        let mut known = compared(&point[2], step, &cube[2].into());
        known.extend(other.domain.iter().map(there));
        let loops = self.piece.shared_loops(other).min(place.depth);
        for (own, others) in self.piece.counters.iter().zip(&other.counters).take(loops) {
            if self.may([known.clone(), compared(&there(&others.1), order, &own.1)].concat()) {
                return true;
            }
            known.extend(compared(&there(&others.1), Equal, &own.1));
        }
        other.place.number.cmp(&place.number) == order && self.may(known)
    }
}
