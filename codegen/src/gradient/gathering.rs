//! Turns the sums that a nest scatters into sums that each element gathers, in nests of their own.
//!
//! ```text
//! for i in 0..N { for k in 0..K {            for e in 0..M {
//!     dx[i + k] += dy[i] * w[k];       =>        for k in 0..K { if e - k in 0..N { dx[e] += dy[e - k] * w[k] } }
//!     dw[k] += dy[i] * x[i + k];             }
//! } }                                        for k in 0..K { for i in 0..N { dw[k] += dy[i] * x[i + k] } }
//! ```
//!
//! That is right where the nest only adds to the array. Each new nest computes its terms again, from what
//! the rest of the old one keeps for it.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

use nestrel_dsl::ir::*;

use super::checkpoints::repeated_sizes;
use super::inverses::{Axis, is_one_to_one, solve};
use super::keeping::Keeper;
use super::sizes::Sizes;
use super::sums::{add_to, additions, other_accesses};
use crate::analysis::dependence::conflicts;
use crate::analysis::effects::{Effects, access_of};
use crate::analysis::facts::Facts;
use crate::edit::{Renaming, Writer, for_loop};
use crate::prove::dead_code;

/// The most additions of a nest that are looked at, and the most tries for one.
const MAX_SITES: usize = 256;
const MAX_TRIES: usize = 27;
/// The iterations that are taken at a time, where all together would keep the square of a size.
const CHUNK: i128 = 1024;

/// One addition.
struct Site<'p> {
    /// The loops and branches around it, each with the part of its block before the next.
    path: Vec<(&'p Stmt, &'p [Stmt])>,
    loops: Vec<Axis>,
    store: &'p Stmt,
    to: &'p Access,
    terms: Vec<(Op, Value)>,
}

impl Site<'_> {
    /// The loops that pick its element.
    fn owners(&self) -> Vec<Axis> {
        self.loops
            .iter()
            .filter(|it| self.to.index.iter().any(|at| at.mentions(it.0)))
            .cloned()
            .collect()
    }
}

/// A nest over elements.
struct Gather<'s, 'p> {
    axes: Vec<Axis>,
    parts: Vec<Part<'s, 'p>>,
}

/// Sites that share their loops, each with its element, for values of some of their counters.
type Part<'s, 'p> = (Vec<(Var, Index)>, Vec<(&'s Site<'p>, Access)>);

/// Appends `stmt`, or what takes its place.
pub fn run(stmt: Stmt, is_step: bool, facts: &mut Facts, out: &mut Writer<'_>) {
    if let Some((copy, reading)) = is_step.then(|| through_a_copy(&stmt, facts, out)).flatten()
        && let Some((whole, squares)) = gathered(&reading, facts, out)
        && squares.is_empty()
    {
        return out.block.extend(copy.into_iter().chain(whole));
    }
    let Some((whole, squares)) = gathered(&stmt, facts, out) else { return out.block.push(stmt) };
    if !squares.is_empty() && !is_all_in(&stmt, &squares) {
        return out.block.push(stmt);
    }
    let sizes = Sizes::of(from_ref(&stmt), out.program);
    let (mut chunked, mut rows) = (stmt, None);
    let number = out.program.new_var(Type::U64);
    walk_mut(std::slice::from_mut(&mut chunked), &mut |stmt| {
        if let StmtKind::For(each) = &mut stmt.kind
            && rows.is_none()
            && squares.contains(&each.var)
            && let Some(count) = sizes.exactly(&each.count)
        {
            let (start, own) = (Index::from(number) * CHUNK, out.program.new_var(Type::U64));
            let mut renaming =
                Renaming::of(std::mem::replace(&mut each.var, own), &start + Index::from(own));
            renaming.copy(&std::mem::take(&mut each.body), out.program, &mut each.body);
            (each.count, rows) = ((&count - &start).minimum(&CHUNK.into()), Some(count));
        }
    });
    match rows.and_then(|count| Some((count, gathered(&chunked, facts, out)?.0))) {
        Some((count, body)) => out.push(for_loop(
            number,
            "chunk",
            count.ceil_div(&CHUNK.into()),
            Mapping::Serial,
            body,
        )),
        None => out.block.extend(whole),
    }
}

