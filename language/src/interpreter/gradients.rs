//! Calls that have to do with gradients. Each becomes a [`Region`], which knows only whole arrays of
//! scalars, so any other argument is copied to such arrays.

use nestrel_dsl::builder::record::Num;
use nestrel_dsl::ir::{ArrayId, Block, Region, Scalar, StmtKind, WayBack};
use nestrel_syntax::Gradient;

use super::{Flow, Interpreter, Stop, reached, refuse};
use crate::value::*;

/// An argument in arrays that hold nothing else.
struct Housed {
    array: Array,
    /// What the argument refers to, if this is a copy of that.
    original: Option<Place>,
    is_reference: bool,
}

fn leaves(node: &Node, found: &mut Vec<ArrayId>) {
    match node {
        Node::Scalar(kind, array) => found.extend(kind.ty.is_float().then_some(*array)),
        Node::Axis(.., inner) => leaves(inner, found),
        Node::Record(parts) => parts.all().for_each(|it| leaves(&it.1, found)),
    }
}

/// The array of each float in an element.
fn floats(array: &Array) -> Vec<ArrayId> {
    let mut found = Vec::new();
    leaves(&array.node(), &mut found);
    found
}

fn pairs(array: &Array, gradient: &Array) -> impl Iterator<Item = (ArrayId, ArrayId)> {
    floats(array).into_iter().zip(floats(gradient))
}

fn may_reach(value: &Value, id: ArrayId) -> bool {
    let is_in = |array: &Array| array.window.array == id || floats(array).contains(&id);
    value.any(&|it| match it {
        Value::Array(array) => is_in(array),
        Value::Reference(Place::Fixed(inner)) => may_reach(inner, id),
        Value::Reference(place) => place.array().is_none_or(|it| is_in(&it)),
        Value::Function(_) => true,
        _ => false,
    })
}

