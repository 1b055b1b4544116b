//! An executable that is ready to run on one device.

use std::sync::Arc;

use nestrel_dsl::ir::{FAULT_RECORD_LEN, Origin, Program};
use nestrel_dsl::{Assumptions, Error, ErrorKind, Executable, Result};

use super::Plan;
use crate::backend::{Code, CpuLoader, cpu, cuda};
use crate::context::Kind;
use crate::graph::recording;
use crate::memory::Allocation;
use crate::sim::Simulation;
use crate::stream::Stream;
use crate::{Device, lock};

/// An executable with its code and tables on a device. It serves every stream of that device.
pub struct Loaded {
    pub(crate) program: Program,
    pub(crate) assumptions: Assumptions,
    pub(crate) plan: Plan,
    pub(crate) code: Box<dyn Code>,
    /// The device's copy of each of `Plan::tables` that has a twin.
    pub(crate) tables: Vec<Option<Arc<Allocation>>>,
}

impl Loaded {
    /// # Safety
    /// The images must be the code of the program's launches, and these must keep to their arrays
    /// in every call that the assumptions admit. The simulator needs neither.
    pub unsafe fn new(device: &Device, executable: &Executable, cpu: CpuLoader) -> Result<Self> {
        let Executable { program, assumptions, images, .. } = executable;
        let stream = &device.stream;
        let mut plan = Plan::new(program)?;
        let code: Box<dyn Code> = match &stream.context.kind {
            Kind::Cpu => Box::new(cpu::Entries::load(&plan, images, cpu)?),
            Kind::Simulator => Box::new(Simulation::new(program, &plan)?),
            Kind::Cuda(context, gpu) => Box::new(cuda::Module::load(context, gpu, &plan, images)?),
        };
        plan.launches.iter_mut().for_each(|launch| launch.launch.body = Vec::new());
        let tables = (plan.tables.iter())
            .map(|&(slot, has_twin)| match &program[plan.names.arrays[slot]].origin {
                Origin::Table(bytes) if has_twin => {
                    recording::suspended(|| Allocation::table(stream, bytes)).map(Some)
                }
                _ => Ok(None),
            })
            .collect::<Result<_>>()?;
        let program = Program { body: Vec::new(), ..program.clone() };
        Ok(Self { program, assumptions: assumptions.clone(), plan, code, tables })
    }

    /// Waits for the device, and returns the fault in a record, if it holds one.
    ///
    /// # Safety
    /// `address` must be that of `len` live `u64`s on the stream's device.
    pub(crate) unsafe fn raise(&self, stream: &Stream, address: u64, len: usize) -> Result<()> {
        let mut record = [0u64; FAULT_RECORD_LEN];
        let bytes = len.min(FAULT_RECORD_LEN) * 8;
        // SAFETY: both hold that many bytes, and the copy ends before `record` is read.
        let copied = unsafe { stream.backend.copy(record.as_mut_ptr() as u64, address, bytes) };
        copied.and(stream.synchronize())?;
        self.fault(&record).map_or(Ok(()), Err)
    }

    /// As [`Loaded::raise`], unless the stream defers faults.
    ///
    /// # Safety
    /// The same.
    pub(crate) unsafe fn raise_or_defer(
        self: &Arc<Self>,
        stream: &Stream,
        address: u64,
        len: usize,
    ) -> Result<()> {
        let mut deferred = lock(&stream.deferred);
        if deferred.is_on && len >= FAULT_RECORD_LEN {
            // SAFETY: the caller's promise.
            return unsafe { deferred.keep(stream, self, address) };
        }
        drop(deferred);
        // SAFETY: the caller's promise.
        unsafe { self.raise(stream, address, len) }
    }

    pub(crate) fn fault(&self, record: &[u64; FAULT_RECORD_LEN]) -> Option<Error> {
        Some(match self.program.faults.get(record[0].checked_sub(1)? as usize) {
            Some((fault, site)) => {
                let message = fault.message(record[1..].iter().copied());
                Error::new(fault.kind, message).at(&self.program[*site])
            }
            None => Error::new(ErrorKind::Driver, "a launch recorded an unknown fault"),
        })
    }
}
