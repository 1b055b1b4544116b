//! What the code for one point does, in the terms that the cost model needs.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::effects::{access_of, for_each_use, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{offset, usual_slope};
use crate::analysis::work::{own_cost, size, trips};
use crate::edit::band::{Axis, Band};

/// A set of the band's axes, as bits.
pub type Axes = u32;

/// The stride that stands for an unpredictable one.
const SCATTERED: i64 = 100_003;

/// What a check adds to the code, in statements that take as long to compile.
const CHECK: usize = 60;

/// Accesses to one array, in one place, whose offsets differ by constants.
pub struct Stream {
    pub offsets: Vec<i64>,
    /// For each axis, by how many elements the next point's accesses lie further on.
    pub strides: Vec<i64>,
    /// The axes along which the accesses cannot be foreseen, or may not be reached.
    pub irregular: Axes,
    /// What the offsets are a multiple of, apart from the other axes and the constants, or 0.
    pub multiple: i64,
    pub element_bytes: i64,
    pub array_bytes: f64,
    pub in_shared_memory: bool,
    pub writes: bool,
    pub masked: bool,
    /// How often the place is reached.
    pub runs: f64,
}

#[derive(Default)]
pub struct Profile {
    pub streams: Vec<Stream>,
    /// Instructions, by the axes on which they depend.
    pub arithmetic: FxHashMap<Axes, f64>,
    /// Iterations of loops, in each of which the thread waits for its loads.
    pub rounds: f64,
    pub statements: usize,
}

impl Profile {
    pub fn of(band: &Band, code: &[Stmt], program: &Program, facts: &mut Facts) -> Self {
        let axes =
            band.axes.iter().enumerate().map(|(position, axis)| (axis.var, 1 << position.min(31)));
        let mut statements = size(code);
        walk(code, &mut |stmt| {
            statements += CHECK * usize::from(matches!(stmt.kind, StmtKind::Check(_)))
        });
        let profile = Self { statements, ..Self::default() };
        let mut profiler = Profiler { band, program, facts, depends: axes.collect(), profile };
        profiler.block(code, 1.0, 0);
        profiler.profile
    }
}

struct Profiler<'a> {
    band: &'a Band,
    program: &'a Program,
    facts: &'a mut Facts,
    depends: FxHashMap<Var, Axes>,
    profile: Profile,
}

impl Profiler<'_> {
    /// Goes through a block that is reached `runs` times, under control that depends on `control`.
    fn block(&mut self, block: &[Stmt], runs: f64, control: Axes) {
        let mut streams = FxHashMap::default();
        for stmt in block {
            let mut axes = control;
            for_each_use(stmt, self.program, &mut |var| {
                axes |= self.depends.get(&var).unwrap_or(&0)
            });
            match access_of(stmt) {
                Some((access, _)) if is_register(&self.program[access.array]) => axes = Axes::MAX,
                Some((access, writes)) => {
                    let offset = offset(access, self.program);
                    let key = (access.array, offset.without_constant(), writes);
                    let position = *streams.entry(key).or_insert_with(|| {
                        let stream = self.stream(access.array, &offset, writes, runs, control);
                        self.profile.streams.push(stream);
                        self.profile.streams.len() - 1
                    });
                    let stream = &mut self.profile.streams[position];
                    stream.offsets.push(offset.constant_part() as i32 as i64);
                    stream.masked |=
                        matches!(stmt.kind, StmtKind::Load { mask: Value::Var(_), .. });
                }
                None => {
                    *self.profile.arithmetic.entry(axes).or_default() +=
                        runs * self.instructions(stmt)
                }
            }
            stmt.parts(|part| {
                if let Part::Defines(var) = part {
                    self.depends.insert(*var, axes);
                }
            });
            let trips = trips(stmt, self.facts);
            if matches!(stmt.kind, StmtKind::For(_) | StmtKind::Repeat(_)) {
                self.profile.rounds += runs * trips;
                *self.profile.arithmetic.entry(axes).or_default() += 3.0 * runs * trips;
            }
            for (branch, inner) in stmt.blocks().enumerate() {
                let mark = self.facts.enter(stmt, branch);
                let open_ended = matches!(stmt.kind, StmtKind::Repeat(_));
                self.block(inner, runs * trips, if open_ended { Axes::MAX } else { axes });
                self.facts.leave(mark);
            }
        }
    }

    fn instructions(&self, stmt: &Stmt) -> f64 {
        match &stmt.kind {
            // Most fuse with the addition that follows.
            StmtKind::Let { var, value: Rvalue::Op(Op::Mul, _) } if var.ty.is_float() => 0.05,
            _ => own_cost(stmt, self.program),
        }
    }

    fn stream(
        &self,
        array: ArrayId,
        offset: &Index,
        writes: bool,
        runs: f64,
        control: Axes,
    ) -> Stream {
        let is_axis = |var| self.band.axes.iter().any(|axis| axis.var == var);
        let mut indirect = 0;
        offset.for_each_var(&mut |var| {
            indirect |= self.depends.get(&var).filter(|_| !is_axis(var)).unwrap_or(&0)
        });
        let stride = |(position, axis): (usize, &Axis)| match usual_slope(offset, axis.var) {
            _ if indirect >> position.min(31) & 1 == 1 => SCATTERED * (position as i64 + 1),
            Some(slope) => match slope.as_constant() {
                Some(stride) => stride as i32 as i64,
                None => {
                    let multiple = gcd(gcd(slope.content(), slope.constant_part()), 16) as i64;
                    ((self.facts.estimate(&slope).min(1e9) as i64 / multiple) | 1) * multiple
                }
            },
            None => 1,
        };
        let irregular = control | indirect;
        let is_regular = |var| is_axis(var) && self.depends[&var] & irregular == 0;
        let rest = offset.substitute(&|var| is_regular(var).then_some(Index::ZERO));
        let declared = &self.program[array];
        let linear = self.band.axes.iter().all(|axis| offset.linear_in(axis.var).is_some());
        let vectorises = declared.aligned && declared.ty != Type::Bool && linear;
        Stream {
            offsets: Vec::new(),
            strides: self.band.axes.iter().enumerate().map(stride).collect(),
            irregular,
            multiple: if vectorises { gcd(rest.content(), 16) as i64 } else { 1 },
            element_bytes: declared.ty.bytes() as i64,
            array_bytes: self.facts.estimate(&declared.element_count())
                * declared.ty.bytes() as f64,
            in_shared_memory: declared.space == Space::Shared,
            writes,
            masked: false,
            runs,
        }
    }
}
