//! What the accesses and the tile operations of a sample cost.

use super::*;

impl Sampler<'_> {
    /// Counts an access of `count` elements in each thread, and gives what it finds, with its latency.
    #[expect(clippy::too_many_arguments)]
    pub(super) fn access(
        &self,
        at: &Access,
        count: usize,
        mask: Value,
        writes: bool,
        site: SiteId,
        place: Place,
        tally: &mut Tally,
    ) -> Cell {
        let (array, mask) = (&self.program[at.array], self.value(mask));
        let is_own = matches!(array.space, Space::Private | Space::Unplaced);
        if at.index.is_empty() && is_own {
            let held = self.registers.get(&at.array).copied().unwrap_or_default();
            return Cell { is_data: true, ready: (held.ready - self.floor).max(0.0), ..held };
        }
        let (position, width, size) =
            (self.index(&offset(at, self.program)), array.ty.bytes() as i64, self.bytes(at.array));
        let lanes = (0..LANES)
            .filter(|&lane| place.active[lane] && (mask.is_data || mask.lanes[lane] != 0));
        let addresses = lanes
            .map(|lane| position.lanes[lane].wrapping_mul(width).rem_euclid((size as i64).max(1)));
        let (bytes, threads) = ((width * count as i64) as f64, distinct(addresses.clone()));
        // The rest of the warp goes on as these threads do, unless they agree.
        let widen = |found: f64, unit: i64| {
            if threads > 1.0 {
                ((found - 1.0) * SCALE).max(threads * SCALE * bytes / unit as f64).max(1.0)
            } else {
                found
            }
        };
        let pieces = |unit: i64| widen(distinct(addresses.clone().map(|it| it / unit)), unit);
        let ready = match array.space {
            _ if is_own => {
                let is_in_memory = position.is_data || size > REGISTER_BYTES;
                tally.wasted += if size > REGISTER_BYTES { f64::from(WARP) * bytes } else { 0.0 };
                tally.lines += if is_in_memory { threads * SCALE.min(threads) } else { 0.0 };
                if is_in_memory { 6.0 * STEP } else { 0.0 }
            }
            Space::Shared => {
                let banks = distinct(addresses.clone().map(|it| it % LINE_BYTES / BANK_BYTES));
                let words = distinct(addresses.clone().map(|it| it / BANK_BYTES));
                tally.lines += widen(1.0, LINE_BYTES) * words / banks.max(1.0);
                5.0 * STEP
            }
            _ => {
                let (lines, sectors) =
                    (pieces(LINE_BYTES), pieces(SECTOR_BYTES) * SECTOR_BYTES as f64);
                let used = if threads > 1.0 { threads * SCALE * bytes } else { threads * bytes };
                let is_scattered = sectors > 2.0 * used && threads > 1.0;
                tally.lines += lines;
                tally.traffic.entry(at.array).or_default()[usize::from(writes)] += used;
                if is_scattered {
                    tally.scatter(lines, at.array, site);
                    let is_far = position.is_data
                        && lines > 0.75 * f64::from(WARP)
                        && size > self.machine.cache_bytes;
                    tally.wasted += if is_far { sectors - used } else { 0.0 };
                }
                // What a thread reads in order is mostly left from its last access.
                let misses = writes || position.is_data && size > NEAR_BYTES;
                tally.cached_bytes += if misses && is_scattered {
                    sectors
                } else if misses {
                    used
                } else {
                    0.0
                };
                if size > self.machine.cache_bytes { MEMORY_LATENCY } else { 2.0 * CACHE_LATENCY }
            }
        };
        // What a block has put on chip is taken to be in order, and all else to be random.
        let lanes = position.lanes.map(|it| {
            if array.space == Space::Global || array.origin == Origin::Param {
                scramble(it)
            } else {
                it
            }
        });
        Cell { lanes, is_data: true, ready }
    }

    pub(super) fn tile(&mut self, tile: &TileStmt, at: SiteId, place: Place, tally: &mut Tally) {
        match tile.op {
            TileOp::WarpMultiply { factors } if factors.bytes() < 4 => {
                tally.multiplications += 2048.0 * 1.5
            }
            TileOp::WarpMultiply { factors } => {
                tally.multiplications += 1024.0 * self.machine.tensor_slowdown(factors) * 1.5
            }
            TileOp::GroupMultiply { .. } | TileOp::HeldMultiply { .. } => {
                tally.multiplications += 512.0 * 1.25 * tile.results.len() as f64
            }
            TileOp::LoadMatrices { .. } => tally.lines += 4.0,
            TileOp::StartCopy { length } => {
                let mut copy = Tally::default();
                self.access(
                    &tile.reads[0],
                    length as usize,
                    Value::TRUE,
                    false,
                    at,
                    place,
                    &mut copy,
                );
                copy.cached_bytes = copy.traffic.values().map(|it| it[0]).sum();
                tally.add(&copy, 1.0);
            }
            _ => {}
        }
    }
}
