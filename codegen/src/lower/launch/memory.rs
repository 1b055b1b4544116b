//! Places the temporaries of a kernel: in registers or private memory, in shared memory, or, where
//! they fit in neither, in a slice of a global scratch array.

use nestrel_dsl::ir::*;
use nestrel_dsl::{Error, ErrorKind, Result, Target};
use rustc_hash::FxHashSet;

use super::share::Axes;
use crate::analysis::band::is_threads;
use crate::analysis::effects::{Effects, access_of_mut, contains};
use crate::analysis::facts::{Facts, inspect};
use crate::analysis::layout::{element_at, offset};
use crate::edit::{Writer, for_loop};
use crate::machine::{MAX_THREADS, SCRATCH_BYTES, VECTOR_BYTES};

/// The most private memory of a GPU thread, unless the user asks for more, and of a CPU's stack.
const GPU_PRIVATE_BYTES: i128 = 1024;
const PRIVATE_BYTES: i128 = 128 * 1024;

#[derive(Default)]
pub struct Memory {
    pub shared: Vec<(ArrayId, Index)>,
    pub shared_bytes: Index,
    scratch: Vec<Scratch>,
    scratch_bytes: Index,
}

struct Scratch {
    array: ArrayId,
    length: Index,
    /// Whether each thread of a block that is one worker needs its own.
    per_thread: bool,
}

/// Places every temporary of `body`. If the threads of a block run it `together`, whatever stands
/// outside its `Threads` loops and writes memory that they share is left to one of them.
pub fn place(
    body: &mut Block,
    axes: &Axes,
    together: bool,
    target: &Target,
    program: &mut Program,
    facts: &mut Facts,
) -> Result<Memory> {
    let effects = Effects::of(body, program);
    let (mut of_block, mut common) = (FxHashSet::default(), FxHashSet::default());
    if together {
        find_block_arrays(body, &mut of_block);
        common.extend(&effects.writes);
        common.extend(of_block.iter().filter(|&&array| match program[array].space {
            Space::Unplaced => program[array].rank() > 0,
            space => space != Space::Private,
        }));
        while elect_leader(body, &mut common, program) {}
    }
    let mut declared = Vec::new();
    inspect(body, facts, &mut |stmt, facts| {
        if let StmtKind::Alloc(array) = stmt.kind {
            let length = program[array].element_count();
            declared.push((array, stmt.at, facts.range(&length).max.max(0), length));
        }
    });
    // What the user placed comes first, and then the smallest.
    declared.sort_by_key(|&(array, _, most, _)| (program[array].space == Space::Unplaced, most));
    let (mut memory, mut private_bytes) = (Memory::default(), 0);
    let shared_limit = target.gpu().map_or(0, |gpu| gpu.shared_bytes_per_block.into());
    for (id, at, most, length) in declared {
        let refuse = |why: String| Error::new(ErrorKind::Compile, why).at(&program[at]);
        let Array { name, ty, space: asked, .. } = &program[id];
        let (element, rank) = (ty.bytes() as i128, program[id].rank());
        let on_host = axes
            .iter()
            .try_fold(length, |length, (var, count)| facts.greatest(&length, *var, count));
        let on_host =
            on_host.filter(|length| !length.any_var(&|var| effects.defines.contains(&var)));
        let on_host = on_host
            .or((most <= SCRATCH_BYTES).then(|| most.into()))
            .map(|length| length.maximum(&Index::ZERO));
        let Some(length) = on_host else {
            return Err(refuse(format!(
                "the size of `{name}` depends on values computed in a parallel loop; give it a size that is known before the loop"
            )));
        };
        let bytes = most.saturating_mul(element);
        let private_limit = if target.gpu().is_some() && *asked != Space::Private {
            GPU_PRIVATE_BYTES
        } else {
            PRIVATE_BYTES
        };
        let space = match asked {
            Space::Shared | Space::Global => *asked,
            _ if common.contains(&id)
                && facts.range(&memory.shared_bytes).max.saturating_add(bytes) <= shared_limit =>
            {
                Space::Shared
            }
            _ if common.contains(&id) => Space::Global,
            _ if rank == 0 || bytes <= private_limit.min(PRIVATE_BYTES - private_bytes) => {
                Space::Private
            }
            Space::Private => {
                return Err(refuse(format!(
                    "`#[private]` allows a thread {PRIVATE_BYTES} bytes in all, and `{name}` may need {bytes}"
                )));
            }
            _ => Space::Global,
        };
        let padded = length.ceil_div(&(VECTOR_BYTES as i128 / element).into())
            * (VECTOR_BYTES as i128 / element);
        match space {
            Space::Shared => {
                memory.shared.push((id, memory.shared_bytes.clone()));
                let needed = facts.range(&(&memory.shared_bytes + &length * element)).min;
                if needed > shared_limit {
                    return Err(refuse(format!(
                        "with `{name}` a block needs {needed} bytes of shared memory, and {target} allows {shared_limit}"
                    )));
                }
                memory.shared_bytes = &memory.shared_bytes + padded * element;
            }
            Space::Global => {
                let per_thread = together && !common.contains(&id);
                memory.scratch_bytes = &memory.scratch_bytes
                    + &padded * element * if per_thread { MAX_THREADS.into() } else { 1 };
                memory.scratch.push(Scratch { array: id, length: padded, per_thread });
            }
            _ => private_bytes += if rank > 0 { bytes } else { 0 },
        }
        program[id].space = space;
        if let Some((last, outer)) = program[id].shape.split_last_mut() {
            outer.fill(Index::ONE);
            *last = if space == Space::Private { most.into() } else { length };
        }
    }
    drop_allocations(body, program);
    Ok(memory)
}

