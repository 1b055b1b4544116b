//! Structs, enums, traits, `Option` and small arrays.

use std::cmp::Ordering;
use std::ops::{Add, AddAssign, Index, IndexMut, Mul, Neg, Sub};

use super::{LENGTHS, floats, integers, made};

type V = (f32, f32, f32);
type Row = [f32; 3];

ordinary! {
    {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Point { pub x: f32, pub y: f32 }

        impl Point {
            pub const ORIGIN: Self = Self { x: 0.0, y: 0.0 };
            pub fn new(x: f32, y: f32) -> Self { Point { x, y } }
            pub fn dot(self, other: Self) -> f32 { self.x * other.x + self.y * other.y }
            pub fn len(&self) -> f32 { self.dot(*self).sqrt() }
            pub fn describe(&self) -> String { format!("{self:?} is {} long", self.len()).to_uppercase() }
        }

        impl Add for Point { type Output = Point; fn add(self, o: Point) -> Point { Point::new(self.x + o.x, self.y + o.y) } }
        impl Sub for Point { type Output = Self; fn sub(self, o: Self) -> Self::Output { self + -o } }
        impl Neg for Point { type Output = Self; fn neg(self) -> Self { self * -1.0 } }
        impl Mul<f32> for Point { type Output = Self; fn mul(self, k: f32) -> Self { Self { x: self.x * k, y: self.y * k } } }
        impl Mul<Point> for f32 { type Output = Point; fn mul(self, p: Point) -> Point { p * self } }
        impl AddAssign for Point { fn add_assign(&mut self, o: Self) { *self = *self + o; } }
        impl From<(f32, f32)> for Point { fn from((y, x): (f32, f32)) -> Self { Self { x, y } } }
        impl std::iter::Sum for Point { fn sum<I: Iterator<Item = Self>>(all: I) -> Self { all.fold(Self::ORIGIN, |a, b| a + b) } }
        impl std::fmt::Display for Point {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { write!(f, "{}", self.describe()) }
        }

        #[derive(Clone, Debug)]
        pub struct Particle { pub at: Point, pub speed: Point, pub age: u8, pub alive: bool, pub id: u64, pub trail: [i16; 3] }

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Shape { Empty, Circle { centre: Point, radius: f32 }, Square(Point, f64), Flag(bool) }

        impl Shape {
            fn area(&self) -> f32 {
                match *self {
                    Shape::Circle { radius, .. } => std::f32::consts::PI * radius * radius,
                    Self::Square(_, side) if side > 0.0 => (side * side) as f32,
                    Shape::Flag(true) => 1.0,
                    _ => 0.0,
                }
            }

            fn centre(&self) -> Option<Point> {
                match self {
                    Shape::Circle { centre, .. } | Shape::Square(centre, _) => Some(*centre),
                    _ => None,
                }
            }
        }

        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Cell { Dead = -1, #[default] Young = 4, Old }

        pub trait Energy {
            fn energy(&self) -> f32;
            fn doubled(&self) -> f32 { 2.0 * self.energy() }
        }

        impl Energy for Point { fn energy(&self) -> f32 { self.dot(*self) } }
        impl Energy for f32 {
            fn energy(&self) -> f32 { self.abs() }
            fn doubled(&self) -> f32 { 3.0 * self }
        }

        #[derive(Clone, Copy, Debug)]
        pub struct Range<T> { pub low: T, pub high: T }

        impl<T: PartialOrd + Copy> Range<T> {
            fn of(x: T) -> Self { Range { low: x, high: x } }
            fn widen(&mut self, x: T) {
                if x < self.low { self.low = x; }
                if x > self.high { self.high = x; }
            }
            fn map<U>(self, f: impl Fn(T) -> U) -> Range<U> { Range { low: f(self.low), high: f(self.high) } }
        }

        pub struct Stack<const N: usize> { items: [i32; N], len: usize }

        impl<const N: usize> Stack<N> {
            fn new() -> Self { Self { items: [0; N], len: 0 } }
            fn push(&mut self, x: i32) -> Result<(), i32> {
                if self.len == N { return Err(x); }
                self.items[self.len] = x;
                self.len += 1;
                Ok(())
            }
            fn pop(&mut self) -> Option<i32> {
                self.len = self.len.checked_sub(1)?;
                Some(self.items[self.len])
            }
        }

        #[derive(Clone, Copy, Debug, Default)]
        pub struct Grid([[f32; 3]; 3]);

        impl Index<(usize, usize)> for Grid { type Output = f32; fn index(&self, (i, j): (usize, usize)) -> &f32 { &self.0[i][j] } }
        impl IndexMut<(usize, usize)> for Grid { fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut Self::Output { &mut self.0[i][j] } }

        pub struct Fibonacci(u64, u64);

        impl Iterator for Fibonacci {
            type Item = u64;
            fn next(&mut self) -> Option<u64> {
                (self.0, self.1) = (self.1, self.0 + self.1);
                (self.0 < 1 << 40).then_some(self.0)
            }
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Job { pub cost: i32, pub id: u32 }

        impl Ord for Job { fn cmp(&self, o: &Self) -> Ordering { o.cost.cmp(&self.cost).then_with(|| self.id.cmp(&o.id)) } }
        impl PartialOrd for Job { fn partial_cmp(&self, o: &Self) -> Option<Ordering> { Some(self.cmp(o)) } }

        #[nestrel::helper]
        fn cross(a: Row, b: Row) -> [f32; 3] {
            [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
        }

        #[nestrel::helper]
        fn lerp<T: Add<Output = T> + Mul<f32, Output = T>>(a: T, b: T, t: f32) -> T { a * (1.0 - t) + b * t }

        #[nestrel::helper]
        fn roots(a: f32, b: f32, c: f32) -> Option<(f32, f32)> {
            let d = Some(b * b - 4.0 * a * c).filter(|d| *d >= 0.0)?.sqrt();
            Some(((-b - d) / (2.0 * a), (-b + d) / (2.0 * a)))
        }
    }
    kernels {
        pub fn advance(particles: &mut [Particle], gravity: Point, dt: f32) -> usize {
            let mut dead = 0;
            for p in particles.iter_mut().filter(|p| p.alive) {
                p.speed += dt * gravity;
                p.at = p.at + p.speed * dt;
                p.age = p.age.saturating_add(100);
                p.trail[p.id as usize % 3] = (p.at.x * 10.0) as i16;
                p.id += 1 << 33;
                if p.at.len() > 2.0 {
                    *p = Particle { alive: false, speed: Point::default(), ..p.clone() };
                    dead += 1;
                }
            }
            dead
        }

        pub fn centroid(points: &[Point]) -> Point {
            let shifted = points.iter().map(|&p| lerp(p, (1.0, 2.0).into(), 0.25) - Point::from((0.5, 0.0)));
            shifted.sum::<Point>() * (1.0 / lerp(1.0, points.len() as f32, 0.5))
        }

        pub fn survey(shapes: &[Shape]) -> (f32, Option<Point>, usize) {
            let mut farthest: Option<Point> = None;
            for shape in shapes {
                let Some(centre) = shape.centre() else { continue };
                if farthest.is_none_or(|p| centre.len() > p.len()) {
                    farthest = Some(centre);
                }
            }
            (shapes.iter().map(Shape::area).sum(), farthest, shapes.iter().filter(|s| **s == Shape::Flag(false)).count())
        }

        pub fn grow(shapes: &mut [Shape], spare: Shape) {
            for shape in shapes {
                match shape {
                    Shape::Circle { radius, .. } => *radius *= 2.0,
                    Shape::Square(centre, side) if *side < 0.0 => *shape = Shape::Circle { centre: *centre, radius: 1.0 },
                    Shape::Flag(flag) => *flag = !*flag,
                    Shape::Empty => *shape = spare,
                    _ => {}
                }
            }
        }

        pub fn age(cells: &mut [Cell]) -> (i32, Option<Cell>) {
            let mut total = 0;
            for cell in cells.iter_mut() {
                total += *cell as i32;
                *cell = match cell {
                    Cell::Dead => Cell::default(),
                    Cell::Young => Cell::Old,
                    Cell::Old => Cell::Dead,
                };
            }
            (total, cells.iter().copied().filter(|&c| c < Cell::Old).max())
        }

        pub fn total<T: Energy>(all: &[T]) -> f32 {
            all.iter().map(|it| it.doubled() + it.energy()).sum()
        }

        pub fn bounds(x: &[i32]) -> Option<Range<f32>> {
            let (first, rest) = x.split_first()?;
            let mut range = Range::of(*first);
            for &v in rest {
                range.widen(v);
            }
            Some(range.map(|v| v as f32 / 2.0))
        }

        pub fn evaluate(code: &[i32]) -> Result<i32, i32> {
            let mut stack = Stack::<12>::new();
            for &op in code {
                if op < -2 && let Some(a) = stack.pop() {
                    let b = stack.pop().unwrap_or_default();
                    stack.push(a.wrapping_mul(3) - b)?;
                } else {
                    stack.push(op)?;
                }
            }
            stack.pop().ok_or(-1)
        }

        pub fn square(m: &Grid, out: &mut Grid) {
            let mut product = Grid::default();
            for (i, j, k) in (0..27).map(|n| (n / 9, n / 3 % 3, n % 3)) {
                product[(i, j)] += m[(i, k)] * m[(k, j)];
            }
            *out = product;
        }

        pub fn even_fibonacci(limit: u64) -> (u64, usize) {
            let mut count = 0;
            for _ in Fibonacci(0, 1) {
                count += 1;
            }
            (Fibonacci(0, 1).take_while(|&n| n < limit).filter(|n| n % 2 == 0).sum(), count)
        }

        pub fn schedule(jobs: &mut [Job]) -> Option<Job> {
            jobs.sort();
            jobs.iter().skip(1).min().copied()
        }

        pub fn normals(corners: &[[Row; 3]], out: &mut [Row]) {
            for (n, [a, b, c]) in out.iter_mut().zip(corners) {
                let edge = |to: &Row| -> Row { std::array::from_fn(|k| to[k] - a[k]) };
                let normal = cross(edge(b), edge(c));
                let length = normal.iter().map(|v| v * v).sum::<f32>().sqrt();
                *n = normal.map(|v| v / length);
            }
        }

        pub fn solve(equations: &[V], out: &mut [Option<f32>], sums: &mut [(u8, f64)]) -> [f32; 2] {
            let mut total = [0.0; 2];
            for (i, &(a, b, c)) in equations.iter().enumerate() {
                out[i] = roots(a, b, c).map(|(low, high)| low.min(high));
                if let Some(x) = out[i] {
                    sums[i] = (1, x as f64);
                    total[(x > 0.0) as usize] += 1.0;
                }
            }
            total
        }

        pub fn nearest(points: &[Point], to: V) -> f32 {
            let mut best: Option<&Point> = None;
            let mut recent = [None; 2];
            for (i, p) in points.iter().enumerate() {
                let distance = |p: &Point| (p.x - to.0).hypot(p.y - to.1);
                best = match best {
                    Some(b) if distance(b) <= distance(p) => best,
                    _ => Some(p),
                };
                recent[i % 2] = Some(i);
            }
            best.map_or(to.2, |p| p.x) + recent.iter().flatten().count() as f32
        }
    }
}

fn points(seed: u64, len: usize) -> Vec<Point> {
    floats(seed, 2 * len).chunks(2).map(|it| Point::new(it[0], it[1])).collect()
}

pub fn shapes(len: usize) -> Vec<Shape> {
    let shape = |(centre, kind): (Point, i32)| match kind.rem_euclid(5) {
        0 => Shape::Empty,
        1 => Shape::Circle { centre, radius: centre.x.abs() },
        2 | 3 => Shape::Square(centre, kind.into()),
        _ => Shape::Flag(kind > 0),
    };
    points(1, len).into_iter().zip(integers(2, len)).map(shape).collect()
}

device_tests! {
    fn structs(device) {
        for n in LENGTHS {
            let particle = |(i, at): (usize, Point)| Particle { at, speed: -at, age: i as u8, alive: i % 5 > 0, id: i as u64, trail: [1, -2, 3] };
            let (all, particles): (_, Vec<_>) = (points(3, n), points(4, n).into_iter().enumerate().map(particle).collect());
            agree!(device: close advance({particles}, [Point::new(0.5, -9.75)], [0.125]));
            agree!(device: close centroid(all));
            agree!(device: close nearest(all, [(0.5, 1.0, 9.0)]));
        }
        assert!(Point::new(3.0, 4.0).to_string().ends_with("IS 5 LONG"));
    }

    fn enums(device) {
        for n in LENGTHS {
            let (all, cells) = (shapes(n), made(5, n, |it| [Cell::Dead, Cell::Young, Cell::Old][it.below(3) as usize]));
            agree!(device: close survey(all));
            agree!(device: grow({all}, [Shape::Square(Point::ORIGIN, 1e100)]));
            agree!(device: age({cells}));
        }
    }

    fn generics_and_traits(device) {
        for n in LENGTHS {
            let (x, all, code) = (floats(6, n + 1), points(7, n + 1), integers(8, n));
            agree!(device: close total(x));
            agree!(device: close total(all));
            agree!(device: bounds(code));
            agree!(device: evaluate(code));
            agree!(device: schedule({code.iter().zip(0..).map(|(&cost, id)| Job { cost, id }).collect::<Vec<_>>()}));
        }
        let grid = Grid([[1.0, 2.0, 3.0], [0.5, 0.0, -1.0], [4.0, 2.0, 1.0]]);
        agree!(device: square(grid, {grid}));
        agree!(device: even_fibonacci([4_000_000]));
    }

    fn small_arrays_and_tuples(device) {
        for n in LENGTHS {
            let corners = made(9, n, |it| [(); 3].map(|()| [(); 3].map(|()| it.next_f32())));
            let equations = made(10, n, |it| (1.0 + it.next_f32(), 4.0 * it.next_f32() - 2.0, it.next_f32() - 0.5));
            agree!(device: close normals(corners, {vec![[0.0; 3]; n]}));
            agree!(device: close solve(equations, {vec![Some(9.0); n]}, {vec![(0, -1.0); n]}));
        }
    }
}
