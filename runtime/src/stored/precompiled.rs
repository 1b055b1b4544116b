//! Kernels that are compiled ahead of time.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use nestrel_dsl::ir::Level;
use nestrel_dsl::{Error, ErrorKind, Executable, Image, Layout, Processor, Result};

use super::packed::Packed;
use super::{Digest, MAGIC, seal, strip, unseal, write_whole};
use crate::context::{Context, Kind};
use crate::host::Loaded;
use crate::{Device, lock};

/// The code of one or more kernels for one or more targets, for every size.
///
/// `Kernel::compile` makes it, and [`Device::load`] takes its file.
#[derive(Clone, Default)]
pub struct Precompiled {
    /// The variants of each kernel for each target, best first, by the digest of its source.
    entries: Packed<Entries>,
}

pub(super) type Entries = Vec<(Digest, Vec<Executable>)>;

pub fn precompiled(digest: Digest, mut variants: Vec<Executable>) -> Precompiled {
    variants.iter_mut().for_each(strip);
    Precompiled { entries: Packed(vec![(digest, variants)]) }
}

impl Precompiled {
    /// Adds other kernels, or the same for other targets. `collect` does this for many.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.entries.0.extend(other.entries.0);
        self
    }

    /// The contents of the file, for [`Device::load_bytes`].
    pub fn to_bytes(&self) -> Vec<u8> {
        seal(&self.entries)
    }

    /// Writes the file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_whole(path, &self.to_bytes()).map_err(|error| {
            Error::new(ErrorKind::Compile, format!("could not write {}: {error}", path.display()))
        })
    }
}

impl FromIterator<Self> for Precompiled {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        parts.into_iter().fold(Self::default(), Self::and)
    }
}

impl fmt::Debug for Precompiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let firsts = self.entries.0.iter().filter_map(|(_, variants)| variants.first());
        let names =
            firsts.map(|first| format!("{} for {}", first.program.signature.name, first.target));
        f.debug_list().entries(names).finish()
    }
}

/// The variants of one kernel that a device has been given. Each is loaded at its first call.
pub struct Installed(Vec<(Executable, Mutex<Option<Arc<Loaded>>>)>);

impl Device {
    /// Takes the kernels in a file from [`Precompiled::save`]. Later calls of them on this device
    /// use that code, and compile nothing.
    ///
    /// A file is code: load only what you would run. One that is damaged, or has nothing for this
    /// device, is refused. Code for a kernel that has been edited since is never used.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|mut file| {
            (&mut file).take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == MAGIC { file.read_to_end(&mut bytes) } else { Ok(0) }
        });
        let name = path.display();
        read.map_err(|error| {
            Error::new(ErrorKind::Compile, format!("could not read {name}: {error}"))
        })?;
        install(self.stream.context, &bytes)
            .map_err(|error| Error::new(error.kind(), format!("{name} {error}")))
    }

    /// As [`Device::load`], for a file's contents, such as `include_bytes!` gives.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<()> {
        install(self.stream.context, bytes)
            .map_err(|error| Error::new(error.kind(), format!("the data {error}")))
    }
}

/// How well code for a processor suits a device, if it runs there: best is its own architecture,
/// and then the newest whose shared memory it has.
fn suitability(code: &Processor, device: &Kind) -> Option<(bool, bool, u32)> {
    match (code, device) {
        (Processor::Cpu { .. }, Kind::Cpu) => Some((true, true, 0)),
        (Processor::Gpu(code), Kind::Cuda(_, gpu)) if code.arch <= gpu.arch => {
            let fits = code.shared_bytes_per_block <= gpu.shared_bytes_per_block;
            Some((code.arch == gpu.arch, fits, code.arch))
        }
        _ => None,
    }
}

fn install(context: &Context, file: &[u8]) -> Result<()> {
    let Packed::<Entries>(mut entries) = unseal(file)?;
    // A variant for Hopper alone is followed by one that later cards can run.
    let is_hopper = context.target.gpu().is_some_and(|gpu| gpu.arch == 90);
    for (_, variants) in &mut entries {
        variants.retain(|variant| is_hopper || !variant.images.iter().any(Image::needs_hopper));
    }
    entries.retain(|(_, variants)| !variants.is_empty());
    for variant in entries.iter().flat_map(|(_, variants)| variants) {
        let malformed = |error| Error::new(ErrorKind::Compile, format!("is malformed: {error}"));
        variant.program.verify(Level::Scheduled).map_err(malformed)?;
    }
    let rank = |variants: &[Executable]| suitability(variants[0].target.processor(), &context.kind);
    for (digest, variants) in &entries {
        let same = entries.iter().filter(|(other, _)| other == digest);
        if same.clone().all(|(_, variants)| rank(variants).is_none()) {
            let targets: Vec<_> =
                same.map(|(_, variants)| variants[0].target.to_string()).collect();
            let (kernel, targets) = (&variants[0].program.signature.name, targets.join(", "));
            let mend = match context.kind {
                Kind::Simulator => "the simulator takes no compiled code".into(),
                _ => format!("compile it for {}", context.target),
            };
            let message = format!("has `{kernel}` for {targets}, not for {}; {mend}", context.name);
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
    }
    // Each kernel's best entry comes last, and so replaces the others.
    entries.sort_by_key(|(_, variants)| rank(variants));
    lock(&context.installed).extend(entries.into_iter().map(|(digest, variants)| {
        let variants = variants.into_iter().map(|variant| (variant, Mutex::default()));
        (digest, Arc::new(Installed(variants.collect())))
    }));
    context.generation.fetch_add(1, Ordering::Release);
    Ok(())
}

/// The code that the device has been given for a kernel, if it has some that serves this call.
pub fn find_installed(
    device: &Device,
    digest: impl FnOnce() -> Digest,
    (integers, layouts): (&[i128], &[Layout]),
    load: impl FnOnce(&Executable) -> Result<Arc<Loaded>>,
) -> Result<Option<Arc<Loaded>>> {
    let all = &device.stream.context.installed;
    if lock(all).is_empty() {
        return Ok(None);
    }
    let digest = digest();
    let Some(installed) = lock(all).get(&digest).cloned() else { return Ok(None) };
    let best = installed.0.iter().find(|(variant, _)| variant.assumptions.admit(integers, layouts));
    let Some((executable, loaded)) = best else { return Ok(None) };
    let mut loaded = lock(loaded);
    if loaded.is_none() {
        *loaded = Some(load(executable)?);
    }
    Ok(loaded.clone())
}

/// Whether the device has been given code for any kernel of that name.
pub fn has_installed(device: &Device, name: &str) -> bool {
    let all = lock(&device.stream.context.installed);
    all.values().any(|installed| *installed.0[0].0.program.signature.name == *name)
}
