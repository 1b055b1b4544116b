//! Calls by a path.
//!
//! A shadow makes the call as it was written, and then looks for the callee's twin with the same
//! arguments. Where there is none it finds a stand-in, and the interpreter asks its library.

use nestrel_syntax::{Callee, Dialect, ExprKind, Member};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, ExprCall, ExprPath, Ident, PathArguments, Result, Type, parse_quote};

use super::methods::is_scalar_method;
use super::{Code, Known, Translator, trees};
use crate::items::FOREIGN;
use crate::parse::{bare, is_primitive, is_scalar, last_name, lists};
use crate::spot::{Spot, source};

/// The functions of the library that a `use` may have brought.
pub const STD_FUNCTIONS: &str = "swap replace take min max drop from_fn once repeat repeat_n repeat_with \
    successors zip empty identity vec2 vec3 vec3a vec4 dvec2 dvec3 dvec4 ivec2 ivec3 ivec4 uvec2 uvec3 uvec4 \
    quat dquat mat2 mat3 mat4 c32 c64";
const STD_MODULES: &str = "std core alloc mem cmp array iter convert glam num_complex";
const STD_TRAITS: &str = "Default From Ord PartialOrd PartialEq Iterator IntoIterator Sum Product Add Sub Mul \
    Div Rem Neg Not Element Float Integer Number Signed";
const HEAP: &str = "Box Rc Arc String Vec VecDeque HashMap HashSet BTreeMap BTreeSet BinaryHeap";

/// The functions that can be told apart only by the type of their result.
pub const BY_RESULT: &str = "sum product into try_into from try_from default unwrap_or_default from_fn take map collect try_fold";

