//! Runs serve.py, which times the peers and checks our outputs, and talks to it in lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::catalogue::Workload;
use crate::table::Peer;
use crate::timing::Method;
use crate::trial::Prepared;

macro_rules! embed {
    ($($name:literal),*) => { &[$(($name, include_str!($name))),*] };
}

const SOURCES: &[(&str, &str)] = embed!(
    "serve.py",
    "data.py",
    "timing.py",
    "with_torch.py",
    "with_polybench.py",
    "with_jax.py",
    "with_cub.py",
    "cub.cu",
    "nvcc.py",
    "programs/__init__.py",
    "programs/program.py",
    "programs/attention.py",
    "programs/dependent.py",
    "programs/dependent.cu",
    "programs/gradients.py",
    "programs/irregular.py",
    "programs/irregular.cu",
    "programs/models.py",
    "programs/ordinary.py",
    "programs/sort.cu",
    "programs/tracer.cu",
    "programs/products.py",
    "programs/regular.py",
    "programs/regular.cu"
);

const MEND: &str = "the peers need PyTorch (choose a Python with --python, or pass --no-peers)";

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    Torch,
    Compile,
    Jax,
    Cub,
    Cuda,
    None,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// Whether the reference was reached.
    pub checked: bool,
    /// Our distance from the float64 reference; none if it is not a number.
    pub error: Option<f64>,
    pub peers: Vec<Peer>,
    pub failures: Vec<String>,
    /// The script can no longer use the GPU.
    broken: bool,
}

pub struct Peers {
    /// None after a failure, until the next request starts another.
    script: Option<Script>,
    command: Command,
    _folder: TempDir,
    /// The versions, and the peers that are left out.
    pub description: String,
}

impl Peers {
    /// Starts Python and waits until the peers are ready for the workloads in `names`.
    pub fn start(
        python: &str,
        has_gpu: bool,
        choices: &[Choice],
        names: &[&str],
        method: Method,
    ) -> Result<Self> {
        let folder = TempDir::new()?;
        std::fs::create_dir(folder.path().join("programs"))?;
        for (name, source) in SOURCES {
            std::fs::write(folder.path().join(name), source)?;
        }
        let device = if has_gpu { "cuda" } else { "cpu" };
        let setup = json!({"device": device, "peers": choices, "names": names, "method": method});
        let mut command = Command::new(python);
        command
            .arg(folder.path().join("serve.py"))
            .arg(setup.to_string())
            // Empty caches, so that torch.compile's first call is a compilation.
            .env("TORCHINDUCTOR_CACHE_DIR", folder.path().join("inductor"))
            .env("TRITON_CACHE_DIR", folder.path().join("triton"))
            // JAX would take most of the card for itself.
            .env("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            .env("JAX_PLATFORMS", if has_gpu { "cuda,cpu" } else { "cpu" })
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let (script, description) = Script::start(&mut command).context(MEND)?;
        Ok(Self { script: Some(script), command, _folder: folder, description })
    }

    /// Checks our output and times the peers. Python is idle at all other times.
    pub fn run(&mut self, workload: &Workload, ours: &Prepared) -> Result<Reply> {
        self.ask(&json!({"name": workload.name, "tolerance": workload.tolerance, "ours": ours}))
    }

    /// Times PyTorch on one of the transfers in runtime.rs.
    pub fn transfer(&mut self, name: &str, bytes: usize) -> Result<Reply> {
        self.ask(&json!({"name": name, "bytes": bytes, "method": Method::FULL}))
    }

    pub fn ask(&mut self, request: &Value) -> Result<Reply> {
        let mut script = match self.script.take() {
            Some(script) => script,
            None => Script::start(&mut self.command)?.0,
        };
        let requests = script.process.stdin.as_mut().expect("stdin is piped");
        requests.write_all(format!("{request}\n").as_bytes()).context(STOPPED)?;
        let reply: Reply = script.receive()?;
        self.script = (!reply.broken).then_some(script);
        Ok(reply)
    }
}

const STOPPED: &str = "the peers' script has stopped";

struct Script {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Script {
    fn start(command: &mut Command) -> Result<(Self, String)> {
        let python = command.get_program().display().to_string();
        let mut process = command.spawn().with_context(|| format!("cannot run {python}"))?;
        let replies = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let mut script = Self { process, replies };
        let description = script.receive()?;
        Ok((script, description))
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        let length = self.replies.read_line(&mut line)?;
        ensure!(length > 0, STOPPED);
        serde_json::from_str(&line).with_context(|| format!("the peers' script replied {line:?}"))
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // `wait` first closes the script's input, which ends it.
        let _ = self.process.wait();
    }
}
