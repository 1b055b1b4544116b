//! Where each thread writes a short row of its own, has a block collect its rows in shared memory,
//! so that they leave in whole cache lines.
//!
//! ```text
//! for i in 0..M {                            for each 256 rows {                       block
//!     for j in 0..10 { y[[i, j]] = ..; }  =>     for i { for j in 0..10 { rows[[i, j]] = ..; } }
//! }                                              for k in 0..2560 { y[first + k] = rows[k]; }
//!                                            }
//! ```

use nestrel_dsl::ir::*;

use super::Mapper;
use crate::analysis::band::band;
use crate::analysis::coverage::overwritten;
use crate::analysis::effects::{Effects, access_of, access_of_mut};
use crate::analysis::layout::{element_at, offset};
use crate::analysis::work::work;
use crate::edit::{Renaming, Writer, for_loop};
use crate::machine::{MAX_THREADS, VECTOR_BYTES};
use crate::plan::fold::team::Team;
use crate::plan::tile::Worker;

const ROWS: i128 = MAX_THREADS as i128;
const MAX_ROW_BYTES: i128 = 128;
/// With fewer rows, or more operations for each element, the stores are not what takes the time.
const MIN_ROWS: f64 = 65_536.0;
const MAX_WORK: f64 = 100.0;

/// An array of which each point of a band writes one row, in the order of the points.
struct Output {
    array: ArrayId,
    length: i128,
}

/// `point` numbers the points of `loops`, which start at `stmt`.
fn output(stmt: &Stmt, loops: &[&Loop], point: &Index, program: &Program) -> Option<Output> {
    let (last, effects) = (loops.last()?, Effects::of_stmt(stmt, program));
    let is_plain =
        |array: &ArrayId| !effects.reads.contains(array) && program[*array].strides.is_empty();
    let array = overwritten(stmt, program)
        .into_iter()
        .find(|array| effects.writes.contains(array) && is_plain(array))?;
    let mut stores = Vec::new();
    walk(&last.body, &mut |stmt| stores.extend(access_of(stmt).filter(|it| it.0.array == array)));
    let [(to, _)] = stores[..] else { return None };
    let length = offset(to, program).linear_in(last.var)?.0.as_constant()?;
    let (within, bytes) =
        (offset(to, program) - point * length, length * program[array].ty.bytes() as i128);
    let is_own = !loops.iter().any(|each| within.mentions(each.var));
    (is_own && bytes > VECTOR_BYTES as i128 && bytes <= MAX_ROW_BYTES && !effects.is_ordered())
        .then_some(Output { array, length })
}

impl Mapper<'_> {
    /// Appends the first `depth` loops of `stmt` as such a kernel, if that pays.
    pub(super) fn collects_rows(
        &mut self,
        stmt: &Stmt,
        depth: usize,
        out: &mut Block,
    ) -> Option<()> {
        let loops = band(stmt, |_, outer| outer.len() < depth);
        let point = loops
            .iter()
            .fold(Index::ZERO, |point, each| point * &each.count + Index::from(each.var));
        let Output { array, length } = output(stmt, &loops, &point, self.program)?;
        let points = loops.iter().fold(Index::ONE, |points, each| points * &each.count);
        (self.program[array].element_count() == &points * length).then_some(())?;
        let rows = self.facts.estimate(&points);
        let is_light = work(std::slice::from_ref(stmt), self.program, self.facts)
            <= MAX_WORK * rows * length as f64;
        let is_counted = loops.iter().all(|each| self.facts.proves(&(&each.count - 1)));
        (rows >= MIN_ROWS && is_light && is_counted && self.context.choices.pick(2, 0) == 0)
            .then_some(())?;

        let (Array { name, ty, .. }, mut body) = (self.program[array].clone(), Block::new());
        let [group, row, element] = [(); 3].map(|()| self.program.new_var(Type::U64));
        let (first, groups) = (Index::from(group) * ROWS, points.ceil_div(&ROWS.into()));
        let (count, last) = ((&points - &first).minimum(&ROWS.into()), loops[loops.len() - 1]);
        let mut writer = Writer::new(self.program, &mut body, stmt.at);
        let stage =
            writer.alloc(Array::temporary(name, ty, vec![(ROWS * length).into()], Space::Shared));
        let mut code = last.body.clone();
        walk_mut(&mut code, &mut |stmt| {
            if let Some(to) = access_of_mut(stmt).filter(|to| to.array == array) {
                let within = offset(to, writer.program) - &point * length;
                *to = Access { array: stage, index: vec![Index::from(row) * length + within] };
            }
        });
        let (mut renaming, mut rest) = (Renaming::default(), &first + Index::from(row));
        for each in loops[1..].iter().rev() {
            renaming.set(each.var, rest.floor_mod(&each.count));
            rest = rest.floor_div(&each.count);
        }
        renaming.set(loops[0].var, rest);
        let code = renaming.apply(code, writer.program);
        let copy = writer.nested(|out| {
            let value = out.load(Access { array: stage, index: vec![element.into()] });
            out.store(
                element_at(array, &first * length + Index::from(element), out.program),
                value,
            );
        });

        let mark = self.facts.mark();
        self.facts.count(group, &groups);
        let fill = for_loop(row, &last.name, count.clone(), Mapping::Parallel, code).at(stmt.at);
        self.spread(&fill, 1, Worker::Block, &mut body);
        let copy = Loop { var: element, count: count * length, body: copy, ..last.clone() };
        let team = Team { threads: ROWS, lanes: (VECTOR_BYTES / ty.bytes()) as i128 };
        let shared =
            team.share(&copy, self.facts, &mut Writer::new(self.program, &mut body, stmt.at));
        self.facts.leave(mark);
        shared.map(|()| {
            out.push(for_loop(group, &last.name, groups, Mapping::Blocks, body).at(stmt.at))
        })
    }
}
