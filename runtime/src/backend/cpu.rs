//! Launches on the CPU: ranges of blocks, shared among the cores.

use std::ffi::c_void;
use std::sync::OnceLock;

use nestrel_dsl::{Error, ErrorKind, Image, Result};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Code, Grid};
use crate::graph::gate;
use crate::host::{Frame, Loaded, Plan};
use crate::stream::Stream;

/// About how many operations make it worth waking another core.
const WORK_PER_TASK: u64 = 100_000;
/// More tasks than cores even out blocks of uneven cost.
const TASKS_PER_CORE: u64 = 16;
/// Private arrays lie on the stack.
const WORKER_STACK_BYTES: usize = 16 << 20;

/// Takes the addresses of the first block, of the one past the last, and of each argument.
pub type CpuEntry = unsafe extern "C" fn(*mut *mut c_void);

/// Makes machine code of an `Image::Cpu`.
pub type CpuLoader = fn(&str) -> Result<Box<dyn CpuModule>>;

/// Machine code for the launches of one program.
pub trait CpuModule: Send + Sync {
    /// The code for the launch of that name, valid while `self` lives.
    fn entry(&self, name: &str) -> Option<CpuEntry>;
}

pub struct Entries {
    entries: Vec<CpuEntry>,
    _module: Option<Box<dyn CpuModule>>,
}

impl Entries {
    pub fn load(plan: &Plan, images: &[Image], loader: CpuLoader) -> Result<Self> {
        let module = images.iter().find_map(|image| match image {
            Image::Cpu(text) => Some(loader(text)),
            _ => None,
        });
        let module = module.transpose()?;
        let entries = plan.launches.iter().map(|launch| {
            let name = &launch.launch.name;
            module.as_ref().and_then(|module| module.entry(name)).ok_or_else(|| {
                Error::new(ErrorKind::Compile, format!("there is no CPU code for `{name}`"))
            })
        });
        Ok(Self { entries: entries.collect::<Result<_>>()?, _module: module })
    }
}

impl Code for Entries {
    unsafe fn launch(&self, _: &Stream, of: &Loaded, grid: Grid, frame: &mut Frame) -> Result<()> {
        let (entry, launch) = (self.entries[grid.position], &of.plan.launches[grid.position]);
        let blocks = grid.blocks.min(i64::MAX as u64);
        let worthwhile = blocks.saturating_mul(launch.launch.work_per_block) / WORK_PER_TASK;
        let arguments = &*frame.arguments(launch);
        let run = |first: u64, end: u64| {
            let mut pointers =
                [&[&raw const first as usize, &raw const end as usize], arguments].concat();
            // SAFETY: the entry takes these arguments, and no two blocks touch the same element
            // unless both read it or both are atomic.
            unsafe { entry(pointers.as_mut_ptr().cast()) };
        };
        // A waiting worker of the caller's pool takes up other jobs, which might need the gate.
        let may_wait = || !gate::is_held() || rayon::current_thread_index().is_none();
        let most = worthwhile.min(blocks);
        match (most > 1 && may_wait()).then(workers).flatten() {
            None => run(0, blocks),
            Some(pool) => {
                let tasks = most.min(pool.current_num_threads() as u64 * TASKS_PER_CORE) as usize;
                let start =
                    |task: usize| (u128::from(blocks) * task as u128 / tasks as u128) as u64;
                let tasks = (0..tasks).into_par_iter().with_max_len(1);
                pool.install(|| tasks.for_each(|task| run(start(task), start(task + 1))));
            }
        }
        Ok(())
    }
}

/// A pool of our own, in which no job ever blocks. Without one, the caller does the work.
fn workers() -> Option<&'static ThreadPool> {
    static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();
    let builder = || ThreadPoolBuilder::new().thread_name(|number| format!("nestrel-{number}"));
    POOL.get_or_init(|| builder().stack_size(WORKER_STACK_BYTES).build().ok()).as_ref()
}
