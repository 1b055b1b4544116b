//! An MLIR context whose diagnostics become errors.

use std::cell::RefCell;
use std::rc::Rc;

use melior::Context;
use melior::dialect::DialectRegistry;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::ir::{Attribute, Module};
use melior::pass::PassManager;
use melior::utility;
use nestrel_dsl::{Error, ErrorKind, Result};

pub struct Session {
    context: Context,
    diagnostics: Rc<RefCell<Vec<String>>>,
}

impl Session {
    pub fn new() -> Self {
        let registry = DialectRegistry::new();
        utility::register_all_dialects(&registry);
        utility::register_all_passes();
        let context = Context::new_with_registry(&registry, false);
        utility::register_all_llvm_translations(&context);
        let diagnostics = Rc::<RefCell<Vec<String>>>::default();
        let sink = Rc::clone(&diagnostics);
        context.attach_diagnostic_handler(move |diagnostic| {
            sink.borrow_mut().push(format!("{}: {diagnostic}", diagnostic.location()));
            true
        });
        Self { context, diagnostics }
    }

    /// The error for a step that should never fail on a module that Nestrel wrote.
    pub fn failure(&self, step: &str) -> Error {
        let diagnostics = self.diagnostics.take().join("\n");
        let message = format!(
            "MLIR could not {step}, which is a bug in Nestrel; set NESTREL_DUMP to a folder to see its input\n{diagnostics}"
        );
        Error::new(ErrorKind::Compile, message)
    }

    /// Parses and verifies a module that Nestrel wrote.
    pub fn parse(&self, text: &str) -> Result<Module<'_>> {
        let module = if text.contains('\0') { None } else { Module::parse(&self.context, text) };
        module.ok_or_else(|| self.failure("read a module"))
    }

    pub fn attribute(&self, text: &str) -> Option<Attribute<'_>> {
        Attribute::parse(&self.context, text)
    }

    pub fn run(&self, module: &mut Module<'_>, passes: &str) -> Result<()> {
        let manager = PassManager::new(&self.context);
        manager.enable_verifier(false);
        utility::parse_pass_pipeline(
            manager.as_operation_pass_manager(),
            &format!("builtin.module({passes})"),
        )
        .and_then(|()| manager.run(module))
        .map_err(|error| self.failure(&format!("lower a module ({error})")))
    }

    /// The module as MLIR prints it, with source locations.
    pub fn print(&self, module: &Module<'_>) -> Result<String> {
        let flags = OperationPrintingFlags::new().enable_debug_info(true, false);
        module
            .as_operation()
            .to_string_with_flags(flags)
            .map_err(|_| self.failure("print a module"))
    }
}
