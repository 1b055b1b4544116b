//! The net: mutants of real kernels and random programs, of every element type, must give on a
//! device what they give in order, as far as the documented reordering of floats lets one tell.
//!
//! Each seed makes one case. `NESTREL_SEEDS=FIRST..END` runs others than the usual ones, and
//! `NESTREL_CORPUS` names a folder of more kernels to mutate, which a run of the suite fills.

mod arguments;
pub mod corpus;
mod gradients;
mod mutate;
mod retype;

use std::ops::Range;
use std::time::Instant;

use nestrel::prelude::*;
use nestrel_codegen::Choices;
use nestrel_dsl::ir::{Level, Program, StmtKind, walk};
use nestrel_dsl::reference::{self, Elements, Outputs, Stop};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use self::corpus::Specimen;

/// About the most statements that a case runs in order: one of these.
const STEPS: [u64; 4] = [20_000, 50_000, 100_000, 300_000];
/// How often other sizes are tried for one program.
const TRIES: usize = 4;

/// A program with arguments on which running in order gives a verdict.
struct Case {
    program: Program,
    /// How it came about.
    story: String,
    arguments: Vec<Elements>,
    expected: Result<Outputs, nestrel::Error>,
    choices: Choices,
    simulated: Target,
}

/// Whether data sets the count of some loop, which after a fault may be very great.
fn may_run_on(program: &Program) -> bool {
    let (mut known, mut found) = (Vec::from_iter(program.signature.vars()), false);
    walk(&program.body, &mut |stmt| {
        if let StmtKind::For(each) = &stmt.kind {
            found |= each.count.any_var(&|var| !known.contains(&var));
            known.push(each.var);
        }
    });
    found
}

impl Case {
    fn of(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        std::iter::repeat_with(|| Self::draw(&mut random)).flatten().next().expect("it is endless")
    }

    fn draw(random: &mut SmallRng) -> Option<Self> {
        let is_random = random.random_ratio(1, 4);
        let Specimen { mut program, mut integers } = match is_random {
            true => corpus::random_program(random.random()),
            false => corpus::all().choose(random)?.choose(random)?.clone(),
        };
        let mut story = format!("`{}`", program.signature.name);
        mutate::drop_attributes(&mut program);
        if is_random || random.random_ratio(1, 3) {
            story += &retype::computation(&mut program, random);
        }
        for _ in 0..[0, 1, 1, 1, 2, 2, 3][random.random_range(usize::from(!is_random)..7)] {
            story += &format!(", {}", mutate::once(&mut program, random)?);
        }
        if random.random_ratio(1, if is_random { 2 } else { 4 }) {
            story += &retype::storage(&mut program, random);
        }
        program.verify(Level::InOrder).ok()?;

        if integers.is_empty() || !is_random && random.random() {
            integers = arguments::integers(&program, random);
        }
        let is_wanted = story.contains(mutate::ASSERTION) || random.random_ratio(1, 8);
        let tolerates_faults = is_wanted && !may_run_on(&program);
        let steps = *STEPS.choose(random)?;
        for _ in 0..TRIES {
            if !is_random {
                arguments::shrink(&program, &mut integers, steps as f64)?;
            }
            let arguments = arguments::draw(&program, &integers, random);
            let outcome = arguments.as_ref().map(|it| reference::run(&program, it, 2 * steps));
            let expected = match outcome.unwrap_or(Err(Stop::TooLarge)) {
                Ok(outputs) if !outputs.may_fault => Ok(outputs),
                Err(Stop::Fault(error)) if tolerates_faults => Err(error),
                _ if is_random => return None,
                Err(Stop::TooLarge) => {
                    *integers.iter_mut().max()? /= 4;
                    continue;
                }
                _ => {
                    integers = arguments::integers(&program, random);
                    continue;
                }
            };
            // Exaggerated sizes bring the schedules for large work within reach of small arrays.
            let picks =
                (0..[0, 0, 8][random.random_range(0..3)]).map(|_| random.random_range(0..4));
            let mut choices = Choices::starting(&picks.collect::<Vec<_>>());
            choices.exaggeration = *[0, 3, 5, 7, 10].choose(random)?;
            let simulated =
                [Target::sm_75, Target::sm_86, Target::sm_90, Target::sm_90].choose(random)?();
            story += &format!(" at {integers:?}, {choices:?}");
            return Some(Self {
                program,
                story,
                arguments: arguments?,
                expected,
                choices,
                simulated,
            });
        }
        None
    }

    /// The share of the outputs that could be checked, or what is wrong.
    fn run(&self, device: &Device) -> Result<f64, String> {
        let simulator = Device::simulator_of(&self.simulated).map_err(|error| error.to_string())?;
        let device = if nestrel_runtime::glue::is_simulator(device) { &simulator } else { device };
        let device = device.new_stream().map_err(|error| error.to_string())?;
        let kernel =
            Kernel::from_program(Ok(self.program.clone())).with_choices(self.choices.clone());
        let found = crate::dynamic::outputs(&self.program, &self.arguments, |args| {
            kernel.call(&device, args)
        });
        match (&self.expected, found) {
            (Ok(expected), Ok(found)) => match expected.first_difference(&found, &self.program) {
                Some(difference) => Err(difference),
                None => Ok(known_share(expected)),
            },
            (Err(_), Err(error))
                if !matches!(error.kind(), ErrorKind::Compile | ErrorKind::Driver) =>
            {
                Ok(1.0)
            }
            (expected, found) => {
                Err(format!("{:?} in order, but {:?}", expected.as_ref().err(), found.err()))
            }
        }
    }
}

fn known_share(outputs: &Outputs) -> f64 {
    let elements =
        || outputs.arrays.iter().flat_map(|(_, all)| (0..all.len()).map(|at| all.get(at)));
    let unknown = elements().flatten().filter(|element| !element.is_known()).count();
    1.0 - unknown as f64 / elements().count().max(1) as f64
}

fn agree(device: &Device, usual: Range<u64>) {
    let (seeds, start) = (crate::harness::seeds("NESTREL_SEEDS", usual), Instant::now());
    let is_alone = seeds.end - seeds.start == 1;
    let run = |seed| {
        let case = Case::of(seed);
        if is_alone {
            println!("{}\n{}", case.story, case.program);
        }
        let report =
            |why| format!("seed {seed} after {:.0?}: {}: {why}", start.elapsed(), case.story);
        case.run(device).map_err(report).inspect_err(|report| println!("{report}"))
    };
    let outcomes: Vec<_> = seeds.into_par_iter().map(run).collect();
    let wrong = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    let checked = outcomes.iter().flatten().sum::<f64>() / outcomes.len() as f64;
    println!(
        "{} cases in {:.0?}; {:.1}% of their outputs had a known value",
        outcomes.len(),
        start.elapsed(),
        100.0 * checked
    );
    assert!(wrong == 0, "{wrong} of {} disagree", outcomes.len());
    assert!(outcomes.len() < 20 || checked > 0.8, "too little could be checked");
}

device_tests! {
    ["sim"]
    fn many_mutants_agree(device) {
        agree(device, 0..800);
    }
}

device_tests! {
    ["cpu", "cuda"]
    fn compiled_mutants_agree(device) {
        agree(device, 800..880);
    }
}
