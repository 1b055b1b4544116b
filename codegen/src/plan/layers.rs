//! Takes a group of samples through several layers in one block, so that what passes between the
//! layers stays in shared memory.
//!
//! ```text
//! for n in 0..N { for j { h[[n, j]] = .. } }          for g in 0..N / 64 {                 block
//! for n in 0..N { for j { .. h[[n, k]] .. } }   =>        for n in 0..64 { for j { h[[n, j]] = .. } }
//!                                                         for n in 0..64 { for j { .. h[[n, k]] .. } }
//!                                                     }   and a block for each sample that is left
//! ```

use std::collections::{BTreeMap, BTreeSet};

use nestrel_dsl::ir::*;
use nestrel_dsl::{Gpu, Result};

use crate::analysis::band::free_band;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::work::total;
use crate::context::Context;
use crate::edit::{Renaming, Writer, for_each_nested, with_body};
use crate::machine::VECTOR_BYTES;

const MAX_LAYERS: usize = 8;
const MAX_GROUP: i128 = 256;
/// The shared memory of a group, which leaves room for two on a multiprocessor of an H100.
const GROUP_BYTES: i128 = 96 * 1024;
/// Activations this large do not stay in the second-level cache. Weights this small stay in the first.
const LARGE_ACTIVATIONS: f64 = 32e6;
const SMALL_WEIGHTS: f64 = 48e3;
/// With more multiplications than this for a byte of activations, those take longer than its trip
/// through memory, and each layer is better off tiled in its own way.
const FEW_TERMS: f64 = 8.0;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    // Around what the user has placed, the layers may be inside a block already.
    let is_placed = |kind: &StmtKind| match kind {
        StmtKind::Alloc(array) => matches!(program[*array].space, Space::Shared | Space::Private),
        StmtKind::For(each) => {
            matches!(each.hints.mapping, Some(Mapping::Blocks | Mapping::Threads))
        }
        _ => false,
    };
    if let Some(gpu) =
        context.target.gpu().filter(|_| !contains(&program.body, &is_placed)).cloned()
    {
        let mut facts = context.facts(program);
        with_body(program, |program, body| {
            Grouper { program, context, gpu }.host(body, &mut facts)
        });
    }
    Ok(())
}

struct Grouper<'a> {
    program: &'a mut Program,
    context: &'a mut Context,
    gpu: Gpu,
}

/// Nests over the same samples, in which no sample touches what another writes.
struct Network {
    layers: Block,
    samples: Index,
    /// The temporaries that only these nests use, with the shape of one sample's part.
    activations: BTreeMap<ArrayId, Vec<i128>>,
}

/// The loop over the samples, if `stmt` can be a layer.
fn batch<'a>(stmt: &'a Stmt, program: &Program) -> Option<&'a Loop> {
    let loops = free_band(stmt);
    let is_plain = |kind: &StmtKind| match kind {
        StmtKind::For(each) => each.hints == Hints::default(),
        StmtKind::Alloc(array) => program[*array].rank() == 0,
        kind => !matches!(kind, StmtKind::Atomic { .. }),
    };
    let is_fit = loops.len() >= 2
        && loops[1..].iter().all(|each| each.count.as_constant().is_some())
        && !contains(std::slice::from_ref(stmt), &|kind| !is_plain(kind))
        && !Effects::of_stmt(stmt, program).is_ordered();
    is_fit.then(|| loops[0])
}

/// The arrays that some layer touches anywhere but in the part of its own sample.
fn common(layers: &[Stmt]) -> BTreeSet<ArrayId> {
    let mut arrays = BTreeSet::new();
    for layer in layers {
        let StmtKind::For(each) = &layer.kind else { continue };
        walk(&each.body, &mut |stmt| {
            let strays = |access: &&Access| access.index.first() != Some(&each.var.into());
            arrays.extend(access_of(stmt).map(|it| it.0).filter(strays).map(|it| it.array));
        });
    }
    arrays
}

fn declares(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::Alloc(_) | StmtKind::Let { .. })
}

