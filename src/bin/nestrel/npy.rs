//! NumPy's `.npy` files, of plain numbers.

use anyhow::{Context, Result, bail, ensure};
use nestrel_dsl::ir::Type;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;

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
        ensure!(
            !file.starts_with(b"PK"),
            "this is a zip archive such as `.npz`; save each array with `numpy.save`"
        );
        let (length, rest) = match file.strip_prefix(MAGIC).context("this is not a `.npy` file")? {
            [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
            [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
            _ => bail!("the `.npy` header is cut short, or of an unknown version"),
        };
        let (header, data) =
            rest.split_at_checked(length as usize).context("the `.npy` header is cut short")?;
        let header =
            String::from_utf8_lossy(header).replace('"', "'").replace(char::is_whitespace, "");
        let field = |key: &str, open: &str, close: &[char]| {
            let value = header.split_once(&format!("'{key}':{open}"))?.1;
            Some(value.split_once(close)?.0)
        };

        let code = field("descr", "'", &['\''])
            .context("the elements must be plain numbers, not records")?;
        let ty =
            CODES.iter().find(|(_, known)| *known == code.trim_start_matches(['<', '>', '|', '=']));
        let ty =
            ty.with_context(|| format!("elements of NumPy's type `{code}` are not supported"))?.0;
        let is_column_major = match field("fortran_order", "", &[',', '}']) {
            Some(flag @ ("True" | "False")) => flag == "True",
            _ => bail!("the `.npy` header gives no order"),
        };
        let extents = field("shape", "(", &[')'])
            .context("the `.npy` header gives no shape")?
            .split_terminator(',');
        let shape = extents
            .map(|extent| extent.trim_end_matches('L').parse())
            .collect::<Result<Vec<usize>, _>>();
        let shape = shape.context("the `.npy` header has a malformed shape")?;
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
        Ok(Self { ty, shape, is_column_major, data: file })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let code = CODES.iter().find(|(ty, _)| *ty == self.ty).map_or("", |(_, code)| code);
        let (endian, order) = (
            if self.ty.bytes() == 1 { '|' } else { '<' },
            if self.is_column_major { "True" } else { "False" },
        );
        let extents: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        let shape = extents.join(", ") + if extents.len() == 1 { "," } else { "" };
        let header = format!(
            "{{'descr': '{endian}{code}', 'fortran_order': {order}, 'shape': ({shape}), }}"
        );
        let before = MAGIC.len() + 4;
        let width = (before + header.len() + 1).next_multiple_of(ALIGNMENT) - before - 1;
        let header = format!("{header:width$}\n");
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &self.data]
            .concat()
    }
}
