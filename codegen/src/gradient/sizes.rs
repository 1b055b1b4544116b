//! What is known of a region's integers before it runs.

use nestrel_dsl::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::effects::{Effects, access_of};

pub struct Sizes {
    /// The variables that the region defines.
    inner: FxHashSet<Var>,
    /// Those that follow from the others.
    fixed: FxHashMap<Var, Index>,
    /// Bounds on some of the rest.
    greatest: FxHashMap<Var, Index>,
}

impl Sizes {
    pub fn of(body: &[Stmt], program: &Program) -> Self {
        let inner = Effects::of(body, program).defines.into_iter().collect();
        let mut sizes = Self { inner, fixed: FxHashMap::default(), greatest: FxHashMap::default() };
        walk(body, &mut |stmt| match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::Index(index) } => {
                sizes.fixed.extend(sizes.exactly(index).map(|it| (*var, it)));
                sizes.greatest.extend(sizes.at_most(index).map(|it| (*var, it)));
            }
            StmtKind::For(each) => {
                sizes.greatest.extend(sizes.at_most(&each.count).map(|it| (each.var, it - 1)))
            }
            _ => {}
        });
        sizes
    }

    /// `index` in variables from outside.
    pub fn exactly(&self, index: &Index) -> Option<Index> {
        (!index.any_var(&|var| self.inner.contains(&var) && !self.fixed.contains_key(&var)))
            .then(|| index.substitute(&|var| self.fixed.get(&var).cloned()))
    }

    /// The most that `index` can be, in variables from outside.
    pub fn at_most(&self, index: &Index) -> Option<Index> {
        let is_count = |atom: &Atom| matches!(atom, Atom::Var(var) if !var.ty.is_signed());
        index.terms().iter().try_fold(Index::from(index.constant_part()), |sum, term| {
            let most = self.exactly(&Index::from_terms(vec![term.clone()], 0)).or_else(|| {
                match &term.atoms[..] {
                    atoms if term.coefficient < 0 => {
                        atoms.iter().all(is_count).then_some(Index::ZERO)
                    }
                    [atom] => Some(self.atom_at_most(atom)? * term.coefficient),
                    _ => None,
                }
            });
            Some(sum + most?)
        })
    }

    fn atom_at_most(&self, atom: &Atom) -> Option<Index> {
        match atom {
            Atom::Var(var) => self.greatest.get(var).cloned(),
            Atom::Min(pair) => {
                pair.iter().filter_map(|it| self.at_most(it)).reduce(|a, b| a.minimum(&b))
            }
            Atom::Max(pair) => Some(self.at_most(&pair[0])?.maximum(&self.at_most(&pair[1])?)),
            Atom::Div(pair) => {
                pair[1].as_constant().filter(|&it| it > 0)?;
                Some(self.at_most(&pair[0])?.floor_div(&pair[1]))
            }
        }
    }
}

/// For each axis of `array`, the subscript that all of `body` has there, if that does not change in it.
pub fn fixed_subscripts(body: &[Stmt], array: ArrayId, program: &Program) -> Vec<Option<Index>> {
    let (sizes, mut found) = (Sizes::of(body, program), None::<Vec<Option<Index>>>);
    walk(body, &mut |stmt| {
        if let Some((at, _)) = access_of(stmt).filter(|it| it.0.array == array) {
            let own = Vec::from_iter(at.index.iter().map(|it| sizes.exactly(it)));
            found
                .get_or_insert_with(|| own.clone())
                .iter_mut()
                .zip(own)
                .for_each(|(all, own)| _ = all.take_if(|it| own.as_ref() != Some(it)));
        }
    });
    found.unwrap_or_else(|| vec![None; program[array].rank()])
}
