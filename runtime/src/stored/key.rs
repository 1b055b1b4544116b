//! The keys by which saved code finds its kernel.
//!
//! A key is a hash of what a program does, in terms that are spelt out here and do not follow the
//! IR: the parameters, and the stores, loops, branches, checks and prints in their order. Each
//! value stands as the hash of how it is computed. So a key does not change with the names or the
//! numbers of variables, the place or the repetition of pure statements, unused values, source
//! positions, or the wording of faults.
//!
//! Nothing here may change for a program that can be written today. A new kind of statement gets a
//! new tag.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::{Digest, Stored, hash};

/// The key of files from format version 2 on.
pub fn key(program: &Program) -> Digest {
    let (values, arrays, epochs) = Default::default();
    let mut keyer =
        Keyer { program, values, arrays, epochs, effects: blake3::Hasher::new(), count: 0 };
    keyer.signature();
    keyer.block(&program.body);
    keyer.effects.finalize().into()
}

/// The key of files of version 1: the hash of the whole recorded program but for its positions.
///
/// It covers the text that the builder records for each fault, so that text stays as it is, and a
/// fault is reworded where it is shown. The suite's released files fail if either moves.
pub fn key_of_version_1(program: &Program) -> Digest {
    let mut bare = Program { sites: Vec::new(), ..program.clone() };
    let mut forget = |id: &mut SiteId| {
        let site = Site { floats: program[*id].floats, ..Site::default() };
        let position = bare.sites.iter().position(|known| *known == site);
        id.0 = position.unwrap_or(bare.sites.len()) as u32;
        bare.sites.extend(position.is_none().then_some(site));
    };
    walk_mut(&mut bare.body, &mut |stmt| forget(&mut stmt.at));
    bare.faults.iter_mut().for_each(|(_, site)| forget(site));
    hash(&bare)
}

fn node(tag: &str, parts: impl Stored) -> Digest {
    hash(&(tag.to_owned(), parts))
}

struct Keyer<'a> {
    program: &'a Program,
    values: FxHashMap<Var, Digest>,
    arrays: FxHashMap<ArrayId, Digest>,
    /// The `count` at which each array may last have changed.
    epochs: FxHashMap<ArrayId, u64>,
    effects: blake3::Hasher,
    /// The effects so far.
    count: u64,
}

