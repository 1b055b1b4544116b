//! Finding the two parts of the CUDA toolkit that compilation uses.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// Where `ptxas` and libdevice are, if anywhere.
#[derive(Debug)]
pub struct Toolkit {
    /// In the order of the search. Without one, the driver compiles the PTX.
    pub assemblers: Vec<Ptxas>,
    /// Without it, kernels cannot use functions such as `exp` and `sin`.
    pub libdevice: Option<PathBuf>,
}

/// One `ptxas`.
#[derive(Debug)]
pub struct Ptxas {
    pub path: PathBuf,
    release: OnceLock<Option<(u32, u32)>>,
}

impl Ptxas {
    /// The release of CUDA that it belongs to, if it tells.
    pub fn release(&self) -> Option<(u32, u32)> {
        *self.release.get_or_init(|| {
            let output = Command::new(&self.path).arg("--version").output().ok()?;
            let text = String::from_utf8_lossy(&output.stdout).into_owned();
            let (major, rest) = text.split_once("release ")?.1.split_once('.')?;
            Some((major.parse().ok()?, rest.split(',').next()?.trim().parse().ok()?))
        })
    }

    /// Why it cannot compile for `sm_{arch}`, if it is too old for that.
    pub fn shortcoming(&self, arch: u32) -> Option<String> {
        let (major, minor) = match arch {
            ..100 => (12, 0),
            100 | 101 | 120 => (12, 8),
            103 | 121 => (12, 9),
            _ => (13, 0),
        };
        let (has, and) = self.release().filter(|&release| release < (major, minor))?;
        Some(format!("release {has}.{and} is too old for sm_{arch}, which needs {major}.{minor}"))
    }
}

impl Toolkit {
    /// What to tell someone who lacks a part.
    pub const ADVICE: &str = "install the CUDA toolkit, or the PyPI packages `nvidia-cuda-nvcc` and `nvidia-nvvm`, and set NESTREL_CUDA_TOOLKIT to the folder that holds `bin/ptxas` and `nvvm/libdevice`";

    /// Looks only in `NESTREL_CUDA_TOOLKIT` if that is set, and else in the usual places.
    pub fn get() -> &'static Self {
        static FOUND: OnceLock<Toolkit> = OnceLock::new();
        FOUND.get_or_init(|| {
            let roots = folder("NESTREL_CUDA_TOOLKIT").map_or_else(usual_roots, |root| vec![root]);
            let find = |part: &'static str| {
                roots.iter().map(move |root| root.join(part)).filter(|path| path.is_file())
            };
            let mut assemblers = Vec::<Ptxas>::new();
            for path in find("bin/ptxas").filter_map(|path| std::path::absolute(path).ok()) {
                let is_new = assemblers.iter().all(|known| known.path != path);
                assemblers.extend(is_new.then(|| Ptxas { path, release: OnceLock::new() }));
            }
            Self { assemblers, libdevice: find("nvvm/libdevice/libdevice.10.bc").next() }
        })
    }

    /// The first `ptxas` that is not too old for `sm_{arch}`.
    pub fn ptxas(&self, arch: u32) -> Option<&Path> {
        let serves = |ptxas: &&Ptxas| ptxas.shortcoming(arch).is_none();
        self.assemblers.iter().find(serves).map(|ptxas| &*ptxas.path)
    }
}

fn folder(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn usual_roots() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter_map(|bin| {
        Some(bin.join("ptxas").canonicalize().ok()?.parent()?.parent()?.to_owned())
    });
    let data = folder("XDG_DATA_HOME").or_else(|| Some(folder("HOME")?.join(".local/share")));
    (["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(folder).chain(on_path))
        .chain(
            ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"]
                .map(|root| Path::new(root).to_owned()),
        )
        .chain(data.map(|data| data.join("nestrel/cuda")))
        .collect()
}
