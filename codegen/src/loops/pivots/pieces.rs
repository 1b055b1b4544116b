//! Reads a nest as pieces, each of which changes one element `[i, j]` at one step `k`.

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::ir::*;

use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::prove::dead_code;

const MAX_PIECES: usize = 12;

pub struct Nest {
    /// `i`, `j` and `k`. The step -1 comes before the first, and reads no other element.
    pub cube: [Var; 3],
    pub pieces: Vec<Piece>,
    /// The arrays that it writes, which all have this shape.
    pub arrays: BTreeSet<ArrayId>,
    pub shape: Vec<Index>,
    /// Those of them that stand for a scalar of each element.
    pub expanded: Vec<ArrayId>,
}

/// A statement's place in the order of the nest: how many loops are around it, and its number.
#[derive(Clone, Copy)]
pub struct Place {
    pub depth: usize,
    pub number: usize,
}

#[derive(Clone)]
pub struct Piece {
    /// With all that it needs from the blocks around it.
    pub code: Block,
    pub element: Vec<Index>,
    /// The loops around it, each with its counter in terms of the cube.
    pub counters: Vec<(Var, Index)>,
    /// What is at least zero at the points of the cube that it has.
    pub domain: Vec<Index>,
    pub place: Place,
    /// The places of the loads that it takes from the blocks around it, unless they stand between stores.
    pub loads: BTreeMap<Var, Option<Place>>,
}

impl Piece {
    pub fn in_cube(&self, index: &Index) -> Index {
        index.substitute(&|var| Some(self.counters.iter().find(|it| it.0 == var)?.1.clone()))
    }

    pub fn shared_loops(&self, other: &Self) -> usize {
        self.counters.iter().zip(&other.counters).take_while(|(a, b)| a.0 == b.0).count()
    }

    /// A subscript of one of `arrays` that is neither of its element's.
    fn own_step(&self, arrays: &BTreeSet<ArrayId>) -> Option<Index> {
        let mut found = None;
        walk(&self.code, &mut |stmt| {
            if let Some((at, _)) = access_of(stmt).filter(|it| arrays.contains(&it.0.array)) {
                let other = at.index.iter().find(|it| !self.element.contains(it));
                found = found.take().or(other.cloned());
            }
        });
        found
    }

    /// Finds the counters from the cube, given that its element and `step` are the cube's point.
    fn solve(&mut self, step: Index, cube: [Var; 3]) {
        let point = self.element.clone().into_iter().chain([step]);
        let mut counts = std::mem::take(&mut self.domain);
        for (index, coordinate) in point.zip(cube) {
            let zero = self.in_cube(&index) - Index::from(coordinate);
            let solved = self.counters.iter().rev().find_map(|&(var, _)| {
                let (slope, rest) = zero.linear_in(var)?;
                let sign = slope.as_constant().filter(|it| it.abs() == 1)?;
                Some((var, rest * -sign))
            });
            match solved {
                Some((var, value)) => {
                    self.counters.iter_mut().for_each(|it| it.1 = it.1.with(var, &value))
                }
                None => self.domain.extend([-&zero, zero]),
            }
        }
        for (&(var, _), count) in self.counters.iter().zip(&mut counts) {
            self.domain.extend([var.into(), &*count - 1 - Index::from(var)]);
        }
        self.domain = self.domain.iter().map(|it| self.in_cube(it)).collect();
    }
}

impl Nest {
    pub fn of(stmt: &Stmt, program: &mut Program) -> Option<Self> {
        let effects = Effects::of_stmt(stmt, program);
        let shape = program[*effects.writes.first()?].shape.clone();
        let is_odd = |kind: &StmtKind| match kind {
            StmtKind::For(each) => each.hints != Hints::default(),
            StmtKind::Alloc(it) => program[*it].rank() > 0 || program[*it].space != Space::Unplaced,
            StmtKind::Let { .. } | StmtKind::If { .. } => false,
            _ => !matches!(kind, StmtKind::Load { .. } | StmtKind::Store { .. }),
        };
        let is_alike =
            shape.len() == 2 && effects.writes.iter().all(|&it| program[it].shape == shape);
        (is_alike && !contains(std::slice::from_ref(stmt), &is_odd)).then_some(())?;

        let (mut code, mut expanded) = (vec![stmt.clone()], Vec::new());
        expand(&mut code, &shape, &mut expanded, program)?;
        let arrays: BTreeSet<_> = effects.writes.iter().chain(&expanded).copied().collect();
        let mut reader = Reader { arrays: &arrays, program, pieces: Vec::new(), number: 0 };
        reader.block(&code, Around::default())?;
        let mut pieces = reader.pieces;
        let own: Vec<_> = pieces.iter().map(|it| it.own_step(&arrays)).collect();
        let is_deep =
            |(piece, step): (&Piece, &Option<Index>)| piece.counters.len() == 3 && step.is_some();
        pieces.iter().zip(&own).any(is_deep).then_some(())?;
        let steps: Vec<_> = (0..pieces.len()).map(|at| step(at, &pieces, &own)).collect();

        let cube = [Type::U64, Type::U64, Type::I64].map(|ty| program.new_var(ty));
        for (piece, step) in pieces.iter_mut().zip(steps) {
            piece.solve(step?, cube);
        }
        let is_unsolved = |index: &Index| index.any_var(&|var| effects.defines.contains(&var));
        (!pieces.iter().flat_map(|it| &it.domain).any(is_unsolved)).then_some(())?;
        Some(Self { cube, pieces, arrays, shape, expanded })
    }
}

