//! The simulator: runs each thread of a launch on the register machine, and reports what would
//! break a real GPU.

mod boxes;
mod code;
mod copies;
mod memory;
mod races;
mod tensor_cores;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use code::{Body, Effect, Tile};
use copies::{Groups, Signals};
use memory::{Memories, report};
use nestrel_dsl::ir::{AtomicOp, Op, Program, Scalar, ShuffleMode, TileOp, Type};
use nestrel_dsl::{Error, Result};

use crate::backend::{Code, Grid};
use crate::host::{Frame, Loaded, Plan};
use crate::stream::Stream;
use crate::vm::Memory;

const WARP: usize = 32;
/// The most elements that one launch can write to, since each takes up to 48 bytes to watch.
const MAX_WATCHED: usize = 1 << 28;
/// The most bytes of one array.
pub const MAX_BYTES: usize = 1 << 31;

/// The launches of one program.
pub struct Simulation(Vec<Body>);

impl Simulation {
    pub fn new(program: &Program, plan: &Plan) -> Result<Self> {
        let bodies = plan.launches.iter().map(|launch| Body::new(program, plan, launch));
        bodies.collect::<Result<_>>().map(Self)
    }
}

impl Code for Simulation {
    unsafe fn launch(&self, on: &Stream, of: &Loaded, grid: Grid, frame: &mut Frame) -> Result<()> {
        let Loaded { program, plan, .. } = of;
        let (body, launch) = (&self.0[grid.position], &plan.launches[grid.position].launch);
        if let Some(gpu) = on.context.target.gpu() {
            gpu.check_launch(grid.blocks, launch.threads, grid.shared_bytes, 0, launch.args.len())
                .map_err(|error| report(error.to_string()))?;
        }
        let mut registers = body.routine.registers.clone();
        for &(register, from) in &body.inputs {
            registers[register as usize] = frame.registers[from as usize];
        }
        body.maps.iter().try_for_each(|map| boxes::check_map(map, &registers))?;
        let threads = launch.threads as usize;
        let live = if body.cooperates { threads } else { 1 };
        let memories =
            Memories::new(program, plan, body, &registers, grid.shared_bytes, live, frame)?;
        let seats = vec![Thread { registers, ..Thread::default() }; live];
        let mut machine =
            Machine { program, body, memories, seats, signals: Signals::default(), wakings: 0 };
        let resident = on.context.target.gpu().map_or(1, |gpu| gpu.multiprocessors as usize);
        let outcome = match plan.launches[grid.position].is_cooperative {
            true => machine.run_in_step(grid.blocks, threads, resident),
            false => machine.run_grid(grid.blocks, threads, resident),
        };
        machine.memories.finish(frame, outcome)
    }
}

#[derive(Clone, Default)]
struct Thread<'m> {
    registers: Vec<u64>,
    position: usize,
    /// Where it waits for other threads, unless it has ended.
    waits_at: Option<&'m Effect>,
    /// Whether it has come to a stop that it shares with others.
    has_stopped: bool,
    copies: Groups<'m>,
}

struct Machine<'m> {
    program: &'m Program,
    body: &'m Body,
    memories: Memories<'m>,
    /// The live threads: a whole block where they cooperate, and otherwise one at a time.
    seats: Vec<Thread<'m>>,
    signals: Signals<'m>,
    /// How often a thread has got what it waited for from another block.
    wakings: u64,
}

impl<'m> Machine<'m> {
    /// Runs the blocks one after another. One that waits for another is parked, and at most
    /// `resident` are under way at once.
    fn run_grid(&mut self, blocks: u64, threads: usize, resident: usize) -> Result<()> {
        let (mut parked, mut next, mut unmatched) = (VecDeque::new(), 0, None);
        // How many of the parked blocks have been tried since anything happened.
        let mut tried = 0;
        while next < blocks || !parked.is_empty() {
            let (wakings, starts) = (self.wakings, tried >= parked.len());
            if starts && (next == blocks || parked.len() == resident) {
                return Err(report(format!(
                    "{} blocks wait for what none of them writes",
                    parked.len()
                )));
            } else if starts {
                self.start_block(next, threads)?;
                next += 1;
            } else if let Some((memories, seats, signals)) = parked.pop_front() {
                self.memories.resume(memories);
                (self.seats, self.signals) = (seats, signals);
            }
            if !self.run_block(threads)? {
                let signals = std::mem::take(&mut self.signals);
                parked.push_back((self.memories.park()?, self.seats.clone(), signals));
            }
            if self.seats.iter().any(|seat| seat.copies.is_storing()) {
                return Err(report("a block ends while the copy engine reads its memory"));
            }
            match (self.signals.paired, unmatched.take()) {
                (own, None) => unmatched = own,
                (own, other) if own != other => {
                    return Err(report(
                        "the blocks of a pair do not run the same paired operations",
                    ));
                }
                _ => {}
            }
            tried = if starts || self.wakings > wakings { 0 } else { tried + 1 };
        }
        unmatched.map_or(Ok(()), |_| Err(report("a launch of pairs has an odd number of blocks")))
    }

