//! Expressions and statements.

use crate::{Extents, Local, Pattern, Position, Slot, nodes};

/// The number of a block that jumps can leave. 0 is the function.
pub type Target = usize;

nodes! {
    pub struct Expr {
        pub at: Position,
        pub kind: Box<ExprKind>,
    }

    pub enum ExprKind {
        Literal { text: String, ty: Type },
        Text(String),
        Local(Local),
        /// A constant, a variant without fields, or a function that is not called.
        Outer { text: String, value: Slot, callee: Callee },
        Field(Expr, Member),
        Tuple(Vec<Expr>),
        /// A struct or a variant.
        Construct { ty: Slot, name: String, fields: Vec<(Member, Expr)>, rest: Option<Expr> },
        List { elements: Vec<Expr>, ty: Option<Slot> },
        Repeat { element: Expr, lengths: Vec<Expr>, ty: Option<Slot> },
        Range(Range),
        Index { array: Expr, subscripts: Vec<Expr>, custom: Option<Slot> },
        Borrow { place: Expr, mutable: bool },
        Deref(Expr),
        /// The scalar behind any references, or else the value as it is.
        Peel(Expr),
        Unary(Operator, Expr),
        /// `a + b - c ..`, so that a long sum nests no deeper.
        Chain(Expr, Vec<(Operator, Expr)>),
        Cast(Expr, Type),
        /// A tuple or an array of places is assigned part by part, and a text stands for `_`.
        Assign { to: Expr, value: Expr },
        Update { to: Expr, operator: Operator, value: Expr },
        Call { callee: Callee, arguments: Vec<Expr> },
        CallValue { callee: Expr, arguments: Vec<Expr> },
        Method { receiver: Expr, callee: Callee, arguments: Vec<Expr> },
        Closure(Closure),
        Block { statements: Vec<Stmt>, value: Option<Expr> },
        Labelled(Target, Expr),
        /// `if` without `else`.
        When(Vec<Test>, Expr),
        Choice(Choice),
        For(Loop),
        /// `while`, or with no tests `loop`.
        While(Vec<Test>, Expr),
        Exit(Target, Option<Expr>),
        Try(Expr, Target),
        Assert { holds: Expr, message: Vec<Piece> },
        AssertCompared { equal: bool, sides: [Expr; 2], message: Vec<Piece> },
        Panic(Vec<Piece>),
        Print { pieces: Vec<Piece>, to_stderr: bool },
        /// What cannot run on a device, which is an error only if a kernel reaches it.
        Refused(String),
    }

    pub enum Type {
        Primitive(String),
        Inferred(Slot),
        /// That of a neighbour, in the library.
        Open,
    }

    pub enum Member {
        Named(String),
        Position(usize),
    }

    pub struct Range {
        pub start: Option<Expr>,
        pub end: Option<Expr>,
        pub inclusive: bool,
    }

    pub struct Operator {
        /// The method of its trait, such as `add` or `lt`; or `&&` or `||`.
        pub name: String,
        /// The user's own implementation.
        pub custom: Option<Slot>,
    }

    /// What is known of a function or a method.
    #[derive(Default)]
    pub struct Callee {
        pub name: String,
        /// Its body, if it is marked.
        pub twin: Option<Slot>,
        /// The path of a free function, as rustc resolves it.
        pub path: Option<Slot>,
        /// The type in `Type::name`, and its text.
        pub owner: Option<(Slot, String)>,
        pub result: Option<Slot>,
        /// The user's `From`, for `from` and `into`.
        pub conversion: Option<Slot>,
    }

    pub struct Closure {
        pub params: Vec<Pattern>,
        pub target: Target,
        pub body: Expr,
        /// What a `move` closure takes with it.
        pub moved: Vec<(String, Local)>,
    }

    pub enum Stmt {
        Let(Box<Let>),
        Expr(Expr),
        /// Under `#[cfg]`. Without it, the first of each pair of locals stands for the second.
        Conditional { holds: Slot, inner: Box<Stmt>, shadowed: Vec<(Local, Local)> },
    }

    pub struct Let {
        pub at: Position,
        pub pattern: Pattern,
        pub value: Result<Expr, Slot>,
        pub otherwise: Option<Expr>,
        /// Those of its declared type.
        pub extents: Extents,
        pub space: Option<String>,
        /// Whether the value is a choice of references, each of which gets the rest of the block.
        pub forks: bool,
    }

    pub enum Test {
        Holds(Expr),
        Matches(Pattern, Expr),
    }

    /// `match`, or `if` with `else`.
    pub struct Choice {
        pub subject: Option<Expr>,
        pub arms: Vec<Arm>,
        /// Whether its value is used.
        pub valued: bool,
    }

    pub struct Arm {
        pub at: Position,
        /// Its `#[cfg]`.
        pub exists: Option<Slot>,
        pub pattern: Pattern,
        pub tests: Vec<Test>,
        pub body: Expr,
    }

    pub struct Loop {
        pub name: String,
        pub pattern: Pattern,
        pub over: Expr,
        pub attributes: Vec<String>,
        pub tile: Vec<Expr>,
        pub body: Expr,
    }

    /// Part of a message.
    pub enum Piece {
        Text(String),
        /// `format` is what follows the colon, and `text` stands in where the value cannot be shown.
        Value { value: Expr, format: String, text: String },
    }
}

impl ExprKind {
    pub fn at(self, at: Position) -> Expr {
        Expr { at, kind: Box::new(self) }
    }
}
