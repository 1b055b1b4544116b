//! The host interpreter.

use std::sync::Arc;

use nestrel_dsl::ir::{Array, Origin, SiteId, Type};
use nestrel_dsl::{Error, ErrorKind, Result};

use super::memory::HostMemory;
use super::plan::{Binding, Effect};
use super::results::Returned;
use super::{Frame, Loaded, Plan, Results, Slot};
use crate::args::{Arg, Passed, RawArray};
use crate::backend::Grid;
use crate::context::Kind;
use crate::graph::{gate, recording};
use crate::memory::{self, Side, Span, transfer};
use crate::stream::Stream;
use crate::vm::{self, Poly};

/// Runs `loaded` on arguments that have been checked against its signature and assumptions.
pub fn call(
    loaded: &Arc<Loaded>,
    stream: &Arc<Stream>,
    integers: &[i128],
    args: &mut [Arg<'_>],
    frame: &mut Frame,
) -> Result<Results> {
    frame.registers.clone_from(&loaded.plan.routine.registers);
    frame.slots.resize_with(loaded.plan.names.arrays.len(), Slot::default);
    frame.faulted = false;
    let simulated = matches!(stream.context.kind, Kind::Simulator);
    let recorded = args.iter().filter_map(Arg::as_array).any(RawArray::is_recorded);
    let _gate = recorded.then(|| gate::enter(stream.context));
    let mut call = Call {
        loaded,
        stream,
        args,
        frame,
        simulated,
        has_launched: false,
        must_wait: false,
        unchecked: false,
    };
    let outcome = call.enter(integers).and_then(|()| call.run()).and_then(|()| call.results());
    let left = call.leave();
    for array in args.iter().filter_map(Arg::as_array) {
        if array.record.is_some()
            && array.writable
            && matches!(array.owner, crate::args::Owner::Host)
        {
            // SAFETY: it is borrowed mutably, and a call with host arrays has waited.
            unsafe { array.mend() };
        }
    }
    outcome.and_then(|results| left.map(|()| results))
}

struct Call<'c, 'a> {
    loaded: &'c Arc<Loaded>,
    stream: &'c Arc<Stream>,
    args: &'c mut [Arg<'a>],
    frame: &'c mut Frame,
    simulated: bool,
    /// Whether the call has made a launch, and so waited for all earlier work.
    has_launched: bool,
    /// Whether the caller expects the device to be idle when the call returns.
    must_wait: bool,
    /// Whether a recording has put off the reading of a fault record until the end of its replay.
    unchecked: bool,
}