    /// Runs every block to its next barrier of the grid, again and again.
    fn run_in_step(&mut self, blocks: u64, threads: usize, resident: usize) -> Result<()> {
        if blocks > resident as u64 {
            return Err(report(format!(
                "{blocks} blocks wait for each other, but only {resident} run at once"
            )));
        }
        let (mut parked, mut stops) = (VecDeque::new(), Vec::new());
        for turn in 0.. {
            match (turn >= blocks).then(|| parked.pop_front()).flatten() {
                Some((memories, seats)) => {
                    self.memories.resume(memories);
                    self.seats = seats;
                    self.memories.next_phase()?;
                    self.release(0..threads);
                }
                None => self.start_block(turn, threads)?,
            }
            self.run_block(threads)?;
            stops.push(self.seats[0].waits_at.map(std::ptr::from_ref));
            let seats = if turn + 1 < blocks {
                self.seats.clone()
            } else {
                std::mem::take(&mut self.seats)
            };
            parked.push_back((self.memories.park()?, seats));
            if stops.len() as u64 == blocks {
                if stops.iter().any(|stop| *stop != stops[0]) {
                    return Err(report("the blocks do not all reach the same barrier of the grid"));
                } else if stops[0].is_none() {
                    break;
                }
                stops.clear();
                self.memories.forget_accesses();
            }
        }
        Ok(())
    }

    fn start_block(&mut self, block: u64, threads: usize) -> Result<()> {
        self.memories.start_block(block)?;
        self.signals = Signals::default();
        for thread in 0..threads {
            let seat = &mut self.seats[if self.body.cooperates { thread } else { 0 }];
            (seat.position, seat.waits_at, seat.has_stopped, seat.copies) = Default::default();
            seat.registers[self.body.block as usize] = block;
            seat.registers[self.body.thread as usize] = thread as u64;
            if !self.body.cooperates {
                self.advance(thread, 0)?;
            }
        }
        Ok(())
    }

    /// Gives whether the block has ended, and does not wait for another.
    fn run_block(&mut self, threads: usize) -> Result<bool> {
        while self.body.cooperates {
            if !self.run_phase(threads)? {
                return Ok(false);
            }
            self.check_together(0..threads)?;
            if matches!(self.seats[0].waits_at, None | Some(Effect::GridBarrier)) {
                break;
            }
            self.memories.next_phase()?;
            self.release(0..threads);
        }
        Ok(true)
    }

    fn release(&mut self, threads: Range<usize>) {
        self.seats[threads].iter_mut().for_each(|seat| seat.has_stopped = false);
    }

    /// Runs every warp to its next barrier, or to its end, unless one waits for another block.
    /// Those that wait for signals take turns.
    fn run_phase(&mut self, threads: usize) -> Result<bool> {
        let mut running: Vec<_> = (0..threads).step_by(WARP).collect();
        while let Some(&oldest) = running.first() {
            let mut stuck = true;
            for first in std::mem::take(&mut running) {
                let warp = first..threads.min(first + WARP);
                if let Some(tile) = self.awaited(first) {
                    self.memories.switch_to(first, first);
                    if !self.signals.passes(
                        tile,
                        &self.seats[first].registers,
                        &mut self.memories,
                    )? {
                        running.push(first);
                        continue;
                    }
                    self.release(warp.clone());
                }
                if !self.run_warp(warp)? {
                    return Ok(false);
                }
                stuck = false;
                running.extend(self.awaited(first).map(|_| first));
            }
            if let Some(tile) = self.awaited(oldest).filter(|_| stuck) {
                let message = format!("thread {oldest} waits for a signal that never comes");
                return Err(report(message).at(&self.program[tile.site]));
            }
        }
        Ok(true)
    }

