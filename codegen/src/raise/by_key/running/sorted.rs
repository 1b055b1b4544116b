//! Running values of any fold: the events are recorded, sorted by key and scanned.

use super::*;

impl Events {
    /// Appends a pass that notes each event. One that is not reached has the key after the last.
    pub(super) fn record(&self, out: &mut Writer<'_>) -> Option<Recorded> {
        let slice = self.slice(from_ref(&self.keyed.nest), out.program)?;
        let ty = out.program[self.array].ty;
        let is_certain = !contains(&slice, &|kind| matches!(kind, StmtKind::If { .. }));
        let steps = self.keyed.steps();
        let always_steps = is_certain
            && steps.iter().all(|it| it.when == Value::TRUE)
            && self
                .keyed
                .elements
                .iter()
                .all(|it| steps.iter().any(|step| step.state == [it.scalar]));
        let mut table = |name, ty| vector(name, ty, self.count.clone(), Space::Unplaced, out);
        let recorded = Recorded {
            keys: table("keys", Type::U32),
            values: self.step.is_none().then(|| table("values", ty)),
            stepped: (!always_steps).then(|| table("stepped", Type::Bool)),
        };
        let neutral = if let Monoid::Op(op) = self.monoid {
            Monoid::neutral(op, ty)
        } else {
            Scalar::zero(ty)
        };
        let clear = |event: Index, key: Index, out: &mut Writer<'_>| {
            let key = out.index(Type::U32, key);
            out.store(at(recorded.keys, event.clone()), key);
            recorded
                .values
                .into_iter()
                .for_each(|values| out.store(at(values, event.clone()), neutral.into()));
            recorded
                .stepped
                .into_iter()
                .for_each(|stepped| out.store(at(stepped, event.clone()), Value::FALSE));
        };
        if !is_certain {
            out.repeat("event", self.count.clone(), Mapping::Parallel, |out, event| {
                clear(event, self.bins.clone(), out)
            });
        }
        let mut pass = self.keyed.rewrite(&slice, out.program, &mut |visit, out| match visit {
            Visit::Start(element) => {
                clear(self.numbers[&element.scalar].clone(), self.bin_of(element), out)
            }
            Visit::Step(step, state) => {
                let event = &self.numbers[&state[0].scalar];
                let note = out.nested(|out| {
                    if let Some(values) = recorded.values {
                        let so_far = out.load(at(values, event.clone()));
                        let new = step.monoid.step(&[so_far], &step.with, None, out);
                        out.store(at(values, event.clone()), new[0]);
                    }
                    recorded
                        .stepped
                        .into_iter()
                        .for_each(|stepped| out.store(at(stepped, event.clone()), Value::TRUE));
                });
                out.guard(step.when, note);
            }
        });
        walk_mut(&mut pass, &mut |stmt| match &mut stmt.kind {
            StmtKind::Check(check) => check.guards_later_launches = true,
            StmtKind::For(each) => (each.mapping, each.hints) = (Mapping::Serial, Hints::default()),
            _ => {}
        });
        if let Some(Stmt { kind: StmtKind::For(each), .. }) = pass.first_mut() {
            each.mapping = Mapping::Parallel;
        }
        Renaming::default().copy(&pass, out.program, out.block);
        Some(recorded)
    }

    pub(super) fn stepped(recorded: Recorded, event: &Index, out: &mut Writer<'_>) -> Value {
        recorded.stepped.map_or(Value::TRUE, |stepped| out.load(at(stepped, event.clone())))
    }

    /// Appends what leaves in `olds` the value that each event finds, and in each element its last.
    pub(super) fn scan(
        &self,
        recorded: Recorded,
        olds: ArrayId,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) {
        let [keys, order] =
            sorting::sort(recorded.keys, &self.count, facts.range(&self.bins).max, facts, out);
        let (ty, last) = (out.program[self.array].ty, &self.count - 1);
        // The element at a place, if it has one and the place next to it on this `side` has another.
        let border = |place: &Index, side: i128, out: &mut Writer<'_>| {
            let next = (place + side).maximum(&Index::ZERO).minimum(&last);
            let is_end = out.bind(Type::Bool, Rvalue::IsZero(&next - place));
            let (key, other) = (out.load(at(keys, place.clone())), out.load(at(keys, next)));
            let differs = out.op(Type::Bool, Op::Ne, &[key, other]);
            let (is_border, exists) = (
                out.op(Type::Bool, Op::Or, &[is_end.into(), differs]),
                out.non_negative(&self.bins - 1 - Index::from(key)),
            );
            (self.element(key.into()), out.and(is_border, exists))
        };
        let (ends, state) = (
            vector("ends", ty, self.count.clone(), Space::Unplaced, out),
            out.scalar("element", ty, Space::Unplaced),
        );
        out.store(state.clone(), Scalar::zero(ty).into());
        out.repeat("event", self.count.clone(), Mapping::Folding, |out, place| {
            let ((from, starts), first) = (border(&place, -1, out), out.program.new_var(ty));
            out.push(StmtKind::Load { var: first, from, mask: starts });
            let event = Index::from(out.load(at(order, place.clone()))).minimum(&last);
            let (value, steps) = (
                recorded.values.map(|it| out.load(at(it, event.clone()))),
                Self::stepped(recorded, &event, out),
            );
            let value = value.or(self.step.map(Value::from)).unwrap_or(first.into());
            let fold = |restarts: Value, value, when, out: &mut Writer<'_>| match self.monoid {
                Monoid::Op(op) => {
                    out.fold(Monoid::Restarting(op), &[state.array], &[restarts, value], when)
                }
                monoid => out.fold(monoid, &[state.array], &[value], when),
            };
            fold(Value::TRUE, first.into(), starts, out);
            let old = out.load(state.clone());
            out.store(at(olds, event), old);
            fold(Value::FALSE, value, steps, out);
            let new = out.load(state.clone());
            out.store(at(ends, place), new);
        });
        out.repeat("event", self.count.clone(), Mapping::Parallel, |out, place| {
            let (to, is_last) = border(&place, 1, out);
            let end = out.nested(|out| {
                let value = out.load(at(ends, place));
                out.store(to, value);
            });
            out.guard(is_last, end);
        });
    }
}
