//! Kernels that are compiled ahead of time.

use std::fmt;
use std::io::Read;
use std::path::Path;

use nestrel_dsl::{Error, ErrorKind, Executable, Result};

use super::installed::install;
use super::packed::Packed;
use super::{Digest, MAGIC, seal, strip, write_whole};
use crate::Device;

/// The code of one or more kernels for one or more targets, for every size.
///
/// `Kernel::compile` makes it, and [`Device::load`] takes its file.
#[derive(Clone, Default)]
pub struct Precompiled {
    /// The variants of each kernel for each target, best first, by the key of its source.
    entries: Packed<Entries>,
}

pub(super) type Entries = Vec<(Digest, Vec<Executable>)>;

pub fn precompiled(digest: Digest, mut variants: Vec<Executable>) -> Precompiled {
    variants.iter_mut().for_each(strip);
    Precompiled { entries: Packed(vec![(digest, variants)]) }
}

pub fn variants_in(code: &Precompiled) -> Vec<Executable> {
    code.entries.0.iter().flat_map(|(_, variants)| variants.clone()).collect()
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

impl Device {
    /// Takes the kernels in a file from [`Precompiled::save`]. Later calls of them on this device
    /// use that code, and compile nothing.
    ///
    /// A file is code: load only what you would run. One that is damaged, or has nothing for this
    /// device, is refused. Code for a kernel that has been edited since is never used, and its first
    /// call says so.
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
