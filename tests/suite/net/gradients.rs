//! The gradient of a mutant or a random program in `f64`, along a random direction, must be the central
//! difference of that program run in order.

use std::ops::Range;

use nestrel::prelude::*;
use nestrel_codegen::Choices;
use nestrel_dsl::ir::*;
use nestrel_dsl::reference::{self, Elements};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::corpus::{self, Specimen};
use super::{arguments, mutate, retype};

const STEPS: u64 = 20_000;

fn doubles(shape: &[usize], element: impl FnMut(usize) -> f64) -> Elements {
    let bytes = (0..shape.iter().product()).map(element).flat_map(f64::to_le_bytes);
    Elements::new(Type::F64, shape.to_vec(), bytes.collect())
}

fn dot(a: &Elements, b: &Elements) -> f64 {
    (0..a.len()).map(|at| a.value(at).as_float() * b.value(at).as_float()).sum()
}

struct Case {
    program: Program,
    story: String,
    arguments: Vec<Elements>,
    /// A direction for each parameter that is named, and what arrives at each that is written.
    directions: Vec<(usize, Elements)>,
    arriving: Vec<Elements>,
    slope: f64,
    /// The size of the terms of the slope.
    scale: f64,
}

impl Case {
    fn draw(random: &mut SmallRng) -> Option<Self> {
        let is_random = random.random_ratio(1, 3);
        let Specimen { mut program, mut integers } = match is_random {
            true => corpus::random_program(random.random()),
            false => corpus::all().choose(random)?.choose(random)?.clone(),
        };
        let mut story = format!("`{}`", program.signature.name);
        mutate::drop_attributes(&mut program);
        retype::replace(&mut program, Type::F32, Type::F64);
        if !program.arrays.iter().any(|it| it.ty == Type::F64) {
            retype::replace(&mut program, Type::I32, Type::F64);
        }
        for _ in 0..random.random_range(0..3) {
            story += &format!(", {}", mutate::once(&mut program, random)?);
        }
        (program.verify(Level::InOrder).is_ok()
            && !program.arrays.iter().any(|it| it.ty.is_half()))
        .then_some(())?;
        if !is_random {
            integers = arguments::integers(&program, random);
            arguments::shrink(&program, &mut integers, STEPS as f64)?;
        }
        story += &format!(" at {integers:?}");
        let mut arguments = arguments::draw(&program, &integers, random)?;
        let (mut directions, mut arriving) = (Vec::new(), Vec::new());
        for (position, argument) in
            arguments.iter_mut().enumerate().filter(|it| it.1.ty == Type::F64)
        {
            let shape = argument.shape.clone();
            let mut any = |low| doubles(&shape, |_| random.random_range(low..1.0));
            *argument = any(-0.5);
            directions.push((position, any(-1.0)));
            if let ParamKind::Array { writable: true, .. } = program.signature.params[position].kind
            {
                arriving.push(any(-1.0));
            }
        }
        directions.retain(|_| random.random_ratio(3, 4));
        let mut case =
            Self { program, story, arguments, directions, arriving, slope: 0.0, scale: 0.0 };

        // Two steps that agree have passed no kink or jump.
        let [wide, narrow] =
            [2e-5, 5e-6].map(|step| Some((case.loss(step)? - case.loss(-step)?) / (2.0 * step)));
        (case.slope, case.scale) = (narrow?, narrow?.abs().max(case.loss(0.0)?.abs()).max(1.0));
        let one_sided = (case.loss(5e-6)? - case.loss(0.0)?) / 5e-6;
        let is_smooth = (wide? - case.slope).abs() < 1e-7 * case.scale
            && (one_sided - case.slope).abs() < 1e-3 * case.scale;
        (is_smooth && case.slope.abs() > 1e-3 * case.scale).then_some(case)
    }

