//! Copies code, with other variables and arrays in the place of some.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::Writer;

/// What stands in for variables and arrays in a copy of some code.
#[derive(Clone, Default)]
pub struct Renaming {
    /// Only an integer may stand for anything but another variable.
    vars: FxHashMap<Var, Index>,
    arrays: FxHashMap<ArrayId, ArrayId>,
}

impl Renaming {
    pub fn of(var: Var, value: Index) -> Self {
        let mut renaming = Self::default();
        renaming.set(var, value);
        renaming
    }

    pub fn set(&mut self, var: Var, value: Index) {
        self.vars.insert(var, value);
    }

    pub fn set_array(&mut self, array: ArrayId, replacement: ArrayId) {
        self.arrays.insert(array, replacement);
    }

    pub fn array(&self, array: ArrayId) -> ArrayId {
        self.arrays.get(&array).copied().unwrap_or(array)
    }

    pub fn index(&self, index: &Index) -> Index {
        if !index.any_var(&|var| self.vars.contains_key(&var)) {
            return index.clone();
        }
        index.substitute(&|var| self.vars.get(&var).cloned())
    }

    /// The operand that replaces `value`, which is computed in `out` if it is a new polynomial.
    pub fn value(&self, value: Value, out: &mut Writer<'_>) -> Value {
        let Some(new) = value.as_var().and_then(|var| self.vars.get(&var)) else { return value };
        match new.as_var() {
            Some(var) if var.ty == value.ty() => var.into(),
            _ => out.index(value.ty(), new.clone()),
        }
    }

    /// Renames what `stmt` itself uses, leaving its definitions and its nested blocks.
    pub fn rename_uses(&self, stmt: &mut Stmt, program: &mut Program, out: &mut Block) {
        let mut out = Writer::new(program, out, stmt.at);
        stmt.parts_mut(|part| match part {
            PartMut::Value(value) => *value = self.value(*value, &mut out),
            PartMut::Index(index) => *index = self.index(index),
            PartMut::Reads(array) | PartMut::Writes(array) => {
                *array = self.array(*array);
            }
            PartMut::Allocates(array) => {
                let shape = out.program[*array].shape.iter().map(|n| self.index(n)).collect();
                out.program[*array].shape = shape;
            }
            PartMut::Defines(_) => {}
        });
    }

    /// Gives what `stmt` itself defines fresh names, and remembers them.
    fn refresh(&mut self, stmt: &mut Stmt, program: &mut Program) {
        stmt.parts_mut(|part| match part {
            PartMut::Defines(var) => {
                let fresh = program.new_var(var.ty);
                self.set(std::mem::replace(var, fresh), fresh.into());
            }
            PartMut::Allocates(array) => {
                let fresh = program.new_array(program[*array].clone());
                self.set_array(std::mem::replace(array, fresh), fresh);
            }
            _ => {}
        });
    }

    /// Appends to `out` a renamed copy of `block` that defines fresh variables and arrays.
    pub fn copy(&mut self, block: &[Stmt], program: &mut Program, out: &mut Block) {
        self.rewrite(block.to_vec(), true, program, out);
    }

    /// Renames the uses in `block`, which keeps its own definitions.
    pub fn apply(&mut self, block: Block, program: &mut Program) -> Block {
        let mut out = Block::with_capacity(block.len());
        self.rewrite(block, false, program, &mut out);
        out
    }

    fn rewrite(&mut self, block: Block, fresh: bool, program: &mut Program, out: &mut Block) {
        for mut stmt in block {
            if fresh {
                self.refresh(&mut stmt, program);
            }
            self.rename_uses(&mut stmt, program, out);
            for inner in stmt.blocks_mut() {
                self.rewrite(std::mem::take(inner), fresh, program, inner);
            }
            out.push(stmt);
        }
    }
}
