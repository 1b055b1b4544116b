//! Reads the text that a program in order prints as, so that a pass can be tested by itself.
//!
//! Any word can name a variable or an array. An array is writable if something stores to it, every
//! check has the same message, and there are no tables, results or attributes.

use std::collections::HashMap;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error as NoSuchVariant;

use super::*;
use crate::{Error, ErrorKind};

impl FromStr for Program {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lines = text.lines().zip(1..).filter(|it| !it.0.trim().is_empty());
        let mut parser = Parser { lines: lines.collect(), ..Parser::default() };
        parser.lines.reverse();
        if parser.whole().is_none() {
            let rest = parser.rest.trim();
            return Err(Error::new(
                ErrorKind::Compile,
                format!("line {}: cannot read on at `{rest}`", parser.line),
            ));
        }
        parser.program.verify(Level::InOrder).map(|()| parser.program)
    }
}

#[derive(Default)]
struct Parser<'a> {
    /// Those still to come, the last first, with their numbers.
    lines: Vec<(&'a str, u32)>,
    line: u32,
    rest: &'a str,
    depth: usize,
    program: Program,
    vars: HashMap<&'a str, Var>,
    arrays: HashMap<&'a str, ArrayId>,
}

fn variant<T: for<'de> Deserialize<'de>>(name: &str) -> Option<T> {
    T::deserialize(IntoDeserializer::<NoSuchVariant>::into_deserializer(name)).ok()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl<'a> Parser<'a> {
    fn whole(&mut self) -> Option<()> {
        let outer = self.next_line()?;
        self.expect("fn")?;
        self.program.signature.name = self.word()?.into();
        self.site();
        self.expect("<")?;
        self.program.signature.sizes = self.list(">", |own| {
            let name = own.word()?;
            let label = own.word().unwrap_or(name);
            Some(Size { name: name.into(), var: own.define(label, Type::U64) })
        })?;
        self.expect("(")?;
        self.program.signature.params = self.list(")", Self::param)?;
        self.program.body = self.block(outer)?;
        let mut written = Vec::new();
        walk(&self.program.body, &mut |stmt| {
            written.extend(if let StmtKind::Store { to, .. } = &stmt.kind {
                Some(to.array)
            } else {
                None
            })
        });
        for param in &mut self.program.signature.params {
            if let ParamKind::Array { array, writable, .. } = &mut param.kind {
                *writable = written.contains(array);
            }
        }
        self.lines.is_empty().then_some(())
    }

    fn next_line(&mut self) -> Option<usize> {
        (self.rest, self.line) = self.lines.pop()?;
        Some(indent(self.rest))
    }

    fn site(&mut self) -> SiteId {
        let (kernel, line) = (self.program.signature.name.clone(), self.line);
        self.program.new_site(Site {
            kernel,
            file: "text".into(),
            line,
            column: 1,
            floats: FloatMode::default(),
        })
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Option<()> {
        self.take(symbol).then_some(())
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let end = text
            .find(|it: char| !it.is_alphanumeric() && !"_#.%".contains(it))
            .unwrap_or(text.len());
        self.rest = &text[end..];
        (end > 0).then(|| &text[..end])
    }

    fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            (items.is_empty() || self.take(",")).then_some(())?;
            items.push(item(self)?);
        }
        Some(items)
    }

    fn define(&mut self, name: &'a str, ty: Type) -> Var {
        let var = self.program.new_var(ty);
        self.vars.insert(name, var);
        var
    }

    fn ty(&mut self) -> Option<Type> {
        let name = self.word()?;
        variant(&name.to_uppercase()).or((name == "bool").then_some(Type::Bool))
    }

    fn param(&mut self) -> Option<Param> {
        let name = self.word()?;
        let label = self.word().unwrap_or(name);
        self.expect(":")?;
        if !self.rest.trim_start().trim_start_matches("Host ").starts_with('[') {
            let ty = self.ty()?;
            return Some(Param {
                name: name.into(),
                kind: ParamKind::Scalar(self.define(label, ty)),
            });
        }
        let array = self.declare(name, Origin::Param, Space::Host)?;
        let Array { name, shape, .. } = self.program[array].clone();
        Some(Param { name, kind: ParamKind::Array { array, shape, writable: false } })
    }

    /// `Space [type; extents]`, where the space may be left out.
    fn declare(&mut self, label: &'a str, origin: Origin, usual: Space) -> Option<ArrayId> {
        let space = self.word().map_or(Some(usual), variant)?;
        self.expect("[")?;
        let ty = self.ty()?;
        self.expect(";")?;
        let array =
            Array::temporary(label.split('#').next()?, ty, self.list("]", Self::index)?, space);
        let array =
            self.program.new_array(Array { aligned: origin != Origin::Param, origin, ..array });
        self.arrays.insert(label, array);
        Some(array)
    }

    /// The lines that are indented further than `outer`.
    fn block(&mut self, outer: usize) -> Option<Block> {
        let mut block = Block::new();
        self.rest.trim().is_empty().then_some(())?;
        while self.lines.last().is_some_and(|it| indent(it.0) > outer) {
            let (own, at) = (self.next_line()?, self.site());
            block.push(self.nested(|parser| parser.statement(own))?.at(at));
            self.rest.trim().is_empty().then_some(())?;
        }
        Some(block)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let found = (self.depth <= MAX_NESTING).then(|| read(self))?;
        self.depth -= 1;
        found
    }

    fn statement(&mut self, own: usize) -> Option<StmtKind> {
        Some(match self.word()? {
            "alloc" => {
                let label = self.word()?;
                self.expect(":")?;
                StmtKind::Alloc(self.declare(label, Origin::Temporary, Space::Unplaced)?)
            }
            "for" => {
                let name = self.word()?;
                let label = self.word().unwrap_or(name);
                self.expect("<")?;
                let count = self.index()?;
                let mapping = if self.take(",") { variant(self.word()?)? } else { Mapping::Serial };
                let var = self.define(label, Type::U64);
                StmtKind::For(Loop {
                    var,
                    name: name.into(),
                    count,
                    body: self.block(own)?,
                    mapping,
                    hints: Hints::default(),
                })
            }
            "repeat" => {
                let label = self.word()?;
                self.expect("<")?;
                let limit = self.index()?;
                self.expect("until")?;
                let (stop, var) = (
                    self.word().and_then(|it| self.arrays.get(it).copied())?,
                    self.define(label, Type::U64),
                );
                StmtKind::Repeat(Repeat { var, limit, stop, body: self.block(own)? })
            }
            "if" => {
                let (condition, then) = (self.value(Type::Bool)?, self.block(own)?);
                let is_else = |it: &mut (&str, u32)| it.0.trim() == "else" && indent(it.0) == own;
                let otherwise = if self.lines.pop_if(is_else).is_some() {
                    self.block(own)?
                } else {
                    Block::new()
                };
                StmtKind::If { condition, then, otherwise }
            }
            "check" => {
                let holds = self.value(Type::Bool)?;
                self.expect("or")?;
                let fault =
                    Fault { kind: variant(self.word()?)?, text: ["a check failed".into()].into() };
                StmtKind::Check(Check {
                    holds,
                    fault,
                    values: Vec::new(),
                    guards_later_launches: false,
                })
            }
            name if self.rest.starts_with('[') => {
                let to = self.access(name)?;
                self.expect("=")?;
                StmtKind::Store { value: self.value(self.program[to.array].ty)?, to }
            }
            name => self.definition(name)?,
        })
    }

    fn definition(&mut self, name: &'a str) -> Option<StmtKind> {
        let ty = if self.take(":") { Some(self.ty()?) } else { None };
        self.expect("=")?;
        let (start, first) = (self.rest, self.word().unwrap_or_default());
        if self.rest.starts_with('[') {
            let from = self.access(first)?;
            let mask = if self.take("if") { self.value(Type::Bool)? } else { Value::TRUE };
            return Some(StmtKind::Load {
                var: self.define(name, self.program[from.array].ty),
                from,
                mask,
            });
        }
        let value = if first.starts_with(char::is_uppercase) && self.take("(") {
            self.operation(first, ty?)?
        } else {
            self.rest = start;
            let index = self.index()?;
            match ty {
                Some(_) => Rvalue::Index(index),
                None if self.take(">= 0") => Rvalue::NonNegative(index),
                None => self.expect("== 0").map(|()| Rvalue::IsZero(index))?,
            }
        };
        Some(StmtKind::Let { var: self.define(name, ty.unwrap_or(Type::Bool)), value })
    }

    fn operation(&mut self, name: &str, ty: Type) -> Option<Rvalue> {
        let op = match name {
            "Math" => Op::Math(variant(self.word()?).filter(|_| self.take(")("))?),
            _ => variant(name)?,
        };
        // A constant has the type of the last variable, but for the condition of a choice.
        let words = self.rest.trim_end_matches(')').split(',').skip(usize::from(op == Op::Select));
        let ty = words.filter_map(|it| self.vars.get(it.trim())).last().map_or(ty, |var| var.ty);
        Some(Rvalue::Op(op, self.list(")", |own| own.value(ty))?))
    }

    fn access(&mut self, name: &str) -> Option<Access> {
        self.expect("[")?;
        Some(Access { array: *self.arrays.get(name)?, index: self.list("]", Self::index)? })
    }

    fn value(&mut self, ty: Type) -> Option<Value> {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find([' ', ',', ')']).unwrap_or(text.len()));
        let value = match (self.vars.get(word), word.parse()) {
            (Some(&var), _) => var.into(),
            (_, Ok(truth)) => Scalar::bool(truth).into(),
            _ if ty.is_float() => Scalar::float(ty, word.parse().ok()?).into(),
            _ => Scalar::int(ty, word.parse().ok()?).into(),
        };
        self.rest = rest;
        Some(value)
    }

    fn index(&mut self) -> Option<Index> {
        let mut sum = if self.take("-") { -self.term()? } else { self.term()? };
        loop {
            if self.take("+") {
                sum = sum + self.term()?;
            } else if self.take("-") {
                sum = sum - self.term()?;
            } else {
                return Some(sum);
            }
        }
    }

    fn term(&mut self) -> Option<Index> {
        let mut product = self.nested(Self::factor)?;
        loop {
            if self.take("*") {
                product = product * self.nested(Self::factor)?;
            } else if self.take("/") {
                product = product.floor_div(&self.nested(Self::factor)?);
            } else {
                return Some(product);
            }
        }
    }

    fn factor(&mut self) -> Option<Index> {
        let word = self.word().unwrap_or_default();
        if !self.take("(") {
            return self
                .vars
                .get(word)
                .map(|&var| var.into())
                .or_else(|| Some(word.parse::<i128>().ok()?.into()));
        }
        match (word, &self.list(")", Self::index)?[..]) {
            ("", [only]) => Some(only.clone()),
            ("min", [a, b]) => Some(a.minimum(b)),
            ("max", [a, b]) => Some(a.maximum(b)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
fn every<N v0>(scale v1: f32, x#0: Host [f32; v0, (v0 + 1) / 2])
  alloc stop#1: Unplaced [bool; ]
  stop#1[] = false
  for i v2 < v0 - 1, Parallel
    v3 = v0 - v2 - 3 >= 0
    check v3 or OutOfBounds
    v4 = x#0[min(4, v2), 0] if v3
    v5: f32 = Math(Exp)(v4)
    v6: bool = Lt(v5, -1.5e-7)
    if v6
      x#0[v2, 0] = inf
    else
      v7: f32 = Select(v6, 1.0, v1)
      x#0[v2, 0] = v7
  repeat v8 < 9 until stop#1
    v9: i32 = -3 * (v8 / 2) + 1
    v10 = v9 == 0
    stop#1[] = v10
";

    #[test]
    fn what_is_printed_is_read_back() {
        assert_eq!(TEXT.parse::<Program>().unwrap().to_string(), TEXT);
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (from, to, words) in [
            ("Lt(v5,", "Lt(v55,", "line 9"),
            ("v9 == 0", "v9 == 0 0", "line 17"),
            ("[f32; v0", "[f33; v0", "line 1"),
        ] {
            let error = TEXT.replace(from, to).parse::<Program>().unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        let deep = TEXT.replace("min(4, v2)", &"(".repeat(100_000));
        assert!(deep.parse::<Program>().is_err());
    }
}
