//! Machine code for the CPU, through MLIR's execution engine.

use std::ffi::c_void;

use melior::StringRef;
use mlir_sys::{
    MlirExecutionEngine, mlirExecutionEngineCreate, mlirExecutionEngineDestroy,
    mlirExecutionEngineLookupPacked,
};
use nestrel_dsl::Result;

use super::session::Session;

const TO_LLVM: &str = "convert-scf-to-cf{allow-pattern-rollback=false},
    convert-math-to-llvm, convert-arith-to-llvm, finalize-memref-to-llvm,
    convert-func-to-llvm{use-bare-ptr-memref-call-conv=1}, convert-cf-to-llvm, reconcile-unrealized-casts";

/// Machine code for the launches of one `Image::Cpu`.
pub struct CpuCode(MlirExecutionEngine);

/// Takes the addresses of its arguments: the first block and the one past the last, as `i64`, and
/// then each of `Launch::args`.
pub type CpuEntry = unsafe extern "C" fn(*mut *mut c_void);

// SAFETY: the engine keeps nothing of the MLIR context, and LLVM's JIT locks its own lookups.
#[allow(unsafe_code)]
unsafe impl Send for CpuCode {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl Sync for CpuCode {}

#[allow(unsafe_code)]
impl CpuCode {
    pub fn load(module: &str) -> Result<Self> {
        let session = Session::new();
        let mut module = session.parse(module)?;
        session.run(&mut module, TO_LLVM)?;
        // SAFETY: the module is alive and in the LLVM dialect, and no libraries are named. melior's
        // own wrapper is of no use here, since it hides a failure.
        let engine = unsafe {
            mlirExecutionEngineCreate(module.to_raw(), 3, 0, std::ptr::null(), false, false)
        };
        if engine.ptr.is_null() {
            return Err(session.failure("compile for this CPU"));
        }
        Ok(Self(engine))
    }

    /// The code for the launch of that name, valid while `self` lives.
    pub fn entry(&self, name: &str) -> Option<CpuEntry> {
        // SAFETY: the engine is alive, and gives null or a wrapper of exactly this signature.
        unsafe {
            std::mem::transmute(mlirExecutionEngineLookupPacked(
                self.0,
                StringRef::new(name).to_raw(),
            ))
        }
    }
}

#[allow(unsafe_code)]
impl Drop for CpuCode {
    fn drop(&mut self) {
        // SAFETY: the engine is ours alone, and is not used again.
        unsafe { mlirExecutionEngineDestroy(self.0) }
    }
}
