//! From the LLVM dialect to PTX, through LLVM's C API.
//!
//! MLIR's `gpu-module-to-binary` does the same, but only with one of LLVM's pipelines for C. Those
//! take several times as long on code that is already inlined, unrolled and vectorised.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Once;

use melior::ir::operation::OperationRef;
use mlir_sys::*;

const TRIPLE: &CStr = c"nvptx64-nvidia-cuda";

/// Moves private arrays to registers, inlines libdevice, simplifies, tidies the loops, and unrolls
/// the short ones. No pass vectorises: our own has, and `ptxas` pairs up conversions to halves.
const PASSES: &str = "nvvm-reflect,
    function(nvvm-intr-range, instsimplify, adce, sroa, early-cse, simplifycfg), always-inline, globaldce,
    function(
        sroa, early-cse<memssa>, instcombine<no-verify-fixpoint>, simplifycfg,
        speculative-execution, jump-threading, correlated-propagation, simplifycfg,
        reassociate, constraint-elimination,
        loop-mssa(loop-instsimplify, loop-simplifycfg, licm<no-allowspeculation>, loop-rotate, licm,
                  simple-loop-unswitch),
        simplifycfg, instcombine<no-verify-fixpoint>, loop(indvars, loop-deletion, loop-unroll-full),
        sroa, early-cse<memssa>, instcombine<no-verify-fixpoint>, adce, loop-mssa(licm),
        simplifycfg<hoist-common-insts;sink-common-insts>,
        loop-unroll<O3>, sroa<preserve-cfg>, infer-alignment, instcombine<no-verify-fixpoint>,
        loop-mssa(licm), div-rem-pairs, simplifycfg<speculate-unpredictables>)";

/// Several of those take time by the square of the branches, so code with more gets only these.
const MAX_BRANCHES: usize = 1000;
const LINEAR_PASSES: &str =
    "nvvm-reflect, function(nvvm-intr-range, sroa, early-cse), always-inline,
    globaldce, function(sroa, early-cse, instsimplify, adce, infer-alignment)";

/// `LLVMCodeGenLevelDefault`. The next level differs by two more runs of GVN.
const CODE_LEVEL: c_int = 2;

// What `mlir-sys` links but does not declare.
unsafe extern "C" {
    safe fn LLVMInitializeNVPTXTargetInfo();
    safe fn LLVMInitializeNVPTXTarget();
    safe fn LLVMInitializeNVPTXTargetMC();
    safe fn LLVMInitializeNVPTXAsmPrinter();
    fn LLVMGetTargetFromTriple(
        triple: *const c_char,
        target: *mut *mut c_void,
        error: *mut *mut c_char,
    ) -> LLVMBool;
    fn LLVMCreateTargetMachine(
        target: *mut c_void,
        triple: *const c_char,
        chip: *const c_char,
        features: *const c_char,
        level: c_int,
        relocation: c_int,
        code_model: c_int,
    ) -> *mut c_void;
    fn LLVMDisposeTargetMachine(machine: *mut c_void);
    fn LLVMCreateTargetDataLayout(machine: *mut c_void) -> *mut c_void;
    fn LLVMSetModuleDataLayout(module: LLVMModuleRef, layout: *mut c_void);
    fn LLVMDisposeTargetData(layout: *mut c_void);
    fn LLVMGetBitcodeModuleInContext2(
        context: LLVMContextRef,
        bitcode: LLVMMemoryBufferRef,
        module: *mut LLVMModuleRef,
    ) -> LLVMBool;
    fn LLVMLinkModules2(into: LLVMModuleRef, consumed: LLVMModuleRef) -> LLVMBool;
    safe fn LLVMCreatePassBuilderOptions() -> *mut c_void;
    fn LLVMDisposePassBuilderOptions(options: *mut c_void);
    fn LLVMRunPasses(
        module: LLVMModuleRef,
        passes: *const c_char,
        machine: *mut c_void,
        options: *mut c_void,
    ) -> *mut c_void;
    fn LLVMGetErrorMessage(consumed: *mut c_void) -> *mut c_char;
    fn LLVMDisposeErrorMessage(message: *mut c_char);
    fn LLVMTargetMachineEmitToMemoryBuffer(
        machine: *mut c_void,
        module: LLVMModuleRef,
        file_type: c_int,
        error: *mut *mut c_char,
        output: *mut LLVMMemoryBufferRef,
    ) -> LLVMBool;
}

