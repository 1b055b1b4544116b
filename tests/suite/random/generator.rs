//! Seeded random kernels over wrapping integers, whose results are exact in any order.

use std::cell::RefCell;

use nestrel::Kernel;
use nestrel::builder::{Builder, Mutable, Value, View};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The sizes that each matrix and vector has, by their positions.
pub const MATRICES: [[usize; 2]; 4] = [[0, 1], [1, 2], [0, 2], [0, 1]];
pub const VECTORS: [usize; 4] = [0, 1, 2, 2];
const SIZES: [usize; 18] = [0, 1, 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 17, 33, 40, 64, 301, 1030];
/// About the most iterations of one nest.
const MAX_TRIPS: usize = 20_000;
/// The seeds from this one on make only the nests of `nests.rs`, at these sizes.
pub const LINEAR_SEEDS: u64 = 1_000_000;
const LINEAR_SIZES: [usize; 8] = [2, 4, 11, 12, 13, 17, 19, 20];

type Matrix = (View<i32, 2, Mutable>, [usize; 2]);
type Vector = (View<i32, 1, Mutable>, usize);

/// What a statement can name.
#[derive(Clone, Default)]
pub struct Scope {
    /// Each is below the size at the position beside it.
    counters: Vec<(Value<usize>, usize)>,
    pub matrices: Vec<Matrix>,
    pub vectors: Vec<Vector>,
    variables: Vec<View<i32, 0, Mutable>>,
    trips: usize,
    depth: usize,
}

pub struct Generator<'a> {
    pub b: &'a Builder,
    random: RefCell<SmallRng>,
    pub sizes: [Value<usize>; 3],
    values: [usize; 3],
}

/// What the kernel is told on top of each size. The compiler keeps large sizes symbolic and picks
/// large tiles for them, so this brings those paths within reach of small arrays.
pub fn padding(seed: u64) -> usize {
    [0, 600, 4096, 300_000][seed as usize % 4]
}

/// A kernel that takes an empty array of the padded sizes, the matrices and then the vectors, and
/// the sizes to run it at.
pub fn generate(seed: u64) -> nestrel::Result<(Kernel, [usize; 3])> {
    let mut random = SmallRng::seed_from_u64(seed);
    let choices = if seed < LINEAR_SEEDS { &SIZES[..] } else { &LINEAR_SIZES };
    let values = loop {
        let values = [(); 3].map(|()| choices[random.random_range(0..choices.len())]);
        if MATRICES.iter().all(|&[m, n]| values[m] * values[n] <= MAX_TRIPS) {
            break values;
        }
    };
    let kernel = Kernel::build("random", |b| {
        let padded = ["A", "B", "C"].map(|name| b.size(name));
        b.array::<i8, 4>("sizes", [b.constant(0), padded[0], padded[1], padded[2]]);
        let sizes = padded.map(|size| size - padding(seed));
        let generator = Generator { b, random: RefCell::new(random), sizes, values };
        let matrix = |(at, shape): (usize, &[usize; 2])| {
            (b.array_mut(&format!("m{at}"), shape.map(|k| sizes[k])), *shape)
        };
        let vector =
            |(at, &size): (usize, &usize)| (b.array_mut(&format!("v{at}"), [sizes[size]]), size);
        let mut scope = Scope {
            matrices: MATRICES.iter().enumerate().map(matrix).collect(),
            vectors: VECTORS.iter().enumerate().map(vector).collect(),
            variables: vec![
                b.variable("first", b.constant(3)),
                b.variable("second", b.constant(-1)),
            ],
            trips: 1,
            ..Scope::default()
        };
        for _ in 0..=generator.below(4) {
            if seed < LINEAR_SEEDS {
                generator.statement(&mut scope);
            } else {
                generator.linear_nest(&scope);
            }
        }
        (scope.variables[0].get([]), scope.variables[1].get([]))
    })?;
    // Some take choices that only tuning would.
    let picks = [(); 6].map(|()| seed as usize / 7 % 5);
    Ok((if seed.is_multiple_of(7) { kernel.with_picks(&picks) } else { kernel }, values))
}

