//! LeNet on the CPU device against the same loops in plain Rust, on the MNIST test images.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use nestrel::prelude::*;
use rayon::prelude::*;

use crate::idx::{self, PIXELS};
use crate::network::{self, DeviceWeights};
use crate::plain;
use crate::table::{Peer, Row};
use crate::timing::microseconds_per_call;
use crate::weights::Weights;

pub const NAME: &str = "lenet_cpu";

/// Every side goes from host pixels to host logits.
pub fn lenet(row: &mut Row, small: bool) -> Result<()> {
    const IMAGES_PER_TASK: usize = 25;

    let count = if small { 100 } else { 10_000 };
    let pixels = idx::to_input(&idx::test_set().0[..count * PIXELS]);
    let weights = Weights::trained();
    let device = Device::cpu();
    let on_device = DeviceWeights::upload(&device, &weights)?;

    let ours = || Ok(network::classify(&device, &on_device, &pixels)?);
    let one_core = || Ok(plain::classify(&weights, &pixels));
    let all_cores = || {
        let tasks = pixels.par_chunks(IMAGES_PER_TASK * PIXELS);
        let logits = tasks.flat_map_iter(|images| plain::classify(&weights, images));
        Ok(logits.collect())
    };

    let start = Instant::now();
    let logits: Vec<[f32; 10]> = ours()?;
    row.first_call_ms = Some(start.elapsed().as_secs_f64() * 1e3);
    let reference = plain::classify(&weights, &pixels);
    row.check(Some(plain::relative_error(&logits, &reference)), 1e-4);

    row.microseconds = Some(time(ours)?);
    row.peers = vec![
        Peer { name: "plain Rust".into(), microseconds: time(one_core)?, first_call_ms: None },
        Peer { name: "with rayon".into(), microseconds: time(all_cores)?, first_call_ms: None },
    ];
    Ok(())
}

fn time(classify: impl Fn() -> Result<Vec<[f32; 10]>>) -> Result<f64> {
    microseconds_per_call(|calls| {
        for _ in 0..calls {
            black_box(classify()?);
        }
        Ok(())
    })
}
