//! Keeps small arrays on chip while one block goes over them again and again.
//!
//! ```text
//! for t in 0..T {                       let mut own = a;        shared
//!     for i in 0..N { a[i] = .. }  =>   for t in 0..T { for i in 0..N { own[i] = .. } }
//! }                                     a = own;
//! ```

use nestrel_dsl::ir::*;

use super::Mapper;
use crate::analysis::coverage::read_first;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains};
use crate::analysis::layout::{element_at, offset};
use crate::analysis::work::total;
use crate::edit::Writer;

/// How often each element has to be touched, on average, to repay its copies.
const REUSE: f64 = 16.0;

impl Mapper<'_> {
    /// The statements that do the work of `stmt`, which is to run in one block.
    pub(super) fn with_resident_arrays(&mut self, mut stmt: Stmt) -> Block {
        let whole = std::slice::from_ref(&stmt);
        let is_serial = matches!(
            stmt.kind,
            StmtKind::Repeat(_) | StmtKind::For(Loop { mapping: Mapping::Serial, .. })
        );
        let is_special = |kind: &StmtKind| {
            matches!(kind, StmtKind::Atomic { .. }) || self.is_on_chip(kind, &[Space::Shared])
        };
        let gpu = self.context.target.gpu().filter(|_| is_serial && !contains(whole, &is_special));
        let mut room = gpu.map_or(0, |gpu| i128::from(gpu.shared_bytes_per_block) / 2);
        let (mut chosen, written) = (Vec::new(), Effects::of(whole, self.program).writes);
        for array in read_first(whole, self.program) {
            let declared = &self.program[array];
            let length = declared.element_count();
            let bytes = self.facts.range(&length).max.saturating_mul(declared.ty.bytes() as i128);
            let is_touched = |stmt: &Stmt| access_of(stmt).is_some_and(|(it, _)| it.array == array);
            if written.contains(&array)
                && self.filled.contains(&array)
                && declared.rank() > 0
                && declared.strides.is_empty()
                && declared.shape.iter().all(|extent| self.facts.proves(extent))
                && bytes <= room
                && total(whole, self.facts, &|stmt| is_touched(stmt).into())
                    >= REUSE * self.facts.estimate(&length)
            {
                room -= bytes;
                chosen.push((array, length));
            }
        }

        let (mut body, mut back, at) = (Block::new(), Block::new(), stmt.at);
        for (array, length) in chosen {
            let Array { name, ty, .. } = self.program[array].clone();
            let mut out = Writer::new(self.program, &mut body, at);
            let own = out.alloc(Array::temporary(name, ty, vec![length.clone()], Space::Unplaced));
            copy(array, own, &length, &mut out);
            copy(own, array, &length, &mut Writer::new(self.program, &mut back, at));
            walk_mut(std::slice::from_mut(&mut stmt), &mut |stmt| {
                if let Some(access) = access_of_mut(stmt).filter(|access| access.array == array) {
                    *access = element_at(own, offset(access, self.program), self.program);
                }
            });
        }
        body.push(stmt);
        body.extend(back);
        body
    }
}

fn copy(from: ArrayId, to: ArrayId, length: &Index, out: &mut Writer<'_>) {
    out.repeat("element", length.clone(), Mapping::Parallel, |out, at| {
        let value = out.load(element_at(from, at.clone(), out.program));
        out.store(element_at(to, at, out.program), value);
    });
}
