//! Follows a few neighbouring threads through code, for one iteration of each loop, and counts what
//! a warp would do. Integers have their true values, so addresses do too. Data are made up.

mod memory;
mod tally;

use std::sync::Arc;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

pub use self::tally::Tally;
use crate::analysis::effects::{contains, for_each_use};
use crate::analysis::facts::{Facts, inspect};
use crate::analysis::layout::offset;
use crate::analysis::work::own_cost;
use crate::machine::{
    BANK_BYTES, BARRIER, CACHE_LATENCY, GRID_BARRIER, LINE_BYTES, MEMORY_LATENCY, Machine,
    SECTOR_BYTES, STEP, WARP,
};

pub const LANES: usize = 8;
/// How many times as many threads a warp has.
const SCALE: f64 = WARP as f64 / LANES as f64;
/// How often a loop is taken to run where nothing hints at it.
const UNKNOWN_TRIPS: f64 = 12.0;
/// The iterations of a simple loop whose loads are under way at once.
const OVERLAP: f64 = 4.0;
/// The cycles of the first cache that an atomic takes beyond a store.
const ATOMIC_LINES: f64 = 4.0;
/// What the first cache holds.
const NEAR_BYTES: f64 = 128.0 * 1024.0;

/// A thread's array of more bytes lies in memory.
const REGISTER_BYTES: f64 = 768.0;

/// A value in each thread.
#[derive(Clone, Copy, Default)]
struct Cell {
    lanes: [i64; LANES],
    is_data: bool,
    /// The cycle at which it is there, if nothing waits but for its operands.
    ready: f64,
}

/// Which threads run, and in how many copies.
#[derive(Clone, Copy)]
struct Place {
    active: [bool; LANES],
    /// The warps and iterations that this one stands for.
    weight: f64,
    is_spread: bool,
}

pub struct Sampler<'a> {
    program: &'a Program,
    machine: &'a Machine,
    /// The most iterations of each loop.
    limits: FxHashMap<Var, f64>,
    values: Vec<Cell>,
    registers: FxHashMap<ArrayId, Cell>,
    /// Where in each loop to look, from 0 to 1.
    fraction: f64,
    /// The cycle before which nothing can start, and that at which all so far has ended.
    floor: f64,
    end: f64,
}

fn distinct(values: impl Iterator<Item = i64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values.len() as f64
}

pub fn is_seldom(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::For(each) if each.hints.seldom)
}

