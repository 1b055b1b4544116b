//! Finds the iteration whose value each element keeps, by atomic claims of its key and its number,
//! and then lets only that one store. The winner still has to beat what the element held at first.
//!
//! ```text
//! for i in 0..N {                          for i in 0..N { atomic claim[p[i]].min((z[i], i)); }
//!     if z[i] < depth[p[i]] { .. }   =>    for q in 0..P {
//! }                                            let i = claim[q].1; if z[i] < depth[q] { .. }
//!                                          }
//! ```
//!
//! That is right if the keys and the values depend on nothing that the loop writes.

use nestrel_dsl::ir::*;

use super::elements::{Keyed, Visit, at_point, in_parallel, retain};
use super::naming::Element;
use super::updates::{code, table_for, update_if};
use crate::analysis::effects::{Effects, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer, expand_folds};
use crate::machine::UNCOALESCED;
use crate::prove::dead_code;

type Write<'a> = &'a mut dyn FnMut(Visit<'_>, &mut Writer<'_>);

/// Arrays whose elements are chosen together.
struct Group {
    /// Each array, with how its subscripts differ from those of the first, or are constant.
    members: Vec<(ArrayId, Vec<Option<i128>>)>,
    rank: Option<Rank>,
    favours_nan: bool,
    claims: ArrayId,
    /// The best keys, where a claim has no room for one.
    keys: Option<ArrayId>,
}

pub struct Winners<'a> {
    keyed: &'a Keyed,
    groups: Vec<Group>,
    point: Index,
    /// The type of a point's number.
    stamp: Type,
    /// Is raised for a NaN that a test favours, since that makes no monoid.
    doubt: Option<Access>,
}

fn word(ty: Type, value: i128) -> Value {
    Scalar::int(ty, value).into()
}

/// The constant subscripts of each element, if all have the same others.
fn members(state: &[&Element]) -> Option<Vec<(ArrayId, Vec<Option<i128>>)>> {
    let varying = |it: &Element| {
        Vec::from_iter(it.at.index.iter().filter(|it| it.as_constant().is_none()).cloned())
    };
    let member = |it: &&Element| match state {
        [_] => Some((it.at.array, Vec::new())),
        _ => (varying(it) == varying(state[0]))
            .then(|| (it.at.array, it.at.index.iter().map(Index::as_constant).collect())),
    };
    state.iter().map(member).collect()
}

impl<'a> Winners<'a> {
    /// Appends the tables.
    pub fn of(keyed: &'a Keyed, facts: &Facts, out: &mut Writer<'_>) -> Option<Self> {
        let (_, point, points) = keyed.points(facts);
        let stamp = if facts.range(&points).max < u32::MAX.into() { Type::U32 } else { Type::U64 };
        let mut groups = Vec::<Group>::new();
        for step in keyed.steps().into_iter().filter(|it| it.monoid.chooses()) {
            let state: Vec<_> =
                step.state.iter().map(|&it| keyed.element(it)).collect::<Option<_>>()?;
            let members = members(&state)?;
            let shares = |group: &&Group| {
                group.members.iter().any(|it| members.iter().any(|own| own.0 == it.0))
            };
            if groups
                .iter()
                .filter(shares)
                .any(|known| known.members != members || known.favours_nan != state[0].favours_nan)
            {
                return None;
            } else if groups.iter().all(|known| known.members != members) {
                let rank = if let Monoid::Best(rank) = step.monoid { Some(rank) } else { None };
                let (array, bits) = (
                    members[0].0,
                    if step.with[0].ty().bytes() > 4 { Type::U64 } else { Type::U32 },
                );
                let is_packed = rank.is_some() && [bits, stamp] == [Type::U32; 2];
                let keys = (rank.is_some() && !is_packed)
                    .then(|| table_for(array, Scalar::zero(bits), out));
                let claims =
                    table_for(array, Scalar::zero(if is_packed { Type::U64 } else { stamp }), out);
                groups.push(Group {
                    members,
                    rank,
                    favours_nan: state[0].favours_nan,
                    claims,
                    keys,
                });
            }
        }
        let doubt = keyed.elements.iter().any(|it| it.favours_nan).then(|| out.flag("doubt"));
        Some(Self { keyed, groups, point, stamp, doubt })
    }

    fn group(&self, element: &Element) -> Option<&Group> {
        self.groups.iter().find(|group| group.members.iter().any(|it| it.0 == element.at.array))
    }

