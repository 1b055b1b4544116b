//! Records and groups of arrays as arguments, from the macro and from the builder.

use nestrel::builder::{Fields, Items, Records};
use nestrel::prelude::*;
use nestrel::{Arg, ndarray::array};

gpu_kernel! {
    struct Layer<'a, I, O> { weights: &'a [f32; [O, I]], bias: &'a [f32; O], gain: f32 }

    fn apply<I, O>(layer: Layer<I, O>, x: &[f32; I], y: &mut [f32; O]) {
        for o in 0..O {
            y[o] = layer.gain * (layer.bias[o] + (0..I).map(|i| layer.weights[[o, i]] * x[i]).sum::<f32>());
        }
    }

    fn apply_twice<N>(first: &Layer<N, N>, second: &Layer<N, N>, x: &mut [f32; N]) {
        let mut between = [0.0; N];
        apply(Layer { weights: first.weights, bias: first.bias, gain: first.gain }, x, &mut between);
        apply(Layer { weights: second.weights, bias: second.bias, gain: 1.0 }, &between, x);
    }

    struct Columns<'a> { price: &'a [f32], sold: &'a mut [u32] }

    impl Columns<'_> {
        fn sell(&mut self, below: f32) {
            for (sold, &price) in self.sold.iter_mut().zip(self.price) {
                *sold += (price < below) as u32;
            }
        }
    }

    fn sell(columns: &mut Columns, below: f32) { columns.sell(below) }

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum State { Idle, Busy { left: u16 }, Done(f64) }

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Job { is_urgent: bool, state: State, cost: [f32; 2] }

    /// For the host alone, since it uses the heap.
    impl std::fmt::Display for Job {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(&format!("{:?}", self.state).to_lowercase())
        }
    }

    impl Job {
        fn tick(&mut self) {
            self.state = match self.state {
                State::Idle => State::Busy { left: 1 + self.is_urgent as u16 },
                State::Busy { left: 1 } => State::Done(self.cost.iter().sum::<f32>() as f64),
                State::Busy { left } => State::Busy { left: left - 1 },
                done => done,
            };
        }
    }

    fn tick_all(jobs: &mut [Job], order: &[u32]) {
        for &at in order {
            jobs[at as usize].tick();
        }
    }

    fn min(x: &[i32]) -> Option<i32> { x.iter().copied().min() }
    fn swap(x: &mut [i32]) -> i32 { x.swap(0, 1); min(x).unwrap_or(0) }
}

fn jobs(n: usize) -> Vec<Job> {
    let state = |i| {
        [State::Idle, State::Busy { left: 1 }, State::Busy { left: 9 }, State::Done(0.5)][i % 4]
    };
    Vec::from_iter((0..n).map(|i| Job {
        is_urgent: i % 3 == 0,
        state: state(i),
        cost: [i as f32, 0.25],
    }))
}

