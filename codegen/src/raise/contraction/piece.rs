//! Code for one element of a matrix whose two sides each run over one or more loops.

use nestrel_dsl::ir::*;

use crate::analysis::effects::{for_each_use, is_register};
use crate::analysis::facts::Facts;
use crate::analysis::layout::are_digits;
use crate::edit::{Renaming, Writer};
use crate::prove::{dead_code, simplify};

/// Counters and their counts, which together number the points of one side. The last is fastest.
pub type Axes = Vec<(Var, Index)>;
/// The value of each of some counters.
pub type Point = Vec<(Var, Index)>;

/// By how much a position may pass the end of its side.
const OVERSHOOT: i128 = 1 << 20;

#[derive(Clone)]
pub struct Piece {
    pub axes: [Axes; 2],
    pub code: Block,
}

pub fn points(axes: &[(Var, Index)]) -> Index {
    axes.iter().fold(Index::ONE, |points, (_, count)| points * count)
}

/// The number of the point at which the counters stand.
pub fn position(axes: &[(Var, Index)]) -> Index {
    axes.iter().fold(Index::ZERO, |at, (var, count)| at * count + Index::from(*var))
}

/// The narrowest type that numbers so many points.
pub fn counter_type(points: &Index, facts: &Facts) -> Type {
    if facts.range(&(points + OVERSHOOT)).fits(Type::I32) { Type::U32 } else { Type::U64 }
}

/// The quotient and the remainder of two values that are not negative.
pub fn divide(number: Index, by: Index, ty: Type, out: &mut Writer<'_>) -> [Index; 2] {
    if by == Index::ONE {
        return [number, Index::ZERO];
    }
    let operands = [number, by].map(|index| out.index(ty, index));
    [Op::Div, Op::Rem].map(|op| out.op(ty, op, &operands).into())
}

/// The point with this `number`. Both it and the last count are multiples of `run`, unless there
/// is only one axis.
pub fn locate(
    axes: &[(Var, Index)],
    number: &Index,
    run: i128,
    facts: &Facts,
    out: &mut Writer<'_>,
) -> Point {
    let (mut point, mut rest, mut run) = (Point::new(), number.clone(), Index::from(run));
    let ty = counter_type(&points(axes), facts);
    for (var, count) in axes.iter().skip(1).rev() {
        let digit;
        [rest, digit] = divide(rest.floor_div(&run), count.floor_div(&run), ty, out);
        point.insert(0, (*var, digit * std::mem::replace(&mut run, Index::ONE)));
    }
    point.splice(0..0, axes.first().map(|&(var, _)| (var, rest)));
    point
}

pub fn renaming<'a>(points: impl IntoIterator<Item = &'a Point>) -> Renaming {
    let mut renaming = Renaming::default();
    points.into_iter().flatten().for_each(|(var, value)| renaming.set(*var, value.clone()));
    renaming
}

pub fn mentions(code: &[Stmt], var: Var, program: &Program) -> bool {
    let mut found = false;
    walk(code, &mut |stmt| for_each_use(stmt, program, &mut |used| found |= used == var));
    found
}

/// A copy of straight-line `code` that reads memory only where the new variable is true.
pub fn masked(code: &[Stmt], program: &mut Program) -> (Block, Var) {
    let (inside, mut block) = (program.new_var(Type::Bool), Block::new());
    for mut stmt in code.iter().cloned() {
        if let StmtKind::Load { from, mask, .. } = &mut stmt.kind
            && !is_register(&program[from.array])
        {
            *mask = Writer::new(program, &mut block, stmt.at).and(*mask, inside.into());
        }
        block.push(stmt);
    }
    (block, inside)
}

impl Piece {
    /// Tidies `code`, and joins the axes that it uses only as the digits of one number.
    pub fn new(
        mut axes: [Axes; 2],
        mut code: Block,
        program: &mut Program,
        facts: &mut Facts,
    ) -> Self {
        simplify::block(&mut code, program, facts);
        dead_code::block(&mut code, program);
        for side in &mut axes {
            for at in (1..side.len()).rev() {
                let [(outer, many), (inner, count)] = [side[at - 1].clone(), side[at].clone()];
                if are_digits(outer, inner, &count, &code, program) {
                    let whole = program.new_var(Type::U64);
                    let both = vec![(outer, Index::ZERO), (inner, whole.into())];
                    code = renaming([&both]).apply(code, program);
                    side.splice(at - 1..=at, [(whole, many * count)]);
                }
            }
        }
        Self { axes, code }
    }

    /// The counter and the count of the fastest axis of a side.
    pub fn last_axis(&self, side: usize) -> (Var, &Index) {
        let (var, count) = &self.axes[side][self.axes[side].len() - 1];
        (*var, count)
    }
}
