//! Keeps a row that a block goes over more than once on chip.
//!
//! ```text
//! for j in 0..N { top = top.max(x[[i, j]]); }        let row = x[i];
//! for j in 0..N { y[[i, j]] = x[[i, j]] - top; }  => for j in 0..N { top = top.max(row[j]); }
//!                                                    for j in 0..N { y[[i, j]] = row[j] - top; }
//! ```
//!
//! Since a thread takes the same elements in each loop, the copy ends up in its registers.

use std::collections::BTreeMap;

use nestrel_dsl::ir::*;

use super::team::Team;
use crate::analysis::effects::{Effects, access_of, access_of_mut, contains, is_loop};
use crate::analysis::facts::Facts;
use crate::analysis::layout::{element_at, offset, walks_along};
use crate::edit::{Renaming, Writer};

/// Stands for the counter in the offset of a row's element.
const POSITION: Var = Var { id: u32::MAX, ty: Type::U64 };
/// The most iterations by which a loop is lengthened to run over the same row as another.
const MAX_OVERHANG: i128 = 8;

/// How one loop touches an array, if always at the same place for an iteration.
pub struct Sweep {
    /// The element's offset, in terms of [`POSITION`].
    pub place: Index,
    /// Whether every iteration gets to its first access, and whether that is a load.
    is_certain: bool,
    reads_first: bool,
    stores_all: bool,
}

impl Sweep {
    pub fn of(each: &Loop, array: ArrayId, program: &Program) -> Option<Self> {
        let mut accesses = Vec::new();
        walk(&each.body, &mut |stmt| {
            accesses.extend(
                access_of(stmt).filter(|(at, _)| at.array == array).map(|(at, _)| (stmt, at)),
            )
        });
        let unchecked =
            || each.body.iter().take_while(|stmt| !matches!(stmt.kind, StmtKind::Check(_)));
        let is_certain = |stmt: &Stmt| {
            matches!(stmt.kind, StmtKind::Load { mask: Value::TRUE, .. } | StmtKind::Store { .. })
                && unchecked().any(|top| std::ptr::eq(top, stmt))
        };
        let (&(first, element), inner) =
            (accesses.first()?, Effects::of(&each.body, program).defines);
        let place = offset(element, program).with(each.var, &POSITION.into());
        let is_alike = |&(stmt, other): &(&Stmt, &Access)| {
            other == element && !matches!(stmt.kind, StmtKind::Atomic { .. })
        };
        (accesses.iter().all(is_alike) && !place.any_var(&|var| inner.contains(&var))).then(|| {
            Self {
                place,
                is_certain: is_certain(first),
                reads_first: matches!(first.kind, StmtKind::Load { .. }),
                stores_all: accesses
                    .iter()
                    .any(|it| is_certain(it.0) && matches!(it.0.kind, StmtKind::Store { .. })),
            }
        })
    }

    pub fn is_contiguous(&self) -> bool {
        walks_along(&self.place, POSITION)
    }
}

/// How the loops of a block go over one row of an array.
struct Row {
    place: Index,
    length: Index,
    turns: i128,
    /// The position of each loop, and whether it stores every element.
    loops: Vec<(usize, bool)>,
    read_first: bool,
}

pub fn as_row_loop(stmt: &Stmt) -> Option<&Loop> {
    match &stmt.kind {
        StmtKind::For(each)
            if each.mapping != Mapping::Serial && !contains(&each.body, &is_loop) =>
        {
            Some(each)
        }
        _ => None,
    }
}

/// Makes a loop that leaves out a few elements of another's row run over all of it, and skip those.
///
/// ```text
/// for j in 1..N { .. x[j] .. }    =>    for j in 0..N { if j >= 1 { .. x[j] .. } }
/// ```
pub fn align_rows(block: &mut Block, program: &mut Program) {
    for position in 0..block.len() {
        let Some(short) = as_row_loop(&block[position]).filter(|it| it.hints == Hints::default())
        else {
            continue;
        };
        let shift_to = |long: &Loop| {
            let overhang = (&long.count - &short.count)
                .as_constant()
                .filter(|it| (1..=MAX_OVERHANG).contains(it))?;
            let shift =
                Effects::without_variables(&short.body).reads.into_iter().find_map(|array| {
                    let [own, other] = [short, long]
                        .map(|each| Sweep::of(each, array, program).filter(Sweep::is_contiguous));
                    (own?.place - other?.place)
                        .as_constant()
                        .filter(|shift| (0..=overhang).contains(shift))
                });
            Some((long.count.clone(), shift?))
        };
        let Some((count, shift)) = block.iter().filter_map(as_row_loop).find_map(shift_to) else {
            continue;
        };
        let (short, mut longer) = (short.clone(), Block::new());
        Writer::new(program, &mut longer, block[position].at).repeat(
            &short.name,
            count,
            short.mapping,
            |out, counter| {
                let own = counter - shift;
                let is_inside = out.all_non_negative([own.clone(), &short.count - 1 - &own]);
                let body = out.nested(|out| {
                    Renaming::of(short.var, own).copy(&short.body, out.program, out.block)
                });
                out.guard(is_inside, body);
            },
        );
        block.splice(position..=position, longer);
    }
}