impl<'c, 'a> Call<'c, 'a> {
    fn array(&self, slot: usize) -> &'c Array {
        &self.loaded.program[self.loaded.plan.names.arrays[slot]]
    }

    fn place(&self, site: SiteId) -> impl Fn(Error) -> Error + use<'c> {
        let site = &self.loaded.program[site];
        move |error| error.at(site)
    }

    fn extents(&self, shape: &[Poly]) -> impl Iterator<Item = usize> + Clone {
        shape.iter().map(|extent| extent.count(&self.frame.registers) as usize)
    }

    /// Fills in the parameters, the tables and the results.
    fn enter(&mut self, integers: &[i128]) -> Result<()> {
        let (Loaded { plan, tables, .. }, stream) = (&**self.loaded, self.stream);
        let Frame { registers, slots, .. } = &mut *self.frame;
        for (&register, &value) in plan.sizes.iter().zip(integers) {
            registers[register as usize] = value as u64;
        }
        for (position, (binding, arg)) in plan.params.iter().zip(&*self.args).enumerate() {
            match (binding, &arg.0) {
                (&Binding::Scalar(register), Passed::Scalar(value)) => {
                    registers[register as usize] = value.bits;
                }
                (Binding::Array { slot, writable, touched, strides }, Passed::Array(array)) => {
                    array.acquire(stream, *writable)?;
                    self.must_wait |= array.side() != Side::Device;
                    let slot = &mut slots[*slot];
                    bind(slot, position, array, *touched, stream)?;
                    for &(axis, register) in strides {
                        registers[register as usize] = match slot.resident {
                            Some(_) if !array.span.is_dense() => array.span.strides()[axis] as u64,
                            _ => array.span.to_dense(0).strides()[axis] as u64,
                        };
                    }
                }
                _ => unreachable!("the arguments have been checked"),
            }
        }
        for (&(slot, _), on_device) in plan.tables.iter().zip(tables) {
            let Array { origin: Origin::Table(bytes), ty, .. } = self.array(slot) else { continue };
            let (slot, len) = (&mut self.frame.slots[slot], bytes.len() / ty.bytes());
            (slot.address, slot.len, slot.width) = (bytes.as_ptr() as u64, len, ty.bytes());
            if let Some(table) = on_device {
                table.acquire(stream, false)?;
                slot.resident = Some((table.address(), len));
            }
        }
        for (slot, shape, touched) in &plan.results {
            recording::refuse("return a result, only write to a buffer")?;
            let width = self.array(*slot).ty.bytes();
            let len = memory::count(self.extents(shape), width)?;
            // One that is only downloaded gets its pages later, while the device is at work.
            let make = if *touched { Slot::make_on_host } else { Slot::reserve_on_host };
            make(&mut self.frame.slots[*slot], len, width)?;
            self.must_wait = true;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let loaded: &'c Loaded = self.loaded;
        let mut position = 0;
        loop {
            let Frame { registers, slots, faulted, .. } = &mut *self.frame;
            let mut memory = HostMemory { loaded, slots, faulted: *faulted };
            match loaded.plan.routine.resume(&mut position, registers, &mut memory)? {
                Some(effect) => self.perform(effect)?,
                None => return Ok(()),
            }
        }
    }

    fn perform(&mut self, effect: &Effect) -> Result<()> {
        match *effect {
            Effect::Alloc { slot, ref shape, on_device, twin_of, site } => {
                self.allocate(slot, shape, on_device, twin_of).map_err(self.place(site))
            }
            Effect::Free(slot) => {
                let freed = std::mem::take(&mut self.frame.slots[slot]);
                freed.block.into_iter().for_each(|block| self.stream.free(block));
                Ok(())
            }
            Effect::Copy { from, to, site } => self.copy(from, to).map_err(self.place(site)),
            Effect::Zero(slot) => self.zero(slot),
            Effect::Launch(position) => {
                let launch = &self.loaded.plan.launches[position];
                let grid = Grid {
                    position,
                    blocks: launch.blocks.count(&self.frame.registers),
                    shared_bytes: launch.shared_bytes.count(&self.frame.registers),
                    is_early: launch.overlaps && (self.has_launched || launch.overlaps_calls),
                };
                if grid.blocks == 0 {
                    return Ok(());
                }
                self.has_launched = true;
                if self.unchecked {
                    recording::refuse("call a kernel that looks for faults between its launches")?;
                }
                // SAFETY: the frame holds live arrays, of the shapes that the program expects.
                unsafe { self.stream.launch(self.loaded, grid, self.frame) }
            }
            Effect::Raise { slot, is_last } => self.raise(slot, is_last),
            Effect::Print(ref print) => {
                recording::refuse("print").map(|()| print.run(&self.frame.registers))
            }
            Effect::Clock(register) => {
                recording::refuse("read the clock")?;
                self.stream.synchronize()?;
                let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
                self.frame.registers[register as usize] = now.as_secs_f64().to_bits();
                Ok(())
            }
            Effect::Fail { ref fault, ref values, site } => {
                let values = values.iter().map(|value| value.eval(&self.frame.registers) as u64);
                Err(self.place(site)(Error::new(fault.kind, fault.message(values))))
            }
        }
    }

    fn allocate(
        &mut self,
        slot: usize,
        shape: &[Poly],
        on_device: bool,
        twin_of: Option<usize>,
    ) -> Result<()> {
        let Array { ty, name, .. } = self.array(slot);
        let width = ty.bytes();
        if let Some((address, len)) = twin_of.and_then(|of| self.frame.slots[of].resident) {
            self.frame.slots[slot] = Slot { address, len, width, on_device, ..Slot::default() };
            return Ok(());
        }
        let named = |error: Error| Error::new(error.kind(), format!("`{name}`: {error}"));
        let len = memory::count(self.extents(shape), width).map_err(named)?;
        let made = &mut self.frame.slots[slot];
        if on_device {
            let block = self.stream.allocate(len * width).map_err(named)?;
            *made = Slot { address: block.address, len, width, on_device, ..Slot::default() };
            made.block = Some(block);
            // After a fault, unwritten elements can reach the caller, and must be valid there.
            if *ty == Type::Bool || self.simulated {
                // SAFETY: the block was just made with this size.
                unsafe { self.stream.zero(made.address, len * width)? };
            }
        } else {
            made.make_on_host(len, width).map_err(named)?;
        }
        if self.simulated && (on_device || !shape.is_empty()) && !recording::is_active() {
            memory::refill(&mut made.written, len, false).map_err(named)?;
        }
        Ok(())
    }

    /// The argument that serves as the twin in `slot`, if there is one.
    fn resident_argument(&self, slot: usize) -> Option<&RawArray<'a>> {
        let Origin::Twin(original) = &self.array(slot).origin else { return None };
        let original = &self.frame.slots[*self.loaded.plan.names.slots.get(original)?];
        self.args[original.resident.and(original.argument)?].as_array()
    }

    /// The elements of a slot, which for an argument may have gaps.
    fn span(&self, slot: usize) -> (Span, Side) {
        let Slot { address, len, width, on_device, argument, .. } = self.frame.slots[slot];
        let argument = argument.and_then(|position| self.args[position].as_array());
        match argument.or_else(|| self.resident_argument(slot)) {
            Some(array) => (array.span, if on_device { Side::Device } else { array.side() }),
            None if on_device => (Span::dense(address, width, &[len]), Side::Device),
            None => (Span::dense(address, width, &[len]), Side::Pageable),
        }
    }

    fn raise(&mut self, slot: usize, is_last: bool) -> Result<()> {
        let Slot { address, len, .. } = self.frame.slots[slot];
        if self.frame.slots[slot].is_unwritten(0) {
            return Err(vm::unwritten(self.array(slot), 0));
        }
        if recording::with(|recording| recording.records.push((self.loaded.clone(), address, len)))
            .is_some()
        {
            // No later step may reuse the record's memory.
            (self.frame.slots[slot].block, self.unchecked) = (None, true);
            return Ok(());
        }
        // SAFETY: the slot is live, and the verifier has checked its type.
        unsafe {
            match is_last && !self.must_wait {
                true => self.loaded.raise_or_defer(self.stream, address, len),
                false => self.loaded.raise(self.stream, address, len),
            }
        }
    }

    fn zero(&mut self, slot: usize) -> Result<()> {
        self.frame.slots[slot].written.clear();
        // SAFETY: the slot is live, and the program may write it.
        unsafe { transfer::zero(self.stream, &self.span(slot).0) }
    }

    fn copy(&mut self, from: usize, to: usize) -> Result<()> {
        [from, to].into_iter().for_each(|slot| self.frame.slots[slot].fill());
        let (slots, arrays) = (&self.frame.slots, &self.loaded.plan.names.arrays);
        let same_memory = |original: usize, twin: usize| {
            slots[original].resident.is_some()
                && self.array(twin).origin == Origin::Twin(arrays[original])
        };
        if same_memory(from, to) || same_memory(to, from) {
            return Ok(());
        }
        let (source, destination) = (self.span(from), self.span(to));
        if source.0.len() != destination.0.len() {
            let (from, to) = (&self.array(from).name, &self.array(to).name);
            let message = format!("a copy from `{from}` to `{to}`, which differ in size");
            return Err(Error::new(ErrorKind::Driver, message));
        }
        if self.simulated {
            let written = slots[from].written.clone();
            if matches!(self.array(to).origin, Origin::Temporary | Origin::Twin(_)) {
                self.frame.slots[to].written = written;
            } else if let Some(position) = written.iter().position(|&written| !written)
                && !self.frame.faulted
            {
                return Err(vm::unwritten(self.array(from), position));
            }
        }
        if recording::is_active() && source.1 == Side::Pageable {
            // SAFETY: both are live and of one length.
            return unsafe { transfer::record_constant(self.stream, destination.0, source.0) };
        }
        // SAFETY: both are live and of one length, and a call with host arguments ends by waiting.
        unsafe { transfer::copy(self.stream, destination, source) }
    }

    fn results(&mut self) -> Result<Results> {
        let plan: &'c Plan = &self.loaded.plan;
        for (binding, arg) in plan.params.iter().zip(&*self.args) {
            if let (&Binding::Array { slot, writable: true, touched: true, .. }, Some(array)) =
                (binding, arg.as_array())
                && self.frame.slots[slot].address != array.span.address
            {
                // SAFETY: the slot is the dense copy that `bind` made of this writable argument.
                unsafe {
                    transfer::copy(self.stream, (array.span, array.side()), self.span(slot))?
                };
            }
        }
        let results = plan.results.iter().enumerate().map(|(position, (slot, shape, _))| {
            let (ty, shape) = (self.array(*slot).ty, self.extents(shape).collect());
            self.frame.slots[*slot].fill();
            let storage = &mut self.frame.slots[*slot].storage;
            let returned_again =
                plan.results[position + 1..].iter().any(|(other, ..)| other == slot);
            Returned {
                ty,
                shape,
                words: if returned_again { storage.clone() } else { std::mem::take(storage) },
            }
        });
        Ok(Results(results.collect()))
    }

    /// Gives back all that the call holds, whether or not it failed.
    fn leave(self) -> Result<()> {
        let mut outcome = if self.must_wait { self.stream.synchronize() } else { Ok(()) };
        for slot in self.frame.slots.drain(..) {
            slot.block.into_iter().for_each(|block| self.stream.free(block));
        }
        for arg in self.args {
            if let Passed::Array(array) = &mut arg.0 {
                outcome = outcome.and(array.release(self.stream));
            }
        }
        outcome
    }
}

/// Makes `slot` stand for the argument at `position`.
fn bind(
    slot: &mut Slot,
    position: usize,
    array: &RawArray<'_>,
    touched: bool,
    stream: &Stream,
) -> Result<()> {
    let span = &array.span;
    if !touched {
        slot.argument = Some(position);
        slot.resident = array.is_resident(stream).then(|| (span.address, span.reach()));
    } else if array.side() == Side::Pageable && span.is_dense() {
        (slot.address, slot.len, slot.width) = (span.address, span.len(), span.width);
    } else {
        slot.make_on_host(memory::count(span.shape(), span.width)?, span.width)?;
        let dense = (span.to_dense(slot.address), Side::Pageable);
        // SAFETY: the storage was just made for the argument's shape.
        unsafe { transfer::copy(stream, dense, (*span, array.side()))? };
    }
    Ok(())
}
