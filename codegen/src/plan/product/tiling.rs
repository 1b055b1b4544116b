//! The ways to tile a product that a card has room for.

use std::fmt;

use nestrel_dsl::ir::*;

use super::factor::{DEPTH, OUTER, Route, Way};
use crate::machine::{Machine, SECTOR_BYTES, WARP};

/// The threads that multiply together on Hopper, and the rows that they take at once.
pub const GROUP: i128 = 4 * WARP as i128;
pub const SLAB: i128 = 64;
/// The bytes of one line of 16 rows, in which a warp collects results.
const SLOT_BYTES: i128 = 2048;
const MAX_STAGES: i128 = 16;

/// What multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Each thread, with ordinary instructions.
    Thread,
    /// Each warp, on the tensor cores (`mma.sync`).
    Warp,
    /// Each group of four warps, on Hopper's (`wgmma`), in blocks that stay for many tiles. Other warps fetch.
    Group,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Plan {
    pub unit: Unit,
    /// The rows and the columns of a tile, and the depth of one step.
    pub tile: [i128; 3],
    /// The warps that multiply one tile, down and across.
    pub warps: [i128; 2],
    /// With two, they take tiles in turn, so that one's epilogue runs while the other multiplies.
    pub teams: i128,
    /// The groups that fill the stages on Hopper, each with every so many steps.
    pub feeders: i128,
    /// The side whose factor two blocks with neighbouring tiles fetch together.
    pub pair: Option<usize>,
    /// The steps for which shared memory has room.
    pub stages: i128,
    /// The lines that each warp has there for its results, or 0.
    pub slots: i128,
    /// The blocks on one multiprocessor.
    pub resident: i128,
    /// The tiles among which the depth is shared.
    pub parts: i128,
    /// Unless this is 0, each call takes as many parts as fill the card so many times.
    pub waves: i128,
    pub routes: [Route; 2],
    /// The type of the left factor, and the number of right ones.
    pub ty: Type,
    pub rights: i128,
    /// The multiplications that a multiprocessor of an H100 does in a cycle, at most.
    pub rate: f64,
}

/// Tile, with the depth in bytes; warps; stages; resident blocks; and the rate.
type Shape = ([i128; 3], [i128; 2], i128, i128, f64);

/// The rates are for halves.
const NARROW: &[Shape] = &[
    ([128, 256, 128], [2, 4], 3, 1, 980.0),
    ([256, 128, 128], [4, 2], 3, 1, 970.0),
    ([128, 128, 128], [2, 2], 3, 2, 945.0),
    ([128, 128, 128], [4, 2], 3, 1, 770.0),
    ([64, 128, 128], [2, 2], 3, 3, 790.0),
    ([128, 64, 128], [2, 2], 3, 3, 740.0),
    ([64, 64, 128], [2, 2], 4, 3, 630.0),
    ([32, 64, 128], [1, 4], 6, 3, 460.0),
    ([16, 64, 128], [1, 4], 6, 3, 310.0),
];

const TF32: &[Shape] =
    &[([128, 128, 64], [2, 2], 4, 2, 600.0), ([64, 64, 128], [2, 2], 3, 3, 400.0)];

const DOUBLES: &[Shape] = &[
    ([128, 128, 128], [2, 4], 4, 1, 105.0),
    ([128, 64, 128], [2, 2], 3, 2, 104.0),
    ([64, 64, 128], [2, 2], 3, 3, 95.0),
    ([32, 32, 128], [2, 2], 4, 4, 55.0),
];

const WORDS_BY_THREADS: &[Shape] = &[
    ([64, 128, 64], [2, 2], 3, 3, 114.0),
    ([128, 256, 64], [4, 2], 3, 1, 106.0),
    ([256, 128, 64], [4, 2], 3, 1, 104.0),
    ([128, 128, 64], [4, 1], 3, 2, 103.0),
    ([128, 128, 64], [4, 2], 3, 2, 103.0),
    ([64, 96, 64], [4, 1], 3, 3, 102.0),
    ([128, 96, 64], [8, 1], 4, 1, 96.0),
    ([64, 64, 64], [4, 1], 4, 4, 94.0),
    ([32, 64, 64], [2, 2], 4, 4, 78.0),
];

