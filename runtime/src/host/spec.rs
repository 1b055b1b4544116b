//! A number as Rust's `format!` shows it, by a specification that is known only at run time.

use std::fmt::{Debug, Display, LowerExp, UpperExp};

use nestrel_dsl::ir::{Scalar, Type};

/// What follows the colon in `{:>+8.3e}`.
pub struct Spec {
    padding: Option<(char, char)>,
    plus: bool,
    alternate: bool,
    zeros: bool,
    width: usize,
    precision: Option<usize>,
    style: String,
}

/// Formats with the flags that `format!` takes only as literals.
macro_rules! styled {
    ($spec:expr, $value:expr, $width:expr, $style:literal) => {{
        macro_rules! with {
            ($flags:literal) => {
                match $spec.precision {
                    Some(digits) => {
                        format!(
                            concat!("{0:", $flags, "01$.2$", $style, "}"),
                            $value, $width, digits
                        )
                    }
                    None => format!(concat!("{0:", $flags, "01$", $style, "}"), $value, $width),
                }
            };
        }
        match ($spec.plus, $spec.alternate) {
            (false, false) => with!(""),
            (false, true) => with!("#"),
            (true, false) => with!("+"),
            (true, true) => with!("+#"),
        }
    }};
}

impl Spec {
    /// Reads one up to its `}`, and gives what is left.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let is_side = |it: char| "<^>".contains(it);
        let mut letters = text.chars();
        let (padding, mut rest) = match (letters.next()?, letters.next()) {
            (fill, Some(side)) if is_side(side) && fill != '}' => {
                (Some((fill, side)), letters.as_str())
            }
            (side, _) if is_side(side) => (Some((' ', side)), &text[1..]),
            _ => (None, text),
        };
        let mut flag = |it: char| rest.strip_prefix(it).map(|after| rest = after).is_some();
        let (plus, _, alternate, zeros) = (flag('+'), flag('-'), flag('#'), flag('0'));
        let (body, rest) = rest.split_once('}')?;
        let (numbers, style) = body.split_at(
            body.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(body.len()),
        );
        let number = |digits: &str| digits.parse::<u16>().ok().map(usize::from);
        let (width, precision) = match numbers.split_once('.') {
            Some((width, precision)) => (width, Some(number(precision)?)),
            None => (numbers, None),
        };
        let width = if width.is_empty() { 0 } else { number(width)? };
        let spec = Self { padding, plus, alternate, zeros, width, precision, style: style.into() };
        Some((spec, rest))
    }

    pub fn show(&self, value: Scalar) -> String {
        let width = if self.zeros { self.width } else { 0 };
        let text = match (value.ty, self.style.as_str()) {
            (Type::Bool, _) => format!("{:.1$}", value.bits != 0, self.precision.unwrap_or(5)),
            (ty, _) if ty.is_narrow() => self.decimal(value.as_float() as f32, width),
            (Type::F32, _) => self.decimal(f32::from_bits(value.bits as u32), width),
            (Type::F64, _) => self.decimal(value.as_float(), width),
            (_, "x" | "x?") => styled!(self, value.bits, width, "x"),
            (_, "X" | "X?") => styled!(self, value.bits, width, "X"),
            (_, "o") => styled!(self, value.bits, width, "o"),
            (_, "b") => styled!(self, value.bits, width, "b"),
            _ => self.decimal(value.as_int(), width),
        };
        let (fill, side) =
            self.padding.unwrap_or((' ', if value.ty == Type::Bool { '<' } else { '>' }));
        let missing = self.width.saturating_sub(text.chars().count());
        let before = match side {
            '<' => 0,
            '^' => missing / 2,
            _ => missing,
        };
        let filling = |count| String::from(fill).repeat(count);
        filling(before) + &text + &filling(missing - before)
    }

    fn decimal(&self, value: impl Debug + Display + LowerExp + UpperExp, width: usize) -> String {
        match self.style.as_str() {
            "" => styled!(self, value, width, ""),
            "e" => styled!(self, value, width, "e"),
            "E" => styled!(self, value, width, "E"),
            _ => styled!(self, value, width, "?"),
        }
    }
}
