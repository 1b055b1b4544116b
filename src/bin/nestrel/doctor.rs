//! `nestrel doctor`.

use std::path::{Path, PathBuf};

use nestrel::{Device, Target};
use nestrel_codegen::Toolkit;
use nestrel_dsl::Gpu;
use nestrel_runtime::glue;

const DRIVER_ADVICE: &str =
    "install NVIDIA's driver, which provides libcuda.so; until then, kernels run on the CPU";

pub fn report() -> String {
    let (mut rows, mut advice) =
        (vec![("nestrel", env!("CARGO_PKG_VERSION").to_string())], Vec::new());
    let version = glue::driver_version();
    rows.push((
        "driver",
        version.map_or("not found".into(), |version| {
            format!("supports CUDA {}.{}", version / 1000, version % 1000 / 10)
        }),
    ));
    advice.extend(version.is_none().then_some(DRIVER_ADVICE));
    for ordinal in 0..glue::gpu_count().unwrap_or(0).max(1) {
        match Device::cuda(ordinal) {
            Ok(device) => {
                rows.push(("gpu", format!("{device}, {}", device.target())));
                rows.extend(
                    device.target().gpu().into_iter().flat_map(limits).map(|limit| ("", limit)),
                );
            }
            Err(error) => rows.push(("gpu", format!("none at cuda:{ordinal}: {error}"))),
        }
    }
    rows.push((
        "default",
        Device::best().map_or_else(|error| error.to_string(), |device| device.to_string()),
    ));

    let toolkit @ Toolkit { assemblers, libdevice } = Toolkit::get();
    let found = |path: &Option<PathBuf>, without: &str| {
        path.as_ref().map_or(format!("not found; {without}"), |path| path.display().to_string())
    };
    let target = Device::cuda(0).map_or(Target::sm_90(), |device| device.target().clone());
    let arch = target.gpu().map_or(0, |gpu| gpu.arch);
    for ptxas in assemblers {
        let release = ptxas.release().map(|(major, minor)| format!("release {major}.{minor}"));
        let shortcoming = ptxas.shortcoming(arch).map(|why| format!("passed over: {why}"));
        rows.push(("ptxas", ptxas.path.display().to_string()));
        rows.push(("", shortcoming.or(release).unwrap_or("it does not run".into())));
        if toolkit.ptxas(arch) == Some(&ptxas.path) {
            break;
        }
    }
    let has_ptxas = toolkit.ptxas(arch).is_some();
    if !has_ptxas {
        rows.push((
            "ptxas",
            found(&None, "the driver will compile PTX, and `--stage cubin` fails"),
        ));
    }
    rows.push((
        "libdevice",
        found(libdevice, "GPU kernels cannot use functions such as `exp` and `sin`"),
    ));
    advice.extend((!has_ptxas || libdevice.is_none()).then_some(Toolkit::ADVICE));
    rows.push(("cache", nestrel::cache_folder().map_or("off".into(), |folder| cache(&folder))));

    rows.extend(advice.into_iter().map(|advice| ("to do", advice.into())));
    rows.iter().map(|(label, text)| format!("{label:10} {text}\n")).collect()
}

fn limits(gpu: &Gpu) -> [String; 3] {
    let Gpu {
        multiprocessors,
        threads_per_multiprocessor,
        threads_per_block,
        registers_per_block,
        ..
    } = gpu;
    [
        format!("{multiprocessors} multiprocessors of {threads_per_multiprocessor} threads"),
        format!(
            "a block: {threads_per_block} threads, {registers_per_block} registers, {} KiB of shared memory",
            gpu.shared_bytes_per_block >> 10
        ),
        format!(
            "a launch: {} blocks, {} bytes of parameters",
            gpu.blocks_per_launch, gpu.parameter_bytes
        ),
    ]
}

fn cache(folder: &Path) -> String {
    let state = match std::fs::read_dir(folder) {
        Ok(files) => {
            let sizes: Vec<_> =
                files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).collect();
            format!("{} files, {} KiB", sizes.len(), sizes.iter().sum::<u64>().div_ceil(1 << 10))
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "not made yet".into(),
        Err(error) => format!("cannot be read: {error}; set NESTREL_CACHE to another folder"),
    };
    format!("{} ({state})", folder.display())
}
