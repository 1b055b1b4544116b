//! `nestrel run`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use nestrel::{Device, Kernel};
use nestrel_dsl::ir::ParamKind;

use crate::arguments;
use crate::npy::Npy;
use crate::source::Source;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    /// A .npy file or a number for each parameter
    #[arg(value_name = "ARG")]
    arguments: Vec<PathBuf>,
    /// cuda, cuda:N, cpu or sim [default: NESTREL_DEVICE, or the first GPU, or else the CPU]
    #[arg(long, value_parser = device_name)]
    device: Option<String>,
    /// Write array argument K here as argK.npy, and array result K as resultK.npy
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Checks only the spelling: a GPU that is missing is a failure, and no mistake of usage.
fn device_name(name: &str) -> Result<String> {
    let is_numbered =
        name.strip_prefix("cuda:").is_some_and(|number| number.parse::<usize>().is_ok());
    anyhow::ensure!(
        is_numbered || ["cuda", "cpu", "sim"].contains(&name),
        "use cuda, cuda:N, cpu or sim"
    );
    Ok(name.into())
}

impl Run {
    pub fn perform(&self) -> Result<()> {
        let program = self.source.import()?;
        let mut given = arguments::read(&program, &self.arguments)?;
        let device = self.device.as_deref().map_or_else(Device::best, str::parse)?;
        if let Some(folder) = &self.out {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let params = program.signature.params.clone();
        let result_types: Vec<_> =
            program.signature.results.iter().map(|&array| program[array].ty).collect();

        let mut args: Vec<_> = given
            .iter_mut()
            .zip(&params)
            .map(|(given, param)| given.elements.arg(&param.kind))
            .collect();
        let results = Kernel::from_program(Ok(program)).call(&device, &mut args)?;
        drop(args);

        for (given, param) in given.iter().zip(&params) {
            if matches!(param.kind, ParamKind::Array { .. }) {
                self.save(&param.name, || Npy { ty: given.stored_as, ..given.elements.to_npy() })?;
            }
        }
        for (position, ty) in result_types.into_iter().enumerate() {
            let (name, result) =
                (format!("result{position}"), arguments::result(&results, position, ty)?);
            match result.scalar() {
                Some(scalar) => crate::print(format!("{scalar}\n"))?,
                None if self.out.is_none() => {
                    eprintln!("note: {name} is an array; `--out DIR` saves it")
                }
                None => {}
            }
            self.save(&name, || result.to_npy())?;
        }
        crate::print("")
    }

    fn save(&self, name: &str, array: impl FnOnce() -> Npy) -> Result<()> {
        let Some(path) = self.out.as_ref().map(|folder| folder.join(format!("{name}.npy"))) else {
            return Ok(());
        };
        let write = || array().write(std::fs::File::create(&path)?);
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
