//! A conservative test for integer solutions of linear constraints: exact elimination of
//! equalities, then Fourier-Motzkin elimination with every inequality rounded to the integers.

use nestrel_dsl::ir::gcd;
use rustc_hash::FxHashMap;

/// The work budget: past this many inequalities, the answer is "perhaps".
const MAX_ROWS: usize = 600;

/// A constant, and then a coefficient for each unknown.
pub type Row = Vec<i128>;

/// Whether there is certainly no integer point at which all `zeros` are zero and all
/// `non_negatives` are at least zero. Rows have equal lengths.
pub fn infeasible(mut zeros: Vec<Row>, mut non_negatives: Vec<Row>) -> bool {
    while let Some(equality) = zeros.pop() {
        match eliminate_equality(equality, &mut zeros, &mut non_negatives) {
            Some(true) => {}
            Some(false) => return true,
            None => return false,
        }
    }
    eliminate_inequalities(non_negatives)
}

fn content(row: &Row) -> i128 {
    row[1..].iter().fold(0, |common, &coefficient| gcd(common, coefficient))
}

/// `a * x + b * y`, or `None` on overflow.
fn combine(a: i128, x: &Row, b: i128, y: &Row) -> Option<Row> {
    x.iter().zip(y).map(|(&x, &y)| a.checked_mul(x)?.checked_add(b.checked_mul(y)?)).collect()
}

/// Removes one unknown from all other rows. Gives whether the equality can hold, or `None` on
/// overflow.
fn eliminate_equality(mut row: Row, zeros: &mut [Row], others: &mut [Row]) -> Option<bool> {
    let common = content(&row);
    if common == 0 || row[0] % common != 0 {
        return Some(common == 0 && row[0] == 0);
    }
    row.iter_mut().for_each(|value| *value /= common);
    loop {
        let columns = (1..row.len()).filter(|&column| row[column] != 0);
        let pivot = columns.min_by_key(|&column| row[column].unsigned_abs())?;
        let solved = row[pivot].unsigned_abs() == 1;
        // Without a unit coefficient, take a step of Euclid's algorithm as a change of variable.
        let mut step: Row =
            row.iter().map(|value| value.checked_div_euclid(row[pivot])).collect::<Option<_>>()?;
        if !solved {
            (step[0], step[pivot]) = (0, 0);
        }
        for other in zeros.iter_mut().chain(&mut *others).chain([&mut row]) {
            if other[pivot] != 0 {
                *other = combine(1, other, other[pivot].checked_neg()?, &step)?;
            }
        }
        if solved {
            return Some(true);
        }
    }
}

fn eliminate_inequalities(mut rows: Vec<Row>) -> bool {
    loop {
        let mut tightest = FxHashMap::<Row, i128>::default();
        for mut row in rows {
            let common = content(&row);
            if common == 0 {
                if row[0] < 0 {
                    return true;
                }
                continue;
            }
            row.iter_mut().for_each(|value| *value = value.div_euclid(common));
            let constant = std::mem::take(&mut row[0]);
            tightest.entry(row).and_modify(|c| *c = constant.min(*c)).or_insert(constant);
        }
        rows = (tightest.into_iter())
            .map(|(mut row, constant)| {
                row[0] = constant;
                row
            })
            .collect();
        let Some(column) = cheapest_column(&rows) else { return false };
        let (bounds, mut kept): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row[column] != 0);
        for lower in bounds.iter().filter(|row| row[column] > 0) {
            for upper in bounds.iter().filter(|row| row[column] < 0) {
                // Dropping a row that overflows only weakens the system.
                let weight = upper[column].checked_neg();
                kept.extend(weight.and_then(|weight| combine(weight, lower, lower[column], upper)));
            }
            if kept.len() > MAX_ROWS {
                return false;
            }
        }
        rows = kept;
    }
}

/// The unknown to eliminate next: one for which that loses nothing, and makes the fewest rows.
fn cheapest_column(rows: &[Row]) -> Option<usize> {
    let cost = |column: usize| {
        let (mut lower, mut upper, mut steep_lower, mut steep_upper) = (0i64, 0i64, false, false);
        for value in rows.iter().map(|row| row[column]) {
            lower += i64::from(value > 0);
            upper += i64::from(value < 0);
            steep_lower |= value > 1;
            steep_upper |= value < -1;
        }
        let inexact = steep_lower && steep_upper;
        (lower + upper > 0).then_some((inexact, lower * upper - lower - upper, column))
    };
    (1..rows.first()?.len()).filter_map(cost).min().map(|(.., column)| column)
}