/// The type in `Type::item`, as far as spelling can tell.
pub fn owner(expr: &ExprPath) -> Option<Type> {
    if let Some(qualified) = &expr.qself {
        return Some((*qualified.ty).clone());
    }
    let mut path = expr.path.clone();
    path.segments.pop();
    path.segments.pop_punct();
    let last = &path.segments.last()?.ident;
    let name = last.to_string();
    if is_primitive(&name) {
        return Some(parse_quote!(#last));
    }
    (name.starts_with(char::is_uppercase) || is_scalar(&name) || lists("str char i128 u128", &name))
        .then(|| parse_quote!(#path))
}

fn is_std(path: &syn::Path) -> bool {
    let names: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
    let [.., module, name] = &names[..] else { return false };
    lists("std core alloc", &names[0]) || lists(STD_MODULES, module) && lists(STD_FUNCTIONS, name)
}

/// For `path::gradient`, a value that stands for the callee. `path` is a kernel or a module, and only
/// `use path::*` takes both.
fn gradient_callee(path: &syn::Path, count: usize, spot: Spot) -> Option<TokenStream> {
    let mut outer = path.clone();
    outer
        .segments
        .pop()
        .filter(|it| it.value().ident == "gradient" && !outer.segments.is_empty())?;
    let (private, span) = (quote_spanned!(spot.first=> ::nestrel::__private), spot.first);
    Some(spot.parenthesised(quote_spanned! {span=> {
        const NestrelWithGradient: #private::NoKernel = #private::NoKernel;
        type gradient = #private::NotMarked<#count>;
        {
            use #outer *;
            #private::GradientOf::callee(#private::forever(NestrelWithGradient), #private::any::<&gradient>())
        }
    }}))
}

impl Translator<'_> {
    fn is_trait(&self, ty: &Type) -> bool {
        let Type::Path(ty) = ty else { return false };
        let name = last_name(&ty.path);
        lists(STD_TRAITS, &name)
            || lists(FOREIGN, &name) && name != "Error"
            || self.around.traits.contains(&name)
    }

    /// Brings the type that has a function's name as `Callee`, or else the stand-in.
    fn import(
        &self,
        path: &syn::Path,
        stand_in: TokenStream,
        inside: TokenStream,
        spot: Spot,
    ) -> TokenStream {
        let mut path = path.clone();
        path.segments.iter_mut().for_each(|it| it.arguments = PathArguments::None);
        let is_sibling = self.around.functions.iter().any(|it| path.is_ident(&it.name));
        let name = Ident::new("Callee", spot.first);
        spot.block(match is_sibling {
            true => quote!(type #name = #path; #inside),
            false => quote!(type #name = #stand_in; { use #path as #name; #inside }),
        })
    }

    /// The statements that fill the slots of `callee`, for a call with `arguments`, a tuple, and `result`.
    pub(super) fn look_up(
        &mut self,
        path: &ExprPath,
        callee: &mut Callee,
        arguments: TokenStream,
        first: Option<&TokenStream>,
        result: &Ident,
        spot: Spot,
    ) -> TokenStream {
        let last = path.path.segments.last().expect("a path is never empty");
        let is_constructor = callee.name.starts_with(char::is_uppercase)
            && !self.around.functions.iter().any(|it| path.path.is_ident(&it.name));
        let mut steps = quote!();
        if is_constructor || lists(BY_RESULT, &callee.name) {
            let slot = self.slot("ty", spot);
            callee.result = Some(slot.number);
            steps.extend(slot.tie(quote!(&#result)));
        }
        if is_constructor {
            return steps;
        }
        let Some(ty) = owner(path) else {
            if !is_std(&path.path) {
                let (slot, turbofish) = (self.slot("twin", spot), &last.arguments);
                callee.twin = Some(slot.number);
                if let Some(this) = gradient_callee(&path.path, 0, spot) {
                    let twin = quote_spanned!(spot.first=> &#this.own_twin #turbofish(&#arguments, &#result));
                    steps.extend(slot.tie(twin));
                    return steps;
                }
                let (name, twin) =
                    (Ident::new("Callee", spot.first), Ident::new("twin", spot.first));
                let tie = slot.tie(quote!(&#name::#twin #turbofish(&#arguments, &#result)));
                steps.extend(self.import(&path.path, spot.path("Unmarked"), tie, spot));
            }
            return steps;
        };

        // A probe would take an open type for a reference, so only what may be `self` is looked at.
        let is_maker = lists("new splat default sum product", &callee.name)
            || ["from", "new_", "with_", "try_"].iter().any(|it| callee.name.starts_with(it));
        let (this, head) = (
            self.temporary(spot),
            first.map_or_else(|| spot.probe(quote!(&#arguments), "head"), |first| quote!(&#first)),
        );
        let bare = spot.probe(head, "bare");
        steps.extend(match &ty {
            _ if !self.is_trait(&ty) || path.qself.is_some() => {
                let start = match &ty {
                    Type::Path(it) if path.qself.is_none() => it.to_token_stream(),
                    _ => quote!(<#ty>),
                };
                let pair = spot.path("probe_pair");
                let by_receiver = (!is_maker && !self.signature.is_scalar(&ty)).then(|| quote!(#pair(#this, #bare).unify();));
                quote!(let #this = #start::nestrel_owner(); #pair(#this, &#result).unify(); #by_receiver)
            }
            _ if is_maker => quote!(let #this = &#result;),
            _ => quote!(let #this = #bare;),
        });
        let slot = self.slot("ty", spot);
        callee.owner = Some((slot.number, source(&ty)));
        steps.extend(slot.tie(&this));
        if let ("from", Some(first)) = (&*callee.name, first) {
            let (slot, tie) = self.custom("From", quote!(&#result), quote!(&#first), spot);
            callee.conversion = Some(slot);
            steps.extend(tie);
        }
        steps.extend(self.twin(
            callee,
            &last.ident,
            last.arguments.to_token_stream(),
            quote!(#this),
            arguments,
            result,
            spot,
        ));
        steps
    }

    pub(super) fn call(&mut self, call: &ExprCall, spot: Spot) -> Result<Code> {
        let is_variable =
            |it: &ExprPath| it.path.get_ident().is_some_and(|name| self.variable(name).is_some());
        let path = match bare(&call.func) {
            Expr::Path(path) if !is_variable(path) => path,
            other => {
                let (callee, arguments) = (self.value(other)?, self.arguments(&call.args, false)?);
                let (steps, function) = (&arguments.steps, spot.parenthesised(&callee));
                let real = arguments.real.iter();
                let shadow = spot.parenthesised(spot.block(quote!(#steps #function(#(#real),*))));
                return Ok(Code::new(
                    ExprKind::CallValue { callee: callee.tree, arguments: trees(&arguments.codes) },
                    spot,
                    shadow,
                ));
            }
        };
        let (name, ty) = (last_name(&path.path), owner(path));
        let sibling = self
            .around
            .functions
            .iter()
            .find(|it| path.path.segments.len() == 1 && it.name == name)
            .cloned();
        if lists("size_of align_of", &name) && call.args.is_empty() && sibling.is_none() {
            return Ok(self.constant(call, source(call), spot).being(Known::SCALAR));
        }
        if let Some(Type::Path(ty)) = &ty
            && lists(HEAP, &last_name(&ty.path))
        {
            bail!(
                call.func,
                "a kernel has no heap; make a temporary with `vec![x; n]`, and fill it at a cursor"
            );
        }
        if name.starts_with(char::is_uppercase) && sibling.is_none() {
            let fields = call.args.iter().map(|it| self.owned(it)).collect::<Result<Vec<_>>>()?;
            let (slot, shadow) =
                (self.slot("ty", spot), spot.apply(quote!(#path), quote!(#(#fields),*)));
            let fields = (0..).map(Member::Position).zip(trees(&fields)).collect();
            return Ok(Code::new(
                ExprKind::Construct { ty: slot.number, name, fields, rest: None },
                spot,
                slot.call("pass", shadow),
            ));
        }
        if let (Some(ty), true) = (&ty, self.is_kernel())
            && let Some(code) = self.scalar_function(ty, path, call, spot)?
        {
            return Ok(code);
        }
        if path.path.segments.len() == 1 {
            self.callees.push(path.path.segments[0].ident.clone());
        }
        if let Some(sibling) =
            sibling.as_ref().filter(|it| it.params != call.args.len() && self.is_kernel())
        {
            bail!(
                call,
                "`{name}` takes {} argument(s), and no device, inside a kernel",
                sibling.params
            );
        }

        let is_std = is_std(&path.path);
        let peels = self.is_kernel() && is_std && lists("min max", &name);
        let (arguments, result) = (self.arguments(&call.args, peels)?, self.temporary(spot));
        let mut callee = Callee { name, ..Callee::default() };
        let (real, again) = (&arguments.real, &arguments.again);
        let is_exact = callee.name == "from" || ty.as_ref().is_some_and(|it| self.is_trait(it));
        let may_be_receiver = |it: &Code| {
            !matches!(*it.tree.kind, ExprKind::Closure(_))
                && (is_exact || !it.known.is_scalar() && !it.known.is_open)
        };
        let (real, first) =
            (quote!(#(#real),*), again.first().filter(|_| may_be_receiver(&arguments.codes[0])));
        let lookup = self.look_up(
            path,
            &mut callee,
            quote!((#(#again,)*)),
            first.or(Some(&quote!(()))),
            &result,
            spot,
        );
        let value = match &arguments.codes[..] {
            _ if ty.is_some() || self.dialect == Dialect::Library => {
                spot.apply(quote!(#path), real)
            }
            [a, b]
                if self.is_kernel()
                    && is_std
                    && callee.name == "swap"
                    && a.known.axes().max(b.known.axes()) > 0 =>
            {
                self.same_arrays(
                    a.known.axes().max(b.known.axes()),
                    again[0].clone(),
                    again[1].clone(),
                    spot,
                )
            }
            _ => self.free_function(
                path,
                &mut callee,
                sibling.is_some(),
                real,
                call.args.len(),
                spot,
            )?,
        };
        let steps = &arguments.steps;
        let shadow =
            spot.parenthesised(spot.block(quote!(#steps let #result = #value; #lookup #result)));
        Ok(Code::new(ExprKind::Call { callee, arguments: trees(&arguments.codes) }, spot, shadow))
    }

    /// The shadow of the call of a free function. That of a kernel has other parameters on the host.
    fn free_function(
        &mut self,
        path: &ExprPath,
        callee: &mut Callee,
        is_sibling: bool,
        arguments: TokenStream,
        count: usize,
        spot: Spot,
    ) -> Result<TokenStream> {
        let turbofish = &path.path.segments.last().expect("a path is never empty").arguments;
        let name = Ident::new("Callee", spot.first);
        let may_be_std = !is_sibling && lists(STD_FUNCTIONS, &callee.name) && turbofish.is_none();
        if !self.is_kernel() || is_std(&path.path) || may_be_std {
            let slot = self.slot("name", spot);
            callee.path = Some(slot.number);
            let function = match self.is_kernel() && !is_std(&path.path) {
                true => spot.parenthesised(self.import(
                    &path.path,
                    spot.path("Unmarked"),
                    quote!(#name::nestrel_callee(#path)),
                    spot,
                )),
                false => quote!(#path),
            };
            return Ok(spot.apply(slot.call("pass", function), arguments));
        }
        if let PathArguments::AngleBracketed(list) = turbofish {
            for argument in &list.args {
                if let syn::GenericArgument::Type(Type::Path(ty)) = argument
                    && ty.path.get_ident().is_some_and(|name| self.variable(name).is_some())
                {
                    bail!(ty, "sizes come from the arguments' shapes; leave this out of `::<..>`");
                }
            }
        }
        if let Some(this) = gradient_callee(&path.path, count, spot) {
            return Ok(spot.apply(quote_spanned!(spot.first=> #this.call #turbofish), arguments));
        }
        let (stand_in, this) =
            (spot.path("NotMarked"), spot.call_as("any", quote!(&#name), quote!()));
        let call = spot.apply(quote_spanned!(spot.first=> #this.call #turbofish), arguments);
        Ok(self.import(&path.path, quote!(#stand_in<#count>), call, spot))
    }

    /// `T::sqrt(x)` and `T::from(x)`, which any scalar type has in a kernel.
    fn scalar_function(
        &mut self,
        ty: &Type,
        path: &ExprPath,
        call: &ExprCall,
        spot: Spot,
    ) -> Result<Option<Code>> {
        let (last, arguments) = (
            &path.path.segments.last().expect("a path is never empty").ident,
            Vec::from_iter(&call.args),
        );
        let is_scalar = self.signature.is_scalar(ty);
        match &arguments[..] {
            [receiver, rest @ ..]
                if is_scalar_method(&last.to_string())
                    && (is_scalar || self.is_trait(ty) || self.may_flex && last != "midpoint") =>
            {
                let mut receiver = self.peeled(receiver)?;
                if !self.is_trait(ty) {
                    let start = if path.qself.is_some() { quote!(<#ty>) } else { quote!(#ty) };
                    receiver.shadow = spot.call("like", quote!(#start::nestrel_owner(), #receiver));
                    receiver.known = Known::scalar_if(is_scalar);
                }
                self.method(receiver, last, None, rest, spot).map(Some)
            }
            [argument] if last == "from" && is_scalar && !is_primitive(&source(ty)) => {
                let operand = self.peeled(argument)?;
                Ok(Some(self.converted(operand, ty, spot)))
            }
            _ => Ok(None),
        }
    }
}