/// What LLVM said.
type Outcome<T> = Result<T, String>;

/// An LLVM module for one kind of GPU.
pub struct Kernels {
    /// Owns the module.
    context: LLVMContextRef,
    module: LLVMModuleRef,
    machine: *mut c_void,
    /// Where the context reports errors. Left to itself, it would end the process.
    errors: *mut String,
}

impl Kernels {
    /// Translates a `gpu.module` that holds only the LLVM and NVVM dialects.
    pub fn new(module: OperationRef<'_, '_>, chip: &str, ptx_version: u32) -> Outcome<Self> {
        static BACK_END: Once = Once::new();
        BACK_END.call_once(|| {
            LLVMInitializeNVPTXTargetInfo();
            LLVMInitializeNVPTXTarget();
            LLVMInitializeNVPTXTargetMC();
            LLVMInitializeNVPTXAsmPrinter();
        });
        let (chip, features) = (c_string(chip), c_string(&format!("+ptx{ptx_version}")));
        // SAFETY: every string ends in a zero, and each handle is checked before it is used.
        unsafe {
            let mut target = null_mut();
            if LLVMGetTargetFromTriple(TRIPLE.as_ptr(), &mut target, null_mut()) != 0 {
                return Err("it was built without its NVPTX target".into());
            }
            let (triple, chip, features) = (TRIPLE.as_ptr(), chip.as_ptr(), features.as_ptr());
            let mut this = Self {
                context: LLVMContextCreate(),
                module: null_mut(),
                machine: LLVMCreateTargetMachine(target, triple, chip, features, CODE_LEVEL, 0, 0),
                errors: Box::into_raw(Box::default()),
            };
            LLVMContextSetDiagnosticHandler(this.context, Some(keep_error), this.errors.cast());
            this.module = mlirTranslateModuleToLLVMIR(module.to_raw(), this.context);
            this.check(this.module.is_null() || this.machine.is_null())?;
            this.aim(this.module);
            Ok(this)
        }
    }

    /// The functions that are called but not defined, other than LLVM's own.
    pub fn imports(&self) -> Vec<String> {
        // SAFETY: the module is alive, and a name has the length that comes with it.
        unsafe {
            let imported = |&function: &LLVMValueRef| {
                LLVMIsDeclaration(function) != 0
                    && LLVMGetIntrinsicID(function) == 0
                    && !LLVMGetFirstUse(function).is_null()
            };
            let name = |function| {
                let mut length = 0;
                text(LLVMGetValueName2(function, &mut length), length)
            };
            functions(self.module).filter(imported).map(name).collect()
        }
    }

    /// Takes the functions that are called from a file of bitcode, and reads no others.
    pub fn link(&mut self, library: &Path) -> Outcome<()> {
        let bitcode = std::fs::read(library).map_err(|error| error.to_string())?;
        let relink = |module, from, to| {
            // SAFETY: called only on modules that are alive.
            for function in unsafe { functions(module) } {
                // SAFETY: as above.
                unsafe {
                    if LLVMIsDeclaration(function) == 0 && LLVMGetLinkage(function) == from {
                        LLVMSetLinkage(function, to);
                    }
                }
            }
        };
        // SAFETY: the library owns the buffer once it is read, and the linker then consumes it.
        unsafe {
            let (start, name) = (bitcode.as_ptr().cast(), c"library".as_ptr());
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(start, bitcode.len(), name);
            let mut library = null_mut();
            if LLVMGetBitcodeModuleInContext2(self.context, buffer, &mut library) != 0 {
                LLVMDisposeMemoryBuffer(buffer);
                return self.check(true);
            }
            self.aim(library);
            relink(library, LLVMLinkage_LLVMExternalLinkage, LLVMLinkage_LLVMLinkOnceODRLinkage);
            self.check(LLVMLinkModules2(self.module, library) != 0)?;
        }
        relink(self.module, LLVMLinkage_LLVMLinkOnceODRLinkage, LLVMLinkage_LLVMInternalLinkage);
        Ok(())
    }

