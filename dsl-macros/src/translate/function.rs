//! A whole function: its parameters, and the closure that gives its tree and its facts.

use nestrel_syntax::{self as tree, Dialect, Passing};
use proc_macro2::{Group, Literal, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Item, Result, Type};

use super::control::Jump;
use super::{Known, Translator, Want, slot_at};
use crate::parse::{ArrayType, Holder, Param, Ty, bare, is_scalar, lists, mentions, name_of};
use crate::spot::{Spot, hidden, source};

/// The name of `self` in a shadow, which is a closure.
fn this(at: &Ident) -> Ident {
    Ident::new("self_", at.span())
}

struct RenameSelf;

impl VisitMut for RenameSelf {
    fn visit_expr_path_mut(&mut self, expr: &mut syn::ExprPath) {
        if let Some(name) = expr.path.get_ident().filter(|name| *name == "self") {
            expr.path = this(name).into();
        }
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        fn renamed(tokens: TokenStream) -> TokenStream {
            let each = |token| match token {
                TokenTree::Ident(name) if name == "self" => TokenTree::from(this(&name)),
                TokenTree::Group(old) => {
                    let mut new = Group::new(old.delimiter(), renamed(old.stream()));
                    new.set_span(old.span());
                    new.into()
                }
                TokenTree::Literal(old) if old.to_string().contains("{self") => {
                    let text =
                        old.to_string().replace("{self}", "{self_}").replace("{self:", "{self_:");
                    let mut new: Literal = text.parse().unwrap_or(old.clone());
                    new.set_span(old.span());
                    new.into()
                }
                other => other,
            };
            tokens.into_iter().map(each).collect()
        }
        call.tokens = renamed(std::mem::take(&mut call.tokens));
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

/// What must be known of a kernel before it is translated.
#[derive(Default)]
struct Survey {
    /// The types that might be other names for halves.
    named: Vec<Type>,
    has_items: bool,
    written_through: Vec<String>,
    depth: usize,
}

impl Survey {
    fn note_write(&mut self, mut place: &Expr) {
        loop {
            place = match bare(place) {
                Expr::Unary(it) => &it.expr,
                Expr::Field(it) => &it.base,
                Expr::Index(it) => &it.expr,
                other => return self.written_through.extend(name_of(other).map(Ident::to_string)),
            };
        }
    }
}

impl Visit<'_> for Survey {
    fn visit_type(&mut self, ty: &Type) {
        if let Type::Path(syn::TypePath { qself: None, path }) = ty
            && path.segments.iter().all(|it| it.arguments.is_none())
            && !path.get_ident().is_some_and(|name| is_scalar(&name.to_string()))
            && !self.named.contains(ty)
        {
            self.named.push(ty.clone());
        }
        visit::visit_type(self, ty);
    }

    // A name in a turbofish may be a constant.
    fn visit_angle_bracketed_generic_arguments(&mut self, _: &syn::AngleBracketedGenericArguments) {
    }

    fn visit_item(&mut self, item: &Item) {
        self.has_items |= !matches!(item, Item::Const(_) | Item::Static(_) | Item::Fn(_));
    }

    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Assign(it) => self.note_write(&it.left),
            Expr::Binary(it) if super::operators::assigns(it) => self.note_write(&it.left),
            _ => {}
        }
        // A long sum nests deeply, and has nothing of interest far down.
        if self.depth < 2 * crate::parse::MAX_DEPTH {
            self.depth += 1;
            visit::visit_expr(self, expr);
            self.depth -= 1;
        }
    }
}

