//! Memory that outlives a call, and the ordering of the streams that use it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use nestrel_dsl::Result;

use super::{Block, Side, Span, transfer};
use crate::backend::MemoryKind;
use crate::dlpack::Loan;
use crate::lock;
use crate::stream::Stream;

/// Stands in `Allocation::mask` for all the streams whose numbers are too high for a bit.
const OTHERS: u64 = 1 << 63;

pub struct Allocation {
    /// The stream that made it, and takes it back.
    pub home: Arc<Stream>,
    pub kind: MemoryKind,
    block: Block,
    /// The tensor that owns the block, if we do not.
    loan: Option<Loan>,
    /// The streams that may have work left on it: the last to write, and then its readers since.
    users: Mutex<Vec<Arc<Stream>>>,
    /// A bit for each of the users, so that the usual case takes no lock.
    mask: AtomicU64,
    /// Whether a graph may use it. See [`crate::graph::gate`].
    recorded: AtomicBool,
}

fn bit(stream: &Stream) -> u64 {
    1 << stream.number.min(63)
}

impl Allocation {
    /// Memory with any contents.
    pub fn new(home: &Arc<Stream>, kind: MemoryKind, bytes: usize) -> Result<Arc<Self>> {
        let block = match kind {
            _ if bytes == 0 => Block::EMPTY,
            MemoryKind::Device => home.pool.take(home, bytes)?,
            _ => Block { address: home.reserve(kind, bytes)?, bytes },
        };
        Ok(Self::of(home, kind, block, None))
    }

    pub fn lent(home: &Arc<Stream>, address: u64, loan: Loan) -> Arc<Self> {
        Self::of(home, MemoryKind::Device, Block { address, bytes: 0 }, Some(loan))
    }

    fn of(home: &Arc<Stream>, kind: MemoryKind, block: Block, loan: Option<Loan>) -> Arc<Self> {
        let (users, mask) = (Mutex::new(vec![home.clone()]), AtomicU64::new(bit(home)));
        Arc::new(Self {
            home: home.clone(),
            kind,
            block,
            loan,
            users,
            mask,
            recorded: false.into(),
        })
    }

    /// The device's one copy of a table.
    pub fn table(stream: &Arc<Stream>, bytes: &Arc<[u8]>) -> Result<Arc<Self>> {
        let mut tables = lock(&stream.context.tables);
        if let Some(known) = tables.get(bytes).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let table = Self::new(stream, MemoryKind::Device, bytes.len())?;
        let span = |address| Span::dense(address, 1, &[bytes.len()]);
        let (to, from) = (span(table.address()), span(bytes.as_ptr() as u64));
        // SAFETY: both hold that many bytes, and the source is pageable.
        unsafe { transfer::copy(stream, (to, Side::Device), (from, Side::Pageable))? };
        tables.retain(|_, table| table.strong_count() > 0);
        tables.insert(bytes.clone(), Arc::downgrade(&table));
        Ok(table)
    }

    pub fn address(&self) -> u64 {
        self.block.address
    }

    pub fn mark_recorded(&self) {
        self.recorded.store(true, Ordering::Release);
    }

    #[inline]
    pub fn is_recorded(&self) -> bool {
        self.recorded.load(Ordering::Acquire)
    }

    /// Orders the later work of `stream` after all that it could conflict with on other streams.
    /// A writer must have the memory to itself until it has queued its work.
    #[inline]
    pub fn acquire(&self, stream: &Arc<Stream>, write: bool) -> Result<()> {
        let (mask, own) = (self.mask.load(Ordering::Acquire), bit(stream));
        let ordered = if write { mask == own } else { mask & own != 0 };
        if ordered && own != OTHERS { Ok(()) } else { self.hand_over(stream, write) }
    }

    fn hand_over(&self, stream: &Arc<Stream>, write: bool) -> Result<()> {
        let mut users = lock(&self.users);
        let is_other = |user: &&Arc<Stream>| !Arc::ptr_eq(user, stream);
        let follow = |user: &Arc<Stream>| stream.backend.follow(&*user.backend);
        if write {
            users.iter().filter(is_other).try_for_each(follow)?;
            *users = vec![stream.clone()];
        } else if users.iter().all(|user| is_other(&user)) {
            follow(&users[0])?;
            // A reader that nothing else refers to will queue no more work, and must not pile up.
            for reader in users.extract_if(1.., |user| Arc::strong_count(user) == 1) {
                follow(&reader)?;
            }
            users.push(stream.clone());
        }
        self.mask.store(users.iter().fold(0, |mask, user| mask | bit(user)), Ordering::Release);
        Ok(())
    }

    /// Waits until the host may read the memory, or write it.
    pub fn wait(&self, write: bool) -> Result<()> {
        let users = lock(&self.users).clone();
        users
            .iter()
            .take(if write { usize::MAX } else { 1 })
            .try_for_each(|user| user.synchronize())
    }
}

impl Drop for Allocation {
    /// Only a broken context fails here, and it takes its memory with it.
    fn drop(&mut self) {
        let Block { address, bytes } = self.block;
        if let Some(loan) = &self.loan {
            let _ = self.acquire(&self.home, true).and_then(|()| loan.hand_back(&self.home));
        } else if self.kind == MemoryKind::Device {
            if self.acquire(&self.home, true).is_ok() {
                self.home.pool.give(&*self.home.backend, Block { address, bytes });
            }
        } else if bytes > 0 && self.wait(true).is_ok() {
            // SAFETY: every stream that used the memory has finished with it.
            unsafe { self.home.backend.release(self.kind, address, bytes) };
        }
    }
}
