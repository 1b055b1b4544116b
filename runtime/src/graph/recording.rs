//! The recording that a thread is making, to which its streams hand their work.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use nestrel_dsl::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::backend::{Grid, Rows};
use crate::host::{Frame, Loaded};
use crate::memory::{Allocation, Block};
use crate::stream::Stream;

thread_local! {
    /// Whether `CURRENT` is in force. Reading it costs a warm call next to nothing.
    static ACTIVE: Cell<bool> = const { Cell::new(false) };
    static CURRENT: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

pub enum Step {
    Launch { of: Arc<Loaded>, grid: Grid, frame: Frame },
    Copy(Rows),
    Zero { address: u64, bytes: usize },
}

impl Step {
    /// # Safety
    /// The step's memory must be live, and no other thread may be using it.
    pub unsafe fn run(&mut self, stream: &Stream, faulted: &mut bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Launch { of, grid, frame } => {
                    frame.faulted = *faulted;
                    stream.launch(of, *grid, frame).map(|()| *faulted = frame.faulted)
                }
                Self::Copy(rows) => stream.copy_rows(*rows),
                Self::Zero { address, bytes } => stream.zero(*address, *bytes),
            }
        }
    }
}

pub struct Recording {
    pub stream: Arc<Stream>,
    pub steps: Vec<Step>,
    /// Each buffer by its place in the host's memory, and whether a step writes it.
    pub buffers: FxHashMap<usize, (Arc<Allocation>, bool)>,
    /// The address and the length of each fault record to read after a replay.
    pub records: Vec<(Arc<Loaded>, u64, usize)>,
    /// The memory of the temporaries, and the part of it that later steps may reuse.
    blocks: Vec<Block>,
    spare: Vec<Block>,
}

/// Sets `ACTIVE` until it is dropped, even by a panic.
struct Switch(bool);

impl Switch {
    fn to(active: bool) -> Self {
        Self(ACTIVE.replace(active))
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        ACTIVE.set(self.0);
    }
}

impl Recording {
    pub fn of(stream: &Arc<Stream>, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        refuse("start another recording")?;
        let (steps, buffers, records, blocks, spare) = Default::default();
        CURRENT.set(Some(Self { stream: stream.clone(), steps, buffers, records, blocks, spare }));
        let switch = Switch::to(true);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        drop(switch);
        let Some(recording) = CURRENT.take() else { unreachable!("only this function takes it") };
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| recording)
    }

    /// Refuses work for another device.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        match self.stream.context.id() == stream.context.id() {
            true => Ok(()),
            false => Err(refusal(&format!("use {} as well", stream.context.name))),
        }
    }

    pub fn keep(&mut self, memory: &Arc<Allocation>, write: bool) {
        memory.mark_recorded();
        self.buffers.entry(Arc::as_ptr(memory) as usize).or_insert((memory.clone(), false)).1 |=
            write;
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<Block> {
        match self.spare.iter().position(|block| block.bytes == Block::size_for(bytes)) {
            Some(position) => Ok(self.spare.swap_remove(position)),
            None => self.reserve(bytes),
        }
    }

    /// Memory that no earlier step uses.
    pub fn reserve(&mut self, bytes: usize) -> Result<Block> {
        let block = self.stream.pool.take(&self.stream, bytes)?;
        self.blocks.push(Block { ..block });
        Ok(block)
    }

    pub fn free(&mut self, block: Block) {
        self.spare.push(block);
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.blocks.drain(..).for_each(|block| self.stream.pool.give(&*self.stream.backend, block));
    }
}

#[inline]
pub fn is_active() -> bool {
    ACTIVE.get()
}

/// Runs `work` on this thread's recording, if it is making one.
#[inline]
pub fn with<T>(work: impl FnOnce(&mut Recording) -> T) -> Option<T> {
    if !is_active() {
        return None;
    }
    // What `work` itself does with a stream is done at once.
    suspended(|| CURRENT.with_borrow_mut(|recording| recording.as_mut().map(work)))
}

/// Runs `work` at once, even during a recording.
pub fn suspended<T>(work: impl FnOnce() -> T) -> T {
    let _switch = Switch::to(false);
    work()
}

/// Fails during a recording. `action` completes "a recording cannot".
#[inline]
pub fn refuse(action: &str) -> Result<()> {
    if is_active() { Err(refusal(action)) } else { Ok(()) }
}

#[cold]
fn refusal(action: &str) -> Error {
    let message = format!("a recording cannot {action}; do that outside `record`");
    Error::new(ErrorKind::WrongDevice, message)
}
