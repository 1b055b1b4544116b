//! The compilations of one kernel.

use std::sync::{Arc, Mutex, OnceLock};

use nestrel_codegen::{Choices, Compilation, Specialiser};
use nestrel_dsl::ir::Program;
use nestrel_dsl::{Assumptions, Executable, Image, Layout};
use nestrel_runtime::glue::{self, Loaded};
use nestrel_runtime::lock;

use super::cache::{Compiled, Entry, Picks};
use super::on_compiler_thread;
use crate::kernel::{self, Shared};
use crate::{Device, ErrorKind, Result, Target};

#[derive(Default)]
pub struct Variants {
    /// Locked while compiling, so that concurrent first calls compile once. A call like an earlier
    /// one never gets here.
    state: Mutex<State>,
    /// What every compilation starts from, where a test has fixed that.
    pub forced: OnceLock<Choices>,
}

#[derive(Default)]
struct State {
    specialiser: Option<Specialiser>,
    variants: Vec<Variant>,
    /// For each integer.
    growth: Vec<Growth>,
}

/// Whether an integer creeps upwards from call to call, as the length of a cache does.
#[derive(Clone, Copy, Default)]
struct Growth {
    last: i128,
    /// How many small steps in a row have led there.
    steps: u32,
    /// The most that it has come to in that way.
    reached: i128,
}

impl Growth {
    const MAX_STEP: i128 = 4;

    fn follow(&mut self, value: i128) {
        match value - self.last {
            0 => return,
            1..=Self::MAX_STEP if self.last > 0 => self.steps += 1,
            _ => self.steps = 0,
        }
        self.last = value;
        if self.steps >= 2 {
            self.reached = self.reached.max(value);
        }
    }

    fn covers(&self, value: i128) -> bool {
        self.reached > 0 && value <= self.reached
    }
}

struct Variant {
    /// The simulator's variants keep the bodies of their launches, and have no images.
    simulated: bool,
    executable: Executable,
    tuned: Option<Picks>,
    /// By the identity of the device.
    loaded: Vec<(u64, Arc<Loaded>)>,
}

impl Variants {
    /// What the compiler is told to start from.
    pub fn choices(&self) -> Choices {
        self.forced.get().cloned().unwrap_or_default()
    }

    /// What the code for such a call assumes.
    pub fn assumptions(
        &self,
        program: &Program,
        device: &Device,
        integers: &[i128],
        layouts: &[Layout],
    ) -> Result<Assumptions> {
        lock(&self.state).assumptions(program, device, integers, layouts)
    }

    pub fn find(
        &self,
        of: &Shared,
        device: &Device,
        integers: &[i128],
        layouts: &[Layout],
    ) -> Result<Arc<Loaded>> {
        let (mut state, program) = (lock(&self.state), &of.program);
        state.growth.resize(integers.len(), Growth::default());
        state.growth.iter_mut().zip(integers).for_each(|(growth, &value)| growth.follow(value));
        let assumptions = state.assumptions(program, device, integers, layouts)?;
        let position = match state.position(device, &assumptions) {
            Some(position) => position,
            None => {
                let compiled = self.compile(program, device, integers, &assumptions, None)?;
                if self.forced.get().is_none() {
                    of.warn(&compiled.warnings);
                }
                state.keep(device, compiled)
            }
        };
        let variant = &mut state.variants[position];
        match variant.load(device) {
            Err(error)
                if error.kind() == ErrorKind::Compile
                    && variant.executable.images.iter().any(Image::needs_hopper) =>
            {
                tracing::warn!("compiling without Hopper's own instructions: {error}");
                let portable = Some(Choices::portable());
                let position = state
                    .keep(device, self.compile(program, device, integers, &assumptions, portable)?);
                state.variants[position].load(device)
            }
            outcome => outcome,
        }
    }

    /// Puts a tuned compilation in the place of the default one, here and in the cache.
    pub fn replace(&self, of: &Shared, device: &Device, compiled: Compiled) -> Result<()> {
        on_compiler_thread(|| {
            let entry = self.entry(&of.program, device, &compiled.executable.assumptions);
            entry.inspect(|entry| entry.write(&compiled));
            Ok(())
        })?;
        of.warn(&compiled.warnings);
        lock(&self.state).keep(device, compiled);
        Ok(())
    }

    /// The assumptions and the picks of what has been tuned on processors like `target`.
    pub fn tuned(&self, target: &Target) -> Vec<(Assumptions, Choices)> {
        let (state, arch) = (lock(&self.state), |target: &Target| target.gpu().map(|gpu| gpu.arch));
        let tuned = |Variant { executable, tuned, .. }: &Variant| {
            let (picks, sizes) =
                tuned.as_ref().filter(|_| arch(&executable.target) == arch(target))?;
            Some((
                executable.assumptions.clone(),
                Choices { sizes: sizes.clone(), ..Choices::starting(picks) },
            ))
        };
        state.variants.iter().filter_map(tuned).collect()
    }

