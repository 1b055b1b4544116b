//! `Kernel::tune`. Which schedule wins differs between runs, so nothing here depends on it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use nestrel::Arg;
use nestrel::ErrorKind::{OutOfBounds, Shape};
use nestrel::ndarray::{Array2, s};
use nestrel::prelude::*;

use super::{child, passed, ramp, refused};

const SIDE: usize = 24;

gpu_kernel! {
    /// Fails if it is run on its own output.
    fn once<M, N>(x: &[f32; [M, N]], scale: f32, y: &mut [f32; [M, N]]) {
        for i in 0..M {
            for j in 0..N {
                assert!(y[[i, j]] == -1.0);
                y[[i, j]] = scale * x[[i, j]];
            }
        }
    }

    fn look_up<N>(keys: &[u32; N], y: &mut [u32; N]) {
        for i in 0..N {
            y[i] = keys[keys[i] as usize];
        }
    }

    /// Each `TEST` is a kernel of its own, so that no test sees another's winner.
    fn square<const TEST: usize, N>(a: &[f32; [N, N]], c: &mut [f32; [N, N]]) {
        for i in 0..N {
            for j in 0..N {
                for k in 0..N {
                    c[[i, j]] += a[[i, k]] * a[[k, j]];
                }
                c[[i, j]] += TEST as f32;
            }
        }
    }
}

fn tune_square<const TEST: usize>(device: &Device, budget: Duration) -> nestrel::Result<usize> {
    let (a, mut c) = (device.upload(&[[1.0f32; SIDE]; SIDE])?, device.zeros::<f32, 2>([SIDE; 2])?);
    let args = [Arg::array(&a), Arg::array_mut(&mut c)];
    let tuned = square::kernel::<TEST>().tune(device, &args, budget)?;
    assert!(tuned.best <= tuned.default, "{tuned:?}");
    Ok(tuned.schedules)
}

fn call_square<const TEST: usize>(device: &Device, side: usize) -> nestrel::Result<()> {
    let a = device.upload(&Array2::from_elem([side; 2], 2.0))?;
    let mut c = device.zeros([side; 2])?;
    square::<TEST>(device, &a, &mut c)?;
    assert!(c.to_vec()?.iter().all(|&sum| sum == (4 * side + TEST) as f32));
    Ok(())
}

device_tests! {
    fn each_trial_starts_from_the_arguments_and_leaves_them_alone(device) {
        let x = Array2::from_shape_vec([SIDE; 2], ramp(SIDE * SIDE))?;
        let blank = Array2::from_elem([SIDE, 2 * SIDE], -1.0f32);
        let (mut host, mut buffer) = (blank.clone(), device.upload(&blank)?);
        {
            let (flipped, mut gaps) = (x.slice(s![..;-1, ..]), host.slice_mut(s![.., ..;2]));
            let args = [Arg::array(&flipped), Arg::scalar(2.0f32), Arg::array_mut(&mut gaps)];
            once::kernel().tune(device, &args, Duration::MAX)?;
            let mut half = buffer.slice_mut(1, SIDE..)?;
            let args = [Arg::array(&x), Arg::scalar(2.0f32), Arg::array_mut(&mut half)];
            once::kernel().tune(device, &args, Duration::MAX)?;
        }
        assert!(host == blank && buffer.to_vec()?.iter().all(|&y| y == -1.0));

        once(device, &x, 2.0, &mut buffer.slice_mut(1, SIDE..)?)?;
        buffer.download(&mut host)?;
        assert_eq!(host.slice(s![.., SIDE..]), 2.0 * x);
    }

    fn a_spent_budget_starts_no_schedule(device) {
        let device = device.new_stream()?;
        assert_eq!(tune_square::<0>(&device, Duration::ZERO)?, 1);
        assert!(tune_square::<0>(&device, Duration::MAX)? > 2);
        // The default, and the winner if that is another.
        assert!(tune_square::<0>(&device, Duration::ZERO)? <= 2);
        let before = device.counters();
        call_square::<0>(&device, SIDE)?;
        assert_eq!(device.counters().since(&before).compilations, 0);
    }

    fn faults_are_those_of_a_call(device) {
        let tune = |keys: &[u32], y: &mut [u32]| {
            look_up::kernel().tune(device, &[Arg::array(keys), Arg::array_mut(y)], Duration::MAX)
        };
        refused(tune(&[0, 7], &mut [0; 2]), OutOfBounds, &["tuning.rs:", "index 7"]);
        refused(tune(&[0, 1], &mut [0; 3]), Shape, &["`y` has the shape [3]"]);
        tune(&[], &mut [])?;
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn the_winner_is_compiled_ahead_of_time(device) {
        let (device, kernel) = (device.new_stream()?, square::kernel::<1>());
        let untuned = kernel.compile(device.target())?.to_bytes();
        tune_square::<1>(&device, Duration::from_secs(2))?;
        let tuned = kernel.compile(device.target())?.to_bytes();
        assert!(tuned.len() > untuned.len());

        device.load_bytes(&tuned)?;
        let before = device.counters();
        [SIDE, 1, 37].into_iter().try_for_each(|side| call_square::<1>(&device, side))?;
        assert_eq!(device.counters().since(&before).compilations, 0);
    }

    /// The test below runs this one in processes of its own.
    fn one_process_runs(device) {
        let (device, kernel) = (device.new_stream()?, square::kernel::<2>());
        if std::env::var_os("NESTREL_TEST_TUNE").is_some() {
            tune_square::<2>(&device, Duration::from_secs(2))?;
        }
        call_square::<2>(&device, SIDE)?;
        let mut code = DefaultHasher::new();
        kernel.explain(&device, &[("N", SIDE)])?.to_string().hash(&mut code);
        kernel.compile(device.target())?.to_bytes().hash(&mut code);
        println!("compiled {}\ncode {:x}", device.counters().compilations, code.finish());
    }

    fn the_winner_is_remembered_in_the_cache(device) {
        let label = if device.cudarc_stream().is_some() { "cuda" } else { "cpu" };
        let cache = tempfile::tempdir()?;
        let process = |tunes: bool| {
            let mut command = child(&format!("runtime::tuning::one_process_runs::{label}"));
            command.env("NESTREL_CACHE", cache.path());
            passed(command.envs(tunes.then_some(("NESTREL_TEST_TUNE", "1"))).output())
        };
        let code = |output: &str| output.lines().find(|line| line.starts_with("code ")).map(String::from);
        let (untuned, tuning, later) = (process(false), process(true), process(false));
        assert!(tuning.contains("tuning `square`: ") && !tuning.contains('\r'), "{tuning}");
        assert!(later.contains("compiled 0"), "{later}");
        assert_eq!(code(&later), code(&tuning));
        assert_ne!(code(&later), code(&untuned));
    }
}
