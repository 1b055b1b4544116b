//! Schedules contractions: nests that sum a product of two factors, as matrix products and
//! convolutions do. A block takes a tile of the result, streams both factors through shared
//! memory, and multiplies on the tensor cores where the types allow.
//!
//! ```text
//! for i in 0..M { for j in 0..N {           launch a block for each tile {
//!     let mut sum = bias[j];                    for step in 0..K / 64 {
//!     for k in 0..K {                  =>           start to copy a later step's tiles
//!         sum += a[[i, k]] * b[[k, j]];             multiply this step's
//!     }                                         }
//!     c[[i, j]] = sum.max(0.0);                 c[[i, j]] = (bias[j] + sum).max(0.0), for each sum
//! } }                                       }
//! ```

mod buffer;
mod bulk;
pub mod channels;
mod epilogue;
mod factor;
mod kernel;
mod multiply;
mod piece;
mod plan;
mod recognise;
mod ring;
mod term;

use std::sync::Arc;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use self::piece::{Axes, Piece, points, position};
use self::plan::Plan;
use super::is_kernel;
use super::map::serialise;
use super::tile::{Band, Worker};
use crate::analysis::band::free_band;
use crate::analysis::effects::contains;
use crate::analysis::facts::{Facts, for_each_nested};
use crate::pipeline::Context;
use crate::rewrite::{Renaming, Writer, for_loop, with_body};

/// A contraction, as a batch of matrix products whose rows, columns and depth each run over
/// one or more of the nest's loops.
struct Product {
    batch: Axes,
    /// Over the rows and the depth, and over the columns and the depth. Each ends by storing its
    /// value, which is zero where the nest skips the term.
    factors: [Piece; 2],
    /// The rest of the nest, over the rows and the columns, given `sum`.
    epilogue: Piece,
    sum: Var,
    /// The whole nest, if sums that are not finite may differ from its own: a skipped term can
    /// have become zero times infinity, and a scale can have been applied too late.
    in_order: Option<Piece>,
    /// What the epilogue multiplies each sum by, if `in_order` has to step in where it is not finite.
    scale: Option<Piece>,
    /// Whether each factor reads an array that the epilogue writes.
    aliased: [bool; 2],
    /// The type of the factors.
    ty: Type,
    /// Of each of the nest's loops.
    counts: Vec<Index>,
    names: Vec<Arc<str>>,
    at: SiteId,
}

impl Product {
    /// What is at least zero if it has any term, where `facts` do not say so already.
    fn conditions(&self, facts: &Facts) -> Vec<Index> {
        let slack = self.counts.iter().map(|count| count - 1);
        slack.filter(|slack| !facts.proves(slack)).collect()
    }

    /// The rows, the columns and the depth.
    fn extents(&self) -> [Index; 3] {
        let [left, right] = &self.factors;
        [&left.axes[0], &right.axes[0], &left.axes[1]].map(|axes| points(axes))
    }
}

/// Whether `stmt` is a contraction that had better be left whole, for [`run`].
pub fn claims(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
    context: &mut Context,
) -> bool {
    let Some((product, plans)) = candidates(stmt, program, facts, context) else { return false };
    let pays = plans[0].cycles < plan::cycles_without_tiles(&product, facts, context);
    context.choices.pick(2, pays.into()) == 1
}

fn candidates(
    stmt: &Stmt,
    program: &mut Program,
    facts: &mut Facts,
    context: &Context,
) -> Option<(Product, Vec<Plan>)> {
    context.target.gpu().filter(|gpu| gpu.arch >= plan::OLDEST_ARCH)?;
    let product = recognise::product(stmt, program, facts)?;
    let plans = plan::ranked(&product, program, facts, context);
    (!plans.is_empty()).then_some((product, plans))
}

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let mut facts = context.facts(program);
    with_body(program, |program, body| host(body, program, &mut facts, context));
    Ok(())
}

