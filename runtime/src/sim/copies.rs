//! Asynchronous copies and signals. A copy spoils its destination as soon as it starts, and lands
//! only when it is waited for, so that a wait which is missing or late reads unwritten memory.
//!
//! The blocks of a pair run one after the other. Each does the other's part of their paired operations,
//! which is right if both run the same ones, and that is checked.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use nestrel_dsl::Result;
use nestrel_dsl::ir::{TileOp, swizzle};
use rustc_hash::{FxHashMap, FxHasher};

use super::boxes;
use super::code::Tile;
use super::memory::{Memories, report};
use super::races::Knowledge;
use super::tensor_cores::round_to_tf32;
use crate::host::MapPlan;
use crate::vm::{Memory, Place};

/// An element on its way, with its place in shared memory.
type Parcel<'m> = (&'m Place, i128, u64);

/// What one thread has started.
#[derive(Clone, Default)]
pub struct Groups<'m> {
    /// The open group is last.
    copies: VecDeque<Vec<Parcel<'m>>>,
    /// What each box held when it was sent.
    stores: VecDeque<Vec<Parcel<'m>>>,
}

#[derive(Default)]
struct Signal<'m> {
    expected: u32,
    arrivals: u32,
    /// The bytes that have been announced, less those that are on their way.
    owed: i64,
    phase: u64,
    parcels: Vec<Parcel<'m>>,
    knowledge: Knowledge,
}

/// The signals of one block.
#[derive(Default)]
pub struct Signals<'m> {
    /// By their slots and offsets.
    all: FxHashMap<(usize, i128), Signal<'m>>,
    /// The sum of a hash of each paired operation, if the block is of a pair.
    pub paired: Option<u64>,
}

impl<'m> Groups<'m> {
    pub fn run(&mut self, tile: &'m Tile, registers: &[u64], on: &mut Memories<'_>) -> Result<()> {
        let groups = &mut self.copies;
        if groups.is_empty() {
            groups.push_back(Vec::new());
        }
        match tile.op {
            TileOp::StartCopy { length } => {
                let (from, to) = (&tile.reads[0], &tile.writes[0]);
                let [source, target] = [from, to].map(|place| place.offset.eval(registers));
                let valid = i128::from(registers[tile.values[0] as usize]);
                on.check_alignment(to, target, length as usize)?;
                on.check_alignment(from, source, length as usize)?;
                for at in 0..length.into() {
                    let bits = if at < valid { on.load(from, source + at)? } else { 0 };
                    on.store(to, target + at, 0)?;
                    on.deliver(to, target + at, None)?;
                    groups
                        .back_mut()
                        .into_iter()
                        .for_each(|open| open.push((to, target + at, bits)));
                }
            }
            TileOp::AwaitCopies { pending } => {
                let due = groups.len().saturating_sub(pending as usize + 1);
                for (to, at, bits) in groups.drain(..due).flatten() {
                    on.store(to, at, bits)?;
                }
            }
            _ => groups.push_back(Vec::new()),
        }
        Ok(())
    }

    pub fn store_box(
        &mut self,
        tile: &'m Tile,
        map: &MapPlan,
        registers: &[u64],
        on: &mut Memories<'_>,
    ) -> Result<()> {
        let (from, to, mut sent) = (&tile.reads[0], &tile.writes[0], Vec::new());
        let start = from.offset.eval(registers);
        for (at, target) in (start..).zip(boxes::elements(tile, map, [from, to], registers, on)?) {
            let at = swizzle(at, map.element);
            let bits = on.load(from, at)?;
            target.map_or(Ok(()), |target| on.store(to, target, bits))?;
            sent.push((from, at, bits));
        }
        self.stores.push_back(sent);
        Ok(())
    }

    pub fn await_stores(&mut self, pending: u32, on: &mut Memories<'_>) -> Result<()> {
        let due = self.stores.len().saturating_sub(pending as usize);
        for (from, at, bits) in self.stores.drain(..due).flatten() {
            if on.load(from, at)? != bits {
                return Err(report("a box is changed while the copy engine reads it"));
            }
        }
        Ok(())
    }

    pub fn is_storing(&self) -> bool {
        !self.stores.is_empty()
    }
}

