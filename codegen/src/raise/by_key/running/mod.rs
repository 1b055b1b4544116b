//! Frees a loop that reads an element as it folds it, by finding ahead what it would read in order.
//! Each time that the loop gets to an element is an *event*.
//!
//! ```text
//! for i in 0..N {                          rank[i] = how many before i have key[i];
//!     out[next[key[i]]] = x[i];      =>    for i in 0..N { out[next[key[i]] + rank[i]] = x[i]; }
//!     next[key[i]] += 1;                   for k in 0..K { next[k] += how many have k; }
//! }
//! ```
//!
//! Counts of few keys are [ranked](super::ranks). For anything else the events are
//! [sorted](super::sorting), and the fold is a scan that restarts at each key. The keys and the steps
//! must depend on nothing that the loop writes.

mod counted;
mod sorted;
mod staged;

use std::slice::from_ref;

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::elements::{Keyed, Visit, at_point, in_parallel};
use super::naming::Element;
use super::ranks::{Counting, Key, MAX_BINS, Ranks, advance, at, vector};
use super::updates::update_if;
use super::{Freer, sorting};
use crate::analysis::definitions::Definitions;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::{Facts, inspect};
use crate::analysis::injective::Equalities;
use crate::edit::{Renaming, Writer, expand_folds};
use crate::prove::dead_code;

/// Fewer events than this end sooner on one thread, on a CPU and on a GPU.
const MIN_EVENTS: [f64; 2] = [65_536.0, 512.0];

/// What a loop does to one array.
struct Events {
    keyed: Keyed,
    array: ArrayId,
    monoid: Monoid,
    /// The amount of every step, if they all add the same and no event has two.
    step: Option<Scalar>,
    /// The number of each element's event, by its scalar, and how many there are.
    numbers: FxHashMap<ArrayId, Index>,
    count: Index,
    shape: Vec<Index>,
    bins: Index,
}

/// How the stores that follow the element's value are kept apart.
#[derive(Clone, Copy, PartialEq)]
enum Apart {
    /// By their keys and ranks.
    Always,
    /// If no two keys count through the same value.
    UnlessCountsMeet,
}

pub fn free(
    freer: &mut Freer<'_>,
    stmt: &Stmt,
    array: ArrayId,
    held: &[ArrayId],
    facts: &mut Facts,
) -> Option<Block> {
    let events = Events::of(stmt, array, freer.program, facts)?;
    let most = facts.range(&events.bins).max;
    let is_few = events.step.is_some() && most <= MAX_BINS;
    let pays = facts.estimate(&events.count) >= MIN_EVENTS[usize::from(freer.on_gpu)];
    (pays
        && (is_few || freer.on_gpu && most < u32::MAX.into())
        && facts.proves(&(&events.bins - 1)))
    .then_some(())?;
    let others: Vec<_> = held.iter().copied().filter(|&it| it != array).collect();
    let apart = events.apart(&others, freer.program, facts);

    let mut nests = Block::new();
    let mut out = Writer::new(freer.program, &mut nests, stmt.at);
    let (loops, ..) = events.keyed.points(facts);
    let (body, number) =
        (&loops.last()?.body, |element: &Element| events.numbers[&element.scalar].clone());
    let (mut is_apart, mut doubt) = (apart == Some(Apart::Always), None);
    let mut whole = None;
    let body = if let Some(step) = events.step.filter(|_| is_few) {
        let staged = apart
            .filter(|_| freer.on_gpu)
            .and_then(|_| events.staged_size(&others, out.program, facts));
        let ranks = events.rank(step, freer.on_gpu, staged, facts, &mut out)?;
        let old = |element: &Element, out: &mut Writer<'_>| {
            ranks.of(&number(element), events.bin_of(element), out)
        };
        let mut body =
            if staged.is_some() { Block::new() } else { events.given(body, out.program, &old) };
        if apart == Some(Apart::UnlessCountsMeet) {
            let flag = events.doubt(&ranks, step, &mut out);
            body = out.nested(|out| {
                let doubt = Index::from(out.load(flag.clone()));
                let is_sure = out.non_negative(-doubt);
                out.guard(is_sure, body);
            });
            (is_apart, doubt) = (true, Some(flag));
        }
        events.advance(&ranks, step, doubt.as_ref(), &mut out);
        whole = staged
            .map(|_| out.nested(|out| events.staged(&ranks, &others, doubt.as_ref(), facts, out)));
        body
    } else {
        let recorded = events.record(&mut out)?;
        let Array { name, ty, .. } = out.program[array].clone();
        let olds = vector(&name, ty, events.count.clone(), Space::Unplaced, &mut out);
        events.scan(recorded, olds, facts, &mut out);
        events.given(body, out.program, &|element, out| out.load(at(olds, number(element))))
    };
    let mut rest = whole.unwrap_or_else(|| in_parallel(&loops, body, stmt.at, out.program));
    if let Some(doubt) = doubt {
        let mut out = Writer::new(out.program, &mut rest, stmt.at);
        let again =
            out.nested(|out| Renaming::default().copy(from_ref(stmt), out.program, out.block));
        out.seldom(doubt, again);
    }
    if !is_apart {
        let mut depth = loops.len();
        walk_mut(&mut rest, &mut |stmt| {
            if let (StmtKind::For(each), 1..) = (&mut stmt.kind, depth) {
                (each.mapping, depth) = (Mapping::Serial, depth - 1);
            }
        });
        let held = freer.held(rest.first()?, facts)?;
        if !held.is_empty() {
            rest = freer.free(&rest[0], &held, facts)?;
        }
    }
    nests.extend(rest);
    Some(nests)
}

