//! Tests a place against a pattern, and binds its names.

use nestrel_dsl::builder::record::{Kind, Num, Pick};
use nestrel_dsl::ir::{Index, Op};
use nestrel_syntax::{Binding, Dialect, Expr, Pattern};

use super::places::Class;
use super::{Flow, Interpreter, Stop, refuse};
use crate::value::*;

/// What a name gets of its place.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The value itself, which nothing else will use.
    Move,
    Copy,
    Reference,
}

/// Whether the pattern looks only at scalars and tuples, so that its names can be bound before its test.
pub fn is_plain(pattern: &Pattern) -> bool {
    !pattern.any(&|it| {
        matches!(
            it,
            Pattern::Fields { variant: Some(_), .. }
                | Pattern::Slice { .. }
                | Pattern::Named { value: None, .. }
        ) || matches!(it, Pattern::Or(_)) && binds(it)
    })
}

fn binds(pattern: &Pattern) -> bool {
    pattern.any(&|it| matches!(it, Pattern::Bind(_)))
}

fn has_test(pattern: &Pattern) -> bool {
    pattern.any(&|it| {
        !matches!(
            it,
            Pattern::Any
                | Pattern::Bind(_)
                | Pattern::Reference(_)
                | Pattern::Fields { variant: None, .. }
        )
    })
}

