//! Puts the statements between kernels that touch the device's data into kernels of one thread,
//! and carries their values on to later kernels without a visit to the host.
//!
//! ```text
//! let s = 1.0 / total[0];                   for _ in 0..1 { cell = 1.0 / total[0]; }
//! for i in 0..N { x[i] *= s; }      =>      for i in 0..N { x[i] *= cell; }
//! ```

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::band::{band, is_kernel};
use crate::analysis::effects::{Effects, contains, for_each_use, is_loop};
use crate::analysis::printing;
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_loop, with_body};
use crate::prove::dead_code;

/// The most statements that a kernel repeats to compute a value for itself.
const MAX_RECOMPUTED: usize = 16;
/// The arrays and values from outside past which a kernel takes no more statements, since each is
/// one of its parameters.
const MAX_INPUTS: usize = 200;

/// The most statements of a kernel of one thread that joins a neighbour.
const MAX_JOINED: usize = 64;
/// A kernel of one thread takes no more statements once it has this many parameters.
const MAX_ARGUMENTS: usize = 256;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let host_loads = printing::host_loads(program, &mut context.facts(program));
    let written = Effects::of(&program.body, program).writes;
    let arrays = (0..).map(ArrayId).zip(&program.arrays);
    let inputs = arrays.clone().filter(|(id, array)| {
        matches!(array.origin, Origin::Param | Origin::Table(_)) && !written.contains(id)
    });
    let on_device = arrays.filter(|(_, array)| {
        array.rank() > 0
            || array.space == Space::Global
            || !matches!(array.origin, Origin::Temporary | Origin::Result)
    });
    let (inputs, arrays) =
        (inputs.map(|(id, _)| id).collect(), on_device.map(|(id, _)| id).collect());
    with_body(program, |program, body| {
        let mut gatherer = Gatherer {
            program,
            inputs,
            host_loads,
            arrays,
            vars: FxHashSet::default(),
            sources: FxHashMap::default(),
        };
        while gatherer.spread(body) {}
        gatherer.block(body);
        dead_code::block(body, program);
        join_single_blocks(body, program);
        dead_code::block(body, program);
        localise(body, program);
    });
    Ok(())
}

struct Gatherer<'a> {
    program: &'a mut Program,
    /// Arrays that nothing writes.
    inputs: FxHashSet<ArrayId>,
    host_loads: FxHashSet<Var>,
    /// The arrays and variables that live on the device.
    arrays: FxHashSet<ArrayId>,
    vars: FxHashSet<Var>,
    sources: FxHashMap<Var, Source>,
}

/// How later statements can get a variable that a kernel defined.
struct Source {
    cell: Access,
    /// Its definition, with how many statements that takes in all, if it can simply run again.
    recipe: Option<(Stmt, usize)>,
}