fn find_block_arrays(block: &[Stmt], found: &mut FxHashSet<ArrayId>) {
    for stmt in block.iter().filter(|stmt| !is_threads(&stmt.kind)) {
        if let StmtKind::Alloc(array) = stmt.kind {
            found.insert(array);
        }
        stmt.blocks().for_each(|inner| find_block_arrays(inner, found));
    }
}

/// Wraps each statement that writes a `common` array, even one of its own, in a loop for one thread, makes
/// common what such loops write, and gives whether that was anything new.
fn elect_leader(block: &mut Block, common: &mut FxHashSet<ArrayId>, program: &mut Program) -> bool {
    let known = common.len();
    for stmt in block {
        let Effects { writes, mut allocates, .. } = Effects::of_stmt(stmt, program);
        allocates.retain(|_| stmt.blocks().next().is_some());
        let whole = std::slice::from_ref(&*stmt);
        if is_threads(&stmt.kind) {
            common
                .extend(writes.into_iter().filter(|&array| program[array].space != Space::Private));
        } else if contains(whole, &|kind| is_threads(kind) || *kind == StmtKind::Barrier) {
            stmt.blocks_mut().for_each(|inner| _ = elect_leader(inner, common, program));
        } else if writes.union(&allocates).any(|array| common.contains(array)) {
            common.extend(writes);
            let alone = whole.to_vec();
            stmt.kind =
                for_loop(program.new_var(Type::U64), "leader", Index::ONE, Mapping::Threads, alone);
        }
    }
    common.len() > known
}

fn drop_allocations(block: &mut Block, program: &Program) {
    block.retain(|stmt| !matches!(stmt.kind, StmtKind::Alloc(array) if program[array].space != Space::Private));
    block.iter_mut().flat_map(Stmt::blocks_mut).for_each(|inner| drop_allocations(inner, program));
}

impl Memory {
    /// Puts one more array into shared memory.
    pub fn share(&mut self, array: ArrayId, program: &Program) {
        let bytes = program[array].element_count() * program[array].ty.bytes() as i128;
        let vector = Index::from(VECTOR_BYTES as i128);
        self.shared.push((array, self.shared_bytes.clone()));
        self.shared_bytes = &self.shared_bytes + bytes.ceil_div(&vector) * vector;
    }

    pub fn is_all_private(&self) -> bool {
        self.shared.is_empty() && self.scratch.is_empty()
    }

    /// How many workers may run at once, if they need scratch memory.
    pub fn most_workers(&self) -> Option<Index> {
        let each = self.scratch_bytes.maximum(&Index::ONE);
        (!self.scratch.is_empty()).then(|| Index::from(SCRATCH_BYTES).floor_div(&each))
    }

    /// Makes the host allocate the scratch arrays, and `body` use the slice of its `worker`. Where
    /// slices are `interleaved`, neighbouring workers touch neighbouring elements.
    pub fn allocate_scratch(
        &mut self,
        body: &mut Block,
        worker: &Index,
        workers: &Index,
        interleaved: bool,
        (thread, threads): (Var, u32),
        host: &mut Writer<'_>,
    ) {
        for Scratch { array, length, per_thread } in self.scratch.drain(..) {
            let (worker, workers) = match per_thread {
                true => (
                    worker * i128::from(threads) + Index::from(thread),
                    workers * i128::from(threads),
                ),
                false => (worker.clone(), workers.clone()),
            };
            let Array { name, ty, .. } = host.program[array].clone();
            let whole =
                host.alloc(Array::temporary(name, ty, vec![&length * &workers], Space::Global));
            walk_mut(body, &mut |stmt| {
                if let Some(access) = access_of_mut(stmt).filter(|access| access.array == array) {
                    let own = offset(access, host.program);
                    let at = if interleaved || per_thread {
                        own * &workers + &worker
                    } else {
                        &worker * &length + own
                    };
                    *access = element_at(whole, at, host.program);
                }
            });
        }
    }
}