    pub fn optimise(&mut self, branches: usize) -> Outcome<()> {
        let passes = if branches <= MAX_BRANCHES { PASSES } else { LINEAR_PASSES };
        let passes = c_string(&passes.split_whitespace().collect::<String>());
        let options = LLVMCreatePassBuilderOptions();
        // SAFETY: the handles are alive, and an error is consumed once.
        unsafe {
            let error = LLVMRunPasses(self.module, passes.as_ptr(), self.machine, options);
            LLVMDisposePassBuilderOptions(options);
            if !error.is_null() {
                let message = LLVMGetErrorMessage(error);
                *self.errors += &CStr::from_ptr(message).to_string_lossy();
                LLVMDisposeErrorMessage(message);
            }
            self.check(!error.is_null())
        }
    }

    pub fn into_ptx(self) -> Outcome<String> {
        const ASSEMBLY: c_int = 0;
        let (mut error, mut output) = (null_mut(), null_mut());
        // SAFETY: the handles are alive. A buffer comes back in any case, and a message on failure.
        unsafe {
            let Self { machine, module, .. } = self;
            let failed = LLVMTargetMachineEmitToMemoryBuffer(
                machine,
                module,
                ASSEMBLY,
                &mut error,
                &mut output,
            ) != 0;
            let ptx = text(LLVMGetBufferStart(output), LLVMGetBufferSize(output));
            LLVMDisposeMemoryBuffer(output);
            if failed {
                *self.errors += &take_message(error);
            }
            self.check(failed).map(|()| ptx)
        }
    }

    /// Marks a module as being for this machine.
    ///
    /// # Safety
    /// The module is alive.
    unsafe fn aim(&self, module: LLVMModuleRef) {
        // SAFETY: the caller's promise. The module copies the layout.
        unsafe {
            let layout = LLVMCreateTargetDataLayout(self.machine);
            LLVMSetModuleDataLayout(module, layout);
            LLVMDisposeTargetData(layout);
            LLVMSetTarget(module, TRIPLE.as_ptr());
        }
    }

    fn check(&self, failed: bool) -> Outcome<()> {
        // SAFETY: the text lives as long as `self`, and LLVM is not running.
        let errors = unsafe { &*self.errors };
        if failed || !errors.is_empty() { Err(errors.trim_end().into()) } else { Ok(()) }
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: all three are ours alone. The context, which refers to the text, goes before it.
        unsafe {
            LLVMContextDispose(self.context);
            LLVMDisposeTargetMachine(self.machine);
            drop(Box::from_raw(self.errors));
        }
    }
}

/// # Safety
/// `errors` is [`Kernels::errors`].
unsafe extern "C" fn keep_error(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: the caller's promise, and the diagnostic lives for this call.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity_LLVMDSError {
            let line = take_message(LLVMGetDiagInfoDescription(diagnostic)) + "\n";
            *errors.cast::<String>() += &line;
        }
    }
}

/// # Safety
/// The module outlives the iterator, and loses no function meanwhile.
unsafe fn functions(module: LLVMModuleRef) -> impl Iterator<Item = LLVMValueRef> {
    let found = |function: LLVMValueRef| (!function.is_null()).then_some(function);
    // SAFETY: the caller's promise.
    unsafe {
        let first = found(LLVMGetFirstFunction(module));
        std::iter::successors(first, move |&function| found(LLVMGetNextFunction(function)))
    }
}

/// # Safety
/// LLVM made the message, and nothing else frees it.
unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    }
}

/// # Safety
/// So many bytes can be read there.
unsafe fn text(start: *const c_char, length: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start.cast(), length) }).into()
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