    /// What a step claims, the code of its key, and on which condition. The greatest claim wins.
    fn claim(
        &self,
        group: &Group,
        step: &Fold,
        out: &mut Writer<'_>,
    ) -> (Value, Option<Value>, Value) {
        let is_late = group.rank.is_none_or(|rank| rank.or_equal);
        let stamp = out.index(
            self.stamp,
            if is_late { &self.point + 1 } else { -&self.point + self.stamp.range().1 },
        );
        let (Some(rank), mut key, mut when) = (group.rank, step.with[0], step.when) else {
            return (stamp, None, step.when);
        };
        if key.ty().is_float() {
            // The two zeros tie.
            let zero = Value::from(Scalar::zero(key.ty()));
            let (is_number, is_zero) =
                (out.op(Type::Bool, Op::Eq, &[key, key]), out.op(Type::Bool, Op::Eq, &[key, zero]));
            (when, key) =
                (out.and(when, is_number), out.op(key.ty(), Op::Select, &[is_zero, zero, key]));
        }
        let code = code(key, rank.least, out);
        match group.keys {
            Some(_) => (stamp, Some(code), when),
            None => (
                out.index(Type::U64, Index::from(code) * (1 << 32) + Index::from(stamp)),
                None,
                when,
            ),
        }
    }

    /// Whether a step, which happens `when`, has the `value` that a table holds for its element.
    fn has(
        table: ArrayId,
        element: &Element,
        value: Value,
        when: Value,
        out: &mut Writer<'_>,
    ) -> Value {
        let var = out.program.new_var(value.ty());
        out.push(StmtKind::Load {
            var,
            from: Access { array: table, index: element.at.index.clone() },
            mask: when,
        });
        let is_equal = out.op(Type::Bool, Op::Eq, &[var.into(), value]);
        out.and(when, is_equal)
    }

    /// Stakes a step's claim in the `first` round, or in the one for keys that are kept apart.
    fn stake(&self, step: &Fold, lead: &Element, first: bool, out: &mut Writer<'_>) {
        let Some(group) = self.group(lead) else { return };
        let ((claim, code, when), index) = (self.claim(group, step, out), lead.at.index.clone());
        match (group.keys.zip(code), first) {
            (None, true) => {
                update_if(when, Access { array: group.claims, index }, Op::Max, claim, out)
            }
            (Some((array, code)), true) => {
                update_if(when, Access { array, index }, Op::Max, code, out)
            }
            (Some((keys, code)), false) => {
                let is_best = Self::has(keys, lead, code, when, out);
                update_if(is_best, Access { array: group.claims, index }, Op::Max, claim, out);
            }
            (None, false) => {}
        }
        if let Some(doubt) = self.doubt.as_ref().filter(|_| first && lead.favours_nan) {
            let is_nan = out.op(Type::Bool, Op::Ne, &[step.with[0], step.with[0]]);
            update_if(out.and(step.when, is_nan), doubt.clone(), Op::Or, word(Type::U32, 1), out);
        }
    }

    /// Takes a step as it was written, if `when`.
    fn take(step: &Fold, state: &[&Element], when: Value, out: &mut Writer<'_>) {
        let taken = out.nested(|out| {
            let stores = out.nested(|out| {
                state.iter().zip(&step.with).for_each(|(to, &value)| to.store(value, out))
            });
            let Monoid::Best(rank) = step.monoid else { return out.block.extend(stores) };
            let (old, new) = (out.load(state[0].at.clone()), step.with[0]);
            let beats = match state[0].favours_nan {
                true => {
                    let stays = Rank { or_equal: !rank.or_equal, ..rank }.beats(old, new, out);
                    out.not(stays)
                }
                false => rank.beats(new, old, out),
            };
            out.guard(beats, stores);
        });
        out.guard(when, taken);
    }

    fn is_sure(&self, out: &mut Writer<'_>) -> Value {
        self.doubt.clone().map_or(Value::TRUE, |doubt| {
            let doubt = out.load(doubt);
            out.non_negative(-Index::from(doubt))
        })
    }

    /// Takes a step if it is the winner's.
    fn take_if_won(&self, step: &Fold, state: &[&Element], out: &mut Writer<'_>) {
        let Some(group) = self.group(state[0]) else { return };
        let (claim, code, mut when) = self.claim(group, step, out);
        when = Self::has(group.claims, state[0], claim, when, out);
        if let Some((keys, code)) = group.keys.zip(code) {
            when = Self::has(keys, state[0], code, when, out);
        }
        let is_sure = self.is_sure(out);
        Self::take(step, state, out.and(when, is_sure), out);
    }

