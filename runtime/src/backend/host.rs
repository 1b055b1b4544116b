//! The memory of the CPU and of the simulator, where all work is done at once.

use std::alloc::{Layout, alloc_zeroed, dealloc};

use nestrel_dsl::Result;

use super::{Backend, Mark, MemoryKind};

const ALIGNMENT: usize = 64;

pub struct Host;

/// Leaves room to align by hand, since the allocator would otherwise touch every page to zero it.
fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(ALIGNMENT)?, 1).ok()
}

impl Backend for Host {
    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<Option<u64>> {
        let Some(layout) = layout(bytes) else { return Ok(None) };
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc_zeroed(layout) };
        if start.is_null() {
            return Ok(None);
        }
        let padding = ALIGNMENT - start as usize % ALIGNMENT;
        // SAFETY: the padding is at least one byte and lies in the allocation.
        unsafe { start.add(padding - 1).write(padding as u8) };
        Ok(Some((start as usize + padding) as u64))
    }

    unsafe fn release(&self, _: MemoryKind, address: u64, bytes: usize) {
        let (Some(layout), address) = (layout(bytes), address as *mut u8) else { return };
        // SAFETY: `allocate` wrote the length of the padding into its last byte.
        unsafe { dealloc(address.sub(address.sub(1).read().into()), layout) };
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes) };
        Ok(())
    }

    fn mark(&self, _: bool) -> Result<Mark> {
        Ok(Mark::Passed(std::time::Instant::now()))
    }

    fn follow(&self, _: &dyn Backend) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
