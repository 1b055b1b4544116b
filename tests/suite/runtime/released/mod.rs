//! Files that releases saved, for the CPU and for GPUs. Neither the files nor their kernels may
//! ever change.

#[allow(clippy::all, reason = "it holds every form, also those that Rust has a better one for")]
mod forms;
#[allow(clippy::all, reason = "as above")]
mod methods;
mod second;

use nestrel::ErrorKind::OutOfBounds;
use nestrel::prelude::*;

use nestrel::Arg;

use self::methods::plain;
use super::{child, passed, refused};
use crate::harness::Outcome;

const VERSION_1: &[u8] = include_bytes!("version-1.nestrel");

/// It holds the kernels of `forms` and `methods`.
const VERSION_1_FORMS: &[u8] = include_bytes!("version-1-forms.nestrel");
/// With those of `second` too.
const VERSION_2_FORMS: &[u8] = include_bytes!("version-2-forms.nestrel");

static SQUARES: [i32; 4] = [0, 1, 4, 9];

gpu_kernel! {
    fn sum_of_squares<N>(roots: &[u32; N]) -> i32 {
        let mut sum = 0;
        for i in 0..N {
            sum += SQUARES[roots[i] as usize];
        }
        sum
    }

    fn gram(x: &[f16; [512, 512]], y: &mut [f32; [512, 512]]) {
        for i in 0..512 {
            for j in 0..512 {
                let mut sum = 0.0;
                for k in 0..512 {
                    sum += x[[i, k]] as f32 * x[[j, k]] as f32;
                }
                y[[i, j]] = sum;
            }
        }
    }
}

/// Calls a kernel and its plain twin, which fill an array.
macro_rules! same {
    ($device:ident, $name:ident($($arg:expr),+), $empty:expr) => {{
        let (mut found, mut expected) = ($empty, $empty);
        methods::$name($device, $($arg,)+ &mut found)?;
        plain::$name($($arg,)+ &mut expected);
        let agree = found.iter().zip(&expected).all(|(&a, &b)| (a as f64 - b as f64).abs() < 1e-12);
        assert!(agree, "{found:?} for {expected:?}");
    }};
}

fn every_method(device: &Device) -> Outcome {
    same!(device, numbers(-37, 5), [0; 24]);
    same!(device, integers(-7, 1000), [0; 26]);
    same!(device, overflows(-128, 77, 9), [0; 23]);
    same!(device, indices(41, -3), [0; 12]);
    same!(device, exact_floats(-2.5, 4.0), [0.0; 32]);
    same!(device, approximate_floats(0.25), [0.0; 28]);
    let x = [3, 9, -4, 1, 5, 7, 2, 6];
    assert_eq!(methods::jumps(device, &x, 31)?, plain::jumps(&x, 31));
    assert_eq!(methods::choices(device, 4, (-3, 20))?, plain::choices(4, (-3, 20)));
    refused(methods::choices(device, 250, (0, 0)), ErrorKind::Assertion, &["too large"]);

    let (mut y, half) = ([0.0; 12], bf16::from_f32);
    methods::generic_constants(device, 4.0f32, &mut y)?;
    assert_eq!((y[1], y[4], y[7], y[10]), (1.0, std::f32::consts::PI, 0.25, 2.0));
    let mut y = [bf16::ZERO; 2];
    assert_eq!(methods::halves(device, f16::ONE, half(3.0), &mut y)?, (f16::from(4u8), 0x3c00));
    assert_eq!(y, [half(10.0), half(1.0)]);
    Ok(())
}

fn every_form(device: &Device) -> Outcome {
    let (mut a, mut last) = ([[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]], 0);
    forms::views::<3, true>(device, &mut a, &mut last)?;
    assert_eq!((a, last), ([[100, 1, 2, 3, 4, 5], [7, 7, 7, 7, 7, 6]], 7015));
    let mut y = [[0.0]];
    forms::extents(device, &[[1.0, 2.0], [3.0, 4.0]], &[0.0, 0.5], 1, &mut y)?;
    assert_eq!(y, [[7.0]]);
    let (x, mut y) = ([std::array::from_fn::<_, 32, _>(|j| j as f32); 4], [[0.0; 32]; 4]);
    forms::mapped(device, &x, &mut y)?;
    assert_eq!((y[0][0], y[3][31]), (63.0, 1.0));
    let mut y = [[0.0; 8]; 4];
    forms::tiled(device, &mut y)?;
    assert_eq!(y[3][7], 21.0);
    assert_eq!(forms::attributed(device, &[4i64, 5, 6])?, 15);

    let (x, mut y) = ([1, 2, 3, 4, 5, 60], [[0; 3]; 2]);
    let args = &mut [Arg::array(&x), Arg::array_mut(&mut y), Arg::scalar(10)];
    let results = forms::built()?.call(device, args)?;
    assert_eq!((results.scalar::<i32>(0)?, results.scalar::<u8>(1)?), (8, 12));
    assert_eq!(y, [[-4, 5, -60], [1, -2, 3]]);
    let mut x = [2.0f32, -4.0, 6.0, 8.0];
    let sum = Kernel::from_mlir(forms::LOOPS)?.call(device, &mut [Arg::array_mut(&mut x)])?;
    assert_eq!((sum.scalar::<f32>(0)?, x), (16.0, [1.0, -2.0, 3.0, 4.0]));
    let doubled = Kernel::from_mlir(forms::TENSORS)?.call(device, &mut [Arg::array(&x)])?;
    assert_eq!(doubled.array::<f32>(0)?.as_slice(), Some(&[2.0, -4.0, 6.0, 8.0][..]));
    Ok(())
}

