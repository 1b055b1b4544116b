//! Which facts about a call are worth a compilation of their own.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Assumptions, Layout, Range};

use crate::analysis::effects::{Effects, access_of};
use crate::analysis::strides::of_stages;

/// Inner extents up to this are compiled in, so that loops unroll and strides are constants.
const SMALL: i128 = 512;
/// After this many variants of a kernel, further ones serve whole classes of sizes.
const EXACT_VARIANTS: usize = 12;
/// After this many, the classes are as wide as 32-bit indexing allows, and only know whether rows are aligned.
const CLASSED_VARIANTS: usize = 28;
/// How far an integer that grows from call to call is expected to go.
const GROWTH: i128 = 1 << 17;
/// The halves in a 16-byte access, which are worth knowing to divide an extent.
const MAX_MULTIPLE: i128 = 8;

/// Code for all sizes has a variant for rows up to each of these powers of two.
const ROW_BITS: std::ops::RangeInclusive<u32> = 8..=14;

/// Decides what a compilation of one program may assume about its calls.
pub struct Specialiser {
    roles: Vec<(Role, Range)>,
    /// For each integer, the greatest power of two that is worth knowing to divide it; and whether
    /// another divides it or it another, as heads do a width.
    divisors: Vec<(i128, bool)>,
    /// For each, whether loops over stages use it. Those are written out if it is a power of two.
    is_staged: Vec<bool>,
    arrays: usize,
    /// Whether some array has elements of fewer than four bytes.
    is_narrow: bool,
    /// The position of the only inner extent, if several loops run along it.
    row: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Shapes the layout of some array, like a row length.
    Inner,
    /// Only counts things, like a batch size.
    Outer,
    /// A scalar parameter that may differ in every call, like a time step or a seed.
    Scalar,
}

impl Specialiser {
    pub fn new(program: &Program) -> Self {
        let mut inner = Vec::new();
        for extent in program.arrays.iter().flat_map(|array| array.shape.iter().skip(1)) {
            extent.for_each_var(&mut |var| inner.push(var));
        }
        walk(&program.body, &mut |stmt| {
            let subscripts = access_of(stmt).into_iter().flat_map(|(access, _)| &access.index);
            for term in subscripts.flat_map(Index::terms).filter(|term| term.atoms.len() > 1) {
                Index::from(term.clone()).for_each_var(&mut |var| inner.push(var));
            }
        });
        let sizes = program.signature.sizes.len();
        let roles = program.signature.integers().enumerate().map(|(position, (_, var))| {
            let (min, max) = if position < sizes { (0, MAX_COUNT) } else { var.ty.range() };
            let role = match (inner.contains(&var), position < sizes) {
                (true, _) => Role::Inner,
                (false, true) => Role::Outer,
                (false, false) => Role::Scalar,
            };
            (role, Range { min, max, multiple: 1 })
        });
        let (mut extents, mut counts) = (Vec::new(), Vec::new());
        program.signature.arrays().flat_map(|it| it.1).for_each(|it| quotients(it, &mut extents));
        walk(&program.body, &mut |stmt| {
            stmt.parts(|part| {
                if let Part::Index(index) = part {
                    quotients(index, &mut counts)
                }
            })
        });
        let known: Vec<_> = program.signature.integers().map(|it| it.1).collect();
        let is_size = |var| program.signature.sizes.iter().any(|size| size.var == var);
        counts.retain(|[a, b]| {
            b.as_constant().is_none()
                && a.any_var(&is_size)
                && [a, b].iter().all(|it| !it.any_var(&|var| !known.contains(&var)))
        });
        let has_bytes = |var| {
            let mut arrays = program.signature.arrays();
            arrays.any(|(array, shape)| {
                program[array].ty.bytes() == 1 && shape.last().is_some_and(|it| it.mentions(var))
            })
        };
        let divisors = known.iter().map(|&var| {
            let packings = extents
                .iter()
                .filter(|it| it[0].mentions(var))
                .filter_map(|it| it[1].as_constant());
            let most = packings
                .map(|by| if by <= 16 { 16 * by } else { by })
                .fold(if has_bytes(var) { 2 * MAX_MULTIPLE } else { MAX_MULTIPLE }, i128::max);
            (1 << most.min(SMALL).ilog2(), counts.iter().flatten().any(|it| it.mentions(var)))
        });
        let inner: Vec<_> = (0..sizes).filter(|&at| inner.contains(&known[at])).collect();
        let is_walked_again = |&row: &usize| {
            let mut loops = 0;
            walk(&program.body, &mut |stmt| {
                loops += usize::from(
                    matches!(&stmt.kind, StmtKind::For(each) if each.count.as_var() == Some(known[row])),
                )
            });
            loops > 1 && inner.len() == 1 && sizes > 1
        };
        let mut staged = Vec::new();
        walk(&program.body, &mut |stmt| {
            if of_stages(stmt, program).is_some() {
                staged.extend(Effects::of_stmt(stmt, program).uses);
            }
        });
        Self {
            is_staged: known.iter().map(|&var| is_size(var) && staged.contains(&var)).collect(),
            row: inner.first().copied().filter(is_walked_again),
            divisors: divisors.collect(),
            roles: roles.collect(),
            arrays: program.signature.arrays().count(),
            is_narrow: program.signature.arrays().any(|(array, _)| program[array].ty.bytes() < 4),
        }
    }