/// Numbers the starts in `block` from `first` on, and gives how many it has.
fn number(
    block: &[Stmt],
    first: Index,
    keyed: &Keyed,
    inner: &Effects,
    facts: &Facts,
    numbers: &mut FxHashMap<ArrayId, Index>,
) -> Option<Index> {
    let mut count = Index::ZERO;
    for stmt in
        block.iter().filter(|it| contains(from_ref(it), &|kind| keyed.started(kind).is_some()))
    {
        match &stmt.kind {
            StmtKind::For(each) if !each.count.any_var(&|var| inner.defines.contains(&var)) => {
                let width = number(
                    &each.body,
                    Index::ZERO,
                    keyed,
                    inner,
                    facts,
                    &mut FxHashMap::default(),
                )?;
                number(
                    &each.body,
                    &first + &count + Index::from(each.var) * &width,
                    keyed,
                    inner,
                    facts,
                    numbers,
                )?;
                count = count
                    + width
                        * if facts.proves(&each.count) {
                            each.count.clone()
                        } else {
                            each.count.maximum(&Index::ZERO)
                        };
            }
            StmtKind::If { then, otherwise, .. } => {
                for branch in [then, otherwise] {
                    count = &count + number(branch, &first + &count, keyed, inner, facts, numbers)?;
                }
            }
            kind => {
                numbers.insert(keyed.started(kind)?.scalar, &first + &count);
                count = count + 1;
            }
        }
    }
    Some(count)
}

/// Where events have left their keys, what they fold, and whether they fold anything.
#[derive(Clone, Copy)]
struct Recorded {
    keys: ArrayId,
    values: Option<ArrayId>,
    stepped: Option<ArrayId>,
}

impl Events {
    fn of(stmt: &Stmt, array: ArrayId, program: &mut Program, facts: &mut Facts) -> Option<Self> {
        let keyed = Keyed::of(stmt, &[array], program, facts)?;
        let (steps, ty) = (keyed.steps(), program[array].ty);
        let monoid = steps.first()?.monoid;
        let mut is_loose = true;
        walk(from_ref(stmt), &mut |stmt| is_loose &= !program[stmt.at].floats.deterministic);
        let is_fit = match monoid {
            Monoid::Op(op) => !ty.is_float() || is_loose && op == Op::Add,
            _ => monoid == Monoid::Last,
        };
        (is_fit
            && keyed.is_observed()
            && steps.iter().all(|it| it.monoid == monoid)
            && keyed.elements.iter().all(|it| !it.favours_nan))
        .then_some(())?;
        let is_alike = |it: &&Fold| {
            it.with == steps[0].with
                && steps.iter().filter(|other| other.state == it.state).count() == 1
        };
        let definitions = Definitions::of(from_ref(&keyed.nest));
        let amount =
            steps[0].with[0].as_const().or_else(|| match definitions.rvalue(steps[0].with[0])? {
                Rvalue::Op(op, operands) => Some(op.eval(
                    &operands.iter().map(|it| it.as_const()).collect::<Option<Vec<_>>>()?,
                    ty,
                )),
                _ => None,
            });
        let step = amount.filter(|it| {
            monoid == Monoid::Op(Op::Add)
                && ty.is_integer()
                && it.bits != 0
                && steps.iter().all(is_alike)
        });
        let (mut numbers, inner) = (FxHashMap::default(), Effects::of_stmt(&keyed.nest, program));
        let count =
            number(from_ref(&keyed.nest), Index::ZERO, &keyed, &inner, facts, &mut numbers)?;
        let (shape, bins) = (program[array].shape.clone(), program[array].element_count());
        (facts.range(&count).max <= MAX_COUNT).then_some(Self {
            keyed,
            array,
            monoid,
            step,
            numbers,
            count,
            shape,
            bins,
        })
    }

