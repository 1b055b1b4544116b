//! Two products with a softmax between them run as one kernel, and give what the loops give.

pub mod kernels;

use ndarray::{Array, Array1, Array3, s};
use nestrel::prelude::*;
use nestrel::{Arg, ErrorKind, Kernel};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::on_gpu;
use super::products::Real;
use crate::harness::Outcome;

const FUSED: &str = "in one pass";

/// H, S, D, G, N and E.
type Sizes = [usize; 6];

/// The score of head `h`, query `i` and key `j`, given their scaled dot product; or none if it is skipped.
type Score<'a> = &'a dyn Fn([usize; 3], f64) -> Option<f64>;

#[derive(Clone)]
struct Case {
    sizes: Sizes,
    qkv: [Array3<f64>; 3],
    data: Array1<u32>,
}

fn random(shape: [usize; 3], rng: &mut SmallRng) -> Array3<f64> {
    Array::from_shape_simple_fn(shape, || f64::from(rng.random_range(-64..64)) / 32.0)
}

fn is_close(found: f64, wanted: f64, tolerance: f64) -> bool {
    if wanted.is_finite() { (found - wanted).abs() <= tolerance } else { !found.is_finite() }
}

impl Case {
    fn new(sizes @ [h, s, d, g, n, e]: Sizes) -> Self {
        let rng = &mut SmallRng::seed_from_u64(5);
        let qkv = [[h, s, d], [g, n, d], [g, n, e]].map(|shape| random(shape, rng));
        Self { sizes, qkv, data: (0..n).map(|j| ((j * 37 + 11) % n) as u32).collect() }
    }

    /// `place` gives the head of the keys for a head, and the place of a key. `extra` joins each total.
    fn expected(
        &self,
        score: Score<'_>,
        place: &dyn Fn(usize, usize) -> [usize; 2],
        extra: f64,
    ) -> Array3<f64> {
        let ([heads, rows, width, _, keys, columns], [q, k, v]) = (self.sizes, &self.qkv);
        let mut out = Array::zeros([heads, rows, columns]);
        for (h, i) in ndarray::indices([heads, rows]) {
            let weight = |j| {
                let [g, at] = place(h, j);
                let dot = q.slice(s![h, i, ..]).dot(&k.slice(s![g, at, ..]));
                Some((score([h, i, j], dot / (width as f64).sqrt())?.exp(), v.slice(s![g, at, ..])))
            };
            let weights: Vec<_> = (0..keys).filter_map(weight).collect();
            let total = extra + weights.iter().map(|it| it.0).sum::<f64>();
            weights
                .iter()
                .for_each(|(weight, v)| out.slice_mut(s![h, i, ..]).scaled_add(weight / total, v));
        }
        out
    }

    fn grouped(&self, score: Score<'_>) -> Array3<f64> {
        self.expected(score, &|h, j| [h / (self.sizes[0] / self.sizes[3]), j], 0.0)
    }

    fn explain(&self, kernel: &Kernel) -> nestrel::Result<String> {
        let sizes: Vec<_> = ["H", "S", "D", "G", "N", "E"].into_iter().zip(self.sizes).collect();
        Ok(on_gpu(kernel, &sizes)?.to_string())
    }

    fn run<T: Real, U: Real>(
        &self,
        device: &Device,
        kernel: &Kernel,
    ) -> nestrel::Result<Array3<U>> {
        let [q, k, v] = self.qkv.each_ref().map(|it| it.mapv(T::of));
        let mut out = Array::from_elem([self.sizes[0], self.sizes[1], self.sizes[5]], U::of(77.0));
        let mut args = [
            Arg::array(&q),
            Arg::array(&k),
            Arg::array(&v),
            Arg::array(&self.data),
            Arg::array_mut(&mut out),
        ];
        kernel.call(device, &mut args)?;
        Ok(out)
    }