/// A copy of the array whose elements `nest` reads and then clears, each once, and the nest that reads the
/// copy. In a time loop that costs nothing, since the two arrays can trade places.
fn through_a_copy(nest: &Stmt, facts: &mut Facts, out: &mut Writer<'_>) -> Option<(Block, Stmt)> {
    let (mut loops, mut body) = (Vec::new(), from_ref(nest));
    while let Some(Stmt { kind: StmtKind::For(each), .. }) = body.last()
        && Effects::without_variables(&body[..body.len() - 1]).writes.is_empty()
    {
        loops.push(each);
        body = &each.body;
    }
    let element = body.iter().find_map(|stmt| match &stmt.kind {
        StmtKind::Store { to, value }
            if *value == Scalar::zero(value.ty()).into() && to.index.len() == loops.len() =>
        {
            Some(to)
        }
        _ => None,
    })?;
    let mut accesses = Vec::new();
    walk(from_ref(nest), &mut |stmt| {
        accesses.extend(access_of(stmt).filter(|it| it.0.array == element.array))
    });
    let covers = |(each, (at, extent)): (&&Loop, (&Index, &Index))| {
        (at - Index::from(each.var)).as_constant().is_some()
            && (extent - &each.count).as_constant().is_some()
    };
    let shape = &out.program[element.array].shape;
    let is_own = Effects::without_variables(from_ref(nest)).allocates.contains(&element.array);
    (accesses == [(element, false), (element, true)]
        && !is_own
        && !loops.is_empty()
        && facts.most_workers() == 1
        && loops.iter().zip(element.index.iter().zip(shape)).all(covers))
    .then_some(())?;
    let (mut reading, mut array) = (nest.clone(), element.array);
    let copy = out.nested(|out| array = out.copy_of(array));
    walk_mut(std::slice::from_mut(&mut reading), &mut |stmt| match &mut stmt.kind {
        StmtKind::Load { from, .. } if from == element => from.array = array,
        _ => {}
    });
    Some((copy, reading))
}

/// Whether all that `stmt` changes, it changes in one loop over one of `counters`. Only then can it run
/// once for each chunk of that loop.
fn is_all_in(stmt: &Stmt, counters: &BTreeSet<Var>) -> bool {
    let only_reads = |it: &&Stmt| {
        matches!(it.kind, StmtKind::Let { .. } | StmtKind::Load { .. } | StmtKind::Check(_))
    };
    match Vec::from_iter(stmt.blocks().flatten().filter(|it| !only_reads(it)))[..] {
        _ if matches!(&stmt.kind, StmtKind::For(each) if counters.contains(&each.var)) => true,
        [only] => is_all_in(only, counters),
        _ => false,
    }
}

/// The nests that do what `nest` does, and the first counter of each square that they keep.
fn gathered(
    nest: &Stmt,
    facts: &mut Facts,
    out: &mut Writer<'_>,
) -> Option<(Block, BTreeSet<Var>)> {
    let StmtKind::For(_) = nest.kind else { return None };
    let sites = sites(nest, out.program, facts)?;
    let mut gathers = Vec::new();
    for array in BTreeSet::from_iter(sites.iter().map(|it| it.to.array)) {
        plan(
            &Vec::from_iter(sites.iter().filter(|it| it.to.array == array)),
            &mut gathers,
            out.program,
            facts,
        );
    }
    (!gathers.is_empty()).then_some(())?;
    let mut keeper = Keeper::new(from_ref(nest), out.program);
    let mut nests = out.nested(|out| {
        gathers.iter().for_each(|it| it.write(0, &mut Renaming::default(), &mut keeper, out))
    });
    dead_code::block(&mut nests, out.program);
    keeper
        .dropped
        .extend(gathers.iter().flat_map(|it| &it.parts).flat_map(|it| &it.1).map(|it| it.0.store));
    let (mut all, kept) = keeper.forward(from_ref(nest), &nests, out);
    all.extend(nests);
    dead_code::block(&mut all, out.program);
    let first = |kept: &super::Kept| {
        let sizes = repeated_sizes(&kept.shape);
        let mut axes = kept.counters.iter().zip(&kept.shape);
        axes.find(|it| it.1.any_var(&|var| sizes.contains(&var))).map(|it| *it.0)
    };
    Some((all, kept.iter().filter_map(first).collect()))
}