/// A part of a pattern with its place.
type Part = (&'static Pattern, Place);

impl Interpreter<'_> {
    /// What the patterns are matched against.
    pub fn subject(
        &mut self,
        expr: &'static Expr,
        mut patterns: impl Iterator<Item = &'static Pattern>,
        keeps_array: bool,
    ) -> Flow<(Place, Mode)> {
        let borrows =
            patterns.any(|it| it.any(&|it| matches!(it, Pattern::Bind(it) if it.by_reference)));
        if borrows {
            return Ok((self.writable_place(expr)?, Mode::Copy));
        }
        if keeps_array && super::expressions::is_place(expr) {
            let place = self.place(expr)?;
            return Ok(if let Class::Array = place.class() {
                (place, Mode::Copy)
            } else {
                (self.load(&place)?.into(), Mode::Move)
            });
        }
        Ok((self.value(expr)?.into(), Mode::Move))
    }

    /// The variant that a pattern names, and its fields with their places, unless it cannot be that one.
    fn fields(
        &mut self,
        pattern: &'static Pattern,
        parts: &Parts<Place>,
    ) -> Flow<Option<(usize, Vec<Part>)>> {
        let (name, fields, after) = match pattern {
            Pattern::Fields { variant, fields, after } => {
                (variant.as_deref(), &fields[..], &after[..])
            }
            Pattern::Named { name, .. } => (Some(&**name), &[][..], &[][..]),
            _ => unreachable!("only these have fields"),
        };
        let variant = match parts.declaration.filter(|it| it.is_enum).zip(name) {
            Some((it, name)) => it
                .variant_named(name)
                .map_or_else(|| refuse(format!("`{}` has no variant `{name}`", it.name)), Ok)?,
            None => 0,
        };
        let Some(places) = &parts.variants[variant] else { return Ok(None) };
        let named = fields.iter().filter_map(|(member, it)| {
            Some((it, places.get(parts.position(variant, member)?)?.clone()))
        });
        Ok(Some((
            variant,
            named
                .chain(after.iter().zip(places[places.len() - after.len()..].iter().cloned()))
                .collect(),
        )))
    }

    /// The elements of an array that is long enough for the pattern.
    fn elements(&mut self, pattern: &'static Pattern, place: &Place) -> Flow<Vec<Part>> {
        let Pattern::Slice { before, rest, after, .. } = pattern else {
            unreachable!("it is a slice")
        };
        let (start, end) =
            (Index::from(before.len() as i128), self.length(place)? - after.len() as i128);
        let mut picks: Vec<_> =
            (0..).zip(before).map(|(at, it)| (it, Pick::At(Index::from(at as i128)))).collect();
        picks.extend(
            rest.iter()
                .filter(|it| ***it != Pattern::Any)
                .map(|it| (&**it, Pick::Range(start.clone(), Some(end.clone())))),
        );
        picks.extend((0..).zip(after).map(|(at, it)| (it, Pick::At(&end + at as i128))));
        picks.into_iter().map(|(it, pick)| Ok((it, self.sliced(place, &[pick])?))).collect()
    }

    /// The tests joined by `op`, as a balanced tree. `None` where they cannot hold.
    fn joined(&mut self, op: Op, parts: &[Part]) -> Flow<Option<Num>> {
        match parts {
            [] => Ok(Some(boolean(true))),
            [(pattern, place)] => self.matches(pattern, place),
            _ => {
                let (left, right) = parts.split_at(parts.len() / 2);
                Ok(match (self.joined(op, left)?, self.joined(op, right)?) {
                    (Some(left), Some(right)) => Some(self.recorder.apply(op, &[left, right])),
                    (left, right) => left.or(right).filter(|_| op == Op::Or),
                })
            }
        }
    }

    /// `first`, and then the tests of the `parts`, which mean nothing unless it holds.
    fn then(
        &mut self,
        first: Num,
        parts: impl FnOnce(&mut Self) -> Flow<Vec<Part>>,
        tests: bool,
    ) -> Flow<Option<Num>> {
        let all = |this: &mut Self| {
            let parts: Vec<_> = parts(this)?.into_iter().filter(|it| has_test(it.0)).collect();
            this.joined(Op::And, &parts)
        };
        match known_bool(&first) {
            Some(false) => Ok(None),
            _ if !tests => Ok(Some(first)),
            Some(true) => all(self),
            None => {
                let mut is_possible = true;
                let holds = self.lazily(Op::And, &first, |this| {
                    all(this).map(|holds| {
                        holds.unwrap_or_else(|| {
                            is_possible = false;
                            boolean(false)
                        })
                    })
                })?;
                Ok(is_possible.then_some(holds))
            }
        }
    }

    fn compared_with(&mut self, pattern: &'static Pattern, like: &Value) -> Flow<Option<Value>> {
        match pattern {
            Pattern::Literal(text) => self
                .number(like)
                .and_then(|like| self.literal(like.kind, text))
                .map(|it| Some(it.into())),
            Pattern::Local(local) => {
                self.scope.locals[*local].clone().map(|it| self.load(&it)).transpose()
            }
            Pattern::Named { name, value: Some(slot) } => self.constant_in(name, *slot),
            _ => Ok(None),
        }
    }

    /// Whether the place matches, or `None` where it cannot.
    pub fn matches(&mut self, pattern: &'static Pattern, place: &Place) -> Flow<Option<Num>> {
        let place = &match pattern {
            _ if !has_test(pattern) => return Ok(Some(boolean(true))),
            Pattern::Bind(binding) => return self.matches(&binding.inner, place),
            Pattern::Reference(inner) => return self.matches(inner, place),
            Pattern::Or(all) => {
                return self
                    .joined(Op::Or, &all.iter().map(|it| (it, place.clone())).collect::<Vec<_>>());
            }
            _ => self.innermost(place.clone())?,
        };
        match pattern {
            Pattern::Range { start, end, inclusive } => {
                let (value, mut holds) = (self.load(place)?, None);
                for (name, bound) in [("ge", start), (if *inclusive { "le" } else { "lt" }, end)] {
                    let Some(bound) = bound
                        .as_ref()
                        .map(|it| self.compared_with(it, &value))
                        .transpose()?
                        .flatten()
                    else {
                        continue;
                    };
                    let within = self.compare_scalars(name, &value, &bound)?;
                    holds = Some(holds.map_or(within.clone(), |earlier| {
                        self.recorder.apply(Op::And, &[earlier, within])
                    }));
                }
                Ok(Some(holds.unwrap_or(boolean(true))))
            }
            Pattern::Slice { before, rest, after, .. } => {
                let slack = self.length(place)? - (before.len() + after.len()) as i128;
                let fits = if rest.is_some() {
                    self.recorder.non_negative(slack)
                } else {
                    self.recorder.is_zero(slack)
                };
                self.then(
                    Num::new(Kind::BOOL, fits),
                    |this| this.elements(pattern, place),
                    before.iter().chain(after).any(has_test),
                )
            }
            _ => {
                if !matches!(pattern, Pattern::Fields { .. }) {
                    let value = if let Class::Array = place.class() {
                        Value::Reference(place.clone())
                    } else {
                        self.load(place)?
                    };
                    match self.compared_with(pattern, &value)? {
                        // A variant of one letter looks like a constant, and its enum may have no `PartialEq`.
                        Some(Value::Record(it)) if it.tag.is_some() && it.all().count() == 1 => {
                            let tags = [
                                self.parts(place).and_then(|parts| self.tag(&parts))?.into(),
                                it.tag.clone().expect("it is an enum"),
                            ];
                            return self.compare_scalars("eq", &tags[0], &tags[1]).map(Some);
                        }
                        Some(constant) => return self.compare("eq", &value, &constant).map(Some),
                        None => {}
                    }
                }
                let parts = self.parts(place)?;
                let Some((variant, fields)) = self.fields(pattern, &parts)? else {
                    return Ok(None);
                };
                let first = match parts.declaration.filter(|it| it.is_enum) {
                    Some(it) => self.tag(&parts).map(|tag| self.is_variant(it, &tag, variant))?,
                    None => boolean(true),
                };
                let tests = fields.iter().any(|it| has_test(it.0));
                self.then(first, |_| Ok(fields), tests)
            }
        }
    }

    /// Appends the values of the names of a pattern that matches.
    fn gather(
        &mut self,
        pattern: &'static Pattern,
        place: &Place,
        mode: Mode,
        all: &mut Vec<(&'static Binding, Value)>,
    ) -> Flow<()> {
        let (place, mode) = match pattern {
            Pattern::Slice { copies: true, .. } => (self.innermost(place.clone())?, Mode::Copy),
            _ if !binds(pattern) => return Ok(()),
            Pattern::Bind(binding) => {
                self.gather(
                    &binding.inner,
                    place,
                    if mode == Mode::Move { Mode::Copy } else { mode },
                    all,
                )?;
                all.push((
                    binding,
                    match mode {
                        _ if binding.by_reference => Value::Reference(place.clone()),
                        Mode::Reference => Value::Reference(place.clone()),
                        Mode::Move => self.take(place)?,
                        Mode::Copy => self.load(place)?,
                    },
                ));
                return Ok(());
            }
            Pattern::Reference(inner) => {
                let inner_place = if let Class::Reference = place.class() {
                    self.load(place).map(|it| self.dereference(it))?
                } else {
                    place.clone()
                };
                return self.gather(inner, &inner_place, Mode::Copy, all);
            }
            Pattern::Or(choices) => return self.gather_either(choices, place, mode, all),
            _ if matches!(place.class(), Class::Reference) => {
                (self.innermost(place.clone())?, Mode::Reference)
            }
            Pattern::Slice { .. } if mode == Mode::Move => (place.clone(), Mode::Copy),
            _ => (place.clone(), mode),
        };
        let parts = match pattern {
            Pattern::Slice { before, copies, .. } => {
                if let (Some(array), true) = (place.array(), copies) {
                    self.recorder.expect_extent(
                        &array.window,
                        0,
                        &(before.len() as i128).into(),
                        [&before.len().to_string(), "the pattern"],
                    );
                }
                self.elements(pattern, &place)?
            }
            _ => {
                self.parts(&place)
                    .and_then(|parts| self.fields(pattern, &parts))?
                    .ok_or(Stop::Diverged)?
                    .1
            }
        };
        let reads_all = matches!(pattern, Pattern::Slice { copies: true, .. });
        parts.into_iter().try_for_each(|(pattern, place)| match pattern {
            // Saved code finds its kernel by the program, which has always read these.
            Pattern::Any if reads_all => self.load(&place).map(drop),
            _ => self.gather(pattern, &place, mode, all),
        })
    }

    fn gather_either(
        &mut self,
        choices: &'static [Pattern],
        place: &Place,
        mode: Mode,
        all: &mut Vec<(&'static Binding, Value)>,
    ) -> Flow<()> {
        let mut names = Vec::new();
        let values = self.select(
            choices.len(),
            &mut |this, at| Ok(this.matches(&choices[at], place)?.unwrap_or(boolean(false))),
            &mut |this, at| {
                let mut own = Vec::new();
                this.gather(&choices[at], place, mode, &mut own)?;
                own.sort_by_key(|it| it.0.local);
                let values;
                (names, values) = own.into_iter().unzip();
                Ok(Value::tuple(values))
            },
        )?;
        let Value::Record(values) = values else { unreachable!("it is a tuple") };
        all.extend(names.into_iter().zip(values.fields().iter().cloned()));
        Ok(())
    }

    /// The same value, whose arrays messages call `name`.
    fn named(&mut self, value: Value, name: &str) -> Value {
        let has_arrays = value.any(&|it| matches!(it, Value::Array(_) | Value::Reference(_)));
        match value {
            Value::Array(array) => Value::Array(self.renamed(&array, name)),
            Value::Reference(place)
                if self.dialect() == Dialect::Kernel
                    && let Some(array) = place.array() =>
            {
                Value::Reference(Place::Memory(array.with(array.window.clone().named(name))))
            }
            Value::Record(parts)
                if has_arrays && parts.declaration.is_none_or(|it| it.classes.is_empty()) =>
            {
                parts
                    .map(|at, it| {
                        at.map_or(it.clone(), |(variant, at)| {
                            self.named(it.clone(), &parts.field_name(name, variant, at))
                        })
                    })
                    .into()
            }
            other => other,
        }
    }

    /// Binds the names of a pattern that matches. With `all_mutable`, each is a variable.
    pub fn bind(
        &mut self,
        pattern: &'static Pattern,
        place: &Place,
        mode: Mode,
        all_mutable: bool,
    ) -> Flow<()> {
        let mut all = Vec::new();
        self.gather(pattern, place, mode, &mut all)?;
        for (binding, mut value) in all {
            if !self.in_library() && binding.name != "self_" {
                value = self.named(value, &binding.name);
            }
            let place = if binding.mutable || all_mutable {
                self.variable(&binding.name, &value, true)?
            } else {
                value.frozen().into()
            };
            self.scope.locals[binding.local] = Some(place);
        }
        Ok(())
    }
}
