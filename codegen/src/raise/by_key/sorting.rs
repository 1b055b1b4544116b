//! Sorts events by their keys, a few bits at a time from the lowest, and keeps those that tie in order.

use nestrel_dsl::ir::*;

use super::ranks::{Counting, at, sums_before, type_for, vector};
use crate::analysis::facts::Facts;
use crate::edit::Writer;

const DIGIT_BITS: u32 = 8;

/// Appends the passes over `keys`, which are at most `most`. Gives the keys in order, and their events.
pub fn sort(
    keys: ArrayId,
    events: &Index,
    most: i128,
    facts: &Facts,
    out: &mut Writer<'_>,
) -> [ArrayId; 2] {
    let bits = most.max(1).ilog2() + 1;
    let width = bits.div_ceil(bits.div_ceil(DIGIT_BITS));
    let (bins, ty, mut from) = (Index::from(1 << width), type_for(events, facts), (keys, None));
    for shift in (0..bits).step_by(width as usize) {
        let (keys, order) = from;
        let digit = |event: &Index, out: &mut Writer<'_>| {
            let key = Index::from(out.load(at(keys, event.clone())));
            (key.floor_div(&(1 << shift).into()).floor_mod(&bins), Value::TRUE)
        };
        let first = &|_, _: &mut Writer<'_>| Scalar::zero(ty).into();
        let ranks = Counting {
            events,
            bins: &bins,
            key: &digit,
            first,
            step: Scalar::int(ty, 1),
            on_gpu: true,
            staged: None,
        }
        .write(facts, out);
        let firsts = vector("firsts", ty, bins.clone(), Space::Unplaced, out);
        sums_before(bins.clone(), ty, &|bin| at(ranks.totals, bin), out, &|bin, before, out| {
            out.store(at(firsts, bin), before)
        });
        let sorted = vector("keys", out.program[keys].ty, events.clone(), Space::Unplaced, out);
        let moved = vector("order", ty, events.clone(), Space::Unplaced, out);
        out.repeat("event", events.clone(), Mapping::Parallel, |out, event| {
            let (bin, _) = digit(&event, out);
            let (first, rank) = (out.load(at(firsts, bin.clone())), ranks.of(&event, bin, out));
            let place = (Index::from(first) + Index::from(rank)).minimum(&(events - 1));
            let key = out.load(at(keys, event.clone()));
            let event = match order {
                Some(order) => out.load(at(order, event)),
                None => out.index(ty, event),
            };
            out.store(at(sorted, place.clone()), key);
            out.store(at(moved, place), event);
        });
        from = (sorted, Some(moved));
    }
    [from.0, from.1.unwrap_or(from.0)]
}