    /// What to assume for a call, given how many variants have been `compiled` so far. Calls that
    /// give equal assumptions share one compilation.
    pub fn for_call(&self, integers: &[i128], layouts: &[Layout], compiled: usize) -> Assumptions {
        type Seen<'a> = (&'a (Role, Range), &'a (i128, bool));
        let range = |((&(role, any), &(most, divides)), &value): (Seen<'_>, &i128)| {
            let (within, unit) = (|min, max| Range { min, max, multiple: 1 }, self.unit(most));
            match role {
                _ if !(0..=MAX_COUNT).contains(&value) => any,
                _ if divides && compiled < EXACT_VARIANTS => within(value, value),
                _ if compiled >= CLASSED_VARIANTS || role == Role::Scalar => {
                    let multiple = if role == Role::Inner && value > 0 && value % unit == 0 {
                        unit
                    } else {
                        1
                    };
                    match value <= i32::MAX.into() {
                        true => Range {
                            min: value.min(multiple),
                            max: i32::MAX.into(),
                            multiple: multiple as u32,
                        },
                        false => any,
                    }
                }
                _ if value <= 1 => within(value, value),
                Role::Inner if value <= SMALL && compiled < EXACT_VARIANTS => within(value, value),
                Role::Inner => {
                    let multiple =
                        (2..=most.ilog2()).rev().map(|it| 1 << it).find(|by| value % by == 0);
                    class(value, 1, multiple.unwrap_or(1))
                }
                _ => class(value, 2, 1),
            }
        };
        let mut ranges: Vec<_> =
            self.roles.iter().zip(&self.divisors).zip(integers).map(range).collect();
        for ((range, &value), &is_staged) in ranges.iter_mut().zip(integers).zip(&self.is_staged) {
            if is_staged && value.count_ones() == 1 && compiled < EXACT_VARIANTS {
                *range = Range { min: value, max: value, multiple: 1 };
            }
        }
        Assumptions { ranges, layouts: layouts.to_vec() }
    }

    /// As [`Self::for_call`], after these `earlier` variants. What all of them assume alike stays as it
    /// is, and an integer that `grows` from call to call is given room to.
    pub fn for_next_call(
        &self,
        integers: &[i128],
        layouts: &[Layout],
        earlier: &[&Assumptions],
        grows: &[bool],
    ) -> Assumptions {
        let mut wanted = self.for_call(integers, layouts, earlier.len());
        for (at, (range, &value)) in wanted.ranges.iter_mut().zip(integers).enumerate() {
            let first = earlier.first().map(|it| it.ranges[at]).filter(|it| it.contains(value));
            if let Some(first) = first.filter(|&it| {
                earlier.len() >= EXACT_VARIANTS
                    && earlier.iter().all(|other| other.ranges[at] == it)
            }) {
                *range = first;
            } else if grows[at]
                && self.roles[at].0 != Role::Scalar
                && (1..=i32::MAX.into()).contains(&value)
            {
                *range = Range {
                    min: 1,
                    max: if value <= GROWTH { GROWTH } else { i32::MAX.into() },
                    multiple: 1,
                };
            }
        }
        wanted
    }

    /// Variants that together serve every call. The first that admits a call is the best for it.
    pub fn for_any_call(&self) -> Vec<Assumptions> {
        let usual = |outer: (i128, i128), is_round: bool| {
            let range = |(&(role, _), &(most, _)): (&(Role, Range), &(i128, bool))| {
                let multiple = if is_round { self.unit(most) } else { 1 };
                match role {
                    Role::Inner => {
                        Range { min: multiple, max: i32::MAX.into(), multiple: multiple as u32 }
                    }
                    Role::Outer => Range { min: outer.0, max: outer.1, multiple: 1 },
                    Role::Scalar => Range { min: 0, max: i32::MAX.into(), multiple: 1 },
                }
            };
            let ranges = self.roles.iter().zip(&self.divisors).map(range).collect();
            Assumptions { ranges, layouts: vec![Layout::Aligned; self.arrays] }
        };
        let (few, many) = ((1, 255), (256, 1 << 16));
        let huge = (many.1 + 1, MAX_COUNT);
        // How a row stays on chip depends on its length.
        let lengths = self.row.into_iter().flat_map(|row| ROW_BITS.map(move |bits| (row, bits)));
        let of_length = |(row, bits): (usize, u32)| {
            let mut variant = usual((many.0, huge.1), true);
            let Range { min, max, .. } = &mut variant.ranges[row];
            (*min, *max) = (
                if bits == *ROW_BITS.start() { *min } else { (1 << (bits - 1)) + *min },
                1 << bits,
            );
            variant
        };
        let mut variants: Vec<_> = lengths
            .map(of_length)
            .filter(|it| it.ranges.iter().all(|it| it.min <= it.max))
            .collect();
        variants.extend([
            usual(few, true),
            usual(many, true),
            usual(huge, true),
            usual((1, MAX_COUNT), false),
        ]);
        variants.push(self.general());
        variants.dedup();
        variants
    }

    /// What code for all sizes takes to divide an inner extent, given the `most` that is worth knowing.
    fn unit(&self, most: i128) -> i128 {
        if self.is_narrow { most } else { 4 }
    }

    /// What holds for every call.
    pub fn general(&self) -> Assumptions {
        let ranges = self.roles.iter().map(|&(_, any)| any).collect();
        Assumptions { ranges, layouts: vec![Layout::Strided; self.arrays] }
    }
}

/// Adds the dividend and the divisor of each quotient in `index`.
fn quotients(index: &Index, found: &mut Vec<[Index; 2]>) {
    for atom in index.atoms() {
        atom.operands().iter().for_each(|inner| quotients(inner, found));
        found.extend(if let Atom::Div(pair) = atom { Some((**pair).clone()) } else { None });
    }
}

/// The multiples of `multiple` between the powers of `1 << bits` on either side of `value`.
fn class(value: i128, bits: u32, multiple: i128) -> Range {
    let max = 1i128 << ((value - 1).ilog2() + 1).next_multiple_of(bits);
    Range { min: ((max >> bits) / multiple + 1) * multiple, max, multiple: multiple as u32 }
}