fn host(block: &mut Block, program: &mut Program, facts: &mut Facts, context: &mut Context) {
    let folds =
        |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.mapping == Mapping::Folding);
    for mut stmt in std::mem::take(block) {
        if !is_kernel(&stmt.kind) {
            for_each_nested(&mut stmt, facts, |inner, facts| host(inner, program, facts, context));
        } else if let Some((product, plans)) = candidates(&stmt, program, facts, context) {
            let plan = plans[context.choices.pick(plans.len(), 0)];
            context.notes.mapped(&product.names, &program[stmt.at], &plan.to_string());
            let mut out = Writer::new(program, block, product.at);
            let conditions = product.conditions(facts);
            let has_results = product
                .epilogue
                .axes
                .concat()
                .iter()
                .chain(&product.batch)
                .map(|it| &it.1 - 1)
                .collect::<Vec<_>>();
            let condition = out.all_non_negative(conditions.clone());
            let then = out.nested(|out| {
                let out = Writer::new(out.program, out.block, out.at);
                Host { out, facts, context }.product(product, &plan)
            });
            if conditions.iter().all(|slack| has_results.contains(slack)) {
                out.guard(condition, then);
            } else {
                // A sum of no terms is still stored.
                let otherwise = out.nested(|out| {
                    let mut nest = Block::new();
                    Renaming::default().copy(std::slice::from_ref(&stmt), out.program, &mut nest);
                    let band = Band::take(&nest[0], free_band(&nest[0]).len(), out.program, facts);
                    out.block.push(band.plain());
                });
                out.push(StmtKind::If { condition, then, otherwise });
            }
            continue;
        } else if contains(std::slice::from_ref(&stmt), &folds) && !free_band(&stmt).is_empty() {
            // It was claimed, but has since been given statements that no product has.
            let mut band = Band::take(&stmt, free_band(&stmt).len(), program, facts);
            serialise(&mut band.body);
            band.spread(Worker::Grid, context, program, facts, block);
            continue;
        }
        facts.pass(&stmt);
        block.push(stmt);
    }
}

/// Writes the host's statements for one product.
struct Host<'a> {
    out: Writer<'a>,
    facts: &'a mut Facts,
    context: &'a mut Context,
}

impl Host<'_> {
    fn product(&mut self, mut product: Product, plan: &Plan) {
        for side in 0..2 {
            if factor::needs_packing(&product, side, self.out.program, self.facts) {
                product.factors[side] = self.pack(&product, side);
            }
        }
        let finish = (plan.parts > 1).then(|| self.split(&mut product, plan.parts));
        let multiprocessors = self.context.target.gpu().map_or(1, |gpu| gpu.multiprocessors);
        kernel::launch(&product, plan, multiprocessors, self.facts, &mut self.out);
        if let Some((axes, body)) = finish {
            self.spread(axes, body);
        }
    }

    /// Appends a kernel with a thread for each point, or each few.
    fn spread(&mut self, axes: Axes, body: Block) {
        let (depth, Writer { program, block, at }) = (axes.len(), &mut self.out);
        let nest = axes.into_iter().rev().fold(body, |body, (var, count)| {
            vec![for_loop(var, "element", count, Mapping::Parallel, body).at(*at)]
        });
        let band = Band::take(&nest[0], depth, program, self.facts);
        band.spread(Worker::Grid, self.context, program, self.facts, block);
    }

    fn scratch(&mut self, name: &str, ty: Type, length: Index) -> ArrayId {
        self.out.alloc(Array::temporary(name, ty, vec![length], Space::Global))
    }

    /// Makes each of `parts` blocks sum a part of the depth, as the first axis of the batch. Gives
    /// the nest that adds up the parts, in a fixed order, and runs the epilogue.
    fn split(&mut self, product: &mut Product, parts: i128) -> (Axes, Block) {
        let (axes, ty) =
            ([&product.batch[..], &product.epilogue.axes.concat()].concat(), product.sum.ty);
        let (each, [rows, columns, _]) = (points(&axes), product.extents());
        let array = self.scratch("parts", ty, &each * parts);
        let body = self.out.nested(|out| {
            let load = |out: &mut Writer<'_>, part: i128| {
                out.load(Access { array, index: vec![&each * part + position(&axes)] })
            };
            let last = load(out, parts - 1);
            let others = (1..parts - 1).fold(load(out, 0), |sum, part| {
                let next = load(out, part);
                out.op(ty, Op::Add, &[sum, next])
            });
            out.push(StmtKind::Let {
                var: product.sum,
                value: Rvalue::Op(Op::Add, vec![others, last]),
            });
            out.block.append(&mut product.epilogue.code);
        });
        let [part, row, column] =
            [parts.into(), rows, columns].map(|count| (self.out.program.new_var(Type::U64), count));
        product.batch.insert(0, part);
        let at = position(&[&product.batch[..], &[row.clone(), column.clone()]].concat());
        let code =
            self.out.nested(|out| out.store(Access { array, index: vec![at] }, product.sum.into()));
        product.epilogue = Piece { axes: [vec![row], vec![column]], code };
        (axes, body)
    }
}
