//! Finds pairs of accesses that nothing orders.
//!
//! The simulator runs a block in *phases* that end at its barriers, and for one warp where that meets
//! or gets a signal. Two accesses are ordered if one thread makes both, if a barrier lies between
//! them, or if the second's warp has learnt of the first's phase.

#![forbid(unsafe_code)]

use nestrel_dsl::ir::SiteId;

use super::WARP;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    Atomic,
}

impl Use {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Atomic => "atomically updates",
        }
    }
}

/// The last phase of each warp that is known to be over.
pub type Knowledge = [u32; 32];

/// Who is running.
#[derive(Clone, Default)]
pub struct Clock {
    pub block: u64,
    pub thread: u32,
    /// The phase that began at the block's last barrier. They count from 1 over the whole launch.
    pub since: u32,
    /// The phase of each warp and what it knows, once any has gone on to a phase of its own.
    pub warps: Vec<(u32, Knowledge)>,
}

impl Clock {
    #[inline]
    fn warp(&self) -> Option<&(u32, Knowledge)> {
        self.warps.get(self.thread as usize / WARP)
    }

    #[inline]
    fn phase(&self) -> u32 {
        self.warp().map_or(self.since, |warp| warp.0)
    }

    /// Adds all that the running warp has done or learnt to `knowledge`.
    pub fn tell(&self, knowledge: &mut Knowledge) {
        merge(knowledge, self.warp().map_or(&[0; 32], |warp| &warp.1));
        knowledge[self.thread as usize / WARP] = self.phase();
    }

    /// Moves the running warp on to the `next` phase, in which it also has this `knowledge`.
    pub fn learn(&mut self, knowledge: &Knowledge, next: u32) {
        self.warps.resize(knowledge.len(), (self.since, [0; 32]));
        let warp = &mut self.warps[self.thread as usize / WARP];
        merge(&mut warp.1, knowledge);
        warp.0 = next;
    }
}

fn merge(into: &mut Knowledge, from: &Knowledge) {
    into.iter_mut().zip(from).for_each(|(own, &other)| *own = other.max(*own));
}

/// An earlier access with which the present one races.
pub struct Rival {
    pub what: Use,
    pub site: SiteId,
    /// The thread, unless it is of another block.
    pub thread: Option<u32>,
}

/// An access: 32 bits of phase, 10 of thread and 22 of site. Zero is none.
type Stamp = u64;
/// Stamps take several times the room of the elements, so they are made only where needed.
type Page = [[Stamp; 2]; PAGE_LEN];
const PAGE_LEN: usize = 256;
const SITE_BITS: u32 = 22;
const SITE_MASK: u32 = (1 << SITE_BITS) - 1;

fn phase(stamp: Stamp) -> u32 {
    (stamp >> 32) as u32
}

fn thread(stamp: Stamp) -> u32 {
    stamp as u32 >> SITE_BITS
}

/// The accesses of one launch to each element of one array.
pub struct History {
    len: usize,
    /// Whether all blocks see the same memory.
    global: bool,
    /// For each [`Use`], empty until there is one. Two accesses to an element are enough, if they
    /// are by different threads: no third access is ordered with both but not with all.
    stamps: [Vec<Option<Box<Page>>>; 3],
}

impl History {
    pub fn new(len: usize, global: bool) -> Self {
        Self { len, global, stamps: Default::default() }
    }

    pub fn clear(&mut self) {
        self.stamps = Default::default();
    }

    /// Notes an access, and returns one with which it races. `owners` has the block of each phase.
    #[inline]
    pub fn note(
        &mut self,
        what: Use,
        at: usize,
        site: SiteId,
        now: &Clock,
        owners: &[u32],
    ) -> Option<Rival> {
        let global = self.global;
        let of_other_block = |stamp: Stamp| {
            global && stamp != 0 && owners[phase(stamp) as usize] != now.block as u32
        };
        let of_other_thread = |stamp: Stamp| {
            phase(stamp) >= now.since
                && thread(stamp) != now.thread
                && owners[phase(stamp) as usize] == now.block as u32
                && now.warp().is_none_or(|it| phase(stamp) > it.1[thread(stamp) as usize / WARP])
        };
        for earlier in [Use::Write, Use::Read, Use::Atomic] {
            if (earlier != what || what == Use::Write)
                && let Some(Some(page)) = self.stamps[earlier as usize].get(at / PAGE_LEN)
                && let Some(&stamp) =
                    page[at % PAGE_LEN].iter().find(|&&s| of_other_block(s) || of_other_thread(s))
            {
                let site = SiteId(stamp as u32 & SITE_MASK);
                let thread = of_other_thread(stamp).then(|| thread(stamp));
                return Some(Rival { what: earlier, site, thread });
            }
        }
        let stamps = &mut self.stamps[what as usize];
        if stamps.is_empty() {
            *stamps = vec![None; self.len.div_ceil(PAGE_LEN)];
        }
        let pair = &mut stamps[at / PAGE_LEN].get_or_insert_with(|| Box::new([[0; 2]; PAGE_LEN]))
            [at % PAGE_LEN];
        if !of_other_block(pair[0]) {
            let low = now.thread << SITE_BITS | site.0.min(SITE_MASK);
            pair[usize::from(of_other_thread(pair[0]))] =
                u64::from(now.phase()) << 32 | u64::from(low);
        }
        None
    }
}
