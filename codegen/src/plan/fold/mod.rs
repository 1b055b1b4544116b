//! Runs a loop that only accumulates in parts: as chunks in two or three kernels ([`chunks`]), as
//! chunks of a scan in one ([`chain`]), or shared among the threads of one block ([`team`]).

pub mod bins;
pub mod chain;
pub mod chunks;
mod compaction;
mod links;
mod rows;
pub mod team;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashSet;

use crate::analysis::effects::{Effects, access_of, contains, for_each_use};
use crate::analysis::folds::{Definitions, Fold, Folds, Rank, folds, identity};
use crate::edit::{Renaming, Writer};
use crate::prove::dead_code;

/// The body of a scan with nothing but its accumulation, if that can run ahead of the rest.
pub fn totals_only(body: &[Stmt], found: &Folds, program: &mut Program) -> Option<Block> {
    let mut outputs = Effects::of(body, program).writes;
    outputs.retain(|&array| program[array].rank() > 0);
    let mut slicer = Slicer {
        found,
        outputs: outputs.into_iter().collect(),
        written: FxHashSet::default(),
        unsafe_loads: Vec::new(),
    };
    let mut totals = body.to_vec();
    slicer.block(&mut totals, false, program);
    dead_code::block(&mut totals, program);
    let effects = Effects::of(&totals, program);
    let repeats_on_totals = effects.repeats && contains_running_stop(&totals, found);
    (!slicer.unsafe_loads.iter().any(|var| effects.defines.contains(var)) && !repeats_on_totals)
        .then_some(totals)
}

/// Whether a loop that can end early depends on a running value, which a part does not know.
fn contains_running_stop(block: &[Stmt], found: &Folds) -> bool {
    contains(
        block,
        &|kind| matches!(kind, StmtKind::Repeat(repeat) if found.running.contains(&repeat.var)),
    )
}

struct Slicer<'a> {
    found: &'a Folds,
    outputs: FxHashSet<ArrayId>,
    written: FxHashSet<ArrayId>,
    /// Loads that a dropped check guarded, or that read what a dropped store wrote.
    unsafe_loads: Vec<Var>,
}

impl Slicer<'_> {
    fn block(&mut self, block: &mut Block, mut unguarded: bool, program: &Program) {
        block.retain_mut(|stmt| {
            let mut running = false;
            for_each_use(stmt, program, &mut |var| running |= self.found.running.contains(&var));
            if stmt.blocks().next().is_some() {
                self.written.extend(Effects::of_stmt(stmt, program).writes.iter().filter(
                    |array| {
                        self.outputs.contains(array) && !matches!(stmt.kind, StmtKind::If { .. })
                    },
                ));
                stmt.blocks_mut().for_each(|inner| self.block(inner, unguarded, program));
                return !running;
            }
            match (&stmt.kind, access_of(stmt)) {
                (StmtKind::Check(_), _) => {
                    unguarded |= running;
                    return !running;
                }
                (StmtKind::Load { var, from, .. }, _)
                    if program[from.array].rank() > 0
                        && (unguarded || self.written.contains(&from.array)) =>
                {
                    self.unsafe_loads.push(*var);
                }
                (StmtKind::Atomic { old, .. }, _) => self.unsafe_loads.push(*old),
                (_, Some((to, true))) if program[to.array].rank() > 0 => {
                    let dropped = running || unguarded || self.outputs.contains(&to.array);
                    self.written.extend(dropped.then_some(to.array));
                    return !dropped;
                }
                _ => {}
            }
            true
        });
    }
}

/// A loop's body, made ready to run as one part of the loop.
struct Part {
    found: Folds,
    /// For each fold, its scalars. A choice has one more, which holds one more than the number of
    /// the iteration that it took, or 0.
    state: Vec<Vec<ArrayId>>,
    body: Block,
    counter: Var,
}

/// Values for each scalar of each fold.
type State<T> = Vec<Vec<T>>;

impl Part {
    fn of(each: &Loop, wide: bool, program: &mut Program) -> Option<Self> {
        let found = folds(&each.body, program)?;
        let (mut body, mut state) = (each.body.clone(), Vec::new());
        for fold in &found.folds {
            let mut scalars = fold.scalars().to_vec();
            if let Fold::Choose { .. } = fold {
                let ty = if wide { Type::U64 } else { Type::U32 };
                let taken =
                    program.new_array(Array::temporary("taken", ty, Vec::new(), Space::Unplaced));
                note_choices(
                    &mut body,
                    scalars[0],
                    taken,
                    each.var,
                    &Definitions::of(&each.body),
                    program,
                );
                scalars.push(taken);
            }
            state.push(scalars);
        }
        Some(Self { found, state, body, counter: each.var })
    }

    fn map<T>(&self, mut make: impl FnMut(&Fold, usize, ArrayId) -> T) -> State<T> {
        let of_fold = |(fold, scalars): (&Fold, &Vec<ArrayId>)| {
            scalars.iter().enumerate().map(|(at, &scalar)| make(fold, at, scalar)).collect()
        };
        self.found.folds.iter().zip(&self.state).map(of_fold).collect()
    }

    /// The loop's own scalars.
    fn own(&self) -> State<Access> {
        self.map(|_, _, scalar| Access::scalar(scalar))
    }

    /// What each part starts from.
    fn starts(&self, out: &mut Writer<'_>) -> State<Value> {
        self.map(|fold, position, scalar| {
            let ty = out.program[scalar].ty;
            let neutral = match *fold {
                Fold::Combine { op, .. } => identity(op, ty),
                Fold::Choose { rank: Some(_), .. } if position == 0 => None,
                Fold::Choose { .. } => Some(Scalar::zero(ty).into()),
            };
            neutral.unwrap_or_else(|| out.load(Access::scalar(scalar)))
        })
    }

