//! The compilations of one kernel.

use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

use nestrel_codegen::{Choices, Compilation, Specialiser};
use nestrel_dsl::ir::Program;
use nestrel_dsl::{Assumptions, Executable, Layout};
use nestrel_runtime::glue::{self, Loaded};
use nestrel_runtime::lock;

use super::cache::{Compiled, Entry};
use super::on_compiler_thread;
use crate::{Device, Result, Target, kernel};

#[derive(Default)]
pub struct Variants {
    /// Locked while compiling, so that concurrent first calls compile once. A call like an earlier
    /// one never gets here.
    state: Mutex<State>,
    warned: Mutex<Vec<String>>,
    /// The first choices of every compilation, where a test has fixed them.
    pub picks: OnceLock<Vec<usize>>,
}

#[derive(Default)]
struct State {
    specialiser: Option<Specialiser>,
    variants: Vec<Variant>,
}

struct Variant {
    /// The simulator's variants keep the bodies of their launches, and have no images.
    simulated: bool,
    executable: Executable,
    /// The picks that tuning found, if it has been tuned.
    tuned: Option<Vec<usize>>,
    /// By the identity of the device.
    loaded: Vec<(u64, Arc<Loaded>)>,
}

impl Variants {
    /// Prints each warning that the kernel has not given before.
    pub fn warn(&self, warnings: &[String]) {
        let mut warned = lock(&self.warned);
        for warning in warnings {
            if !warned.contains(warning) {
                // A closed stderr is no reason to fail a call.
                let _ = writeln!(
                    std::io::stderr(),
                    "warning: {}",
                    warning.trim_start_matches("warning: ")
                );
                warned.push(warning.clone());
            }
        }
    }

    /// What the compiler is told to start from.
    pub fn choices(&self) -> Choices {
        Choices::starting(self.picks.get().map_or(&[], Vec::as_slice))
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
        program: &Program,
        device: &Device,
        integers: &[i128],
        layouts: &[Layout],
    ) -> Result<Arc<Loaded>> {
        let mut state = lock(&self.state);
        let assumptions = state.assumptions(program, device, integers, layouts)?;
        let position = match state.position(device, &assumptions) {
            Some(position) => position,
            None => {
                let compiled = self.compile(program, device, &assumptions)?;
                self.warn(&compiled.warnings);
                state.keep(device, compiled)
            }
        };
        let (Variant { executable, loaded, .. }, id) =
            (&mut state.variants[position], glue::identity(device));
        if let Some((_, known)) = loaded.iter().find(|(device, _)| *device == id) {
            return Ok(known.clone());
        }
        let new = kernel::load(device, executable)?;
        loaded.push((id, new.clone()));
        Ok(new)
    }

    /// Puts a tuned compilation in the place of the default one, here and in the cache.
    pub fn replace(&self, program: &Program, device: &Device, compiled: Compiled) -> Result<()> {
        on_compiler_thread(|| {
            let entry = self.entry(program, device, &compiled.executable.assumptions);
            entry.inspect(|entry| entry.write(&compiled));
            Ok(())
        })?;
        self.warn(&compiled.warnings);
        lock(&self.state).keep(device, compiled);
        Ok(())
    }

    /// The assumptions and the picks of what has been tuned on processors like `target`.
    pub fn tuned(&self, target: &Target) -> Vec<(Assumptions, Choices)> {
        let (state, arch) = (lock(&self.state), |target: &Target| target.gpu().map(|gpu| gpu.arch));
        let tuned = |Variant { executable, tuned, .. }: &Variant| {
            let picks = tuned.as_ref().filter(|_| arch(&executable.target) == arch(target))?;
            Some((executable.assumptions.clone(), Choices::starting(picks)))
        };
        state.variants.iter().filter_map(tuned).collect()
    }

    /// What tuning has found for such calls before, in this process or in another.
    pub fn earlier_winner(
        &self,
        program: &Program,
        device: &Device,
        assumptions: &Assumptions,
    ) -> Result<Option<Vec<usize>>> {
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
        let is_cached = !glue::is_simulator(device) && self.picks.get().is_none();
        is_cached.then(|| Entry::new(program, device.target(), assumptions))?
    }

    fn compile(
        &self,
        program: &Program,
        device: &Device,
        assumptions: &Assumptions,
    ) -> Result<Compiled> {
        on_compiler_thread(|| {
            let entry = self.entry(program, device, assumptions);
            let cached = entry.as_ref().and_then(Entry::read);
            glue::count_variant(device, cached.is_none());
            if let Some(cached) = cached {
                return Ok(cached);
            }
            let compiled = finish(
                Compilation::new(program, device.target(), assumptions, self.choices())?,
                device,
            )?;
            entry.inspect(|entry| entry.write(&compiled));
            Ok(compiled)
        })
    }
}

impl Variant {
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
        let mut peers = self.variants.iter().filter(|variant| variant.suits(device));
        let mut earlier = 0;
        loop {
            let wanted = specialiser.for_call(integers, layouts, earlier);
            if peers.next().is_none_or(|peer| peer.executable.assumptions == wanted) {
                return Ok(wanted);
            }
            earlier += 1;
        }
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
