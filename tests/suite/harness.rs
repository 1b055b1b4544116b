//! Registers each test once for each device, and reports those that cannot run as ignored.

use libtest_mimic::{Arguments, Trial};
use nestrel::Device;

pub type Outcome = Result<(), Box<dyn std::error::Error>>;

pub struct Test {
    pub path: &'static str,
    pub body: Body,
}

pub enum Body {
    /// Runs on each of the named devices.
    On(&'static [&'static str], fn(&Device) -> Outcome),
    /// Needs no device.
    Host(fn() -> Outcome),
    /// Needs no device, but needs what the first function looks for.
    Given(fn() -> bool, fn() -> Outcome),
}

inventory::collect!(Test);

/// Declares tests that run on the simulator, the CPU and the GPU, or on those listed first:
/// `device_tests! { ["cuda"] fn large(device) { .. } }`. A body may use `?`.
macro_rules! device_tests {
    ([$($on:literal),+]) => {};
    ([$($on:literal),+] $(#[$meta:meta])* fn $name:ident($device:ident) $body:block $($rest:tt)*) => {
        $(#[$meta])*
        fn $name($device: &::nestrel::Device) -> $crate::harness::Outcome {
            $body;
            Ok(())
        }
        register!($name, On(&[$($on),+], $name));
        device_tests!([$($on),+] $($rest)*);
    };
    ($($tests:tt)*) => { device_tests!(["sim", "cpu", "cuda"] $($tests)*); };
}

/// Declares tests that need no device. One written `fn name() if present { .. }` is ignored
/// unless `present()` is true. A body may use `?`.
macro_rules! host_tests {
    ($($(#[$meta:meta])* fn $name:ident() $(if $present:path)? $body:block)*) => {$(
        $(#[$meta])*
        fn $name() -> $crate::harness::Outcome {
            $body;
            Ok(())
        }
        register!(@host $name $($present)?);
    )*};
}

macro_rules! register {
    (@host $name:ident) => { register!($name, Host($name)); };
    (@host $name:ident $present:path) => { register!($name, Given($present, $name)); };
    ($name:ident, $($body:tt)+) => {
        inventory::submit!($crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($name)),
            body: $crate::harness::Body::$($body)+,
        });
    };
}

pub fn run() -> ! {
    if std::env::var_os("NESTREL_CACHE").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NESTREL_CACHE", "off") };
    }
    let asked = std::env::var("NESTREL_DEVICE").unwrap_or_default();
    let gpu_required = asked.starts_with("cuda");
    let gpu = if gpu_required { Device::best() } else { Device::cuda(0) };
    let gpu_absent = gpu.is_err() && !gpu_required;
    let devices = [("sim", Ok(Device::simulator())), ("cpu", Ok(Device::cpu())), ("cuda", gpu)];

    let mut trials = Vec::new();
    for test in inventory::iter::<Test> {
        let name = test.path.trim_start_matches("suite::");
        match test.body {
            Body::Host(body) => trials.push(trial(name.into(), body)),
            Body::Given(present, body) => {
                trials.push(trial(name.into(), body).with_ignored_flag(!present()));
            }
            Body::On(wanted, body) => {
                for (label, device) in devices.iter().filter(|(label, _)| wanted.contains(label)) {
                    let device = device.clone();
                    let trial = trial(format!("{name}::{label}"), move || body(&device?));
                    trials.push(trial.with_ignored_flag(*label == "cuda" && gpu_absent));
                }
            }
        }
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn trial(name: String, body: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::test(name, move || Ok(body()?))
}

/// The seeds that `variable` asks for as `FIRST..END`, or else the `usual` ones.
pub fn seeds(variable: &str, usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    std::env::var(variable).map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("seeds are given as FIRST..END");
        first.parse().expect("a first seed")..end.parse().expect("an end of the seeds")
    })
}

/// Declares kernels, and the same text as plain functions in the module `plain`.
macro_rules! both {
    ($($items:tt)*) => {
        gpu_kernel! { $($items)* }
        #[allow(clippy::all, reason = "it is written as kernels are")]
        pub mod plain { $($items)* }
    };
}
