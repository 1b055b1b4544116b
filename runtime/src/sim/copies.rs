//! Asynchronous copies and signals. A copy spoils its destination as soon as it starts, and lands
//! only when it is waited for, so that a wait which is missing or late reads unwritten memory.

use std::collections::VecDeque;

use nestrel_dsl::Result;
use nestrel_dsl::ir::{LINE, TileOp, swizzle};
use rustc_hash::FxHashMap;

use super::code::Tile;
use super::memory::{Memories, report};
use crate::host::MapPlan;
use crate::vm::{Memory, Place};

/// An element on its way, with its place in the destination.
type Parcel<'m> = (&'m Place, i128, u64);

/// What one thread has started: its open group last.
#[derive(Clone, Default)]
pub struct Groups<'m>(VecDeque<Vec<Parcel<'m>>>);

#[derive(Default)]
struct Signal<'m> {
    expected: u32,
    arrivals: u32,
    announced: u32,
    phase: u64,
    parcels: Vec<Parcel<'m>>,
}

/// The signals of one block, by their slots and offsets.
#[derive(Default)]
pub struct Signals<'m>(FxHashMap<(usize, i128), Signal<'m>>);

impl<'m> Groups<'m> {
    pub fn run(&mut self, tile: &'m Tile, registers: &[u64], on: &mut Memories<'_>) -> Result<()> {
        if self.0.is_empty() {
            self.0.push_back(Vec::new());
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
                    self.0
                        .back_mut()
                        .into_iter()
                        .for_each(|open| open.push((to, target + at, bits)));
                }
            }
            TileOp::AwaitCopies { pending } => {
                let due = self.0.len().saturating_sub(pending as usize + 1);
                for (to, at, bits) in self.0.drain(..due).flatten() {
                    on.store(to, at, bits)?;
                }
            }
            _ => self.0.push_back(Vec::new()),
        }
        Ok(())
    }
}

impl<'m> Signals<'m> {
    fn find(&mut self, place: &Place, registers: &[u64]) -> Result<&mut Signal<'m>> {
        let key = (place.slot, place.offset.eval(registers));
        self.0.get_mut(&key).ok_or_else(|| report("a signal is used before it is made"))
    }

    pub fn init(&mut self, place: &Place, registers: &[u64], expected: u32) {
        let key = (place.slot, place.offset.eval(registers));
        self.0.insert(key, Signal { expected, ..Signal::default() });
    }

    pub fn arrive(&mut self, place: &Place, registers: &[u64], bytes: u32) -> Result<()> {
        let signal = self.find(place, registers)?;
        (signal.arrivals, signal.announced) = (signal.arrivals + 1, signal.announced + bytes);
        if signal.arrivals > signal.expected {
            return Err(report("a signal gets an arrival for a phase that nothing has waited for"));
        } else if signal.arrivals == signal.expected && signal.announced == 0 {
            (signal.arrivals, signal.phase) = (0, signal.phase + 1);
        }
        Ok(())
    }

    pub fn copy_box(
        &mut self,
        tile: &'m Tile,
        map: &MapPlan,
        registers: &[u64],
        on: &mut Memories<'_>,
    ) -> Result<()> {
        let (from, to) = (&tile.reads[0], &tile.writes[0]);
        let (start, first) = (to.offset.eval(registers), map.offset.eval(registers));
        on.check_alignment(to, start, 8 * LINE as usize)?;
        on.check_alignment(from, first, 8)?;
        let axes = map.axes.iter().zip(&tile.values).map(|((extent, stride), &corner)| {
            (extent.eval(registers), stride.eval(registers), registers[corner as usize].into())
        });
        let axes: Vec<(i128, i128, i128)> = axes.collect();
        axes[1..].iter().try_for_each(|&(_, stride, _)| on.check_alignment(from, stride, 8))?;
        let parcels = &mut self.find(&tile.writes[1], registers)?.parcels;
        for at in 0..LINE * i128::from(map.lines) {
            let steps = [at % LINE, at / LINE].into_iter().chain(std::iter::repeat(0));
            let source = axes.iter().zip(steps).try_fold(first, |sum, (axis, step)| {
                let &(extent, stride, corner) = axis;
                (corner + step < extent).then_some(sum + (corner + step) * stride)
            });
            let bits = source.map_or(Ok(0), |source| on.load(from, source))?;
            on.deliver(to, swizzle(start + at), None)?;
            parcels.push((to, swizzle(start + at), bits));
        }
        Ok(())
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
        let complete = signal.arrivals == signal.expected
            && signal.announced as usize == 2 * signal.parcels.len();
        if signal.phase % 2 == parity && complete {
            for (to, at, bits) in signal.parcels.drain(..) {
                on.deliver(to, at, Some(bits))?;
            }
            (signal.arrivals, signal.announced, signal.phase) = (0, 0, signal.phase + 1);
        }
        Ok(signal.phase % 2 != parity)
    }
}

/// Holds a tensor map to the rules by which the driver encodes one.
pub fn check_map(map: &MapPlan, registers: &[u64]) -> Result<()> {
    let extents = map.axes.iter().map(|(extent, _)| extent.eval(registers));
    let strides = map.axes[1..].iter().map(|(_, stride)| 2 * stride.eval(registers));
    let (extents, strides): (Vec<_>, Vec<_>) = (extents.collect(), strides.collect());
    let is_valid = extents.iter().all(|extent| (1..=1 << 32).contains(extent))
        && strides.iter().all(|stride| (1..1 << 40).contains(stride) && stride % 16 == 0)
        && map.offset.eval(registers) % 8 == 0
        && (1..=256).contains(&map.lines);
    let message = format!(
        "the driver refuses a tensor map of the extents {extents:?} and strides of {strides:?} bytes"
    );
    if is_valid { Ok(()) } else { Err(report(message)) }
}
