//! Fault records that are kept on the device until the caller asks for them.

use std::sync::Arc;

use nestrel_dsl::ir::FAULT_RECORD_LEN;
use nestrel_dsl::{Error, Result};

use crate::host::Loaded;
use crate::memory::Block;
use crate::stream::Stream;

/// The records that are kept before the host waits to read them.
const CAPACITY: usize = 4096;
const RECORD_BYTES: usize = FAULT_RECORD_LEN * 8;

#[derive(Default)]
pub struct Deferred {
    pub is_on: bool,
    /// The records one after another, and whose each is.
    records: Option<Block>,
    owners: Vec<Arc<Loaded>>,
    first_fault: Option<Error>,
}

impl Deferred {
    /// Queues a copy of the record at `address`.
    ///
    /// # Safety
    /// `address` must be that of a whole, live record on the stream's device.
    pub unsafe fn keep(&mut self, stream: &Stream, of: &Arc<Loaded>, address: u64) -> Result<()> {
        if self.owners.len() == CAPACITY {
            self.read(stream)?;
        }
        let records = match &self.records {
            Some(records) => records,
            None => self.records.insert(stream.pool.take(stream, CAPACITY * RECORD_BYTES)?),
        };
        let place = records.address + (self.owners.len() * RECORD_BYTES) as u64;
        // SAFETY: the caller's promise, and the block has room for one more.
        unsafe { stream.backend.copy(place, address, RECORD_BYTES)? };
        self.owners.push(of.clone());
        Ok(())
    }

    /// Waits for the stream, and gives the first fault since the last time.
    pub fn settle(&mut self, stream: &Stream) -> Result<()> {
        self.read(stream)?;
        self.first_fault.take().map_or(Ok(()), Err)
    }

    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// Forgets the records, and gives their memory back.
    pub fn clear(&mut self, stream: &Stream) {
        self.owners.clear();
        self.records.take().into_iter().for_each(|block| stream.pool.give(&*stream.backend, block));
    }

    fn read(&mut self, stream: &Stream) -> Result<()> {
        let mut records = vec![[0u64; FAULT_RECORD_LEN]; self.owners.len()];
        let copied = self.records.as_ref().map_or(Ok(()), |block| {
            let (to, bytes) = (records.as_mut_ptr() as u64, records.len() * RECORD_BYTES);
            // SAFETY: both hold that many bytes, and the copy ends before `records` is read.
            unsafe { stream.backend.copy(to, block.address, bytes) }
        });
        copied.and(stream.synchronize())?;
        let mut faults = self.owners.iter().zip(&records).filter_map(|(of, it)| of.fault(it));
        self.first_fault = self.first_fault.take().or_else(|| faults.next());
        self.clear(stream);
        Ok(())
    }
}
