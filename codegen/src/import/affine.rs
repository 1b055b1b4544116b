//! The `affine` dialect.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::importer::Importer;
use super::memory::kind_name;
use super::tree::{Attribute, Operation, apply};
use super::value::{Val, scalars};
use super::view::{flatten, mixed, product};

impl<'m> Importer<'m> {
    pub fn affine(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let value = match (op.mnemonic(), args) {
            ("apply" | "min" | "max", _) => {
                let results = self.mapped(op, "map", args)?;
                let extreme = self.extreme(results, op.mnemonic() == "max");
                self.index(extreme)?
            }
            ("load" | "vector_load", [from, inputs @ ..]) => {
                let subscripts = self.mapped(op, "map", inputs)?;
                self.load_lanes(op, from, &subscripts)?
            }
            ("store" | "vector_store", [value, to, inputs @ ..]) => {
                let subscripts = self.mapped(op, "map", inputs)?;
                return self.store_lanes(op, to, &subscripts, value).map(|()| Vec::new());
            }
            ("for", _) => {
                let [lower, upper, initial] = op.segments(args)?;
                let (starts, ends) = (
                    self.mapped(op, "lowerBoundMap", lower)?,
                    self.mapped(op, "upperBoundMap", upper)?,
                );
                let (start, end) = (self.extreme(starts, true), self.extreme(ends, false));
                return self.for_loop(
                    op,
                    self.index_span(start, end, op.int("step").unwrap_or(1).into()),
                    initial,
                );
            }
            ("parallel", _) => return self.affine_parallel(op, args),
            ("if", _) => {
                let Some(Attribute::Set(constraints)) = op.attribute("condition") else {
                    return Err(op.lacks("condition"));
                };
                let inputs = self.exacts(args)?;
                let condition =
                    constraints.iter().fold(Value::TRUE, |all, (index, is_equation)| {
                        let index = apply(index, &inputs);
                        let holds = if *is_equation {
                            self.is_zero(index)
                        } else {
                            self.non_negative(index)
                        };
                        self.logic(Op::And, &[all, holds])
                    });
                return self.branch(op, &[(condition, &op.regions[0])], &op.regions[1]);
            }
            ("linearize_index", _) => {
                let [subscripts, basis] = op.segments(args)?;
                let (subscripts, basis) =
                    (self.exacts(subscripts)?, self.basis(op, basis, subscripts.len())?);
                self.index(flatten(&subscripts, &basis))?
            }
            ("delinearize_index", [position, basis @ ..]) => {
                let (position, basis) =
                    (self.exact(position)?, self.basis(op, basis, op.results.len())?);
                basis[1..].iter().for_each(|size| self.check_affine_divisor(size));
                let digit = |axis: usize| match position.floor_div(&product(&basis[axis + 1..])) {
                    quotient if axis == 0 => quotient,
                    quotient => quotient.floor_mod(&basis[axis]),
                };
                return (0..basis.len()).map(|axis| self.index(digit(axis))).collect();
            }
            ("prefetch", _) => return Ok(Vec::new()),
            _ => return Err(op.unsupported()),
        };
        Ok(vec![value])
    }

    /// The results of the map in an attribute.
    fn mapped(&mut self, op: &Operation, name: &str, inputs: &[Val]) -> Result<Vec<Index>> {
        let (results, inputs) = (op.map(name)?, self.exacts(inputs)?);
        let mut pending: Vec<_> = results.iter().collect();
        while let Some(index) = pending.pop() {
            for atom in index.atoms() {
                if let Atom::Div(pair) = atom {
                    self.check_affine_divisor(&apply(&pair[1], &inputs));
                }
                pending.extend(atom.operands());
            }
        }
        // A product of symbols multiplies the sizes of what stands for them.
        let is_linear = results.iter().flat_map(Index::terms).all(|term| term.atoms.len() <= 2);
        let inputs: Vec<_> = inputs
            .into_iter()
            .map(|input| if is_linear { input } else { self.named(input) })
            .collect();
        Ok(results.iter().map(|result| apply(result, &inputs)).collect())
    }

    fn check_affine_divisor(&mut self, divisor: &Index) {
        self.require(
            divisor - 1,
            ErrorKind::Arithmetic,
            "an affine divisor is not positive",
            Vec::new(),
        );
    }

    /// The largest or the least of `values`.
    fn extreme(&mut self, values: Vec<Index>, largest: bool) -> Index {
        let join = |a: Index, b: Index| {
            let a = self.bounded(a);
            if largest { a.maximum(&b) } else { a.minimum(&b) }
        };
        values.into_iter().reduce(join).unwrap_or_default()
    }

    /// A basis of `rank` sizes. The first, which may be left out, has no effect.
    fn basis(&mut self, op: &Operation, given: &[Val], rank: usize) -> Result<Vec<Index>> {
        let mut basis = mixed(&op.ints("static_basis")?, self.exacts(given)?);
        if basis.len() < rank {
            basis.insert(0, Index::ONE);
        }
        Ok(basis)
    }

    fn affine_parallel(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let (lower, upper) = args.split_at(op.inputs("lowerBoundsMap").min(args.len()));
        let mut bounds = |map, groups, inputs, largest| {
            let Some(Attribute::Elements(bytes)) = op.attribute(groups) else {
                return Err(op.lacks(groups));
            };
            let mut results = self.mapped(op, map, inputs)?.into_iter();
            let counts = scalars(bytes, Type::I32).cycle().take(op.regions[0].arguments.len());
            Ok(counts
                .map(|count| {
                    self.extreme(results.by_ref().take(count.bits as usize).collect(), largest)
                })
                .collect::<Vec<_>>())
        };
        let starts = bounds("lowerBoundsMap", "lowerBoundsGroups", lower, true)?;
        let ends = bounds("upperBoundsMap", "upperBoundsGroups", upper, false)?;
        let steps = mixed(&op.ints("steps")?, Vec::new());
        let spans = starts
            .into_iter()
            .zip(ends)
            .zip(steps)
            .map(|((start, end), step)| self.index_span(start, end, step))
            .collect();
        let kinds: Vec<_> = op.ints("reductions")?.into_iter().map(kind_name).collect();
        let start = |(kind, &id): (&&str, _)| {
            let identity = self
                .ty(id)
                .machine()
                .filter(|_| self.ty(id).lanes().is_none())
                .and_then(|ty| identity(kind, ty));
            identity
                .map(Val::from)
                .ok_or_else(|| op.unsupported_with(format!("this `{kind}` reduction")))
        };
        let initial = kinds.iter().zip(&op.results).map(start).collect::<Result<Vec<_>>>()?;
        self.reduction(op, spans, &initial, |this, at, total, term| {
            this.combine(kinds[at], &total, &term)
        })
    }
}

/// The value that a reduction starts from.
fn identity(kind: &str, ty: Type) -> Option<Scalar> {
    let sign = 1 << (ty.bits() - 1);
    Some(match kind {
        "addf" | "addi" | "ori" | "xori" | "maxui" => Scalar::zero(ty),
        "mulf" => Scalar::float(ty, 1.0),
        "maximumf" => Scalar::float(ty, f64::NEG_INFINITY),
        "minimumf" => Scalar::float(ty, f64::INFINITY),
        "maxnumf" | "minnumf" => Scalar::float(ty, f64::NAN),
        "muli" => Scalar::int(ty, 1),
        "andi" | "minui" => Scalar::int(ty, -1),
        "maxsi" => Scalar::int(ty, sign),
        "minsi" => Scalar::int(ty, sign - 1),
        _ => return None,
    })
}
