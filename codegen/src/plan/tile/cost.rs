//! Chooses a band's tile and the order of its workers, from a model of the time that each takes.
//!
//! A multiprocessor issues four instructions a cycle, serves one cache line a cycle, and is fed
//! from further away at a fixed rate. Its resident warps hide one another's latency.

use nestrel_dsl::ir::*;

use super::Worker;
use super::body::Body;
use super::profile::{Profile, Stream};
use crate::analysis::facts::Facts;
use crate::edit::band::Band;
use crate::machine::{
    BANK_BYTES, CACHE_LATENCY, LINE_BYTES, MAX_THREADS, MEMORY_LATENCY, Machine, SECTOR_BYTES,
    VECTOR_BYTES, WARP,
};

/// Limits on one tile.
const MAX_POINTS: i128 = 64;
const MAX_ACCUMULATORS: usize = 64;
const MAX_CPU_ACCUMULATORS: usize = 12;
const MAX_STATEMENTS: usize = 12_000;

/// How much faster than from memory data arrive, since neighbours find some in the second cache.
const REUSE: f64 = 5.0 / 3.0;
/// An array of this size stays in that cache.
const CACHED_BYTES: f64 = 64.0 * 1024.0;
/// The threads over which reuse is counted.
const NEIGHBOURS: usize = 128;
/// The lanes of the CPU's vectors.
const CPU_LANES: i128 = 8;

pub struct Plan {
    /// Which of the bodies to use.
    pub body: usize,
    /// The points of each axis that one worker takes.
    pub tile: Vec<i128>,
    /// The axes, from the one that changes least often between workers to the one that changes most.
    pub order: Vec<usize>,
    /// If set, only so many workers follow one another along the last axis before the one before
    /// it moves on, so that a warp covers a patch and not a line.
    pub width: Option<i128>,
}

struct Model<'a> {
    band: &'a Band,
    counts: Vec<f64>,
    worker: Worker,
    machine: Option<&'a Machine>,
    multiprocessors: f64,
    clamps: bool,
}

/// What one worker does for a tile, whatever the order.
struct Load {
    instructions: f64,
    registers: f64,
    /// For each stream, its instructions of each width in elements, and its distinct elements.
    accesses: Vec<(Vec<(i64, f64)>, f64)>,
}

/// The quickest plan, once the `rank` quickest tiles are set aside.
pub fn best(
    band: &Band,
    bodies: &[Body],
    worker: Worker,
    rank: usize,
    machine: Option<&Machine>,
    program: &Program,
    facts: &mut Facts,
) -> Plan {
    let model = Model {
        band,
        counts: band.axes.iter().map(|axis| facts.estimate(&axis.count).max(1.0)).collect(),
        worker,
        machine,
        multiprocessors: machine
            .filter(|_| worker == Worker::Grid)
            .map_or(1.0, |it| it.multiprocessors),
        clamps: band.repeats_last_point(program),
    };
    let profiles: Vec<_> =
        bodies.iter().map(|body| Profile::of(band, &body.code, program, facts)).collect();
    let mut candidates = Vec::new();
    for (body, profile) in profiles.iter().enumerate() {
        for tile in model.tiles(profile, bodies[body].accumulators) {
            let load = model.load(profile, &tile, bodies[body].accumulators);
            candidates.push((model.time(profile, &tile, &load, 0.0, 0.0, 1.0), body, tile, load));
        }
    }
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let natural = (0..band.axes.len()).collect();
    let mut best = (
        f64::INFINITY,
        Plan { body: 0, tile: vec![1; band.axes.len()], order: natural, width: None },
    );
    for _ in 0..=rank {
        best.0 = f64::INFINITY;
        for (at_least, body, tile, load) in &candidates {
            if *at_least >= best.0 {
                break;
            }
            for (order, width) in model.orders(&profiles[*body]) {
                let plan = Plan { body: *body, tile: tile.clone(), order, width };
                let time = model.planned_time(&profiles[*body], &plan, load);
                if time < best.0 * 0.99 {
                    best = (time, plan);
                }
            }
        }
        candidates.retain(|(_, _, tile, _)| *tile != best.1.tile);
    }
    tracing::debug!(cycles = best.0, body = best.1.body, tile = ?best.1.tile, order = ?best.1.order, width = ?best.1.width);
    best.1
}

