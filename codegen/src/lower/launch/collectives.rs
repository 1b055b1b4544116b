//! What the threads of a block do together: combining a value from each, and keeping an array in
//! their registers when each touches only its own elements.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::band::is_threads;
use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, access_of, access_of_mut};
use crate::analysis::layout::{element_at, offset};
use crate::edit::{Renaming, Writer};
use crate::machine::WARP;

const LANES: i128 = WARP as i128;

pub fn is_collective(kind: &StmtKind) -> bool {
    matches!(kind, StmtKind::For(Loop { mapping: Mapping::Combined | Mapping::Scanned, .. }))
}

/// Makes private each array of the block of which thread `t` touches only `t * run..(t + 1) * run`
/// in every stretch of `threads * run` elements.
pub fn distribute_arrays(body: &mut Block, threads: i128, program: &mut Program) {
    let mut runs = FxHashMap::default();
    survey(body, None, threads, program, &mut runs);
    let mut lengths = FxHashMap::<ArrayId, i128>::default();
    walk_mut(body, &mut |stmt| {
        if let Some(access) = access_of_mut(stmt)
            && let Some(&Owner::Each(run)) = runs.get(&access.array)
        {
            let start = offset(access, program).constant_part();
            let own = start / (run * threads) * run + start % (run * threads);
            *access = element_at(access.array, own.into(), program);
            lengths
                .entry(access.array)
                .and_modify(|length| *length = (own + 1).max(*length))
                .or_insert(own + 1);
        }
    });
    for (array, length) in lengths {
        program[array].shape.fill(Index::ONE);
        program[array].shape.last_mut().into_iter().for_each(|extent| *extent = length.into());
        program[array].space = Space::Private;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Untouched,
    /// Each thread has runs of this many elements.
    Each(i128),
    All,
}

/// `thread` is the counter of the enclosing loop with one iteration for each thread, if any.
fn survey(
    block: &[Stmt],
    thread: Option<Option<Var>>,
    threads: i128,
    program: &Program,
    owners: &mut FxHashMap<ArrayId, Owner>,
) {
    for stmt in block {
        match &stmt.kind {
            StmtKind::Alloc(array)
                if thread.is_none()
                    && program[*array].rank() > 0
                    && program[*array].space == Space::Unplaced =>
            {
                owners.insert(*array, Owner::Untouched);
            }
            StmtKind::For(each) if is_threads(&stmt.kind) || is_collective(&stmt.kind) => {
                let alone =
                    thread.is_none() && !matches!(&each.body[..], [only] if is_threads(&only.kind));
                survey(
                    &each.body,
                    Some((alone && each.count == threads.into()).then_some(each.var)),
                    threads,
                    program,
                    owners,
                );
            }
            _ => stmt.blocks().for_each(|inner| survey(inner, thread, threads, program, owners)),
        }
        if let Some((access, _)) = access_of(stmt)
            && let Some(owner) = owners.get_mut(&access.array)
        {
            let run = thread.flatten().and_then(|thread| {
                let (run, start) = offset(access, program).linear_in(thread)?;
                let (run, start) =
                    (run.as_constant().filter(|run| (1..=64).contains(run))?, start.as_constant()?);
                (start >= 0 && start % (run * threads) < run && start / threads < 256)
                    .then_some(Owner::Each(run))
            });
            *owner = run
                .filter(|&run| *owner == Owner::Untouched || *owner == run)
                .unwrap_or(Owner::All);
        }
    }
}

/// The first whose warps fold integers in one instruction.
const FOLDING_ARCH: u32 = 80;

/// Replaces each `Combined` and `Scanned` loop with shuffles, and shared memory between warps.
pub fn expand(block: &mut Block, thread: Var, arch: u32, program: &mut Program) {
    for mut stmt in std::mem::take(block) {
        match &stmt.kind {
            StmtKind::For(each) if is_collective(&stmt.kind) => {
                Collective::of(each, thread, program)
                    .write(arch, &mut Writer::new(program, block, stmt.at))
            }
            _ => {
                stmt.blocks_mut().for_each(|inner| expand(inner, thread, arch, program));
                block.push(stmt);
            }
        }
    }
}

/// The parts of such a loop. Its totals, its inputs and its outputs were made in the same order.
struct Collective<'a> {
    each: &'a Loop,
    thread: Index,
    totals: Vec<ArrayId>,
    inputs: Vec<Access>,
    /// Where a scan leaves, for each thread, the totals of those before it.
    outputs: Vec<(Access, usize)>,
}

