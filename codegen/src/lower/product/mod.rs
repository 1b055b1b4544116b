//! Writes the launch of a contraction. A block takes tiles of the result, streams the factors through shared
//! memory, and multiplies on the tensor cores where the types allow: on Hopper in `groups` of warps that
//! others feed, and else in a `ring` of stages that all warps fill.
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

mod copier;
mod epilogue;
mod groups;
mod kernel;
mod multiply;
mod pack;
mod parts;
mod producer;
mod ring;
mod staging;
mod warps;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use crate::analysis::band::{free_band, is_kernel};
use crate::analysis::effects::{access_of, contains};
use crate::analysis::facts::Facts;
use crate::context::Context;
use crate::edit::band::Band;
use crate::edit::{Renaming, Writer, for_each_nested, for_loop, serialise, with_body};
use crate::plan::product::model::{Model, expecting};
use crate::plan::product::tiling::Plan;
use crate::plan::product::{choose, find};
use crate::plan::tile::Worker;
use crate::raise::contraction::Product;
use crate::raise::contraction::join::join;
use crate::raise::contraction::piece::Axes;

/// Joined products may seem so much slower, since the model does not see what their temporary costs the caches.
const JOINING: f64 = 1.15;

/// How many statements touch each array.
type Accesses = FxHashMap<ArrayId, usize>;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, mut accesses) = (context.facts(program), Accesses::default());
    walk(&program.body, &mut |stmt| {
        access_of(stmt).into_iter().for_each(|(it, _)| *accesses.entry(it.array).or_default() += 1)
    });
    with_body(program, |program, body| host(body, &accesses, program, &mut facts, context));
    Ok(())
}

fn host(
    block: &mut Block,
    accesses: &Accesses,
    program: &mut Program,
    facts: &mut Facts,
    context: &mut Context,
) {
    let folds =
        |kind: &StmtKind| matches!(kind, StmtKind::For(each) if each.mapping == Mapping::Folding);
    let mut rest = std::collections::VecDeque::from(std::mem::take(block));
    while let Some(mut stmt) = rest.pop_front() {
        let modelled = |product: Option<Product>, program: &Program, facts: &Facts| {
            Some((Model::new(product.as_ref()?, program, facts, context)?, product?))
        };
        if !is_kernel(&stmt.kind) {
            for_each_nested(&mut stmt, facts, |inner, facts| {
                host(inner, accesses, program, facts, context)
            });
        } else if let Some((mut model, mut product)) =
            modelled(find(&stmt, program, facts, context), program, facts)
        {
            while let Some(next) =
                rest.iter().position(|stmt| !matches!(stmt.kind, StmtKind::Alloc(_)))
                && product.conditions(facts).is_empty()
                && let Some((alone, second)) =
                    modelled(find(&rest[next], program, facts, context), program, facts)
                && let Some((both, unused)) =
                    join(&product, &second, &|array| accesses[&array], program)
                && let Some(both) = modelled(Some(both), program, facts)
                && both.0.least() < JOINING * (model.least() + alone.least())
            {
                block.extend(rest.drain(..=next).take(next));
                block.retain(|stmt| stmt.kind != StmtKind::Alloc(unused));
                (model, product) = both;
            }
            Host { out: Writer::new(program, block, product.at), facts, context }
                .guarded(&stmt, &product, &model);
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
    fn nested(&mut self, fill: impl FnOnce(&mut Host<'_>)) -> Block {
        let (Self { out, facts, context }, mut block) = (self, Block::new());
        fill(&mut Host { out: Writer::new(out.program, &mut block, out.at), facts, context });
        block
    }

    /// Runs the product that `stmt` is, if it has any term.
    fn guarded(&mut self, stmt: &Stmt, product: &Product, model: &Model) {
        let conditions = product.conditions(self.facts);
        let (condition, mark) = (self.out.all_non_negative(conditions.clone()), self.facts.mark());
        conditions.iter().for_each(|slack| self.facts.assume(slack.clone()));
        let then = self.nested(|host| host.choice(product, model));
        self.facts.leave(mark);
        let results = [&product.batch[..], &product.epilogue.axes.concat()].concat();
        if conditions.iter().all(|slack| results.iter().any(|(_, count)| count - 1 == *slack)) {
            return self.out.guard(condition, then);
        }
        // A sum of no terms is still stored.
        let otherwise = self.nested(|Host { out, facts, .. }| {
            let mut nest = Block::new();
            Renaming::default().copy(std::slice::from_ref(stmt), out.program, &mut nest);
            let band = Band::take(&nest[0], free_band(&nest[0]).len(), out.program, facts);
            out.block.push(band.plain());
        });
        self.out.push(StmtKind::If { condition, then, otherwise });
    }

    fn choice(&mut self, product: &Product, model: &Model) {
        let plans = choose::plans(model, self.facts, self.context);
        let others = match plans.len() - 1 {
            0 => String::new(),
            1 => "; or another plan, as the sizes decide".into(),
            more => format!("; or one of {more} other plans, as the sizes decide"),
        };
        let how = format!("{}{others}", plans[0]);
        self.context.notes.mapped(&product.names, &self.out.program[product.at], &how);
        let taken = if plans.len() > 1 {
            choose::at_the_call(&plans, model, &mut self.out)
        } else {
            Index::ZERO
        };
        let mut all = self.nested(|host| host.product(product.clone(), &plans[0], model));
        for (position, plan) in (0..).zip(&plans).skip(1) {
            all = self.nested(|host| {
                let condition = host.out.non_negative(&taken - position);
                host.context.notes.plans.extend(condition.as_var());
                let then = host.nested(|host| host.product(product.clone(), plan, model));
                host.out.push(StmtKind::If { condition, then, otherwise: all });
            });
        }
        self.out.block.extend(all);
    }

    fn product(&mut self, mut product: Product, plan: &Plan, model: &Model) {
        for position in 0..product.factors.len() {
            let route = plan.routes[position.min(1)];
            if route.packs {
                product.factors[position].piece = self.pack(&product, position, route.along);
            }
        }
        let parts = model.parts(plan, &mut self.out);
        let finish = (plan.parts > 1).then(|| self.split(&mut product, &parts));
        let multiprocessors = self.context.target.gpu().map_or(1, |gpu| gpu.multiprocessors);
        let facts = expecting(self.facts, self.out.program, self.context);
        kernel::launch(&product, (plan, &parts), multiprocessors, &facts, &mut self.out);
        if let Some((axes, body)) = finish {
            self.spread(axes, body);
        }
    }

    /// Appends a kernel with a thread for each point, or each few.
    fn spread(&mut self, axes: Axes, body: Block) {
        let (depth, Writer { program, block, at }, mut nest) =
            (axes.len(), &mut self.out, Block::new());
        let loops = axes.into_iter().rev().fold(body, |body, (var, count)| {
            vec![for_loop(var, "element", count, Mapping::Parallel, body).at(*at)]
        });
        Renaming::default().copy(&loops, program, &mut nest);
        let band = Band::take(&nest[0], depth, program, self.facts);
        band.spread(Worker::Grid, self.context, program, self.facts, block);
    }

    fn scratch(&mut self, name: &str, ty: Type, length: Index) -> ArrayId {
        self.out.alloc(Array::temporary(name, ty, vec![length], Space::Global))
    }
}