impl Model<'_> {
    fn resident_threads(&self) -> f64 {
        self.machine.map_or(2048.0, |machine| machine.gpu.threads_per_multiprocessor.into())
    }

    fn divides(&self, axis: usize, size: i128) -> bool {
        self.band.axes[axis].count.exact_div(&size.into()).is_some()
    }

    /// Whether the band fills the card, in rows as long as a block. Where it does not, vectors
    /// under a branch or in a loop cost more in lost threads than they save.
    fn has_threads_to_spare(&self) -> bool {
        self.counts.last().is_some_and(|&row| row >= f64::from(MAX_THREADS))
            && self.counts.iter().product::<f64>()
                >= self.resident_threads() / 2.0 * self.multiprocessors
    }

    /// The tiles worth weighing: along one axis or two, and within the limits.
    fn tiles(&self, profile: &Profile, accumulators: usize) -> Vec<Vec<i128>> {
        let rank = self.counts.len();
        let narrowest =
            profile.streams.iter().map(|stream| stream.element_bytes).min().unwrap_or(4);
        let longest =
            if accumulators == 0 { VECTOR_BYTES as i128 / i128::from(narrowest) } else { 16 };
        let sizes = |axis: usize| {
            let usable = move |&size: &i128| {
                size as f64 <= self.counts[axis]
                    && (self.divides(axis, size) || size.count_ones() == 1)
            };
            (2..=longest).filter(usable).map(move |size| (axis, size))
        };
        let tile = |choices: &[(usize, i128)]| {
            let mut tile = vec![1; rank];
            choices.iter().for_each(|&(axis, size)| tile[axis] = size);
            tile
        };
        let mut tiles = vec![tile(&[])];
        for first in (0..rank).flat_map(sizes) {
            tiles.push(tile(&[first]));
            tiles.extend((first.0 + 1..rank).flat_map(sizes).map(|second| tile(&[first, second])));
        }
        tiles.retain(|tile| {
            let points: i128 = tile.iter().product();
            let room = match self.worker {
                Worker::Core => MAX_CPU_ACCUMULATORS * self.cpu_lanes(profile, tile) as usize,
                _ => MAX_ACCUMULATORS,
            };
            let fits = accumulators * points as usize <= room
                && profile.statements * points as usize <= MAX_STATEMENTS;
            points == 1 || points <= MAX_POINTS && fits
        });
        tiles
    }

    /// How many points of a tile the CPU can compute with one vector instruction.
    fn cpu_lanes(&self, profile: &Profile, tile: &[i128]) -> i128 {
        let axis = tile.len() - 1;
        let contiguous = profile
            .streams
            .iter()
            .all(|stream| matches!(stream.strides[axis], 0 | 1) && !stream.masked);
        if contiguous && tile[axis] % CPU_LANES == 0 && self.divides(axis, tile[axis]) {
            CPU_LANES
        } else {
            1
        }
    }

    /// The orders worth weighing, the one in the source first.
    fn orders(&self, profile: &Profile) -> Vec<(Vec<usize>, Option<i128>)> {
        let rank = self.counts.len();
        let ending = |last: &[usize]| {
            (0..rank).filter(|axis| !last.contains(axis)).chain(last.iter().copied()).collect()
        };
        let mut orders = vec![(ending(&[]), None)];
        let contiguous = |axis: &usize| {
            *axis == rank - 1
                || profile.streams.iter().any(|stream| stream.strides[*axis].abs() == 1)
        };
        for fastest in (0..rank).rev().filter(contiguous).filter(|_| self.worker != Worker::Core) {
            for second in (0..rank).rev().filter(|&axis| axis != fastest) {
                orders.extend(
                    [None, Some(32), Some(16), Some(8), Some(4)]
                        .map(|width| (ending(&[second, fastest]), width)),
                );
            }
        }
        orders
    }

    fn load(&self, profile: &Profile, tile: &[i128], accumulators: usize) -> Load {
        let copies = |axes: u32| {
            let sizes = tile.iter().enumerate().filter(|&(axis, _)| axes >> axis.min(31) & 1 == 1);
            sizes.map(|(_, &size)| size as f64).product::<f64>()
        };
        let start_up = 10.0 + 6.0 * tile.len() as f64;
        let mut instructions = start_up
            + profile.arithmetic.iter().map(|(&axes, count)| count * copies(axes)).sum::<f64>();
        let mut loaded = 0.0f64;
        let mut accesses = Vec::new();
        for stream in &profile.streams {
            let (widths, elements) = self.accesses(stream, tile);
            let count: f64 = widths.iter().map(|&(_, count)| count).sum();
            instructions += stream.runs * (1.0 + count * if stream.masked { 3.0 } else { 1.0 });
            loaded += if stream.writes {
                0.0
            } else {
                elements * (stream.element_bytes as f64 / 4.0).max(0.5)
            };
            accesses.push((widths, elements));
        }
        Load {
            instructions,
            registers: 24.0 + accumulators as f64 * copies(u32::MAX) + loaded.min(80.0),
            accesses,
        }
    }

    /// The instructions of each width with which a tile makes a stream's accesses.
    fn accesses(&self, stream: &Stream, tile: &[i128]) -> (Vec<(i64, f64)>, f64) {
        let (mut offsets, mut multiple) = (stream.offsets.clone(), i128::from(stream.multiple));
        offsets.sort_unstable();
        offsets.dedup();
        for (axis, &size) in tile.iter().enumerate() {
            let mut stride = stream.strides[axis];
            if stream.irregular >> axis.min(31) & 1 == 1 {
                if size == 1 && self.has_threads_to_spare() {
                    continue;
                }
                multiple = 1;
            }
            if self.clamps && !self.divides(axis, size) {
                // Each point has an address of its own, and each store a branch of its own.
                multiple = if stream.writes { 1 } else { gcd(multiple, stride.into()) };
                stride *= 1009;
            } else if (size as f64) < self.counts[axis] {
                multiple = gcd(multiple, i128::from(stride) * size);
            }
            offsets = offsets
                .iter()
                .flat_map(|offset| (0..size as i64).map(move |step| offset + step * stride))
                .collect();
            offsets.sort_unstable();
            offsets.dedup();
        }
        let widest = if self.worker == Worker::Core {
            1
        } else {
            gcd(multiple, (VECTOR_BYTES as i64 / stream.element_bytes).into()) as i64
        };
        let mut widths = Vec::<(i64, f64)>::new();
        let mut rest = &offsets[..];
        while let Some(&first) = rest.first() {
            let whole = |&width: &i64| {
                first % width == 0 && rest.get(width as usize - 1) == Some(&(first + width - 1))
            };
            let width =
                std::iter::successors(Some(widest), |width| (*width > 1).then_some(width / 2))
                    .find(whole)
                    .unwrap_or(1);
            match widths.iter_mut().find(|(known, _)| *known == width) {
                Some((_, count)) => *count += 1.0,
                None => widths.push((width, 1.0)),
            }
            rest = &rest[width as usize..];
        }
        (widths, offsets.len() as f64)
    }

    fn tiles_along(&self, axis: usize, tile: &[i128]) -> f64 {
        (self.counts[axis] / tile[axis] as f64).ceil()
    }

    fn planned_time(&self, profile: &Profile, plan: &Plan, load: &Load) -> f64 {
        let mut digits: Vec<_> = plan
            .order
            .iter()
            .rev()
            .map(|&axis| (axis, self.tiles_along(axis, &plan.tile) as i64, 1))
            .collect();
        let mut idle = 1.0;
        if let Some(width) = plan.width.map(|width| width as i64) {
            let (axis, tiles, _) = digits[0];
            let columns = (tiles + width - 1) / width;
            idle = (columns * width) as f64 / tiles as f64;
            digits[0].1 = width;
            digits.insert(2, (axis, columns, width));
        }
        let (mut lines, mut fed) = (0.0, 0.0);
        for (stream, (widths, elements)) in profile.streams.iter().zip(&load.accesses) {
            let address = |mut thread: i64| {
                let mut elements = 0;
                for &(axis, count, scale) in &digits {
                    elements +=
                        thread % count * scale * plan.tile[axis] as i64 * stream.strides[axis];
                    thread /= count;
                }
                elements * stream.element_bytes
            };
            let addresses: Vec<_> = (0..NEIGHBOURS as i64).map(address).collect();
            let warps = (NEIGHBOURS / WARP as usize) as f64;
            let per_warp = |unit| {
                addresses.chunks(WARP as usize).map(|warp| distinct(warp, unit)).sum::<f64>()
                    / warps
            };
            // Loads in a loop mostly hit the cache, which then serves two lines a cycle.
            let touched =
                per_warp(LINE_BYTES) / if stream.runs > 1.0 && !stream.writes { 2.0 } else { 1.0 };
            let cycles = |&(width, count): &(i64, f64)| {
                let bytes = width * stream.element_bytes;
                let turns = match stream.in_shared_memory {
                    true => busiest_bank(&addresses[..WARP as usize], bytes),
                    false => touched,
                };
                count * turns.max(bytes as f64 / 8.0)
            };
            lines += stream.runs * widths.iter().map(cycles).sum::<f64>();
            let bytes = if stream.in_shared_memory {
                0.0
            } else if stream.writes {
                widths.iter().map(|(_, count)| count).sum::<f64>()
                    * per_warp(SECTOR_BYTES)
                    * SECTOR_BYTES as f64
            } else if stream.array_bytes > CACHED_BYTES {
                let each = elements * stream.element_bytes as f64;
                let each = if stream.runs > 1.0 {
                    each
                } else {
                    each.max(
                        SECTOR_BYTES as f64 * distinct(&addresses, SECTOR_BYTES)
                            / distinct(&addresses, 1),
                    )
                };
                each * distinct(&addresses, 1) / warps / overlap(stream, plan)
            } else {
                0.0
            };
            fed += stream.runs * bytes / (REUSE * self.machine.map_or(1.0, |it| it.memory_rate));
        }
        self.time(profile, &plan.tile, load, lines, fed, idle)
    }

    /// Cycles for the whole band, given those that one warp keeps the cache and its feed busy.
    fn time(
        &self,
        profile: &Profile,
        tile: &[i128],
        load: &Load,
        lines: f64,
        fed: f64,
        idle: f64,
    ) -> f64 {
        let workers =
            idle * (0..tile.len()).map(|axis| self.tiles_along(axis, tile)).product::<f64>();
        let points = tile.iter().product::<i128>() as f64;
        let code_size = 1.0 + 0.01 * points.log2() + profile.statements as f64 * points / 200_000.0;
        if self.worker == Worker::Core {
            let lanes = self.cpu_lanes(profile, tile) as f64;
            let dependent = profile.arithmetic.values().sum::<f64>() * 2.0;
            return workers.max(16.0)
                * (load.instructions / lanes / 2.0).max(dependent)
                * code_size;
        }
        let warps = (workers / f64::from(WARP) / self.multiprocessors).ceil();
        let most = if self.worker == Worker::Block {
            f64::from(MAX_THREADS)
        } else {
            self.resident_threads()
        } / f64::from(WARP);
        let resident = (2048.0 / load.registers).floor().min(most);
        let alone =
            2.0 * load.instructions + lines + MEMORY_LATENCY + profile.rounds * CACHE_LATENCY;
        let limits = [
            (warps / self.machine.map_or(4.0, |it| it.lanes / f64::from(WARP))).ceil()
                * load.instructions,
            warps * lines,
            warps * fed,
            alone * (warps / resident).max(1.0),
        ];
        limits.iter().map(|cycles| cycles.powi(3)).sum::<f64>().cbrt() * code_size
    }
}

