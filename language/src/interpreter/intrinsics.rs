//! The functions on which the library is built. They check nothing.

use std::cell::RefCell;
use std::rc::Rc;

use nestrel_dsl::ErrorKind;
use nestrel_dsl::builder::record::{Kind, Message, Num, Steps};
use nestrel_dsl::data::{COMPLEX, Declaration, Layout, RESULT, VECTORS};
use nestrel_dsl::ir::{Index, MAX_COUNT, Op};

use super::constants::layout_in;
use super::places::Class;
use super::{Callable, Flow, Interpreter, Stop, reached, refuse};
use crate::value::*;

/// The longest array whose elements are each made by code of their own.
const MAX_WRITTEN_OUT: i128 = 32;

/// The pairs that Batcher's merge exchange compares. Only neighbours keep equal elements in order.
fn network(len: usize, is_stable: bool) -> Vec<[usize; 2]> {
    if is_stable {
        return (0..len)
            .flat_map(|round| (round % 2..len.saturating_sub(1)).step_by(2).map(|at| [at, at + 1]))
            .collect();
    }
    let halving =
        |from: usize| std::iter::successors(Some(from), |it| Some(it / 2)).take_while(|&it| it > 0);
    let stages = (0..len.next_power_of_two().ilog2())
        .flat_map(|log| halving(1 << log).map(move |gap| (1usize << log, gap)));
    let pairs = |(run, gap): (usize, usize)| {
        let is_compared = move |&low: &usize| {
            (low + gap - gap % run) / gap % 2 == 1 && low / (2 * run) == (low + gap) / (2 * run)
        };
        (gap % run..len.saturating_sub(gap)).filter(is_compared).map(move |low| [low, low + gap])
    };
    stages.flat_map(pairs).collect()
}

