//! Ranges, loops, branches and blocks.

use std::marker::PhantomData;

use super::kinds::Integer;
use super::record::{Handle, Kind, Num, Recorder, Steps, record, refuse};
use super::value::{Operand, Value, Values, handles, numbers};
use super::{Attributes, Builder};
use crate::Result;
use crate::ir::{self, Mapping, Scalar};

/// The values of a loop's counter, with what is asked of the loop.
#[derive(Clone, Copy, Debug)]
#[must_use = "a range does nothing until `for_each` runs it"]
pub struct Range<T> {
    handle: Handle,
    element: PhantomData<*const T>,
}

impl<T: Integer> Range<T> {
    /// From `start` up to `end` plus `extra`, or with no end.
    #[track_caller]
    fn new(start: Value<T>, end: Option<Value<T>>, extra: i128) -> Self {
        let handle = record(|recorder| {
            let start = recorder.index(start.handle)?;
            let end = end.map(|end| recorder.index(end.handle)).transpose()?;
            Ok(recorder.put_steps(Steps::new(Kind::of::<T>(), start, end.map(|end| end + extra))))
        });
        Self { handle, element: PhantomData }
    }

    #[inline(never)]
    #[track_caller]
    fn changed(self, change: impl FnOnce(&mut Recorder, &mut Steps) -> Result<()>) -> Self {
        let handle = record(|recorder| {
            let mut steps = recorder.steps(self.handle)?;
            change(recorder, &mut steps)?;
            if steps.start.size() + steps.step.size() > 1024 {
                return refuse("too many `rev` and `step_by` on one range");
            }
            Ok(recorder.put_steps(steps))
        });
        Self { handle, ..self }
    }

    /// The same values, last first.
    #[track_caller]
    pub fn rev(self) -> Self {
        self.changed(|_, steps| steps.reverse())
    }

    /// The first value and every `step`th after it. A step of zero is an error.
    #[track_caller]
    pub fn step_by(self, step: impl Operand<usize>) -> Self {
        let step = step.value().handle;
        self.changed(|recorder, steps| {
            let step = recorder.index(step)?;
            recorder.step_by(steps, step);
            Ok(())
        })
    }

    #[track_caller]
    fn mapped(self, mapping: Mapping) -> Self {
        self.changed(|_, steps| steps.map(mapping))
    }

    /// `#[parallel]`: it is an error unless the iterations are proved independent.
    #[track_caller]
    pub fn parallel(self) -> Self {
        self.mapped(Mapping::Parallel)
    }

    /// `#[serial]`: the iterations run in order.
    #[track_caller]
    pub fn serial(self) -> Self {
        self.mapped(Mapping::Serial)
    }

    /// `#[unordered]`: the iterations may interleave. Each access to an element is indivisible, and
    /// so is a load with a store to that element, if they have no other shared access between them.
    #[track_caller]
    pub fn unordered(self) -> Self {
        self.mapped(Mapping::Unordered)
    }

    /// `#[blocks]`: the iterations are spread over the blocks of a launch.
    #[track_caller]
    pub fn blocks(self) -> Self {
        self.mapped(Mapping::Blocks)
    }

    /// `#[threads]`: the iterations are spread over the threads of a block.
    #[track_caller]
    pub fn threads(self) -> Self {
        self.mapped(Mapping::Threads)
    }

    /// `#[tile(..)]`: tile sizes for this loop and those nested directly in it.
    #[track_caller]
    pub fn tile(self, sizes: &[usize]) -> Self {
        self.changed(|_, steps| steps.tile(sizes))
    }

    /// `#[unroll]`
    #[track_caller]
    pub fn unroll(self) -> Self {
        self.changed(|_, steps| {
            steps.hints.unroll = true;
            Ok(())
        })
    }

    /// Records a loop. `body` is called once, with the counter, which messages call `name`.
    #[track_caller]
    pub fn for_each(self, name: &str, body: impl FnOnce(Value<T>)) {
        body(begin_loop(self, name));
        end_loop();
    }
}

/// Names a block whose value is `V`, so that code inside it can leave early.
#[derive(Clone, Copy, Debug)]
pub struct Label<V> {
    handle: Handle,
    value: PhantomData<*const V>,
}

impl<V: Values> Label<V> {
    fn new(handle: Handle) -> Self {
        Self { handle, value: PhantomData }
    }

    /// `break 'label value`: skips the rest of the block, and ends any loops on the way.
    #[track_caller]
    pub fn exit(self, value: V) {
        let values = handles(value);
        record(|recorder| {
            recorder.exit(recorder.label(self.handle)?, &numbers(recorder, &values)?);
            Ok(())
        });
    }
}

impl Builder {
    /// `start..end`
    #[track_caller]
    pub fn range<T: Integer>(&self, start: impl Operand<T>, end: Value<T>) -> Range<T> {
        Range::new(start.value(), Some(end), 0)
    }

    /// `start..=last`
    #[track_caller]
    pub fn range_inclusive<T: Integer>(&self, start: impl Operand<T>, last: Value<T>) -> Range<T> {
        Range::new(start.value(), Some(last), 1)
    }

    /// `start..`
    #[track_caller]
    pub fn range_from<T: Integer>(&self, start: Value<T>) -> Range<T> {
        Range::new(start, None, 0)
    }

    /// `if condition { then }`
    #[track_caller]
    pub fn when(&self, condition: Value<bool>, then: impl FnOnce()) {
        begin_if(condition);
        then();
        end_if();
    }

