//! Parsing and upstream passes, through MLIR's C API.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use melior::Context;
use melior::dialect::DialectRegistry;
use melior::pass::PassManager;
use melior::utility::{parse_pass_pipeline, register_all_dialects, register_all_passes};
use mlir_sys::*;

/// The longest message or type that is quoted from MLIR.
const MAX_QUOTE: usize = 400;
/// Bytecode must lie at a multiple of the alignment of each resource in it.
const ALIGNMENT: usize = 4096;

/// Why MLIR, or the scan before it, rejects a file.
pub struct Complaint {
    pub line: Option<u32>,
    pub message: String,
}

impl Complaint {
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }
}

/// A verified module, with all that it refers to.
pub struct Parsed {
    module: MlirModule,
    context: Context,
    first_error: Rc<RefCell<Option<Complaint>>>,
    _buffer: Vec<u8>,
}

impl Parsed {
    pub fn new(source: &[u8]) -> Result<Self, Complaint> {
        let registry = DialectRegistry::new();
        register_all_dialects(&registry);
        let context = Context::new_with_registry(&registry, false);
        context.set_allow_unregistered_dialects(true);
        let first_error = Rc::new(RefCell::new(None));
        let sink = Rc::clone(&first_error);
        // SAFETY: the handler's data is a counted reference, which `release` gives up.
        unsafe {
            mlirContextAttachDiagnosticHandler(
                context.to_raw(),
                Some(record),
                Rc::into_raw(sink) as *mut _,
                Some(release),
            );
        }

        let mut buffer = vec![0; source.len() + ALIGNMENT + 1];
        let start = buffer.as_ptr().align_offset(ALIGNMENT);
        buffer[start..][..source.len()].copy_from_slice(source);
        // SAFETY: the buffer outlives the module, and has the NUL after it that the lexer expects.
        let module = unsafe {
            mlirModuleCreateParse(context.to_raw(), borrowed(&buffer[start..][..source.len()]))
        };
        let parsed = Self { module, context, first_error, _buffer: buffer };
        if module.ptr.is_null() { Err(parsed.complaint()) } else { Ok(parsed) }
    }

    /// The module's operation, which is valid until `self` is changed or dropped.
    pub fn root(&self) -> MlirOperation {
        // SAFETY: `new` returns only a module that is not null.
        unsafe { mlirModuleGetOperation(self.module) }
    }

    /// Whether an operation of this name belongs to one of MLIR's own dialects.
    pub fn knows(&self, operation: &str) -> bool {
        self.context.is_registered_operation(operation)
    }

    /// Makes `entry` the only public function, and keeps bufferization from writing its tensors.
    pub fn keep_only(&mut self, entry: &str) {
        let context = self.context.to_raw();
        let mut pending = vec![self.root()];
        // SAFETY: every handle comes from the live module, and each attribute that is read is one
        // that the verifier demands of a function.
        unsafe {
            let set = |op, name: &str, value: &str| {
                let value = format!("{value}\0");
                let value =
                    mlirAttributeParseGet(context, borrowed(&value.as_bytes()[..value.len() - 1]));
                mlirOperationSetAttributeByName(op, borrowed(name.as_bytes()), value);
            };
            let get =
                |op, name: &str| mlirOperationGetAttributeByName(op, borrowed(name.as_bytes()));
            while let Some(op) = pending.pop() {
                match &*string(mlirIdentifierStr(mlirOperationGetName(op))) {
                    "builtin.module" => pending
                        .extend(operations(mlirRegionGetFirstBlock(mlirOperationGetRegion(op, 0)))),
                    "func.func" if string(mlirStringAttrGetValue(get(op, "sym_name"))) == entry => {
                        let inputs = mlirFunctionTypeGetNumInputs(mlirTypeAttrGetValue(get(
                            op,
                            "function_type",
                        )));
                        let each = vec!["{bufferization.writable = false}"; inputs as usize];
                        set(op, "arg_attrs", &format!("[{}]", each.join(",")));
                        set(op, "sym_visibility", "\"public\"");
                    }
                    "func.func" => set(op, "sym_visibility", "\"private\""),
                    _ => {}
                }
            }
        }
    }