    /// What the gradient is of, after a step along the direction. None unless all outputs are finite.
    fn loss(&self, step: f64) -> Option<f64> {
        let mut arguments = self.arguments.clone();
        for (position, direction) in &self.directions {
            let moved = |at| {
                self.arguments[*position].value(at).as_float()
                    + step * direction.value(at).as_float()
            };
            arguments[*position] = doubles(&direction.shape, moved);
        }
        reference::run(&self.program, &arguments, 2 * STEPS).ok().filter(|it| !it.may_fault)?;
        let kernel = Kernel::from_program(Ok(self.program.clone()));
        let outputs =
            crate::dynamic::outputs(&self.program, &arguments, |args| kernel.call_in_order(args))
                .ok()?;
        let (mut weights, mut sum) = (self.arriving.iter(), 0.0);
        for output in outputs.iter().filter(|it| it.ty == Type::F64) {
            sum += dot(
                output,
                &weights.next().cloned().unwrap_or_else(|| doubles(&output.shape, |_| 1.0)),
            );
        }
        sum.is_finite().then_some(sum)
    }

    /// Whether the gradient could be judged, or what is wrong.
    fn run(&self, device: &Device, choices: Choices) -> Result<bool, Box<dyn std::error::Error>> {
        let names = Vec::from_iter(
            self.directions.iter().map(|it| &*self.program.signature.params[it.0].name),
        );
        let kernel = match Kernel::from_program(Ok(self.program.clone())).gradient(&names) {
            Err(error) if error.to_string().contains("the bits of a float") => return Ok(false),
            kernel => kernel?.with_choices(choices),
        };
        let rooms = self.directions.iter().map(|it| &it.1);
        let arguments =
            Vec::from_iter(self.arguments.iter().chain(&self.arriving).chain(rooms).cloned());
        let (program, device) = (kernel.program()?, device.new_stream()?);
        let slope = |found: Vec<Elements>| -> f64 {
            let own = found[..found.len() - program.signature.results.len()].iter().rev();
            own.zip(self.directions.iter().rev()).map(|(gradient, it)| dot(gradient, &it.1)).sum()
        };
        let in_order =
            slope(crate::dynamic::outputs(program, &arguments, |args| kernel.call_in_order(args))?);
        // An infinite slope in a value that is not used, times zero, is no number.
        if in_order.is_nan() {
            return Ok(false);
        }
        let scheduled =
            slope(crate::dynamic::outputs(program, &arguments, |args| kernel.call(&device, args))?);
        match [in_order, scheduled].iter().all(|it| (it - self.slope).abs() < 1e-6 * self.scale) {
            true => Ok(true),
            false => Err(format!(
                "{in_order} in order and {scheduled} scheduled, but the difference is {}",
                self.slope
            )
            .into()),
        }
    }
}

fn agree(device: &Device, usual: Range<u64>) {
    let seeds = crate::harness::seeds("NESTREL_SEEDS", usual);
    let is_alone = seeds.end - seeds.start == 1;
    let run = |seed| {
        let random = &mut SmallRng::seed_from_u64(seed);
        let case =
            std::iter::repeat_with(|| Case::draw(random)).flatten().next().expect("it is endless");
        if is_alone {
            println!("{}\n{}", case.story, case.program);
        }
        let exaggeration = [0, 3, 7][random.random_range(0..3)];
        let choices = Choices { exaggeration, ..Choices::default() };
        case.run(device, choices).map_err(|why| println!("seed {seed}: {}: {why}", case.story))
    };
    let outcomes: Vec<_> = seeds.into_par_iter().map(run).collect();
    let [wrong, judged] =
        [Err(()), Ok(true)].map(|kind| outcomes.iter().filter(|&&it| it == kind).count());
    println!("{judged} of {} cases were judged", outcomes.len());
    assert!(wrong == 0, "{wrong} of {} disagree", outcomes.len());
    assert!(outcomes.len() < 20 || 10 * judged > 8 * outcomes.len(), "too few could be judged");
}

device_tests! {
    ["sim"]
    fn many_gradients_agree(device) {
        agree(device, 0..120);
    }
}

device_tests! {
    ["cpu", "cuda"]
    fn compiled_gradients_agree(device) {
        agree(device, 120..150);
    }
}
