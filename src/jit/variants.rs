//! The compilations of one kernel.

use std::io::Write;
use std::sync::{Arc, Mutex};

use nestrel_codegen::{Compilation, Specialiser};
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
}

#[derive(Default)]
struct State {
    specialiser: Option<Specialiser>,
    variants: Vec<Variant>,
}

struct Variant {
    /// The simulator's variants keep the bodies of their launches, and have no images.
    simulated: bool,
    target: Target,
    assumptions: Assumptions,
    executable: Executable,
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

    pub fn find(
        &self,
        program: &Program,
        device: &Device,
        integers: &[i128],
        layouts: &[Layout],
    ) -> Result<Arc<Loaded>> {
        let State { specialiser, variants } = &mut *lock(&self.state);
        let specialiser = match specialiser {
            Some(made) => made,
            None => specialiser.insert(on_compiler_thread(|| Ok(Specialiser::new(program)))?),
        };
        let (target, simulated) = (device.target(), glue::is_simulator(device));
        let peers: Vec<_> = (0..variants.len())
            .filter(|&at| variants[at].simulated == simulated && variants[at].target == *target)
            .collect();
        let wanted = |compiled| specialiser.for_call(integers, layouts, compiled);
        let made_for_call = (peers.iter().enumerate())
            .find_map(|(earlier, &at)| (variants[at].assumptions == wanted(earlier)).then_some(at));
        let position = match made_for_call {
            Some(position) => position,
            None => {
                let assumptions = wanted(peers.len());
                let equal = peers.into_iter().find(|&at| variants[at].assumptions == assumptions);
                if equal.is_none() {
                    let (executable, warnings) = compile(program, device, &assumptions)?;
                    self.warn(&warnings);
                    let (target, loaded) = (target.clone(), Vec::new());
                    variants.push(Variant { simulated, target, assumptions, executable, loaded });
                }
                equal.unwrap_or(variants.len() - 1)
            }
        };

        let (Variant { executable, loaded, .. }, id) =
            (&mut variants[position], glue::identity(device));
        if let Some((_, known)) = loaded.iter().find(|(device, _)| *device == id) {
            return Ok(known.clone());
        }
        let new = kernel::load(device, executable)?;
        loaded.push((id, new.clone()));
        Ok(new)
    }
}

fn compile(program: &Program, device: &Device, assumptions: &Assumptions) -> Result<Compiled> {
    let (target, simulated) = (device.target(), glue::is_simulator(device));
    on_compiler_thread(|| {
        let entry = if simulated { None } else { Entry::new(program, target, assumptions) };
        let cached = entry.as_ref().and_then(Entry::read);
        glue::count_variant(device, cached.is_none());
        if let Some(cached) = cached {
            return Ok(cached);
        }
        let mut compilation = Compilation::new(program, target, assumptions)?;
        if !simulated {
            compilation.lower()?;
            glue::strip(&mut compilation.executable);
        }
        let compiled = (compilation.executable, compilation.warnings);
        entry.inspect(|entry| entry.write(&compiled));
        Ok(compiled)
    })
}
