//! The untyped half of the builder, which turns operations into IR in the order they come.
//!
//! Each thread has at most one current [`Recorder`]. The typed API holds only [`Handle`]s into it,
//! which keeps values `Copy` and free of lifetimes, and lets them use Rust's operators.

mod arithmetic;
mod checks;
mod flow;
mod lower;
mod memory;
mod methods;
mod numbers;
mod signature;
mod steps;
mod views;

use std::any::Any;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use checks::Message;
use flow::Frame;
pub use flow::Target;
use lower::Item;
pub use numbers::{Kind, Num};
pub use steps::Steps;
pub use views::{Pick, Window};

use crate::ir::{
    ArrayId, FloatMode, Level, MAX_STATEMENTS, Param, Program, Rvalue, Site, SiteId, StmtKind,
    Type, Value, Var,
};
use crate::{Error, ErrorKind, Result};

/// A place in the user's source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caller {
    pub file: &'static str,
    pub line: u32,
    pub column: u32,
}

impl Caller {
    #[track_caller]
    fn here() -> Self {
        let location = Location::caller();
        Self { file: location.file(), line: location.line(), column: location.column() }
    }
}

/// Names something that a recorder holds. The default names nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handle {
    recorder: u32,
    node: u32,
}

enum Node {
    Number(Num),
    Window(Window),
    Steps(Steps),
    Label(Target),
    /// What only the language knows, such as a struct.
    Other(Rc<dyn Any>),
}

/// A function whose body is being recorded.
#[derive(Clone)]
struct Function {
    name: Arc<str>,
    floats: FloatMode,
    declared: Caller,
}

pub struct Recorder {
    id: u32,
    pub program: Program,
    /// Each node, with the scope in which it is visible.
    nodes: Vec<(Node, u32)>,
    /// Whether each scope is still open. Scope 0 is the whole kernel.
    open: Vec<bool>,
    frames: Vec<Frame>,
    functions: Vec<Function>,
    calls: usize,
    statements: usize,
    /// The parameters, each with its position in the user's list.
    params: Vec<(usize, Param)>,
    pub position: usize,
    /// Whether the extents of parameters are being computed, which are exact and cannot overflow.
    pub declaring: bool,
    /// Whether a method is under way, whose parts count as one operation.
    composing: bool,
    pub caller: Caller,
    /// The variables that cannot pass `MAX_COUNT`.
    counts: HashSet<Var>,
    sites: HashMap<Site, SiteId>,
    tables: HashMap<memory::Table, ArrayId>,
    error: Option<Error>,
}

thread_local! {
    static CURRENT: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// A build that is under way. Dropping it puts the recorder of an enclosing build back.
pub struct Build(Option<Recorder>);

impl Build {
    #[track_caller]
    pub fn begin(name: &str, floats: FloatMode, must_be_parallel: bool) -> Self {
        let (name, floats) = (name.into(), combined(FloatMode::default(), floats));
        let mut recorder = Recorder::new(Function { name, floats, declared: Caller::here() });
        recorder.program.signature.must_be_parallel = must_be_parallel;
        Self(CURRENT.replace(Some(recorder)))
    }

    pub fn finish(self) -> Result<Program> {
        CURRENT.take().expect("a nested build puts this recorder back").finish()
    }
}

impl Drop for Build {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// The rules for floats in a function that has its `own` and inherits `outer`.
fn combined(outer: FloatMode, own: FloatMode) -> FloatMode {
    let strict = outer.strict || own.strict;
    FloatMode {
        strict,
        deterministic: outer.deterministic || own.deterministic,
        fast_math: !strict && (outer.fast_math || own.fast_math),
        tf32: !strict && (outer.tf32 || own.tf32),
    }
}

/// Records one operation at the caller's line. The first error is kept for the end of the build;
/// after it, and outside any build, nothing is recorded and the result is the default.
#[track_caller]
pub fn record<R: Default>(operation: impl FnOnce(&mut Recorder) -> Result<R>) -> R {
    let (mut operation, mut result) = (Some(operation), R::default());
    dispatch(Caller::here(), &mut |recorder| {
        if let Some(operation) = operation.take() {
            result = operation(recorder)?;
        }
        Ok(())
    });
    result
}

/// The part of [`record`] that is compiled once, and not for each use.
fn dispatch(caller: Caller, operation: &mut dyn FnMut(&mut Recorder) -> Result<()>) {
    CURRENT.with_borrow_mut(|current| {
        let Some(recorder) = current.as_mut().filter(|recorder| recorder.error.is_none()) else {
            return;
        };
        recorder.caller = caller;
        if let Err(error) = operation(recorder).and_then(|()| recorder.within_size()) {
            recorder.error = Some(error.at(&recorder.place()));
        }
    });
}

/// An error in how a kernel is put together.
pub fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::new(ErrorKind::Compile, why))
}

