//! The bytes of a stored file: integers of variable length, lists, and strings that are kept once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// Lists nest no deeper than this, so that no file can exhaust the stack.
const DEEPEST: usize = 512;

/// What can be written to a file, and read back. Reading gives `None` for malformed bytes.
pub trait Stored: Sized {
    fn put(&self, to: &mut Writer);
    fn get(from: &mut Reader<'_>) -> Option<Self>;
}

#[derive(Default)]
pub struct Writer {
    pub bytes: Vec<u8>,
    strings: FxHashMap<Vec<u8>, u64>,
}

pub struct Reader<'a> {
    pub rest: &'a [u8],
    strings: Vec<Arc<[u8]>>,
    depth: usize,
}

impl Writer {
    /// A string is 0, its length and its bytes; or the number, from 1, of an earlier one.
    pub fn string(&mut self, string: &[u8]) {
        if let Some(&earlier) = self.strings.get(string) {
            return earlier.put(self);
        }
        self.strings.insert(string.to_vec(), self.strings.len() as u64 + 1);
        (0u64, string.len() as u64).put(self);
        self.bytes.extend(string);
    }

    fn list<T: Stored>(&mut self, items: &[T]) {
        (items.len() as u64).put(self);
        items.iter().for_each(|item| item.put(self));
    }
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, strings: Vec::new(), depth: 0 }
    }

    pub fn string(&mut self) -> Option<Arc<[u8]>> {
        if let Some(earlier) = u64::get(self)?.checked_sub(1) {
            return self.strings.get(earlier as usize).cloned();
        }
        let len = u64::get(self)? as usize;
        self.strings.push(self.rest.split_off(..len)?.into());
        self.strings.last().cloned()
    }
}

/// Seven bits to a byte, the lowest first; the top bit says that more follow.
impl Stored for u128 {
    fn put(&self, to: &mut Writer) {
        let mut rest = *self;
        while rest >= 0x80 {
            to.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        to.bytes.push(rest as u8);
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        let mut value = 0;
        for shift in (0..128).step_by(7) {
            let byte = *from.rest.split_off_first()?;
            value |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

/// Stores `$ty` by way of other types.
macro_rules! stored_as {
    ($(
        $ty:ty $([$generic:ident])?: |$value:ident, $to:ident| $put:expr, |$from:ident| $get:expr;
    )*) => {$(
        impl$(<$generic: Stored>)? Stored for $ty {
            fn put(&self, $to: &mut Writer) {
                let $value = self;
                $put
            }

            fn get($from: &mut Reader<'_>) -> Option<Self> {
                $get
            }
        }
    )*};
}

stored_as! {
    u64: |n, to| u128::from(*n).put(to), |from| u128::get(from)?.try_into().ok();
    usize: |n, to| (*n as u128).put(to), |from| u128::get(from)?.try_into().ok();
    u32: |n, to| u128::from(*n).put(to), |from| u128::get(from)?.try_into().ok();
    bool: |flag, to| u128::from(*flag).put(to), |from| Some(u128::get(from)? != 0);
    i128: |n, to| (((n << 1) ^ (n >> 127)) as u128).put(to),
        |from| u128::get(from).map(|n| (n >> 1) as i128 ^ -((n & 1) as i128));
    [u8; 32]: |bytes, to| to.bytes.extend(bytes), |from| from.rest.split_off(..32)?.try_into().ok();
    Arc<[u8]>: |bytes, to| to.string(bytes), |from| from.string();
    Vec<u8>: |bytes, to| to.string(bytes), |from| Some(from.string()?.to_vec());
    String: |text, to| to.string(text.as_bytes()), |from| String::from_utf8(Vec::get(from)?).ok();
    Arc<str>: |text, to| to.string(text.as_bytes()), |from| String::get(from).map(Into::into);
    Option<T> [T]: |item, to| to.list(item.as_slice()), |from| Some(Vec::get(from)?.pop());
    Box<T> [T]: |item, to| T::put(item, to), |from| T::get(from).map(Box::new);
    [bool; 2]: |pair, to| to.list(pair), |from| Vec::get(from)?.try_into().ok();
    Arc<[T]> [T]: |items, to| to.list(items), |from| Vec::get(from).map(Into::into);
    Arc<[T; 2]> [T]: |pair, to| to.list(&**pair),
        |from| Vec::get(from)?.try_into().ok().map(Arc::new);
    Vec<T> [T]: |items, to| to.list(items), |from| {
        let len = u64::get(from).filter(|_| from.depth < DEEPEST)?;
        from.depth += 1;
        let items = (0..len).map(|_| T::get(from)).collect();
        from.depth -= 1;
        items
    };
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, to: &mut Writer) {
        self.0.put(to);
        self.1.put(to);
    }

    fn get(from: &mut Reader<'_>) -> Option<Self> {
        Some((A::get(from)?, B::get(from)?))
    }
}

/// Stores the fields of each struct in the order listed.
macro_rules! records {
    ($($ty:ident { $($field:ident),* })*) => {$(
        impl Stored for $ty {
            fn put(&self, to: &mut Writer) {
                let Self { $($field),* } = self;
                $($field.put(to);)*
            }

            fn get(from: &mut Reader<'_>) -> Option<Self> {
                Some(Self { $($field: Stored::get(from)?),* })
            }
        }
    )*};
}

/// Stores each variant of an enum as its number, and then its fields in the order listed. A
/// variant after `=>` stands for any that a non-exhaustive enum has beyond the list.
macro_rules! choices {
    ($($ty:ident {
        $($tag:literal $variant:ident $(($($item:ident),*))? $({ $($field:ident),* })?),* $(,)?
    } $(=> $other:path;)?)*) => {$(
        impl Stored for $ty {
            fn put(&self, writer: &mut Writer) {
                match self {
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        u32::put(&$tag, writer);
                        $($($item.put(writer);)*)?
                        $($($field.put(writer);)*)?
                    })*
                    $(_ => $other.put(writer),)?
                }
            }

            fn get(from: &mut Reader<'_>) -> Option<Self> {
                match u32::get(from)? {
                    $($tag => {
                        $($(let $item = Stored::get(from)?;)*)?
                        $($(let $field = Stored::get(from)?;)*)?
                        Some(Self::$variant $(($($item),*))? $({ $($field),* })?)
                    })*
                    _ => None,
                }
            }
        }
    )*};
}

pub(super) use {choices, records, stored_as};
