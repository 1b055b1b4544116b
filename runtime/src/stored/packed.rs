//! Compression, without which a kernel's variants would repeat most of each other's code.

use std::io::{Read, Write};

use lzma_rust2::{Lzma2Options, Lzma2Reader, Lzma2Writer};

use super::codec::{Reader, Stored, Writer};
use super::{decode, encode};

/// Part of the format. It spans several variants.
const DICTIONARY_BYTES: u32 = 4 << 20;
/// Quick enough for a build script, which is not optimised.
const PRESET: u32 = 2;

/// A value that is stored as one string of raw LZMA2.
#[derive(Clone, Debug, Default)]
pub struct Packed<T>(pub T);

impl<T: Stored> Stored for Packed<T> {
    fn put(&self, to: &mut Writer) {
        let mut options = Lzma2Options::with_preset(PRESET);
        options.lzma_options.dict_size = DICTIONARY_BYTES;
        let mut packer = Lzma2Writer::new(Vec::new(), options);
        let packed = packer.write_all(&encode(&self.0)).and_then(|()| packer.finish());
        to.string(&packed.expect("writing to memory does not fail"));
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        let mut bytes = Vec::new();
        Lzma2Reader::new(&*from.string()?, DICTIONARY_BYTES, None).read_to_end(&mut bytes).ok()?;
        decode(&bytes).map(Self)
    }
}