impl<'a> Collective<'a> {
    fn of(each: &'a Loop, thread: Var, program: &Program) -> Self {
        let totals: Vec<_> = Effects::of(&each.body, program)
            .writes
            .into_iter()
            .filter(|&array| program[array].rank() == 0)
            .collect();
        let (mut inputs, mut outputs, mut loaded) = (Vec::new(), Vec::new(), FxHashMap::default());
        for stmt in &each.body {
            match &stmt.kind {
                StmtKind::Load { from, .. } if program[from.array].rank() > 0 => {
                    inputs.push(from.clone())
                }
                StmtKind::Load { var, from, .. } => {
                    _ = loaded.insert(
                        Value::from(*var),
                        totals.iter().position(|&total| total == from.array),
                    )
                }
                StmtKind::Store { to, value } if program[to.array].rank() > 0 => {
                    outputs.extend(loaded[value].map(|total| (to.clone(), total)))
                }
                _ => {}
            }
        }
        Self { each, thread: thread.into(), totals, inputs, outputs }
    }

    /// Runs the loop's body as a function from two values of the totals to one.
    fn combine(&self, a: &[Value], b: &[Value], out: &mut Writer<'_>) -> Vec<Value> {
        let (mut renaming, mut results) = (Renaming::default(), a.to_vec());
        let total = |access: &Access| self.totals.iter().position(|&total| total == access.array);
        for stmt in &self.each.body {
            match &stmt.kind {
                StmtKind::Load { var, from, .. } => {
                    let input =
                        || self.inputs.iter().position(|input| input == from).map(|at| b[at]);
                    if let Some(value) =
                        total(from).map(|at| a[at]).or_else(input).and_then(Value::as_var)
                    {
                        renaming.set(*var, value.into());
                    }
                }
                StmtKind::Store { to, value } => {
                    total(to).into_iter().for_each(|at| results[at] = renaming.value(*value, out))
                }
                _ => renaming.copy(std::slice::from_ref(stmt), out.program, out.block),
            }
        }
        results
    }

    fn combine_if(
        &self,
        condition: Index,
        a: &[Value],
        b: &[Value],
        otherwise: &[Value],
        out: &mut Writer<'_>,
    ) -> Vec<Value> {
        let (condition, both) = (out.non_negative(condition), self.combine(a, b, out));
        both.into_iter()
            .zip(otherwise)
            .map(|(both, &other)| out.op(both.ty(), Op::Select, &[condition, both, other]))
            .collect()
    }

    /// Gives every thread the combination over its group of `width` lanes.
    fn butterfly(&self, mut values: Vec<Value>, width: i128, out: &mut Writer<'_>) -> Vec<Value> {
        for step in (0..width.ilog2()).rev() {
            let others = shuffle(&values, ShuffleMode::Xor, 1 << step, out);
            values = self.combine(&values, &others, out);
        }
        values
    }

    /// Has the last lane of each warp leave its values where all warps can read them.
    fn publish(&self, values: &[Value], warps: i128, out: &mut Writer<'_>) -> Vec<ArrayId> {
        let arrays: Vec<_> = values
            .iter()
            .map(|value| {
                out.alloc(Array::temporary(
                    "warp totals",
                    value.ty(),
                    vec![warps.into()],
                    Space::Shared,
                ))
            })
            .collect();
        out.repeat(&self.each.name, self.each.count.clone(), Mapping::Threads, |out, thread| {
            let is_last = out.non_negative(thread.floor_mod(&LANES.into()) - (LANES - 1));
            let stores = out.nested(|out| {
                for (&array, &value) in arrays.iter().zip(values) {
                    out.store(
                        Access { array, index: vec![thread.floor_div(&LANES.into())] },
                        value,
                    );
                }
            });
            out.guard(is_last, stores);
        });
        arrays
    }

