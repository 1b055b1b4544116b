//! Operators and assignments.

use nestrel_syntax::{ExprKind, Operator};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{BinOp, Expr, ExprAssign, ExprBinary, ExprUnary, Result, UnOp};

use super::{Code, Known, Translator, trees};
use crate::parse::{bare, name_of};
use crate::spot::Spot;

/// The trait of an operator, or for a comparison its method, and the question that makes two scalars of
/// its operands.
fn operator(op: BinOp) -> Result<(&'static str, &'static str)> {
    use BinOp::*;
    Ok(match op {
        Add(_) | AddAssign(_) => ("Add", "numbers"),
        Sub(_) | SubAssign(_) => ("Sub", "numbers"),
        Mul(_) | MulAssign(_) => ("Mul", "numbers"),
        Div(_) | DivAssign(_) => ("Div", "numbers"),
        Rem(_) | RemAssign(_) => ("Rem", "numbers"),
        BitAnd(_) | BitAndAssign(_) => ("BitAnd", "bits"),
        BitOr(_) | BitOrAssign(_) => ("BitOr", "bits"),
        BitXor(_) | BitXorAssign(_) => ("BitXor", "bits"),
        Shl(_) | ShlAssign(_) => ("Shl", "shifted"),
        Shr(_) | ShrAssign(_) => ("Shr", "shifted"),
        Eq(_) => ("eq", "compared"),
        Ne(_) => ("ne", "compared"),
        Lt(_) => ("lt", "compared"),
        Le(_) => ("le", "compared"),
        Gt(_) => ("gt", "compared"),
        Ge(_) => ("ge", "compared"),
        And(_) => ("&&", ""),
        Or(_) => ("||", ""),
        _ => bail!(op, "a kernel has no such operator"),
    })
}

pub fn assigns(binary: &ExprBinary) -> bool {
    operator(binary.op).is_ok_and(|it| it.1 != "compared")
        && binary.op.to_token_stream().to_string().ends_with('=')
}