impl Keyer<'_> {
    fn effect(&mut self, tag: &str, parts: impl Stored) {
        self.effects.update(&node(tag, parts));
        self.count += 1;
    }

    fn signature(&mut self) {
        let Signature { name, sizes, params, results, must_be_parallel } = &self.program.signature;
        self.effect("kernel", (name.clone(), (*must_be_parallel, sizes.len())));
        for (position, var) in self.program.signature.vars().enumerate() {
            self.values.insert(var, node("input", position));
        }
        for param in params {
            match &param.kind {
                ParamKind::Scalar(var) => self.effect("scalar", var.ty),
                ParamKind::Array { array, writable, .. } => {
                    self.array(*array);
                    self.effect("argument", *writable);
                }
            }
        }
        for &result in results {
            let array = self.array(result);
            self.effect("result", array);
        }
    }

    /// A table is known by its contents, and any other array by where it is first needed.
    fn array(&mut self, id: ArrayId) -> Digest {
        if let Some(&known) = self.arrays.get(&id) {
            return known;
        }
        let Array { ty, shape, space, origin, .. } = &self.program[id];
        let form = ((*ty, *space), self.indices(shape));
        let digest = match origin {
            Origin::Table(bytes) => node("table", (form, bytes.clone())),
            _ => {
                self.effect("array", form);
                node("array", self.count)
            }
        };
        *self.arrays.entry(id).or_insert(digest)
    }

    fn value(&self, value: Value) -> Digest {
        match value {
            Value::Const(Scalar { ty, bits }) => node("constant", (ty, bits)),
            Value::Var(var) => self.values.get(&var).copied().unwrap_or_default(),
        }
    }

    fn indices(&self, indices: &[Index]) -> Vec<Digest> {
        indices.iter().map(|index| self.index(index)).collect()
    }

    fn index(&self, index: &Index) -> Digest {
        let sorted = |mut digests: Vec<Digest>| {
            digests.sort_unstable();
            digests
        };
        let atom = |atom: &Atom| match atom {
            Atom::Var(var) => self.value((*var).into()),
            Atom::Div(pair) => node("quotient", self.indices(&**pair)),
            Atom::Min(pair) => node("least", sorted(self.indices(&**pair))),
            Atom::Max(pair) => node("greatest", sorted(self.indices(&**pair))),
        };
        let term = |term: &Term| {
            node("term", (term.coefficient, sorted(term.atoms.iter().map(atom).collect())))
        };
        node("sum", (index.constant_part(), sorted(index.terms().iter().map(term).collect())))
    }

    fn element(&mut self, access: &Access) -> (Digest, Vec<Digest>) {
        (self.array(access.array), self.indices(&access.index))
    }

    fn block(&mut self, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let FloatMode { strict, deterministic, fast_math, tf32 } = self.program[stmt.at].floats;
        let floats = vec![strict, deterministic, fast_math, tf32];
        match &stmt.kind {
            StmtKind::Let { var, value } => {
                let how = match value {
                    Rvalue::Op(op, operands) => {
                        let operands = operands.iter().map(|&operand| self.value(operand));
                        node("operation", ((*op, floats), operands.collect::<Vec<_>>()))
                    }
                    Rvalue::Index(index) => self.index(index),
                    Rvalue::NonNegative(index) => node("not negative", self.index(index)),
                    Rvalue::IsZero(index) => node("zero", self.index(index)),
                };
                self.values.insert(*var, node("value", (var.ty, how)));
            }
            StmtKind::Load { var, from, mask } => {
                let when = (self.epochs.get(&from.array).copied(), self.value(*mask));
                let loaded = node("load", (self.element(from), when));
                self.values.insert(*var, loaded);
            }
            StmtKind::Store { to, value } => {
                let element = self.element(to);
                self.effect("store", (element, (self.value(*value), floats)));
                self.epochs.insert(to.array, self.count);
            }
            StmtKind::Atomic { old, op, to, value } => {
                let element = self.element(to);
                self.effect("atomic", (element, (*op, self.value(*value))));
                self.epochs.insert(to.array, self.count);
                self.values.insert(*old, node("old", self.count));
            }
            StmtKind::Alloc(_) => {}
            StmtKind::For(Loop { var, count, mapping, hints, .. }) => {
                let asked = (hints.mapping, (hints.tile.clone(), hints.unroll));
                self.effect("for", ((self.index(count), *mapping), asked));
                self.values.insert(*var, node("counter", self.count));
            }
            StmtKind::Repeat(Repeat { var, limit, stop, .. }) => {
                let stop = self.array(*stop);
                self.effect("repeat", (self.index(limit), stop));
                self.values.insert(*var, node("counter", self.count));
            }
            StmtKind::If { condition, .. } => self.effect("if", self.value(*condition)),
            StmtKind::Check(check) => {
                self.effect("check", (self.value(check.holds), check.fault.kind))
            }
            StmtKind::Print { format, values, to_stderr } => {
                let values: Vec<_> = values.iter().map(|&value| self.value(value)).collect();
                self.effect("print", ((format.clone(), *to_stderr), values));
            }
            StmtKind::Clock(var) => {
                self.effect("clock", var.ty);
                self.values.insert(*var, node("time", self.count));
            }
            StmtKind::Region(region) => {
                let [arriving, wanted] = [&region.arriving, &region.wanted].map(|pairs| {
                    Vec::from_iter(pairs.iter().map(|it| (self.array(it.0), self.array(it.1))))
                });
                self.effect("region", (region.way_back, (arriving, wanted)));
                self.epochs.extend(region.wanted.iter().map(|it| (it.1, self.count)));
            }
            // No source holds these.
            _ => self.effect("scheduled", stmt.clone()),
        }
        let mut written = Vec::new();
        stmt.blocks().for_each(|inner| {
            walk(inner, &mut |stmt| {
                stmt.parts(|part| {
                    written.extend(if let Part::Writes(&id) = part { Some(id) } else { None })
                })
            })
        });
        for inner in stmt.blocks() {
            self.epochs.extend(written.iter().map(|&array| (array, self.count)));
            self.block(inner);
            self.effect("end", 0u32);
            self.epochs.extend(written.iter().map(|&array| (array, self.count)));
        }
    }
}
