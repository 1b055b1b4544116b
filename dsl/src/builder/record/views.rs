//! Views, each of which resolves to subscripts of the array that it came from.

use std::sync::Arc;

use super::numbers::MAX_ATOMS;
use super::{Kind, Message, Recorder, refuse};
use crate::ir::{Access, ArrayId, Index, MAX_COUNT, MAX_RANK, Type};
use crate::{ErrorKind, Result};

/// The most slices and reshapes between an array and a view of it.
const MAX_VIEW_DEPTH: usize = 64;

/// An array, or a view of one.
#[derive(Clone)]
pub struct Window {
    pub kind: Kind,
    pub array: ArrayId,
    /// What messages call it.
    pub name: Arc<str>,
    pub shape: Vec<Index>,
    /// The way from the array to this view.
    path: Vec<Arc<Step>>,
}

#[derive(PartialEq)]
enum Step {
    /// Where each axis of the source starts, and whether the view keeps it.
    Slice(Vec<(Index, bool)>),
    Reshape {
        source: Vec<Index>,
        view: Vec<Index>,
    },
}

/// What a view takes of one axis.
pub enum Pick {
    At(Index),
    /// A start, and an end unless the range runs to the end of the axis.
    Range(Index, Option<Index>),
}

impl Window {
    pub fn whole(kind: Kind, array: ArrayId, name: Arc<str>, shape: Vec<Index>) -> Self {
        Self { kind, array, name, shape, path: Vec::new() }
    }

    /// Whether it is all of its array, in that shape.
    pub fn is_whole(&self) -> bool {
        self.path.is_empty()
    }

    fn then(&self, step: Step, shape: Vec<Index>) -> Result<Self> {
        if let (Some((last, before)), Step::Slice(inner)) = (self.path.split_last(), &step)
            && let Step::Slice(outer) = &**last
        {
            let mut inner = inner.iter();
            let both =
                outer.iter().map(|(start, keep)| match keep.then(|| inner.next()).flatten() {
                    Some((further, keep)) => (start + further, *keep),
                    None => (start.clone(), false),
                });
            let path =
                before.iter().cloned().chain([Arc::new(Step::Slice(both.collect()))]).collect();
            return Ok(Self { shape, path, ..self.clone() });
        }
        if self.path.len() == MAX_VIEW_DEPTH {
            return refuse(format!("views of views nest more than {MAX_VIEW_DEPTH} deep"));
        }
        let path = self.path.iter().cloned().chain([Arc::new(step)]).collect();
        Ok(Self { shape, path, ..self.clone() })
    }

    /// Ends a message with the name and shape of the view.
    pub fn describe(&self, message: Message) -> Message {
        let part = if self.path.is_empty() { "" } else { "a view of " };
        message.text(&format!("{part}`{}` of shape ", self.name)).shape(&self.shape)
    }

    /// The part at these leading subscripts, which lie in the view.
    pub fn at(&self, index: &[Index]) -> Result<Self> {
        let pick =
            |axis| index.get(axis).map_or((Index::ZERO, true), |it: &Index| (it.clone(), false));
        let axes = (0..self.shape.len()).map(pick).collect();
        self.then(Step::Slice(axes), self.shape[index.len()..].to_vec())
    }

    /// Some of the first axis, which lies in the view.
    pub fn part(&self, start: Index, len: Index) -> Result<Self> {
        let mut axes = vec![(Index::ZERO, true); self.shape.len()];
        let mut shape = self.shape.clone();
        (axes[0].0, shape[0]) = (start, len);
        self.then(Step::Slice(axes), shape)
    }

    /// The same view with each of its integers changed. Two views that differ only in those have the
    /// same number of them.
    pub fn mapped(&self, change: &mut dyn FnMut(&Index) -> Index) -> Self {
        let whole = self.at(&[]).unwrap_or_else(|_| self.clone());
        let mut step = |step: &Arc<Step>| match &**step {
            Step::Slice(axes) => {
                Step::Slice(axes.iter().map(|(start, keep)| (change(start), *keep)).collect())
            }
            Step::Reshape { source, view } => {
                let [source, view] = [source, view].map(|it| it.iter().map(&mut *change).collect());
                Step::Reshape { source, view }
            }
        };
        let path = whole.path.iter().map(|it| Arc::new(step(it))).collect();
        Self { path, shape: whole.shape.iter().map(change).collect(), ..whole }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.array, &self.shape, &self.path) == (other.array, &other.shape, &other.path)
    }

    /// The same view, as a function's parameter.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }
}

fn product(extents: &[Index]) -> Index {
    extents.iter().fold(Index::ONE, |count, extent| count * extent)
}