impl Recorder {
    fn new(kernel: Function) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let mut recorder = Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            program: Program::default(),
            nodes: Vec::new(),
            open: vec![true],
            frames: vec![Frame::root()],
            caller: kernel.declared,
            functions: vec![kernel.clone()],
            calls: 0,
            statements: 0,
            params: Vec::new(),
            position: 0,
            declaring: false,
            composing: false,
            counts: HashSet::new(),
            sites: HashMap::new(),
            tables: HashMap::new(),
            error: None,
        };
        recorder.program.signature.name = kernel.name;
        recorder.site();
        recorder
    }

    fn finish(mut self) -> Result<Program> {
        if let Some(error) = self.error {
            return Err(error);
        }
        self.params.sort_by_key(|&(position, _)| position);
        self.program.signature.params = self.params.into_iter().map(|(_, param)| param).collect();
        let body = self.frames.swap_remove(0).items;
        self.program.body = lower::lower(&mut self.program, body);
        self.program.verify(Level::InOrder)?;
        Ok(self.program)
    }

    /// Makes the caller's line that of the kernel's declaration.
    pub fn declare_here(&mut self) {
        self.program.sites[0] = self.place();
        self.sites = HashMap::from([(self.place(), SiteId(0))]);
    }

    pub fn within_size(&self) -> Result<()> {
        if self.statements > MAX_STATEMENTS {
            return refuse(format!(
                "the kernel has more than {MAX_STATEMENTS} operations after inlining; \
                 use loops, or split it into kernels that the host calls"
            ));
        }
        Ok(())
    }

    fn function(&self) -> &Function {
        &self.functions[self.functions.len() - 1]
    }

    fn place(&self) -> Site {
        Site {
            kernel: self.function().name.clone(),
            file: self.caller.file.into(),
            line: self.caller.line,
            column: self.caller.column,
            floats: self.function().floats,
        }
    }

    fn site(&mut self) -> SiteId {
        let entry = self.sites.entry(self.place());
        *entry.or_insert_with_key(|site| self.program.new_site(site.clone()))
    }

    fn push(&mut self, item: Item) {
        self.statements += 1;
        let innermost = self.frames.len() - 1;
        self.frames[innermost].items.push(item);
    }

    pub fn emit(&mut self, kind: StmtKind) {
        let at = self.site();
        self.push(Item::Plain(kind.at(at)));
    }

    fn define(&mut self, ty: Type, value: Rvalue) -> Value {
        let var = self.program.new_var(ty);
        self.emit(StmtKind::Let { var, value });
        var.into()
    }

    fn hold(&mut self, node: Node) -> Handle {
        let constant = matches!(&node, Node::Number(number) if number.constant().is_some());
        let scope = if constant { 0 } else { self.frames[self.frames.len() - 1].scope };
        self.nodes.push((node, scope));
        Handle { recorder: self.id, node: self.nodes.len() as u32 - 1 }
    }

    fn node(&self, handle: Handle) -> Result<&Node> {
        match self.nodes.get(handle.node as usize) {
            Some((node, scope)) if handle.recorder == self.id && self.open[*scope as usize] => {
                Ok(node)
            }
            Some(_) if handle.recorder == self.id => refuse(
                "a value is used after the end of the loop, branch or block that made it; \
                 return it from the block, or store it in a variable made before",
            ),
            _ => refuse("a value is used outside the build of the kernel that made it"),
        }
    }
}

/// A way in and a way out for each kind of node.
macro_rules! nodes {
    ($($variant:ident($held:ty): $get:ident, $put:ident;)*) => {
        impl Recorder {$(
            pub fn $get(&self, handle: Handle) -> Result<$held> {
                match self.node(handle)? {
                    Node::$variant(held) => Ok(held.clone()),
                    _ => refuse("a value is used as one of another type"),
                }
            }

            pub fn $put(&mut self, held: $held) -> Handle {
                self.hold(Node::$variant(held))
            }
        )*}
    };
}

nodes! {
    Number(Num): number, put_number;
    Window(Window): window, put_window;
    Steps(Steps): steps, put_steps;
    Label(Target): label, put_label;
    Other(Rc<dyn Any>): other, put_other;
}
