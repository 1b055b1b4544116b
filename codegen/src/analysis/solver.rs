//! A conservative test for integer solutions of linear constraints: exact elimination of
//! equalities, then Fourier-Motzkin elimination with every inequality rounded to the integers.

use nestrel_dsl::ir::gcd;
use rustc_hash::FxHashMap;

/// The work budget: past this many terms in derived inequalities, the answer is "perhaps".
const MAX_DERIVED: usize = 6000;

/// Unknowns in rising order, each with a coefficient that is not zero.
type Terms = Vec<(usize, i128)>;

/// A linear form.
#[derive(Clone, Debug)]
pub struct Row {
    terms: Terms,
    constant: i128,
}

impl Row {
    /// No unknown may stand in `terms` twice.
    pub fn new(terms: impl IntoIterator<Item = (usize, i128)>, constant: i128) -> Self {
        let mut terms: Terms = terms.into_iter().filter(|term| term.1 != 0).collect();
        terms.sort_unstable();
        Self { terms, constant }
    }

    fn content(&self) -> i128 {
        self.terms.iter().fold(0, |common, term| gcd(common, term.1))
    }

    /// Divides by a factor of every coefficient, and rounds the constant down.
    fn divide(&mut self, by: i128) {
        if by > 1 {
            self.terms.iter_mut().for_each(|term| term.1 /= by);
            self.constant = self.constant.div_euclid(by);
        }
    }

    /// `a * self + b * other`, or `None` on overflow.
    fn combine(&self, a: i128, other: &Self, b: i128) -> Option<Self> {
        let sum = |x: i128, y: i128| a.checked_mul(x)?.checked_add(b.checked_mul(y)?);
        let mut terms = Terms::with_capacity(self.terms.len() + other.terms.len());
        let (mut left, mut right) = (self.terms.iter().peekable(), other.terms.iter().peekable());
        while let Some(unknown) = left.peek().into_iter().chain(right.peek()).map(|t| t.0).min() {
            let [x, y] = [&mut left, &mut right]
                .map(|side| side.next_if(|term| term.0 == unknown).map_or(0, |term| term.1));
            terms.extend(Some((unknown, sum(x, y)?)).filter(|term| term.1 != 0));
        }
        Some(Self { terms, constant: sum(self.constant, other.constant)? })
    }
}

fn coefficient(terms: &Terms, unknown: usize) -> i128 {
    terms.iter().find(|term| term.0 == unknown).map_or(0, |term| term.1)
}

/// Whether there is certainly no integer point at which all `zeros` are zero and all
/// `non_negatives` are at least zero. Unknowns are numbered below `unknowns`.
pub fn infeasible(unknowns: usize, mut zeros: Vec<Row>, mut non_negatives: Vec<Row>) -> bool {
    while let Some(equality) = zeros.pop() {
        match eliminate_equality(equality, &mut zeros, &mut non_negatives) {
            Some(true) => {}
            Some(false) => return true,
            None => return false,
        }
    }
    let mut system = System { bounds: vec![[None; 2]; unknowns], rows: FxHashMap::default() };
    non_negatives.sort_by_key(|row| row.terms.len());
    non_negatives.into_iter().try_for_each(|row| system.add(row)).is_err()
        || system.eliminate().is_err()
}

/// Removes one unknown from all other rows. Gives whether the equality can hold, or `None` on
/// overflow.
fn eliminate_equality(mut row: Row, zeros: &mut [Row], others: &mut [Row]) -> Option<bool> {
    let common = row.content();
    if common == 0 || row.constant % common != 0 {
        return Some(common == 0 && row.constant == 0);
    }
    row.divide(common);
    loop {
        let &(pivot, by) = row.terms.iter().min_by_key(|term| term.1.unsigned_abs())?;
        let solved = by.unsigned_abs() == 1;
        // Without a unit coefficient, take a step of Euclid's algorithm as a change of variable.
        let moved = row.terms.iter().filter(|term| solved || term.0 != pivot);
        let quotients = moved.map(|term| Some((term.0, term.1.checked_div_euclid(by)?)));
        let constant = if solved { row.constant.checked_div(by)? } else { 0 };
        let step = Row::new(quotients.collect::<Option<Terms>>()?, constant);
        if step.terms.is_empty() {
            return None;
        }
        for other in zeros.iter_mut().chain(&mut *others).chain([&mut row]) {
            let weight = coefficient(&other.terms, pivot);
            if weight != 0 {
                *other = other.combine(1, &step, weight.checked_neg()?)?;
            }
        }
        if solved {
            return Some(true);
        }
    }
}