    /// `if condition { then } else { otherwise }`, with its value.
    #[track_caller]
    pub fn if_else<V: Values>(
        &self,
        condition: Value<bool>,
        then: impl FnOnce() -> V,
        otherwise: impl FnOnce() -> V,
    ) -> V {
        let label = begin_block();
        begin_if(condition);
        label.exit(then());
        begin_else();
        label.exit(otherwise());
        end_if();
        end_block(label, None)
    }

    /// `left && right`, which runs `right` only where `left` holds.
    #[track_caller]
    pub fn and(&self, left: Value<bool>, right: impl FnOnce() -> Value<bool>) -> Value<bool> {
        end_lazy(begin_and(left), right())
    }

    /// `left || right`, which runs `right` only where `left` does not hold.
    #[track_caller]
    pub fn or(&self, left: Value<bool>, right: impl FnOnce() -> Value<bool>) -> Value<bool> {
        end_lazy(begin_or(left), right())
    }

    /// `'label: { body }`. An exit from a block around a loop is a `break`, from one inside a
    /// loop a `continue`, and from one around everything a `return`.
    #[track_caller]
    pub fn block<V: Values>(&self, body: impl FnOnce(Label<V>) -> V) -> V {
        let label = begin_block();
        end_block(label, Some(body(label)))
    }

    /// `'label: loop { body }`, which runs until an exit.
    #[track_caller]
    pub fn repeat<V: Values>(&self, body: impl FnOnce(Label<V>)) -> V {
        let label = begin_block();
        begin_loop(forever(), "loop");
        body(label);
        end_loop();
        end_block(label, None)
    }

    /// A block that errors call `name`, and in which more `attributes` for floats hold.
    #[track_caller]
    pub fn function<V: Values>(
        &self,
        name: &str,
        attributes: Attributes,
        body: impl FnOnce(Label<V>) -> V,
    ) -> V {
        match begin_function(name, attributes) {
            Some(label) => end_function(label, Some(body(label))),
            None => never(),
        }
    }
}

/// Records something that gives nothing and cannot be refused.
#[track_caller]
fn mark(action: fn(&mut Recorder)) {
    record(|recorder| {
        action(recorder);
        Ok(())
    });
}

#[track_caller]
fn forever() -> Range<usize> {
    Range::new(0.value(), None, 0)
}

#[track_caller]
fn begin_loop<T: Integer>(range: Range<T>, name: &str) -> Value<T> {
    Value::recorded(|recorder| recorder.begin_loop(name, recorder.steps(range.handle)?))
}

#[track_caller]
fn end_loop() {
    record(Recorder::end_loop);
}

#[track_caller]
fn begin_if(condition: Value<bool>) {
    record(|recorder| recorder.value(condition.handle).and_then(|test| recorder.begin_if(test)));
}

#[track_caller]
fn begin_else() {
    record(Recorder::begin_else);
}

#[track_caller]
fn end_if() {
    mark(Recorder::end_if);
}

/// Shows that the right side of a lazy operator has begun.
struct Lazy(());

#[track_caller]
fn begin_lazy(op: ir::Op, left: Value<bool>) -> Lazy {
    record(|recorder| recorder.value(left.handle).and_then(|left| recorder.begin_lazy(op, left)));
    Lazy(())
}

#[track_caller]
fn begin_and(left: Value<bool>) -> Lazy {
    begin_lazy(ir::Op::And, left)
}

#[track_caller]
fn begin_or(left: Value<bool>) -> Lazy {
    begin_lazy(ir::Op::Or, left)
}

#[track_caller]
fn end_lazy(_: Lazy, right: Value<bool>) -> Value<bool> {
    Value::recorded(|recorder| recorder.value(right.handle).map(|right| recorder.end_lazy(right)))
}

#[track_caller]
fn begin_block<V: Values>() -> Label<V> {
    Label::new(record(|recorder| recorder.begin_block().map(|target| recorder.put_label(target))))
}

/// Ends a block with a value, or with none where its end is never reached.
#[track_caller]
fn end_block<V: Values>(_: Label<V>, value: Option<V>) -> V {
    let values = value.map(handles);
    let results = record(|recorder| {
        let values = values.map(|values| numbers(recorder, &values)).transpose()?;
        let results = recorder.end_block(values).unwrap_or_default();
        Ok(results.into_iter().map(|result| recorder.put_number(result)).collect::<Vec<_>>())
    });
    let mut results = results.into_iter();
    V::assemble(&mut |kind| results.next().unwrap_or_else(|| zero(kind)))
}

/// Gives nothing once the build has failed, which ends a recursion.
#[track_caller]
fn begin_function<V: Values>(name: &str, attributes: Attributes) -> Option<Label<V>> {
    let begin = |recorder: &mut Recorder| {
        recorder.refuse_recursion(name)?;
        recorder
            .begin_function(name, attributes.floats)
            .map(|target| Some(recorder.put_label(target)))
    };
    record(begin).map(Label::new)
}

#[track_caller]
fn end_function<V: Values>(label: Label<V>, value: Option<V>) -> V {
    let value = end_block(label, value);
    mark(Recorder::end_function);
    value
}

/// Stands for the value of an expression that never ends.
fn never<V: Values>() -> V {
    V::assemble(&mut zero)
}

fn zero(kind: Kind) -> Handle {
    record(|recorder| Ok(recorder.put_number(Num::from_scalar(kind, Scalar::zero(kind.ty)))))
}
