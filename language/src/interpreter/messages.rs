//! Assertions, panics and printing.

use nestrel_dsl::ErrorKind;
use nestrel_dsl::builder::record::{Kind, Message, Num, Pick, Steps};
use nestrel_dsl::ir::{self, Index, Op, StmtKind};
use nestrel_syntax::{Expr, ExprKind, Piece};

use super::places::Class;
use super::{Flow, Interpreter, Stop, refuse};
use crate::value::*;

/// Appends a constant or an unsigned integer. A fault record can hold nothing else.
fn shown(message: &Message, value: &Value) -> Option<Message> {
    match value {
        Value::Text(text) => Some(message.clone().text(text)),
        Value::Number(number) => match number.constant() {
            Some(constant) => Some(message.clone().text(&constant.to_string())),
            None => (number.kind.ty.is_integer() && !number.kind.ty.is_signed())
                .then(|| message.clone().value(&number.index())),
        },
        _ => None,
    }
}

/// What is to be printed and has not been recorded yet.
#[derive(Default)]
pub struct Output {
    format: String,
    values: Vec<ir::Value>,
    to_stderr: bool,
}

impl Output {
    pub fn text(&mut self, text: &str) {
        self.format += &text.replace('%', "%%");
    }
}

impl Interpreter<'_> {
    fn message(&mut self, pieces: &'static [Piece]) -> Flow<Message> {
        let at = self.recorder.caller;
        let message = pieces.iter().try_fold(Message::default(), |message, piece| match piece {
            Piece::Text(text) => Ok(message.text(text)),
            Piece::Value { value, text, .. } => {
                let value = self.place(value).and_then(|it| self.peeled(&Value::Reference(it)))?;
                Ok(shown(&message, &value).unwrap_or_else(|| message.text(text)))
            }
        });
        self.recorder.caller = at;
        message
    }

    pub fn report(&mut self, expr: &'static Expr) -> Flow<()> {
        let (holds, pieces, sides) = match &*expr.kind {
            ExprKind::Assert { holds, message } => {
                (self.value(holds).and_then(|it| self.number(&it))?, message, None)
            }
            ExprKind::AssertCompared { equal, sides: [left, right], message } => {
                let (left, right) = (self.value(left)?, self.value(right)?);
                self.locate(expr.at);
                (
                    self.compare(if *equal { "eq" } else { "ne" }, &left, &right)?,
                    message,
                    Some([left, right]),
                )
            }
            ExprKind::Panic(pieces) => {
                let message = self.message(pieces)?;
                self.recorder.check(ir::Value::FALSE, ErrorKind::Assertion, || message);
                return Err(Stop::Diverged);
            }
            ExprKind::Print { pieces, to_stderr } => return self.print(pieces, *to_stderr),
            _ => unreachable!("only these have messages"),
        };
        self.locate(expr.at);
        let condition = self.condition(&holds);
        self.recorder.begin_lazy(Op::Or, condition)?;
        let mut message = self.message(pieces)?;
        if let Some([left, right]) = sides {
            let both = shown(&message.clone().text(" (left: "), &left)
                .and_then(|it| shown(&it.text(", right: "), &right));
            message = both.map_or(message, |it| it.text(")"));
        }
        self.recorder.end_assertion(message);
        Ok(())
    }

    fn print(&mut self, pieces: &'static [Piece], to_stderr: bool) -> Flow<()> {
        let (at, mut places) = (self.recorder.caller, Vec::new());
        for piece in pieces {
            if let Piece::Value { value, .. } = piece {
                places.push(self.place(value)?);
            }
        }
        self.recorder.caller = at;
        let (mut places, mut output) =
            (places.into_iter(), Output { to_stderr, ..Output::default() });
        for piece in pieces {
            match piece {
                Piece::Text(text) => output.text(text),
                Piece::Value { format, .. } => self.show(
                    &places.next().expect("there is one for each"),
                    format,
                    0,
                    &mut output,
                )?,
            }
        }
        self.flush(&mut output);
        Ok(())
    }

    pub fn flush(&mut self, output: &mut Output) {
        if !output.format.is_empty() {
            let (format, values) =
                (std::mem::take(&mut output.format).into(), std::mem::take(&mut output.values));
            self.recorder.emit(StmtKind::Print { format, values, to_stderr: output.to_stderr });
        }
    }

    fn show_if(
        &mut self,
        holds: &Num,
        output: &mut Output,
        show: &mut dyn FnMut(&mut Self, &mut Output) -> Flow<()>,
    ) -> Flow<()> {
        self.flush(output);
        self.when(holds, &mut |this| show(this, output).map(|()| this.flush(output)))
    }

    fn text_if(&mut self, holds: &Num, text: &str, output: &mut Output) -> Flow<()> {
        self.show_if(holds, output, &mut |_, output| {
            output.text(text);
            Ok(())
        })
    }

    /// Formats a value as Rust does. `depth` is how far `{:#?}` has indented.
    pub fn show(
        &mut self,
        place: &Place,
        format: &str,
        depth: usize,
        output: &mut Output,
    ) -> Flow<()> {
        if format.contains(['$', '*', 'p', '{']) && !format.contains(['<', '^', '>'])
            || format.contains('$')
        {
            return refuse(format!(
                "a kernel cannot print with `{{:{format}}}`; write a width or a precision as a number"
            ));
        }
        let place = self.innermost(place.clone())?;
        let is_tall = format.contains('#') && format.ends_with('?');
        let line =
            |depth| if is_tall { format!("\n{}", "    ".repeat(depth)) } else { String::new() };
        match place.class() {
            Class::Scalar => {
                let number = self.load(&place).and_then(|it| self.number(&it))?;
                output.values.push(self.condition(&number));
                output.format += &format!("%{{{format}}}");
            }
            Class::Array => {
                let (len, any) = (self.length(&place)?, |this: &mut Self, slack| {
                    Num::new(Kind::BOOL, this.recorder.non_negative(slack))
                });
                output.text("[");
                self.flush(output);
                self.repeat(
                    "element",
                    &Steps::new(Kind::USIZE, Index::ZERO, Some(len.clone())),
                    &mut |this, at| {
                        let is_later =
                            if is_tall { boolean(false) } else { any(this, at.index() - 1) };
                        this.text_if(&is_later, ", ", output)?;
                        output.text(&line(depth + 1));
                        let element = this.sliced(&place, &[Pick::At(at.index())])?;
                        this.show(&element, format, depth + 1, output)?;
                        output.text(if is_tall { "," } else { "" });
                        this.flush(output);
                        Ok(())
                    },
                )?;
                let has_lines = if is_tall { any(self, len - 1) } else { boolean(false) };
                self.text_if(&has_lines, &line(depth), output)?;
                output.text("]");
            }
            Class::Record(declaration) => {
                if let Some(it) = declaration {
                    if !format.ends_with('?') {
                        return refuse(format!(
                            "a kernel cannot display `{}`; print it with `{{:?}}`",
                            it.name
                        ));
                    }
                    self.expect_derived(it, "Debug")?;
                }
                let parts = self.parts(&place)?;
                let tag = declaration
                    .filter(|it| it.is_enum)
                    .map(|it| self.tag(&parts).map(|tag| (it, tag)))
                    .transpose()?;
                for variant in (0..parts.variants.len()).filter(|&it| parts.variants[it].is_some())
                {
                    let holds = tag
                        .as_ref()
                        .map_or(boolean(true), |(it, tag)| self.is_variant(it, tag, variant));
                    self.show_if(&holds, output, &mut |this, output| {
                        this.show_fields(&parts, variant, format, depth, output)
                    })?;
                }
            }
            _ => match self.load(&place)? {
                Value::Text(text) if format.ends_with('?') => output.text(&format!("{text:?}")),
                Value::Text(text) if format.is_empty() => output.text(text),
                _ => return refuse("a kernel cannot print this"),
            },
        }
        Ok(())
    }

    fn show_fields(
        &mut self,
        parts: &Parts<Place>,
        variant: usize,
        format: &str,
        depth: usize,
        output: &mut Output,
    ) -> Flow<()> {
        let (fields, is_tall) =
            (parts.variants[variant].as_deref().unwrap_or_default(), format.contains('#'));
        let own = parts.declaration.filter(|_| !parts.is_list()).map(|it| &it.variants[variant]);
        let is_vector = parts.declaration.is_some_and(|it| it.classes.contains(&"Vector"));
        let names = own
            .map(|it| it.fields)
            .filter(|it| !is_vector && it.first().is_some_and(|name| *name != "0"));
        output.text(own.map_or("", |it| it.name));
        if fields.is_empty() && own.is_some() {
            return Ok(());
        }
        let (open, close) = match names {
            Some(_) if is_tall => (" {", "}"),
            Some(_) => (" { ", " }"),
            None if parts.is_list() => ("[", "]"),
            None => ("(", if fields.len() == 1 && own.is_none() && !is_tall { ",)" } else { ")" }),
        };
        output.text(open);
        for (position, field) in fields.iter().enumerate() {
            output.text(&if is_tall {
                format!("\n{}", "    ".repeat(depth + 1))
            } else {
                ", ".repeat(position.min(1))
            });
            output.text(&names.map_or(String::new(), |it| format!("{}: ", it[position])));
            self.show(field, format, depth + 1, output)?;
            output.text(if is_tall { "," } else { "" });
        }
        output.text(&if is_tall && !fields.is_empty() {
            format!("\n{}{close}", "    ".repeat(depth))
        } else {
            close.into()
        });
        Ok(())
    }
}
