//! Gives a product copies of its factors in which an axis of the depth comes last. A sliding window
//! starts at any element, so only along the channels can a convolution be fetched 16 bytes at a time.
//! And the tensor cores can turn only halves.
//!
//! ```text
//!                                                  let x2 = x, and w2 = w, with `c` moved last;
//! sum += x[[c, i + p]] * w[[f, c, p]]      =>      sum += x2[[i + p, c]] * w2[[f, p, c]]
//! ```

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::factor::{DEPTH, OUTER, plain_load};
use super::model::expecting;
use super::{OLDEST_ARCH, find, has_groups};
use crate::analysis::coverage::filled;
use crate::analysis::effects::access_of_mut;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::{Writer, for_each_nested, with_body};
use crate::machine::VECTOR_BYTES;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::Axes;

/// With fewer terms, in all or for each element that is copied, the copies take longer than they
/// save. They are of whole arrays, however little of them the nest reads.
const MANY_TERMS: f64 = 2e8;
const TERMS_PER_ELEMENT: f64 = 150.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    if context.target.gpu().is_some_and(|gpu| gpu.arch >= OLDEST_ARCH) {
        let (mut facts, filled) = (context.facts(program), filled(program));
        with_body(program, |program, body| {
            Turner { program, context, filled }.host(body, &mut facts)
        });
    }
    Ok(())
}

struct Turner<'a> {
    program: &'a mut Program,
    context: &'a mut Context,
    filled: BTreeSet<ArrayId>,
}

impl Turner<'_> {
    fn host(&mut self, block: &mut Block, facts: &mut Facts) {
        for mut stmt in std::mem::take(block) {
            if !matches!(&stmt.kind, StmtKind::For(each) if each.mapping != Mapping::Serial) {
                for_each_nested(&mut stmt, facts, |inner, facts| self.host(inner, facts));
            } else if let Some(axes) = self.axes_to_move(&stmt, facts) {
                let mut out = Writer::new(self.program, block, stmt.at);
                for (array, axis) in axes {
                    let copy = turned(array, axis, &mut out);
                    walk_mut(std::slice::from_mut(&mut stmt), &mut |stmt| {
                        if let Some(access) = access_of_mut(stmt).filter(|it| it.array == array) {
                            access.array = copy;
                            access.index[axis..].rotate_left(1);
                        }
                    });
                }
            }
            facts.pass(&stmt);
            block.push(stmt);
        }
    }

    fn axes_to_move(&mut self, stmt: &Stmt, facts: &mut Facts) -> Option<BTreeMap<ArrayId, usize>> {
        let product = find(stmt, self.program, facts, self.context)?;
        let is_tf32 = product.ty() == Type::F32
            && self.program[product.at].floats.tf32
            && has_groups(self.context);
        let axes = channel_axes(&product, is_tf32 || product.ty().bytes() == 1)?;
        let facts = &expecting(facts, self.program, self.context);
        let can_copy = |&array: &ArrayId| {
            self.filled.contains(&array)
                && !matches!(self.program[array].space, Space::Shared | Space::Private)
        };
        let size = |&array: &ArrayId| facts.estimate(&self.program[array].element_count());
        let copied: f64 = axes.keys().map(size).sum();
        let terms: f64 = product.sizes().iter().map(|size| facts.estimate(size)).product();
        (axes.keys().all(can_copy) && copied <= terms).then_some(())?;
        let pays = terms >= MANY_TERMS.max(TERMS_PER_ELEMENT * copied);
        (self.context.choices.pick(2, pays.into()) == 1).then_some(axes)
    }
}

/// Where the channels are in each factor's array that has them before its last axis, if they `must` come
/// last or a window slides along that.
fn channel_axes(product: &Product, must: bool) -> Option<BTreeMap<ArrayId, usize>> {
    let [Some(left), Some(right)] =
        [0, 1].map(|side| plain_load(&product.factors[side].piece.code))
    else {
        return None;
    };
    let (loads, width) = ([left.1, right.1], (VECTOR_BYTES / product.ty().bytes()) as i128);
    let moves = |index: &Index, axes: &Axes| axes.iter().any(|(var, _)| index.mentions(*var));
    let slides = product.factors.iter().zip(loads).any(|(factor, load)| {
        let last = load.index.last();
        last.is_some_and(|last| {
            [OUTER, DEPTH].iter().all(|&side| moves(last, &factor.piece.axes[side]))
        })
    });
    let is_alone = product.pairing.is_none() && product.factors.iter().all(|it| !it.is_aliased);
    (is_alone && (must || product.ty().is_half() && slides)).then_some(())?;
    let mut depth = product.factors[0].piece.axes[DEPTH].iter();
    depth.find_map(|(var, count)| {
        count.exact_div(&width.into())?;
        let axes = loads.map(|load| load.index.iter().position(|at| *at == Index::from(*var)));
        let places = loads.into_iter().zip([axes[0]?, axes[1]?]);
        let early = places.filter(|(load, axis)| axis + 1 < load.index.len());
        Some(early.map(|(load, axis)| (load.array, axis)).collect::<BTreeMap<_, _>>())
            .filter(|axes| !axes.is_empty())
    })
}

/// Makes a copy of `array` in which `axis` comes last.
fn turned(array: ArrayId, axis: usize, out: &mut Writer<'_>) -> ArrayId {
    let Array { name, ty, mut shape, .. } = out.program[array].clone();
    shape[axis..].rotate_left(1);
    let copy = out.alloc(Array::temporary(name, ty, shape.clone(), Space::Unplaced));
    // The axes that it passes run as one loop, which makes this a plain transposition.
    let (passed, channels) = (&shape[axis..shape.len() - 1], &shape[shape.len() - 1]);
    let positions = passed.iter().fold(Index::ONE, |all, extent| all * extent);
    let loops = [&shape[..axis], &[positions, channels.clone()]].concat();
    out.sweep(&loops, Vec::new(), &|out, mut index| {
        let mut rest = index.remove(axis);
        for extent in passed[1..].iter().rev() {
            index.insert(axis, rest.floor_mod(extent));
            rest = rest.floor_div(extent);
        }
        index.insert(axis, rest);
        let to = Access { array: copy, index: index.clone() };
        index[axis..].rotate_right(1);
        let value = out.load(Access { array, index });
        out.store(to, value);
    });
    copy
}
