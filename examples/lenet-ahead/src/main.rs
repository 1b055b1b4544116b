//! Classifies the MNIST test images with the code that build.rs compiled.

#[path = "../../lenet/idx.rs"]
mod idx;
#[path = "../../lenet/network.rs"]
mod network;
#[path = "../../lenet/weights.rs"]
mod weights;

use nestrel::Device;
use network::DeviceWeights;
use weights::Weights;

fn main() -> anyhow::Result<()> {
    let device = Device::cuda(0)?;
    device.load_bytes(include_bytes!(concat!(env!("OUT_DIR"), "/lenet.nestrel")))?;

    let (pixels, labels) = idx::test_set();
    let weights = DeviceWeights::upload(&device, &Weights::trained())?;
    let logits = network::classify(&device, &weights, &idx::to_input(&pixels))?;
    let right =
        logits.iter().zip(&labels).filter(|&(logits, &label)| network::digit(logits) == label);
    println!("device: {device}");
    println!("accuracy: {:.2}%", 100.0 * right.count() as f64 / labels.len() as f64);
    Ok(())
}
