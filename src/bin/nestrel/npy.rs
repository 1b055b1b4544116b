//! NumPy's `.npy` files, of plain numbers.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use ndarray_npy::npy::header::{Header, Layout, ParseHeaderError, ReadHeaderError};
use nestrel_dsl::ir::Type;

/// The magic string, the version and the header's length take no more than this.
const PREFIX_BYTES: usize = 12;
const NOT_NUMBERS: &str = "the elements must be plain numbers, not records";

/// Each type with its code, less the byte order. `V2` is how `ml_dtypes` saves a `bfloat16`.
const CODES: [(Type, &str); 13] = [
    (Type::Bool, "b1"),
    (Type::I8, "i1"),
    (Type::I16, "i2"),
    (Type::I32, "i4"),
    (Type::I64, "i8"),
    (Type::U8, "u1"),
    (Type::U16, "u2"),
    (Type::U32, "u4"),
    (Type::U64, "u8"),
    (Type::F16, "f2"),
    (Type::BF16, "V2"),
    (Type::F32, "f4"),
    (Type::F64, "f8"),
];

pub struct Npy {
    pub ty: Type,
    pub shape: Vec<usize>,
    pub is_column_major: bool,
    /// Little-endian.
    pub data: Vec<u8>,
}

impl Npy {
    pub fn parse(mut file: Vec<u8>) -> Result<Self> {
        let (Header { type_descriptor, layout, shape }, data) = split(&file)?;
        let code = type_descriptor.as_string().context(NOT_NUMBERS)?;
        let ty =
            CODES.iter().find(|(_, known)| *known == code.trim_start_matches(['<', '>', '|', '=']));
        let ty =
            ty.with_context(|| format!("elements of NumPy's type `{code}` are not supported"))?.0;
        let needed = shape.iter().try_fold(ty.bytes(), |bytes, &extent| bytes.checked_mul(extent));
        ensure!(
            needed == Some(data.len()),
            "the file has {} bytes of data, which is not {ty}{shape:?}",
            data.len()
        );

        file.drain(..file.len() - data.len());
        if code.starts_with('>') {
            file.chunks_exact_mut(ty.bytes()).for_each(<[u8]>::reverse);
        }
        Ok(Self { ty, shape, is_column_major: layout.is_fortran(), data: file })
    }

    pub fn write(self, mut out: impl Write) -> Result<()> {
        let code = CODES.iter().find(|(ty, _)| *ty == self.ty).map_or("", |(_, code)| code);
        let endian = if self.ty.bytes() == 1 { '|' } else { '<' };
        let header = Header {
            type_descriptor: format!("'{endian}{code}'").parse()?,
            layout: if self.is_column_major { Layout::Fortran } else { Layout::Standard },
            shape: self.shape,
        };
        header.write(&mut out)?;
        Ok(out.write_all(&self.data)?)
    }
}

/// The header, and the data after it.
fn split(mut file: &[u8]) -> Result<(Header, &[u8])> {
    ensure!(
        !file.starts_with(b"PK"),
        "this is a zip archive such as `.npz`; save each array with `numpy.save`"
    );
    ensure!(file.starts_with(b"\x93NUMPY"), "this is not a `.npy` file");
    // The parser's time doubles with each level of nesting, and plain numbers need only the shape's.
    let line = file.iter().skip(PREFIX_BYTES).take_while(|&&byte| byte != b'\n');
    ensure!(line.filter(|byte| b"([{".contains(byte)).count() <= 2, NOT_NUMBERS);
    match Header::from_reader(&mut file) {
        Ok(header) => Ok((header, file)),
        Err(ReadHeaderError::Io(_)) => bail!("the `.npy` header is cut short"),
        Err(ReadHeaderError::Parse(ParseHeaderError::DictParse(_))) => {
            bail!("the `.npy` header is malformed; load the array and save it again with NumPy")
        }
        Err(ReadHeaderError::Parse(error)) => bail!("the `.npy` header is wrong: {error}"),
    }
}