impl Team {
    /// Whether this is a loop over a row that the team can take in a few turns.
    pub fn holds(self, stmt: &Stmt, facts: &Facts) -> bool {
        as_row_loop(stmt).is_some_and(|each| self.turns(each, facts).is_some())
    }

    pub fn keep_rows(self, block: &mut Block, program: &mut Program, facts: &Facts) {
        let effects = Effects::of(block, program);
        if effects.waits {
            return;
        }
        let mut fetches = BTreeMap::<usize, Block>::new();
        for &array in effects.reads.union(&effects.writes) {
            let Some(row) = self.row_of(array, block, &effects, program, facts) else { continue };
            let (first, _) = row.loops[0];
            // Even for one loop, asking for everything at once beats asking turn by turn.
            let opens = row.read_first && !block[..first].iter().any(|stmt| is_loop(&stmt.kind));
            if row.loops.len() > 1 || opens {
                let mut out =
                    Writer::new(program, fetches.entry(first).or_default(), block[first].at);
                let copy = self.fetch(array, &row, &mut out);
                let last_overwrite = row.loops.iter().rfind(|it| it.1).map_or(0, |it| it.0);
                for &(position, _) in &row.loops {
                    if let StmtKind::For(each) = &mut block[position].kind {
                        let element = Access { array: copy, index: vec![each.var.into()] };
                        redirect(&mut each.body, array, &element, position >= last_overwrite);
                    }
                }
            }
        }
        for (position, fetch) in fetches.into_iter().rev() {
            block.splice(position..position, fetch);
        }
    }

    /// The row of `array` that the first loop to sweep it goes over. If the block writes the array,
    /// nothing else in it may touch that.
    fn row_of(
        self,
        array: ArrayId,
        block: &[Stmt],
        effects: &Effects,
        program: &Program,
        facts: &Facts,
    ) -> Option<Row> {
        let is_input = !effects.writes.contains(&array) && !effects.allocates.contains(&array);
        let (mut row, mut is_inside) = (None::<Row>, false);
        for (position, stmt) in block.iter().enumerate() {
            if !Effects::without_variables(std::slice::from_ref(stmt)).touches(array) {
                continue;
            }
            let each = as_row_loop(stmt).filter(|_| self.holds(stmt, facts));
            let sweep = each.and_then(|each| Some((each, Sweep::of(each, array, program)?)));
            let sweep = sweep.filter(|(each, sweep)| {
                sweep.is_contiguous()
                    && row
                        .as_ref()
                        .is_none_or(|row| (&row.place, &row.length) == (&sweep.place, &each.count))
            });
            let Some((each, sweep)) = sweep else {
                is_input.then_some(())?;
                continue;
            };
            // A later loop shows that the row is in bounds only if nothing can stop the block before.
            is_inside |= sweep.is_certain && (row.is_none() || is_input && !effects.is_ordered());
            let (turns, length, read_first) =
                (self.turns(each, facts)?, each.count.clone(), sweep.reads_first);
            let new =
                || Row { place: sweep.place.clone(), length, turns, loops: Vec::new(), read_first };
            row.get_or_insert_with(new).loops.push((position, sweep.stores_all));
        }
        row.filter(|_| is_inside)
    }

    /// Makes the copy of a row, and fills it if the row is read before it is written.
    fn fetch(self, array: ArrayId, row: &Row, out: &mut Writer<'_>) -> ArrayId {
        let Array { name, ty, .. } = out.program[array].clone();
        let shape = vec![(row.turns * self.stride()).into()];
        let copy = out.alloc(Array::temporary(&*name, ty, shape, Space::Unplaced));
        let together = if is_multiple(&row.length, self.lanes) { self.lanes } else { 1 };
        self.each_thread(&name, Mapping::Threads, out, |out, thread| {
            for group in
                (0..row.turns * self.lanes).step_by(together as usize).filter(|_| row.read_first)
            {
                let first = &thread * self.lanes
                    + (group / self.lanes * self.stride() + group % self.lanes);
                let mask = out.non_negative(&row.length - 1 - &first);
                for position in (0..together).map(|lane| &first + lane) {
                    let from = element_at(array, row.place.with(POSITION, &position), out.program);
                    let var = out.program.new_var(ty);
                    out.push(StmtKind::Load { var, from, mask });
                    out.store(Access { array: copy, index: vec![position] }, var.into());
                }
            }
        });
        copy
    }
}

/// Whether `by` divides a count, which may be the lesser of two.
pub fn is_multiple(count: &Index, by: i128) -> bool {
    match count.as_atom() {
        Some(Atom::Min(pair)) => pair.iter().all(|count| is_multiple(count, by)),
        _ => count.exact_div(&by.into()).is_some(),
    }
}

/// Makes `block` use `element` in place of `array`, to which it still stores if `write_through`.
fn redirect(block: &mut Block, array: ArrayId, element: &Access, write_through: bool) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| redirect(inner, array, element, write_through));
        if write_through && access_of(&stmt).is_some_and(|(to, writes)| writes && to.array == array)
        {
            block.push(stmt.clone());
        }
        if let Some(access) = access_of_mut(&mut stmt).filter(|access| access.array == array) {
            *access = element.clone();
        }
        block.push(stmt);
    }
}
