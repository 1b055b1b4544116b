//! Functions as the macros leave them: a syntax tree, and what rustc has found out about it.

use super::{Declaration, Form, Layout};
use crate::ir::Scalar;

/// Gives a function for one set of type arguments.
pub type Source = fn() -> Function;

#[derive(Debug)]
pub struct Function {
    pub tree: &'static [u8],
    /// One for each slot of the tree.
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, Default)]
pub struct Fact {
    pub layout: Option<(Layout, Form)>,
    /// Of a `Result` that is no `Data`, the layout of what `Ok` holds.
    pub success: Option<Layout>,
    pub declaration: Option<&'static Declaration>,
    pub source: Option<Source>,
    /// The scalars of a constant.
    pub scalars: Option<Vec<Scalar>>,
    /// Whether the constant is a reference to a value of that layout.
    pub is_reference: bool,
    /// The name of the type.
    pub name: &'static str,
}

/// The user's implementation of one of std's traits, which `O` stands for.
pub trait Operator<O, Right: ?Sized = Self> {
    const SOURCE: Source;
}

/// Stands for std's traits in [`Operator`].
pub mod operators {
    macro_rules! markers {
        ($($name:ident)*) => {$(
            #[derive(Debug)]
            pub enum $name {}
        )*};
    }

    markers! {
        Add Sub Mul Div Rem Neg Not BitAnd BitOr BitXor Shl Shr
        AddAssign SubAssign MulAssign DivAssign RemAssign
        BitAndAssign BitOrAssign BitXorAssign ShlAssign ShrAssign
        Index IndexMut Deref DerefMut From Default PartialEq PartialOrd Ord Iterator IntoIterator Sum Product
    }
}
