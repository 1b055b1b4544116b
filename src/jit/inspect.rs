//! Shows what the compiler makes of a kernel.

use nestrel_codegen::{Choices, Compilation, Specialiser};
use nestrel_dsl::ir::{MAX_COUNT, Program};
use nestrel_dsl::{Assumptions, Layout};

use super::on_compiler_thread;
use crate::kernel::Shared;
use crate::{Device, Error, ErrorKind, Explanation, Kernel, Result, Stage, Target};

impl Kernel {
    /// How a first call with dense arrays would run: each loop's mapping, each transfer and each
    /// check left in.
    ///
    /// `sizes` gives values to the kernel's sizes and `usize` parameters. Nothing is assumed of
    /// those that it leaves out.
    pub fn explain(&self, device: &Device, sizes: &[(&str, usize)]) -> Result<Explanation> {
        let shared = self.shared()?;
        on_compiler_thread(|| Ok(schedule(shared, device.target(), sizes)?.explanation))
    }

    /// The kernel at one stage of the compiler, as text for all but [`Stage::Cubin`]. `sizes` is as
    /// in [`Kernel::explain`].
    pub fn emit(&self, target: &Target, sizes: &[(&str, usize)], stage: Stage) -> Result<Vec<u8>> {
        let shared = self.shared()?;
        on_compiler_thread(|| match (stage, sizes) {
            (Stage::Affine, []) => Compilation::affine(&shared.program, target),
            _ => schedule(shared, target, sizes)?.emit(stage),
        })
    }
}

/// The value that `sizes` gives each of the program's integers, and what code for a call with them assumes.
pub fn assume(
    program: &Program,
    sizes: &[(&str, usize)],
) -> Result<(Vec<Option<i128>>, Assumptions)> {
    let signature = &program.signature;
    let names: Vec<_> = signature.integers().map(|(name, _)| name).collect();
    let mut values = vec![None; names.len()];
    for &(name, value) in sizes {
        let message = match names.iter().position(|&known| known == name) {
            None => format!("there is no size `{name}`; the kernel has [{}]", names.join(", ")),
            Some(at) if values[at].is_some() => format!("the size `{name}` is given twice"),
            Some(at) if at < signature.sizes.len() && value as i128 > MAX_COUNT => {
                format!("no array can have the extent `{name}` = {value}")
            }
            Some(at) => {
                values[at] = Some(value as i128);
                continue;
            }
        };
        return Err(Error::new(ErrorKind::Shape, message).at(&program.sites[0]));
    }

    let specialiser = Specialiser::new(program);
    let integers: Vec<_> = values.iter().map(|value| value.unwrap_or(1)).collect();
    let layouts = vec![Layout::Aligned; signature.arrays().count()];
    let mut assumptions = specialiser.for_call(&integers, &layouts, 0);
    let general = specialiser.general();
    for at in (0..values.len()).filter(|&at| values[at].is_none()) {
        assumptions.ranges[at] = general.ranges[at];
    }
    Ok((values, assumptions))
}

fn schedule(shared: &Shared, target: &Target, sizes: &[(&str, usize)]) -> Result<Compilation> {
    let (sizes, assumptions) = assume(&shared.program, sizes)?;
    let tuned = shared.variants.tuned(target).into_iter().rfind(|(known, _)| *known == assumptions);
    let choices = tuned.map_or_else(|| shared.variants.choices(), |(_, choices)| choices);
    let planned_for = Some(choices.sizes.clone()).filter(|sizes| !sizes.is_empty());
    Compilation::new(
        &shared.program,
        target,
        &assumptions,
        Choices { sizes, planned_for, ..choices },
    )
}
