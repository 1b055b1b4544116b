//! Compiles the network for two generations of GPU. Later ones run its PTX.

#![allow(dead_code, reason = "only the kernel is needed here")]

#[path = "../lenet/network.rs"]
mod network;
#[path = "../lenet/weights.rs"]
mod weights;

use std::path::Path;

use nestrel::Target;

fn main() -> anyhow::Result<()> {
    let kernel = network::lenet::kernel();
    let code = kernel.compile(&Target::sm_80())?.and(kernel.compile(&Target::sm_90())?);
    code.save(Path::new(&std::env::var("OUT_DIR")?).join("lenet.nestrel"))?;
    // Cargo also runs this script again whenever a module of it changes.
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