    fn gives<T: Real, U: Real + Into<f64>>(
        &self,
        device: &Device,
        kernel: &Kernel,
        wanted: &Array3<f64>,
    ) -> Outcome {
        let explanation = self.explain(kernel)?;
        assert!(explanation.contains(FUSED), "{explanation}");
        let (found, tolerance) =
            (self.run::<T, U>(device, kernel)?, if size_of::<U>() == 2 { 0.015 } else { 1e-5 });
        match found
            .indexed_iter()
            .zip(wanted)
            .find(|(found, wanted)| !is_close((*found.1).into(), **wanted, tolerance))
        {
            Some(((at, &found), wanted)) => {
                Err(format!("{} at {at:?}, not {wanted}, in {explanation}", found.into()).into())
            }
            None => Ok(()),
        }
    }

    fn under_every_plan<T: Real, U: Real + Into<f64>>(
        &self,
        device: &Device,
        kernel: &Kernel,
        wanted: &Array3<f64>,
    ) -> Outcome {
        let mut seen = Vec::new();
        for pick in 0..20 {
            let kernel = kernel.with_picks(&[pick]);
            let explanation = self.explain(&kernel)?;
            if !seen.contains(&explanation) {
                self.gives::<T, U>(device, &kernel, wanted)?;
                seen.push(explanation);
            }
        }
        assert!(seen.len() > 1);
        Ok(())
    }

    /// On the tensor cores by either instruction, and without them.
    fn on_each_unit(
        &self,
        device: &Device,
        [halves, floats]: [Kernel; 2],
        wanted: &Array3<f64>,
    ) -> Outcome {
        self.gives::<bf16, bf16>(device, &halves, wanted)?;
        self.gives::<bf16, bf16>(
            device,
            &halves.with_choices(nestrel_codegen::Choices::portable()),
            wanted,
        )?;
        self.gives::<f32, f32>(device, &floats, wanted)
    }
}

macro_rules! types {
    ($name:ident) => {
        [kernels::$name::kernel::<bf16, bf16>(), kernels::$name::kernel::<f32, f32>()]
    };
}

/// For the net to mutate.
pub fn all() -> Vec<Kernel> {
    let all = [
        types!(causal),
        types!(from_the_first),
        types!(window),
        types!(skipping),
        types!(capped),
        types!(lengths),
        types!(padded),
        types!(paged),
        types!(sink),
        types!(softsign),
    ];
    [all.concat(), vec![kernels::packed::kernel()]].concat()
}

const USUAL: Sizes = [4, 141, 32, 2, 150, 24];

fn causal([_, i, j]: [usize; 3], x: f64) -> Option<f64> {
    (j <= i).then_some(x)
}

fn windowed([_, i, j]: [usize; 3], x: f64) -> Option<f64> {
    (j <= i && j + 49 >= i).then_some(x)
}

fn capped([h, i, j]: [usize; 3], x: f64) -> Option<f64> {
    let x = 3.0 * (x / 3.0).tanh() - (i as f64 - j as f64) * 0.01 * h as f64;
    Some(if j <= i || j < 9 { x } else { -1e9 })
}

