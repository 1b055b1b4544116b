//! The handle through which everything runs.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use nestrel_dsl::{Data, Error, ErrorKind, Item, Processor, Result, Target};

use crate::args::ArrayArg;
use crate::backend::MemoryKind;
use crate::backend::cuda::{self, Checked, Cuda};
use crate::backend::host::Host;
use crate::context::{Context, Kind};
use crate::graph::recording;
use crate::stream::Stream;
use crate::{Counters, DeviceBuffer, ManagedBuffer, MemoryUse, PinnedBuffer};

/// The handle of CUDA's per-thread default stream.
const PER_THREAD_STREAM: usize = 2;

/// A GPU, the CPU or the simulator, with one stream of work on it.
///
/// Clones share the stream. Opening the same device again gives a new stream, as
/// [`Device::new_stream`] does; the two share buffers and compiled kernels.
#[derive(Clone)]
pub struct Device {
    pub(crate) stream: Arc<Stream>,
}

impl Device {
    /// The first GPU, or the CPU where there is none. A GPU that cannot be opened is an error.
    ///
    /// `NESTREL_DEVICE` overrides the choice with `cuda`, `cuda:N`, `cpu` or `sim`.
    pub fn best() -> Result<Self> {
        match std::env::var_os("NESTREL_DEVICE").filter(|name| !name.is_empty()) {
            Some(name) => (name.to_string_lossy().parse()).map_err(|error: Error| {
                Error::new(error.kind(), format!("NESTREL_DEVICE: {error}"))
            }),
            None => {
                let first = |count| if count == 0 { Ok(Self::cpu()) } else { Self::cuda(0) };
                cuda::count().and_then(first).map_err(|error| {
                    Error::new(
                        error.kind(),
                        format!("{error}; NESTREL_DEVICE=cpu runs without the GPU"),
                    )
                })
            }
        }
    }

