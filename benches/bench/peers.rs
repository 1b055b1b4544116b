//! Runs peers.py, which times PyTorch and checks our outputs, and talks to it in lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;

use crate::table::Peer;
use crate::trial::Measurement;
use crate::workloads::Workload;

const SCRIPT: &str = include_str!("peers.py");

const MEND: &str = "the peers need PyTorch (choose a Python with --python, or pass --no-peers)";

#[derive(Deserialize)]
pub struct Reply {
    /// Our distance from the float64 reference; none if it is not a number or was not reached.
    pub error: Option<f64>,
    pub peers: Vec<Peer>,
    pub failures: Vec<String>,
}

pub struct Peers {
    process: Child,
    replies: BufReader<ChildStdout>,
    _script_folder: TempDir,
    /// PyTorch's version and device.
    pub description: String,
}

impl Peers {
    /// Starts Python and waits until PyTorch is ready on `device`.
    pub fn start(python: &str, device: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let script = folder.path().join("peers.py");
        std::fs::write(&script, SCRIPT)?;
        let mut process = Command::new(python)
            .arg(script)
            .arg(device)
            // Empty caches, so that torch.compile's first call is a compilation.
            .env("TORCHINDUCTOR_CACHE_DIR", folder.path().join("inductor"))
            .env("TRITON_CACHE_DIR", folder.path().join("triton"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("{MEND}: cannot run {python}"))?;
        let replies = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let mut peers =
            Self { process, replies, _script_folder: folder, description: String::new() };
        peers.description = peers.receive().context(MEND)?;
        Ok(peers)
    }

    /// Checks our output and times the peers. Python is idle at all other times.
    pub fn run(&mut self, workload: &Workload, ours: &Measurement) -> Result<Reply> {
        self.ask(&json!({"name": workload.name, "tolerance": workload.tolerance, "ours": ours}))
    }

    /// Times PyTorch on one of the transfers in runtime.rs.
    pub fn transfer(&mut self, name: &str, bytes: usize) -> Result<Reply> {
        self.ask(&json!({"name": name, "bytes": bytes}))
    }

    fn ask(&mut self, request: &serde_json::Value) -> Result<Reply> {
        let requests = self.process.stdin.as_mut().expect("stdin is piped");
        let sent = requests.write_all(format!("{request}\n").as_bytes());
        sent.context("peers.py has stopped")?;
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        let length = self.replies.read_line(&mut line)?;
        ensure!(length > 0, "peers.py has stopped");
        serde_json::from_str(&line).with_context(|| format!("peers.py replied {line:?}"))
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        // `wait` first closes the script's input, which ends it.
        let _ = self.process.wait();
    }
}
