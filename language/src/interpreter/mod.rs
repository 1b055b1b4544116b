//! Runs a function's tree once, and records what it does.

mod arrays;
mod calls;
mod choices;
mod comparisons;
mod constants;
mod elements;
mod expressions;
mod gradients;
mod intrinsics;
mod loops;
mod messages;
mod methods;
mod operators;
mod parameters;
mod patterns;
mod places;
mod statements;
mod variables;

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{LazyLock, Mutex, PoisonError};

pub use calls::Callable;
pub use constants::kind_named;
pub use messages::Output;
use nestrel_dsl::builder::record::{Caller, Kind, Num, Recorder, Target};
use nestrel_dsl::data::{Fact, Source};
use nestrel_dsl::ir::{self, Index};
use nestrel_dsl::{Error, ErrorKind};
use nestrel_syntax::{self as tree, Dialect, Position, Slot};
pub use parameters::attributes_of;

use crate::value::{Place, Value};

/// Why an evaluation gives no value.
pub enum Stop {
    /// It jumps or panics, so that what follows in its block cannot be reached.
    Diverged,
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub type Flow<T> = Result<T, Stop>;

pub fn refuse<T>(why: impl Into<String>) -> Flow<T> {
    Err(Stop::Error(Error::new(ErrorKind::Compile, why)))
}

/// The value, or `None` where it is not reached.
pub fn reached<T>(flow: Flow<T>) -> Flow<Option<T>> {
    match flow {
        Err(Stop::Diverged) => Ok(None),
        other => other.map(Some),
    }
}

/// A function for one set of type arguments.
#[derive(Clone)]
pub struct Instance {
    pub tree: &'static tree::Function,
    facts: Rc<[Fact]>,
}

impl Instance {
    pub fn of(source: Source) -> Self {
        static TREES: LazyLock<Mutex<HashMap<(usize, usize), &'static tree::Function>>> =
            LazyLock::new(Mutex::default);
        let function = source();
        let mut trees = TREES.lock().unwrap_or_else(PoisonError::into_inner);
        let known = trees.entry((function.tree.as_ptr().addr(), function.tree.len()));
        let tree = known
            .or_insert_with(|| stacker::grow(8 << 20, || Box::leak(tree::decode(function.tree))));
        Self { tree, facts: function.facts.into() }
    }

    fn of_library(tree: &'static tree::Function) -> Self {
        Self { tree, facts: Rc::default() }
    }
}

/// A block that is open, and where its value waits.
struct Exit {
    target: Target,
    result: Place,
    is_used: Cell<bool>,
}

/// One call of a function. A closure keeps a copy.
#[derive(Clone)]
pub struct Scope {
    function: Instance,
    locals: Vec<Option<Place>>,
    targets: Vec<(tree::Target, Rc<Exit>)>,
    /// The functions whose calls lead to this text.
    callers: Vec<usize>,
    /// For a function of the library, what rustc has said of its owner and of its result.
    asked: Rc<[Fact; 2]>,
}

impl Scope {
    fn new(function: Instance) -> Self {
        let locals = vec![None; function.tree.locals];
        Self { function, locals, targets: Vec::new(), callers: Vec::new(), asked: Rc::default() }
    }
}

pub struct Interpreter<'r> {
    pub recorder: &'r mut Recorder,
    scope: Scope,
    instances: HashMap<usize, Instance>,
    /// The outermost loop whose body has been recorded with a variable in a form that it has since left.
    stale: Option<usize>,
    /// What the user asks of the loop that the library opens next.
    request: Option<loops::Request>,
    /// For some discriminants, the conditions from which they were made.
    tags: Vec<(Num, Vec<(i128, Num)>)>,
    /// The calls under way, and all so far.
    calls: [usize; 2],
    forks: usize,
}

impl<'r> Interpreter<'r> {
    pub fn new(recorder: &'r mut Recorder) -> Self {
        let scope = Scope::new(Instance::of_library(
            crate::library::function("drop").expect("the library has it"),
        ));
        Self {
            recorder,
            scope,
            instances: HashMap::new(),
            stale: None,
            request: None,
            tags: Vec::new(),
            calls: [0; 2],
            forks: 0,
        }
    }

    fn instance(&mut self, source: Source) -> Instance {
        self.instances.entry(source as usize).or_insert_with(|| Instance::of(source)).clone()
    }

    fn dialect(&self) -> Dialect {
        self.scope.function.tree.dialect
    }

    fn in_library(&self) -> bool {
        self.dialect() == Dialect::Library
    }

    fn fact(&self, slot: impl Into<Option<Slot>>) -> &Fact {
        static NOTHING: LazyLock<Fact> = LazyLock::new(Fact::default);
        slot.into().and_then(|slot| self.scope.function.facts.get(slot)).unwrap_or(&NOTHING)
    }

    /// Gives what is recorded next this place. The library's work has that of its caller.
    fn locate(&mut self, (line, column): Position) {
        if !self.in_library() {
            self.recorder.caller = Caller { file: &self.scope.function.tree.file, line, column };
        }
    }

    fn within<R>(&mut self, scope: Scope, inside: impl FnOnce(&mut Self) -> R) -> R {
        let outside = std::mem::replace(&mut self.scope, scope);
        let result = inside(self);
        self.scope = outside;
        result
    }

    /// The scalar behind any references. A literal takes `kind`.
    fn beside(&mut self, value: &Value, kind: Kind) -> Flow<Num> {
        match value {
            Value::Number(number) => Ok(number.clone()),
            Value::Open(text) => Ok(self.recorder.literal(kind, text)?),
            Value::Reference(place) => self.load(place).and_then(|value| self.beside(&value, kind)),
            _ => refuse("expected a scalar; give a subscript for each axis, in a loop if need be"),
        }
    }

    pub fn number(&mut self, value: &Value) -> Flow<Num> {
        self.beside(value, Kind::USIZE)
    }

    fn index(&mut self, expr: &'static tree::Expr) -> Flow<Index> {
        let value = self.value(expr)?;
        Ok(self.number(&value)?.index())
    }

    fn condition(&mut self, holds: &Num) -> ir::Value {
        self.recorder.machine(holds)
    }
}
