//! Finding the two parts of the CUDA toolkit that compilation uses.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Where `ptxas` and libdevice are, if anywhere.
#[derive(Debug)]
pub struct Toolkit {
    /// Without it, the driver compiles the PTX.
    pub ptxas: Option<PathBuf>,
    /// Without it, kernels cannot use functions such as `exp` and `sin`.
    pub libdevice: Option<PathBuf>,
}

impl Toolkit {
    /// What to tell someone who lacks a part.
    pub const ADVICE: &str = "install the CUDA toolkit, or the PyPI packages `nvidia-cuda-nvcc` and `nvidia-nvvm`, and set NESTREL_CUDA_TOOLKIT to the folder that holds `bin/ptxas` and `nvvm/libdevice`";

    /// Looks only in `NESTREL_CUDA_TOOLKIT` if that is set, and else in the usual places.
    pub fn get() -> &'static Self {
        static FOUND: OnceLock<Toolkit> = OnceLock::new();
        FOUND.get_or_init(|| {
            let roots = folder("NESTREL_CUDA_TOOLKIT").map_or_else(usual_roots, |root| vec![root]);
            let find =
                |part: &str| roots.iter().map(|root| root.join(part)).find(|path| path.is_file());
            Self { ptxas: find("bin/ptxas"), libdevice: find("nvvm/libdevice/libdevice.10.bc") }
        })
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
