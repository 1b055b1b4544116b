//! Choosing and opening a device.

use nestrel::ErrorKind::NoDevice;
use nestrel::prelude::*;
use nestrel::{Error, Graph, Precompiled};

use super::kernels::copy;
use super::{child, passed, refused};

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Kernel, Error, Graph, Precompiled)>();
    shareable::<(DeviceBuffer<f32, 2>, nestrel::PinnedBuffer<u8, 1>, nestrel::DeviceView<bool, 0>)>(
    );
};

host_tests! {
    /// Prints what `Device::best` gives, for the test below.
    fn the_best_device_opens_or_says_why_not() {
        match Device::best() {
            Ok(device) => println!("best: {device}"),
            Err(error) => {
                println!("best: {error}");
                assert_eq!(error.kind(), NoDevice);
            }
        }
    }

    fn the_environment_chooses_the_device() {
        let best = |name: &str| {
            let mut child = child("runtime::devices::the_best_device_opens_or_says_why_not");
            passed(child.env("NESTREL_DEVICE", name).env("CUDA_VISIBLE_DEVICES", "").output())
        };
        assert!(best("").contains("best: cpu ("));
        assert!(best("cpu").contains("best: cpu ("));
        assert!(best("sim").contains("best: simulator (sm_90)"));
        assert!(best("cuda").contains("best: NESTREL_DEVICE: there is no "));
        assert!(best("gpu").contains("unknown device `gpu`; use cuda, cuda:N, cpu or sim"));
    }

    fn a_missing_gpu_is_an_error() {
        refused(Device::cuda(1000), NoDevice, &["there is no "]);
        refused(Device::cuda(usize::MAX), NoDevice, &[]);
        refused("cuda:-1".parse::<Device>(), NoDevice, &["unknown device"]);
        refused(Device::simulator_of(Device::cpu().target()), NoDevice, &["needs a GPU"]);
    }

    fn a_device_that_is_opened_twice_is_one_device() {
        for open in [Device::cpu, Device::simulator] {
            let (x, mut y) = (open().upload(&[4.0f32])?, open().zeros([1])?);
            copy(&open(), &x, &mut y)?;
            assert_eq!(y.to_vec()?, [4.0]);
        }
    }
}