    fn awaited(&self, thread: usize) -> Option<&'m Tile> {
        match self.seats[thread].waits_at? {
            Effect::Tile(tile @ Tile { op: TileOp::AwaitSignal, .. }) => Some(tile),
            _ => None,
        }
    }

    /// Runs a warp to its next barrier or signal, or to its end, unless it waits for another block.
    fn run_warp(&mut self, warp: Range<usize>) -> Result<bool> {
        loop {
            for thread in warp.clone() {
                if !self.seats[thread].has_stopped && !self.advance(thread, thread)? {
                    return Ok(false);
                }
                self.seats[thread].has_stopped = true;
            }
            self.check_together(warp.clone())?;
            let lanes = &mut self.seats[warp.clone()];
            if let Some(Effect::Tile(tile)) = lanes[0].waits_at
                && tile.op != TileOp::AwaitSignal
                && lanes.len() == WARP
            {
                self.run_together(tile, warp.start)?;
                self.release(warp.clone());
                continue;
            }
            let Some(&Effect::Shuffle { to, mode, ty, from, ref lane, site }) = lanes[0].waits_at
            else {
                return Ok(true);
            };
            if lanes.len() < WARP {
                let message = format!("a shuffle in a warp of only {} threads", lanes.len());
                return Err(report(message).at(&self.program[site]));
            }
            let bit = |own: usize| u64::from(lanes[own].registers[from as usize] != 0) << own;
            let bits = |own: usize| lanes[own].registers[from as usize];
            let numbers = (0..WARP).map(|own| Scalar { ty, bits: bits(own) }.as_int());
            let total = match mode {
                ShuffleMode::Ballot => Some((0..WARP).map(bit).sum::<u64>().into()),
                ShuffleMode::Least => numbers.min(),
                ShuffleMode::Most => numbers.max(),
                ShuffleMode::Sum => Some(numbers.sum()),
                _ => None,
            };
            for own in 0..WARP {
                let operand = lane.eval(&lanes[own].registers);
                let source = match mode {
                    _ if let Some(total) = total => {
                        lanes[own].registers[to as usize] = Scalar::int(ty, total).bits;
                        continue;
                    }
                    ShuffleMode::Xor => own as i128 ^ operand,
                    ShuffleMode::Up => (own as i128).wrapping_sub(operand),
                    ShuffleMode::Down => (own as i128).wrapping_add(operand),
                    _ => operand,
                };
                let source =
                    if (0..WARP as i128).contains(&source) { source as usize } else { own };
                lanes[own].registers[to as usize] = lanes[source].registers[from as usize];
            }
            self.release(warp.clone());
        }
    }

    /// Runs an operation of the whole warp whose first thread is `first`.
    fn run_together(&mut self, tile: &'m Tile, first: usize) -> Result<()> {
        let (lanes, on) = (&mut self.seats[first..first + WARP], &mut self.memories);
        on.switch_to(first, first);
        match tile.op {
            TileOp::MeetWarp => on.meet_warp(),
            TileOp::Elect => {
                (0..).zip(lanes).for_each(|(at, lane)| {
                    lane.registers[tile.results[0] as usize] = u64::from(at == 0)
                });
                Ok(())
            }
            TileOp::MeetPair => {
                self.signals.paired.get_or_insert(0);
                Ok(())
            }
            TileOp::StoreBox { map } => {
                let Thread { registers, copies, .. } = &mut lanes[0];
                on.meet_warp()?;
                copies.store_box(tile, &self.body.maps[map as usize], registers, on)
            }
            TileOp::AwaitStores { pending } => {
                on.meet_warp()?;
                lanes[0].copies.await_stores(pending, on)?;
                on.meet_warp()
            }
            _ => tensor_cores::run(tile, first, lanes, on),
        }
    }

    fn check_together(&self, mut threads: Range<usize>) -> Result<()> {
        let first = threads.start;
        let stop = |thread: usize| self.seats[thread].waits_at.map(std::ptr::from_ref);
        match threads.find(|&other| stop(other) != stop(first)) {
            Some(other) => Err(self.divergence(first, other)),
            None => Ok(()),
        }
    }

    #[cold]
    fn divergence(&self, first: usize, second: usize) -> Error {
        let stops = [first, second].map(|thread| match self.seats[thread].waits_at {
            Some(&Effect::Barrier(site)) => Some(("barrier", &self.program[site])),
            Some(&Effect::Shuffle { site, .. }) => Some(("shuffle", &self.program[site])),
            Some(Effect::Tile(tile)) => Some(("tile operation", &self.program[tile.site])),
            _ => None,
        });
        let [one, other] = stops.map(|stop| match stop {
            Some((what, site)) => format!("waits at the {what} at {site}"),
            None => "has ended".into(),
        });
        let block = self.memories.clock.block;
        let error = report(format!(
            "threads diverge in block {block}: thread {first} {one}, but thread {second} {other}"
        ));
        stops.into_iter().flatten().fold(error, |error, (_, site)| error.at(site))
    }

    /// Runs one thread until it needs the others, and gives whether they are those of its block.
    fn advance(&mut self, thread: usize, seat: usize) -> Result<bool> {
        let (memories, body) = (&mut self.memories, self.body);
        memories.switch_to(thread, seat);
        let Thread { registers, position, waits_at, copies, .. } = &mut self.seats[seat];
        loop {
            if !matches!(waits_at, Some(Effect::Await { .. })) {
                *waits_at = body.routine.resume(position, registers, memories)?;
            }
            match *waits_at {
                None | Some(Effect::Barrier(_) | Effect::GridBarrier | Effect::Shuffle { .. }) => {
                    return Ok(true);
                }
                Some(Effect::Await { old, from }) => {
                    let (read, zero) = (AtomicOp::Apply(Op::Or), Scalar::zero(Type::U64));
                    let word = memories.atomic(from, from.offset.eval(registers), read, zero)?;
                    if word == 0 && !memories.has_faulted() {
                        return Ok(false);
                    }
                    (registers[*old as usize], *waits_at) = (word, None);
                    self.wakings += 1;
                }
                Some(Effect::Tile(tile)) => match tile.op {
                    TileOp::StartCopy { .. }
                    | TileOp::CommitCopies
                    | TileOp::AwaitCopies { .. } => copies.run(tile, registers, memories)?,
                    TileOp::InitSignal { .. }
                    | TileOp::Arrive { .. }
                    | TileOp::ArriveAfterCopies
                    | TileOp::ArriveInPair
                    | TileOp::CopyBox { .. }
                    | TileOp::CopyBoxToPair { .. } => {
                        self.signals.run(tile, &body.maps, registers, copies, memories)?
                    }
                    TileOp::Publish => {}
                    _ => return Ok(true),
                },
                Some(Effect::Alloc { slot, shape, site }) => {
                    (memories.allocate(*slot, shape, registers))
                        .map_err(|error| error.at(&self.program[*site]))?;
                }
                Some(Effect::LoadVector { to, mask, .. }) if registers[*mask as usize] == 0 => {
                    to.iter().for_each(|&register| registers[register as usize] = 0);
                }
                Some(Effect::LoadVector { to, from, .. }) => {
                    let first = from.offset.eval(registers);
                    memories.check_alignment(from, first, to.len())?;
                    for (lane, &register) in (0..).zip(to) {
                        registers[register as usize] =
                            memories.load(from, first.wrapping_add(lane))?;
                    }
                }
                Some(Effect::StoreVector { to, from }) => {
                    let first = to.offset.eval(registers);
                    memories.check_alignment(to, first, from.len())?;
                    for (lane, &register) in (0..).zip(from) {
                        memories.store(
                            to,
                            first.wrapping_add(lane),
                            registers[register as usize],
                        )?;
                    }
                }
                Some(&Effect::Atomic { old, op, ref to, value, expected, ty }) => {
                    let scalar = |register| Scalar { ty, bits: registers[register as usize] };
                    let op = expected.map_or(op, |it| AtomicOp::CompareExchange(scalar(it).into()));
                    let value = scalar(value);
                    registers[old as usize] =
                        memories.atomic(to, to.offset.eval(registers), op, value)?;
                }
            }
        }
    }
}