impl Interpreter<'_> {
    fn integer(&mut self, value: &Value) -> Flow<Index> {
        Ok(self.number(value)?.index())
    }

    /// The layout of the owner of the library's function, or with `result` of its result.
    fn asked_layout(&self, result: bool) -> Flow<Layout> {
        let fact = &self.scope.asked[usize::from(result)];
        let layout = fact.success.clone().or(layout_in(fact));
        layout.map_or_else(|| refuse(format!("a kernel cannot make a `{}` here; if that is generic, bound it with `nestrel::Data`", fact.name)), Ok)
    }

    pub fn intrinsic(&mut self, name: &str, arguments: &[Value]) -> Flow<Value> {
        Ok(match (name, arguments) {
            ("refuse", [Value::Text(why)]) => return refuse(*why),
            ("is_known", [x]) => boolean(self.number(x)?.constant().is_some()).into(),
            ("is_scalar", [x]) => boolean(matches!(self.behind(x)?.class(), Class::Scalar)).into(),
            ("is_value", [x]) => boolean(matches!(x, Value::Number(_))).into(),
            ("expect_array_result", []) if self.scope.asked[1].name.split('<').next().is_some_and(|it| it.ends_with("::Vec")) => Value::unit(),
            ("expect_array_result", []) => return refuse("a kernel has no heap, and collects only into a `Vec`, which is a temporary"),
            ("is_array", [x]) => boolean(matches!(self.behind(x)?.class(), Class::Array)).into(),
            ("is_a", [x, Value::Text(class)]) => boolean(matches!(self.behind(x)?.class(), Class::Record(Some(it)) if it.classes.contains(class))).into(),
            ("is_float", [x]) => boolean(self.number(x)?.kind.ty.is_float()).into(),
            ("is_signed", [x]) => boolean(self.number(x)?.kind.ty.is_signed()).into(),
            ("is_index", [x]) => boolean(self.number(x)?.kind.exact).into(),
            ("bytes_in", [x]) => count(self.number(x)?.kind.ty.bytes() as i128).into(),
            ("endless", []) => count(MAX_COUNT).into(),
            // `x` in the type of `like`, by a cast; and where it is known to fit.
            ("like", [like, x]) => {
                let kind = self.number(like)?.kind;
                self.beside(x, kind).map(|it| if it.kind == kind { it } else { self.recorder.cast(&it, kind) })?.into()
            }
            ("fitted", [like, x]) => {
                let (kind, index) = (self.numbers(like, x)?[0].kind, self.integer(x)?);
                self.recorder.exact(kind, index).into()
            }
            ("with_bits", [like, x]) => {
                let (kind, bits) = (self.number(like)?.kind, self.number(x)?);
                self.recorder.bitcast(&bits, kind).into()
            }
            ("pick", [holds, a, b]) => {
                let (holds, [a, b]) = (self.number(holds)?, self.numbers(a, b)?);
                self.recorder.unchecked(Op::Select, &[holds, a, b]).into()
            }
            ("zero_owner" | "zero_result", []) => self.asked_layout(name == "zero_result").and_then(|it| self.zeros(&it))?,
            ("gives_option", []) => boolean(self.scope.asked[1].declaration.is_some_and(|it| it.classes == ["Option"])).into(),
            ("default_result", []) => self.default(&self.scope.asked[1].clone())?,
            ("convert", [x]) => self.converted(x)?,
            ("has_own" | "own_of_result", [Value::Text(method), rest @ ..]) => match self.scope.asked[1].declaration.and_then(|it| (it.method)(method)) {
                Some(source) if name == "own_of_result" => self.call_source(source, rest.to_vec())?,
                source => boolean(source.is_some()).into(),
            },
            ("complex", [re, im]) => Value::variant(&COMPLEX, 0, self.numbers(re, im)?.map(Value::from).into()),
            ("ordering", [a, b, Value::Text(how)]) => self.ordering(a, b, how)?,
            ("some_if", [holds, x]) => self.number(holds).map(|holds| self.some_if(holds, x.clone()))?,
            ("ok_if", [holds, ok, error]) => {
                let holds = self.number(holds)?;
                let conditions = vec![holds.clone(), self.not(&holds)];
                self.enum_where(&RESULT, conditions, vec![Some(vec![ok.clone()]), Some(vec![error.clone()])])
            }
            ("is", [x, Value::Text(variant)]) => {
                let parts = self.behind(x).and_then(|it| self.parts(&it))?;
                let found = parts.declaration.and_then(|it| Some((it, it.variant_named(variant).filter(|&at| parts.variants[at].is_some())?)));
                let tag = self.tag(&parts)?;
                found.map_or(boolean(false), |(it, variant)| self.is_variant(it, &tag, variant)).into()
            }
            ("require", [holds, Value::Text(why)]) => {
                let holds = self.number(holds).map(|it| self.condition(&it))?;
                self.recorder.check(holds, ErrorKind::Assertion, || Message::new(*why));
                Value::unit()
            }
            // A reference to the field of a variant that the enum is known to be.
            ("payload", [x, Value::Text(variant)]) => {
                let parts = self.behind(x).and_then(|it| self.parts(&it))?;
                let fields = parts.declaration.and_then(|it| parts.variants[it.variant_named(variant)?].as_ref());
                Value::Reference(fields.ok_or(Stop::Diverged)?[0].clone())
            }
            ("exchange", [a, b]) => {
                let (a, b) = (self.dereference(a.clone()), self.dereference(b.clone()));
                self.exchange(&a, &b).map(|()| Value::unit())?
            }
            ("network", [len, is_stable]) => {
                let (len, is_stable) = (self.integer(len)?.as_constant().unwrap_or(0), known_bool(&self.number(is_stable)?));
                let pair = |pair: [usize; 2]| Value::tuple(pair.map(|it| count(it as i128).into()).into());
                Value::list(network(len as usize, is_stable == Some(true)).into_iter().map(pair).collect())
            }
            // The numbers below a constant, over which a loop is written out.
            ("each_below", [len]) => Value::list((0..self.integer(len)?.as_constant().unwrap_or(0)).map(|it| count(it).into()).collect()),
            _ => return self.array_intrinsic(name, arguments),
        })
    }

    fn array_intrinsic(&mut self, name: &str, arguments: &[Value]) -> Flow<Value> {
        if let ("array_from", [len, make]) = (name, arguments) {
            return self.integer(len).and_then(|len| self.array_from(len, make));
        }
        let Some((first, rest)) = arguments.split_first() else {
            return refuse(format!("the library has no `{name}`"));
        };
        let place = self.behind(first)?;
        let done = |outcome: Flow<()>| outcome.map(|()| Value::unit());
        match (name, rest) {
            ("length", []) => self.length(&place).map(|it| count(it).into()),
            ("at", [position]) => {
                let index = [self.integer(position)?];
                let element = match place.class() {
                    Class::Record(_) => self.field_at(&place, &index[0])?,
                    _ => self
                        .viewed(&place, &mut |_, array| Ok(array.with(array.window.at(&index)?)))?,
                };
                Ok(Value::Reference(element))
            }
            ("part" | "shortened", [start, len]) => {
                let (start, len) = (self.integer(start)?, self.integer(len)?);
                let part = self.viewed(&place, &mut |_, array| {
                    Ok(array.with(array.window.part(start.clone(), len.clone())?))
                })?;
                if name == "part" { Ok(Value::Reference(part)) } else { self.take(&part) }
            }
            ("reshaped", shape) => {
                let shape = shape.iter().map(|it| self.integer(it)).collect::<Flow<Vec<_>>>()?;
                self.viewed(&place, &mut |this, array| {
                    Ok(array.with(this.recorder.reshape(&array.window, shape.clone())?))
                })
                .map(Value::Reference)
            }
            ("flattened", []) => {
                let flat = |all: &[Index]| [&[&all[0] * &all[1]], &all[2..]].concat();
                self.viewed(&place, &mut |this, array| {
                    Ok(array.with(this.recorder.reshape(&array.window, flat(&array.window.shape))?))
                })
                .map(Value::Reference)
            }
            ("fill_with_value", [value]) => {
                self.with_array(&place, &mut |this, array| done(this.fill(array, value)))
            }
            ("copy_into", [from]) => {
                let from = self.behind(from)?;
                self.with_array(&from, &mut |this, from| {
                    done(this.store(&place, &Value::Array(from.clone())))
                })
            }
            ("has_scalars", []) => self.with_array(&place, &mut |_, array| {
                Ok(boolean(array.rank() == 1 && matches!(*array.node(), Node::Scalar(..))).into())
            }),
            // An array of the same form, whose elements have yet to be written.
            ("room_like", []) => self.with_array(&place, &mut |this, array| {
                this.allocate("spare", array.window.shape.clone(), &array.node()).map(Value::Array)
            }),
            // The same for so many items of an iterator.
            ("room_for", [len]) => {
                let (len, item) = (
                    self.integer(len)?,
                    self.witness(&mut |this, seen| this.for_each(first, seen))?,
                );
                let node = self.node_of(&item)?;
                self.allocate("collected", vec![len], &node).map(Value::Array)
            }
            // What a function gives, in a form that only tells its type.
            ("sample", [function]) => self.witness(&mut |this, seen| {
                let value = this.apply(function, vec![first.clone()])?;
                let value = this.peeled(&value)?;
                this.apply(seen, vec![value]).map(drop)
            }),
            _ => self.vector_intrinsic(name, &place, rest),
        }
    }

    /// What `work` first hands to the function that it is given. Nothing of it is kept.
    fn witness(&mut self, work: &mut dyn FnMut(&mut Self, &Value) -> Flow<()>) -> Flow<Value> {
        let (seen, request) = (Rc::new(Callable::Witness(RefCell::new(None))), self.request.take());
        self.begin_if(&boolean(true))?;
        reached(work(self, &Value::Function(seen.clone())))?;
        self.recorder.discard();
        self.request = request;
        let Callable::Witness(seen) = &*seen else { unreachable!("it was made above") };
        seen.take().ok_or(Stop::Diverged)
    }

    fn array_from(&mut self, len: Index, make: &Value) -> Flow<Value> {
        let layout = if let Some(Layout::Array(element, _)) = layout_in(&self.scope.asked[1]) {
            Some((*element).clone())
        } else {
            None
        };
        if let Some(len @ ..=MAX_WRITTEN_OUT) = len.as_constant() {
            let values =
                (0..len).map(|at| self.apply(make, vec![count(at).into()])).collect::<Flow<_>>()?;
            return self.array_of(values, &[len as usize], layout);
        }
        let first = self.witness(&mut |this, seen| {
            this.apply(make, vec![count(0).into()])
                .and_then(|it| this.apply(seen, vec![it]))
                .map(drop)
        })?;
        let node = self.element_node(&first, layout)?;
        let array = self.allocate("array", vec![len.clone()], &node)?;
        self.repeat(
            "element",
            &Steps::new(Kind::USIZE, Index::ZERO, Some(len)),
            &mut |this, at| {
                let value = this.apply(make, vec![at.clone().into()])?;
                this.write(&array.with(array.window.at(&[at.index()])?), &value)
            },
        )?;
        Ok(Value::Array(array))
    }

    /// The scalars of a value that is made of tuples, short arrays and the library's structs.
    fn scalars_of(&mut self, place: &Place, all: &mut Vec<Num>) -> Flow<bool> {
        let parts = match place.class() {
            Class::Scalar => {
                return self
                    .load(place)
                    .and_then(|it| self.number(&it))
                    .map(|it| all.push(it))
                    .map(|()| true);
            }
            Class::Record(it) if it.is_none_or(|it| !it.classes.is_empty() && !it.is_enum) => {
                self.parts(place)?.fields().to_vec()
            }
            Class::Array
                if let Some(len @ ..=MAX_WRITTEN_OUT) = self.length(place)?.as_constant() =>
            {
                (0..len)
                    .map(|at| {
                        self.viewed(place, &mut |_, array| {
                            Ok(array.with(array.window.at(&[at.into()])?))
                        })
                    })
                    .collect::<Flow<_>>()?
            }
            _ => return Ok(false),
        };
        parts.iter().try_fold(true, |so_far, it| Ok(so_far && self.scalars_of(it, all)?))
    }

    /// `From`, among scalars, tuples, arrays and the library's types.
    fn converted(&mut self, value: &Value) -> Flow<Value> {
        let (place, to) = (self.behind(value)?, self.scope.asked[1].declaration);
        match (place.class(), to) {
            (Class::Record(Some(from)), Some(to)) if from.name == to.name => {
                return Ok(value.clone());
            }
            (_, Some(to)) if to.classes == ["Option"] => {
                return Ok(Value::variant(to, 1, vec![value.clone()]));
            }
            (Class::Array, None) if layout_in(&self.scope.asked[1]).is_none() => {
                return self.load(&place);
            }
            _ => {}
        }
        let (layout, mut scalars, mut wanted) = (self.asked_layout(true)?, Vec::new(), 0);
        layout.each_scalar(&mut |_| wanted += 1);
        let is_plain = self.scalars_of(&place, &mut scalars)?
            && to.is_none_or(|it| !it.classes.is_empty() && !it.is_enum);
        if is_plain && to.is_some_and(|it| it.classes == ["Complex"]) && scalars.len() == 1 {
            scalars.push(self.literal(scalars[0].kind, "0")?);
        }
        if !is_plain || scalars.len() != wanted {
            return refuse(
                "this `From` is not marked for kernels; put its `impl` in `gpu_kernel!`, or `#[nestrel::kernel]` before it",
            );
        }
        let mut scalars = scalars.into_iter();
        self.assembled(&layout, &mut |this, kind| {
            let scalar = scalars.next().expect("they have been counted");
            Ok(if kind == Kind::BOOL { scalar } else { this.recorder.cast(&scalar, kind) })
        })
    }

    fn vector_intrinsic(&mut self, name: &str, place: &Place, rest: &[Value]) -> Flow<Value> {
        let fields = |this: &mut Self, place: &Place| {
            this.parts(place)?.fields().iter().map(|it| this.load(it)).collect::<Flow<Vec<_>>>()
        };
        match (name, rest) {
            ("fields", []) => fields(self, place).map(Value::list),
            ("fold_fields", [function]) => {
                let mut all = fields(self, place)?.into_iter();
                let first = all.next().ok_or(Stop::Diverged)?;
                all.try_fold(first, |so_far, next| self.apply(function, vec![so_far, next]))
            }
            // Applies a function to the fields of its other arguments, of which a scalar stands for each.
            ("each_field", [others @ .., function]) => {
                let all = [Ok(place.clone())]
                    .into_iter()
                    .chain(others.iter().map(|it| self.behind(it)))
                    .collect::<Flow<Vec<_>>>()?;
                let widest =
                    all.iter().find(|it| matches!(it.class(), Class::Record(_))).unwrap_or(place);
                let (parts, mut results) = (self.parts(widest)?, Vec::new());
                for at in 0..parts.fields().len() as i128 {
                    let field = |it: &Place| {
                        if let Class::Record(_) = it.class() {
                            self.field_at(it, &at.into()).and_then(|it| self.load(&it))
                        } else {
                            self.load(it)
                        }
                    };
                    let arguments = all.iter().map(field).collect::<Flow<_>>()?;
                    results.push(self.apply(function, arguments)?);
                }
                self.retyped(parts.declaration, results)
            }
            // The vector, quaternion or matrix of these fields.
            ("made", [Value::Text(class)]) => {
                let all = fields(self, place)?;
                let class = if *class == "Quat" {
                    (*class).into()
                } else {
                    format!("{class}{}", all.len())
                };
                self.retyped(VECTORS.iter().copied().find(|it| it.classes[0] == class), all)
            }
            _ => refuse(format!("the library has no `{name}`")),
        }
    }

    /// A record like `like`, or the one of its kind that holds such fields.
    fn retyped(&mut self, like: Option<Declared>, fields: Vec<Value>) -> Flow<Value> {
        let mut first = fields.iter().find(|it| !matches!(it, Value::Open(_))).cloned();
        while let Some(Value::Record(inner)) = first {
            first = inner.fields().first().cloned();
        }
        let (Some(like), Some(Value::Number(first))) = (like, first) else {
            return Ok(Parts::of(like, fields).into());
        };
        let prefix = match &*first.kind.name() {
            "f32" => "",
            "f64" => "D",
            "i32" => "I",
            "u32" => "U",
            _ => "B",
        };
        let is_same = |it: &&Declaration| {
            it.name.strip_prefix(prefix).is_some_and(|it| it.starts_with(like.classes[0]))
        };
        let own = [like].into_iter().chain(VECTORS.iter().copied()).find(is_same).unwrap_or(like);
        let settle = |it: Value| {
            if let Value::Open(_) = it {
                self.beside(&it, first.kind).map(Value::from)
            } else {
                Ok(it)
            }
        };
        Ok(Parts::of(Some(own), fields.into_iter().map(settle).collect::<Flow<_>>()?).into())
    }
}

#[cfg(test)]
mod tests {
    /// A network that sorts every sequence of zeros and ones sorts everything.
    #[test]
    fn networks_sort() {
        for (len, is_stable) in (0..=13).flat_map(|len| [(len, false), (len, true)]) {
            let pairs = super::network(len, is_stable);
            for bits in 0..1u32 << len {
                let mut all: Vec<_> = (0..len).map(|at| bits >> at & 1).collect();
                pairs.iter().for_each(|&[a, b]| {
                    (all[a], all[b]) = (all[a].min(all[b]), all[a].max(all[b]))
                });
                assert!(all.is_sorted(), "{len} elements, {bits:b}");
            }
        }
    }
}