struct Contradiction;

/// Inequalities in lowest terms. Most bound one unknown, and are kept apart from the others.
struct System {
    /// For each unknown `x`, the constants of `x + c >= 0` and of `-x + c >= 0`.
    bounds: Vec<[Option<i128>; 2]>,
    /// The least constant that goes with each set of terms.
    rows: FxHashMap<Terms, i128>,
}

impl System {
    /// The least value of `sign * row` within the bounds.
    fn least(&self, row: &Row, sign: i128) -> Option<i128> {
        row.terms.iter().try_fold(row.constant.checked_mul(sign)?, |sum, &(unknown, slope)| {
            let bound = self.bounds[unknown][usize::from((slope < 0) != (sign < 0))]?;
            sum.checked_sub(slope.checked_abs()?.checked_mul(bound)?)
        })
    }

    fn add(&mut self, mut row: Row) -> Result<(), Contradiction> {
        row.divide(row.content());
        if self.least(&row, -1).is_some_and(|least| least > 0) {
            return Err(Contradiction);
        }
        match row.terms[..] {
            _ if self.least(&row, 1).is_some_and(|least| least >= 0) => {}
            [(unknown, slope @ (1 | -1))] => {
                self.bounds[unknown][usize::from(slope < 0)] = Some(row.constant);
            }
            _ => {
                let constant = self.rows.entry(row.terms).or_insert(row.constant);
                *constant = row.constant.min(*constant);
            }
        }
        Ok(())
    }

    fn eliminate(&mut self) -> Result<(), Contradiction> {
        let mut derived = 0;
        while let Some(unknown) = self.cheapest_unknown() {
            let rows = self.rows.extract_if(|terms, _| coefficient(terms, unknown) != 0);
            let bounds = [1, -1].into_iter().zip(self.bounds[unknown]);
            let (lowers, uppers): (Vec<_>, Vec<_>) = rows
                .chain(bounds.filter_map(|(slope, bound)| Some((vec![(unknown, slope)], bound?))))
                .map(|(terms, constant)| (coefficient(&terms, unknown), Row { terms, constant }))
                .partition(|&(slope, _)| slope > 0);
            let terms =
                |rows: &[(i128, Row)]| rows.iter().map(|(_, row)| row.terms.len()).sum::<usize>();
            derived += terms(&lowers) * uppers.len() + terms(&uppers) * lowers.len();
            if derived > MAX_DERIVED {
                break;
            }
            for (rise, lower) in &lowers {
                for (fall, upper) in &uppers {
                    // Dropping a row that overflows only weakens the system.
                    let sum = fall.checked_neg().and_then(|by| lower.combine(by, upper, *rise));
                    sum.map_or(Ok(()), |row| self.add(row))?;
                }
            }
        }
        Ok(())
    }

    /// The unknown to eliminate next: one for which that loses nothing, and makes the fewest rows.
    fn cheapest_unknown(&self) -> Option<usize> {
        // For each unknown and side, how many rows bound it, and whether one of them is steep.
        let mut sides = vec![[(0i64, false); 2]; self.bounds.len()];
        for &(unknown, slope) in self.rows.keys().flatten() {
            let (count, steep) = &mut sides[unknown][usize::from(slope < 0)];
            *count += 1;
            *steep |= slope.unsigned_abs() > 1;
        }
        let cost = |(unknown, [below, above]): (usize, [(i64, bool); 2])| {
            let [floor, ceiling] = self.bounds[unknown].map(|bound| i64::from(bound.is_some()));
            let (lower, upper) = (below.0 + floor, above.0 + ceiling);
            let growth = lower * upper - lower - upper;
            (below.0 + above.0 > 0).then_some((below.1 && above.1, growth, unknown))
        };
        sides.into_iter().enumerate().filter_map(cost).min().map(|(.., unknown)| unknown)
    }
}
