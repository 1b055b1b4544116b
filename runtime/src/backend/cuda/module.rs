//! Loads kernel images, and launches their entries.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUjit_option};
use cudarc::driver::{CudaContext, result};
use nestrel_dsl::{Error, ErrorKind, Gpu, Image, Result};
use rustc_hash::FxHashMap;

use super::newer::{self, KernelNode, Shape};
use super::{Checked, bind, enter};
use crate::backend::{Code, Grid};
use crate::host::{Frame, LaunchPlan, Loaded, Plan};
use crate::stream::Stream;

/// The shared memory that a block can have without opting in to more.
const DEFAULT_SHARED_BYTES: i128 = 48 << 10;

/// An entry, and the registers that each of its threads needs.
type Function = (sys::CUfunction, u32);

pub struct Module {
    context: Arc<CudaContext>,
    gpu: Gpu,
    handles: Vec<sys::CUmodule>,
    /// One for each launch.
    functions: Vec<Function>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above; nothing changes after loading.
unsafe impl Sync for Module {}

impl Module {
    pub fn load(
        context: &Arc<CudaContext>,
        gpu: &Gpu,
        plan: &Plan,
        images: &[Image],
    ) -> Result<Self> {
        let (context, gpu) = (context.clone(), gpu.clone());
        let mut module = Self { context, gpu, handles: Vec::new(), functions: Vec::new() };
        if plan.launches.is_empty() {
            return Ok(module);
        }
        bind(&module.context)?;
        let mut functions = FxHashMap::default();
        let parts = match images {
            [Image::Parts(parts)] => {
                parts.iter().map(|part| (Some(&part.entries), &part.images[..])).collect()
            }
            whole => vec![(None, whole)],
        };
        for (entries, images) in parts {
            let is_here = |launch: &&LaunchPlan| {
                entries
                    .is_none_or(|entries| entries.iter().any(|name| **name == *launch.launch.name))
            };
            let launches: Vec<_> = plan.launches.iter().filter(is_here).collect();
            let names = launches.iter().map(|launch| &launch.launch.name);
            functions.extend(names.zip(module.load_part(&launches, images)?));
        }
        for LaunchPlan { launch, .. } in &plan.launches {
            module.functions.push(*functions.get(&launch.name).ok_or_else(|| {
                Error::new(
                    ErrorKind::Compile,
                    format!("there is no GPU code for `{}`", launch.name),
                )
            })?);
        }
        Ok(module)
    }

    /// Finds these launches in the first image that the driver accepts.
    fn load_part(&mut self, launches: &[&LaunchPlan], images: &[Image]) -> Result<Vec<Function>> {
        let mut refusals = String::new();
        for image in images {
            let (form, bytes) = match image {
                Image::Cubin(bytes) => ("the cubin", &bytes[..]),
                Image::Ptx(text) => ("the PTX", text.as_bytes()),
                Image::Cpu(_) | Image::Parts(_) => continue,
            };
            // A driver that loads lazily may refuse an image only when asked for an entry.
            let loaded = load_image(form, bytes).and_then(|handle| {
                self.handles.push(handle);
                launches.iter().map(|launch| self.function(handle, launch)).collect()
            });
            match loaded {
                Err(error) if error.kind() != ErrorKind::OutOfMemory => {
                    refusals += &format!("\n  {error}");
                }
                outcome => return outcome,
            }
        }
        // A broken context refuses every image, and is then the cause.
        result::ctx::synchronize().or_fail("finish its work")?;
        let message = format!(
            "no image of the kernel runs on this GPU; update the NVIDIA driver, or compile with \
             a CUDA toolkit that is no newer than it{refusals}"
        );
        Err(Error::new(ErrorKind::Compile, message))
    }

