//! Literals, names, operators, casts and assignments.

use quote::{ToTokens, quote};
use syn::{BinOp, Expr, ExprBinary, ExprCast, Lit, Member, Result, UnOp};

use super::{Class, Code, Form, Known, Meets, Spelling, Spot, Translator, Want, source};
use crate::parse::{Scalars, bare, is_primitive, name_of};

/// The constants of an element type that have that type.
const OWN_CONSTANTS: &[&str] = &[
    "ZERO",
    "ONE",
    "MIN",
    "MAX",
    "INFINITY",
    "NEG_INFINITY",
    "NAN",
    "EPSILON",
    "MIN_POSITIVE",
    "PI",
    "E",
];

#[derive(Clone, Copy, PartialEq)]
enum Family {
    /// The operands and the result have one type, with this trait.
    Uniform(&'static str),
    Shift,
    Comparison,
    Lazy,
}

/// The function for an operator, its family, and whether it assigns.
fn operator(op: BinOp) -> Result<(&'static str, Family, bool)> {
    use BinOp::*;
    use Family::*;
    let (name, family) = match op {
        Add(_) | AddAssign(_) => ("add", Uniform("Number")),
        Sub(_) | SubAssign(_) => ("sub", Uniform("Number")),
        Mul(_) | MulAssign(_) => ("mul", Uniform("Number")),
        Div(_) | DivAssign(_) => ("div", Uniform("Number")),
        Rem(_) | RemAssign(_) => ("rem", Uniform("Number")),
        BitAnd(_) | BitAndAssign(_) => ("and", Uniform("Bitwise")),
        BitOr(_) | BitOrAssign(_) => ("or", Uniform("Bitwise")),
        BitXor(_) | BitXorAssign(_) => ("xor", Uniform("Bitwise")),
        Shl(_) | ShlAssign(_) => ("shl", Shift),
        Shr(_) | ShrAssign(_) => ("shr", Shift),
        Eq(_) => ("eq", Comparison),
        Ne(_) => ("ne", Comparison),
        Lt(_) => ("lt", Comparison),
        Le(_) => ("le", Comparison),
        Gt(_) => ("gt", Comparison),
        Ge(_) => ("ge", Comparison),
        And(_) => ("begin_and", Lazy),
        Or(_) => ("begin_or", Lazy),
        _ => bail!(op, "a kernel has no such operator"),
    };
    Ok((name, family, family != Comparison && op.to_token_stream().to_string().ends_with('=')))
}

fn assigns(binary: &ExprBinary) -> bool {
    operator(binary.op).is_ok_and(|(.., assigns)| assigns)
}

/// What to say about a form that the language lacks.
fn unsupported(expr: &Expr) -> &'static str {
    match expr {
        Expr::Closure(_) => {
            "a kernel has no closures; declare a helper `fn` beside it, and call that"
        }
        Expr::Struct(_) => "a kernel has no structs; use a tuple, or a variable for each field",
        Expr::Unsafe(_) | Expr::RawAddr(_) => {
            "a kernel has no `unsafe` and no pointers; index arrays, and checks that can be \
             proved are removed"
        }
        Expr::Try(_) => "a kernel has no `?`; a fault ends it by itself, and `assert!` raises one",
        Expr::Range(_) => {
            "a range stands only after `for .. in`, in a subscript or before `contains`"
        }
        Expr::Let(_) => "a kernel has no `if let` or `while let`; use `match` or a comparison",
        _ => "a kernel cannot hold this kind of expression; compute it on the host and pass it in",
    }
}

/// A literal with its sign, which Rust reads as one when it checks the range.
fn literal(expr: &Expr) -> Option<(&'static str, &Lit)> {
    match bare(expr) {
        Expr::Lit(literal) => Some(("", &literal.lit)),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => match bare(&unary.expr) {
            Expr::Lit(syn::ExprLit { lit: lit @ (Lit::Int(_) | Lit::Float(_)), .. }) => {
                Some(("-", lit))
            }
            _ => None,
        },
        _ => None,
    }
}