/// The additions to arrays that `nest` only adds to, in loops that carry nothing but sums.
fn sites<'p>(nest: &'p Stmt, program: &Program, facts: &mut Facts) -> Option<Vec<Site<'p>>> {
    let ([reads, writes], effects) =
        (other_accesses(from_ref(nest), program), Effects::of_stmt(nest, program));
    let targets = &effects.writes - &(&reads | &writes);
    let (sizes, mut found) = (Sizes::of(from_ref(nest), program), Vec::new());
    let mut pending = vec![(nest, Vec::new(), Vec::<Axis>::new())];
    while let Some((stmt, path, mut loops)) = pending.pop() {
        let has_targets = Effects::without_variables(from_ref(stmt))
            .writes
            .iter()
            .any(|it| targets.contains(it) && program[*it].rank() > 0);
        match &stmt.kind {
            StmtKind::If { .. } if has_targets => {}
            StmtKind::For(each) if has_targets && let Some(count) = sizes.at_most(&each.count) => {
                let [reads, writes] = other_accesses(&each.body, program);
                let mark = facts.mark();
                loops.iter().for_each(|it| facts.count(it.0, &it.1));
                let carries = conflicts(stmt, each.var, program, facts)
                    .any(|it| reads.contains(&it.array) || writes.contains(&it.array));
                facts.leave(mark);
                if carries {
                    continue;
                }
                loops.push((each.var, count));
            }
            _ => continue,
        }
        for block in stmt.blocks() {
            let path_to = |position: usize| [&path[..], &[(stmt, &block[..position])]].concat();
            for (position, addition) in additions(block, program) {
                let (store, terms) = (&block[position], addition.terms);
                let to = access_of(store)?.0;
                let is_data =
                    |var| effects.defines.contains(&var) && loops.iter().all(|it| it.0 != var);
                if targets.contains(&to.array)
                    && !to.index.is_empty()
                    && !to.index.iter().any(|it| it.any_var(&is_data))
                {
                    found.push(Site {
                        path: path_to(position),
                        loops: loops.clone(),
                        store,
                        to,
                        terms,
                    });
                }
            }
            let inner = block.iter().enumerate().filter(|it| it.1.blocks().next().is_some());
            pending
                .extend(inner.map(|(position, inner)| (inner, path_to(position), loops.clone())));
        }
    }
    (found.len() <= MAX_SITES).then_some(found)
}

/// Adds to `gathers` those of the `sites` of one array that iterations of their outer loops share.
fn plan<'s, 'p>(
    sites: &[&'s Site<'p>],
    gathers: &mut Vec<Gather<'s, 'p>>,
    program: &mut Program,
    facts: &mut Facts,
) {
    let moving =
        |site: &Site<'_>, owners: &[Axis]| {
            Vec::from_iter(site.to.index.iter().map(|it| {
                it.any_var(&|var| owners.iter().any(|it| it.0 == var)).then(|| it.clone())
            }))
        };
    let mut groups = BTreeMap::<Vec<Var>, Vec<&Site<'_>>>::new();
    sites.iter().for_each(|it| {
        groups.entry(it.owners().iter().map(|it| it.0).collect()).or_default().push(it)
    });
    for group in groups.into_values() {
        let owners = group[0].owners();
        let is_alike = group.iter().all(|it| moving(it, &owners) == moving(group[0], &owners));
        if !is_alike || !is_one_to_one(group[0].to, &owners, program, facts) {
            gathers.extend(by_elements(&group, program, facts));
            continue;
        }
        for site in group.into_iter().filter(|it| !it.loops.starts_with(&owners)) {
            let position = gathers.iter().position(|it| it.axes == owners).unwrap_or_else(|| {
                gathers.push(Gather { axes: owners.clone(), parts: Vec::new() });
                gathers.len() - 1
            });
            let (parts, own) = (&mut gathers[position].parts, (site, site.to.clone()));
            let block = |site: &Site<'_>| site.path.last().map(|it| it.1.as_ptr());
            match parts.iter_mut().find(|it| block(it.1[0].0) == block(site)) {
                Some(part) => part.1.push(own),
                None => parts.push((Vec::new(), vec![own])),
            }
        }
    }
}