impl Translator<'_> {
    /// The statements that settle whether literals are Rust's, or take any type.
    fn survey(&mut self, body: &Block) -> TokenStream {
        let signature = self.signature;
        let types = || signature.params.iter().map(|it| &it.ty.element).chain([&signature.result]);
        let mut survey = Survey::default();
        types().for_each(|ty| survey.visit_type(ty));
        let outer = survey.named.len();
        survey.visit_block(body);
        survey.named.truncate(if survey.has_items { outer } else { usize::MAX });
        self.written_through = survey.written_through;

        let is_half = |name: &Ident| lists("f16 bf16 e4m3 e5m2", &name.to_string());
        let is_element = |it: &syn::TypeParam| {
            let name = &it.ident;
            signature.is_scalar(&syn::parse_quote!(#name))
        };
        self.is_generic = signature.generics.type_params().any(is_element)
            || mentions(body, &is_half)
            || types().any(|ty| mentions(ty, &is_half));
        self.may_flex = self.is_generic || !survey.named.is_empty();
        let (literals, named) = (hidden("_literals"), survey.named);
        match self.is_generic {
            true => quote!(let #literals = ::nestrel::__private::Flexible;),
            false => quote! {
                let #literals = ::nestrel::__private::Usual;
                #(let #literals = ::nestrel::__private::probe_type::<#named>().literals(#literals);)*
            },
        }
    }

    /// The extents that were written, and the statements that type them.
    pub(super) fn extents(
        &mut self,
        ty: &ArrayType,
        shadow: &mut TokenStream,
    ) -> Result<tree::Extents> {
        let mut extent = |extent: &Expr| {
            let code = self.typed(extent, "usize")?;
            shadow.extend(quote!(#code;));
            Ok(tree::Extent { value: code.tree, text: source(extent) })
        };
        ty.extents.iter().map(|it| it.as_ref().map(&mut extent).transpose()).collect()
    }

    fn passing(&mut self, param: &Param, shadow: &mut TokenStream) -> Result<Passing> {
        let spot = Spot::from(param.name.span());
        let how = self.signature.passing(param);
        if !self.is_kernel() || how == Ty::Inward {
            return Ok(Passing::Inward);
        }
        let sizes = param.sizes.iter().filter_map(|it| Some(self.variable(it)?.local)).collect();
        let (slot, element) = (self.slot("ty", spot), &param.ty.element);
        let ty = if how == Ty::Reference {
            quote!(#element)
        } else {
            self.signature.declared(&param.ty)
        };
        shadow.extend(slot.tie(spot.call_as("any", quote!(&#ty), quote!())));
        Ok(match how {
            Ty::Reference => {
                let (extents, mutable) =
                    (self.extents(&param.ty, shadow)?, param.ty.holder == Holder::Mutable);
                Passing::Reference { element: slot.number, sizes, extents, mutable }
            }
            _ => Passing::Value { ty: slot.number, sizes },
        })
    }

    fn function(&mut self, body: &Block) -> Result<(tree::Function, TokenStream)> {
        let signature = self.signature;
        let (any, mut shadow, mut sizes) =
            (quote!(::nestrel::__private::any()), quote!(), Vec::new());
        let (mut all, mut body) = (signature.params.clone(), std::borrow::Cow::Borrowed(body));
        if self.is_kernel() {
            shadow.extend(self.survey(&body));
        }
        if let Some(syn::Receiver { self_token, mutability, reference, ty, .. }) =
            &signature.receiver
        {
            RenameSelf.visit_block_mut(body.to_mut());
            let (name, mutability) =
                (this(&Ident::from(*self_token)), mutability.filter(|_| reference.is_none()));
            let (pattern, written) = (syn::parse_quote!(#mutability #name), (**ty).clone());
            all.insert(
                0,
                Param { name, pattern, ty: ArrayType::parse(ty)?, written, sizes: Vec::new() },
            );
        }
        if let (
            Some(syn::PathArguments::Parenthesized(call)),
            Some(syn::Stmt::Expr(Expr::Closure(_), None)),
        ) = (promised(&signature.result), body.stmts.last())
        {
            let Some(syn::Stmt::Expr(Expr::Closure(closure), _)) = body.to_mut().stmts.last_mut()
            else {
                unreachable!("it is a closure")
            };
            for (input, ty) in closure
                .inputs
                .iter_mut()
                .zip(&call.inputs)
                .filter(|it| !matches!(it.0, syn::Pat::Type(_)))
            {
                *input = syn::Pat::Type(syn::parse_quote!(#input: #ty));
            }
        }
        for size in &signature.sizes {
            sizes.push((size.unraw().to_string(), self.declare(size, Known::SCALAR, false)));
            // No outer `const N` may take its place.
            let renamed =
                format_ident!("_size_{}", size.unraw(), span = proc_macro2::Span::mixed_site());
            shadow.extend(quote!(let #renamed: usize = #any;));
            let variable = self
                .variables
                .entry(size.to_string())
                .or_default()
                .last_mut()
                .expect("it was declared");
            (variable.shadow, variable.is_size) = (renamed, true);
        }
        let mut locals = Vec::new();
        for Param { name, ty, written, .. } in &all {
            let shadow_type =
                if self.is_kernel() { signature.declared(ty) } else { quote!(#written) };
            shadow.extend(quote!(let #name: #shadow_type = #any;));
            locals.push(self.declare(name, self.known_of(ty), false));
        }
        let passings =
            all.iter().map(|it| self.passing(it, &mut shadow)).collect::<Result<Vec<_>>>()?;
        let mut params = Vec::new();
        for ((param, local), passing) in all.iter().zip(locals).zip(passings) {
            let Param { name, ty, .. } = param;
            let bound = self.irrefutable(&param.pattern, self.known_of(ty))?;
            let (pattern, after) = (&bound.shadow, &bound.after);
            shadow.extend(quote!(let #pattern = #name; #after));
            let is_named = matches!(&ty.element, Type::Path(_))
                && !mentions(&ty.element, &|name| {
                    signature.generics.type_params().any(|it| it.ident == *name)
                });
            params.push(tree::Param {
                name: name.unraw().to_string(),
                at: Spot::from(name.span()).position(),
                innermost: ty.holder != Holder::Owned
                    && (is_named || !ty.extents.is_empty() || signature.is_scalar(&ty.element)),
                local,
                pattern: bound.tree,
                passing,
            });
        }

        let is_unit = matches!(&signature.result, Type::Tuple(it) if it.elems.is_empty());
        let want = if is_unit { Want::Effect } else { Want::Value };
        let (_, code) = self.target(Jump::Return, None, |this| this.block(&body, want))?;
        let (name, brace) = (signature.name.span(), body.brace_token.span.join());
        let is_beside = name.unwrap().file() == brace.unwrap().file() || body.stmts.is_empty();
        let start = if is_beside { name } else { brace };
        let function = tree::Function {
            name: signature.name.unraw().to_string(),
            file: start.unwrap().file(),
            at: Spot::from(start).position(),
            dialect: self.dialect,
            attributes: signature.attributes.own.iter().map(Ident::to_string).collect(),
            locals: self.locals,
            sizes,
            receiver: signature.receiver.as_ref().map(|it| match *it.ty {
                Type::Reference(_) => tree::Receiver::Reference,
                _ => tree::Receiver::Value,
            }),
            params,
            body: code.tree,
            gradient: match signature.attributes.backward {
                Some(_) => Some(signature.gradient()?),
                None => signature.derives.clone(),
            },
        };
        let code = code.shadow;
        Ok((function, quote!(#shadow #code)))
    }

    pub fn tree(&mut self, body: &Block) -> Result<tree::Function> {
        self.function(body).map(|(function, _)| function)
    }

    /// The closure that gives the function.
    pub fn source(&mut self, body: &Block) -> Result<TokenStream> {
        let (function, shadow) = self.function(body)?;
        let (private, facts) = (quote!(::nestrel::__private), hidden("_facts"));
        let (mut slots, mut defaults, mut answers) = (quote!(), [quote!(), quote!()], quote!());
        for (number, question) in self.questions.iter().enumerate() {
            let (name, conditions) = (slot_at(number, question.spot).name, &question.conditions);
            let condition = (!conditions.is_empty()).then(|| quote!(#[cfg(all(#(#conditions),*))]));
            let ask = |method: &str, arguments| {
                let (method, probe) = (
                    Ident::new(method, question.spot.first),
                    question.spot.call("probe_slot", quote!(#name)),
                );
                quote!(#condition #probe.#method(#arguments);)
            };
            slots.extend(quote!(#condition let #name = #private::slot();));
            let flexible = ["float", "integer"].iter().position(|it| *it == question.method);
            flexible.inspect(|&kind| defaults[kind].extend(ask(question.method, quote!())));
            answers.extend(ask(
                if flexible.is_some() { "name" } else { question.method },
                quote!(&mut #facts, #number),
            ));
        }
        let mut result = match self.dialect {
            Dialect::Kernel => {
                syn::parse2(self.signature.declared(&ArrayType::parse(&self.signature.result)?))?
            }
            _ => self.signature.result.clone(),
        };
        Inferred.visit_type_mut(&mut result);
        let (mut shadow, value) = (quote!(|| -> #result { loop {} #shadow }), hidden("value"));
        let promise = match promised(&self.signature.result) {
            Some(call @ syn::PathArguments::Parenthesized(_)) => {
                Some(quote!(let _: &dyn FnOnce #call = &#value;))
            }
            Some(syn::PathArguments::AngleBracketed(list)) => {
                list.args.iter().find_map(|it| match it {
                    syn::GenericArgument::AssocType(it)
                        if it.ident == "Item" && !mentions(&it.ty, &|name| name == "impl") =>
                    {
                        let item = &it.ty;
                        Some(quote!(#private::items::<#item>(#value);))
                    }
                    _ => None,
                })
            }
            _ => None,
        };
        if let Some(promise) = promise {
            shadow = quote!(|| { loop {} let #value = (#shadow)(); #promise });
        }
        let stand_ins =
            self.around.stand_ins.as_ref().filter(|_| self.is_outermost).map(|it| it.take());
        let stand_ins = stand_ins.filter(|it| !it.is_empty()).map(|all| {
            let all = all.iter().map(|name| format_ident!("{name}"));
            quote! {
                trait StandIn {
                    #(fn #all(&mut self, _: &dyn #private::Anything, _: &dyn #private::Anything) -> #private::Unmarked { #private::Unmarked })*
                }
                impl<T: ?::core::marker::Sized> StandIn for T {}
            }
        });
        let constructors = self.is_kernel().then(|| quote!(use #private::Constructors as _;));
        let (bytes, count) = (Literal::byte_string(&tree::encode(&function)), self.questions.len());
        Ok(quote!(|| {
            use #private::{Callee as _, Owner as _, Signature as _};
            #constructors
            #stand_ins
            #slots
            let _ = #shadow;
            #(#defaults)*
            let mut #facts = #private::function(#bytes, #count);
            #answers
            #facts
        }))
    }
}

/// The arguments of the trait in `impl Trait`, from which the body may take its types.
fn promised(result: &Type) -> Option<&syn::PathArguments> {
    let Type::ImplTrait(it) = crate::parse::ungrouped(result) else { return None };
    let traits = it.bounds.iter().filter_map(|it| {
        if let syn::TypeParamBound::Trait(it) = it { it.path.segments.last() } else { None }
    });
    traits.map(|it| &it.arguments).find(|it| !it.is_none())
}

/// Leaves to inference what a closure's result cannot say.
struct Inferred;

impl VisitMut for Inferred {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = syn::parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