fn scramble(seed: i64) -> i64 {
    ((seed as u64 ^ 0x5555).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as i64
}

impl<'a> Sampler<'a> {
    /// `sizes` has the values of the program's integers that are known.
    pub fn new(
        program: &'a Program,
        machine: &'a Machine,
        sizes: &[Option<i128>],
        facts: &mut Facts,
    ) -> Self {
        let (limits, values, registers) = Default::default();
        let mut new = Self {
            program,
            machine,
            limits,
            values,
            registers,
            fraction: 0.5,
            floor: 0.0,
            end: 0.0,
        };
        for (position, (_, var)) in program.signature.integers().enumerate() {
            let known = sizes.get(position).copied().flatten();
            new.set(var, known.unwrap_or_else(|| facts.estimate(&var.into()) as i128));
        }
        for array in &program.arrays {
            for (axis, &stride) in array.strides.iter().enumerate() {
                new.set(
                    stride,
                    array.shape[axis + 1..]
                        .iter()
                        .map(|it| new.number(it))
                        .fold(1, i128::saturating_mul),
                );
            }
        }
        inspect(&program.body, facts, &mut |stmt, facts| {
            if let StmtKind::For(Loop { var, count, .. })
            | StmtKind::Repeat(Repeat { var, limit: count, .. }) = &stmt.kind
            {
                new.limits.insert(*var, facts.range(count).max.max(0) as f64);
            }
        });
        new
    }

    pub fn set(&mut self, var: Var, value: i128) {
        self.define(var, Cell { lanes: [value as i64; LANES], ..Cell::default() });
    }

    /// Makes the threads those from `first` on.
    pub fn set_threads(&mut self, var: Var, first: i64) {
        self.define(
            var,
            Cell { lanes: std::array::from_fn(|lane| first + lane as i64), ..Cell::default() },
        );
    }

    pub fn number(&self, index: &Index) -> i128 {
        self.index(index).lanes[0].into()
    }

    pub fn is_data(&self, index: &Index) -> bool {
        self.index(index).is_data
    }

    pub fn truth(&self, condition: Value) -> Option<bool> {
        Some(self.value(condition)).filter(|it| !it.is_data).map(|it| it.lanes[0] != 0)
    }

    pub fn bytes(&self, array: ArrayId) -> f64 {
        let array = &self.program[array];
        array.shape.iter().map(|it| self.number(it).max(0) as f64).product::<f64>()
            * array.ty.bytes() as f64
    }

    /// What one of `warps` does in `block`, with its first `threads`, and the cycles that it would take
    /// by itself. `fraction` picks the iterations.
    pub fn run(
        &mut self,
        block: &[Stmt],
        threads: usize,
        warps: f64,
        fraction: f64,
    ) -> (Tally, f64) {
        (self.fraction, self.floor, self.end) = (fraction, 0.0, 0.0);
        let place = Place {
            active: std::array::from_fn(|lane| lane < threads),
            weight: warps,
            is_spread: false,
        };
        let tally = self.block(block, place);
        let cycles = self.end.max(tally.operations);
        (tally, cycles)
    }

    fn define(&mut self, var: Var, cell: Cell) {
        self.values.resize(
            self.values.len().max(var.id as usize + 1),
            Cell { is_data: true, ..Cell::default() },
        );
        self.values[var.id as usize] = cell;
    }

    fn value(&self, value: Value) -> Cell {
        match value {
            Value::Const(it) if it.ty.is_float() => Cell::default(),
            Value::Const(it) => Cell { lanes: [it.as_int() as i64; LANES], ..Cell::default() },
            Value::Var(var) => self
                .values
                .get(var.id as usize)
                .copied()
                .unwrap_or(Cell { is_data: true, ..Cell::default() }),
        }
    }

    fn index(&self, index: &Index) -> Cell {
        let (mut is_data, mut is_uniform) = (false, true);
        index.for_each_var(&mut |var| {
            let cell = self.value(var.into());
            is_data |= cell.is_data;
            is_uniform &= cell.lanes == [cell.lanes[0]; LANES];
        });
        let at = |lane: usize| {
            index
                .eval(&|var| self.values.get(var.id as usize).map_or(0, |it| it.lanes[lane].into()))
                as i64
        };
        let lanes = if is_uniform { [at(0); LANES] } else { std::array::from_fn(at) };
        Cell { lanes, is_data, ready: 0.0 }
    }

    fn rvalue(&self, value: &Rvalue, ty: Type) -> Cell {
        let test = |cell: Cell, holds: fn(i64) -> bool| Cell {
            lanes: cell.lanes.map(|it| holds(it).into()),
            ..cell
        };
        match value {
            Rvalue::Index(index) => self.index(index),
            Rvalue::NonNegative(index) => test(self.index(index), |it| it >= 0),
            Rvalue::IsZero(index) => test(self.index(index), |it| it == 0),
            Rvalue::Op(op, operands) => {
                let cells: Vec<_> = operands.iter().map(|&it| self.value(it)).collect();
                let is_float = ty.is_float() || operands.iter().any(|it| it.ty().is_float());
                let lanes = std::array::from_fn(|lane| match is_float {
                    true => scramble(cells.iter().fold(0, |all, it| all ^ it.lanes[lane])),
                    false => {
                        let scalar = |at: usize| {
                            operands.get(at).map_or(Scalar::FALSE, |it| {
                                Scalar::int(it.ty(), cells[at].lanes[lane].into())
                            })
                        };
                        op.eval(&[0, 1, 2].map(scalar)[..operands.len()], ty).as_int() as i64
                    }
                });
                Cell { lanes, is_data: is_float || cells.iter().any(|it| it.is_data), ready: 0.0 }
            }
        }
    }

    fn block(&mut self, block: &[Stmt], place: Place) -> Tally {
        let mut tally = Tally::default();
        for stmt in block {
            let mut start = self.floor;
            for_each_use(stmt, self.program, &mut |var| {
                start = start.max(self.value(var.into()).ready)
            });
            let (mut cost, mut cell) =
                (own_cost(stmt, self.program), Cell { is_data: true, ..Cell::default() });
            let mut access = |at, count, mask, writes| {
                self.access(at, count, mask, writes, stmt.at, place, &mut tally)
            };
            match &stmt.kind {
                StmtKind::Load { from, mask, .. } => cell = access(from, 1, *mask, false),
                StmtKind::LoadVector { vars, from, mask } => {
                    cell = access(from, vars.len(), *mask, false)
                }
                StmtKind::Store { to, value } => {
                    access(to, 1, Value::TRUE, true);
                    self.registers.extend(to.index.is_empty().then(|| {
                        (to.array, Cell { is_data: true, ready: start, ..self.value(*value) })
                    }));
                }
                StmtKind::StoreVector { to, values } => {
                    _ = access(to, values.len(), Value::TRUE, true)
                }
                StmtKind::Atomic { to, .. } => {
                    cell = access(to, 1, Value::TRUE, true);
                    tally.lines += ATOMIC_LINES;
                }
                StmtKind::Let { var, value } => {
                    cell = Cell { ready: STEP * cost, ..self.rvalue(value, var.ty) };
                    cost *= match value {
                        // Additions go with multiplications, and indices with addresses.
                        Rvalue::Op(Op::Add | Op::Sub | Op::Mul, _) if var.ty.is_float() => 0.6,
                        Rvalue::Op(Op::Cast | Op::Bitcast, _) | Rvalue::Index(_) => 0.5,
                        Rvalue::Op(_, _) if !var.ty.is_float() => 1.5,
                        _ => 1.0,
                    } * self.machine.lanes
                        / self.machine.lanes_for(var.ty);
                    tally.arithmetic +=
                        if cell.is_data { cost.min(own_cost(stmt, self.program)) } else { 0.0 };
                }
                StmtKind::Fold(_) => tally.arithmetic += cost,
                StmtKind::Shuffle { .. } => {
                    (cell.ready, tally.lines) = (4.0 * STEP, tally.lines + 1.0)
                }
                StmtKind::GridBarrier(_) => self.floor = self.end + GRID_BARRIER,
                StmtKind::Barrier => self.floor = self.end + BARRIER / 2.0,
                StmtKind::Tile(tile) => self.tile(tile, stmt.at, place, &mut tally),
                StmtKind::If { condition, then, otherwise } => {
                    let condition = self.value(*condition);
                    self.floor = start;
                    for (code, truth) in [(then, true), (otherwise, false)] {
                        let takes = |lane: usize| {
                            place.active[lane]
                                && (condition.is_data || (condition.lanes[lane] != 0) == truth)
                        };
                        let (active, is_shared) = (
                            std::array::from_fn(takes),
                            condition.is_data && !otherwise.iter().all(is_seldom),
                        );
                        if active.contains(&true) {
                            tally.add(
                                &self.block(code, Place { active, ..place }),
                                if is_shared { 0.5 } else { 1.0 },
                            );
                        }
                    }
                }
                _ if is_seldom(stmt) => {}
                StmtKind::For(_) | StmtKind::Repeat(_) => self.repeat(stmt, place, &mut tally),
                _ => {}
            }
            tally.operations += cost;
            tally.spread += if place.is_spread { cost } else { 0.0 };
            cell.ready += start;
            self.end = self.end.max(self.floor);
            if stmt.blocks().next().is_none() {
                self.end = self.end.max(start);
                stmt.parts(|part| {
                    if let Part::Defines(&var) = part {
                        self.define(var, cell);
                    }
                });
            }
        }
        tally
    }

    fn repeat(&mut self, stmt: &Stmt, place: Place, tally: &mut Tally) {
        let (var, count, body, name, is_parallel) = match &stmt.kind {
            StmtKind::For(each) => (
                each.var,
                &each.count,
                &each.body,
                each.name.clone(),
                each.mapping != Mapping::Serial,
            ),
            StmtKind::Repeat(repeat) => {
                (repeat.var, &repeat.limit, &repeat.body, Arc::default(), false)
            }
            _ => return,
        };
        // A length between two loaded values comes to nothing where all data are alike.
        let guess = count.eval(&|var| match self.value(var.into()) {
            Cell { is_data: true, .. } => UNKNOWN_TRIPS as i128,
            known => known.lanes[0].into(),
        }) as f64;
        let is_between = !(1.0..=UNKNOWN_TRIPS).contains(&guess);
        let (count, limit) =
            (self.index(count), self.limits.get(&var).copied().unwrap_or(f64::MAX));
        let most = (0..LANES)
            .filter(|&lane| place.active[lane])
            .map(|lane| count.lanes[lane])
            .max()
            .unwrap_or(0);
        let is_open = count.is_data || most >= i32::MAX.into() && name.is_empty();
        let mut trips = match is_open {
            true if is_between => UNKNOWN_TRIPS.min(limit),
            true => guess.min(limit),
            false if name.is_empty() && most > 0 => (most as f64 / 2.0).max(1.0),
            false => most as f64,
        };
        if trips < 1.0 {
            return;
        }
        // Each loop takes another part of the fraction, so that nested ones do not move in step.
        let (fraction, start) = (self.fraction, self.end);
        let iteration = (fraction * trips) as i64;
        self.set(var, iteration.into());
        (self.fraction, self.floor) = ((fraction * 3.0 + 0.37).fract(), start);
        let active = std::array::from_fn(|lane| {
            place.active[lane] && (is_open || iteration < count.lanes[lane])
        });
        let once = self.block(
            body,
            Place {
                active,
                weight: place.weight * trips,
                is_spread: place.is_spread || is_parallel && trips > 1.0,
            },
        );
        self.fraction = fraction;

        let waits = contains(body, &|kind| {
            matches!(
                kind,
                StmtKind::Barrier
                    | StmtKind::Atomic { .. }
                    | StmtKind::Repeat(_)
                    | StmtKind::For(_)
            )
        });
        let polls =
            name.is_empty() && body.iter().any(|stmt| matches!(stmt.kind, StmtKind::Atomic { .. }));
        if polls {
            trips = trips.min(2.0);
        } else if count.is_data && is_between {
            // Loops from one loaded value to another mostly share out an array, and pass over it once.
            let passes = once
                .traffic
                .iter()
                .map(|(&array, bytes)| (self.bytes(array), bytes[0].max(bytes[1])));
            let largest = passes.filter(|it| it.1 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
            trips = largest
                .map_or(trips, |(size, bytes)| (size / bytes / place.weight).max(1.0))
                .min(limit);
        }
        let overlap = if waits || name.is_empty() { 1.0 } else { OVERLAP.min(trips) };
        self.end = start + trips * ((self.end - start) / overlap).max(2.0 * once.operations);
        self.floor = self.end;
        tally.add(&once, trips);
        tally.operations += trips / overlap;
        tally.spread +=
            if place.is_spread || is_parallel && trips > 1.0 { trips / overlap } else { 0.0 };
        if !is_parallel {
            tally.note_loop(stmt.at, &name, trips, trips);
        }
    }
}
