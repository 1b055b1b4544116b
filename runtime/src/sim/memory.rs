//! The memories of one launch, which check every access.

use nestrel_dsl::ir::{Array, AtomicOp, Program, Scalar, Space, Type, Value};
use nestrel_dsl::{Error, ErrorKind, Result};

use super::MAX_WATCHED;
use super::code::{Body, Home};
use super::races::{Clock, History, Knowledge, Rival, Use};
use crate::host::{Frame, Plan, Slot};
use crate::memory::{count, refill};
use crate::vm::{self, Memory, Place, Poly};

/// The most private memory that the hardware gives a thread.
const PRIVATE_BYTES: usize = 512 << 10;

struct Region<'m> {
    array: &'m Array,
    /// For a private array, unused.
    elements: Slot,
    /// The address of the first element on a real device, as far as alignment goes.
    base: u64,
    is_record: bool,
    history: Option<History>,
}

/// The memories of a block that waits for another.
pub struct Parked {
    shared: Vec<Slot>,
    private: Vec<Vec<Option<u64>>>,
    clock: Clock,
}

pub struct Memories<'m> {
    program: &'m Program,
    body: &'m Body,
    regions: Vec<Region<'m>>,
    /// The private arrays of each live thread, slot by slot.
    private: Vec<Vec<Option<u64>>>,
    /// Where the running thread's start in `private`.
    current: usize,
    pub clock: Clock,
    /// The block of each phase so far.
    owners: Vec<u32>,
    /// Whether a fault can excuse a race or a read of unwritten memory, which then has to wait for
    /// the end of the launch: the store that a fault skips can come before the fault's record.
    lenient: bool,
    suspicion: Option<Error>,
}