    /// Makes registers that hold `starts`, and the renaming under which the body works on them.
    fn registers(&self, starts: &State<Value>, out: &mut Writer<'_>) -> (State<Access>, Renaming) {
        let (mut renaming, mut starts) = (Renaming::default(), starts.iter().flatten());
        let registers = self.map(|_, _, scalar| {
            let Array { name, ty, .. } = out.program[scalar].clone();
            let register = out.scalar(&name, ty, Space::Unplaced);
            starts.next().into_iter().for_each(|&start| out.store(register.clone(), start));
            renaming.set_array(scalar, register.array);
            register
        });
        (registers, renaming)
    }

    /// Makes an array of `length` for each scalar.
    fn arrays(&self, length: &Index, out: &mut Writer<'_>) -> State<ArrayId> {
        self.map(|_, _, scalar| {
            let Array { name, ty, .. } = out.program[scalar].clone();
            out.alloc(Array::temporary(name, ty, vec![length.clone()], Space::Unplaced))
        })
    }

    /// Accumulates into the loop's own scalars the result of a part that comes after all so far.
    fn append(&self, results: &State<Value>, out: &mut Writer<'_>) {
        for (fold, result) in self.found.folds.iter().zip(results) {
            let old: Vec<_> =
                fold.scalars().iter().map(|&scalar| out.load(Access::scalar(scalar))).collect();
            let new = match *fold {
                Fold::Combine { op, .. } => vec![out.op(old[0].ty(), op, &[old[0], result[0]])],
                Fold::Choose { rank, .. } => {
                    let mut wins = out.non_negative(Index::from(result[old.len()]) - 1);
                    if let Some(rank) = rank {
                        let better = beats(rank, result[0], old[0], out);
                        wins = out.and(wins, better);
                    }
                    select(wins, result, &old, out)
                }
            };
            fold.scalars()
                .iter()
                .zip(new)
                .for_each(|(&scalar, value)| out.store(Access::scalar(scalar), value));
        }
    }

    /// The result of two parts whose iterations may be interleaved.
    fn merge(&self, a: &State<Value>, b: &State<Value>, out: &mut Writer<'_>) -> State<Value> {
        let merge = |(fold, (a, b)): (&Fold, (&Vec<Value>, &Vec<Value>))| match *fold {
            Fold::Combine { op, .. } => vec![out.op(a[0].ty(), op, &[a[0], b[0]])],
            Fold::Choose { rank, .. } => {
                let (first, second) = (a[a.len() - 1], b[b.len() - 1]);
                let order = if rank.is_some_and(|rank| !rank.or_equal) {
                    [second, first]
                } else {
                    [first, second]
                };
                let mut wins = out.op(Type::Bool, Op::Lt, &order);
                if let Some(rank) = rank {
                    let (ties, better) = (
                        out.op(Type::Bool, Op::Eq, &[a[0], b[0]]),
                        beats(Rank { or_equal: false, ..rank }, b[0], a[0], out),
                    );
                    wins = out.op(Type::Bool, Op::Select, &[ties, wins, better]);
                }
                select(wins, b, a, out)
            }
        };
        self.found.folds.iter().zip(a.iter().zip(b)).map(merge).collect()
    }
}

fn beats(rank: Rank, new: Value, old: Value, out: &mut Writer<'_>) -> Value {
    out.op(
        Type::Bool,
        if rank.or_equal { Op::Le } else { Op::Lt },
        &if rank.least { [new, old] } else { [old, new] },
    )
}

fn select(
    condition: Value,
    then: &[Value],
    otherwise: &[Value],
    out: &mut Writer<'_>,
) -> Vec<Value> {
    then.iter()
        .zip(otherwise)
        .map(|(&a, &b)| out.op(a.ty(), Op::Select, &[condition, a, b]))
        .collect()
}

fn at(arrays: &State<ArrayId>, position: &Index) -> State<Access> {
    let element = |&array| Access { array, index: vec![position.clone()] };
    arrays.iter().map(|arrays| arrays.iter().map(element).collect()).collect()
}

fn load(from: &State<Access>, out: &mut Writer<'_>) -> State<Value> {
    from.iter().map(|from| from.iter().map(|from| out.load(from.clone())).collect()).collect()
}

fn store(to: &State<Access>, values: &State<Value>, out: &mut Writer<'_>) {
    to.iter()
        .flatten()
        .zip(values.iter().flatten())
        .for_each(|(to, &value)| out.store(to.clone(), value));
}

/// Makes `taken` follow each store to `scalar`.
fn note_choices(
    block: &mut Block,
    scalar: ArrayId,
    taken: ArrayId,
    counter: Var,
    definitions: &Definitions<'_>,
    program: &mut Program,
) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut()
            .for_each(|inner| note_choices(inner, scalar, taken, counter, definitions, program));
        if let StmtKind::Store { to, value } = &stmt.kind
            && to.array == scalar
        {
            let (ty, mut out) = (program[taken].ty, Writer::new(program, block, stmt.at));
            let mut number = out.index(ty, Index::from(counter) + 1);
            if let Some((condition, _)) = definitions.choice(*value, scalar) {
                let old = out.load(Access::scalar(taken));
                number = out.op(ty, Op::Select, &[condition, number, old]);
            }
            out.store(Access::scalar(taken), number);
        }
        block.push(stmt);
    }
}
