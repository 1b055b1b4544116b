//! The counts of a sample.

use std::collections::BTreeMap;
use std::sync::Arc;

use nestrel_dsl::ir::*;

/// What one warp does.
#[derive(Clone, Default)]
pub struct Tally {
    /// Simple operations; those of them that are on data; and those in loops that threads share.
    pub operations: f64,
    pub arithmetic: f64,
    pub spread: f64,
    /// Multiplications on the tensor cores, counted as halves.
    pub multiplications: f64,
    /// Cycles of the first cache and shared memory, and bytes from the second cache.
    pub lines: f64,
    pub cached_bytes: f64,
    /// The bytes moved to and from memory that `traffic` leaves out: of threads' own arrays, and the
    /// rest of the sectors that data picks.
    pub wasted: f64,
    /// The bytes read from and written to each array in global memory.
    pub traffic: BTreeMap<ArrayId, [f64; 2]>,
    /// The most cycles of the first cache that one access takes, and where.
    pub most_scattered: Option<(f64, ArrayId, SiteId)>,
    /// For the loops of each line that run in order: a counter, the iterations in a row, and all.
    pub loops: BTreeMap<u32, (Arc<str>, f64, f64)>,
}

impl Tally {
    pub fn add(&mut self, other: &Self, times: f64) {
        self.operations += times * other.operations;
        self.arithmetic += times * other.arithmetic;
        self.spread += times * other.spread;
        self.multiplications += times * other.multiplications;
        self.lines += times * other.lines;
        self.cached_bytes += times * other.cached_bytes;
        self.wasted += times * other.wasted;
        for (&array, more) in &other.traffic {
            let own = self.traffic.entry(array).or_default();
            *own = [0, 1].map(|way| own[way] + times * more[way]);
        }
        other
            .most_scattered
            .into_iter()
            .for_each(|(lines, array, at)| self.scatter(times * lines, array, at));
        for (&at, (name, trips, all)) in &other.loops {
            self.note_loop(SiteId(at), name, *trips, times * all);
        }
    }

    pub(super) fn scatter(&mut self, lines: f64, array: ArrayId, at: SiteId) {
        if self.most_scattered.is_none_or(|it| it.0 < lines) {
            self.most_scattered = Some((lines, array, at));
        }
    }

    pub fn note_loop(&mut self, at: SiteId, name: &Arc<str>, trips: f64, all: f64) {
        let own = self.loops.entry(at.0).or_insert((name.clone(), 0.0, 0.0));
        (own.1, own.2) = (own.1.max(trips), own.2 + all);
    }
}