const LONG_WORDS_BY_THREADS: &[Shape] =
    &[([64, 128, 128], [2, 2], 3, 2, 50.0), ([32, 64, 128], [2, 2], 3, 4, 35.0)];

/// The most lines in the depth of a step.
pub const MAX_SLICES: i128 = 4;

/// Rows, warps, teams and feeders. The width is free. Several feeders hide each other's loads where they
/// compute a factor.
const GROUPS: &[[i128; 4]] = &[
    [128, 8, 1, 1],
    [256, 8, 1, 1],
    [192, 12, 1, 1],
    [64, 4, 1, 1],
    [128, 4, 2, 1],
    [64, 4, 2, 1],
    [128, 8, 1, 2],
    [64, 4, 1, 2],
    [64, 4, 1, 3],
    [64, 4, 1, 4],
    [64, 4, 1, 5],
];

/// What the plans of one product have in common.
pub struct Brief<'a> {
    pub machine: &'a Machine,
    pub ty: Type,
    pub rights: i128,
    /// Whether results can leave through shared memory.
    pub has_outlet: bool,
}

impl Brief<'_> {
    pub fn plans(&self, unit: Unit, routes: [Route; 2]) -> Vec<Plan> {
        let (ty, rights, bytes) = (self.ty, self.rights, self.ty.bytes() as i128);
        let plan = |([rows, columns, depth], warps, stages, resident, rate): Shape| {
            let (tile, rate) =
                ([rows, columns, depth / bytes], if bytes == 1 { 2.0 * rate } else { rate });
            Plan {
                unit,
                tile,
                warps,
                teams: 1,
                feeders: 1,
                pair: None,
                stages,
                slots: 0,
                resident,
                parts: 1,
                waves: 0,
                routes,
                ty,
                rights,
                rate,
            }
        };
        let shapes = match (unit, bytes) {
            (Unit::Group, _) => {
                return self.for_groups(plan((
                    [0; 3],
                    [0; 2],
                    0,
                    1,
                    if bytes == 4 { 1024.0 } else { 2048.0 },
                )));
            }
            _ if rights > 1 => &[],
            (Unit::Thread, 4) => WORDS_BY_THREADS,
            (Unit::Thread, _) => LONG_WORDS_BY_THREADS,
            (Unit::Warp, 4) => TF32,
            (Unit::Warp, 8) => DOUBLES,
            (Unit::Warp, _) => NARROW,
        };
        shapes.iter().filter_map(|&shape| self.fitted(plan(shape))).filter(Plan::can_copy).collect()
    }

    /// A card with less shared memory gets fewer stages, and fewer blocks at once.
    fn fitted(&self, mut plan: Plan) -> Option<Plan> {
        let room = i128::from(self.machine.gpu.shared_bytes_per_block);
        plan.stages = plan.stages.min(room / plan.stage_bytes());
        let bytes = (plan.stages * plan.stage_bytes()) as f64;
        plan.resident =
            plan.resident
                .min(self.machine.resident_blocks(plan.threads() as f64, 1.0, bytes) as i128);
        (plan.stages >= 2).then_some(plan)
    }

    fn for_groups(&self, base: Plan) -> Vec<Plan> {
        let (routes, mut plans) = (base.routes, Vec::new());
        let (computes, is_turned) =
            (base.computes(), routes.iter().any(|route| route.lies == OUTER));
        for &[rows, warps, teams, feeders] in
            GROUPS.iter().filter(|shape| shape[3] == 1 || computes)
        {
            let slices: &[i128] =
                if is_turned || rows > SLAB && !computes { &[1] } else { &[1, 2, MAX_SLICES] };
            // Blocks whose threads fetch would hold each other up.
            let pairs = (0..2).filter(|_| base.copiers() == 0).map(Some);
            for (pair, slices) in
                pairs.chain([None]).flat_map(|pair| slices.iter().map(move |it| (pair, it)))
            {
                // The engine takes twice as long over a line that does not start where one of the cache does.
                let step = if routes[1].lies == OUTER { LINE } else { 16 };
                let shapes = (step..=256 / self.rights).step_by(step as usize).map(|columns| {
                    let tile = [rows, columns, slices * line(self.ty)];
                    Plan { tile, warps: [warps, 1], teams, feeders, pair, ..base }
                });
                plans.extend(shapes.filter_map(|plan| self.staged(plan)));
            }
        }
        plans
    }

    /// Gives a plan for groups all the shared memory that it can have.
    fn staged(&self, plan: Plan) -> Option<Plan> {
        // The signals need some.
        let room = i128::from(self.machine.gpu.shared_bytes_per_block) - 1024;
        let with = |slots: i128| {
            let stages = (room - slots * SLOT_BYTES * plan.consumers()) / plan.stage_bytes();
            Plan { slots, stages: stages.min(MAX_STAGES), ..plan }
        };
        let plan = match [1, 2].map(with) {
            _ if !self.has_outlet => Some(with(0)).filter(|_| self.rights == 1)?,
            [one, two] if two.stages < one.stages.min(5) => one,
            [_, two] => two,
        };
        let least = (plan.feeders + 1).max(3);
        let has_registers = plan.registers()[0] >= plan.held() + (plan.held() / 2 + 24).min(48)
            // `ptxas` holds each instruction to the registers that a thread starts with.
            && plan.registers()[2] >= plan.tile[1] * plan.rights / 2 + 32;
        // What a feeder computes, it holds until its stage is free.
        let computed = (0..2)
            .filter(|&side| plan.routes[side].way == Way::Registers)
            .map(|side| plan.stage_length(side));
        let has_registers = has_registers
            && 48 + computed.sum::<i128>() / GROUP * 3 / 4 <= plan.registers()[1].max(48);
        (plan.stages >= least && has_registers && plan.can_copy()).then_some(plan)
    }
}