    /// Holds a launch against the limits, and describes it with pointers into `frame`.
    #[inline]
    pub(super) fn prepare(&self, of: &Loaded, grid: Grid, frame: &mut Frame) -> Result<KernelNode> {
        let (func, registers) = self.functions[grid.position];
        let launch = &of.plan.launches[grid.position];
        let (Grid { blocks, shared_bytes, .. }, threads) = (grid, launch.launch.threads);
        self.gpu.check_launch(blocks, threads, shared_bytes, registers, launch.args.len())?;
        frame.maps.clear();
        for map in &launch.maps {
            bind(&self.context)?;
            frame.maps.push(super::maps::encode(map, frame)?);
        }
        Ok(KernelNode {
            function: func,
            grid: Shape {
                blocks: [blocks as u32, 1, 1],
                threads: [threads, 1, 1],
                shared_bytes: shared_bytes as u32,
            },
            arguments: frame.arguments(launch).as_mut_ptr().cast(),
            extra: null_mut(),
            kernel: null_mut(),
            context: null_mut(),
        })
    }

    fn function(
        &self,
        handle: sys::CUmodule,
        LaunchPlan { launch, .. }: &LaunchPlan,
    ) -> Result<Function> {
        use result::function::{get_function_attribute, set_function_attribute};
        let name = CString::new(launch.name.as_bytes()).unwrap_or_default();
        // SAFETY: the module is loaded, and owns the function for as long.
        unsafe {
            let function = result::module::get_function(handle, name)
                .or_fail(&format!("find `{}` in its image", launch.name))?;
            let read =
                |attribute| get_function_attribute(function, attribute).or_fail("inspect a kernel");
            let fixed = read(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            let room = DEFAULT_SHARED_BYTES - i128::from(fixed);
            if launch.shared_bytes.as_constant().is_none_or(|bytes| bytes > room) {
                let most = self.gpu.shared_bytes_per_block as i32 - fixed;
                let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                set_function_attribute(function, limit, most)
                    .or_fail("allow more shared memory")?;
            }
            Ok((function, read(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)? as u32))
        }
    }
}

fn load_image(form: &str, bytes: &[u8]) -> Result<sys::CUmodule> {
    // A cubin must be aligned, and PTX must end in a zero.
    let mut image = vec![0u64; bytes.len() / 8 + 1];
    // SAFETY: `image` is longer than `bytes`.
    unsafe { image.as_mut_ptr().cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
    let mut log = [0u8; 2048];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast::<c_void>(), (log.len() - 1) as *mut c_void];
    let mut handle = null_mut();
    // SAFETY: the image is whole, and the log has the stated size.
    let verdict = unsafe {
        let image = image.as_ptr().cast();
        sys::cuModuleLoadDataEx(&mut handle, image, 2, options.as_mut_ptr(), values.as_mut_ptr())
    };
    verdict.or_fail(&format!("load {form}")).map(|()| handle).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Error::new(error.kind(), format!("{error} {log}").trim_end())
    })
}

impl Code for Module {
    unsafe fn launch(&self, on: &Stream, of: &Loaded, grid: Grid, frame: &mut Frame) -> Result<()> {
        let Some(stream) = on.backend.cuda() else { unreachable!("code runs on its own device") };
        let KernelNode { function: func, grid: shape, arguments, .. } =
            self.prepare(of, grid, frame)?;
        let Shape { blocks: [blocks, ..], threads: [threads, ..], shared_bytes: shared } = shape;
        let stream = enter(stream)?;
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe {
            match of.plan.launches[grid.position].is_cooperative {
                true => sys::cuLaunchCooperativeKernel(
                    func, blocks, 1, 1, threads, 1, 1, shared, stream, arguments,
                ),
                false if grid.is_early => {
                    let early = newer::Attribute {
                        id: newer::PROGRAMMATIC_STREAM_SERIALIZATION,
                        value: newer::ON,
                    };
                    let config =
                        newer::Config { grid: shape, stream, attributes: &early, count: 1 };
                    newer::cuLaunchKernelEx(&config, func, arguments, null_mut())
                }
                false => sys::cuLaunchKernel(
                    func,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared,
                    stream,
                    arguments,
                    null_mut(),
                ),
            }
        }
        .or_fail("launch a kernel")
    }

    fn cuda(&self) -> Option<&Self> {
        Some(self)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let is_idle = || bind(&self.context).is_ok() && result::ctx::synchronize().is_ok();
        if !self.handles.is_empty() && is_idle() {
            for &handle in &self.handles {
                // SAFETY: the context is idle, so nothing runs the module's code.
                let _ = unsafe { result::module::unload(handle) };
            }
        }
    }
}