    /// What tuning has found for such calls before, in this process or in another.
    pub fn earlier_winner(
        &self,
        program: &Program,
        device: &Device,
        assumptions: &Assumptions,
    ) -> Result<Option<Picks>> {
        let state = lock(&self.state);
        let here =
            state.position(device, assumptions).and_then(|at| state.variants[at].tuned.clone());
        let cached = || self.entry(program, device, assumptions)?.read()?.tuned;
        on_compiler_thread(|| Ok(here.or_else(cached)))
    }

    fn entry(
        &self,
        program: &Program,
        device: &Device,
        assumptions: &Assumptions,
    ) -> Option<Entry> {
        let is_cached = !glue::is_simulator(device) && self.forced.get().is_none();
        is_cached.then(|| Entry::new(program, device.target(), assumptions))?
    }

    /// What the cache has, unless the compiler is to start from `other` choices than the usual.
    fn compile(
        &self,
        program: &Program,
        device: &Device,
        integers: &[i128],
        assumptions: &Assumptions,
        other: Option<Choices>,
    ) -> Result<Compiled> {
        on_compiler_thread(|| {
            let entry = self.entry(program, device, assumptions);
            let cached = entry.as_ref().filter(|_| other.is_none()).and_then(Entry::read);
            glue::count_variant(device, cached.is_none());
            if let Some(cached) = cached {
                return Ok(cached);
            }
            let sizes = integers.iter().copied().map(Some).collect();
            let choices = Choices { sizes, ..other.unwrap_or_else(|| self.choices()) };
            let compiled =
                finish(Compilation::new(program, device.target(), assumptions, choices)?, device)?;
            entry.inspect(|entry| entry.write(&compiled));
            Ok(compiled)
        })
    }
}

impl Variant {
    fn load(&mut self, device: &Device) -> Result<Arc<Loaded>> {
        let id = glue::identity(device);
        if let Some((_, known)) = self.loaded.iter().find(|(device, _)| *device == id) {
            return Ok(known.clone());
        }
        let new = kernel::load(device, &self.executable)?;
        self.loaded.push((id, new.clone()));
        Ok(new)
    }

    fn suits(&self, device: &Device) -> bool {
        self.simulated == glue::is_simulator(device) && self.executable.target == *device.target()
    }
}

impl State {
    fn assumptions(
        &mut self,
        program: &Program,
        device: &Device,
        integers: &[i128],
        layouts: &[Layout],
    ) -> Result<Assumptions> {
        let specialiser = match &mut self.specialiser {
            Some(made) => made,
            none => none.insert(on_compiler_thread(|| Ok(Specialiser::new(program)))?),
        };
        let peers = self.variants.iter().filter(|variant| variant.suits(device));
        let peers: Vec<_> = peers.map(|peer| &peer.executable.assumptions).collect();
        let grows: Vec<_> = (0..integers.len())
            .map(|at| self.growth.get(at).is_some_and(|it| it.covers(integers[at])))
            .collect();
        let wanted = |earlier: usize, grows: &[bool]| {
            specialiser.for_next_call(integers, layouts, &peers[..earlier], grows)
        };
        let ways = [&vec![false; grows.len()], &grows];
        let known = ways
            .iter()
            .find_map(|grows| (0..peers.len()).find(|&at| *peers[at] == wanted(at, grows)));
        Ok(known.map_or_else(|| wanted(peers.len(), &grows), |at| peers[at].clone()))
    }

    fn position(&self, device: &Device, assumptions: &Assumptions) -> Option<usize> {
        let serves = |variant: &Variant| {
            variant.suits(device) && variant.executable.assumptions == *assumptions
        };
        self.variants.iter().position(serves)
    }

    fn keep(&mut self, device: &Device, Compiled { executable, tuned, .. }: Compiled) -> usize {
        let position =
            self.position(device, &executable.assumptions).unwrap_or(self.variants.len());
        let variant = Variant {
            simulated: glue::is_simulator(device),
            executable,
            tuned,
            loaded: Vec::new(),
        };
        match self.variants.get_mut(position) {
            Some(old) => *old = variant,
            None => self.variants.push(variant),
        }
        position
    }
}

/// Makes a compilation into what `device` loads.
pub fn finish(mut compilation: Compilation, device: &Device) -> Result<Compiled> {
    if !glue::is_simulator(device) {
        compilation.lower()?;
        glue::strip(&mut compilation.executable);
    }
    Ok(Compiled { executable: compilation.executable, warnings: compilation.warnings, tuned: None })
}
