//! The processes that train together, and their sums.

use anyhow::{Result, anyhow, ensure};
use cudarc::nccl::{Comm, Id, ReduceOp};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use nestrel::{Device, DeviceBuffer};

pub struct Team {
    pub device: Device,
    pub world: SimpleCommunicator,
    /// Between GPUs.
    nccl: Option<Comm>,
}

impl Team {
    /// Each process of a machine takes a GPU of its own, or else all take the CPU.
    pub fn new(world: SimpleCommunicator) -> Result<Self> {
        let (device, neighbours) = (Device::best()?, world.split_shared(world.rank()));
        let (has_gpu, mut gpus) = (i32::from(device.cudarc_stream().is_some()), 0);
        world.all_reduce_into(&has_gpu, &mut gpus, SystemOperation::sum());
        if gpus == 0 {
            return Ok(Self { device, world, nccl: None });
        }
        ensure!(
            gpus == world.size(),
            "only {gpus} of the ranks have a GPU; set NESTREL_DEVICE=cpu"
        );
        let device = Device::cuda(neighbours.rank() as usize)
            .map_err(|error| anyhow!("{error}, and each rank needs its own; start fewer"))?;
        // SAFETY: NCCL's initialisers have no preconditions.
        ensure!(
            unsafe { cudarc::nccl::sys::is_culib_present() },
            "there is no NCCL; install libnccl2"
        );
        let mut id = [0; 128];
        if world.rank() == 0 {
            id = *Id::new().map_err(failure)?.internal();
        }
        world.process_at_rank(0).broadcast_into(&mut id[..]);
        let stream = device.cudarc_stream().expect("it is a GPU").clone();
        let nccl =
            Comm::from_rank(stream, world.rank() as usize, world.size() as usize, Id::uninit(id));
        Ok(Self { device, world, nccl: Some(nccl.map_err(failure)?) })
    }

    pub fn engine(&self) -> &'static str {
        if self.nccl.is_some() { "NCCL" } else { "MPI" }
    }

    /// This rank's part of `all`.
    pub fn share<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        let start = |rank: i32| all.len() * rank as usize / self.world.size() as usize;
        &all[start(self.world.rank())..start(self.world.rank() + 1)]
    }

    /// Gives every rank the sum of their buffers. NCCL works in the order of the device's stream.
    pub fn sum(&self, own: &DeviceBuffer<f32, 1>, total: &mut DeviceBuffer<f32, 1>) -> Result<()> {
        match &self.nccl {
            Some(nccl) => {
                nccl.all_reduce(&own.as_cudarc()?, &mut total.as_cudarc_mut()?, &ReduceOp::Sum)
                    .map_err(failure)?;
            }
            None => total.copy_from(&self.sum_on_host(&own.to_vec()?))?,
        }
        Ok(())
    }

    pub fn sum_on_host(&self, own: &[f32]) -> Vec<f32> {
        let mut total = vec![0.0; own.len()];
        self.world.all_reduce_into(own, &mut total[..], SystemOperation::sum());
        total
    }
}

fn failure(error: cudarc::nccl::result::NcclError) -> anyhow::Error {
    anyhow!("NCCL failed with {:?}; NCCL_DEBUG=WARN shows why", error.0)
}