impl Translator<'_> {
    /// The slot for the user's `impl` of `name`, and the statement that fills it.
    pub(super) fn custom(
        &mut self,
        name: &str,
        left: impl ToTokens,
        right: impl ToTokens,
        spot: Spot,
    ) -> (usize, TokenStream) {
        let (slot, name) = (self.slot("operator", spot), format_ident!("{name}"));
        let tie = slot.call("operands", quote!(::nestrel::__private::any::<&::nestrel::__private::operators::#name>(), #left, #right));
        (slot.number, quote!(#tie;))
    }

    /// Applies an operator to two shadows.
    pub(super) fn apply(
        &mut self,
        op: BinOp,
        assigns: bool,
        left: &Code,
        right: &Code,
        spot: Spot,
    ) -> Result<(Operator, TokenStream, Known)> {
        let (name, question) = operator(op)?;
        let are_scalars = left.known.is_scalar() && right.known.is_scalar();
        let is_open = left.known.is_open || right.known.is_open;
        let known = match question {
            "" | "compared" => Known::SCALAR,
            _ => Known { is_open, ..Known::scalar_if(are_scalars) },
        };
        let mut operator = Operator { name: name.to_lowercase(), custom: None };
        let asks = self.may_flex && !is_open && !question.is_empty();
        let may_be_custom = !are_scalars && !matches!(question, "" | "compared");
        if !asks && !may_be_custom {
            let (left, right) = (
                Spot::from(spot.first).parenthesised(left),
                Spot::from(spot.last).parenthesised(right),
            );
            return Ok((operator, spot.parenthesised(quote!(#left #op #right)), known));
        }
        let (a, b) = (self.temporary(spot), self.temporary(Spot::from(spot.last)));
        let (left, right) = (spot.borrowed(left), Spot::from(spot.last).borrowed(right));
        let mut steps = quote!(let (#a, #b) = (#left, #right););
        if asks {
            let (pair, question) =
                (spot.call("probe_pair", quote!(#a, #b)), syn::Ident::new(question, spot.first));
            steps.extend(quote!(let (#a, #b) = #pair.#question();));
        }
        if may_be_custom {
            let (slot, tie) = self.custom(
                &format!("{name}{}", if assigns { "Assign" } else { "" }),
                &a,
                &b,
                spot,
            );
            operator.custom = Some(slot);
            steps.extend(tie);
        }
        let (a, b) = (spot.behind(a), Spot::from(spot.last).behind(b));
        Ok((operator, spot.parenthesised(spot.block(quote!(#steps #a #op #b))), known))
    }

    /// `a + b - c ..`, without recursion on the left.
    pub(super) fn binary(&mut self, last: &ExprBinary, spot: Spot) -> Result<Code> {
        if assigns(last) {
            let (value, to) = (self.peeled(&last.right)?, self.assignee(&last.left)?);
            let (operator, shadow, _) = self.apply(last.op, true, &to, &value, spot)?;
            return Ok(Code::new(
                ExprKind::Update { to: to.tree, operator, value: value.tree },
                spot,
                shadow,
            ));
        }
        let mut links = vec![last];
        while let Expr::Binary(earlier) = &*links[links.len() - 1].left {
            links.push(earlier);
        }
        let mut left = self.peeled(&links[links.len() - 1].left)?;
        let (first, mut rest, mut earlier) = (left.tree.clone(), Vec::new(), quote!());
        for (count, link) in (1..).zip(links.into_iter().rev()) {
            let spot = Spot { first: spot.first, last: Spot::expr(&link.right).first };
            let right = self.peeled(&link.right)?;
            let operator;
            (operator, left.shadow, left.known) =
                self.apply(link.op, false, &left, &right, spot)?;
            rest.push((operator, right.tree));
            if count % 16 == 0 {
                let so_far = self.temporary(spot);
                earlier.extend(quote!(let #so_far = #left;));
                left.shadow = so_far.into_token_stream();
            }
        }
        let shadow = if earlier.is_empty() {
            left.shadow
        } else {
            spot.parenthesised(spot.block(quote!(#earlier #left)))
        };
        Ok(Code::new(ExprKind::Chain(first, rest), spot, shadow).being(left.known))
    }

    pub(super) fn unary(&mut self, unary: &ExprUnary, spot: Spot) -> Result<Code> {
        let (name, question) = match unary.op {
            UnOp::Neg(_) => ("Neg", "signed"),
            UnOp::Not(_) => ("Not", "bitwise"),
            _ => {
                let code = self.value(&unary.expr)?;
                let is_value = self.is_kernel()
                    && (code.known.is_copied
                        || code.known.is_scalar()
                        || code.known.axes() > 0 && !code.known.is_reference);
                let shadow =
                    if is_value { code.shadow } else { spot.behind(spot.parenthesised(&code)) };
                return Ok(Code::new(ExprKind::Deref(code.tree), spot, shadow)
                    .being(Known { is_reference: false, ..code.known }));
            }
        };
        let (operand, op, a) = (self.peeled(&unary.expr)?, unary.op, self.temporary(spot));
        let (mut borrowed, mut tie, mut custom) = (spot.borrowed(&operand), quote!(), None);
        if self.may_flex && !operand.known.is_open {
            borrowed = spot.probe(borrowed, question);
        }
        if !operand.known.is_scalar() {
            let slot;
            (slot, tie) = self.custom(name, &a, &a, spot);
            custom = Some(slot);
        }
        let behind = spot.behind(&a);
        let shadow = spot.parenthesised(spot.block(quote!(let #a = #borrowed; #tie #op #behind)));
        let known =
            Known { is_open: operand.known.is_open, ..Known::scalar_if(operand.known.is_scalar()) };
        Ok(Code::new(
            ExprKind::Unary(Operator { name: name.to_lowercase(), custom }, operand.tree),
            spot,
            shadow,
        )
        .being(known))
    }

    pub(super) fn assign(&mut self, assign: &ExprAssign, spot: Spot) -> Result<Code> {
        let (value, to) = (self.owned(&assign.right)?, self.assignees(&assign.left)?);
        let rank = to.known.axes().max(value.known.axes());
        let is_part = matches!(*to.tree.kind, ExprKind::List { .. });
        let shadow = if self.is_kernel()
            && rank > 0
            && !to.known.is_reference
            && !value.known.is_reference
            && !is_part
        {
            self.same_arrays(rank, spot.borrowed(&to), spot.borrowed(&value), spot)
        } else {
            let sign = assign.eq_token;
            spot.parenthesised(quote!(#to #sign #value))
        };
        Ok(Code::new(ExprKind::Assign { to: to.tree, value: value.tree }, spot, shadow))
    }

    fn assignees(&mut self, expr: &Expr) -> Result<Code> {
        let spot = Spot::expr(expr);
        let mut each = |all: &syn::punctuated::Punctuated<Expr, _>| {
            all.iter().map(|it| self.assignees(it)).collect::<Result<Vec<_>>>()
        };
        Ok(match bare(expr) {
            Expr::Infer(hole) => Code::new(ExprKind::Text("_".into()), spot, quote!(#hole)),
            Expr::Tuple(tuple) => {
                let fields = each(&tuple.elems)?;
                Code::new(ExprKind::Tuple(trees(&fields)), spot, spot.tuple(&fields))
            }
            Expr::Array(list) => {
                let elements = each(&list.elems)?;
                Code::new(
                    ExprKind::List { elements: trees(&elements), ty: None },
                    spot,
                    quote!([#(#elements),*]),
                )
            }
            Expr::Struct(_) | Expr::Call(_) | Expr::Range(_) => bail!(
                expr,
                "a kernel assigns to the parts of tuples and arrays only; take this apart with `let`"
            ),
            _ => self.assignee(expr)?,
        })
    }

    fn assignee(&mut self, expr: &Expr) -> Result<Code> {
        let place = self.value(expr)?;
        if !self.is_kernel() {
            return Ok(place);
        }
        match name_of(expr).map(|name| (name, self.variable(name))) {
            Some((name, Some(it))) if it.is_size => {
                bail!(name, "cannot assign to the size `{name}`; copy it with `let mut`")
            }
            Some((name, Some(it))) if it.known.is_reference && !it.is_mutable => {
                bail!(expr, "`{name}` is a reference; write `*{name}` to change what it refers to")
            }
            Some((name, Some(it))) if !it.is_mutable => bail!(
                expr,
                "cannot assign to `{name}`, as it is not mutable; declare it `mut {name}`"
            ),
            Some((_, Some(_))) => {}
            _ if matches!(*place.tree.kind, ExprKind::Outer { .. }) => {
                bail!(
                    expr,
                    "cannot assign to this; assign to a `let mut` variable, an element or `*reference`"
                )
            }
            _ => self.expect_writable(&place, expr)?,
        }
        Ok(place)
    }

    pub(super) fn expect_writable(&self, place: &Code, at: &Expr) -> Result<()> {
        if self.is_kernel() && place.known.is_read_only {
            bail!(
                at,
                "cannot write to this, as it is not mutable; declare a parameter or a view with `&mut`, \
                 and a temporary with `let mut`"
            );
        }
        Ok(())
    }
}