/// How many pieces of `unit` bytes the addresses fall in.
fn distinct(addresses: &[i64], unit: i64) -> f64 {
    let mut pieces: Vec<_> = addresses.iter().map(|address| address.div_euclid(unit)).collect();
    pieces.sort_unstable();
    pieces.dedup();
    pieces.len() as f64
}

/// How many different pieces of so many `bytes` one bank of shared memory has to serve.
fn busiest_bank(addresses: &[i64], bytes: i64) -> f64 {
    let unit = bytes.max(BANK_BYTES);
    let in_bank = |bank| {
        let is_in = |address: &i64| address.rem_euclid(LINE_BYTES) / unit == bank;
        distinct(&addresses.iter().copied().filter(is_in).collect::<Vec<_>>(), unit)
    };
    (0..LINE_BYTES / unit).map(in_bank).fold(1.0, f64::max)
}

/// About how many neighbouring workers load each element of a stream, as with a sliding window.
fn overlap(stream: &Stream, plan: &Plan) -> f64 {
    let along = |&axis: &usize| {
        let (stride, size) = (stream.strides[axis], plan.tile[axis] as i64);
        let reach = (1..16)
            .take_while(|steps| stream.offsets.contains(&(stream.offsets[0] + steps * stride)))
            .count();
        if stride == 0 { 1.0 } else { (reach as i64 + size) as f64 / size as f64 }
    };
    let patch = if plan.width.is_some() || stream.offsets.len() > 9 { 2 } else { 1 };
    plan.order.iter().rev().take(patch).map(along).product()
}
