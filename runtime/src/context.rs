//! What all the streams of one device share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaContext;
use nestrel_dsl::{Gpu, Result, Target};
use rustc_hash::FxHashMap;

use crate::lock;
use crate::memory::Allocation;
use crate::stored::Digest;
use crate::stored::installed::Installed;
use crate::stream::Stream;

pub enum Kind {
    Cpu,
    Simulator,
    Cuda(Arc<CudaContext>, Gpu),
}

/// There is one for each device that a process opens, and it lasts as long as the process.
pub struct Context {
    pub kind: Kind,
    pub target: Target,
    pub name: String,
    /// A stream's position here is its own while it lives.
    pub streams: Mutex<Vec<Weak<Stream>>>,
    pub tables: Mutex<FxHashMap<Arc<[u8]>, Weak<Allocation>>>,
    /// The addresses of the idle staging buffers.
    pub staging: Mutex<Vec<u64>>,
    /// See [`crate::graph::gate`].
    pub gate: Mutex<()>,
    /// The precompiled kernels, by the keys of their programs.
    pub installed: Mutex<FxHashMap<Digest, Arc<Installed>>>,
    /// Counts the loads of precompiled kernels, each of which can change what code serves a call.
    pub generation: AtomicU64,
}

impl Context {
    /// The context for which `is_it` holds, made of a kind, a name and a target if there is none.
    pub fn get(
        is_it: impl Fn(&Self) -> bool,
        make: impl FnOnce() -> Result<(Kind, String, Target)>,
    ) -> Result<&'static Self> {
        static ALL: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        if let Some(known) = all.iter().find(|context| is_it(context)) {
            return Ok(known);
        }
        let (kind, name, target) = make()?;
        let (streams, tables, staging, gate, installed, generation) = Default::default();
        let context = Box::leak(Box::new(Self {
            kind,
            target,
            name,
            streams,
            tables,
            staging,
            gate,
            installed,
            generation,
        }));
        all.push(context);
        Ok(context)
    }

    pub fn id(&self) -> u64 {
        std::ptr::from_ref(self) as u64
    }

    /// All that the choice of code for a call depends on here.
    pub fn code_key(&self) -> [u64; 2] {
        [self.id(), self.generation.load(Ordering::Acquire)]
    }

    pub fn live_streams(&self) -> Vec<Arc<Stream>> {
        lock(&self.streams).iter().filter_map(Weak::upgrade).collect()
    }

    /// Gives the idle memory of every stream back to the system.
    pub fn trim(&self) -> Result<()> {
        self.live_streams().iter().try_for_each(|stream| stream.pool.trim(&*stream.backend))
    }
}