impl Gatherer<'_> {
    /// Whether the host has to run the statement's own loop or branch.
    fn is_host_control(&self, stmt: &Stmt, effects: &Effects) -> bool {
        !is_kernel(&stmt.kind)
            && (effects.waits || contains(std::slice::from_ref(stmt), &is_kernel))
    }

    fn is_on_device(&self, stmt: &Stmt, effects: &Effects) -> bool {
        let touches = effects
            .reads
            .iter()
            .chain(&effects.writes)
            .chain(&effects.allocates)
            .any(|array| self.arrays.contains(array));
        let is_copied =
            matches!(stmt.kind, StmtKind::Load { var, .. } if self.host_loads.contains(&var));
        !matches!(stmt.kind, StmtKind::Alloc(_))
            && (touches && !is_copied
                || effects.uses.iter().any(|var| self.vars.contains(var))
                || contains(std::slice::from_ref(stmt), &is_loop))
    }

    /// Finds more that must live on the device, and gives whether there was any.
    fn spread(&mut self, block: &[Stmt]) -> bool {
        let known = self.arrays.len() + self.vars.len();
        for stmt in block {
            let effects = Effects::of_stmt(stmt, self.program);
            if self.is_host_control(stmt, &effects) {
                stmt.blocks().for_each(|inner| _ = self.spread(inner));
            } else if self.is_on_device(stmt, &effects) {
                self.arrays.extend(&effects.writes);
                walk(std::slice::from_ref(stmt), &mut |stmt| {
                    if let StmtKind::Repeat(repeat) = &stmt.kind {
                        self.arrays.insert(repeat.stop);
                    }
                });
                if let StmtKind::Let { var, .. } | StmtKind::Load { var, .. } = stmt.kind {
                    self.vars.insert(var);
                }
            }
        }
        self.arrays.len() + self.vars.len() > known
    }

    fn block(&mut self, block: &mut Block) {
        let (mut group, mut held) = (Block::new(), Effects::default());
        for mut stmt in std::mem::take(block) {
            let mut effects = Effects::of_stmt(&stmt, self.program);
            let stands_alone = is_kernel(&stmt.kind) || self.is_host_control(&stmt, &effects);
            if !stands_alone && self.is_on_device(&stmt, &effects) {
                if held.reads.len() + held.writes.len() + held.uses.len() > MAX_ARGUMENTS {
                    self.close(std::mem::take(&mut group), block);
                    held = Effects::default();
                }
                let guards = |kind: &StmtKind| matches!(kind, StmtKind::Check(it) if it.guards_later_launches);
                let is_last = contains(std::slice::from_ref(&stmt), &guards);
                group.push(stmt);
                effects.uses.retain(|var| !held.defines.contains(var));
                held.merge(effects);
                if is_last || held.reads.len() + held.writes.len() + held.uses.len() > MAX_INPUTS {
                    self.close(std::mem::take(&mut group), block);
                    held = Effects::default();
                }
                continue;
            }
            // What cannot fail may run ahead of the group's checks.
            let harmless =
                !matches!(stmt.kind, StmtKind::Alloc(array) if self.program[array].rank() > 0);
            let runs_ahead = !effects.is_ordered()
                && !effects.shares_data_with(&held)
                && (harmless || !held.checks);
            // A group that has nothing to do with a kernel waits, and may be joined by more.
            let overtakes = is_kernel(&stmt.kind) && !held.is_ordered();
            if stands_alone && !overtakes || !runs_ahead {
                self.close(std::mem::take(&mut group), block);
                held = Effects::default();
            }
            if is_kernel(&stmt.kind) {
                self.supply(stmt, block);
                continue;
            }
            self.fetch(&mut stmt, block);
            if let StmtKind::Alloc(array) = stmt.kind {
                self.program[array].space =
                    if self.arrays.contains(&array) { Space::Global } else { Space::Host };
            }
            stmt.blocks_mut().for_each(|inner| self.block(inner));
            block.push(stmt);
        }
        self.close(group, block);
    }

    /// Makes a kernel of `group` that stores every value. Those that nobody loads are dropped later.
    fn close(&mut self, mut group: Block, out: &mut Block) {
        let Some(at) = group.first().map(|stmt| stmt.at) else { return };
        let (mut stores, mut sources) = (Block::new(), FxHashMap::default());
        for stmt in &group {
            let (var, repeatable) = match &stmt.kind {
                StmtKind::Let { var, .. } => (*var, true),
                StmtKind::Load { var, from, .. } => (*var, self.inputs.contains(&from.array)),
                _ => continue,
            };
            let mut steps = 1;
            for_each_use(stmt, self.program, &mut |used| {
                let source: Option<&Source> = sources.get(&used).or(self.sources.get(&used));
                steps += source
                    .map_or(0, |source| source.recipe.as_ref().map_or(1, |(_, steps)| *steps));
            });
            let cell =
                Writer::new(self.program, out, stmt.at).scalar("value", var.ty, Space::Global);
            self.arrays.insert(cell.array);
            stores.push(StmtKind::Store { to: cell.clone(), value: var.into() }.at(stmt.at));
            let recipe = (repeatable && steps <= MAX_RECOMPUTED).then(|| (stmt.clone(), steps));
            sources.insert(var, Source { cell, recipe });
        }
        group.append(&mut stores);
        let counter = self.program.new_var(Type::U64);
        self.supply(for_loop(counter, "once", Index::ONE, Mapping::Blocks, group).at(at), out);
        self.sources.extend(sources);
    }

    /// Makes the host load the device's variables that `stmt` itself uses.
    fn fetch(&mut self, stmt: &mut Stmt, out: &mut Block) {
        let mut used = Vec::new();
        for_each_use(stmt, self.program, &mut |var| used.push(var));
        used.sort();
        used.dedup();
        let mut renaming = Renaming::default();
        for var in used {
            if let Some(source) = self.sources.get(&var) {
                let value = Writer::new(self.program, out, stmt.at).load(source.cell.clone());
                renaming.set(var, value.into());
            }
        }
        renaming.rename_uses(stmt, self.program, out);
    }

    /// Makes the host load what sizes the temporaries of `kernel`, since it has to make room for them.
    fn fetch_extents(&mut self, kernel: &mut Stmt, out: &mut Block) {
        walk_mut(std::slice::from_mut(kernel), &mut |stmt| {
            if matches!(stmt.kind, StmtKind::Alloc(_)) {
                self.fetch(stmt, out);
            }
        });
    }

    /// Appends `kernel`, with its own means to get each variable and host scalar that it uses.
    fn supply(&mut self, mut kernel: Stmt, out: &mut Block) {
        self.fetch_extents(&mut kernel, out);
        let mut innermost = &mut kernel;
        let root = band(innermost, |each, outer| {
            outer.first().is_none_or(|first| first.mapping == each.mapping)
        })
        .len();
        for level in 0..root {
            self.fetch(innermost, out);
            let StmtKind::For(each) = &mut innermost.kind else { break };
            if level + 1 == root {
                self.supply_body(&mut each.body, out);
                break;
            }
            innermost = &mut each.body[0];
        }
        out.push(kernel);
    }

    fn supply_body(&mut self, body: &mut Block, out: &mut Block) {
        let Some(at) = body.first().map(|stmt| stmt.at) else { return };
        let (mut renaming, mut prologue, mut done) =
            (Renaming::default(), Block::new(), FxHashSet::default());
        for var in Effects::of(body, self.program).uses {
            self.provide(var, &mut renaming, &mut done, at, &mut prologue);
        }
        prologue.extend(renaming.apply(std::mem::take(body), self.program));
        *body = prologue;
        for array in Effects::of(body, self.program).reads {
            if !self.arrays.contains(&array) {
                let value = Writer::new(self.program, out, at).load(Access::scalar(array));
                walk_mut(body, &mut |stmt| {
                    if let StmtKind::Load { var, from, mask } = &stmt.kind
                        && from.array == array
                    {
                        let choices = vec![*mask, value, Scalar::zero(var.ty).into()];
                        stmt.kind =
                            StmtKind::Let { var: *var, value: Rvalue::Op(Op::Select, choices) };
                    }
                });
            }
        }
    }

    fn provide(
        &mut self,
        var: Var,
        renaming: &mut Renaming,
        done: &mut FxHashSet<Var>,
        at: SiteId,
        out: &mut Block,
    ) {
        let Some(source) = self.sources.get(&var).filter(|_| done.insert(var)) else { return };
        let load = || StmtKind::Load { var, from: source.cell.clone(), mask: Value::TRUE }.at(at);
        let definition = source.recipe.as_ref().map_or_else(load, |(stmt, _)| stmt.clone());
        let mut used = Vec::new();
        for_each_use(&definition, self.program, &mut |var| used.push(var));
        used.into_iter().for_each(|var| self.provide(var, renaming, done, at, out));
        renaming.copy(&[definition], self.program, out);
    }
}

