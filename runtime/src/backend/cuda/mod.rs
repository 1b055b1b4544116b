//! The CUDA driver.

mod graph;
mod maps;
mod module;
mod newer;
mod open;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
pub use graph::Graph;
pub use module::Module;
use nestrel_dsl::{Error, ErrorKind, Result};
pub use newer::EncodedMap;
pub use open::{count, describe, driver_version, open};

use super::{Backend, Mark, MemoryKind, Rows};

/// The most bytes between the rows of one copy.
const LONGEST_PITCH: usize = i32::MAX as usize;

/// Turns the driver's verdict into ours. `action` completes "could not".
pub trait Checked<T> {
    fn or_fail(self, action: &str) -> Result<T>;
}

impl<T> Checked<T> for Result<T, DriverError> {
    #[inline]
    fn or_fail(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let kind = match error.0 {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
                _ => ErrorKind::Driver,
            };
            let cause = error.error_string().unwrap_or(c"unknown error").to_string_lossy();
            Error::new(kind, format!("the CUDA driver could not {action}: {cause} ({:?})", error.0))
        })
    }
}

impl Checked<()> for CUresult {
    #[inline]
    fn or_fail(self, action: &str) -> Result<()> {
        self.result().or_fail(action)
    }
}

/// Makes `context` that of this thread. cudarc's own way would also hand us an error that it kept
/// for the user.
#[inline]
fn bind(context: &CudaContext) -> Result<()> {
    if result::ctx::get_current().or_fail("find the context")? != Some(context.cu_ctx()) {
        // SAFETY: the context lives as long as its `CudaContext`.
        unsafe { result::ctx::set_current(context.cu_ctx()) }.or_fail("select the context")?;
    }
    Ok(())
}

/// The stream's handle, with its context made current.
#[inline]
fn enter(stream: &CudaStream) -> Result<sys::CUstream> {
    bind(stream.context()).map(|()| stream.cu_stream())
}

/// Holds back later work on `stream` until `other`, of the same context, has done its work so far.
pub fn follow(stream: &CudaStream, other: &CudaStream) -> Result<()> {
    if stream.cu_stream() == other.cu_stream() {
        return Ok(());
    }
    let event = Event::record(other, false)?;
    // SAFETY: both handles are live, and an event may be destroyed while a stream waits for it.
    unsafe { sys::cuStreamWaitEvent(enter(stream)?, event.handle, 0) }.or_fail("join two streams")
}

/// Orders a stream of the same context that is not ours: after `ours` if `is_later`, or else before it.
///
/// # Safety
/// `theirs` must be live, or the handle of a default stream.
pub unsafe fn order(ours: &CudaStream, theirs: *mut c_void, is_later: bool) -> Result<()> {
    let (own, theirs) = (enter(ours)?, theirs.cast());
    if own == theirs {
        return Ok(());
    }
    let (first, second) = if is_later { (own, theirs) } else { (theirs, own) };
    // SAFETY: the caller's promise, and an event may be destroyed while a stream waits for it.
    unsafe {
        let event = Event::record_on(ours, first, false)?;
        sys::cuStreamWaitEvent(second, event.handle, 0).or_fail("join two streams")
    }
}

pub struct Event {
    handle: sys::CUevent,
    context: Arc<CudaContext>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    fn record(stream: &CudaStream, timed: bool) -> Result<Self> {
        // SAFETY: the stream is live.
        unsafe { Self::record_on(stream, enter(stream)?, timed) }
    }

    /// # Safety
    /// `queue` must be a live stream of the context of `stream`, which is the current one.
    unsafe fn record_on(stream: &CudaStream, queue: sys::CUstream, timed: bool) -> Result<Self> {
        let flags = match timed {
            true => sys::CUevent_flags::CU_EVENT_DEFAULT,
            false => sys::CUevent_flags::CU_EVENT_DISABLE_TIMING,
        };
        let handle = result::event::create(flags).or_fail("make an event")?;
        let event = Self { handle, context: stream.context().clone() };
        // SAFETY: both handles are live, and of one context.
        unsafe { result::event::record(handle, queue) }.or_fail("record an event")?;
        Ok(event)
    }