impl Plan {
    /// The warps that multiply.
    pub fn consumers(&self) -> i128 {
        self.warps[0] * self.warps[1] * self.teams
    }

    pub fn threads(&self) -> i128 {
        self.consumers() * i128::from(WARP)
    }

    pub fn computes(&self) -> bool {
        self.routes.iter().any(|route| route.way == Way::Registers)
    }

    /// The threads that copy or compute the factors which the copy engine does not fetch.
    pub fn copiers(&self) -> i128 {
        match self.unit {
            Unit::Group if self.routes.iter().all(|route| route.way == Way::Boxes) => 0,
            Unit::Group => GROUP,
            _ => self.threads(),
        }
    }

    /// The sums that a thread holds. Those of 8-bit floats are gathered apart in each step.
    pub fn held(&self) -> i128 {
        let slabs = self.tile[0] / 16 / self.warps[0] + i128::from(self.ty.is_eighth());
        slabs * self.tile[1] * self.rights / 2
    }

    /// The registers of a thread of a group that multiplies and of the one that fetches, and of each at its start.
    pub fn registers(&self) -> [i128; 3] {
        let groups = self.consumers() / 4;
        let (all, fetching) = (groups + self.feeders, if self.copiers() > 0 { 80 } else { 24 });
        let even = (512 / all).min(248) / 8 * 8;
        let most = ((even * all - fetching * self.feeders) / groups).min(if self.held() > 176 {
            240
        } else {
            232
        }) / 8
            * 8;
        let most = if self.computes() { most.min((self.held() + 63) / 8 * 8) } else { most };
        match self.held() + 64 > even && most > even {
            true => [most, (even * all - most * groups) / self.feeders / 8 * 8, even],
            false => [even; 3],
        }
    }