device_tests! {
    fn a_group_is_one_argument(device) {
        let (weights, bias) = (device.upload(&array![[1.0f32, 2.0], [0.0, -1.0]])?, vec![0.5f32, 1.0]);
        let (layer, mut y) = (Layer { weights: &weights, bias: &bias, gain: 2.0 }, [3.0f32, 4.0]);
        apply_twice(device, &layer, &layer, &mut y)?;
        assert_eq!(y, [11.5, 7.0]);
        apply(device, layer, &[3.0, 4.0], &mut y)?;
        assert_eq!(y, [23.0, -6.0]);
        let error = apply(device, Layer { weights: &weights, bias: &[0.0f32; 3], gain: 1.0 }, &[3.0, 4.0], &mut y).unwrap_err();
        assert!(error.kind() == ErrorKind::Shape && error.to_string().contains("layer.bias"), "{error}");

        let mut sold = [1, 1, 1];
        sell(device, &mut Columns { price: &[1.0, 5.0, 2.0], sold: &mut sold }, 3.0)?;
        assert_eq!(sold, [2, 1, 2]);
    }

    fn records_stay_on_the_device(device) {
        let (mut expected, order) = (jobs(301), Vec::from_iter(0..301));
        let mut buffer: DeviceBuffer<Job, 1> = device.upload_slice(&expected)?;
        for _ in 0..2 {
            tick_all(device, &mut buffer, &order)?;
            expected.iter_mut().for_each(Job::tick);
            assert_eq!(buffer.to_vec()?, expected);
        }
        assert_eq!(expected[1].to_string(), "done(1.25)");
    }

    fn records_are_valid_after_a_fault(device) {
        let (mut found, mut order) = (jobs(301), Vec::from_iter(0..301));
        order[200] = 301;
        assert_eq!(tick_all(device, &mut found, &order).unwrap_err().kind(), ErrorKind::OutOfBounds);
        for (found, before) in found.into_iter().zip(jobs(301)) {
            let mut after = before;
            after.tick();
            assert!(found == before || found == after, "{found:?}");
        }
    }

    fn a_kernel_may_have_a_name_of_the_library(device) {
        let mut x = [4, -2, 7];
        assert_eq!((swap(device, &mut x)?, x, min(device, &[0; 0])?), (-2, [-2, 4, 7], None));
    }

    fn the_builder_has_records(device) {
        let kernel = Kernel::build("hurry", |b| {
            let n = b.size("N");
            let (jobs, left) = (b.items_mut::<Job, 1>("jobs", [n]), b.array_mut::<u16, 1>("left", [n]));
            let idle = b.temporary_items("idle", b.fixed(&State::Idle), [n]);
            b.range(0, n).for_each("i", |i| {
                let state = jobs.item([i]).field::<State>("state");
                let is_busy = state.is("Busy");
                left.set([i], is_busy.select(state.variant_field::<u16>("Busy", "left"), 0));
                jobs.set_item([i], jobs.item([i]).with_field("is_urgent", is_busy).with_field("state", idle.item([i])));
            });
            left.sort();
            b.println("first {}", &[&jobs.item([b.constant(0)])]);
        })?;
        let (mut found, mut left) = (jobs(4), [7u16; 4]);
        let call = || kernel.call(device, &mut [Arg::array_mut(&mut found), Arg::array_mut(&mut left)]).map(drop);
        let (outcome, text) = nestrel_runtime::glue::capture_output(call);
        outcome?;
        assert_eq!(left, [0, 0, 1, 9]);
        for (i, (found, before)) in found.iter().zip(jobs(4)).enumerate() {
            assert_eq!(*found, Job { is_urgent: i == 1 || i == 2, state: State::Idle, ..before });
        }
        assert_eq!(String::from_utf8(text)?, format!("first {:?}\n", found[0]));

        let wrong = Kernel::build("wrong", |b| b.value::<Job>("job").field::<u32>("is_urgent"));
        assert!(wrong.unwrap_err().to_string().contains("the field `is_urgent` is no `u32`"));
    }
}

struct Unmarked(f32);

impl Job {
    fn total(&self) -> f32 {
        self.cost[0] + self.cost[1]
    }
}

gpu_kernel! {
    fn calls_unmarked_method(jobs: &[Job]) -> f32 {
        jobs[0].total()
    }

    fn makes_unmarked_struct(x: f32) -> f32 {
        Unmarked(x).0
    }

    #[nestrel::helper]
    fn factorial(n: u32) -> u32 {
        if n == 0 { 1 } else { n * factorial(n - 1) }
    }

    fn recurses(n: u32) -> u32 {
        factorial(n)
    }

    fn chooses_a_function(x: f32) -> f32 {
        let g: &dyn Fn(f32) -> f32 = if x > 0.0 { &|v| v + 1.0 } else { &|v| v * 2.0 };
        g(x)
    }

    #[allow(clippy::ptr_arg)]
    fn takes_a_vec(x: &Vec<f32>) -> f32 {
        x[1]
    }
}

device_tests! {
    fn what_cannot_run_says_what_to_write(device) {
        let errors = [
            (calls_unmarked_method(device, &jobs(1)).map(drop), "`total` is not marked for kernels; put its `impl` in"),
            (makes_unmarked_struct(device, 1.0).map(drop), "declare its type in `gpu_kernel!`"),
            (recurses(device, 3).map(drop), "a loop"),
        ];
        for (outcome, advice) in errors {
            let error = outcome.unwrap_err();
            let text = error.to_string();
            assert!(error.kind() == ErrorKind::Compile && text.contains(advice) && text.contains(file!()), "{text}");
        }
    }

    fn what_can_be_inlined_runs(device) {
        assert_eq!((chooses_a_function(device, 3.0)?, chooses_a_function(device, -3.0)?), (4.0, -6.0));
        assert_eq!(takes_a_vec(device, &vec![1.0, 2.0])?, 2.0);
    }
}
