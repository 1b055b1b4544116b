//! Where the builder meets the language: whole kernels, calls, and values that are no scalars.

use std::rc::Rc;

use nestrel_dsl::builder::record::{Handle, Recorder, record};
use nestrel_dsl::builder::{Builder, Mutable, Value, View, Writable, for_tuples, program};
use nestrel_dsl::data::{Fact, Layout};
use nestrel_dsl::ir::Program;
use nestrel_dsl::{Data, Error, ErrorKind, Item, Result};
use nestrel_syntax::Member;

use crate::interpreter::{
    Flow, Instance, Interpreter, Stop, attributes_of, kind_named, reached, refuse,
};
use crate::shadow::Twin;
use crate::value::{self, Access, Array, Place};

/// Runs `work` in the build that is under way.
#[track_caller]
fn interpret<R: Default>(work: impl FnOnce(&mut Interpreter<'_>) -> Flow<R>) -> R {
    record(|recorder| match work(&mut Interpreter::new(recorder)) {
        Ok(result) => Ok(result),
        Err(Stop::Diverged) => Ok(R::default()),
        Err(Stop::Error(error)) => Err(error),
    })
}

fn source<T: Twin>() -> Result<nestrel_dsl::data::Source> {
    T::source().ok_or_else(|| {
        Error::new(ErrorKind::Compile, "the kernel names a variable that is not its own")
    })
}

/// The program of a kernel that returns an `R`.
#[track_caller]
pub fn whole<R: Data, T: Twin>(_: T) -> Result<Program> {
    whole_of(source::<T>()?, &R::data_layout())
}

#[track_caller]
fn whole_of(source: nestrel_dsl::data::Source, result: &Layout) -> Result<Program> {
    let tree = Instance::of(source).tree;
    program(&tree.name, attributes_of(tree), |_| interpret(|this| this.kernel(source, result)))
}

fn held(recorder: &Recorder, handle: Handle) -> Flow<value::Value> {
    if let Ok(other) = recorder.other(handle) {
        return Ok(other
            .downcast_ref::<value::Value>()
            .expect("the language holds only its values")
            .clone());
    }
    Ok(recorder.number(handle)?.into())
}

fn hold(recorder: &mut Recorder, value: value::Value) -> Handle {
    match value {
        value::Value::Number(number) => recorder.put_number(number),
        value::Value::Reference(Place::Memory(array)) if array.home.is_none() => {
            recorder.put_window(array.window)
        }
        other => recorder.put_other(Rc::new(other.frozen())),
    }
}

/// What the builder can pass to a function.
pub trait Argument {
    #[doc(hidden)]
    fn value(&self, recorder: &Recorder) -> Flow<value::Value>;
}

impl<T> Argument for Value<T> {
    fn value(&self, recorder: &Recorder) -> Flow<value::Value> {
        held(recorder, self.handle)
    }
}

impl<T, const RANK: usize, A> Argument for View<T, RANK, A> {
    fn value(&self, recorder: &Recorder) -> Flow<value::Value> {
        match recorder.window(self.handle) {
            Ok(window) => {
                Ok(value::Value::Reference(Place::Memory(Array::plain(window, Access::Writable))))
            }
            Err(_) => held(recorder, self.handle),
        }
    }
}

/// What a function can give the builder.
pub trait Returned {
    #[doc(hidden)]
    fn of(recorder: Option<&mut Interpreter<'_>>, value: Option<value::Value>) -> Self;
}

impl<T> Returned for Value<T> {
    fn of(this: Option<&mut Interpreter<'_>>, value: Option<value::Value>) -> Self {
        let unreached = |this: &mut Interpreter<'_>| {
            this.zeros(&Layout::Scalar(kind_named(std::any::type_name::<T>())?)).ok()
        };
        let handle = this
            .and_then(|this| value.or_else(|| unreached(this)).map(|it| hold(this.recorder, it)));
        Self::new(handle.unwrap_or_default())
    }
}

macro_rules! tuple {
    ($($a:ident $b:ident $field:tt)*) => {
        #[allow(unused_variables)]
        impl<$($a: Argument),*> Argument for ($($a,)*) {
            fn value(&self, recorder: &Recorder) -> Flow<value::Value> {
                Ok(value::Value::tuple(vec![$(self.$field.value(recorder)?),*]))
            }
        }

        #[allow(unused_variables, unused_mut, clippy::unused_unit)]
        impl<$($a: Returned),*> Returned for ($($a,)*) {
            fn of(mut this: Option<&mut Interpreter<'_>>, value: Option<value::Value>) -> Self {
                let field = |at: usize| if let Some(value::Value::Record(it)) = &value { it.fields().get(at).cloned() } else { None };
                ($($a::of(this.as_deref_mut(), field($field)),)*)
            }
        }
    };
}

for_tuples!(tuple);

#[track_caller]
fn returned<R: Returned>(work: impl FnOnce(&mut Interpreter<'_>) -> Flow<value::Value>) -> R {
    let result = interpret(|this| reached(work(this)).map(|value| Some(R::of(Some(this), value))));
    result.unwrap_or_else(|| R::of(None, None))
}

/// Records a call of a kernel or a helper.
#[track_caller]
pub fn inline<R: Returned, T: Twin>(_: T, arguments: &[&dyn Argument]) -> R {
    returned(|this| {
        let arguments = arguments.iter().map(|it| it.value(this.recorder)).collect::<Flow<_>>()?;
        this.call_source(source::<T>()?, arguments)
    })
}

fn fact<T: Data>() -> Fact {
    Fact {
        layout: Some((T::data_layout(), T::DATA_FORM)),
        name: std::any::type_name::<T>(),
        ..Fact::default()
    }
}

/// Parameters, constants and temporaries of any [`Data`], and printing.
pub trait Records {
    /// The next parameter, by value.
    #[track_caller]
    fn value<T: Data>(&self, name: &str) -> Value<T> {
        returned(|this| this.value_param(name, &T::data_layout()))
    }

    /// A value that is fixed now.
    #[track_caller]
    fn fixed<T: Data>(&self, value: &T) -> Value<T> {
        let mut scalars = Vec::new();
        T::to_scalars(value, &mut scalars);
        returned(|this| this.constant("constant", &T::data_layout(), &mut scalars.into_iter()))
    }

    /// The next parameter, a `&[T; shape]`.
    #[track_caller]
    fn items<T: Item, const RANK: usize>(
        &self,
        name: &str,
        shape: [Value<usize>; RANK],
    ) -> View<T, RANK> {
        View::new(array_param(name, &fact::<T>(), &shape, false))
    }

    /// The next parameter, a `&mut [T; shape]`.
    #[track_caller]
    fn items_mut<T: Item, const RANK: usize>(
        &self,
        name: &str,
        shape: [Value<usize>; RANK],
    ) -> View<T, RANK, Mutable> {
        View::new(array_param(name, &fact::<T>(), &shape, true))
    }

    /// `let mut name = [value; shape]`
    #[track_caller]
    fn temporary_items<T: Item, const RANK: usize>(
        &self,
        name: &str,
        value: Value<T>,
        shape: [Value<usize>; RANK],
    ) -> View<T, RANK, Mutable> {
        View::new(interpret(|this| {
            let (value, shape) =
                (value.value(this.recorder)?, this.recorder.indices(&shape.map(|it| it.handle))?);
            let array =
                this.allocate(name, shape, &value::Node::of_layout(&T::data_layout(), false))?;
            this.fill(&array, &value)?;
            Ok(hold(this.recorder, value::Value::Reference(Place::Memory(array))))
        }))
    }

    /// `println!`, where each `{}` in `text` shows one of the `values` as `{:?}` would.
    #[track_caller]
    fn println(&self, text: &str, values: &[&dyn Argument]) {
        interpret(|this| {
            let (pieces, mut output) =
                (Vec::from_iter(text.split("{}")), crate::interpreter::Output::default());
            if pieces.len() != values.len() + 1 {
                return refuse(format!("{text:?} needs one `{{}}` for each value"));
            }
            for (piece, value) in pieces.iter().zip(values) {
                output.text(piece);
                this.show(&value.value(this.recorder)?.into(), "?", 0, &mut output)?;
            }
            output.text(&format!("{}\n", pieces[values.len()]));
            this.flush(&mut output);
            Ok(())
        });
    }
}

impl Records for Builder {}

#[track_caller]
fn array_param(name: &str, element: &Fact, shape: &[Value<usize>], is_writable: bool) -> Handle {
    interpret(|this| {
        let shape = this.recorder.indices(&Vec::from_iter(shape.iter().map(|it| it.handle)))?;
        let array = this.array_param(name, element, shape, is_writable)?;
        Ok(hold(this.recorder, value::Value::Reference(Place::Memory(array))))
    })
}

fn member(name: &str) -> Member {
    name.parse().map_or_else(|_| Member::Named(name.into()), Member::Position)
}

/// Makes sure that the builder's type for a field is the field's own.
fn expect<U: Data>(this: &mut Interpreter<'_>, place: &Place, name: &str) -> Flow<()> {
    let (layout, mut scalars, mut wanted) = (U::data_layout(), Vec::new(), Vec::new());
    layout.each_scalar(&mut |kind| wanted.push(kind));
    let fits = match this.load(place)? {
        value::Value::Number(it) => wanted == [it.kind] && matches!(layout, Layout::Scalar(_)),
        value::Value::Record(it) => {
            matches!(&layout, Layout::Record(own) if own.declaration.map(|it| it.name) == it.declaration.map(|it| it.name) && own.variants[0].len() == it.variants[0].as_ref().map_or(own.variants[0].len(), Vec::len))
        }
        _ => matches!(layout, Layout::Array(..)),
    };
    if fits {
        this.flatten(&layout, Some(place), &mut scalars)?;
    }
    if !fits || !scalars.iter().map(|it| it.kind).eq(wanted) {
        return refuse(format!("the field `{name}` is no `{}`", std::any::type_name::<U>()));
    }
    Ok(())
}

/// The parts of a struct, a tuple or an enum. A field of a tuple is named by its number.
pub trait Fields<T>: Argument + Sized {
    /// `self.name`
    #[track_caller]
    fn field<U: Data>(&self, name: &str) -> Value<U> {
        returned(|this| {
            let field = this.field(self.value(this.recorder)?.into(), &member(name))?;
            expect::<U>(this, &field, name).and_then(|()| this.load(&field))
        })
    }

    /// `T { name: value, ..self }`
    #[track_caller]
    fn with_field<U: Data>(&self, name: &str, value: Value<U>) -> Value<T>
    where
        T: Data,
    {
        returned(|this| {
            let whole = self.value(this.recorder).and_then(|it| this.variable(name, &it, false))?;
            let field = this.field(whole.clone(), &member(name))?;
            expect::<U>(this, &field, name)?;
            this.store(&field, &value.value(this.recorder)?).and_then(|()| this.load(&whole))
        })
    }

    /// `matches!(self, T::variant { .. })`
    #[track_caller]
    fn is(&self, variant: &'static str) -> Value<bool> {
        returned(|this| {
            let value = self.value(this.recorder)?;
            this.variant_in(&value, variant)
                .and_then(|_| this.intrinsic("is", &[value, value::Value::Text(variant)]))
        })
    }

    /// The field `name` of that variant, which means nothing unless the value [is](Fields::is) one.
    #[track_caller]
    fn variant_field<U: Data>(&self, variant: &str, name: &str) -> Value<U> {
        returned(|this| {
            let (parts, variant) =
                self.value(this.recorder).and_then(|it| this.variant_in(&it, variant))?;
            let fields = parts.variants[variant].as_ref().ok_or(Stop::Diverged)?;
            let Some(field) = parts.position(variant, &member(name)).and_then(|at| fields.get(at))
            else {
                return refuse(format!("this variant has no field `{name}`"));
            };
            expect::<U>(this, field, name).and_then(|()| this.load(field))
        })
    }
}

impl<T> Fields<T> for Value<T> {}

impl Interpreter<'_> {
    fn variant_in(
        &mut self,
        value: &value::Value,
        name: &str,
    ) -> Flow<(value::Parts<Place>, usize)> {
        let parts = self.parts(&value.clone().into())?;
        match parts.declaration.and_then(|it| it.variant_named(name)) {
            Some(variant) => Ok((parts, variant)),
            None => refuse(format!("`{}` has no variant `{name}`", parts.name())),
        }
    }
}

/// The elements of an array of any [`Item`].
pub trait Items<T: Item, const RANK: usize, A>: Argument {
    /// `self[index]`
    #[track_caller]
    fn item(&self, index: [Value<usize>; RANK]) -> Value<T> {
        returned(|this| {
            element(this, self.value(this.recorder)?, &index).and_then(|it| this.load(&it))
        })
    }

    /// `self[index] = value`
    #[track_caller]
    fn set_item(&self, index: [Value<usize>; RANK], value: Value<T>)
    where
        A: Writable,
    {
        interpret(|this| {
            element(this, self.value(this.recorder)?, &index)
                .and_then(|it| this.store(&it, &value.value(this.recorder)?))
        });
    }

    /// `self.sort()`, along the first axis.
    #[track_caller]
    fn sort(&self)
    where
        A: Writable,
        T: Ord,
    {
        interpret(|this| {
            this.method_named(&self.value(this.recorder)?.into(), "sort", Vec::new()).map(drop)
        });
    }
}

impl<T: Item, const RANK: usize, A> Items<T, RANK, A> for View<T, RANK, A> {}

fn element(this: &mut Interpreter<'_>, array: value::Value, index: &[Value<usize>]) -> Flow<Place> {
    let pick = |it: &Value<usize>| {
        this.recorder.index(it.handle).map(nestrel_dsl::builder::record::Pick::At)
    };
    let picks = index.iter().map(pick).collect::<Result<Vec<_>>>()?;
    let place = this.behind(&array)?;
    if picks.is_empty() { Ok(place) } else { this.sliced(&place, &picks) }
}