    fn bin_of(&self, element: &Element) -> Index {
        element
            .at
            .index
            .iter()
            .zip(&self.shape)
            .fold(Index::ZERO, |bin, (index, extent)| bin * extent + index)
    }

    fn element(&self, mut bin: Index) -> Access {
        let mut index = Vec::new();
        for extent in self.shape[1..].iter().rev() {
            index.insert(0, bin.floor_mod(extent));
            bin = bin.floor_div(extent);
        }
        index.insert(0, bin);
        Access { array: self.array, index }
    }

    /// `body` with a scalar for each event, which starts from the value that `old` gives.
    fn given(
        &self,
        body: &[Stmt],
        program: &mut Program,
        old: &dyn Fn(&Element, &mut Writer<'_>) -> Value,
    ) -> Block {
        let mut body = self.keyed.rewrite(body, program, &mut |visit, out| match visit {
            Visit::Start(element) => {
                let old = old(element, out);
                out.push(StmtKind::Alloc(element.scalar));
                out.store(Access::scalar(element.scalar), old);
            }
            Visit::Step(step, _) => {
                let mut own =
                    out.nested(|out| out.fold(step.monoid, &step.state, &step.with, step.when));
                expand_folds(&mut own, out.program);
                out.block.extend(own);
            }
        });
        dead_code::block(&mut body, program);
        body
    }

    /// How the stores to `others` are kept apart, if each is the only access to its array, goes with
    /// a step, and has subscripts that tell the value before that.
    fn apart(&self, others: &[ArrayId], program: &Program, facts: &mut Facts) -> Option<Apart> {
        let nest = from_ref(&self.keyed.nest);
        let (effects, definitions) = (Effects::of(nest, program), Definitions::of(nest));
        if others.is_empty() {
            return Some(Apart::Always);
        }
        let ([element], Some(step)) = (&self.keyed.elements[..], self.step) else { return None };
        // No count comes round again.
        let span = facts.range(&self.count).max.saturating_mul(signed(step).abs());
        (span < 1 << step.ty.bits()).then_some(())?;
        let (mut blocks, mut olds) = (vec![nest], Vec::new());
        walk(nest, &mut |stmt| {
            blocks.extend(stmt.blocks().map(Vec::as_slice));
            olds.extend(if let StmtKind::Load { var, from, .. } = &stmt.kind {
                (from.array == element.scalar).then_some(*var)
            } else {
                None
            });
        });
        let is_step = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Fold(fold) if fold.state == [element.scalar] && fold.when == Value::TRUE);
        let block = *blocks.iter().find(|block| block.iter().any(is_step))?;
        let (mark, mut seen, mut found) = (facts.mark(), Vec::new(), Some(Apart::Always));
        inspect(nest, facts, &mut |stmt, facts| {
            let Some((to, _)) = access_of(stmt).filter(|it| others.contains(&it.0.array)) else {
                return;
            };
            let pins = |var| Equalities::pin(var, &to.index, &definitions, &effects, facts);
            let follows = block.iter().any(|it| {
                !contains(from_ref(it), &is_loop)
                    && contains(from_ref(it), &|kind| std::ptr::eq(kind, &stmt.kind))
            });
            // The fields of a record are one element: their subscripts differ only in constants.
            let is_alike =
                |(a, b): (&Index, &Index)| a == b || a.as_constant().and(b.as_constant()).is_some();
            let is_alone = seen.iter().all(|it: &Access| {
                it.array != to.array || it.index.iter().zip(&to.index).all(is_alike)
            });
            seen.push(to.clone());
            if !(follows && is_alone && matches!(olds[..], [old] if pins(old))) {
                found = None;
            } else if !element.at.index.iter().all(|index| {
                to.index.contains(index)
                    || !index.any_var(&|var| effects.defines.contains(&var) && !pins(var))
            }) {
                found = found.map(|_| Apart::UnlessCountsMeet);
            }
        });
        facts.leave(mark);
        found
    }

    /// What of `body` finds the keys and the steps, if no iteration of that needs another.
    fn slice(&self, body: &[Stmt], program: &mut Program) -> Option<Block> {
        let slice = self.keyed.slice(body, &|_| true, program)?;
        let stripped = self.keyed.rewrite(&slice, program, &mut |_, _| {});
        Effects::without_variables(&stripped).writes.is_empty().then_some(slice)
    }
}

/// A step as the signed number with its bits.
fn signed(step: Scalar) -> i128 {
    let (value, whole) = (step.as_int(), 1 << step.ty.bits());
    if value >= whole / 2 { value - whole } else { value }
}