/// A nest over the axes of the array along which the `sites` move, if each can be solved for a counter.
fn by_elements<'s, 'p>(
    sites: &[&'s Site<'p>],
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Gather<'s, 'p>> {
    let shape = program[sites[0].to.array].shape.clone();
    let moves = |site: &Site<'_>, axis: usize| {
        site.loops.iter().any(|it| site.to.index[axis].mentions(it.0))
    };
    let moving = (0..shape.len()).filter(|&axis| sites.iter().any(|it| moves(it, axis)));
    let axes = BTreeMap::from_iter(
        moving.map(|axis| (axis, (program.new_var(Type::U64), shape[axis].clone()))),
    );
    let mut parts = Vec::new();
    for &site in sites {
        let (mark, mut element, mut tries) =
            (facts.mark(), site.to.clone(), Some(vec![Vec::new()]));
        site.loops.iter().for_each(|it| facts.count(it.0, &it.1));
        for (&axis, (var, extent)) in &axes {
            element.index[axis] = (*var).into();
            let subscript = &site.to.index[axis];
            let is_own = |it: &&Axis| {
                subscript.mentions(it.0)
                    && site.to.index.iter().filter(|at| at.mentions(it.0)).count() == 1
            };
            // A counter that is far shorter than the axis would be tried in vain for most elements.
            let longest = site
                .loops
                .iter()
                .rev()
                .filter(is_own)
                .max_by_key(|it| facts.estimate(&it.1) as u64);
            let solved =
                longest.filter(|it| 4.0 * facts.estimate(&it.1) + 8.0 >= facts.estimate(extent));
            let solved = solved
                .and_then(|it| Some((it.0, solve(subscript, it, &element.index[axis], facts)?)));
            tries = tries.zip(solved).map(|(tries, (counter, values))| {
                let with = |earlier: &Vec<_>, value: &Index| {
                    [&earlier[..], &[(counter, value.clone())]].concat()
                };
                tries
                    .iter()
                    .flat_map(|earlier| values.iter().map(move |value| with(earlier, value)))
                    .collect::<Vec<_>>()
            });
        }
        facts.leave(mark);
        parts.extend(
            tries
                .filter(|it| it.len() <= MAX_TRIES)?
                .into_iter()
                .map(|it| (it, vec![(site, element.clone())])),
        );
    }
    Some(Gather { axes: axes.into_values().collect(), parts })
}

