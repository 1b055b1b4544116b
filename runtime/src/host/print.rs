//! Printing: C's `printf` for imported programs, with `%{..}` for a specification of Rust's.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::io::Write;

use nestrel_dsl::ir::{Scalar, Type};
use nestrel_dsl::{Error, ErrorKind, Result};

use super::spec::Spec;
use crate::vm::Register;

/// The most digits in a width or a precision.
const MOST_DIGITS: usize = 4;

unsafe extern "C" {
    fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
}

pub struct Print {
    /// Each conversion, with the text before it.
    conversions: Vec<(String, Conversion)>,
    tail: String,
    to_stderr: bool,
}

struct Conversion {
    style: Style,
    value: (Register, Type),
}

enum Style {
    /// `format` takes one `long long`, `double` or `int`, as `letter` says.
    C {
        format: CString,
        letter: char,
    },
    Rust(Spec),
}

impl Print {
    pub fn new(format: &str, values: Vec<(Register, Type)>, to_stderr: bool) -> Result<Self> {
        let refuse =
            |why: &str| Error::new(ErrorKind::Compile, format!("the format {format:?} {why}"));
        let (mut conversions, mut text, mut values) =
            (Vec::new(), String::new(), values.into_iter());
        let mut rest = format;
        while let Some((before, after)) = rest.split_once('%') {
            text += before;
            rest = after;
            let mut convert = |style, text: &mut String| -> Result<()> {
                let value =
                    values.next().ok_or_else(|| refuse("has more conversions than values"))?;
                conversions.push((std::mem::take(text), Conversion { style, value }));
                Ok(())
            };
            if let Some((spec, after)) = rest.strip_prefix('{').and_then(Spec::parse) {
                rest = after;
                convert(Style::Rust(spec), &mut text)?;
                continue;
            }
            let mut take = |set: &str, most: usize| {
                let len = rest.chars().take(most).take_while(|&next| set.contains(next)).count();
                let taken;
                (taken, rest) = rest.split_at(len);
                taken
            };
            if take("%", 1) == "%" {
                text.push('%');
                continue;
            }
            let digits = "0123456789";
            let (flags, width, point) = (take("-+ #0", 5), take(digits, MOST_DIGITS), take(".", 1));
            let options = [flags, width, point, take(digits, point.len() * MOST_DIGITS)];
            take("hlLjzt", 2);
            let letter = take("diuoxXcfFeEgGaA", 1).chars().next();
            let letter =
                letter.ok_or_else(|| refuse("has a conversion that is not of a number"))?;
            let length = if "diuoxX".contains(letter) { "ll" } else { "" };
            let format =
                CString::new(format!("%{}{length}{letter}", options.concat())).unwrap_or_default();
            convert(Style::C { format, letter }, &mut text)?;
        }
        Ok(Self { conversions, tail: text + rest, to_stderr })
    }

    fn render(&self, registers: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (text, conversion) in &self.conversions {
            bytes.extend(text.as_bytes());
            bytes.extend(conversion.render(registers));
        }
        bytes.extend(self.tail.as_bytes());
        bytes
    }

    pub fn run(&self, registers: &[u64]) {
        let bytes = self.render(registers);
        // As in C, a closed stream is no fault of the program.
        let _ = CAPTURED.with_borrow_mut(|captured| match (self.to_stderr, captured) {
            (true, _) => std::io::stderr().write_all(&bytes),
            (false, Some(captured)) => captured.write_all(&bytes),
            (false, None) => std::io::stdout().write_all(&bytes),
        });
    }
}

thread_local! {
    static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

/// Runs `calls`, and collects what their kernels would have printed on standard output.
pub fn capture_output<T>(calls: impl FnOnce() -> T) -> (T, Vec<u8>) {
    let outer = CAPTURED.replace(Some(Vec::new()));
    (calls(), CAPTURED.replace(outer).unwrap_or_default())
}

impl Conversion {
    fn render(&self, registers: &[u64]) -> Vec<u8> {
        let value = Scalar { ty: self.value.1, bits: registers[self.value.0 as usize] };
        let (format, letter) = match &self.style {
            Style::C { format, letter } => (format, *letter),
            Style::Rust(spec) => return spec.show(value).into_bytes(),
        };
        let (signed, unsigned, float) = match value.ty.is_float() {
            true => (value.as_float() as i64, value.as_float() as u64, value.as_float()),
            false => (value.as_int() as i64, value.bits, value.as_int() as f64),
        };
        // SAFETY: the format has one conversion, which takes the type that it is given.
        let print = |buffer: &mut [u8]| unsafe {
            let (to, size, format) = (buffer.as_mut_ptr().cast(), buffer.len(), format.as_ptr());
            let len = match letter {
                'd' | 'i' => snprintf(to, size, format, signed),
                'u' | 'o' | 'x' | 'X' => snprintf(to, size, format, unsigned),
                'c' => snprintf(to, size, format, signed as c_int),
                _ => snprintf(to, size, format, float),
            };
            len.max(0) as usize
        };
        let mut buffer = vec![0; print(&mut []) + 1];
        let len = print(&mut buffer);
        buffer.truncate(len);
        buffer
    }
}

#[cfg(test)]
mod tests {
    use nestrel_dsl::Element;

    use super::*;

    fn render(format: &str, values: &[Scalar]) -> Result<String> {
        let print =
            Print::new(format, (0..).zip(values.iter().map(|value| value.ty)).collect(), false)?;
        let registers: Vec<_> = values.iter().map(|value| value.bits).collect();
        Ok(String::from_utf8(print.render(&registers)).unwrap())
    }

    #[test]
    fn prints_as_c_does() {
        let values =
            [(-7i8).to_scalar(), (-1i32).to_scalar(), 0.25f32.to_scalar(), 1e-5.to_scalar()];
        let text = render("é%4d|%lx|%%|%0.3lf|%g\n", &values).unwrap();
        assert_eq!(text, "é  -7|ffffffff|%|0.250|1e-05\n");
    }

    #[test]
    fn refuses_what_would_read_memory() {
        for format in ["%s", "%n", "%*d", "%99999d", "%d %d", "%", "%1$d"] {
            assert_eq!(render(format, &[1.to_scalar()]).unwrap_err().kind(), ErrorKind::Compile);
        }
    }
}