    /// Turns branches between blocks into `scf`. The upstream pass sees only `func.func`, so each
    /// `gpu.func` lends it its body.
    pub fn lift_branches(&mut self) -> Result<(), Complaint> {
        const STAND_IN: &[u8] = b"func.func private @stand_in()\0";
        self.run("symbol-dce")?;
        let (mut pending, mut loans) = (vec![self.root()], Vec::new());
        // SAFETY: every handle comes from the live module, and each of these operations has one
        // region. The stand-ins are ours, and nothing verifies the module while they are in it.
        unsafe {
            let body = |op| mlirOperationGetRegion(op, 0);
            while let Some(op) = pending.pop() {
                match &*string(mlirIdentifierStr(mlirOperationGetName(op))) {
                    "builtin.module" | "gpu.module" => {
                        pending.extend(operations(mlirRegionGetFirstBlock(body(op))))
                    }
                    "gpu.func" => {
                        let text = borrowed(&STAND_IN[..STAND_IN.len() - 1]);
                        let stand_in = mlirOperationCreateParse(self.context.to_raw(), text, text);
                        mlirBlockInsertOwnedOperationBefore(
                            mlirOperationGetBlock(op),
                            op,
                            stand_in,
                        );
                        mlirRegionTakeBody(body(stand_in), body(op));
                        loans.push((op, stand_in));
                    }
                    _ => {}
                }
            }
            let outcome = self.run_with("lift-cf-to-scf", false);
            for (kernel, stand_in) in loans {
                mlirRegionTakeBody(body(kernel), body(stand_in));
                mlirOperationDestroy(stand_in);
            }
            outcome
        }
    }

    /// Puts in the place of each operation the body of the function that `replacement` writes for it, if
    /// any. That has one block, takes the first operands, and gives the one result.
    pub fn replace_each(
        &mut self,
        replacement: unsafe fn(MlirOperation) -> Option<String>,
    ) -> Result<(), Complaint> {
        // SAFETY: every handle comes from the live module. An operation that is replaced has no regions,
        // so nothing else in the list goes with it.
        unsafe {
            for op in with_all_inside(self.root()) {
                let Some(text) = replacement(op).map(|text| text + "\0") else { continue };
                let text = borrowed(&text.as_bytes()[..text.len() - 1]);
                let function = mlirOperationCreateParse(self.context.to_raw(), text, borrowed(b""));
                if function.ptr.is_null() {
                    let line = position(mlirOperationGetLocation(op)).map(|it| it.1);
                    return Err(Complaint { line, ..self.complaint() });
                }
                for inner in with_all_inside(function) {
                    mlirOperationSetLocation(inner, mlirOperationGetLocation(op));
                }
                let block = mlirRegionGetFirstBlock(mlirOperationGetRegion(function, 0));
                for at in 0..mlirBlockGetNumArguments(block) {
                    mlirValueReplaceAllUsesOfWith(
                        mlirBlockGetArgument(block, at),
                        mlirOperationGetOperand(op, at),
                    );
                }
                let body = operations(block);
                let (&end, body) = body.split_last().expect("a function ends with its return");
                body.iter().for_each(|&inner| mlirOperationMoveBefore(inner, op));
                mlirValueReplaceAllUsesOfWith(
                    mlirOperationGetResult(op, 0),
                    mlirOperationGetOperand(end, 0),
                );
                mlirOperationDestroy(function);
                mlirOperationDestroy(op);
            }
        }
        Ok(())
    }

    pub fn run(&mut self, passes: &str) -> Result<(), Complaint> {
        self.run_with(passes, true)
    }

    fn run_with(&mut self, passes: &str, verifier: bool) -> Result<(), Complaint> {
        register_all_passes();
        let manager = PassManager::new(&self.context);
        manager.enable_verifier(verifier);
        parse_pass_pipeline(
            manager.as_operation_pass_manager(),
            &format!("builtin.module({passes})"),
        )
        .map_err(|error| Complaint { line: None, message: error.to_string() })?;
        // SAFETY: the manager and the module share a context, and both are live.
        let outcome = unsafe { mlirPassManagerRunOnOp(manager.to_raw(), self.root()) };
        if outcome.value == 0 { Err(self.complaint()) } else { Ok(()) }
    }

    fn complaint(&self) -> Complaint {
        let silent = || Complaint { line: None, message: "MLIR rejects this file".into() };
        self.first_error.take().unwrap_or_else(silent)
    }
}

impl Drop for Parsed {
    fn drop(&mut self) {
        if !self.module.ptr.is_null() {
            // SAFETY: the module is ours, and goes before its context and its buffer.
            unsafe { mlirModuleDestroy(self.module) };
        }
    }
}