/// In a process of its own, so that no other file serves the kernels.
fn serves(file: &[u8], device: &Device, test: &str) -> Outcome {
    if std::env::var_os("IN_CHILD").is_none() {
        let on = if device.target().gpu().is_some() { "cuda" } else { "cpu" };
        let output = passed(
            child(&format!("runtime::released::{test}::{on}")).env("IN_CHILD", "1").output(),
        );
        assert!(!output.contains("warning"), "{output}");
        return Ok(());
    }
    device.load_bytes(file)?;
    every_method(device)?;
    every_form(device)?;
    if file != VERSION_1_FORMS {
        second::every_addition(device)?;
    }
    assert_eq!(device.counters().compilations + device.counters().cache_hits, 0);
    Ok(())
}

fn is_saving() -> bool {
    std::env::var_os("NESTREL_SAVE").is_some()
}

host_tests! {
    /// Writes the file for a new release to the path in `NESTREL_SAVE`.
    fn a_release_saves_every_form() if is_saving {
        use {forms::*, methods::*};
        let first = [
            numbers::kernel(), integers::kernel(), overflows::kernel(), indices::kernel(), exact_floats::kernel(),
            approximate_floats::kernel(), jumps::kernel(), choices::kernel(), generic_constants::kernel::<f32>(),
            halves::kernel(), views::kernel::<3, true>(), extents::kernel(), mapped::kernel(), tiled::kernel(),
            attributed::kernel::<i64>(), built()?, Kernel::from_mlir(LOOPS)?, Kernel::from_mlir(TENSORS)?,
        ];
        let targets = [Device::cpu().target().clone(), Target::sm_75(), Target::sm_90()];
        let kernels = Vec::from_iter(first.into_iter().chain(second::kernels()));
        let code = kernels.iter().flat_map(|kernel| targets.iter().map(|target| kernel.compile(target)));
        let path = std::env::var("NESTREL_SAVE")?;
        code.collect::<nestrel::Result<nestrel::Precompiled>>()?.save(&path)?;
        Device::cpu().load(path)?;
    }

    /// The first release rounded these conversions twice, so what it saved of them must not serve.
    fn code_that_is_passed_over_warns_once() {
        if std::env::var_os("IN_CHILD").is_none() {
            let test = "runtime::released::code_that_is_passed_over_warns_once";
            let output = passed(child(test).env("IN_CHILD", "1").output());
            assert_eq!(output.matches("warning: `conversions` is compiled anew").count(), 1, "{output}");
            return Ok(());
        }
        let (device, kernel) = (Device::cpu(), Kernel::from_mlir(forms::CONVERSIONS)?);
        for _ in 0..2 {
            device.load_bytes(VERSION_1_FORMS)?;
            let y = kernel.call(&device, &mut [Arg::array(&[0, 1, 2, 3])])?.array::<f32>(0)?;
            assert_eq!(y.as_slice(), Some(&[1.0, 3.0, 6.0, 11.0][..]));
        }
    }

    fn a_key_ignores_names_wording_and_spare_values() {
        let key = |names: [&str; 3], spare: bool, step: i32| -> nestrel::Result<_> {
            let kernel = Kernel::build("keyed", |b| {
                let n = b.size(names[0]);
                let x = b.array_mut::<i32, 1>(names[1], [n]);
                b.assert(n.gt(2), names[2], &[]);
                b.range(0, n).for_each(names[1], |i| {
                    let _unused = spare.then(|| i.cast::<i32>() * 7);
                    x.set([i], x.get([i]) + step);
                });
            })?;
            Ok(nestrel_runtime::glue::key(kernel.program()?))
        };
        assert_eq!(key(["N", "x", "short"], false, 1)?, key(["M", "y", "too short"], true, 1)?);
        assert_ne!(key(["N", "x", "short"], false, 1)?, key(["N", "x", "short"], false, 2)?);
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn version_1_serves_every_form(device) {
        serves(VERSION_1_FORMS, device, "version_1_serves_every_form")?;
    }

    fn version_2_serves_every_form(device) {
        serves(VERSION_2_FORMS, device, "version_2_serves_every_form")?;
    }

    fn version_1_runs_without_compiling(device) {
        let device = device.new_stream()?;
        device.load_bytes(VERSION_1)?;
        assert_eq!(sum_of_squares(&device, &[3, 1, 2].repeat(10_000))?, 140_000);
        refused(sum_of_squares(&device, &[1, 4]), OutOfBounds, &["index 4"]);

        let x: Vec<_> = (0..512 * 512).map(|at| f16::from((at / 512 % 5) as u8)).collect();
        let mut y = vec![0.0; x.len()];
        gram(&device, &x.shaped([512, 512])?, &mut y.shaped_mut([512, 512])?)?;
        assert!(y.iter().enumerate().all(|(at, &y)| y == (at / 512 % 5 * (at % 512 % 5) * 512) as f32));
        assert_eq!(device.counters().compilations + device.counters().cache_hits, 0);
    }
}
