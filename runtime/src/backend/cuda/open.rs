//! Finds the driver and its GPUs, and reads their limits.

use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};
use nestrel_dsl::{Error, ErrorKind, Gpu, Result};

use super::Checked;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// CUDA 12.0. cudarc panics at the first function that a driver lacks.
const OLDEST_DRIVER: i32 = 12_000;

fn no_device(message: impl ToString) -> Error {
    Error::new(ErrorKind::NoDevice, message.to_string())
}

pub fn driver() -> Option<&'static libloading::Library> {
    static FOUND: OnceLock<Option<libloading::Library>> = OnceLock::new();
    // SAFETY: the driver's initialisers have no preconditions, and it is never unloaded.
    FOUND.get_or_init(|| unsafe { libloading::Library::new(LIBRARY) }.ok()).as_ref()
}

/// cudarc panics where the library is missing, so it is looked for first.
fn driver_is_installed() -> bool {
    driver().is_some()
}

/// The newest CUDA that the driver supports, as in 12080 for 12.8.
pub fn driver_version() -> Option<i32> {
    let mut version = 0;
    // SAFETY: the driver is there, and the call only writes the number.
    let is_known =
        driver_is_installed() && unsafe { sys::cuDriverGetVersion(&mut version) }.result().is_ok();
    is_known.then_some(version)
}

/// The number of GPUs, which is zero without a driver. A driver that fails is an error.
pub fn count() -> Result<usize> {
    if !driver_is_installed() {
        return Ok(0);
    }
    match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            return Ok(0);
        }
        started => started.or_fail("start").map_err(no_device)?,
    }
    if let Some(version @ ..OLDEST_DRIVER) = driver_version() {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        let found = format!("the NVIDIA driver supports CUDA {major}.{minor}");
        return Err(no_device(format!("{found}; install one for CUDA 12 or later")));
    }
    Ok(result::device::get_count().or_fail("count its GPUs").map_err(no_device)? as usize)
}

/// The primary context of a GPU.
pub fn open(ordinal: usize) -> Result<Arc<CudaContext>> {
    match count()? {
        0 if !driver_is_installed() => Err(no_device(format!(
            "there is no NVIDIA driver ({LIBRARY}); install one, or use `Device::cpu()`"
        ))),
        0 if result::init() == Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            Err(no_device(
                "the CUDA toolkit's stub of libcuda hides the NVIDIA driver; take its `stubs` \
                 folder out of LD_LIBRARY_PATH",
            ))
        }
        count if ordinal >= count => {
            Err(no_device(format!("there is no GPU {ordinal}: the NVIDIA driver sees {count}")))
        }
        _ => CudaContext::new(ordinal).or_fail("open the GPU").map_err(no_device),
    }
}

fn read(context: &CudaContext, attribute: Attribute) -> Result<u32> {
    // SAFETY: the handle came from the driver.
    let value = unsafe { result::device::get_attribute(context.cu_device(), attribute) };
    Ok(value.or_fail("read the GPU's limits")? as u32)
}

/// The name and the limits of a context's GPU.
pub fn describe(context: &CudaContext) -> Result<(String, Gpu)> {
    use Attribute::*;
    let read = |attribute| read(context, attribute);
    let gpu = Gpu {
        arch: read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        threads_per_multiprocessor: read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        threads_per_block: read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        blocks_per_launch: read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        registers_per_block: read(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        shared_bytes_per_block: read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        // The driver does not tell, and every GPU allows this much.
        parameter_bytes: 4096,
    };
    let model = result::device::get_name(context.cu_device()).or_fail("name the GPU")?;
    gpu.check_age(&model)?;
    Ok((format!("cuda:{} ({model}, sm_{})", context.ordinal(), gpu.arch), gpu))
}

/// Without concurrent access, touching managed memory while any kernel runs crashes the process.
pub fn require_managed(context: &CudaContext) -> Result<()> {
    match read(context, Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? {
        0 => Err(Error::new(
            ErrorKind::WrongDevice,
            "this GPU cannot share managed memory with a running host; use a pinned buffer",
        )),
        _ => Ok(()),
    }
}