    /// The same for a whole warp, if each total is a fold that one instruction does.
    fn at_once(&self, values: &[Value], out: &mut Writer<'_>) -> Option<Vec<Value>> {
        let others = Vec::from_iter(values.iter().map(|it| out.program.new_var(it.ty()).into()));
        let mut totals = Vec::new();
        let code = out.nested(|out| totals = self.combine(values, &others, out));
        let definitions = Definitions::of(&code);
        let mode = |at: usize| match definitions.rvalue(totals[at])? {
            Rvalue::Op(op, operands)
                if matches!(values[at].ty(), Type::U32 | Type::I32)
                    && operands[..] == [values[at], others[at]] =>
            {
                match op {
                    Op::Min => Some(ShuffleMode::Least),
                    Op::Max => Some(ShuffleMode::Most),
                    Op::Add => Some(ShuffleMode::Sum),
                    _ => None,
                }
            }
            _ => None,
        };
        let modes = (0..values.len()).map(mode).collect::<Option<Vec<_>>>()?;
        Some(
            values.iter().zip(modes).flat_map(|(&it, mode)| shuffle(&[it], mode, 0, out)).collect(),
        )
    }

    fn write(&self, arch: u32, out: &mut Writer<'_>) {
        let warps = self.each.count.as_constant().unwrap_or(LANES) / LANES;
        let read = |arrays: &[ArrayId], warp: &Index, out: &mut Writer<'_>| -> Vec<_> {
            arrays
                .iter()
                .map(|&array| out.load(Access { array, index: vec![warp.clone()] }))
                .collect()
        };
        let mut own: Vec<_> = self.inputs.iter().map(|input| out.load(input.clone())).collect();
        let mut totals: Vec<_> =
            self.totals.iter().map(|&total| out.load(Access::scalar(total))).collect();
        let (lane, warp) =
            (self.thread.floor_mod(&LANES.into()), self.thread.floor_div(&LANES.into()));
        if self.each.mapping == Mapping::Combined {
            own = (arch >= FOLDING_ARCH)
                .then(|| self.at_once(&own, out))
                .flatten()
                .unwrap_or_else(|| self.butterfly(own, LANES, out));
            if warps > 1 {
                let published = self.publish(&own, warps, out);
                own = read(&published, &self.thread.floor_mod(&warps.into()), out);
                own = self.butterfly(own, warps, out);
            }
            totals = self.combine(&totals, &own, out);
        } else {
            for distance in (0..LANES.ilog2()).map(|step| 1 << step) {
                let earlier = shuffle(&own, ShuffleMode::Up, distance, out);
                own = self.combine_if(&lane - distance, &earlier, &own, &own, out);
            }
            let published = (warps > 1).then(|| self.publish(&own, warps, out));
            let mut before = totals.clone();
            for other in 0..warps {
                let sum = match &published {
                    Some(arrays) => read(arrays, &other.into(), out),
                    None => shuffle(&own, ShuffleMode::Lane, LANES - 1, out),
                };
                before = self.combine_if(&warp - other - 1, &totals, &sum, &before, out);
                totals = self.combine(&totals, &sum, out);
            }
            let earlier = shuffle(&own, ShuffleMode::Up, 1, out);
            before = self.combine_if(lane - 1, &before, &earlier, &before, out);
            self.outputs
                .iter()
                .for_each(|(output, total)| out.store(output.clone(), before[*total]));
        }
        self.totals
            .iter()
            .zip(totals)
            .for_each(|(&total, value)| out.store(Access::scalar(total), value));
    }
}

fn shuffle(values: &[Value], mode: ShuffleMode, lane: i128, out: &mut Writer<'_>) -> Vec<Value> {
    let shuffle = |&value: &Value| {
        let var = out.program.new_var(value.ty());
        out.push(StmtKind::Shuffle { var, mode, value, lane: lane.into() });
        var.into()
    };
    values.iter().map(shuffle).collect()
}