impl Grouper<'_> {
    fn host(&mut self, block: &mut Block, facts: &mut Facts) {
        let mut users = BTreeMap::<ArrayId, usize>::new();
        for stmt in block.iter() {
            if let StmtKind::Alloc(array) = stmt.kind {
                users.insert(array, 0);
            }
            let effects = Effects::of_stmt(stmt, self.program);
            for &array in effects.reads.union(&effects.writes) {
                users.entry(array).and_modify(|count| *count += 1);
            }
        }
        let mut left: Block = std::mem::take(block).into_iter().rev().collect();
        while !left.is_empty() {
            let Some((length, network)) = self.network(&left, &users) else {
                let Some(mut stmt) = left.pop() else { break };
                if !matches!(&stmt.kind, StmtKind::For(each) if each.mapping != Mapping::Serial) {
                    for_each_nested(&mut stmt, facts, |inner, facts| self.host(inner, facts));
                }
                facts.pass(&stmt);
                block.push(stmt);
                continue;
            };
            let taken = left.drain(left.len() - length..).rev();
            let start = block.len();
            block.extend(taken);
            block[start..].iter().for_each(|stmt| facts.pass(stmt));
            if let Some(group) = self.group(&network, facts) {
                // The layers define nothing, so they can move past the declarations among them.
                let kept: Block = block.drain(start..).filter(declares).collect();
                block.extend(kept);
                block.retain(|stmt| {
                    !matches!(stmt.kind, StmtKind::Alloc(it) if network.activations.contains_key(&it))
                });
                let mut out = Writer::new(self.program, block, network.layers[0].at);
                let groups = network.samples.floor_div(&group.into());
                network.write(group, Index::ZERO, groups.clone(), &mut out);
                if group > 1 {
                    let rest = (&network.samples - &groups * group).minimum(&group.into());
                    network.write(1, groups * group, rest, &mut out);
                }
            }
        }
    }

    /// The network at the end of `backwards`, and how many statements it spans. `users` counts the
    /// statements that touch each temporary of the block.
    fn network(
        &self,
        backwards: &[Stmt],
        users: &BTreeMap<ArrayId, usize>,
    ) -> Option<(usize, Network)> {
        let program = &*self.program;
        let samples = batch(backwards.last()?, program)?.count.clone();
        let (mut layers, mut length) = (Block::new(), 0);
        for (position, stmt) in backwards.iter().rev().enumerate().filter(|it| !declares(it.1)) {
            if layers.len() == MAX_LAYERS
                || batch(stmt, program).is_none_or(|it| it.count != samples)
            {
                break;
            }
            layers.push(stmt.clone());
            if !common(&layers).is_disjoint(&Effects::of(&layers, program).writes) {
                layers.pop();
                break;
            }
            length = position + 1;
        }
        let sums = |layer: &&Stmt| {
            free_band(layer).last().is_some_and(|last| contains(&last.body, &is_loop))
        };
        (layers.iter().filter(sums).count() >= 2).then_some(())?;
        let effects: Vec<_> = layers.iter().map(|layer| Effects::of_stmt(layer, program)).collect();
        let part = |array: ArrayId| {
            let Array { shape, space, origin, .. } = &program[array];
            let inside = effects.iter().filter(|effects| effects.touches(array)).count();
            let is_own = (space, origin) == (&Space::Unplaced, &Origin::Temporary)
                && users.get(&array) == Some(&inside);
            let shape = shape.get(1..).filter(|_| is_own)?.iter().map(Index::as_constant);
            Some((array, shape.collect::<Option<_>>()?))
        };
        let activations =
            Effects::of(&layers, program).writes.into_iter().filter_map(part).collect();
        Some((length, Network { layers, samples, activations }))
    }

    /// How many samples a block should take, if the layers are to run together.
    fn group(&mut self, network: &Network, facts: &mut Facts) -> Option<i128> {
        let program = &*self.program;
        let bytes = |(&array, part): (&ArrayId, &Vec<i128>)| {
            let element = program[array].ty.bytes() as i128;
            padded(part, program[array].ty).into_iter().fold(element, i128::saturating_mul)
        };
        let each = network.activations.iter().map(bytes).fold(0, i128::saturating_add);
        let alignment = (VECTOR_BYTES * network.activations.len()) as i128;
        let room = GROUP_BYTES.min(i128::from(self.gpu.shared_bytes_per_block) - alignment);
        (facts.proves(&network.samples) && (1..=room).contains(&each)).then_some(())?;
        let samples = facts.estimate(&network.samples);
        let fills_card = (samples / f64::from(2 * self.gpu.multiprocessors)) as i128;
        let group = 1 << (room / each).min(fills_card).clamp(1, MAX_GROUP).ilog2();

        let size = |array: &ArrayId| {
            facts.estimate(&program[*array].element_count()) * program[*array].ty.bytes() as f64
        };
        let reads = Effects::of(&network.layers, program).reads;
        let weights: f64 = common(&network.layers).intersection(&reads).map(size).sum();
        let terms = total(&network.layers, facts, &|stmt| {
            matches!(stmt.kind, StmtKind::Let { value: Rvalue::Op(Op::Mul | Op::Fma, _), .. })
                .into()
        });
        let passed = samples * each as f64;
        let pays =
            passed >= LARGE_ACTIVATIONS && weights <= SMALL_WEIGHTS && terms <= FEW_TERMS * passed;
        (self.context.choices.pick(2, pays.into()) == 1).then_some(group)
    }
}

/// A sample's part with longer rows, if they would all start in the same banks of shared memory.
fn padded(part: &[i128], ty: Type) -> Vec<i128> {
    let (mut part, vector) = (part.to_vec(), (VECTOR_BYTES / ty.bytes()) as i128);
    if let [row] = &mut part[..]
        && *row % (2 * vector) == 0
    {
        *row += vector;
    }
    part
}

impl Network {
    /// Appends a kernel with so many `blocks`, which each take `group` samples from `first` on.
    fn write(&self, group: i128, first: Index, blocks: Index, out: &mut Writer<'_>) {
        if blocks == Index::ZERO {
            return;
        }
        let name = format!("{} / {group}", free_band(&self.layers[0])[0].name);
        out.repeat(&name, blocks, Mapping::Parallel, |out, block| {
            let mut on_chip = BTreeMap::new();
            for (&array, part) in &self.activations {
                let Array { name, ty, .. } = out.program[array].clone();
                let shape = [group].into_iter().chain(padded(part, ty)).map(Index::from).collect();
                on_chip.insert(array, out.alloc(Array::temporary(name, ty, shape, Space::Shared)));
            }
            for layer in &self.layers {
                let StmtKind::For(each) = &layer.kind else { continue };
                out.at = layer.at;
                out.repeat(&each.name, group.into(), Mapping::Parallel, |out, sample| {
                    let mut body = each.body.clone();
                    walk_mut(&mut body, &mut |stmt| {
                        if let Some(access) = access_of_mut(stmt)
                            && let Some(&array) = on_chip.get(&access.array)
                        {
                            (access.array, access.index[0]) = (array, sample.clone());
                        }
                    });
                    let mut renaming = Renaming::of(each.var, &first + &block * group + sample);
                    renaming.copy(&body, out.program, out.block);
                });
            }
        });
        if let Some(Stmt { kind: StmtKind::For(each), .. }) = out.block.last_mut() {
            each.hints.mapping = Some(Mapping::Blocks);
        }
    }
}
