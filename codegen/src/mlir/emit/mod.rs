//! Writes a program at any stage as the text of an MLIR module.
//!
//! In-order code uses `affine` operations wherever MLIR allows them, and `scf` and `memref`
//! elsewhere. Launches use `scf` throughout, with each integer as narrow as its range permits.

mod arithmetic;
mod control;
mod eighths;
mod fields;
mod functions;
mod host;
mod integers;
mod memory;
mod signals;
mod tiles;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::functions::{
    MAP_ALIGNMENT, cpu_module, device_module, finished_module, whole_module,
};
use self::integers::Width;
use self::memory::Memref;
use crate::analysis::facts::Facts;
use crate::scoped::Scoped;

/// Appends one line, with its source location.
macro_rules! emit {
    ($emitter:expr, $($text:tt)+) => {{
        let text = format!($($text)+);
        $emitter.located(&text)
    }};
}

/// Appends an operation with one result, and gives that.
macro_rules! op {
    ($emitter:expr, $($text:tt)+) => {{
        let text = format!($($text)+);
        let result = $emitter.fresh();
        $emitter.located(&format!("{result} = {text}"));
        result
    }};
}

use {emit, op};

/// The name of an MLIR value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ssa(u32);

impl Display for Ssa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// What the code is for.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    /// In-order code, or the host's part of a scheduled program.
    Host,
    Gpu,
    Cpu,
}

/// How a variable is held.
#[derive(Clone, Copy)]
enum Held {
    /// In its own type.
    Machine(Ssa),
    /// As a signed integer of a width that all its values fit.
    Exact(Ssa, Width),
}

/// What has been computed in the regions that are open.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Computed {
    Constant(String),
    Index(Index, Width),
    /// The address of an array.
    Start(ArrayId),
    /// That of a stage of swizzled tiles, as a group multiply takes it.
    Stage(ArrayId, Index),
}

struct Emitter<'a> {
    program: &'a Program,
    facts: &'a mut Facts,
    side: Side,
    /// Whether accesses have been flattened.
    flat: bool,
    /// Whether there is a device with its own memory.
    has_device: bool,
    /// The arrays that are copied to or from there.
    copied: FxHashSet<ArrayId>,
    text: String,
    depth: usize,
    values: u32,
    at: SiteId,
    sites: FxHashSet<SiteId>,
    vars: FxHashMap<Var, Held>,
    /// The variables that are a few bits of a word which was loaded.
    fields: FxHashMap<Var, fields::Field>,
    /// The variables that may stand in an affine map: as a symbol, or else as a dimension.
    affine: FxHashMap<Var, bool>,
    /// The current value of each scalar that is not in memory.
    registers: FxHashMap<ArrayId, Ssa>,
    memrefs: FxHashMap<ArrayId, Memref>,
    /// The tensor maps of the launch.
    maps: Vec<Ssa>,
    computed: Scoped<Computed, Ssa>,
    /// The declarations of the functions that are called.
    imports: BTreeSet<String>,
    /// The fields of each `!record` type.
    records: Vec<String>,
}

impl<'a> Emitter<'a> {
    fn new(program: &'a Program, facts: &'a mut Facts, flat: bool) -> Self {
        let (mut has_device, mut copied) = (false, FxHashSet::default());
        walk(&program.body, &mut |stmt| match stmt.kind {
            StmtKind::Launch(_) => has_device = true,
            StmtKind::Copy { from, to } => copied.extend([from, to]),
            _ => {}
        });
        Self {
            has_device,
            copied,
            program,
            facts,
            side: Side::Host,
            flat,
            text: String::new(),
            depth: 0,
            values: 0,
            at: SiteId::default(),
            sites: FxHashSet::default(),
            vars: FxHashMap::default(),
            fields: FxHashMap::default(),
            affine: FxHashMap::default(),
            registers: FxHashMap::default(),
            memrefs: FxHashMap::default(),
            maps: Vec::new(),
            computed: Scoped::default(),
            imports: BTreeSet::new(),
            records: Vec::new(),
        }
    }

