//! The values of a loop's counter.

use super::{Kind, Message, Recorder, refuse};
use crate::ir::{Hints, Index, Mapping};
use crate::{ErrorKind, Result};

/// The integers `start + step * k` for `k` in `0..count`.
#[derive(Clone)]
pub struct Steps {
    pub kind: Kind,
    pub start: Index,
    pub step: Index,
    /// `None` where there is no end.
    pub count: Option<Index>,
    pub hints: Hints,
}

impl Steps {
    /// `start..end`
    pub fn new(kind: Kind, start: Index, end: Option<Index>) -> Self {
        let count = end.map(|end| end - &start);
        Self { kind, start, step: Index::ONE, count, hints: Hints::default() }
    }

    pub fn reverse(&mut self) -> Result<()> {
        let Some(count) = &self.count else {
            return refuse("a range with no end cannot be reversed");
        };
        self.start = &self.start + (count - 1) * &self.step;
        self.step = -&self.step;
        Ok(())
    }

    pub fn map(&mut self, mapping: Mapping) -> Result<()> {
        self.hints.mapping = Some(match (self.hints.mapping, mapping) {
            (None, new) | (Some(Mapping::Parallel), new @ (Mapping::Blocks | Mapping::Threads)) => {
                new
            }
            (Some(old @ (Mapping::Blocks | Mapping::Threads)), Mapping::Parallel) => old,
            (Some(old), new) if old == new => old,
            _ => return refuse("a loop can be only one of serial, unordered, blocks and threads"),
        });
        Ok(())
    }

    pub fn tile(&mut self, sizes: &[usize]) -> Result<()> {
        let valid = |&size: &usize| u32::try_from(size).ok().filter(|&size| size > 0);
        match sizes.iter().map(valid).collect() {
            Some(tile) if !sizes.is_empty() => self.hints.tile = tile,
            _ => return refuse(format!("tile sizes lie in 1..2^32, unlike {sizes:?}")),
        }
        Ok(())
    }
}

impl Recorder {
    pub fn step_by(&mut self, steps: &mut Steps, step: Index) {
        let message = || Message::new("the step of `step_by` is zero");
        self.require(&step - 1, ErrorKind::Assertion, message);
        steps.count = steps.count.as_ref().map(|count| count.ceil_div(&step));
        steps.step = &steps.step * step;
    }
}
