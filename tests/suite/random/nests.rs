//! Random imperfect nests whose bounds and subscripts are linear in their counters, which is what
//! the passes that distribute, interchange, privatise, split and skew work on.

use nestrel::builder::{Mutable, Value, View};

use super::generator::{Generator, Scope};

type Place = View<i32, 0, Mutable>;

#[derive(Clone)]
struct Nest {
    /// Every counter lies in `1..end`, and every array reaches one further.
    end: Value<usize>,
    counters: Vec<Value<usize>>,
    matrices: Vec<View<i32, 2, Mutable>>,
    vectors: Vec<View<i32, 1, Mutable>>,
    variables: Vec<Place>,
    /// One time in this many, a subscript is off by one.
    regularity: usize,
}

impl Generator<'_> {
    pub fn linear_nest(&self, scope: &Scope) {
        let shortest = self.sizes[0].min(self.sizes[1]).min(self.sizes[2]);
        let nest = Nest {
            end: shortest.saturating_sub(1),
            counters: Vec::new(),
            matrices: scope.matrices[..=self.below(4)].iter().map(|it| it.0).collect(),
            vectors: scope.vectors.iter().map(|it| it.0).collect(),
            variables: Vec::new(),
            regularity: [2, 5, 50][self.below(3)],
        };
        match self.below(8) {
            0 => self.with_scratch(&nest, scope),
            1 | 2 => self.linear_loop(&nest, &|nest| self.in_place(nest)),
            _ => self.linear_loop(&nest, &|nest| self.linear_block(nest)),
        }
    }

    fn linear_loop(&self, nest: &Nest, body: &dyn Fn(&mut Nest)) {
        let outer = (!nest.counters.is_empty()).then(|| self.pick(&nest.counters));
        let range = match (self.below(10), outer) {
            (0 | 1, Some(outer)) => self.b.range(1, outer),
            (2, Some(outer)) => self.b.range(outer, nest.end),
            (3, Some(outer)) => self.b.range(outer + 1, nest.end),
            _ => self.b.range(1, nest.end),
        };
        let range = if self.below(8) == 0 { range.rev() } else { range };
        range.for_each(&format!("i{}", nest.counters.len()), |counter| {
            let mut inner = nest.clone();
            inner.counters.push(counter);
            body(&mut inner);
        });
    }

    fn near(&self, nest: &Nest, counter: Value<usize>) -> Value<usize> {
        if self.below(nest.regularity) == 0 { counter + 2 * self.below(2) - 1 } else { counter }
    }

    fn place(&self, nest: &Nest) -> Place {
        let (first, count) = (self.below(nest.counters.len()), nest.counters.len());
        let second = (first + 1 + self.below(count.max(2) - 1)) % count;
        let [i, j] = [first, second].map(|at| self.near(nest, nest.counters[at]).into());
        match self.below(8) {
            0 | 1 if !nest.variables.is_empty() => self.pick(&nest.variables),
            0..4 => self.pick(&nest.vectors).slice(&[i]),
            _ => self.pick(&nest.matrices).slice(&[i, j]),
        }
    }

    /// An update whose result shows the order of all updates, or one that accumulates.
    fn update(&self, place: Place, value: Value<i32>) {
        match self.below(4) {
            0 => place.set([], value),
            1 => place.set([], place.get([]) * 3 + value),
            _ => place.set([], place.get([]) + value),
        }
    }

    fn term(&self, nest: &Nest) -> Value<i32> {
        let value = self.place(nest).get([]);
        if self.below(2) == 0 { value } else { value * self.place(nest).get([]) + 1 }
    }

    fn linear_block(&self, nest: &mut Nest) {
        let depth = nest.counters.len();
        for _ in 0..=self.below(if depth == 1 { 3 } else { 2 }) {
            match self.below(12) {
                0 => nest.variables.push(self.b.variable("local", self.term(nest))),
                1 => self
                    .b
                    .when(self.term(nest).gt(0), || self.update(self.place(nest), self.term(nest))),
                chance if chance < [0, 10, 6, 0][depth] => {
                    self.linear_loop(nest, &|nest| self.linear_block(nest))
                }
                _ => self.update(self.place(nest), self.term(nest)),
            }
        }
    }

    /// Loops that update each element of a matrix from its neighbours, its row and its column.
    fn in_place(&self, nest: &Nest) {
        let matrix = self.pick(&nest.matrices);
        let point = |nest: &mut Nest| {
            let [.., i, j] = nest.counters[..] else { return };
            let (own, k) = (matrix.slice(&[i.into(), j.into()]), nest.counters[0]);
            let neighbour = || matrix.get([i + self.below(3) - 1, j + self.below(3) - 1]);
            match self.below(3) {
                0 if nest.counters.len() < 3 => {
                    let up_to = [i, j, i.min(j)][self.below(3)];
                    let (other, k) = (self.below(2) == 0, self.b.range(1, up_to));
                    k.for_each("k", |k| {
                        let factor = matrix.get(if other { [j, k] } else { [k, j] });
                        own.set([], own.get([]) - matrix.get([i, k]) * factor);
                    });
                }
                0 => self.update(own, matrix.get([i, k]) + matrix.get([k, j])),
                _ => self.update(own, neighbour() * 5 + neighbour()),
            }
        };
        match self.below(3) {
            0 => self.linear_loop(nest, &|nest| self.linear_loop(nest, &point)),
            loops => (0..loops).for_each(|_| self.linear_loop(nest, &point)),
        }
    }

    /// Loops whose iterations fill an argument, all of it or not, and then read it.
    fn with_scratch(&self, nest: &Nest, scope: &Scope) {
        let (scratch, size) = self.pick(&scope.vectors);
        let body = |nest: &mut Nest| {
            let (row, seed) = (self.pick(&nest.counters), self.place(nest).get([]));
            self.b.range(self.below(4) / 3, self.sizes[size]).for_each("p", |p| {
                scratch.set([p], seed * p.cast::<i32>() + row.cast::<i32>());
            });
            self.linear_loop(nest, &|nest| {
                let at = nest.counters[nest.counters.len() - 1];
                let element =
                    self.pick(&nest.matrices).slice(&[nest.counters[0].into(), at.into()]);
                self.update(element, scratch.get([self.near(nest, at)]));
            });
        };
        match self.below(3) {
            0 => self.linear_loop(nest, &|nest| self.linear_loop(nest, &body)),
            _ => self.linear_loop(nest, &body),
        }
    }
}
