//! Printing and timing, as `mlir-runner`'s support libraries do them.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::importer::Importer;
use super::refusal;
use super::tree::{Operation, Ty};
use super::value::{Val, with_sign};

/// The functions that print their arguments, with their formats.
const PRINTERS: &[(&str, &str)] = &[
    ("printI64", "%ld"),
    ("printU64", "%lu"),
    ("printF16", "%g"),
    ("printBF16", "%g"),
    ("printF32", "%g"),
    ("printF64", "%g"),
    ("printOpen", "( "),
    ("printClose", " )"),
    ("printComma", ", "),
    ("printNewline", "\n"),
    ("printFlops", "%f GFLOPS\n"),
];

const PUNCTUATION: &[(&str, &str)] =
    &[("newline", "\n"), ("comma", ", "), ("open", "( "), ("close", " )")];

/// The most digits of a width or a precision.
const MAX_DIGITS: usize = 4;

impl Importer<'_> {
    /// Imports a call of a function that the file only declares.
    pub fn external(&mut self, op: &Operation, name: &str, args: &[Val]) -> Result<Vec<Val>> {
        // Older releases wrote `print_memref_f32`.
        let plain = name.trim_start_matches("_mlir_ciface_").replace('_', "").to_lowercase();
        let result = op.results.first().and_then(|&id| self.ty(id).machine());
        let printer = PRINTERS.iter().find(|row| row.0.eq_ignore_ascii_case(&plain));
        let value = match (&*plain, args, op.results.len()) {
            ("printflops", [flops], 0) if let Some((_, format)) = printer => {
                let flops = self.machine(flops).map(|flops| self.cast(flops, Type::F64))?;
                let giga = self.compute(Op::Div, &[flops, Scalar::float(Type::F64, 1e9).into()]);
                self.out().push(StmtKind::Print {
                    format: (*format).into(),
                    values: vec![giga],
                    to_stderr: true,
                });
                None
            }
            (_, _, 0) if let Some((_, format)) = printer => {
                self.printf(format, args).map(|()| None)?
            }
            (_, [memref @ Val::Memref(_)], 0)
                if let Some(kind) = plain.strip_prefix("printmemref") =>
            {
                self.print_memref(memref, kind).map(|()| None)?
            }
            ("rtclock", [], 1) if result == Some(Type::F64) => Some(self.clock().into()),
            ("nanotime", [], 1) if result == Some(Type::I64) => {
                let operands = [self.clock(), Scalar::float(Type::F64, 1e9).into()];
                let nanoseconds = self.compute(Op::Mul, &operands);
                Some(self.cast(nanoseconds, Type::I64).into())
            }
            (_, [Val::Machine(first), ..], 1)
                if result == Some(first.ty())
                    && let Some(value) = self.c_function(name, args)? =>
            {
                Some(value)
            }
            _ => {
                return Err(refusal(format!(
                    "`@{name}` has no body, and is no function that Nestrel provides"
                )));
            }
        };
        Ok(value.into_iter().collect())
    }

    fn clock(&mut self) -> Value {
        let var = self.program.new_var(Type::F64);
        self.out().push(StmtKind::Clock(var));
        var.into()
    }

    fn print(&mut self, format: &str, values: Vec<Value>) {
        self.out().push(StmtKind::Print { format: format.into(), values, to_stderr: false });
    }

    /// Prints with one of C's formats, each of whose conversions must suit its value.
    pub fn printf(&mut self, format: &str, args: &[Val]) -> Result<()> {
        let wrong = |why: &str| refusal(format!("the format {format:?} {why}"));
        let (mut given, mut values) = (self.machines(args)?.into_iter(), Vec::new());
        let (mut rest, mut plain) = (format.split('\0').next().unwrap_or_default(), String::new());
        while let Some((text, after)) = rest.split_once('%') {
            let width = after.trim_start_matches(['-', '+', ' ', '#', '0']);
            let precision = width.trim_start_matches(|c: char| c.is_ascii_digit());
            let length = precision
                .strip_prefix('.')
                .unwrap_or(precision)
                .trim_start_matches(|c: char| c.is_ascii_digit());
            let mut letters = length.trim_start_matches(['h', 'l', 'z', 'j', 't']).chars();
            let modifier = &length[..length.len() - letters.as_str().len()];
            let conversion = letters.next().ok_or_else(|| wrong("ends inside a conversion"))?;
            let options = &after[..after.len() - length.len()];
            if width.len() - precision.len() > MAX_DIGITS
                || precision.len() - length.len() > MAX_DIGITS + 1
            {
                return Err(wrong("asks for too many digits"));
            }
            plain += &format!("{text}%{options}{conversion}");
            rest = letters.as_str();
            if conversion == '%' && options.is_empty() {
                continue;
            }
            let value = given.next().ok_or_else(|| wrong("needs more values"))?;
            let integer = match modifier {
                "" => Type::I32,
                "h" => Type::I16,
                "hh" => Type::I8,
                _ => Type::I64,
            };
            values.push(match (conversion, value.ty().is_float()) {
                ('d' | 'i', false) => self.cast(value, integer),
                ('u' | 'x' | 'X' | 'o', false) => self.cast(value, with_sign(integer, false)),
                ('c', false) => self.cast(value, Type::U8),
                ('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A', true) => value,
                _ => {
                    return Err(wrong(&format!(
                        "cannot show a value of type {} with `%{conversion}`",
                        value.ty()
                    )));
                }
            });
        }
        self.print(&(plain + rest), values);
        Ok(())
    }

    pub fn vector_print(&mut self, op: &Operation, args: &[Val]) -> Result<()> {
        if let Some(text) = op.text("stringLiteral") {
            self.print(&text.replace('%', "%%"), Vec::new());
            return Ok(());
        }
        if let ([value], [id]) = (args, &op.operands[..]) {
            let ty = self.ty(*id);
            let conversion = match ty.machine() {
                Some(ty) if ty.is_float() => "%g",
                Some(machine) if machine.is_signed() && !matches!(ty.lane(), Ty::Index) => "%ld",
                _ => "%lu",
            };
            let enclose =
                |inner: String, &count: &usize| format!("( {} )", vec![inner; count].join(", "));
            let shape = if ty.lanes() == Some(1) && self.shape(*id).is_empty() {
                &[1]
            } else {
                self.shape(*id)
            };
            self.printf(&shape.iter().rfold(conversion.into(), enclose), value.lanes())?;
        }
        let punctuation = op.keyword("punctuation").unwrap_or("newline");
        PUNCTUATION
            .iter()
            .filter(|row| row.0 == punctuation)
            .try_for_each(|(_, text)| self.printf(text, &[]))
    }

    /// `printMemrefF32` and its kin; `kind` is the rest of the name. The address is always zero.
    fn print_memref(&mut self, memref: &Val, kind: &str) -> Result<()> {
        let (sizes, is_shape) = (self.sizes(memref)?, kind.starts_with("shape"));
        let rank = sizes.len();
        let list = vec!["%ld"; rank].join(", ");
        let title = if kind.starts_with(|c: char| c.is_ascii_digit()) {
            "Memref"
        } else {
            "Unranked Memref"
        };
        let end = if is_shape { "\n" } else { " data = \n" };
        let heading = format!(
            "{title} base@ = 0x0 rank = {rank} offset = %ld sizes = [{list}] strides = [{list}]{end}"
        );
        for (when, view) in memref.views()? {
            let (offset, strides) = view.layout(&self.program)?;
            self.guarded(*when, |this| {
                let numbers = [offset].into_iter().chain(view.sizes.clone()).chain(strides);
                let numbers =
                    numbers.map(|number| this.index(number)).collect::<Result<Vec<_>>>()?;
                this.printf(&heading, &numbers)
            })?;
        }
        if is_shape {
            return Ok(());
        }
        let conversion = match self.element_type(memref)? {
            ty if ty.is_float() => "%g",
            Type::I8 | Type::U8 => "%c",
            _ if kind.ends_with("ind") => "%lu",
            _ => "%ld",
        };
        let format = if rank == 0 { format!("[{conversion}]") } else { conversion.into() };
        self.print_rows(memref, &sizes, &[], &format)?;
        self.printf("\n", &[])
    }

    /// Prints the part of a memref whose leading subscripts are `at`.
    fn print_rows(
        &mut self,
        memref: &Val,
        sizes: &[Index],
        at: &[Index],
        format: &str,
    ) -> Result<()> {
        let Some(count) = sizes.get(at.len()) else {
            return self
                .load(memref, at)
                .and_then(|element| self.printf(format, &[element.into()]));
        };
        let line_break = if at.len() + 1 < sizes.len() { "\n" } else { "" };
        let separator = format!(", {line_break}{}", " ".repeat(at.len() + 1));
        self.printf("[", &[])?;
        self.nest(vec![("printed".into(), count.clone())], |this, row| {
            let is_later = this.non_negative(&row[0] - 1);
            this.guarded(is_later, |this| this.printf(&separator, &[]))?;
            this.print_rows(memref, sizes, &[at, row].concat(), format)
        })?;
        self.printf("]", &[])
    }
}
