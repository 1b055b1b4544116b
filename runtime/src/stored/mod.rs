//! Executables in files: those compiled ahead of time, and the entries of the cache.
//!
//! A file is [`MAGIC`], the version as four bytes with the lowest first, the BLAKE3 hash of the
//! rest, and then one value in the form of `schema.rs`.

#![forbid(unsafe_code)]

mod codec;
pub mod installed;
mod key;
mod packed;
pub mod precompiled;
mod schema;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::Path;

pub use codec::Stored;
use codec::{Reader, Writer};
pub use key::{key, key_of_version_1};
use nestrel_dsl::ir::{StmtKind, TileOp, walk, walk_mut};
use nestrel_dsl::{Error, ErrorKind, Executable, Result};

const MAGIC: &[u8; 8] = b"NESTREL\0";
/// Version 2 has other keys than version 1, and only adds to its forms.
const VERSION: u32 = 2;

pub type Digest = [u8; 32];

fn encode(value: &impl Stored) -> Vec<u8> {
    let mut writer = Writer::default();
    value.put(&mut writer);
    writer.bytes
}

fn decode<T: Stored>(bytes: &[u8]) -> Option<T> {
    let mut reader = Reader::new(bytes);
    T::get(&mut reader).filter(|_| reader.rest.is_empty())
}

/// The hash of a value's stored form.
pub fn hash(value: &impl Stored) -> Digest {
    blake3::hash(&encode(value)).into()
}

/// The bytes of a file that holds `value`.
pub fn seal(value: &impl Stored) -> Vec<u8> {
    let payload = encode(value);
    [MAGIC, &VERSION.to_le_bytes()[..], blake3::hash(&payload).as_bytes(), &payload].concat()
}

/// The value in a file. An error reads on from the file's name.
pub fn unseal<T: Stored>(file: &[u8]) -> Result<T> {
    let refuse = |why: &str| Error::new(ErrorKind::Compile, why);
    let damaged = || refuse("is damaged or cut short; compile it again");
    let newer = || refuse("was written by a newer Nestrel; update, or compile it again");
    let rest = file.strip_prefix(MAGIC).ok_or_else(|| refuse("holds no compiled kernels"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (checksum, payload) = rest.split_first_chunk::<32>().ok_or_else(damaged)?;
    match u32::from_le_bytes(*version) {
        0 => return Err(damaged()),
        1..=VERSION => {}
        _ => return Err(newer()),
    }
    if blake3::hash(payload) != *checksum {
        return Err(damaged());
    }
    decode(payload).ok_or_else(newer)
}

/// Drops the bodies of the launches, which only the simulator reads.
pub fn strip(executable: &mut Executable) {
    walk_mut(&mut executable.program.body, &mut |stmt| {
        if let StmtKind::Launch(launch) = &mut stmt.kind {
            // A barrier of the grid, or an overlap with other launches, decides how it is launched.
            let mut kept = Vec::new();
            walk(&launch.body, &mut |stmt| match &stmt.kind {
                StmtKind::GridBarrier(_) if kept.is_empty() => kept.push(stmt.clone()),
                StmtKind::Tile(it)
                    if matches!(it.op, TileOp::LetNextStart | TileOp::AwaitAnyEarlier) =>
                {
                    kept.push(stmt.clone())
                }
                _ => {}
            });
            launch.body = kept;
        }
    });
}

/// What the names of unfinished files start with.
pub const DRAFT_PREFIX: &str = ".nestrel-draft-";

/// Writes a file so that a reader sees the whole of it, or what was there before.
pub fn write_whole(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut draft = builder.prefix(DRAFT_PREFIX).tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
