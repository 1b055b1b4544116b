//! Reads an MLIR file and imports it in a child process, since MLIR's parser can abort.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use nestrel::MlirOptions;
use nestrel_codegen::MAX_MLIR_BYTES;
use nestrel_dsl::ir::Program;
use nestrel_runtime::glue;

/// The hidden subcommand that the child runs.
pub const CHILD: &str = "import-from-stdin";
/// How long MLIR's parser and passes may take.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Source {
    /// MLIR text or bytecode; `-` is standard input
    file: PathBuf,
    /// The function to run [default: main, or the only public function]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Keep float reductions in order, and never fuse a multiply and an add
    #[arg(long)]
    strict: bool,
}

impl Source {
    fn is_stdin(&self) -> bool {
        self.file == Path::new("-")
    }

    fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".into() } else { self.file.display().to_string() }
    }

    fn read(&self) -> Result<Vec<u8>> {
        let (reader, size): (Box<dyn Read>, _) = if self.is_stdin() {
            (Box::new(std::io::stdin()), 0)
        } else {
            let file = File::open(&self.file)?;
            let size = file.metadata()?.len();
            (Box::new(file), size)
        };
        let (mut bytes, limit) = (Vec::new(), MAX_MLIR_BYTES as u64);
        let is_within =
            size <= limit && reader.take(limit + 1).read_to_end(&mut bytes)? <= MAX_MLIR_BYTES;
        ensure!(is_within, "it is over the limit of {} MiB", limit >> 20);
        Ok(bytes)
    }

    pub fn import(&self) -> Result<Program> {
        let name = self.name();
        let source = self.read().with_context(|| format!("cannot read {name}"))?;
        let mut child = Command::new(std::env::current_exe()?)
            .arg(CHILD)
            .args(self.entry.iter().map(|entry| format!("--entry={entry}")))
            .args(self.strict.then_some("--strict"))
            .args(["--", &name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start the process that parses MLIR")?;
        // A child that ends early says why below.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(&source));
        drop(source);
        let output = child.wait_with_output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        match (output.status.code(), said.split_once("error: ")) {
            (Some(0), _) => Ok(glue::unseal(&output.stdout)?),
            (Some(1), Some((_, message))) => Err(anyhow!("{}", message.trim_end())),
            _ => {
                let why = said
                    .lines()
                    .find(|line| !line.trim().is_empty())
                    .map_or(String::new(), |line| format!(": {line}"));
                bail!("{name}: MLIR crashed on this file ({}){why}", output.status)
            }
        }
    }

    /// Imports standard input, and writes the program to standard output.
    pub fn import_as_child(self) -> Result<()> {
        let (mut source, name) = (Vec::new(), self.name());
        std::io::stdin().read_to_end(&mut source)?;
        let options = MlirOptions::default().file(&name).strict(self.strict);
        let options = self.entry.into_iter().fold(options, MlirOptions::entry);
        std::thread::spawn(move || {
            std::thread::sleep(PATIENCE);
            eprintln!("error: {name}: importing takes more than {} seconds", PATIENCE.as_secs());
            std::process::exit(1);
        });
        crate::print(glue::seal(&nestrel_codegen::import(&source, &options)?))
    }
}