    /// The GPU with that number, through its primary context.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::on_new_stream(&cuda::open(ordinal)?)
    }

    fn on_new_stream(context: &Arc<CudaContext>) -> Result<Self> {
        Self::from_cudarc(context.new_stream().or_fail("make a stream")?)
    }

    /// The GPU of a cudarc stream, with all work queued on that stream. The stream's context stays
    /// open until the process ends.
    pub fn from_cudarc(stream: Arc<CudaStream>) -> Result<Self> {
        if stream.cu_stream() as usize == PER_THREAD_STREAM {
            let message = "the per-thread stream differs between threads; use `new_stream()`";
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        let theirs = stream.context();
        let context = Context::get(
            |known| matches!(&known.kind, Kind::Cuda(ours, _) if ours.cu_ctx() == theirs.cu_ctx()),
            || {
                let (name, gpu) = cuda::describe(theirs)?;
                Ok((
                    Kind::Cuda(theirs.clone(), gpu.clone()),
                    name,
                    Target::new(Processor::Gpu(gpu)),
                ))
            },
        )?;
        Ok(Self { stream: Stream::new(context, Box::new(Cuda(stream))) })
    }

    /// The CPU, with all its cores.
    pub fn cpu() -> Self {
        let cores = crate::cores() as u32;
        let name = format!("cpu ({cores} core{})", if cores == 1 { "" } else { "s" });
        Self::on_host(Kind::Cpu, name, Target::new(Processor::Cpu { cores }))
    }

    /// A simulated H100. It runs the GPU's program slowly, and reports races, reads of unwritten
    /// memory and whatever else would go wrong on the card.
    pub fn simulator() -> Self {
        Self::simulating(Target::sm_90())
    }

    /// As [`Device::simulator`], with the limits of another GPU.
    pub fn simulator_of(target: &Target) -> Result<Self> {
        match target.gpu() {
            Some(_) => Ok(Self::simulating(target.clone())),
            None => Err(Error::new(ErrorKind::NoDevice, "the simulator needs a GPU as its target")),
        }
    }

    fn simulating(target: Target) -> Self {
        Self::on_host(Kind::Simulator, format!("simulator ({target})"), target)
    }

    fn on_host(kind: Kind, name: String, target: Target) -> Self {
        let is_it = |context: &Context| context.name == name && context.target == target;
        let Ok(context) = Context::get(is_it, || Ok((kind, name.clone(), target.clone()))) else {
            unreachable!("nothing here can fail")
        };
        Self { stream: Stream::new(context, Box::new(Host)) }
    }

    /// The same device with a stream, a pool and counters of its own. On a GPU, work on different
    /// streams can overlap.
    pub fn new_stream(&self) -> Result<Self> {
        match self.cudarc_stream() {
            Some(stream) => Self::on_new_stream(stream.context()),
            None => Ok(Self { stream: Stream::new(self.stream.context, Box::new(Host)) }),
        }
    }

    /// On a GPU, the stream on which work is queued.
    pub fn cudarc_stream(&self) -> Option<&Arc<CudaStream>> {
        self.stream.backend.cuda()
    }

    /// What kernels are compiled for on this device.
    pub fn target(&self) -> &Target {
        &self.stream.context.target
    }

    /// Waits for all the work queued on this stream, and reports the first fault that was
    /// [deferred](Self::defer_faults).
    pub fn synchronize(&self) -> Result<()> {
        let mut deferred = crate::lock(&self.stream.deferred);
        if !deferred.is_empty() {
            return deferred.settle(&self.stream);
        }
        drop(deferred);
        self.stream.synchronize()
    }

    /// Lets calls and replays on this stream return without waiting for the checks that are left in
    /// their launches. The next [`synchronize`](Self::synchronize) reports the first fault, so call
    /// it before you trust a buffer. The calls after a fault run all the same, within their arrays.
    ///
    /// A call with a host array or a result waits anyway, and reports its own fault.
    pub fn defer_faults(&self, defer: bool) {
        crate::lock(&self.stream.deferred).is_on = defer;
    }

    /// Copies an array to a new buffer.
    pub fn upload<T: Item, const RANK: usize>(
        &self,
        source: &(impl ArrayArg<T, RANK> + ?Sized),
    ) -> Result<DeviceBuffer<T, RANK>> {
        recording::refuse("upload")?;
        let span = source.raw().of_rank::<T>(RANK)?.span;
        let mut buffer =
            DeviceBuffer::new(&self.stream, MemoryKind::Device, &span.shape()[..RANK])?;
        buffer.copy_from(source).map(|()| buffer)
    }

    /// As [`Device::upload`], where a small array counts as one element and not as an axis.
    pub fn upload_slice<T: Data>(&self, source: &[T]) -> Result<DeviceBuffer<T, 1>> {
        recording::refuse("upload")?;
        let buffer = DeviceBuffer::new(&self.stream, MemoryKind::Device, &[source.len()])?;
        let from = crate::args::dense::<T>(source.as_ptr().cast(), &[source.len()], false);
        crate::buffer::copy(&self.stream, buffer.lent(true), from).map(|()| buffer)
    }

    /// A new buffer of zeros.
    pub fn zeros<T: Data, const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> Result<DeviceBuffer<T, RANK>> {
        DeviceBuffer::zeros(&self.stream, MemoryKind::Device, &shape)
    }

    /// A new buffer of zeros in page-locked host memory. Calls copy it as they do any host array.
    pub fn pinned<T: Data, const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> Result<PinnedBuffer<T, RANK>> {
        DeviceBuffer::zeros(&self.stream, MemoryKind::Pinned, &shape)
    }

    /// A new buffer of zeros whose pages the driver moves to whichever side touches them.
    pub fn managed<T: Data, const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> Result<ManagedBuffer<T, RANK>> {
        DeviceBuffer::zeros(&self.stream, MemoryKind::Managed, &shape)
    }

    /// What this stream has done so far.
    pub fn counters(&self) -> Counters {
        self.stream.tally.read()
    }

    /// The device memory that this stream holds.
    pub fn memory_use(&self) -> MemoryUse {
        self.stream.pool.usage()
    }

    /// Waits for this stream, and gives its idle memory back to the system.
    pub fn trim(&self) -> Result<()> {
        self.stream.pool.trim(&*self.stream.backend)
    }
}

/// Opens a device by name: `cuda`, `cuda:N`, `cpu` or `sim`.
impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::cpu()),
            ("sim", _) => Ok(Self::simulator()),
            ("cuda", _) => Self::cuda(0),
            (_, Some(Ok(ordinal))) => Self::cuda(ordinal),
            _ => {
                let message = format!("unknown device `{name}`; use cuda, cuda:N, cpu or sim");
                Err(Error::new(ErrorKind::NoDevice, message))
            }
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.stream.context.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

/// Tells devices apart, and not the streams of one.
pub fn identity(device: &Device) -> u64 {
    device.stream.context.id()
}

pub fn is_simulator(device: &Device) -> bool {
    matches!(device.stream.context.kind, Kind::Simulator)
}

/// Counts a variant that was compiled, or else read from the cache.
pub fn count_variant(device: &Device, compiled: bool) {
    let tally = &device.stream.tally;
    if compiled { &tally.compilations } else { &tally.cache_hits }.add(1);
}