    /// Appends the passes. `others` writes the steps that choose nothing.
    pub fn write(&self, others: Write<'_>, facts: &Facts, out: &mut Writer<'_>) -> Option<()> {
        let (keyed, (loops, _, points)) = (self.keyed, self.keyed.points(facts));
        let body = &loops.last()?.body;
        let slice = keyed.slice(body, &|it| self.group(it).is_some(), out.program)?;
        let stripped = keyed.rewrite(&slice, out.program, &mut |_, _| {});
        let carried: Vec<_> = Effects::without_variables(&stripped).writes.into_iter().collect();
        // Each pass but the loop itself scans scalars of its own.
        let aside = |out: &mut Writer<'_>, write: &dyn Fn(&Fold, &[&Element], &mut Writer<'_>)| {
            let mut renaming = Renaming::default();
            carried.iter().for_each(|&scalar| renaming.set_array(scalar, out.copy_of(scalar)));
            let body = keyed.rewrite(&slice, out.program, &mut |visit, out| {
                if let Visit::Step(step, state) = visit {
                    write(step, &state, out)
                }
            });
            let mut nest = in_parallel(&loops, body, out.at, out.program);
            dead_code::block(&mut nest, out.program);
            out.nested(|out| renaming.copy(&nest, out.program, out.block))
        };
        let again = self
            .doubt
            .is_some()
            .then(|| aside(out, &|step, state, out| Self::take(step, state, step.when, out)));
        let mut whole =
            |out: &mut Writer<'_>, write: &dyn Fn(&Fold, &[&Element], &mut Writer<'_>)| {
                let body = keyed.rewrite(body, out.program, &mut |visit, out| match visit {
                    Visit::Step(step, state) if step.monoid.chooses() => write(step, &state, out),
                    _ => others(visit, out),
                });
                let mut nest = in_parallel(&loops, body, out.at, out.program);
                dead_code::block(&mut nest, out.program);
                out.block.extend(nest);
            };

        // With one step, an element can go back to its winner. That saves a pass over the points.
        let only = Vec::from_iter(keyed.steps().into_iter().filter(|it| it.monoid.chooses()));
        let elements = facts.estimate(&out.program[self.groups[0].claims].element_count());
        let revisits = only.len() == 1
            && carried.is_empty()
            && !contains(&slice, &is_loop)
            && elements <= UNCOALESCED * facts.estimate(&points);
        if revisits {
            whole(out, &|step, state, out| self.stake(step, state[0], true, out));
        } else {
            let first = aside(out, &|step, state, out| self.stake(step, state[0], true, out));
            out.block.extend(first);
        }
        if self.groups.iter().any(|group| group.keys.is_some()) {
            let second = aside(out, &|step, state, out| self.stake(step, state[0], false, out));
            out.block.extend(second);
        }
        if revisits {
            self.revisit(&loops, &points, &slice, facts, out);
        } else {
            whole(out, &|step, state, out| self.take_if_won(step, state, out));
        }
        if let Some((doubt, mut again)) = self.doubt.clone().zip(again) {
            expand_folds(&mut again, out.program);
            out.seldom(doubt, again);
        }
        Some(())
    }

    /// Appends a pass in which each element that has a winner runs the `slice` at that point.
    fn revisit(
        &self,
        loops: &[&Loop],
        points: &Index,
        slice: &[Stmt],
        facts: &Facts,
        out: &mut Writer<'_>,
    ) {
        let Group { claims, rank, .. } = self.groups[0];
        out.sweep(&out.program[claims].shape.clone(), Vec::new(), &|out, index| {
            // A point that has staked a claim has passed its checks, and its subscripts are those of the claim.
            let mut body = slice.to_vec();
            retain(&mut body, &|stmt| !matches!(stmt.kind, StmtKind::Check(_)));
            let mut body = self.keyed.rewrite(&body, out.program, &mut |visit, out| {
                let Visit::Step(step, state) = visit else { return };
                let known = |own: &Index| {
                    state[0].at.index.iter().position(|it| it == own && it.as_constant().is_none())
                };
                let here = |element: &&Element| {
                    let mut element = (*element).clone();
                    for own in element.at.index.iter_mut().filter(|_| element.checks.is_empty()) {
                        *own = known(own).map_or(own.clone(), |axis| index[axis].clone());
                    }
                    element
                };
                let state = Vec::from_iter(state.iter().map(here));
                Self::take(step, &Vec::from_iter(&state), step.when, out)
            });
            dead_code::block(&mut body, out.program);
            let claim = out.load(Access { array: claims, index });
            let stamp = Index::from(out.op(self.stamp, Op::Cast, &[claim]));
            let (is_claimed, is_sure) = (out.non_negative(&stamp - 1), self.is_sure(out));
            let run = out.nested(|out| {
                let point = if rank.is_none_or(|rank| rank.or_equal) {
                    stamp - 1
                } else {
                    -stamp + self.stamp.range().1
                };
                let last = facts.counter_range(points).max;
                let point = out.index(Type::U64, point.maximum(&Index::ZERO).minimum(&last.into()));
                at_point(loops, point.into(), &body, out);
            });
            let runs = out.and(is_claimed, is_sure);
            out.guard(runs, run);
        });
    }
}
