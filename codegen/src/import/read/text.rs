//! Decodes MLIR text, holds it against the limit of nesting, and sets its code apart from its
//! strings and comments.

use std::ops::Range;

use super::mlir::Complaint;

/// How deep brackets of any kind may nest.
const MAX_BRACKETS: usize = 256;
/// Strings up to this long stay in the code if they are single words, as in `op = "add"`.
const SHORT: usize = 32;
/// Stands, between quotes, for the next of [`Text::strings`] or a later one.
const HIDDEN: char = '\u{1}';

pub struct Text {
    /// Without comments and `loc(..)`, and with strings hidden. Every line keeps its number.
    pub code: String,
    strings: Vec<String>,
}

impl Text {
    pub fn new(source: &[u8]) -> Result<Self, Complaint> {
        let source = decode(source);
        let mut text = Self { code: String::new(), strings: Vec::new() };
        let mut rest = &*source;
        while let Some(at) = rest.find(['"', '/']) {
            text.code += &rest[..at];
            rest = &rest[at..];
            let length = match rest.as_bytes() {
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', ..] => {
                    text.code.push('/');
                    1
                }
                _ => text.string(rest),
            };
            rest = &rest[length..];
        }
        text.code += rest;
        check(&text.code)?;
        text.code = without_locations(&text.code);
        Ok(text)
    }

    /// Takes the string that `rest` starts with, and gives its length.
    fn string(&mut self, rest: &str) -> usize {
        let mut escaped = false;
        let ends = |byte: u8| {
            byte == b'\n'
                || (!std::mem::replace(&mut escaped, false) && {
                    escaped = byte == b'\\';
                    byte == b'"'
                })
        };
        let end = rest.bytes().skip(1).position(ends).map_or(rest.len(), |at| at + 1);
        let length = end + usize::from(rest[end..].starts_with('"'));
        if length <= SHORT && rest[1..end].chars().all(is_name) {
            self.code += &rest[..length];
        } else {
            self.code += &format!("{HIDDEN}{}{HIDDEN}", self.strings.len());
            self.strings.push(rest[..length].into());
        }
        length
    }

    /// The code with its strings.
    pub fn restored(&self) -> String {
        let string =
            |number: &str| self.strings.get(number.parse::<usize>().ok()?).map(|text| &**text);
        let pieces = self.code.split(HIDDEN).enumerate();
        pieces
            .map(|(at, piece)| if at % 2 == 0 { piece } else { string(piece).unwrap_or(piece) })
            .collect()
    }
}

/// Reads UTF-8 or marked UTF-16, with any kind of line ending.
fn decode(source: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match source {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes).into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes).into(),
        _ => String::from_utf8_lossy(source),
    };
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    text.replace("\r\n", "\n").replace('\r', "\n").replace(HIDDEN, "\0")
}

fn check(code: &str) -> Result<(), Complaint> {
    let (mut line, mut brackets, mut angles, mut previous) = (1, 0usize, 0usize, b' ');
    for byte in code.bytes() {
        match byte {
            b'\n' => line += 1,
            b'(' | b'[' | b'{' => brackets += 1,
            b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
            b'<' => angles += 1,
            b'=' if previous == b'<' => angles -= 1,
            b'>' if previous != b'-' => angles = angles.saturating_sub(1),
            0 => return Err(Complaint::at(line, "this is not MLIR: it holds binary data")),
            0x1b => return Err(Complaint::at(line, "remove the terminal's colour codes")),
            _ => {}
        }
        if brackets + angles > MAX_BRACKETS {
            return Err(Complaint::at(
                line,
                format!("brackets nest more than {MAX_BRACKETS} deep"),
            ));
        }
        previous = byte;
    }
    Ok(())
}

/// Drops the locations that operations carry, so that errors name the lines of this file.
fn without_locations(code: &str) -> String {
    replace_each(code, "loc(", |start| {
        let before = &code[..start];
        let trails =
            !before.ends_with(is_name) && !before.trim_end().ends_with(['=', '(', '[', ',']);
        let is_name_itself = before.ends_with(['@', '#', '%', '^', '!']);
        (trails && !is_name_itself).then_some((start..closing(code, start + 3)?, String::new()))
    })
}

pub fn is_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.' | '$')
}

/// The position after the bracket that closes the one at `open`.
pub fn closing(code: &str, open: usize) -> Option<usize> {
    let opener = *code.as_bytes().get(open)?;
    let closer = b")]}>"[b"([{<".iter().position(|&byte| byte == opener)?];
    let mut depth = 0;
    let length = code.as_bytes()[open..].iter().position(|&byte| {
        depth += i32::from(byte == opener) - i32::from(byte == closer);
        depth == 0
    })?;
    Some(open + length + 1)
}

/// Makes the edit, if any, that `edit` gives for the position of each `needle`. Edits that overlap
/// an earlier one are dropped, and line breaks are kept.
pub fn replace_each(
    code: &str,
    needle: &str,
    edit: impl Fn(usize) -> Option<(Range<usize>, String)>,
) -> String {
    let mut edits: Vec<_> =
        code.match_indices(needle).filter_map(|(start, _)| edit(start)).collect();
    edits.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut done) = (String::with_capacity(code.len()), 0);
    for (range, replacement) in edits {
        if range.start >= done {
            let lost = code[range.clone()]
                .matches('\n')
                .count()
                .saturating_sub(replacement.matches('\n').count());
            edited.extend([&code[done..range.start], &replacement, &"\n".repeat(lost)]);
            done = range.end;
        }
    }
    edited + &code[done..]
}
