//! Keeps the best float of each element where nothing is stored with it. Equal values are then alike, but
//! for the two zeros, so only those need to say which iteration they come from.
//!
//! ```text
//! for i in 0..N {                               for i in 0..N {
//!     if x[i] > top[g] { top[g] = x[i]; }  =>       atomic codes[g].max(code(x[i]));
//! }                                                 if x[i] == 0.0 { atomic zeros[g].max((i, its sign)); }
//!                                               }
//! ```

use nestrel_dsl::ir::*;

use super::elements::Keyed;
use super::updates::{code, float_of, table_for, update_if};
use crate::analysis::effects::{contains, is_loop};
use crate::analysis::facts::Facts;
use crate::edit::Writer;

const MAX_POINTS: i128 = (1 << 31) - 1;

pub struct Extreme {
    pub array: ArrayId,
    rank: Rank,
    codes: ArrayId,
    zeros: ArrayId,
    /// It is greater for the point whose zero is kept.
    stamp: Index,
}

fn word(value: i128) -> Value {
    Scalar::int(Type::U32, value).into()
}

impl Extreme {
    /// Appends the tables, if all that the loop chooses is such, and each array has one step at a point.
    pub fn all(keyed: &Keyed, facts: &Facts, out: &mut Writer<'_>) -> Option<Vec<Self>> {
        let ((loops, point, points), mut found) =
            (keyed.points(facts), Vec::<(ArrayId, Rank)>::new());
        (facts.range(&points).max <= MAX_POINTS && !contains(&loops.last()?.body, &is_loop))
            .then_some(())?;
        for step in keyed.steps().into_iter().filter(|it| it.monoid.chooses()) {
            let (Monoid::Best(rank), &[scalar], &[value]) =
                (step.monoid, &step.state[..], &step.with[..])
            else {
                return None;
            };
            let element = keyed.element(scalar)?;
            let is_plain = !element.favours_nan
                && element.checks.is_empty()
                && found.iter().all(|it| it.0 != element.at.array);
            (is_plain && value.ty().is_float() && value.ty().bytes() <= 4).then_some(())?;
            found.push((element.at.array, rank));
        }
        let make = |(array, rank): (ArrayId, Rank)| {
            let [codes, zeros] = [(); 2].map(|()| table_for(array, Scalar::zero(Type::U32), out));
            Self {
                array,
                rank,
                codes,
                zeros,
                stamp: if rank.or_equal { point.clone() } else { -&point + MAX_POINTS },
            }
        };
        Some(found.into_iter().map(make).collect())
    }

    pub fn step(&self, index: &[Index], value: Value, when: Value, out: &mut Writer<'_>) {
        let (is_number, is_zero) = (
            out.op(Type::Bool, Op::Eq, &[value, value]),
            out.op(Type::Bool, Op::Eq, &[value, Scalar::zero(value.ty()).into()]),
        );
        let (code, at) =
            (code(value, self.rank.least, out), |array| Access { array, index: index.to_vec() });
        update_if(out.and(when, is_number), at(self.codes), Op::Max, code, out);
        let claim = out.nested(|out| {
            let half = out.op(Type::U32, Op::Shr, &[code, word(31)]);
            let claim = out.index(Type::U32, &self.stamp * 2 + Index::from(half));
            update_if(Value::TRUE, at(self.zeros), Op::Max, claim, out);
        });
        let is_claimed = out.and(when, is_zero);
        out.guard(is_claimed, claim);
    }

    /// Appends a pass that lets the best of each element beat what it held at first.
    pub fn finish(&self, out: &mut Writer<'_>) {
        let Array { ty, shape, .. } = out.program[self.array].clone();
        out.sweep(&shape, Vec::new(), &|out, index| {
            let at = |array| Access { array, index: index.clone() };
            let code = out.load(at(self.codes));
            let merged = out.nested(|out| {
                // The codes of the two zeros are the last of the lower half and the first of the upper.
                let claim = out.load(at(self.zeros));
                let half = out.op(Type::U32, Op::And, &[claim, word(1)]);
                let zero = out.op(Type::U32, Op::Add, &[half, word(MAX_POINTS)]);
                let [best, zero] =
                    [code, zero].map(|code| float_of(code, ty, self.rank.least, out));
                let is_zero = out.op(Type::Bool, Op::Eq, &[best, zero]);
                let (new, old) =
                    (out.op(ty, Op::Select, &[is_zero, zero, best]), out.load(at(self.array)));
                let (beats, store) = (
                    self.rank.beats(new, old, out),
                    out.nested(|out| out.store(at(self.array), new)),
                );
                out.guard(beats, store);
            });
            let is_touched = out.op(Type::Bool, Op::Ne, &[code, word(0)]);
            out.guard(is_touched, merged);
        });
    }
}