impl Translator {
    pub(super) fn translate(&mut self, expr: &Expr, spot: Spot, want: Want) -> Result<Code> {
        if let Some((sign, lit)) = literal(expr) {
            return self.literal(expr, sign, lit, spot);
        }
        match expr {
            Expr::Group(inner) => self.expr(&inner.expr, want),
            Expr::Paren(inner) => self.expr(&inner.expr, want),
            Expr::Path(_) | Expr::Field(_) | Expr::Const(_) if self.is_outer(expr) => {
                Ok(self.outer(expr, spot))
            }
            Expr::Path(path) => Ok(self.variable(&path.path.segments[0].ident)),
            Expr::Field(field) => {
                let Member::Unnamed(position) = &field.member else {
                    bail!(field.member, "a kernel has no structs; a tuple's fields are `.0`, `.1`");
                };
                let base = self.place(&field.base)?;
                let class = self.classes.field(&base.class, position.index as usize);
                Ok(Code::new(Form::Place, class, quote!((#base).#position)))
            }
            Expr::Tuple(tuple) => {
                let fields = tuple.elems.iter().map(|field| self.value(field));
                let fields = fields.collect::<Result<Vec<_>>>()?;
                let class = Class::Tuple(fields.iter().map(|field| field.class.clone()).collect());
                Ok(Code::new(Form::Value, class, spot.tuple(&fields)))
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let reference = self.place(&unary.expr)?;
                Ok(reference.dereferenced(spot))
            }
            Expr::Unary(unary) => {
                let negates = matches!(unary.op, UnOp::Neg(_));
                let (name, family) = if negates { ("neg", "Signed") } else { ("not", "Bitwise") };
                let operand = self.scalar(&unary.expr)?;
                self.classes.need(&operand.class, family, spot, format!("`{}`", source(&unary.op)));
                Ok(Code::new(Form::Scalar, operand.class, spot.call(name, operand.tokens)))
            }
            Expr::Binary(binary) if assigns(binary) => self.compound(binary, spot),
            Expr::Binary(binary) => self.chain(binary, spot),
            Expr::Assign(assign) => {
                let value = self.value(&assign.right)?;
                Ok(Code::unit(self.assign(&assign.left, value, Spot::expr(&assign.right))?))
            }
            Expr::Cast(cast) => self.cast(cast, spot),
            Expr::Reference(reference) => self.borrow(reference, spot),
            Expr::Index(index) => self.index(index, spot),
            Expr::Array(_) => self.listed(expr, spot),
            Expr::Repeat(repeat) => self.repeated(repeat, spot),
            Expr::Call(call) => self.call(call, spot),
            Expr::MethodCall(call) => self.method_call(call, spot),
            Expr::Macro(call) => self.macro_call(&call.mac, spot),
            Expr::Block(block) => self.labelled_block(block, spot, want),
            Expr::If(branch) => self.branch(branch, spot, want),
            Expr::Match(choice) => self.match_on(choice, spot, want),
            Expr::ForLoop(each) => self.for_loop(each, spot),
            Expr::While(each) => self.while_loop(each, spot),
            Expr::Loop(each) => self.endless_loop(each, spot),
            Expr::Break(_) | Expr::Continue(_) | Expr::Return(_) => self.jump(expr, spot),
            _ => bail!(expr, "{}", unsupported(expr)),
        }
    }

    fn literal(&mut self, expr: &Expr, sign: &str, lit: &Lit, spot: Spot) -> Result<Code> {
        let class = match lit {
            Lit::Bool(_) => self.classes.named("bool"),
            Lit::Byte(_) => self.classes.named("u8"),
            _ if !lit.suffix().is_empty() => self.classes.named(lit.suffix()),
            Lit::Int(_) => self.classes.literal(Known::IntegerLiteral),
            _ => self.classes.literal(Known::FloatLiteral),
        };
        let spelling = match class {
            Class::One(id) if lit.suffix().is_empty() => self.spellings.get(id).copied(),
            _ => None,
        };
        let flexible = matches!(spelling, Some(Spelling::Flexible));
        let text = |digits: &str| format!("{sign}{digits}").into_token_stream();
        let tokens = match lit {
            Lit::Int(int) if flexible => spot.call("integer", text(int.base10_digits())),
            Lit::Float(float) if flexible => spot.call("float", text(float.base10_digits())),
            Lit::Int(_) | Lit::Float(_) if matches!(lit.suffix(), "f16" | "bf16") => {
                let ty = syn::Ident::new(lit.suffix(), spot.first);
                let digits = lit.to_token_stream().to_string().replace('_', "");
                let digits = text(digits.trim_end_matches(lit.suffix()));
                spot.call_as("float", quote!(::nestrel::#ty), digits)
            }
            Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_) => {
                let ty = match spelling {
                    Some(Spelling::Typed(name)) => syn::Ident::new(name, spot.first),
                    _ => syn::Ident::new("_", spot.first),
                };
                spot.call_as("constant", ty, bare(expr).to_token_stream())
            }
            Lit::ByteStr(_) => return Ok(self.outer(expr, spot)),
            _ => bail!(lit, "a kernel has no strings or `char`s; write a byte as `b'a'`"),
        };
        Ok(Code::new(Form::Scalar, class, tokens))
    }

    /// Whether the expression names something that rustc can evaluate outside the kernel.
    fn is_outer(&self, expr: &Expr) -> bool {
        match bare(expr) {
            Expr::Field(field) => self.is_outer(&field.base),
            Expr::Path(_) => name_of(expr).is_none_or(|name| self.local(name).is_none()),
            other => matches!(other, Expr::Const(_)),
        }
    }

    fn outer(&mut self, expr: &Expr, spot: Spot) -> Code {
        let name = source(expr);
        let of_own_type = OWN_CONSTANTS.contains(&name.rsplit("::").next().unwrap_or_default());
        let class = match super::calls::owner(expr) {
            Some(ty) if of_own_type => self.classes.of_type(&ty),
            _ => self.classes.fresh(Meets::Foreign),
        };
        let borrow = syn::Token![&](spot.first);
        Code::new(Form::Place, class, spot.call("outer", quote!(#borrow #expr, #name)))
    }

    fn variable(&mut self, name: &syn::Ident) -> Code {
        let local = self.local(name).expect("any other name is an outer one");
        let tokens = match &local.renamed {
            Some(renamed) => Spot::from(name.span()).call("scalar", quote!(#renamed)),
            None => name.to_token_stream(),
        };
        Code::new(local.form, local.class.clone(), tokens)
    }

    /// `a + b - c ..`, without recursion on the left, so that a long sum nests no deeper.
    fn chain(&mut self, last: &ExprBinary, spot: Spot) -> Result<Code> {
        let mut links = vec![last];
        while let Expr::Binary(earlier) = &*links[links.len() - 1].left {
            links.push(earlier);
        }
        let first = links[links.len() - 1];
        let mut left = match operator(first.op)? {
            (name, Family::Comparison, _)
                if self.is_tuple(&first.left) || self.is_tuple(&first.right) =>
            {
                links.pop();
                self.compare_tuples(name, first)?
            }
            _ => self.scalar(&first.left)?,
        };
        let (mut left_spot, mut earlier) = (Spot::expr(&first.left), quote!());
        for (count, link) in (1..).zip(links.into_iter().rev()) {
            let spot = Spot { first: spot.first, last: Spot::expr(&link.right).last };
            let (name, family, _) = operator(link.op)?;
            left = if family == Family::Lazy {
                let test = self.typed(left, "bool", left_spot);
                let (begin, right) = (spot.call(name, test), self.bool(&link.right)?);
                self.primitive("bool", spot.call("end_lazy", quote!(#begin, #right)))
            } else {
                let right = self.scalar(&link.right)?;
                self.binary(link, left, &right, spot)?
            };
            if count % 16 == 0 {
                let so_far = self.temporary(spot);
                earlier.extend(quote!(let #so_far = #left;));
                left.tokens = so_far.into_token_stream();
            }
            left_spot = spot;
        }
        if !earlier.is_empty() {
            left.tokens = spot.block(quote!(#earlier #left));
        }
        Ok(left)
    }

    fn binary(
        &mut self,
        binary: &ExprBinary,
        left: Code,
        right: &Code,
        spot: Spot,
    ) -> Result<Code> {
        let ((name, family, _), right_spot) = (operator(binary.op)?, Spot::expr(&binary.right));
        let mut need = |code: &Code, bound, spot| {
            self.classes.need(&code.class, bound, spot, format!("`{}`", source(&binary.op)));
        };
        match family {
            Family::Comparison | Family::Lazy => {
                return Ok(self.compare(name, &left, right, right_spot));
            }
            Family::Shift => {
                need(&left, "Integer", spot);
                need(right, "Integer", right_spot);
            }
            Family::Uniform(bound) => {
                need(&left, bound, spot);
                self.classes.unify(&left.class, &right.class, right_spot);
            }
        }
        let tokens = spot.call(name, quote!(#left, #right));
        Ok(Code::new(Form::Scalar, left.class, tokens))
    }

    /// Compares two scalars with `eq`, `lt` or the like.
    pub(super) fn compare(&mut self, name: &str, left: &Code, right: &Code, spot: Spot) -> Code {
        self.classes.unify(&left.class, &right.class, spot);
        self.primitive("bool", spot.call(name, quote!(#left, #right)))
    }

    /// `place op= value`, where Rust evaluates the value first.
    fn compound(&mut self, binary: &ExprBinary, spot: Spot) -> Result<Code> {
        let (right, place) = (self.scalar(&binary.right)?, self.assignee(&binary.left)?);
        let left_spot = Spot::expr(&binary.left);
        let (value, target) =
            (self.temporary(Spot::expr(&binary.right)), self.temporary(left_spot));
        let old = self.read_scalar(place.named(&target), left_spot);
        let new = self.binary(binary, old, &right.named(&value), spot)?;
        let store = spot.call("assign", quote!(#new, #target));
        Ok(Code::unit(spot.block(quote!(let #value = #right; let #target = #place; #store))))
    }

    fn assign(&mut self, to: &Expr, value: Code, spot: Spot) -> Result<proc_macro2::TokenStream> {
        match bare(to) {
            Expr::Infer(_) => Ok(spot.block(quote!(let _ = #value;))),
            Expr::Tuple(tuple) => {
                let fields: Vec<_> = tuple.elems.iter().map(|_| self.temporary(spot)).collect();
                let pattern = Spot::expr(to).tuple(&fields);
                let mut statements = quote!(let #pattern = #value;);
                for (position, (to, field)) in tuple.elems.iter().zip(fields).enumerate() {
                    let class = self.classes.field(&value.class, position);
                    let store =
                        self.assign(to, Code::new(Form::Value, class, quote!(#field)), spot)?;
                    statements.extend(quote!(#store;));
                }
                Ok(spot.block(statements))
            }
            _ => {
                let place = self.assignee(to)?;
                self.classes.expect_like(&place.class, &value, spot);
                let spot = Spot { first: Spot::expr(to).first, ..spot };
                Ok(spot.call("assign", quote!(#value, #place)))
            }
        }
    }

    fn assignee(&mut self, expr: &Expr) -> Result<Code> {
        let mut root = bare(expr);
        while let Expr::Field(field) = root {
            root = bare(&field.base);
        }
        match (root, name_of(root).and_then(|name| Some((name, self.local(name)?)))) {
            (_, Some((name, local))) if local.renamed.is_some() => {
                bail!(name, "cannot assign to the size `{name}`; copy it with `let mut`")
            }
            (_, Some((name, local)))
                if local.class.shape().is_some_and(|shape| shape.reference) =>
            {
                bail!(
                    expr,
                    "a reference cannot be made to point elsewhere; write `*{name}` to change what \
                 it refers to, or bind another with `let`"
                )
            }
            (_, Some((name, local))) if !local.mutable => {
                bail!(
                    expr,
                    "cannot assign to `{name}`, as it is not mutable; declare it `mut {name}`"
                )
            }
            (Expr::Index(_) | Expr::Unary(_), _) | (_, Some(_)) => {
                let place = self.place(expr)?;
                self.classes.expect_writable(&place.class, Spot::expr(expr));
                Ok(place)
            }
            _ => bail!(
                expr,
                "cannot assign to this; assign to a `let mut` variable, an element or `*reference`"
            ),
        }
    }

    fn cast(&mut self, cast: &ExprCast, spot: Spot) -> Result<Code> {
        let Ok(Scalars::One(ty)) = Scalars::parse(&cast.ty) else {
            bail!(cast.ty, "`as` converts only between scalars; `reshape` changes a shape");
        };
        let name = source(&ty);
        if name == "bool" {
            bail!(cast, "cannot cast to `bool`; compare with zero instead");
        }
        // Rust gives a literal the type that it is cast to, where it can.
        if is_primitive(&name)
            && literal(&cast.expr).is_some_and(|(_, lit)| {
                matches!(lit, Lit::Int(_) | Lit::Float(_)) && !lit.suffix().ends_with("f16")
            })
        {
            return Ok(self.primitive(&name, spot.call("constant", cast.to_token_stream())));
        }
        let operand = self.scalar(&cast.expr)?;
        let class = self.classes.of_type(&ty);
        Ok(Code::new(Form::Scalar, class, spot.call_as("cast", ty, operand.tokens)))
    }
}