impl Recorder {
    /// Picks from the leading axes, with a check for each.
    pub fn slice(&mut self, from: &Window, picks: &[Pick]) -> Result<Window> {
        if picks.len() > from.shape.len() {
            let (given, rank) = (picks.len(), from.shape.len());
            return refuse(format!(
                "{given} subscripts for `{}`, which has rank {rank}",
                from.name
            ));
        }
        let (mut axes, mut shape) = (Vec::new(), Vec::new());
        for (axis, extent) in from.shape.iter().enumerate() {
            let (start, kept) = match picks.get(axis) {
                Some(Pick::At(index)) => {
                    self.require(extent - 1 - index, ErrorKind::OutOfBounds, || {
                        let message = Message::new("index ").value(index);
                        from.describe(message.text(" is out of range for "))
                    });
                    (index.clone(), None)
                }
                Some(Pick::Range(start, end)) => {
                    let end = end.as_ref().unwrap_or(extent);
                    let message = || {
                        let range = Message::new("the range ").value(start).text("..").value(end);
                        from.describe(range.text(" does not lie in "))
                    };
                    if *start != Index::ZERO {
                        self.require(end - start, ErrorKind::OutOfBounds, message);
                    }
                    self.require(extent - end, ErrorKind::OutOfBounds, message);
                    (start.clone(), Some(self.exact(Kind::USIZE, end - start).index()))
                }
                None => (Index::ZERO, Some(extent.clone())),
            };
            axes.push((start, kept.is_some()));
            shape.extend(kept);
        }
        from.then(Step::Slice(axes), shape)
    }

    pub fn reshape(&mut self, from: &Window, shape: Vec<Index>) -> Result<Window> {
        let message = || {
            let message = from.describe(Message::new("cannot reshape "));
            message.text(" to ").shape(&shape)
        };
        let (old, new) = (self.count(&from.shape), self.count(&shape));
        if old != new {
            self.bound_count(&shape, ErrorKind::Shape, message)?;
            let equal = self.is_zero(old - new);
            self.check(equal, ErrorKind::Shape, message);
        }
        from.then(Step::Reshape { source: from.shape.clone(), view: shape.clone() }, shape)
    }

    /// The number of elements. Products of sums are kept from multiplying out too far.
    fn count(&mut self, shape: &[Index]) -> Index {
        let terms = |extent: &Index| extent.terms().len() + 1;
        if shape.iter().map(terms).fold(1, usize::saturating_mul) <= 1 << MAX_RANK {
            return product(shape);
        }
        let bound = shape.iter().map(|extent| self.bind(Type::U64, extent.clone()).into());
        product(&bound.collect::<Vec<_>>())
    }

    /// Checks that no extent and no product of extents passes `MAX_COUNT`.
    pub(super) fn bound_count(
        &mut self,
        shape: &[Index],
        kind: ErrorKind,
        message: impl Fn() -> Message,
    ) -> Result<()> {
        if shape.len() > MAX_RANK {
            return refuse(format!("an array has at most {MAX_RANK} axes"));
        }
        let mut extents = shape.to_vec();
        extents.sort_by_key(|extent| extent.as_constant().is_none());
        for (axis, extent) in extents.iter().enumerate() {
            let before = self.count(&extents[..axis]).maximum(&Index::ONE);
            self.require(Index::from(MAX_COUNT).floor_div(&before) - extent, kind, &message);
        }
        Ok(())
    }

    /// The element of the underlying array at `index`, which lies in the view.
    pub fn resolve(&mut self, window: &Window, mut index: Vec<Index>) -> Access {
        for step in window.path.iter().rev() {
            index = match &**step {
                Step::Slice(axes) => {
                    let mut kept = index.into_iter();
                    let mut offset = |keep| if keep { kept.next() } else { None };
                    let axes = axes.iter();
                    axes.map(|(start, keep)| start + offset(*keep).unwrap_or_default()).collect()
                }
                Step::Reshape { source, view } => self.unflatten(&index, view, source),
            };
        }
        Access { array: window.array, index }
    }

    /// Subscripts in the shape `to` for the element that has `index` in the shape `from`.
    fn unflatten(&mut self, index: &[Index], from: &[Index], to: &[Index]) -> Vec<Index> {
        let head = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let (from, to) = (&from[head..], &to[head..]);
        let tail = from.iter().rev().zip(to.iter().rev()).take_while(|(a, b)| a == b).count();
        let (from, to) = (&from[..from.len() - tail], &to[..to.len() - tail]);

        let mut flat = Index::ZERO;
        for (subscript, extent) in index[head..].iter().zip(from) {
            flat = flat * extent + subscript;
            if flat.size() > 2 * MAX_ATOMS {
                flat = self.bind(Type::U64, flat).into();
            }
        }
        let mut subscripts = index[..head].to_vec();
        let mut previous = Index::ZERO;
        for (axis, extent) in to.iter().enumerate() {
            let quotient = flat.floor_div(&self.count(&to[axis + 1..]));
            subscripts.push(&quotient - extent * previous);
            previous = quotient;
        }
        subscripts.extend_from_slice(&index[index.len() - tail..]);
        subscripts
    }
}
