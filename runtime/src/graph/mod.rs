//! Records calls, and replays them as one CUDA graph.

pub mod gate;
pub mod recording;
#[cfg(test)]
mod tests;

use std::fmt;

use nestrel_dsl::Result;
use recording::Recording;
pub use recording::Step;

use crate::backend::cuda;
use crate::{Device, profile};

/// Recorded calls, which run again with almost no work on the host. Make one with
/// [`Device::record`].
///
/// It keeps its buffers and its temporaries alive, and uses what the buffers hold at each replay.
pub struct Graph {
    /// Comes first, so that it has finished with the memory before that is given back.
    native: Option<cuda::Graph>,
    recording: Recording,
}

impl Device {
    /// Records the calls, the copies between buffers and the `zeros` that `work` makes on this
    /// thread, in place of running them.
    ///
    /// Their arrays must be [`DeviceBuffer`](crate::DeviceBuffer)s or views of them, and their
    /// scalars and shapes are fixed now. Whatever needs the host at each run is an error: a host
    /// array, a result, or a branch on what the device computed.
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mut recording = Recording::of(&self.stream, work)?;
        let native = match self.stream.backend.cuda() {
            Some(stream) => Some(cuda::Graph::new(stream, &mut recording.steps)?),
            None => None,
        };
        Ok(Graph { native, recording })
    }
}

impl Graph {
    /// Queues the recorded work on the stream that recorded it, and returns at once.
    ///
    /// If a check is left in some launch, it waits instead, and reports the first call's fault,
    /// unless faults are [deferred](Device::defer_faults). The calls after that one have run all the same.
    pub fn replay(&mut self) -> Result<()> {
        recording::refuse("replay a graph")?;
        let Recording { stream, steps, buffers, records, .. } = &mut self.recording;
        let _gate = gate::enter(stream.context);
        buffers.values().try_for_each(|(memory, write)| memory.acquire(stream, *write))?;
        match &self.native {
            Some(graph) if !profile::is_active() => {
                stream.tally.launches.add(graph.launches);
                graph.launch()?;
            }
            _ => {
                let mut faulted = false;
                // SAFETY: the recording keeps all the memory of its steps alive, and the gate keeps
                // other threads from it.
                steps.iter_mut().try_for_each(|step| unsafe { step.run(stream, &mut faulted) })?;
            }
        }
        // SAFETY: as above.
        records
            .iter()
            .try_for_each(|(of, address, len)| unsafe { of.raise_or_defer(stream, *address, *len) })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Recording { steps, stream, .. } = &self.recording;
        write!(f, "Graph({} steps on {})", steps.len(), stream.context.name)
    }
}
