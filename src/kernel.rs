//! A kernel, and how a call finds its code.

use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

use nestrel_dsl::ir::{Level, Program};
use nestrel_dsl::{Executable, Layout};
use nestrel_runtime::glue::{self, Caller, Digest, Loaded, Saved};
use nestrel_runtime::lock;

use crate::testing::WATCHER;
use crate::{Arg, Device, Result, Results, verify};

/// A program for any device and any sizes. It is compiled as calls need it.
///
/// Clones are cheap, and share the compiled code. A kernel that could not be built returns that
/// error from each use.
#[derive(Clone)]
pub struct Kernel(Result<Arc<Shared>>);

pub(crate) struct Shared {
    pub program: Program,
    /// The program as it was written, if that has to do with gradients.
    source: Option<Program>,
    pub caller: Caller,
    /// Its keys in saved files, the newest kind first.
    keys: OnceLock<[Digest; 2]>,
    warned: Mutex<Vec<String>>,
    pub in_order: OnceLock<(Caller, Device)>,
    #[cfg(feature = "__compiler")]
    pub variants: crate::jit::Variants,
}

impl Kernel {
    #[doc(hidden)]
    pub fn from_program(program: Result<Program>) -> Self {
        Self(program.and_then(|program| {
            program.verify(Level::InOrder)?;
            let source = program.has_regions().then(|| program.clone());
            #[cfg(feature = "__compiler")]
            let program = source.as_ref().map_or(Ok(program), crate::jit::derive_gradients)?;
            Ok(Arc::new(Shared {
                caller: Caller::new(&program),
                keys: OnceLock::new(),
                warned: Mutex::default(),
                in_order: OnceLock::new(),
                #[cfg(feature = "__compiler")]
                variants: Default::default(),
                program,
                source,
            }))
        }))
    }

    pub(crate) fn shared(&self) -> Result<&Shared> {
        self.0.as_deref().map_err(Clone::clone)
    }

    /// Runs the kernel on arguments whose types and ranks are checked at run time.
    ///
    /// A call with only device buffers, no result and no check left in its launches returns at
    /// once, in stream order. Every other call waits, and reports its own faults.
    ///
    /// # Errors
    ///
    /// Arguments that do not fit the signature, a kernel that cannot be compiled, or what would
    /// panic if the kernel ran in order. [`ErrorKind`](crate::ErrorKind) tells them apart.
    #[inline]
    pub fn call(&self, device: &Device, args: &mut [Arg<'_>]) -> Result<Results> {
        let shared = self.shared()?;
        WATCHER.get().inspect(|watcher| watcher(self, &shared.program, device, args));
        if verify::is_asked() {
            verify::call(shared, device, args)
        } else {
            shared.call(device, args)
        }
    }
}

impl Shared {
    #[inline]
    pub fn call(&self, device: &Device, args: &mut [Arg<'_>]) -> Result<Results> {
        self.caller.call(device, args, &|integers, layouts| self.find(device, integers, layouts))
    }

    pub fn keys(&self) -> [Digest; 2] {
        *self.keys.get_or_init(|| [glue::key, glue::key_of_version_1].map(|key| key(self.source())))
    }

    pub fn source(&self) -> &Program {
        self.source.as_ref().unwrap_or(&self.program)
    }

    /// Prints each warning that the kernel has not given before.
    pub fn warn(&self, warnings: &[String]) {
        let mut warned = lock(&self.warned);
        for warning in warnings {
            if !warned.contains(warning) {
                // A closed stderr is no reason to fail a call.
                let _ = writeln!(std::io::stderr(), "warning: {warning}");
                warned.push(warning.clone());
            }
        }
    }

    fn find(&self, device: &Device, integers: &[i128], layouts: &[Layout]) -> Result<Arc<Loaded>> {
        let (name, load) = (&self.program.signature.name, |code: &Executable| load(device, code));
        match glue::find_saved(device, name, || self.keys(), (integers, layouts), load)? {
            Saved::Code(loaded) => Ok(loaded),
            #[cfg(feature = "__compiler")]
            saved => {
                if let Saved::PassedOver(why) = saved {
                    self.warn(&[format!("`{name}` is compiled anew, since {why}")]);
                }
                self.variants.find(self, device, integers, layouts)
            }
            #[cfg(not(feature = "__compiler"))]
            Saved::PassedOver(why) => Err(no_compiler(&why)),
            #[cfg(not(feature = "__compiler"))]
            Saved::Nothing => {
                Err(no_compiler("no code is loaded for this kernel; call `device.load(path)`"))
            }
        }
    }
}

#[cfg(not(feature = "__compiler"))]
pub(crate) fn no_compiler(fault: &str) -> crate::Error {
    let message = format!("{fault}, or turn on nestrel's feature `jit`");
    crate::Error::new(crate::ErrorKind::Compile, message)
}

/// Takes only what the compiler made for this device, or a program with no images.
pub(crate) fn load(device: &Device, executable: &Executable) -> Result<Arc<Loaded>> {
    #[cfg(feature = "__compiler")]
    let load_cpu = crate::jit::load_cpu;
    #[cfg(not(feature = "__compiler"))]
    let load_cpu = |_: &str| Err(no_compiler("the CPU needs the compiler; use a GPU"));
    // SAFETY: the compiler's images are the code of its launches, whose accesses it has checked.
    unsafe { Loaded::new(device, executable, load_cpu) }.map(Arc::new)
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(shared) => write!(f, "Kernel({})", shared.program.signature.name),
            Err(error) => write!(f, "Kernel({error:?})"),
        }
    }
}
