//! The group `programs`: work from many fields, written as a new user would write it.
//!
//! Each program has a row in its first spelling, one in a second spelling, and one in the first
//! spelling at other sizes. Its peers are in peers/programs, under the same name.

/// Prepares the row's spelling of two that take the same arguments.
macro_rules! either {
    (
        $trial:ident, $output:expr, $first:path | $second:path,
        |$written:pat_param| ($($argument:expr),*)
    ) => {
        if $trial.variant == Some($crate::catalogue::Variant::Respelled) {
            $trial.prepare($output, move |device, $written| $second(device, $($argument),*))
        } else {
            $trial.prepare($output, move |device, $written| $first(device, $($argument),*))
        }
    };
}

mod attention;
mod gradients;
mod irregular;
pub mod kernels;
mod layers;
mod ordinary;
mod products;
mod regular;
mod saved;
pub mod standings;

use crate::catalogue::{Prepare, Variant, Workload};

/// The part whose rows a seed draws.
const LAYERS: &str = "layers";

/// Programs of one kind.
pub struct Part {
    pub name: &'static str,
    programs: &'static [Program],
}

impl Part {
    pub const ALL: &[Self] = &[
        Self { name: "regular", programs: regular::PROGRAMS },
        Self { name: "attention", programs: attention::PROGRAMS },
        Self { name: "irregular", programs: irregular::PROGRAMS },
        Self { name: "products", programs: products::PROGRAMS },
        Self { name: "ordinary", programs: ordinary::PROGRAMS },
        Self { name: "gradients", programs: gradients::PROGRAMS },
        Self { name: "saved", programs: saved::PROGRAMS },
        Self { name: LAYERS, programs: layers::PROGRAMS },
    ];
}

pub struct Program {
    name: &'static str,
    /// The ratio that each of its rows should reach.
    required: f64,
    tolerance: f64,
    prepare: Prepare,
    variants: &'static [Variant],
}

impl Program {
    const fn new(name: &'static str, required: f64, tolerance: f64, prepare: Prepare) -> Self {
        let variants = &[Variant::Respelled, Variant::Reshaped];
        Self { name, required, tolerance, prepare, variants }
    }

    /// The program that a row belongs to.
    pub fn of(row: &str) -> Option<(&'static Part, &'static Self)> {
        let name = row.split_once('/').map_or(row, |(name, _)| name);
        all().find(|(_, program)| program.name == name)
    }
}

fn all() -> impl Iterator<Item = (&'static Part, &'static Program)> {
    Part::ALL.iter().flat_map(|part| part.programs.iter().map(move |program| (part, program)))
}

pub fn workloads(seed: u64) -> impl Iterator<Item = Workload> {
    let listed = all().filter(|(part, _)| part.name != LAYERS).flat_map(
        |(_, &Program { name, tolerance, prepare, variants, .. })| {
            [None].into_iter().chain(variants.iter().copied().map(Some)).map(move |variant| {
                let name =
                    variant.map_or(name, |it| format!("{name}/{it:?}").to_lowercase().leak());
                Workload { name, variant, in_first_group: false, tolerance, prepare }
            })
        },
    );
    listed.chain(layers::workloads(seed))
}