impl Generator<'_> {
    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().random_range(0..limit)
    }

    pub fn pick<T: Copy>(&self, items: &[T]) -> T {
        // The newest is the likeliest, so that statements feed one another.
        items[if self.below(3) == 0 { items.len() - 1 } else { self.below(items.len()) }]
    }

    fn small(&self) -> Value<i32> {
        self.b.constant(self.below(9) as i32 - 3)
    }

    /// An index that is nearly always below the size at position `size`.
    fn subscript(&self, scope: &Scope, size: usize) -> Value<usize> {
        let limit = self.sizes[size];
        let fitting: Vec<_> = scope.counters.iter().filter(|counter| counter.1 == size).collect();
        if fitting.is_empty() {
            return match self.below(4) {
                0 if !scope.counters.is_empty() => self.pick(&scope.counters).0 % limit,
                1 => self.pick(&scope.variables).get([]).cast::<u8>().cast::<usize>() % limit,
                2 => limit - 1,
                _ => self.b.constant(0),
            };
        }
        let i = self.pick(&fitting).0;
        match self.below(200) {
            0 => i + 1,
            1 => self.pick(&scope.counters).0,
            2..12 => limit - 1 - i,
            12..18 => i / 2,
            18..24 => i.saturating_sub(1),
            24..30 => (i + 1).min(limit - 1),
            30..34 => (i * 3 + 1) % limit,
            34..42 => self.element(scope).get([]).cast::<u16>().cast::<usize>() % limit,
            _ => i,
        }
    }

    fn element(&self, scope: &Scope) -> View<i32, 0, Mutable> {
        let counted = |size: &usize| scope.counters.iter().any(|counter| counter.1 == *size);
        for patience in (0..4).rev() {
            let ((matrix, shape), (vector, size)) =
                (self.pick(&scope.matrices), self.pick(&scope.vectors));
            if self.below(2) == 0 && shape.iter().all(counted) || patience == 0 {
                return matrix.slice(&shape.map(|size| self.subscript(scope, size).into()));
            } else if counted(&size) {
                return vector.slice(&[self.subscript(scope, size).into()]);
            }
        }
        unreachable!("the last try takes any matrix")
    }

    fn condition(&self, scope: &Scope) -> Value<bool> {
        let counter = || self.pick(&scope.counters).0;
        match self.below(6) {
            0 if !scope.counters.is_empty() => counter().lt(counter() + self.below(3)),
            1 if !scope.counters.is_empty() => (counter() % 3).eq(1),
            2 => self.b.and(self.condition(scope), || self.value(scope, 0).ne(0)),
            _ => self.value(scope, 1).lt(self.small()),
        }
    }

    fn value(&self, scope: &Scope, depth: usize) -> Value<i32> {
        let inner = || self.value(scope, depth - 1);
        match self.below(if depth == 0 { 10 } else { 24 }) {
            0 => self.small(),
            1 if scope.depth > 0 => scope.variables[scope.variables.len() - 1].get([]),
            2 if !scope.counters.is_empty() => self.pick(&scope.counters).0.cast(),
            1..10 => self.element(scope).get([]),
            10..14 => inner() + inner(),
            14..17 => inner() * inner(),
            17 => inner() - inner(),
            18 => inner().max(inner()),
            19 => inner() / (inner() % 5).abs().max(1),
            20 => self.b.if_else(self.condition(scope), inner, inner),
            21 => self.padded(scope),
            _ => self.reduction(scope, depth - 1),
        }
    }

    /// A neighbour's value, or zero past the edge.
    fn padded(&self, scope: &Scope) -> Value<i32> {
        let (vector, size) = self.pick(&scope.vectors);
        let at = self.subscript(scope, size) + self.below(4);
        let inside = self.b.and(at.ge(2), || (at - 2).lt(self.sizes[size]));
        self.b.if_else(inside, || vector.get([at - 2]), || self.b.constant(0))
    }

    fn reduction(&self, scope: &Scope, depth: usize) -> Value<i32> {
        let total = self.b.variable("total", self.small());
        self.any_loop(scope, &|scope| self.accumulate(total, self.value(scope, depth)));
        total.get([])
    }

    fn accumulate(&self, place: View<i32, 0, Mutable>, value: Value<i32>) {
        match self.below(10) {
            0 => place.set([], place.get([]).max(value)),
            1 => place.set([], place.get([]) ^ value),
            2 => place.set([], place.get([]) * 3 + value),
            3 => self.b.when(value.lt(place.get([])), || place.set([], value)),
            4 => self.b.when(value.gt(0), || place.set([], place.get([]) - value)),
            _ => place.set([], place.get([]) + value),
        }
    }

    /// Runs `body` over the size at position `size`, in full or, if `varied`, perhaps in part.
    fn over(&self, scope: &Scope, size: usize, varied: bool, body: &dyn Fn(&mut Scope)) {
        let mut inner = Scope {
            trips: scope.trips * self.values[size].max(1),
            depth: scope.depth + 1,
            ..scope.clone()
        };
        let limit = self.sizes[size];
        let outer =
            scope.counters.iter().find(|counter| counter.1 == size).map(|counter| counter.0);
        let range = match (self.below(if varied { 14 } else { 1 }), outer) {
            _ if inner.trips > MAX_TRIPS => {
                inner.trips = scope.trips * 2;
                self.b.range(0, limit.min(2))
            }
            (1 | 2, Some(outer)) => self.b.range(0, outer),
            (3 | 4, Some(outer)) => self.b.range(outer, limit),
            (5, _) => self.b.range(0, limit).rev(),
            (6, _) => self.b.range(1, limit),
            (7, _) => self.b.range(self.below(2), limit).step_by(2 + self.below(2)),
            (8, _) => self.b.range(0, limit.min(3)),
            _ => self.b.range(0, limit),
        };
        range.for_each(&format!("i{}", scope.depth), |i| {
            inner.counters.push((i, size));
            body(&mut inner);
        });
    }

    fn any_loop(&self, scope: &Scope, body: &dyn Fn(&mut Scope)) {
        self.over(scope, self.below(3), true, body);
    }

    fn block(&self, scope: &Scope) {
        let mut scope = Scope { depth: scope.depth + 1, ..scope.clone() };
        for _ in 0..=self.below(5) / 2 {
            self.statement(&mut scope);
        }
    }

    fn sweep(&self, scope: &Scope, (matrix, shape): Matrix) {
        let (swapped, update) = (self.below(4) == 0, self.below(3) == 0);
        self.over(scope, shape[usize::from(swapped)], false, &|scope| {
            self.over(scope, shape[usize::from(!swapped)], false, &|scope| {
                let [.., (outer, _), (inner, _)] = scope.counters[..] else { return };
                let at = if swapped { [inner, outer] } else { [outer, inner] };
                let value = self.value(scope, 2);
                matrix.set(at, if update { matrix.get(at) + value } else { value });
            });
        });
    }

    fn sweep_vector(
        &self,
        scope: &Scope,
        (vector, size): Vector,
        value: &dyn Fn(&Scope) -> Value<i32>,
    ) {
        self.over(scope, size, false, &|scope| {
            vector.set([scope.counters[scope.counters.len() - 1].0], value(scope))
        });
    }

    fn statement(&self, scope: &mut Scope) {
        let (b, nests) = (self.b, scope.depth < 5 && scope.trips * 2 < MAX_TRIPS);
        let simple = if scope.depth == 0 { 7 } else { 0 };
        match simple + self.below(if nests { 30 - simple } else { 9 }) {
            0..4 => self.element(scope).set([], self.value(scope, 2)),
            4..7 => self.accumulate(self.element(scope), self.value(scope, 1)),
            7 => self.accumulate(self.pick(&scope.variables), self.value(scope, 1)),
            8 => scope.variables.push(b.variable("local", self.value(scope, 1))),
            9..14 => self.any_loop(scope, &|scope| self.statement(scope)),
            14..17 => self.any_loop(scope, &|scope| self.block(scope)),
            17 => b.if_else(self.condition(scope), || self.block(scope), || self.block(scope)),
            18 | 19 => self.sweep(scope, self.pick(&scope.matrices)),
            20 | 21 if scope.trips < 8 => {
                let shape = self.pick(&MATRICES);
                let temporary =
                    (b.temporary("matrix", self.small(), shape.map(|k| self.sizes[k])), shape);
                self.sweep(scope, temporary);
                scope.matrices.push(temporary);
                self.sweep(scope, self.pick(&scope.matrices));
            }
            20..24 if scope.trips < 100 => {
                let size = self.below(3);
                let temporary = (b.temporary("vector", self.small(), [self.sizes[size]]), size);
                self.sweep_vector(scope, temporary, &|scope| self.value(scope, 1));
                scope.vectors.push(temporary);
                self.sweep_vector(scope, self.pick(&scope.vectors), &|scope| self.value(scope, 2));
            }
            24 => self.view(scope),
            25 => b.block(|end| {
                self.any_loop(scope, &|scope| {
                    self.statement(scope);
                    b.when(self.value(scope, 1).gt(6), || end.exit(()));
                });
            }),
            _ => self.pattern(scope),
        }
    }

    fn view(&self, scope: &mut Scope) {
        let (matrix, [rows, columns]) = self.pick(&scope.matrices);
        let length = self.sizes[rows] * self.sizes[columns];
        match self.below(3) {
            0 => scope
                .vectors
                .push((matrix.slice(&[self.subscript(scope, rows).into(), (..).into()]), columns)),
            1 if scope.trips == 1 => {
                let flat = matrix.reshape([length]);
                self.b
                    .range(0, length)
                    .for_each("e", |e| flat.set([e], flat.get([e]).max(0) + e.cast::<i32>()));
            }
            _ => scope
                .matrices
                .push((matrix.reshape([self.sizes[columns], self.sizes[rows]]), [columns, rows])),
        }
    }

    /// A stencil from one matrix to another of its shape and back, several times.
    fn time_steps(&self, scope: &Scope) {
        let (b, x, y) = (self.b, scope.matrices[0].0, scope.matrices[3].0);
        let step = |from: View<i32, 2, Mutable>, to: View<i32, 2, Mutable>, reach: usize| {
            let inside = |size: Value<usize>| b.range(reach, size.saturating_sub(reach));
            inside(self.sizes[0]).for_each("i", |i| {
                inside(self.sizes[1]).for_each("j", |j| {
                    to.set(
                        [i, j],
                        from.get([i - reach, j]) + from.get([i, j + reach]) * self.small(),
                    );
                });
            });
        };
        let steps = if scope.trips == 1 { 6 + self.below(8) } else { 1 };
        b.range(0, b.constant(steps)).for_each("t", |_| {
            step(x, y, 1);
            match self.below(3) {
                0 => x.swap_with(y),
                reach => step(y, x, reach - 1),
            }
        });
    }

    fn transposition(&self, scope: &Scope) {
        let (x, y) =
            (scope.matrices[0].0, scope.matrices[3].0.reshape([self.sizes[1], self.sizes[0]]));
        self.over(scope, 0, false, &|scope| {
            self.over(scope, 1, false, &|scope| {
                let [.., (i, _), (j, _)] = scope.counters[..] else { return };
                y.set([j, i], x.get([i, j]) + self.value(scope, 0));
            });
        });
    }

    /// Fills a table of short rows, each with a recurrence, and looks up some of its elements.
    fn short_rows(&self, scope: &Scope, (vector, size): Vector) {
        let (b, width) = (self.b, 5 + self.below(8));
        let table = b.temporary("table", self.small(), [self.sizes[size], b.constant(width)]);
        self.over(scope, size, false, &|scope| {
            let (i, last) = (
                scope.counters[scope.counters.len() - 1].0,
                b.variable("last", self.value(scope, 0)),
            );
            b.range(0, b.constant(width)).for_each("j", |j| {
                last.set([], last.get([]) * 3 + j.cast::<i32>());
                table.set([i, j], last.get([]));
            });
        });
        self.sweep_vector(scope, (vector, size), &|scope| {
            let column = self.value(scope, 0).cast::<u8>().cast::<usize>() % width;
            table.get([self.subscript(scope, size), column])
        });
    }

    /// One nest that accumulates along each row, and another that uses the row and its total.
    fn scaled_rows(&self, scope: &Scope) {
        let (x, y) = (scope.matrices[0].0, self.pick(&[0, 3].map(|at| scope.matrices[at].0)));
        let totals = self.b.temporary("totals", self.small(), [self.sizes[0]]);
        for scales in [false, true] {
            let swapped = self.below(2);
            self.over(scope, swapped, false, &|scope| {
                self.over(scope, 1 - swapped, false, &|scope| {
                    let [.., (outer, _), (inner, _)] = scope.counters[..] else { return };
                    let [i, j] = if swapped == 1 { [inner, outer] } else { [outer, inner] };
                    if scales {
                        y.set([i, j], x.get([i, j]) * totals.get([self.subscript(scope, 0)]));
                    } else {
                        self.accumulate(totals.slice(&[i.into()]), x.get([i, j]));
                    }
                });
            });
        }
    }

    /// The loops that carry something from one iteration to the next, and can be parallel even so.
    fn pattern(&self, scope: &Scope) {
        let (b, (vector, size)) = (self.b, self.pick(&scope.vectors));
        let (first, second) = (scope.variables[0], scope.variables[1]);
        let counter = |scope: &Scope| scope.counters[scope.counters.len() - 1].0;
        let key =
            |scope: &Scope| self.value(scope, 0).cast::<u8>().cast::<usize>() % self.sizes[size];
        match self.below(12) {
            7 | 8 => self.time_steps(scope),
            9 if scope.trips < 8 => self.transposition(scope),
            10 if scope.trips < 8 => self.short_rows(scope, (vector, size)),
            11 if scope.trips < 8 => self.scaled_rows(scope),
            0 => self.any_loop(scope, &|scope| {
                let (value, or_equal) = (self.value(scope, 1), self.below(2) == 0);
                b.when(
                    if or_equal { value.ge(first.get([])) } else { value.lt(first.get([])) },
                    || {
                        first.set([], value);
                        second.set([], counter(scope).cast::<i32>());
                    },
                );
            }),
            1 => self.sweep_vector(scope, (vector, size), &|scope| {
                let before = first.get([]);
                self.accumulate(first, self.value(scope, 0));
                if self.below(2) == 0 { before } else { first.get([]) }
            }),
            2 => {
                let cursor = b.variable("cursor", b.constant(0usize));
                self.over(scope, size, true, &|scope| {
                    b.when(self.condition(scope), || {
                        vector.set([cursor.get([])], self.value(scope, 0));
                        cursor.set([], cursor.get([]) + 1);
                    });
                });
                second.set([], cursor.get([]).cast::<i32>());
            }
            3 => self.any_loop(scope, &|scope| {
                self.accumulate(vector.slice(&[key(scope).into()]), self.value(scope, 0))
            }),
            4 => self.any_loop(scope, &|scope| vector.set([key(scope)], self.value(scope, 0))),
            5 => self.any_loop(scope, &|scope| {
                self.any_loop(scope, &|scope| {
                    [first, second]
                        .into_iter()
                        .for_each(|sum| self.accumulate(sum, self.value(scope, 0)))
                });
            }),
            _ => self.any_loop(scope, &|scope| {
                let scale = self.reduction(scope, 0);
                self.sweep_vector(scope, (vector, size), &|scope| self.value(scope, 0) * scale);
            }),
        }
    }
}