    pub fn wait(&self) -> Result<()> {
        bind(&self.context)?;
        // SAFETY: the handle is live.
        unsafe { result::event::synchronize(self.handle) }.or_fail("finish its work")
    }

    pub fn since(&self, start: &Self) -> Result<Duration> {
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both handles are live.
        unsafe { newer::cuEventElapsedTime(&mut milliseconds, start.handle, self.handle) }
            .or_fail("read a timer")?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. Only a broken context fails here, as the next call will.
        let _ = bind(&self.context).map(|()| unsafe { result::event::destroy(self.handle) });
    }
}

pub struct Cuda(pub Arc<CudaStream>);

impl Backend for Cuda {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Option<u64>> {
        bind(self.0.context())?;
        if kind == MemoryKind::Managed {
            open::require_managed(self.0.context())?;
        }
        let mut address = 0u64;
        // SAFETY: each call only writes the address. Pinned memory is not write-combined, which
        // would make it slow to read.
        let verdict = unsafe {
            match kind {
                MemoryKind::Device => sys::cuMemAlloc_v2(&mut address, bytes),
                MemoryKind::Pinned => sys::cuMemHostAlloc((&raw mut address).cast(), bytes, 0),
                MemoryKind::Managed => {
                    let flags = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
                    sys::cuMemAllocManaged(&mut address, bytes, flags)
                }
            }
        };
        match verdict {
            // The second is the answer to some sizes that no address space could hold.
            CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE => Ok(None),
            _ => verdict.or_fail("allocate memory").map(|()| Some(address)),
        }
    }

    unsafe fn release(&self, kind: MemoryKind, address: u64, _: usize) {
        // SAFETY: the caller's promise. Only a broken context fails here, as the next call will.
        let _ = bind(self.0.context()).map(|()| unsafe {
            match kind {
                MemoryKind::Pinned => sys::cuMemFreeHost(address as *mut c_void),
                MemoryKind::Device | MemoryKind::Managed => sys::cuMemFree_v2(address),
            }
        });
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise. The driver tells the sides apart by their addresses.
        unsafe { sys::cuMemcpyAsync(to, from, bytes, enter(&self.0)?) }.or_fail("copy memory")
    }

    unsafe fn copy_rows(&self, rows: Rows) -> Result<()> {
        // SAFETY: the caller's promise.
        let one_by_one = || unsafe { rows.one_by_one(self) };
        if rows.count == 1 || rows.to.1.max(rows.from.1) > LONGEST_PITCH {
            return one_by_one();
        }
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: null_mut(),
            srcDevice: rows.from.0,
            srcArray: null_mut(),
            srcPitch: rows.from.1,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: null_mut(),
            dstDevice: rows.to.0,
            dstArray: null_mut(),
            dstPitch: rows.to.1,
            WidthInBytes: rows.bytes,
            Height: rows.count,
        };
        // SAFETY: the caller's promise.
        match unsafe { sys::cuMemcpy2DAsync_v2(&copy, enter(&self.0)?) } {
            // The driver may refuse pitches that it did not choose itself.
            CUresult::CUDA_ERROR_INVALID_VALUE => one_by_one(),
            verdict => verdict.or_fail("copy memory"),
        }
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemsetD8Async(address, 0, bytes, enter(&self.0)?) }.or_fail("zero memory")
    }

    fn mark(&self, timed: bool) -> Result<Mark> {
        Event::record(&self.0, timed).map(Mark::Event)
    }

    fn follow(&self, other: &dyn Backend) -> Result<()> {
        other.cuda().map_or(Ok(()), |other| follow(&self.0, other))
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { result::stream::synchronize(enter(&self.0)?) }.or_fail("finish its work")
    }

    fn cuda(&self) -> Option<&Arc<CudaStream>> {
        Some(&self.0)
    }
}