impl<'m> Signals<'m> {
    fn find(&mut self, place: &Place, registers: &[u64]) -> Result<&mut Signal<'m>> {
        let key = (place.slot, place.offset.eval(registers));
        self.all.get_mut(&key).ok_or_else(|| report("a signal is used before it is made"))
    }

    /// Runs an operation of one thread that writes a signal.
    pub fn run(
        &mut self,
        tile: &'m Tile,
        maps: &[MapPlan],
        registers: &[u64],
        started: &mut Groups<'m>,
        on: &mut Memories<'_>,
    ) -> Result<()> {
        let place = &tile.writes[tile.writes.len() - 1];
        if matches!(tile.op, TileOp::ArriveInPair | TileOp::CopyBoxToPair { .. }) {
            let mut hasher = FxHasher::default();
            tile.values.iter().for_each(|&value| registers[value as usize].hash(&mut hasher));
            tile.writes
                .iter()
                .for_each(|to| (to.slot, to.offset.eval(registers)).hash(&mut hasher));
            let sum = self.paired.as_mut().ok_or_else(|| report("a pair has not met"))?;
            *sum = sum.wrapping_add(hasher.finish());
        }
        match tile.op {
            TileOp::InitSignal { arrivals: expected } => {
                let key = (place.slot, place.offset.eval(registers));
                self.all.insert(key, Signal { expected, ..Signal::default() });
                Ok(())
            }
            TileOp::CopyBox { map } | TileOp::CopyBoxToPair { map, .. } => {
                self.find(place, registers)?.copy_box(tile, &maps[map as usize], registers, on)
            }
            TileOp::Arrive { bytes } => {
                let bytes =
                    tile.values.first().map_or(bytes, |&value| registers[value as usize] as u32);
                self.find(place, registers)?.arrive(1, bytes, on)
            }
            TileOp::ArriveInPair => self.find(place, registers)?.arrive(2, 0, on),
            _ => {
                let signal = self.find(place, registers)?;
                signal.parcels.extend(started.copies.drain(..).flatten());
                signal.arrive(1, 0, on)
            }
        }
    }

    /// Whether the phase that `tile` waits for has ended.
    pub fn passes(
        &mut self,
        tile: &Tile,
        registers: &[u64],
        on: &mut Memories<'_>,
    ) -> Result<bool> {
        let signal = self.find(&tile.reads[0], registers)?;
        let parity = registers[tile.values[0] as usize];
        if signal.phase % 2 == parity && signal.arrivals == signal.expected && signal.owed == 0 {
            for (to, at, bits) in signal.parcels.drain(..) {
                on.deliver(to, at, Some(bits))?;
            }
            (signal.arrivals, signal.phase) = (0, signal.phase + 1);
        }
        let has_ended = signal.phase % 2 != parity;
        if has_ended {
            on.learn(&signal.knowledge)?;
        }
        Ok(has_ended)
    }
}

impl<'m> Signal<'m> {
    fn arrive(&mut self, arrivals: u32, bytes: u32, on: &Memories<'_>) -> Result<()> {
        on.clock.tell(&mut self.knowledge);
        (self.arrivals, self.owed) = (self.arrivals + arrivals, self.owed + i64::from(bytes));
        if self.arrivals > self.expected {
            return Err(report("a signal gets an arrival for a phase that nothing has waited for"));
        } else if self.arrivals == self.expected && self.owed == 0 && self.parcels.is_empty() {
            (self.arrivals, self.phase) = (0, self.phase + 1);
        }
        Ok(())
    }

    fn copy_box(
        &mut self,
        tile: &'m Tile,
        map: &MapPlan,
        registers: &[u64],
        on: &mut Memories<'_>,
    ) -> Result<()> {
        let (from, to) = (&tile.reads[0], &tile.writes[0]);
        let start = to.offset.eval(registers);
        for (at, source) in (start..).zip(boxes::elements(tile, map, [to, from], registers, on)?) {
            let (at, bits) =
                (swizzle(at, map.element), source.map_or(Ok(0), |it| on.load(from, it))?);
            on.deliver(to, at, None)?;
            self.parcels.push((to, at, if map.rounds { round_to_tf32(bits) } else { bits }));
            self.owed -= map.element.bytes() as i64;
        }
        Ok(())
    }
}
