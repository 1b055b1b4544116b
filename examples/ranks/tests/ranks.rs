//! Several ranks on the CPU learn what one does.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::Result;
use flate2::read::GzDecoder;
use safetensors::SafeTensors;

/// The last batch has one image, so that one of two ranks has none.
const IMAGES: usize = 201;

fn run(ranks: usize, folder: &Path) -> Result<Output> {
    let mut command = Command::new("mpirun");
    command.args(["-n", &ranks.to_string(), env!("CARGO_BIN_EXE_ranks"), "--epochs", "1", "--out"]);
    command.arg(folder.join("weights")).arg(folder).env("NESTREL_DEVICE", "cpu");
    // Open MPI would refuse a container's root, and more ranks than cores.
    let leave = [
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
    ];
    Ok(command.envs(leave.map(|name| (name, "1"))).output()?)
}

fn trained(ranks: usize, folder: &Path) -> Result<Vec<f32>> {
    let output = run(ranks, folder)?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(output.status.success() && text.contains(&format!("{ranks} ranks and MPI")), "{text}");
    let file = std::fs::read(folder.join("weights"))?;
    let mut tensors = SafeTensors::deserialize(&file)?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(tensors
        .iter()
        .flat_map(|it| it.1.data().as_chunks().0)
        .map(|&it| f32::from_le_bytes(it))
        .collect())
}

/// Writes the start of one of the test set's files.
fn shortened(from: &[u8], [header, each]: [usize; 2], to: &Path) -> Result<()> {
    let mut bytes = vec![0; header + IMAGES * each];
    GzDecoder::new(from).read_exact(&mut bytes)?;
    bytes[4..8].copy_from_slice(&(IMAGES as u32).to_be_bytes());
    Ok(std::fs::write(to, bytes)?)
}

#[test]
fn two_ranks_agree_with_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    shortened(
        include_bytes!("../../lenet/data/t10k-images-idx3-ubyte.gz"),
        [16, 784],
        &folder.join("train-images-idx3-ubyte"),
    )?;
    shortened(
        include_bytes!("../../lenet/data/t10k-labels-idx1-ubyte.gz"),
        [8, 1],
        &folder.join("train-labels-idx1-ubyte"),
    )?;
    let (alone, together) = (trained(1, folder)?, trained(2, folder)?);
    // The biases of the first layer come first, and start as zero.
    assert!(alone[..6].iter().all(|bias| bias.abs() > 1e-4), "{:?}", &alone[..6]);
    let furthest = alone.iter().zip(&together).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(alone.len() == together.len() && furthest < 1e-5, "{furthest}");
    Ok(())
}

#[test]
fn a_rank_that_fails_ends_them_all() -> Result<()> {
    let output = run(2, tempfile::tempdir()?.path())?;
    assert!(
        !output.status.success()
            && String::from_utf8(output.stderr)?.contains("there is no train-images")
    );
    Ok(())
}