    /// The rows or the columns of the tiles of a pair, or else of one tile.
    pub fn span(&self, side: usize) -> i128 {
        self.tile[side] * if self.pair == Some(1 - side) { 2 } else { 1 }
    }

    pub fn is_swizzled(&self) -> bool {
        self.unit == Unit::Group || self.ty.bytes() < 4
    }

    /// The extents of one stage of a factor.
    pub fn extents(&self, side: usize) -> [i128; 2] {
        let whole = if self.is_swizzled() && self.routes[side].lies == OUTER { LINE } else { 1 };
        [(self.tile[side] + whole - 1) / whole * whole, self.tile[2]]
    }

    /// The elements of one stage of all the factors of a side.
    pub fn stage_length(&self, side: usize) -> i128 {
        let (extents, lies) = (self.extents(side), self.routes[side].lies);
        let padding = match self.ty {
            _ if self.is_swizzled() => 0,
            Type::F32 if self.unit == Unit::Warp && lies == OUTER => 8,
            _ => 4,
        };
        (extents[lies] + padding) * extents[1 - lies] * [1, self.rights][side]
    }

    pub fn stage_bytes(&self) -> i128 {
        (self.stage_length(0) + self.stage_length(1)) * self.ty.bytes() as i128
    }

    /// How many copiers stand along a line of a factor. They have to cover a stage evenly.
    pub fn across(&self, side: usize) -> Option<i128> {
        let (Route { along, run, .. }, threads) = (self.routes[side], self.copiers());
        let [length, lines] = [along, 1 - along].map(|it| self.extents(side)[it]);
        let best = match run {
            1 if along == DEPTH => i128::from(SECTOR_BYTES) / self.ty.bytes() as i128,
            2.. if self.is_swizzled() => line(self.ty) / run,
            _ => threads,
        };
        let covers =
            |across: &i128| length % (across * run) == 0 && lines % (threads / across) == 0;
        (0..=threads.ilog2())
            .map(|it| 1i128 << it)
            .filter(covers)
            .min_by_key(|it| it.ilog2().abs_diff(best.ilog2()))
    }

    fn can_copy(&self) -> bool {
        let is_whole =
            |side: usize| self.unit == Unit::Group || self.extents(side)[OUTER] == self.tile[side];
        (0..2).all(|side| {
            is_whole(side) && (self.routes[side].way == Way::Boxes || self.across(side).is_some())
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.unit {
            Unit::Thread => "in registers",
            Unit::Warp => "on the tensor cores by warps",
            Unit::Group if self.copiers() > 0 => "on the tensor cores by groups of warps",
            Unit::Group => "on the tensor cores, fed by the copy engine",
        };
        let ([rows, columns, depth], threads) = (self.tile, self.threads() / self.teams);
        write!(f, "a matrix product {how}: tiles of {rows} by {columns} for {threads} threads, ")?;
        write!(f, "{} stages of {depth}", self.stages)?;
        let mut add =
            |holds: bool, text: String| if holds { write!(f, ", {text}") } else { Ok(()) };
        add(self.rights > 1, format!("{} products at once", self.rights))?;
        add(self.feeders > 1, format!("{} groups that fetch", self.feeders))?;
        add(self.teams > 1, "two teams that take turns".into())?;
        for (side, (name, route)) in ["left", "right"].into_iter().zip(self.routes).enumerate() {
            add(self.pair == Some(side), format!("pairs of blocks that share the {name} factor"))?;
            add(route.packs, format!("the {name} factor packed first"))?;
            add(route.way == Way::Registers, format!("the {name} factor computed on its way"))?;
            add(route.lies != route.along, format!("the {name} factor turned on its way"))?;
        }
        add(self.waves > 0, "with the sum in as many parts as suit the call".into())?;
        add(self.waves == 0 && self.parts > 1, format!("with the sum in {} parts", self.parts))
    }
}
