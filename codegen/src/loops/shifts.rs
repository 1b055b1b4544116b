//! Frees a loop that moves the elements of a row along until it finds a place, as an insertion does, by
//! finding first where it ends.
//!
//! ```text
//! while at > 0 && a[at - 1] < v {        let first = the least k for which the test fails at at - k;
//!     a[at] = a[at - 1];           =>    for k in 0..first { moved[k] = a[at - k - 1]; }
//!     at -= 1;                           for k in 0..first { a[at - k] = moved[k]; }
//! }                                      at -= first;  and the iteration that ends the loop
//! ```
//!
//! It is right if each iteration that goes on adds constants to its scalars, and reads no element that an
//! earlier one has stored. The exception is a *passenger*: an element that each hands to the next, as swaps do.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use crate::analysis::coverage::filled;
use crate::analysis::effects::{Effects, access_of, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::going_on::{GoingOn, Step};
use crate::analysis::work::size;
use crate::context::Context;
use crate::edit::{
    Renaming, Writer, for_each_nested, rewrite_serial_loops, rewrite_upwards, with_body,
};
use crate::machine::WARP;
use crate::prove::{dead_code, simplify};

/// A shorter row is better off in one thread's registers. In a longer one, most tests may be wasted.
const SHORTEST: f64 = 32.0;
const LONGEST: i128 = 2048;
/// The most statements of a loop whose ways are parted.
const MAX_PARTED: usize = 64;

pub fn run(program: &mut Program, context: &mut Context) -> Result<()> {
    let (mut facts, filled) = (context.facts(program), filled(program));
    if let Some(machine) = &context.machine {
        with_body(program, |program, body| {
            let ample = machine.ample_threads() / f64::from(WARP);
            rewrite_serial_loops(body, ample, &mut facts, &mut |stmt, facts| {
                free_inner_loops(stmt, &filled, program, facts)
            })
        });
    }
    Ok(())
}

/// A loop that only searches is freed where another one moves elements.
fn free_inner_loops(
    stmt: &Stmt,
    filled: &BTreeSet<ArrayId>,
    program: &mut Program,
    facts: &mut Facts,
) -> Option<Block> {
    let is_ordered = |kind: &StmtKind| {
        is_loop(kind) && !matches!(kind, StmtKind::For(it) if it.mapping != Mapping::Serial)
    };
    stmt.blocks().any(|body| contains(body, &is_ordered)).then_some(())?;
    let (mut stmt, mut moves) = (stmt.clone(), false);
    for_each_nested(&mut stmt, facts, |body, facts| {
        rewrite_upwards(body, facts, &mut |mut stmt, facts, out| {
            if let StmtKind::Repeat(_) = stmt.kind {
                for_each_nested(&mut stmt, facts, |body, facts| part_ways(body, program, facts));
            }
            let shift = Shift::of(&stmt, filled, program, facts);
            moves |= shift.is_some_and(|it| !it.moves.is_empty());
            out.push(stmt);
        });
    });
    moves.then_some(())?;
    for_each_nested(&mut stmt, facts, |body, facts| {
        rewrite_upwards(body, facts, &mut |stmt, facts, out| match Shift::of(
            &stmt, filled, program, facts,
        ) {
            Some(shift) => shift.write(&mut Writer::new(program, out, stmt.at)),
            None => out.push(stmt),
        });
        simplify::block(body, program, facts);
        dead_code::block(body, program);
    });
    Some(vec![stmt])
}

/// Where a branch works out a condition, as those of `a || b` do, each side takes its own way from there.
fn part_ways(body: &mut Block, program: &mut Program, facts: &mut Facts) {
    let decides = |stmt: &Stmt| {
        let is_own = |it: &ArrayId| {
            program[*it].ty == Type::Bool && body.iter().any(|own| own.kind == StmtKind::Alloc(*it))
        };
        matches!(stmt.kind, StmtKind::If { .. })
            && Effects::without_variables(from_ref(stmt)).writes.iter().any(is_own)
    };
    let Some(at) = body.iter().position(decides).filter(|_| size(body) <= MAX_PARTED) else {
        return;
    };
    let rest = body.split_off(at + 1);
    body[at].blocks_mut().for_each(|side| Renaming::default().copy(&rest, program, side));
    simplify::block(body, program, facts);
    dead_code::block(body, program);
}

struct Shift<'a> {
    path: GoingOn<'a>,
    /// No more iterations can go on, since each has another element of a row.
    most: i128,
    /// The stores that stay, and the load and the store of each passenger.
    moves: Vec<(&'a Access, Value)>,
    passengers: Vec<(Var, &'a Access, &'a Access)>,
}

impl<'a> Shift<'a> {
    fn of(
        stmt: &'a Stmt,
        filled: &BTreeSet<ArrayId>,
        program: &Program,
        facts: &Facts,
    ) -> Option<Self> {
        let path = GoingOn::of(stmt, program)?;
        let (mut rows, mut most) = (BTreeMap::<_, Vec<_>>::new(), None);
        for stmt in path.code() {
            let Some((at, _)) = access_of(stmt).filter(|it| !it.0.index.is_empty()) else {
                continue;
            };
            let array = &program[at.array];
            (filled.contains(&at.array) && array.space != Space::Private).then_some(())?;
            rows.entry(at.array).or_default().push(stmt);
            let is_sure =
                !matches!(stmt.kind, StmtKind::Load { mask, .. } if path.truth(mask) != Some(true));
            if let Some(extent) = path.walk_of(at).filter(|_| is_sure).map(|it| &array.shape[it.0])
                && facts.estimate(extent) >= SHORTEST
            {
                most = Some(facts.range(extent).max.min(most.unwrap_or(i128::MAX)));
            }
        }
        let most = most.filter(|&it| it <= LONGEST)?;
        let mut shift = Self { path, most, moves: Vec::new(), passengers: Vec::new() };
        rows.values().try_for_each(|accesses| shift.add_row(accesses))?;
        Some(shift)
    }

    /// Takes in the accesses to one array, unless some load may see a store.
    fn add_row(&mut self, accesses: &[&'a Stmt]) -> Option<()> {
        let is_store = |stmt: &&Stmt| matches!(stmt.kind, StmtKind::Store { .. });
        let Some(first_store) = accesses.iter().position(is_store) else { return Some(()) };
        let origin = access_of(accesses[0])?.0;
        let (axis, slope) = self.path.walk_of(origin)?;
        // How many iterations later `origin` is at this element.
        let lead = |at: &Access| {
            let apart = at.index.iter().zip(&origin.index).map(|(a, b)| (a - b).as_constant());
            let apart = apart.collect::<Option<Vec<_>>>()?;
            (0..apart.len()).all(|it| it == axis || apart[it] == 0).then(|| apart[axis] * slope)
        };
        let (mut loads, mut stores) = (Vec::new(), Vec::new());
        for (position, stmt) in accesses.iter().enumerate() {
            match &stmt.kind {
                StmtKind::Load { var, from, mask } if position < first_store => {
                    loads.push((lead(from)?, *var, from, *mask))
                }
                StmtKind::Store { to, value } => stores.push((lead(to)?, to, *value)),
                _ => return None,
            }
        }
        stores.sort_by_key(|it| it.0);
        let (last, to, value) = stores[0];
        loads.iter().all(|it| it.0 >= last).then_some(())?;
        match (&stores[1..], &Vec::from_iter(loads.iter().filter(|it| it.0 == last))[..]) {
            ([], _) => {}
            (&[(lead, ahead, handed)], &[&(_, var, from, Value::TRUE)])
                if lead == last + 1 && handed == var.into() =>
            {
                self.passengers.push((var, from, ahead))
            }
            _ => return None,
        }
        self.moves.push((to, value));
        Some(())
    }

    fn write(&self, out: &mut Writer<'_>) {
        let path = &self.path;
        let is_stopped = path.stop.map_or(Value::FALSE, |stop| out.load(Access::scalar(stop)));
        let (runs, code) = (out.not(is_stopped), out.nested(|out| self.all_iterations(out)));
        out.guard(runs, code);
    }

    fn all_iterations(&self, out: &mut Writer<'_>) {
        let (path, zero) = (&self.path, Index::ZERO);
        let starts: Vec<Index> =
            path.counters.iter().map(|it| out.load(Access::scalar(it.array)).into()).collect();
        let counted = |step: &Index| {
            let mut renaming = Renaming::of(path.var, step.clone());
            for (counter, start) in path.counters.iter().zip(&starts) {
                renaming.set(counter.loaded, start + step * counter.step);
            }
            renaming
        };
        let element = |at: &Access, names: &Renaming| Access {
            array: at.array,
            index: at.index.iter().map(|it| names.index(it)).collect(),
        };
        let mut passengers = BTreeMap::new();
        for &(var, from, _) in &self.passengers {
            let (from, own) = (element(from, &counted(&zero)), out.program.new_var(var.ty));
            let sides = from.index.iter().zip(out.program[from.array].shape.clone());
            let slacks: Vec<_> =
                sides.flat_map(|(at, extent)| [extent - 1 - at, at.clone()]).collect();
            let mask = out.all_non_negative(slacks);
            out.push(StmtKind::Load { var: own, from, mask });
            passengers.insert(var, own);
        }
        let names = |step: &Index| {
            let mut renaming = counted(step);
            passengers.iter().for_each(|(&var, &own)| renaming.set(var, own.into()));
            renaming
        };
        // Threads take a few neighbouring iterations each.
        let all = Index::from((self.most + 3) / 4 * 4);
        let may_end = path.steps.iter().any(|it| matches!(it, Step::Needs(..)));
        let first = out.scalar("first", Type::U32, Space::Unplaced);
        let most = out.index(Type::U32, path.limit.maximum(&zero).minimum(&self.most.into()));
        out.store(first.clone(), most);
        if may_end {
            out.repeat(path.name, all.clone(), Mapping::Serial, |out, step| {
                let mut slacks = vec![path.limit - 1 - &step, -&step + (self.most - 1)];
                for (counter, start) in path.counters.iter().zip(&starts) {
                    let (value, ty) = (start + &step * counter.step, counter.loaded.ty);
                    slacks.push(match (counter.step > 0, ty.range()) {
                        (true, (_, max)) => -value + max,
                        (false, (min, _)) => value - min,
                    });
                }
                let ends = out.scalar("ends", Type::U32, Space::Unplaced);
                let own = out.index(Type::U32, step.clone());
                out.store(ends.clone(), own);
                let exists = out.all_non_negative(slacks);
                let test = out.nested(|out| {
                    self.follow(&path.steps, &mut names(&step), out, &mut |_, out| {
                        out.store(ends.clone(), Scalar::int(Type::U32, self.most).into())
                    })
                });
                out.guard(exists, test);
                let (so_far, ends) = (out.load(first.clone()), out.load(ends));
                let least = out.op(Type::U32, Op::Min, &[so_far, ends]);
                out.store(first.clone(), least);
            });
        }
        let first = Index::from(out.load(first)).minimum(&self.most.into());

        let moved = |(to, _): &(&Access, Value)| {
            let Array { name, ty, .. } = out.program[to.array].clone();
            out.alloc(Array::temporary(name, ty, vec![all.clone()], Space::Unplaced))
        };
        let moved: Vec<_> = self.moves.iter().map(moved).collect();
        for is_back in [false, true] {
            out.repeat(path.name, all.clone(), Mapping::Parallel, |out, step| {
                let at = |array: ArrayId| Access { array, index: vec![step.clone()] };
                let (mut names, goes_on) = (names(&step), out.non_negative(&first - 1 - &step));
                let code = out.nested(|out| {
                    let sure =
                        path.steps.iter().filter(|it| !is_back && matches!(it, Step::Runs(_)));
                    self.follow(
                        &Vec::from_iter(sure.copied()),
                        &mut names,
                        out,
                        &mut |names, out| {
                            for ((to, value), &array) in self.moves.iter().zip(&moved) {
                                let (to, value) = match is_back {
                                    false => (at(array), names.value(*value, out)),
                                    true => (element(to, names), out.load(at(array))),
                                };
                                out.store(to, value);
                            }
                        },
                    )
                });
                out.guard(goes_on, code);
            });
        }
        let any = out.non_negative(&first - 1);
        let arrivals = out.nested(|out| {
            for (var, _, ahead) in &self.passengers {
                out.store(element(ahead, &counted(&(&first - 1))), passengers[var].into());
            }
        });
        out.guard(any, arrivals);
        for (counter, start) in path.counters.iter().zip(&starts) {
            let value = out.index(counter.loaded.ty, start + &first * counter.step);
            out.store(Access::scalar(counter.array), value);
        }
        if may_end {
            let (is_left, mut names) =
                (out.non_negative(path.limit - 1 - &first), Renaming::of(path.var, first));
            let last = out.nested(|out| names.copy(&path.ending(), out.program, out.block));
            out.guard(is_left, last);
        }
    }

    /// Appends what the `steps` compute, and then, where all their needs are met, what `end` writes.
    fn follow(
        &self,
        steps: &[Step<'_>],
        names: &mut Renaming,
        out: &mut Writer<'_>,
        end: &mut dyn FnMut(&Renaming, &mut Writer<'_>),
    ) {
        let is_known = |var: Var| {
            self.path.counters.iter().any(|it| it.loaded == var)
                || self.passengers.iter().any(|it| it.0 == var)
        };
        for (position, step) in steps.iter().enumerate() {
            match *step {
                Step::Runs(Stmt { kind: StmtKind::Store { .. }, .. }) => {}
                Step::Runs(Stmt { kind: StmtKind::Load { var, .. }, .. }) if is_known(*var) => {}
                Step::Runs(stmt) => names.copy(from_ref(stmt), out.program, out.block),
                Step::Needs(value, truth) => {
                    let value = names.value(value, out);
                    let holds = if truth { value } else { out.not(value) };
                    let rest =
                        out.nested(|out| self.follow(&steps[position + 1..], names, out, end));
                    return out.guard(holds, rest);
                }
            }
        }
        end(names, out)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::only_where_right;

    #[test]
    fn no_test_may_see_what_has_moved() {
        let text = "
            fn f<N>(x: [i32; N], a: [i32; 40], y: [u64; N])
              for j < N
                v = x[j]
                alloc at: [u64; ]
                at[] = 38
                alloc stop: [bool; ]
                stop[] = false
                repeat r < 100 until stop
                  here = at[]
                  inside = here - 2 >= 0
                  if inside
                    before = a[here - 1]
                    less: bool = Le(before, v)
                    if less
                      a[here] = before
                      next: u64 = here - 1
                      at[] = next
                    else
                      stop[] = true
                  else
                    stop[] = true
                last = at[]
                a[last] = v
                y[j] = last";
        let misses = [
            ("before = a[here - 1]", "before = a[here + 1]"),
            ("a[here] = before", "a[here - 2] = before"),
            ("a[here] = before", "a[here] = before\n                      a[here - 1] = v"),
            ("next: u64 = here - 1", "next: u64 = here - 2"),
            ("next: u64 = here - 1", "next: u64 = here / 2"),
            ("at[] = next", "at[] = next\n                      x[j] = before"),
        ];
        only_where_right(text, &[super::run], "first", &misses);
    }

    #[test]
    fn swaps_carry_one_element_along() {
        let text = "
            fn f<N>(x: [i32; N], a: [i32; 40])
              for j < N
                v = x[j]
                a[0] = v
                alloc stop: [bool; ]
                stop[] = false
                repeat k < 38 until stop
                  own = a[k]
                  other = a[k + 1]
                  less: bool = Le(other, own)
                  if less
                    a[k] = other
                    a[k + 1] = own
                  else
                    stop[] = true";
        let misses = [
            ("a[k + 1] = own", "a[k + 1] = v"),
            ("a[k + 1] = own", "a[k + 2] = own"),
            ("a[k] = other", "x[j] = other"),
        ];
        only_where_right(text, &[super::run], "first", &misses);
    }
}