unsafe extern "C" fn record(diagnostic: MlirDiagnostic, sink: *mut c_void) -> MlirLogicalResult {
    // SAFETY: MLIR passes a live diagnostic, and the data that `Parsed::new` attached.
    unsafe {
        if mlirDiagnosticGetSeverity(diagnostic) == MlirDiagnosticSeverity_MlirDiagnosticError {
            let line = position(mlirDiagnosticGetLocation(diagnostic)).map(|(_, line, _)| line);
            let mut message = quoted(printed(diagnostic, mlirDiagnosticPrint));
            // Only the note names the operation, which it prints in the generic form.
            if message == "op was not bufferized" && mlirDiagnosticGetNumNotes(diagnostic) > 0 {
                let note = printed(mlirDiagnosticGetNote(diagnostic, 0), mlirDiagnosticPrint);
                if let Some(name) = note.split('"').nth(1) {
                    message = format!("`{name}` is not supported; lower it to linalg or to loops");
                }
            }
            if let Some(name) = message
                .strip_prefix("failed to legalize operation '")
                .and_then(|it| it.split('\'').next())
            {
                message = format!(
                    "`{name}` is not supported in this form; lower it to linalg or to loops"
                );
            }
            (*sink.cast::<RefCell<Option<Complaint>>>())
                .borrow_mut()
                .get_or_insert(Complaint { line, message });
        }
    }
    MlirLogicalResult { value: 1 }
}

unsafe extern "C" fn release(sink: *mut c_void) {
    // SAFETY: this is the reference that `Parsed::new` made raw, and MLIR releases it once.
    drop(unsafe { Rc::from_raw(sink.cast::<RefCell<Option<Complaint>>>()) });
}

pub fn borrowed(bytes: &[u8]) -> MlirStringRef {
    MlirStringRef { data: bytes.as_ptr().cast(), length: bytes.len() }
}

/// # Safety
/// `text` must refer to live bytes.
pub unsafe fn string(text: MlirStringRef) -> String {
    if text.length == 0 {
        return String::new();
    }
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.data.cast(), text.length) })
        .into_owned()
}

/// What one of MLIR's print functions writes.
///
/// # Safety
/// `object` must be live.
pub unsafe fn printed<T>(
    object: T,
    print: unsafe extern "C" fn(T, MlirStringCallback, *mut c_void),
) -> String {
    unsafe extern "C" fn append(piece: MlirStringRef, text: *mut c_void) {
        // SAFETY: the data is the string below, and the piece lives for this call.
        unsafe { *text.cast::<String>() += &string(piece) };
    }
    let mut text = String::new();
    // SAFETY: the caller's promise.
    unsafe { print(object, Some(append), (&raw mut text).cast()) };
    text
}

/// `text`, cut to a length that suits a message.
pub fn quoted(text: String) -> String {
    match text.char_indices().nth(MAX_QUOTE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// The file, line and column of the innermost position in a location.
///
/// # Safety
/// `location` must be live.
pub unsafe fn position(location: MlirLocation) -> Option<(String, u32, u32)> {
    // SAFETY: each getter follows the test for its kind of location.
    unsafe {
        if mlirLocationIsAFileLineColRange(location) {
            let file = string(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)));
            let line = mlirLocationFileLineColRangeGetStartLine(location) as u32;
            let column = mlirLocationFileLineColRangeGetStartColumn(location) as u32;
            (line > 0).then_some((file, line, column))
        } else if mlirLocationIsACallSite(location) {
            position(mlirLocationCallSiteGetCallee(location))
        } else if mlirLocationIsAName(location) {
            position(mlirLocationNameGetChildLoc(location))
        } else if mlirLocationIsAFused(location) {
            let mut parts = vec![location; mlirLocationFusedGetNumLocations(location) as usize];
            mlirLocationFusedGetLocations(location, parts.as_mut_ptr());
            position(*parts.first()?)
        } else {
            None
        }
    }
}

/// # Safety
/// `block` must be live and not null.
pub unsafe fn operations(block: MlirBlock) -> Vec<MlirOperation> {
    let present = |op: MlirOperation| (!op.ptr.is_null()).then_some(op);
    // SAFETY: the caller's promise; the list ends with a null handle.
    unsafe {
        std::iter::successors(present(mlirBlockGetFirstOperation(block)), |&op| {
            present(mlirOperationGetNextInBlock(op))
        })
        .collect()
    }
}

/// # Safety
/// `root` must be live.
unsafe fn with_all_inside(root: MlirOperation) -> Vec<MlirOperation> {
    unsafe extern "C" fn note(op: MlirOperation, found: *mut c_void) -> MlirWalkResult {
        // SAFETY: the data is the list below.
        unsafe { (*found.cast::<Vec<MlirOperation>>()).push(op) };
        MlirWalkResult_MlirWalkResultAdvance
    }
    let mut found = Vec::new();
    // SAFETY: the caller's promise.
    unsafe {
        mlirOperationWalk(root, Some(note), (&raw mut found).cast(), MlirWalkOrder_MlirWalkPreOrder)
    };
    found
}