/// The loop of a kernel that has one block.
fn single_block(stmt: &Stmt) -> Option<&Loop> {
    match band(stmt, |each, _| each.mapping == Mapping::Blocks)[..] {
        [only] if only.count == Index::ONE && only.hints.grid == 0 && !only.hints.sealed => {
            Some(only)
        }
        _ => None,
    }
}

/// Lets a kernel of one block also run a few statements that would be the launch before or after.
fn join_single_blocks(block: &mut Block, program: &mut Program) {
    let mut open = None::<Stmt>;
    for mut stmt in std::mem::take(block) {
        if matches!(stmt.kind, StmtKind::Alloc(_) | StmtKind::Let { .. })
            && !open.as_ref().is_some_and(|it| Effects::of_stmt(it, program).is_ordered())
        {
            block.push(stmt);
        } else if let Some(both) = open.as_ref().and_then(|first| joined(first, &stmt, program)) {
            open = Some(both);
        } else if single_block(&stmt).is_some() {
            block.extend(open.replace(stmt));
        } else {
            if !is_kernel(&stmt.kind) {
                stmt.blocks_mut().for_each(|inner| join_single_blocks(inner, program));
            }
            block.extend(open.take().into_iter().chain([stmt]));
        }
    }
    block.extend(open);
}

fn joined(first: &Stmt, second: &Stmt, program: &mut Program) -> Option<Stmt> {
    let (early, late) = (single_block(first)?, single_block(second)?);
    let is_brief = |each: &Loop| size(&each.body) <= MAX_JOINED && !contains(&each.body, &is_loop);
    let (main, at) = if is_brief(late) { (early, first.at) } else { (late, second.at) };
    let mut effects = Effects::of_stmt(first, program);
    effects.merge(Effects::of_stmt(second, program));
    if !(is_brief(early) || is_brief(late))
        || effects.is_ordered()
        || effects.reads.len() + effects.writes.len() + effects.uses.len() > MAX_INPUTS
    {
        return None;
    }
    let mut renaming = Renaming::of(early.var, Index::ZERO);
    renaming.set(late.var, Index::ZERO);
    let body = renaming.apply([&early.body[..], &late.body[..]].concat(), program);
    Some(for_loop(main.var, &main.name, Index::ONE, Mapping::Blocks, body).at(at))
}

/// Moves each scalar that only one kernel of one block mentions into that kernel.
fn localise(block: &mut Block, program: &mut Program) {
    let mut users = FxHashMap::<ArrayId, Vec<usize>>::default();
    for (position, stmt) in block.iter().enumerate() {
        let effects = Effects::of_stmt(stmt, program);
        effects
            .reads
            .union(&effects.writes)
            .for_each(|&array| users.entry(array).or_default().push(position));
    }
    let mut moved = FxHashMap::<usize, Block>::default();
    let single: Vec<_> = block.iter().map(|stmt| single_block(stmt).is_some()).collect();
    for (position, mut stmt) in std::mem::take(block).into_iter().enumerate() {
        if let StmtKind::Alloc(array) = stmt.kind
            && let Some(&[user]) = users.get(&array).map(|users| &users[..])
            && single[user]
            && program[array].rank() == 0
        {
            program[array].space = Space::Unplaced;
            moved.entry(user).or_default().push(stmt);
            continue;
        }
        let is_host_control = !is_kernel(&stmt.kind);
        for inner in stmt.blocks_mut() {
            inner.splice(0..0, moved.remove(&position).unwrap_or_default());
            if is_host_control {
                localise(inner, program);
            }
        }
        block.push(stmt);
    }
}