    fn fresh(&mut self) -> Ssa {
        self.values += 1;
        Ssa(self.values - 1)
    }

    fn line(&mut self, text: &str) {
        let _ = writeln!(self.text, "{:1$}{text}", "", 2 * self.depth);
    }

    fn located(&mut self, text: &str) {
        self.sites.insert(self.at);
        let _ = writeln!(self.text, "{:1$}{text} loc(#at{2})", "", 2 * self.depth, self.at.0);
    }

    /// Writes the inside of a region, whose values end with it.
    fn region<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        let (computed, facts, at) = (self.computed.mark(), self.facts.mark(), self.at);
        self.depth += 1;
        let result = fill(self);
        self.depth -= 1;
        self.computed.restore(computed);
        self.facts.leave(facts);
        self.at = at;
        result
    }

    fn cached(&mut self, key: Computed, compute: impl FnOnce(&mut Self) -> Ssa) -> Ssa {
        self.computed.get(&key).copied().unwrap_or_else(|| {
            let value = compute(self);
            self.computed.insert(key, value);
            value
        })
    }

    fn literal(&mut self, text: String) -> Ssa {
        self.cached(Computed::Constant(text.clone()), |this| op!(this, "arith.constant {text}"))
    }

    fn type_name(&self, ty: Type) -> &'static str {
        match ty {
            Type::Bool => "i1",
            Type::I8 | Type::U8 | Type::E4M3 | Type::E5M2 => "i8",
            Type::I16 | Type::U16 => "i16",
            Type::I32 | Type::U32 => "i32",
            Type::I64 | Type::U64 => "i64",
            // For `bf16` LLVM calls helpers that the process may not have.
            Type::BF16 if self.side == Side::Cpu => "i16",
            Type::BF16 => "bf16",
            Type::F16 => "f16",
            Type::F32 => "f32",
            Type::F64 => "f64",
        }
    }

    fn constant(&mut self, scalar: Scalar) -> Ssa {
        let ty = self.type_name(scalar.ty);
        self.literal(match scalar.ty {
            Type::Bool => scalar.to_string(),
            Type::F32 | Type::F64 if scalar.as_float().is_finite() => {
                let digits = format!("{:e}", scalar.as_float());
                format!(
                    "{} : {ty}",
                    if digits.contains('.') { digits } else { digits.replace('e', ".0e") }
                )
            }
            _ if scalar.ty.is_float() => format!("{:#x} : {ty}", scalar.bits),
            _ => format!("{} : {ty}", scalar.as_int()),
        })
    }

    /// An operand in its own type.
    fn value(&mut self, value: Value) -> Ssa {
        match value {
            Value::Const(scalar) => self.constant(scalar),
            Value::Var(var) => match self.vars[&var] {
                Held::Machine(name) => name,
                Held::Exact(name, width) => {
                    self.resize(name, width, Width::Bits(var.ty.bits()), true)
                }
            },
        }
    }

    /// The finished text, with the types and the locations that it refers to.
    fn finish(mut self) -> String {
        let mut sites: Vec<_> = self.sites.iter().map(|site| site.0).collect();
        sites.sort_unstable();
        for id in sites {
            let Site { file, line, column, .. } = &self.program[SiteId(id)];
            // The name goes on into PTX, which takes only printable ASCII and has its own escapes.
            let plain = |c: char| {
                if c.is_ascii_graphic() && !matches!(c, '"' | '\\') || c == ' ' { c } else { '_' }
            };
            let file: String = file.chars().map(plain).collect();
            let _ = writeln!(self.text, "#at{id} = loc(\"{file}\":{line}:{column})");
        }
        let alias = |(number, fields)| format!("!record{number} = !llvm.struct<({fields})>\n");
        self.records.iter().enumerate().map(alias).collect::<String>() + &self.text
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Any text as an MLIR string.
fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}