device_tests! {
    ["sim", "cuda"]

    fn every_plan_of_long_rows_is_right(device) {
        let case = Case::new([2, 203, 64, 1, 300, 64]);
        case.under_every_plan::<bf16, bf16>(device, &kernels::causal::kernel::<bf16, bf16>(), &case.grouped(&causal))?;
    }

    fn every_plan_of_few_rows_is_right(device) {
        let case = Case::new([6, 1, 128, 2, 700, 128]);
        let wanted = case.expected(&|_, x| Some(x), &|h, j| [h % 2, j], 0.0);
        case.under_every_plan::<f16, f16>(device, &kernels::from_the_first::kernel::<f16, f16>(), &wanted)?;
    }

    fn any_width_is_right(device) {
        for [depth, columns] in [[5, 3], [40, 72], [96, 80], [192, 128], [256, 256], [16, 200]] {
            let case = Case::new([1, 70, depth, 1, 70, columns]);
            case.on_each_unit(device, types!(causal), &case.grouped(&causal))?;
        }
    }

    fn wide_heads_go_round_the_stages(device) {
        let case = Case::new([1, 330, 256, 1, 330, 256]);
        case.under_every_plan::<bf16, bf16>(device, &kernels::causal::kernel::<bf16, bf16>(), &case.grouped(&causal))?;
    }

    fn a_result_in_single_precision_keeps_it(device) {
        let case = Case::new(USUAL);
        case.under_every_plan::<bf16, f32>(device, &kernels::causal::kernel::<bf16, f32>(), &case.grouped(&causal))?;
    }

    fn a_window_is_given_by_bounds_or_by_a_condition(device) {
        let case = Case::new(USUAL);
        case.on_each_unit(device, types!(window), &case.grouped(&windowed))?;
        case.on_each_unit(device, types!(skipping), &case.grouped(&windowed))?;
    }

    fn scores_are_capped_biased_and_masked(device) {
        let case = Case::new(USUAL);
        case.on_each_unit(device, types!(capped), &case.grouped(&capped))?;
        let padded = |[_, _, j]: [usize; 3], x: f64| (case.data[j].is_multiple_of(2)).then_some(x + f64::from(case.data[j]) / 64.0);
        case.on_each_unit(device, types!(padded), &case.grouped(&padded))?;
    }

    fn lengths_and_places_come_from_data(device) {
        let mut case = Case::new(USUAL);
        let paged = case.expected(&|_, x| Some(x), &|h, j| [h / 2, case.data[j] as usize], 0.0);
        case.on_each_unit(device, types!(paged), &paged)?;
        for lengths in [[131, 3], [0, 150]] {
            case.data.slice_mut(s![1..3]).assign(&ndarray::arr1(&lengths));
            let wanted = case.grouped(&|[h, _, j], x| (j < lengths[h / 2] as usize).then_some(x));
            case.on_each_unit(device, types!(lengths), &wanted)?;
        }
    }

    fn a_bad_length_or_place_is_an_error(device) {
        let mut case = Case::new(USUAL);
        case.data[2] = u32::MAX;
        for kernel in [kernels::lengths::kernel::<bf16, bf16>(), kernels::paged::kernel::<bf16, bf16>()] {
            let error = case.run::<bf16, bf16>(device, &kernel).err().ok_or("it ran")?;
            assert_eq!(error.kind(), ErrorKind::OutOfBounds);
        }
    }

    fn a_maximum_may_start_anywhere(device) {
        let case = Case::new(USUAL);
        let length = |h, i| (case.qkv[0].slice(s![h, i, ..]).mapv(|it| it * it).sum() / 32f64.sqrt()).sqrt();
        let wanted = case.expected(&|[h, i, _], x| Some(x / length(h, i)), &|h, j| [h / 2, j], 2f64.exp());
        case.on_each_unit(device, types!(sink), &wanted)?;
    }

    fn a_mean_may_be_divided_by_what_follows_from_it(device) {
        let case = Case::new(USUAL);
        let means = case.expected(&|_, x| Some(x), &|h, j| [h / 2, j], 0.0);
        case.on_each_unit(device, types!(softsign), &means.mapv(|it| it / (1.0 + it.abs())))?;
    }

    /// A key that is skipped spoils nothing, but one that is weighed by zero does.
    fn rows_are_finite_where_the_loops_leave_them_so(device) {
        let clean = Case::new([1, 200, 8, 1, 200, 8]);
        for (array, odd) in [(1, f64::NAN), (2, f64::NAN), (2, f64::INFINITY)] {
            let mut case = clean.clone();
            case.qkv[array][[0, 170, 3]] = odd;
            case.on_each_unit(device, types!(causal), &case.grouped(&causal))?;
            case.on_each_unit(device, types!(capped), &case.grouped(&capped))?;
        }
    }

    /// One pass from a top of minus infinity makes NaN of a first score that is so too.
    fn a_first_score_of_minus_infinity_spoils_only_one_pass(device) {
        let mut case = Case::new([1, 40, 8, 1, 40, 8]);
        case.qkv[0].slice_mut(s![0, .., 0]).fill(1.0);
        case.qkv[1][[0, 0, 0]] = f64::NEG_INFINITY;
        case.on_each_unit(device, types!(causal), &case.grouped(&causal))?;
        case.on_each_unit(device, types!(window), &Array::from_elem([1, 40, 8], f64::NAN))?;
    }

    fn huge_scores_pick_one_value(device) {
        let mut case = Case::new([1, 70, 16, 1, 70, 16]);
        case.qkv[0].fill(16_384.0);
        case.qkv[1].indexed_iter_mut().for_each(|((_, j, _), it)| *it = 256.0 * j as f64);
        case.gives::<f16, f16>(device, &kernels::causal::kernel::<f16, f16>(), &case.qkv[2])?;
    }

    fn a_growing_view_of_a_cache_is_compiled_for_a_few_times(device) {
        let (case, places) = (Case::new([2, 1, 16, 2, 4096, 16]), 4096);
        let [q, k, v] = case.qkv.each_ref().map(|it| device.upload(&it.mapv(bf16::from_f64)));
        let (q, k, v, data, mut out) = (q?, k?, v?, device.upload(&case.data)?, device.zeros::<bf16, 3>([2, 1, 16])?);
        // A device of its own counts for itself. The simulator takes the first lengths, and a GPU all.
        let (own, kernel) = (device.new_stream()?, kernels::from_the_first::kernel::<bf16, bf16>().with_picks(&[]));
        let last = if device.cudarc_stream().is_some() { places } else { 140 };
        for seen in 1..=last {
            let (k, v, data) = (k.slice(1, ..seen)?, v.slice(1, ..seen)?, data.slice(0, ..seen)?);
            kernel.call(&own, &mut [Arg::array(&q), Arg::array(&k), Arg::array(&v), Arg::array(&data), Arg::array_mut(&mut out)])?;
        }
        assert!(own.counters().compilations <= 4, "{:?}", own.counters());
        let wanted = case.grouped(&|[_, _, j], x| (j < last).then_some(x));
        assert!(out.to_vec()?.into_iter().zip(wanted).all(|(found, wanted)| is_close(found.into(), wanted, 0.01)));
    }

    fn heads_lie_inside_tokens(device) {
        let ([batch, tokens, heads, width], lengths) = ([2, 90, 10, 64], [90u32, 33]);
        let qkv = random([batch, tokens, 3 * heads * width], &mut SmallRng::seed_from_u64(2));
        let (mut out, mut logs) = (Array::from_elem([batch, tokens, heads * width], bf16::ONE), Array::from_elem([batch, tokens, heads], 1.0));
        kernels::packed(device, &qkv.mapv(bf16::from_f64), heads, &lengths, &mut out, &mut logs)?;
        for (b, i, h) in ndarray::indices([batch, tokens, heads]) {
            let part = |side: usize| qkv.slice(s![b, ..=i, (side * heads + h) * width..(side * heads + h + 1) * width]);
            let weights = (part(1).dot(&part(0).row(i)) * 0.25).exp();
            let is_real = i < lengths[b] as usize;
            let mixed = (weights.dot(&part(2)) / weights.sum()).mapv(|it| if is_real { it } else { 1.0 });
            assert!(is_close(logs[[b, i, h]].into(), if is_real { weights.sum().ln() } else { 1.0 }, 1e-4));
            assert!(out.slice(s![b, i, h * width..]).iter().zip(mixed).all(|(&found, wanted)| is_close(found.into(), wanted, 0.02)));
        }
        let explanation = on_gpu(&kernels::packed::kernel(), &[("B", 8), ("S", 1000), ("C", 640), ("heads", heads)])?.to_string();
        assert!(explanation.contains("in one pass, on the tensor cores, fed by the copy engine"), "{explanation}");
    }
}