/// The step of a piece. One that reads no row or column has that of its nearest neighbour that does:
/// the same inside that one's loop over the steps, the next after it, and -1 before it.
fn step(at: usize, pieces: &[Piece], own: &[Option<Index>]) -> Option<Index> {
    let piece = &pieces[at];
    let nearness = |&other: &usize| {
        (piece.shared_loops(&pieces[other]), other <= at, std::cmp::Reverse(other.abs_diff(at)))
    };
    let nearest = (0..pieces.len()).filter(|&it| own[it].is_some()).max_by_key(nearness)?;
    let (other, step) = (&pieces[nearest], own[nearest].clone()?);
    let mut apart = other.counters.iter().zip(&other.domain).skip(piece.shared_loops(other));
    Some(match apart.find(|it| step.mentions(it.0.0)) {
        None => step,
        Some((&(var, _), count)) if nearest < at => step.with(var, count),
        Some(_) => (-1).into(),
    })
}

/// Gives each scalar that outlasts a loop an element of a new array, at the subscripts of the first
/// store to an array after it.
fn expand(
    block: &mut Block,
    shape: &[Index],
    expanded: &mut Vec<ArrayId>,
    program: &mut Program,
) -> Option<()> {
    while contains(block, &is_loop)
        && let Some(at) = block.iter().position(|it| matches!(it.kind, StmtKind::Alloc(_)))
        && let StmtKind::Alloc(scalar) = block.remove(at).kind
    {
        let mut element = None;
        walk(&block[at..], &mut |stmt| {
            let store = access_of(stmt).filter(|(to, writes)| *writes && to.index.len() == 2);
            element = element.take().or(store.map(|it| it.0.index.clone()));
        });
        let (index, inner) = (element?, Effects::of(&block[at..], program).defines);
        (!index.iter().any(|it| it.any_var(&|var| inner.contains(&var)))).then_some(())?;
        let Array { name, ty, .. } = program[scalar].clone();
        let array = program.new_array(Array::temporary(name, ty, shape.to_vec(), Space::Unplaced));
        walk_mut(block, &mut |stmt| {
            if let Some(access) = access_of_mut(stmt).filter(|it| it.array == scalar) {
                *access = Access { array, index: index.clone() };
            }
        });
        expanded.push(array);
    }
    let mut nested = block.iter_mut().flat_map(Stmt::blocks_mut);
    nested.try_for_each(|inner| expand(inner, shape, expanded, program))
}

/// What the blocks around a statement give it.
#[derive(Clone, Default)]
struct Around {
    loops: Vec<(Var, Index)>,
    /// Values, and branches in which the rest stands, each with whether that is its first.
    before: Vec<(Stmt, bool)>,
    loads: BTreeMap<Var, Option<Place>>,
}

struct Reader<'a> {
    arrays: &'a BTreeSet<ArrayId>,
    program: &'a mut Program,
    pieces: Vec<Piece>,
    number: usize,
}

impl Reader<'_> {
    fn block(&mut self, block: &[Stmt], mut around: Around) -> Option<()> {
        let has_loop = |stmt: &Stmt| contains(std::slice::from_ref(stmt), &is_loop);
        for run in block.chunk_by(|a, b| !has_loop(a) && !has_loop(b)) {
            self.number += 3;
            match &run[0].kind {
                StmtKind::For(each) => {
                    let mut inside = around.clone();
                    inside.loops.push((each.var, each.count.clone()));
                    (inside.loops.len() <= 3).then_some(())?;
                    self.block(&each.body, inside)?;
                }
                StmtKind::If { condition, then, otherwise } if has_loop(&run[0]) => {
                    for (branch, is_first) in [(then, true), (otherwise, false)] {
                        let (mut inside, [then, otherwise]) = (around.clone(), Default::default());
                        let shell = StmtKind::If { condition: *condition, then, otherwise };
                        inside.before.push((shell.at(run[0].at), is_first));
                        self.block(branch, inside)?;
                    }
                }
                _ => self.run(run, &mut around)?,
            }
        }
        Some(())
    }

    /// Statements without a loop, which are a piece if they store.
    fn run(&mut self, run: &[Stmt], around: &mut Around) -> Option<()> {
        let (mut elements, depth) = (Vec::new(), around.loops.len());
        walk(run, &mut |stmt| {
            let store = access_of(stmt).filter(|it| it.1 && self.arrays.contains(&it.0.array));
            elements.extend(store.map(|it| it.0.index.clone()));
        });
        if let Some(element) = elements.pop() {
            (elements.iter().all(|it| *it == element) && self.pieces.len() < MAX_PIECES)
                .then_some(())?;
            let mut code = run.to_vec();
            for (mut stmt, is_first) in around.before.iter().rev().cloned() {
                if let StmtKind::If { then, otherwise, .. } = &mut stmt.kind {
                    *if is_first { then } else { otherwise } = std::mem::take(&mut code);
                }
                code.insert(0, stmt);
            }
            dead_code::block(&mut code, self.program);
            self.pieces.push(Piece {
                code,
                element,
                counters: around.loops.iter().map(|it| (it.0, it.0.into())).collect(),
                domain: around.loops.iter().map(|it| it.1.clone()).collect(),
                place: Place { depth, number: self.number },
                loads: around.loads.clone(),
            });
        }
        let stores = |stmt: &Stmt| !Effects::of_stmt(stmt, self.program).writes.is_empty();
        for (at, stmt) in run.iter().enumerate() {
            if let StmtKind::Load { var, .. } = stmt.kind {
                let number = match (run[..at].iter().any(stores), run[at..].iter().any(stores)) {
                    (false, _) => Some(self.number - 1),
                    (true, is_between) => (!is_between).then_some(self.number + 1),
                };
                around.loads.insert(var, number.map(|number| Place { depth, number }));
            }
            if matches!(stmt.kind, StmtKind::Let { .. } | StmtKind::Load { .. }) {
                around.before.push((stmt.clone(), false));
            }
        }
        Some(())
    }
}