impl<'m> Memories<'m> {
    /// Takes over the frame's record of what is written, until [`Memories::finish`].
    pub fn new(
        program: &'m Program,
        plan: &Plan,
        body: &'m Body,
        registers: &[u64],
        shared_bytes: u64,
        live_threads: usize,
        frame: &mut Frame,
    ) -> Result<Self> {
        let mut lenient = frame.faulted;
        let mut taken: Vec<(u64, u64)> = Vec::new();
        let mut regions = Vec::new();
        for declaration in &body.arrays {
            let (array, mut elements) = (&program[declaration.id], Slot::default());
            let (mut base, mut watched, mut is_record) = (0, declaration.changes, false);
            match &declaration.home {
                &Home::Global(slot) => {
                    let Slot { address, len, width, ref mut written, .. } = frame.slots[slot];
                    let written = std::mem::take(written);
                    (elements, base) = (Slot { address, len, width, written, ..elements }, address);
                    // Threads poll a fault record while others write it.
                    is_record = plan.records.contains(&slot);
                    lenient |= is_record;
                    watched &= !is_record;
                }
                Home::Shared { offset, shape } => {
                    let width = array.ty.bytes();
                    let len = element_count(shape, registers, width)?;
                    base = offset.count(registers);
                    let end = base.saturating_add((len * width) as u64);
                    let overlaps = taken.iter().any(|&(from, to)| from.max(base) < to.min(end));
                    if overlaps || end > shared_bytes || base % width as u64 != 0 {
                        return Err(report(format!(
                            "`{}` at bytes {base}..{end} of {shared_bytes} in shared memory is \
                             misaligned, out of bounds or on top of another array",
                            array.name
                        )));
                    }
                    taken.push((base, end));
                    elements.make_on_host(len, width)?;
                    refill(&mut elements.written, len, false)?;
                }
                Home::Private => watched = false,
            }
            let history = watched.then(|| History::new(elements.len, array.space == Space::Global));
            regions.push(Region { array, elements, base, is_record, history });
        }
        let watched = regions.iter().filter(|region| region.history.is_some());
        let watched: usize = watched.map(|region| region.elements.len).sum();
        if watched > MAX_WATCHED {
            let message = format!(
                "a launch writes to arrays of {watched} elements, and the simulator watches at \
                 most {MAX_WATCHED}; use smaller sizes, or `Device::cpu()`"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let private = vec![Vec::new(); live_threads * regions.len()];
        let clock = Clock::default();
        Ok(Self {
            program,
            body,
            regions,
            private,
            current: 0,
            clock,
            owners: vec![0],
            lenient,
            suspicion: None,
        })
    }

    /// Whether the launch can see a fault in its record.
    pub fn has_faulted(&self) -> bool {
        let mut records = self.regions.iter().filter(|it| it.is_record && it.elements.len > 0);
        // SAFETY: the simulator's global memory is host memory, live during the launch.
        records.any(|region| unsafe { region.elements.read(0) } != 0)
    }

    /// Hands back what is written, and decides what the launch has to report.
    pub fn finish(self, frame: &mut Frame, outcome: Result<()>) -> Result<()> {
        frame.faulted |= self.has_faulted();
        for (declaration, region) in self.body.arrays.iter().zip(self.regions) {
            if let Home::Global(slot) = declaration.home {
                frame.slots[slot].written = region.elements.written;
            }
        }
        match self.suspicion {
            Some(error) if !frame.faulted => Err(error),
            _ => outcome,
        }
    }

    pub fn start_block(&mut self, block: u64) -> Result<()> {
        self.clock.block = block;
        self.next_phase()?;
        for region in self.regions.iter_mut().filter(|region| region.array.space == Space::Shared) {
            region.elements.written.fill(false);
        }
        Ok(())
    }

    fn new_phase(&mut self) -> Result<u32> {
        let next = u32::try_from(self.owners.len());
        self.owners.push(self.clock.block as u32);
        next.map_err(|_| report("the launch is too long to simulate"))
    }

    pub fn next_phase(&mut self) -> Result<()> {
        self.clock.since = self.new_phase()?;
        self.clock.warps.clear();
        Ok(())
    }

    /// Orders what `knowledge` covers before all that the running warp goes on to do.
    pub fn learn(&mut self, knowledge: &Knowledge) -> Result<()> {
        let next = self.new_phase()?;
        self.clock.learn(knowledge, next);
        Ok(())
    }

    pub fn meet_warp(&mut self) -> Result<()> {
        let mut own = Knowledge::default();
        self.clock.tell(&mut own);
        self.learn(&own)
    }

    /// Takes away what the running block has to itself, and leaves room for another's.
    pub fn park(&mut self) -> Result<Parked> {
        let mut shared = Vec::new();
        for region in self.regions.iter_mut().filter(|region| region.array.space == Space::Shared) {
            let mut fresh = Slot::default();
            fresh.make_on_host(region.elements.len, region.elements.width)?;
            refill(&mut fresh.written, fresh.len, false)?;
            shared.push(std::mem::replace(&mut region.elements, fresh));
        }
        let fresh = vec![Vec::new(); self.private.len()];
        Ok(Parked {
            shared,
            private: std::mem::replace(&mut self.private, fresh),
            clock: self.clock.clone(),
        })
    }

    /// Orders all accesses so far before all later ones.
    pub fn forget_accesses(&mut self) {
        self.regions
            .iter_mut()
            .filter_map(|region| region.history.as_mut())
            .for_each(History::clear);
    }

    pub fn resume(&mut self, parked: Parked) {
        let shared = self.regions.iter_mut().filter(|region| region.array.space == Space::Shared);
        shared.zip(parked.shared).for_each(|(region, elements)| region.elements = elements);
        (self.private, self.clock) = (parked.private, parked.clock);
    }

    /// Lets `thread` run, with the private arrays of the live thread at `seat`.
    pub fn switch_to(&mut self, thread: usize, seat: usize) {
        (self.clock.thread, self.current) = (thread as u32, seat * self.regions.len());
    }

    pub fn allocate(&mut self, slot: usize, shape: &[Poly], registers: &[u64]) -> Result<()> {
        let Array { ty, name, .. } = self.regions[slot].array;
        let len = element_count(shape, registers, ty.bytes())?;
        if len * ty.bytes() > PRIVATE_BYTES {
            let bytes = len * ty.bytes();
            let needs = format!("`{name}` needs {bytes} bytes of private memory");
            return Err(report(format!("{needs}, and a thread has {PRIVATE_BYTES}")));
        }
        refill(&mut self.private[self.current + slot], len, shape.is_empty().then_some(0))
    }

    #[inline]
    pub fn check_alignment(&self, place: &Place, offset: i128, lanes: usize) -> Result<()> {
        let Region { array, base, .. } = self.regions[place.slot];
        let width = array.ty.bytes() as u64;
        let (address, bytes) =
            (base.wrapping_add((offset as u64).wrapping_mul(width)), lanes as u64 * width);
        if address & (bytes - 1) == 0 {
            return Ok(());
        }
        let name = &array.name;
        let message =
            format!("a misaligned access of {bytes} bytes at element {offset} of `{name}`");
        Err(self.locate(place, report(message)))
    }

    pub fn atomic(
        &mut self,
        place: &Place,
        offset: i128,
        op: AtomicOp,
        value: Scalar,
    ) -> Result<u64> {
        let ty: Type = value.ty;
        let old = if op == AtomicOp::Write { 0 } else { self.read(place, offset, Use::Atomic)? };
        let new = match op {
            AtomicOp::Apply(op) => op.eval(&[Scalar { ty, bits: old }, value], ty).bits,
            AtomicOp::SetIfZero if old == 0 => value.bits,
            AtomicOp::Write | AtomicOp::Exchange => value.bits,
            AtomicOp::CompareExchange(Value::Const(expected)) if old == expected.bits => value.bits,
            _ => old,
        };
        self.write(place, offset, Use::Atomic, new).map(|()| old)
    }

    /// Writes an element of shared memory, or makes it unwritten, on behalf of no thread.
    pub fn deliver(&mut self, place: &Place, offset: i128, bits: Option<u64>) -> Result<()> {
        let Region { array, elements, .. } = &mut self.regions[place.slot];
        let Some(position) = elements.position(offset).filter(|_| array.space == Space::Shared)
        else {
            let error = vm::out_of_bounds(array, offset, elements.len);
            return Err(self.locate(place, error));
        };
        match bits {
            // SAFETY: shared memory is the simulator's own, and the position is in bounds.
            Some(bits) => unsafe { elements.write(position, bits) },
            None => elements.written[position] = false,
        }
        Ok(())
    }

    /// Reads an element of shared memory that need not have been written.
    pub fn load_or(&mut self, place: &Place, offset: i128, junk: u64) -> Result<u64> {
        let elements = &self.regions[place.slot].elements;
        match elements.position(offset).is_some_and(|position| elements.is_unwritten(position)) {
            true => Ok(junk),
            false => self.load(place, offset),
        }
    }

    /// Holds an access against the bounds and against other threads.
    #[inline(always)]
    fn touch(&mut self, place: &Place, offset: i128, what: Use) -> Result<usize> {
        let region = &mut self.regions[place.slot];
        let len = match region.array.space {
            Space::Private => self.private[self.current + place.slot].len(),
            _ => region.elements.len,
        };
        if offset as u128 >= len as u128 {
            let error = vm::out_of_bounds(region.array, offset, len);
            return Err(self.locate(place, error));
        }
        if let Some(history) = &mut region.history
            && let Some(rival) =
                history.note(what, offset as usize, place.site, &self.clock, &self.owners)
        {
            self.suspect(|memories| memories.race(place, offset, what, &rival))?;
        }
        Ok(offset as usize)
    }

    #[inline(always)]
    fn read(&mut self, place: &Place, offset: i128, what: Use) -> Result<u64> {
        let position = self.touch(place, offset, what)?;
        let Region { array, ref elements, .. } = self.regions[place.slot];
        let bits = match array.space {
            Space::Private => self.private[self.current + place.slot][position],
            // SAFETY: the simulator's memories are host memory, and `touch` checked the bounds.
            _ => (!elements.is_unwritten(position)).then(|| unsafe { elements.read(position) }),
        };
        if bits.is_none() {
            self.suspect(|memories| memories.locate(place, vm::unwritten(array, position)))?;
        }
        Ok(bits.unwrap_or(0))
    }

    #[inline(always)]
    fn write(&mut self, place: &Place, offset: i128, what: Use, bits: u64) -> Result<()> {
        let position = self.touch(place, offset, what)?;
        let Region { array, elements, .. } = &mut self.regions[place.slot];
        match array.space {
            Space::Private => self.private[self.current + place.slot][position] = Some(bits),
            // SAFETY: as in `read`; `Body::new` allows no write to the twin of an immutable array.
            _ => unsafe { elements.write(position, bits) },
        }
        Ok(())
    }

    #[cold]
    fn suspect(&mut self, error: impl FnOnce(&Self) -> Error) -> Result<()> {
        if !self.lenient {
            return Err(error(self));
        }
        if self.suspicion.is_none() {
            self.suspicion = Some(error(self));
        }
        Ok(())
    }

    #[cold]
    fn locate(&self, place: &Place, error: Error) -> Error {
        let Clock { block, thread, .. } = self.clock;
        report(format!("{error}, in thread {thread} of block {block}"))
            .at(&self.program[place.site])
    }

    #[cold]
    fn race(&self, place: &Place, offset: i128, what: Use, rival: &Rival) -> Error {
        let (array, Clock { block, thread, .. }) = (self.regions[place.slot].array, &self.clock);
        let memory = if array.space == Space::Shared { "shared" } else { "global" };
        let (other, gap) = match rival.thread {
            Some(thread) => (format!("thread {thread}"), ", with no barrier between"),
            None => ("another block".into(), ""),
        };
        let (here, there) = (&self.program[place.site], &self.program[rival.site]);
        report(format!(
            "a race on element {offset} of `{}` in {memory} memory: thread {thread} of block \
             {block} {} it at {here}, and {other} {} it at {there}{gap}",
            array.name,
            what.verb(),
            rival.what.verb(),
        ))
        .at(here)
    }
}

impl Memory for Memories<'_> {
    #[inline]
    fn load(&mut self, place: &Place, offset: i128) -> Result<u64> {
        self.read(place, offset, Use::Read)
    }

    #[inline]
    fn store(&mut self, place: &Place, offset: i128, bits: u64) -> Result<()> {
        self.write(place, offset, Use::Write, bits)
    }
}

fn element_count(shape: &[Poly], registers: &[u64], width: usize) -> Result<usize> {
    count(shape.iter().map(|extent| extent.count(registers) as usize), width)
}

pub fn report(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Driver, message)
}
