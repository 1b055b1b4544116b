//! Running values that are counts, which follow from each event's rank among those of its key.

use super::*;

impl Events {
    /// Whether each point of the loops is one event.
    pub(super) fn is_each(&self, facts: &Facts) -> bool {
        let (_, point, points) = self.keyed.points(facts);
        matches!(&self.keyed.elements[..], [only] if self.numbers[&only.scalar] == point)
            && self.count == points
    }

    /// Appends what ranks the events. Where each point is one, it finds the keys as the loop does.
    pub(super) fn rank(
        &self,
        step: Scalar,
        on_gpu: bool,
        staged: Option<i128>,
        facts: &Facts,
        out: &mut Writer<'_>,
    ) -> Option<Ranks> {
        let count = |key: Key<'_>, out: &mut Writer<'_>| {
            let first = &|bin, out: &mut Writer<'_>| out.load(self.element(bin));
            Counting { events: &self.count, bins: &self.bins, key, first, step, on_gpu, staged }
                .write(facts, out)
        };
        let (loops, ..) = self.keyed.points(facts);
        let is_placed =
            |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.hints != Hints::default());
        if !self.is_each(facts) || contains(&loops.last()?.body, &is_placed) {
            let recorded = self.record(out)?;
            let key = |event: &Index, out: &mut Writer<'_>| {
                (
                    Index::from(out.load(at(recorded.keys, event.clone()))),
                    Self::stepped(recorded, event, out),
                )
            };
            return Some(count(&key, out));
        }
        let slice = self.slice(&loops.last()?.body, out.program)?;
        let key = |event: &Index, out: &mut Writer<'_>| {
            let (key, counts) = (
                out.scalar("key", Type::U64, Space::Unplaced),
                out.scalar("counts", Type::Bool, Space::Unplaced),
            );
            out.store(key.clone(), Scalar::zero(Type::U64).into());
            out.store(counts.clone(), Value::FALSE);
            let found = self.keyed.rewrite(&slice, out.program, &mut |visit, out| match visit {
                Visit::Start(element) => {
                    let bin = out.index(Type::U64, self.bin_of(element));
                    out.store(key.clone(), bin);
                }
                Visit::Step(step, _) => out.store(counts.clone(), step.when),
            });
            at_point(&loops, event.clone(), &found, out);
            (Index::from(out.load(key)), out.load(counts))
        };
        Some(count(&key, out))
    }

    /// Appends what raises a flag if some key's count wraps, or passes through another's values.
    pub(super) fn doubt(&self, ranks: &Ranks, step: Scalar, out: &mut Writer<'_>) -> Access {
        let (doubt, step, (least, most)) = (out.flag("doubt"), signed(step), step.ty.range());
        out.sweep(&[self.bins.clone(), self.bins.clone()], Vec::new(), &|out, pair| {
            let [(own, a, b), (other, c, d)] = [0, 1].map(|side| {
                let total = Index::from(out.load(at(ranks.totals, pair[side].clone())));
                let first = Index::from(out.load(self.element(pair[side].clone())));
                let last = &first + (&total - 1) * step;
                if step > 0 { (total, first, last) } else { (total, last, first) }
            });
            let meets =
                out.all_non_negative([&pair[0] - &pair[1] - 1, own - 1, other - 1, &b - c, d - &a]);
            let fits = out.all_non_negative([a - least, -b + most]);
            let wraps = out.not(fits);
            let is_bad = out.op(Type::Bool, Op::Or, &[meets, wraps]);
            update_if(is_bad, doubt.clone(), Op::Or, Scalar::int(Type::U32, 1).into(), out);
        });
        doubt
    }

    /// Appends what leaves each count where the loop would.
    pub(super) fn advance(
        &self,
        ranks: &Ranks,
        step: Scalar,
        doubt: Option<&Access>,
        out: &mut Writer<'_>,
    ) {
        out.repeat("bin", self.bins.clone(), Mapping::Parallel, |out, bin| {
            let total = out.load(at(ranks.totals, bin.clone()));
            let doubt = doubt.map(|doubt| -Index::from(out.load(doubt.clone())));
            let moves = out.all_non_negative([Index::from(total) - 1].into_iter().chain(doubt));
            let moved = out.nested(|out| {
                let new = advance(out.load(self.element(bin.clone())), total, step, out);
                out.store(self.element(bin), new);
            });
            out.guard(moves, moved);
        });
    }
}
