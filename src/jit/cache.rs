//! The cache of compilations on disk. Whatever goes wrong with it only costs a compilation.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nestrel_dsl::ir::Program;
use nestrel_dsl::{Assumptions, Executable, Target};
use nestrel_runtime::glue::{self, Digest};

const EXTENSION: &str = "nestrel";
const DEFAULT_MIB: u64 = 1024;
/// An unfinished file this old has lost its writer.
const ABANDONED: Duration = Duration::from_secs(3600);

/// What a compilation leaves.
pub struct Compiled {
    pub executable: Executable,
    pub warnings: Vec<String>,
    pub tuned: Option<Picks>,
}

/// The picks that tuning found, and the sizes for which the options were ranked.
pub type Picks = (Vec<usize>, Vec<Option<i128>>);

/// An entry's key, and then the fields of [`Compiled`].
type Contents = ((Digest, Executable), (Vec<String>, Option<Picks>));

/// The place of one compilation in the cache.
pub struct Entry {
    folder: PathBuf,
    key: Digest,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where the cache is, unless it is off.
pub fn folder() -> Option<PathBuf> {
    if let Some(chosen) = variable("NESTREL_CACHE") {
        return (chosen != Path::new("off")).then_some(chosen);
    }
    let caches = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
    Some(caches.or_else(|| Some(variable("HOME")?.join(".cache")))?.join("nestrel"))
}

fn limit() -> u64 {
    let chosen = std::env::var("NESTREL_CACHE_MIB").ok().and_then(|text| text.parse::<f64>().ok());
    chosen.map_or(DEFAULT_MIB << 20, |mib| (mib * f64::from(1 << 20)) as u64)
}

impl Entry {
    /// Gives none where the cache is off.
    pub fn new(program: &Program, target: &Target, assumptions: &Assumptions) -> Option<Self> {
        let folder = folder()?;
        let compiler = format!("{} {}", env!("CARGO_PKG_VERSION"), nestrel_codegen::fingerprint());
        let inputs = ((compiler, glue::hash(program)), (target.clone(), assumptions.clone()));
        Some(Self { folder, key: glue::hash(&inputs) })
    }

    fn path(&self) -> PathBuf {
        let name: String = self.key.iter().map(|byte| format!("{byte:02x}")).collect();
        self.folder.join(name).with_extension(EXTENSION)
    }

    pub fn read(&self) -> Option<Compiled> {
        // The stages are written only by a compilation.
        if variable("NESTREL_DUMP").is_some() {
            return None;
        }
        let path = self.path();
        let ((key, executable), (warnings, tuned)): Contents = glue::unseal(&fs::read(&path).ok()?)
            .inspect_err(|why| tracing::warn!("{} {why}", path.display()))
            .ok()?;
        // Eviction goes by this time. A cache that is read-only does not evict.
        let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (key == self.key).then_some(Compiled { executable, warnings, tuned })
    }

    pub fn write(&self, Compiled { executable, warnings, tuned }: &Compiled) {
        let mut builder = fs::DirBuilder::new();
        // Whoever can write here can run code in the processes that read.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let contents: Contents =
            ((self.key, executable.clone()), (warnings.clone(), tuned.clone()));
        let bytes = glue::seal(&contents);
        let written = (builder.recursive(true).create(&self.folder))
            .and_then(|()| glue::write_whole(&self.path(), &bytes))
            .and_then(|()| evict(&self.folder, limit()));
        if let Err(error) = written {
            tracing::warn!("could not write to the cache in {}: {error}", self.folder.display());
        }
    }
}

/// Removes the entries that were used longest ago, and never a file that is not the cache's own.
fn evict(folder: &Path, limit: u64) -> std::io::Result<()> {
    let mut entries = Vec::new();
    for file in fs::read_dir(folder)?.flatten() {
        let (Ok(name), Ok(metadata)) = (file.file_name().into_string(), file.metadata()) else {
            continue;
        };
        let used = metadata.modified()?;
        let is_key =
            |stem: &str| stem.len() == 64 && stem.bytes().all(|byte| byte.is_ascii_hexdigit());
        if name.split_once('.').is_some_and(|(stem, rest)| is_key(stem) && rest == EXTENSION) {
            entries.push((used, metadata.len(), file.path()));
        } else if name.starts_with(glue::DRAFT_PREFIX)
            && used.elapsed().is_ok_and(|age| age > ABANDONED)
        {
            let _ = fs::remove_file(file.path());
        }
    }
    entries.sort();
    let mut room = Some(limit);
    for (_, bytes, path) in entries.into_iter().rev() {
        room = room.and_then(|room| room.checked_sub(bytes));
        if room.is_none() {
            // Another process may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