impl<'p> Gather<'_, 'p> {
    fn write(
        &self,
        depth: usize,
        again: &mut Renaming,
        keeper: &mut Keeper<'p>,
        out: &mut Writer<'_>,
    ) {
        out.at = self.parts[0].1[0].0.store.at;
        if let Some((var, count)) = self.axes.get(depth) {
            return out.repeat("element", count.clone(), Mapping::Serial, |out, counter| {
                again.set(*var, counter);
                self.write(depth + 1, again, keeper, out);
            });
        }
        let mut totals = Vec::<(&Access, Access)>::new();
        for (_, element) in self.parts.iter().flat_map(|it| &it.1) {
            if totals.iter().all(|it| it.0 != element) {
                let Array { name, ty, .. } = out.program[element.array].clone();
                let total = out.scalar(&name, ty, Space::Unplaced);
                out.store(total.clone(), Scalar::zero(ty).into());
                totals.push((element, total));
            }
        }
        for (solved, sites) in &self.parts {
            let site = sites
                .iter()
                .map(|it| it.0)
                .max_by_key(|it| it.path.last().map(|it| it.1.len()))
                .expect("a part has sites");
            let is_free = |it: &&Axis| self.axes.iter().chain(solved).all(|own| own.0 != it.0);
            let add = |again: &Renaming, out: &mut Writer<'_>| {
                for (site, element) in sites {
                    let total = &totals.iter().find(|it| it.0 == element).expect("each has one").1;
                    let sides = site.to.index.iter().zip(&element.index).filter(|(a, b)| a != b);
                    let is_it = sides.fold(Value::TRUE, |all, (a, b)| {
                        let equal = out.bind(Type::Bool, Rvalue::IsZero(again.index(&(a - b))));
                        out.and(all, equal.into())
                    });
                    let sum = out.nested(|out| {
                        for &(op, term) in &site.terms {
                            let operands = [out.load(total.clone()), again.value(term, out)];
                            let new = out.op(term.ty(), op, &operands);
                            out.store(total.clone(), new);
                        }
                    });
                    out.guard(is_it, sum);
                }
            };
            let free = Vec::from_iter(site.loops.iter().filter(is_free));
            Retracer { keeper, again: again.clone(), add: &add }
                .over(&free, solved, &site.path, out);
        }
        for (element, total) in totals {
            let index = Vec::from_iter(element.index.iter().map(|it| again.index(it)));
            let shape = out.program[element.array].shape.clone();
            let inside = out.all_non_negative(
                index.iter().zip(shape).flat_map(|(at, extent)| [at.clone(), extent - 1 - at]),
            );
            let add = out.nested(|out| {
                let total = out.load(total);
                add_to(Access { array: element.array, index }, total, out);
            });
            out.guard(inside, add);
        }
    }
}

/// Goes the way to a site again, for given values of its counters.
struct Retracer<'a, 'p> {
    keeper: &'a mut Keeper<'p>,
    again: Renaming,
    add: &'a dyn Fn(&Renaming, &mut Writer<'_>),
}

impl<'p> Retracer<'_, 'p> {
    fn over(
        &mut self,
        free: &[&Axis],
        solved: &[(Var, Index)],
        path: &[(&'p Stmt, &'p [Stmt])],
        out: &mut Writer<'_>,
    ) {
        let Some(((var, count), inner)) = free.split_first() else {
            solved.iter().for_each(|(var, value)| self.again.set(*var, self.again.index(value)));
            return self.along(path, out);
        };
        out.repeat("term", count.clone(), Mapping::Serial, |out, counter| {
            self.again.set(*var, counter);
            self.over(inner, solved, path, out);
        });
    }

    fn along(&mut self, path: &[(&'p Stmt, &'p [Stmt])], out: &mut Writer<'_>) {
        let Some((&(stmt, before), inner)) = path.split_first() else {
            return (self.add)(&self.again, out);
        };
        let is_reached = match &stmt.kind {
            StmtKind::For(each) => {
                let counter = Index::from(each.var);
                out.all_non_negative(
                    [&each.count - 1 - &counter, counter].map(|it| self.again.index(&it)),
                )
            }
            StmtKind::If { condition, then, .. } => {
                let holds = self.again.value(*condition, out);
                if !then.is_empty() && then.as_ptr() == before.as_ptr() {
                    holds
                } else {
                    out.not(holds)
                }
            }
            _ => unreachable!("a path has only these"),
        };
        self.keeper.around.push(stmt);
        let block = out.nested(|out| {
            before.iter().for_each(|it| self.keeper.compute_again(it, &mut self.again, out));
            self.along(inner, out);
        });
        self.keeper.around.pop();
        out.guard(is_reached, block);
    }
}
