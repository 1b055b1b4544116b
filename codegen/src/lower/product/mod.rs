//! Writes the launch of a contraction. A block takes a tile of the result, streams both factors through shared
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

mod bulk;
mod epilogue;
mod kernel;
mod multiply;
mod pack;
mod ring;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::band::{free_band, is_kernel};
use crate::analysis::effects::contains;
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::band::Band;
use crate::edit::{Renaming, Writer, for_each_nested, for_loop, serialise, with_body};
use crate::plan::product::tiling::Plan;
use crate::plan::product::{candidates, factor};
use crate::plan::tile::Worker;
use crate::raise::contraction::Product;
use crate::raise::contraction::piece::{Axes, Piece, points, position};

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