impl Interpreter<'_> {
    /// Records the function of the present scope, which has `#[no_gradient]`.
    pub fn held(&mut self, arguments: Vec<Value>) -> Flow<Value> {
        let (forward, result) = self.apart(|this| this.body(arguments))?;
        self.finish(Region::new(WayBack::Held, forward), result)
    }

    /// Records the body of the present scope's function, and its gradient.
    pub fn derived(&mut self, gradient: &Gradient, mut arguments: Vec<Value>) -> Flow<Value> {
        let own = arguments.len() - gradient.written.len() - gradient.named.len();
        let extra = arguments.split_off(own);
        let (housed, mut region) =
            (self.house_all(gradient, &arguments)?, Region::new(WayBack::Derived, Block::new()));
        let of = |position: usize| &housed[position].as_ref().expect("it takes part").array;
        let (arriving, wanted) = extra.split_at(gradient.written.len());
        for (&position, argument) in gradient.written.iter().zip(arriving) {
            let place = self.behind(argument)?;
            let array = self.beside_array(of(position), &place, true)?.array;
            region.arriving.extend(pairs(of(position), &array));
        }
        let mut outputs = Vec::new();
        for (&position, argument) in gradient.named.iter().zip(wanted) {
            let place = self.behind(argument)?;
            let output = self.beside_array(of(position), &place, false)?;
            region.wanted.extend(pairs(of(position), &output.array));
            outputs.push(output);
        }
        let result;
        (region.forward, result) = self.apart(|this| {
            let arguments = this.passed(&housed, &arguments)?;
            this.body([arguments, extra].concat())
        })?;
        if let Some(result) = &result {
            let weights = self.room_like(result)?;
            self.set_floats(&weights, 1.0)?;
            region.arriving.extend(pairs(result, &weights));
        }
        let value = self.finish(region, result)?;
        let written = gradient.written.iter().filter_map(|&it| housed[it].as_ref());
        written.chain(&outputs).try_for_each(|it| self.copy_back(it)).map(|()| value)
    }

    /// Records the function of the present scope, and the way back that it has been given.
    pub fn given(&mut self, gradient: &Gradient, arguments: Vec<Value>) -> Flow<Value> {
        let backward = self.scope.function.facts.last().and_then(|it| it.source);
        let Some(backward) = backward else {
            return refuse("the gradient names a variable that is not its own");
        };
        let housed = self.house_all(gradient, &arguments)?;
        let of = |position: usize| &housed[position].as_ref().expect("it takes part").array;
        let (forward, result) = self.apart(|this| {
            let arguments = this.passed(&housed, &arguments)?;
            this.body(arguments)
        })?;
        let mut region = Region::new(WayBack::Given, forward);
        let Some(result) = result else { return self.finish(region, None) };
        let (mut arriving, mut wanted) = (Vec::new(), Vec::new());
        for array in gradient.written.iter().map(|&it| of(it)).chain([&result]) {
            let room = self.room_like(array)?;
            region.arriving.extend(pairs(array, &room));
            arriving.push((array, room));
        }
        for array in gradient.named.iter().map(|&it| of(it)) {
            let room = self.room_like(array)?;
            region.wanted.extend(pairs(array, &room));
            wanted.push((array, room));
        }
        (region.backward, _) = self.apart(|this| {
            arriving.iter().chain(&wanted).try_for_each(|it| this.copy_others(&it.1, it.0))?;
            let mut all = this.passed(&housed, &arguments)?;
            let reference = |it: &(_, Array)| Value::Reference(Place::Memory(it.1.clone()));
            let (at_result, at_others) = arriving.split_last().expect("the result is among them");
            all.extend(at_others.iter().map(reference));
            for array in [&result, &at_result.1] {
                all.push(this.load(&Place::Memory(array.clone()))?);
            }
            all.extend(wanted.iter().map(reference));
            this.call_source(backward, all).map(|_| Value::unit())
        })?;
        let value = self.finish(region, Some(result.clone()))?;
        let mut written = gradient.written.iter().filter_map(|&it| housed[it].as_ref());
        written.try_for_each(|it| self.copy_back(it)).map(|()| value)
    }

    /// If the parameter that follows `earlier` is for a gradient, the array that it is for.
    pub fn partner(&self, earlier: &[Value]) -> Option<Array> {
        let tree = self.scope.function.tree;
        let gradient = tree.gradient.as_ref().filter(|it| it.is_derived)?;
        let position = gradient
            .written
            .iter()
            .chain(&gradient.named)
            .nth_back(tree.params.len() - 1 - earlier.len())?;
        let Value::Reference(place) = &earlier[*position] else { return None };
        place.array()
    }

    /// What `work` records, and where its value waits if it has one.
    fn apart(
        &mut self,
        work: impl FnOnce(&mut Self) -> Flow<Value>,
    ) -> Flow<(Block, Option<Array>)> {
        let (frame, at) = (self.recorder.depth(), self.recorder.caller);
        self.recorder.begin_apart()?;
        let mut result = None;
        if let Some(value) = reached(work(self))? {
            if value
                .any(&|it| matches!(it, Value::Reference(_) | Value::Function(_) | Value::Text(_)))
            {
                return refuse(
                    "a function with an attribute for gradients cannot return a reference or a closure",
                );
            }
            let (node, inner) = (self.node_of(&value)?, self.recorder.set_aside(frame));
            let room = self.allocate("result", Vec::new(), &node)?;
            self.recorder.resume(inner);
            self.write(&room, &value)?;
            result = Some(room);
        }
        self.recorder.caller = at;
        Ok((self.recorder.end_apart(), result))
    }

    fn finish(&mut self, region: Region, result: Option<Array>) -> Flow<Value> {
        self.recorder.emit(StmtKind::Region(Box::new(region)));
        self.take(&Place::Memory(result.ok_or(Stop::Diverged)?))
    }

    /// For each argument that takes part, its arrays.
    fn house_all(&mut self, gradient: &Gradient, arguments: &[Value]) -> Flow<Vec<Option<Housed>>> {
        let mut all = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            if !gradient.written.contains(&position) && !gradient.named.contains(&position) {
                all.push(None);
                continue;
            }
            let (place, is_reference) =
                (self.behind(argument)?, matches!(argument, Value::Reference(_)));
            let is_shared = |array: &Array| {
                arguments
                    .iter()
                    .enumerate()
                    .any(|(at, it)| at != position && may_reach(it, array.window.array))
            };
            let name = &self.scope.function.tree.params[position].name;
            let housed = match whole(&place).filter(|it| !is_shared(it)) {
                Some(array) => Housed { array, original: None, is_reference },
                None => {
                    let value = self.in_place(&place)?;
                    let array =
                        self.node_of(&value).and_then(|it| self.allocate(name, Vec::new(), &it))?;
                    self.write(&array, &value)?;
                    Housed { array, original: Some(place), is_reference }
                }
            };
            if gradient.named.contains(&position) && floats(&housed.array).is_empty() {
                return refuse(format!("`{name}` has no gradient, as it is not made of floats"));
            }
            all.push(Some(housed));
        }
        Ok(all)
    }

    /// The value at a place, with no copy of an array.
    fn in_place(&mut self, place: &Place) -> Flow<Value> {
        place
            .array()
            .filter(|it| it.rank() > 0)
            .map_or_else(|| self.load(place), |it| Ok(Value::Array(it)))
    }

    /// The arrays for the gradient of `array` that lies at `place`.
    fn beside_array(&mut self, array: &Array, place: &Place, is_read: bool) -> Flow<Housed> {
        if let Some(own) = whole(place).filter(|it| it.rank() == array.rank()) {
            self.recorder.same_shape(&own.window, &array.window);
            return Ok(Housed { array: own, original: None, is_reference: true });
        }
        let room = self.room_like(array)?;
        match is_read {
            true => self.in_place(place).and_then(|it| self.write(&room, &it))?,
            false => self.copy_others(&room, array)?,
        }
        Ok(Housed { array: room, original: Some(place.clone()), is_reference: true })
    }

    fn room_like(&mut self, array: &Array) -> Flow<Array> {
        let name = format!("the gradient of {}", array.window.name);
        self.allocate(&name, array.window.shape.clone(), &array.node())
    }

    /// Does `work` on each scalar of two arrays of one form.
    fn each_scalar(
        &mut self,
        arrays: &[&Array; 2],
        work: &mut dyn FnMut(&mut Self, &[Array; 2]) -> Flow<()>,
    ) -> Flow<()> {
        if arrays[0].home.is_none() {
            return work(self, &arrays.map(Array::clone));
        }
        self.each(arrays, &mut |this, [a, b]| {
            let (a, b) = (this.fields_in_memory(a)?, this.fields_in_memory(b)?);
            let mut both = a.all().filter_map(Place::array).zip(b.all().filter_map(Place::array));
            both.try_for_each(|(a, b)| this.each_scalar(&[&a, &b], work))
        })
    }

    /// Copies the scalars that are not floats.
    fn copy_others(&mut self, to: &Array, from: &Array) -> Flow<()> {
        self.each_scalar(&[to, from], &mut |this, [to, from]| {
            if to.window.kind.ty.is_float() { Ok(()) } else { this.copy(to, from) }
        })
    }

    fn set_floats(&mut self, array: &Array, value: f64) -> Flow<()> {
        self.each_scalar(&[array; 2], &mut |this, [to, _]| match to.window.kind {
            kind if kind.ty.is_float() => Ok(this
                .recorder
                .fill(&to.window, &Num::from_scalar(kind, Scalar::float(kind.ty, value)))?),
            _ => Ok(()),
        })
    }

    /// The arguments as the region sees them.
    fn passed(&mut self, housed: &[Option<Housed>], arguments: &[Value]) -> Flow<Vec<Value>> {
        let pass = |(housed, argument): (&Option<Housed>, &Value)| match housed {
            Some(it) if it.is_reference => Ok(Value::Reference(Place::Memory(it.array.clone()))),
            Some(it) => self.load(&Place::Memory(it.array.clone())),
            None => Ok(argument.clone()),
        };
        housed.iter().zip(arguments).map(pass).collect()
    }

    fn copy_back(&mut self, housed: &Housed) -> Flow<()> {
        let Some(place) = &housed.original else { return Ok(()) };
        self.in_place(&Place::Memory(housed.array.clone())).and_then(|it| self.store(place, &it))
    }
}

fn whole(place: &Place) -> Option<Array> {
    place.array().filter(|it| it.home.is_none() && it.window.is_whole())
}
