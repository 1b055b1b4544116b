//! The operations of `vector` that take a mask. A lane that is off touches no memory.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::importer::Importer;
use super::tree::Operation;
use super::value::Val;
use super::vector::{lane_subscripts, positions};

/// For each lane, whether it is on, and its subscripts.
type Lanes = Vec<(Value, Vec<Index>)>;

impl<'m> Importer<'m> {
    pub fn masked(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let value = match (op.mnemonic(), args) {
            ("create_mask", _) => self.exacts(args).map(|it| self.prefix(op, &it))?,
            ("constant_mask", _) => {
                let sizes = op.ints("mask_dim_sizes")?.into_iter().flatten().map(Index::from);
                self.prefix(op, &sizes.collect::<Vec<_>>())
            }
            ("step", _) => {
                let lanes = 0..self.shape(op.results[0])[0] as i128;
                Val::Vector(lanes.map(|it| self.int(it.into(), 64)).collect::<Result<_>>()?)
            }
            ("mask", [mask, passed @ ..]) => return self.under_mask(op, mask, passed.first()),
            ("maskedload" | "expandload", [from, start @ .., mask, passed]) => {
                let lanes = self.in_a_row(op, start, mask)?;
                self.load_where(from, lanes, passed.lanes())?
            }
            ("maskedstore" | "compressstore", [to, start @ .., mask, value]) => {
                let lanes = self.in_a_row(op, start, mask)?;
                return self.store_where(to, lanes, value).map(|()| Vec::new());
            }
            ("gather", [from, start @ .., offsets, mask, passed]) => {
                let lanes = self.scattered(start, offsets, mask)?;
                self.load_where(from, lanes, passed.lanes())?
            }
            ("scatter", [to, start @ .., offsets, mask, value]) => {
                let lanes = self.scattered(start, offsets, mask)?;
                return self.store_where(to, lanes, value).map(|()| Vec::new());
            }
            _ => return Err(op.unsupported()),
        };
        Ok(vec![value])
    }

    pub fn is_on(&mut self, mask: Option<&Val>, lane: usize) -> Result<Value> {
        mask.map_or(Ok(Value::TRUE), |mask| self.machine(&mask.lanes()[lane]))
    }

    /// The mask whose lanes are on below `sizes`.
    fn prefix(&mut self, op: &Operation, sizes: &[Index]) -> Val {
        let lanes = positions(self.shape(op.results[0]));
        let lane = |position: Vec<usize>| {
            let steps = position.into_iter().chain([0]);
            let is_below = |all, (size, step): (&Index, usize)| {
                let fits = self.non_negative(size - 1 - step as i128);
                self.logic(Op::And, &[all, fits])
            };
            sizes.iter().zip(steps).fold(Value::TRUE, is_below).into()
        };
        Val::Vector(lanes.into_iter().map(lane).collect())
    }

    fn under_mask(
        &mut self,
        op: &'m Operation,
        mask: &Val,
        passed: Option<&Val>,
    ) -> Result<Vec<Val>> {
        let region = &op.regions[0];
        self.mask = (region.operations.len() > 1).then(|| mask.clone());
        let mut results = self.region(region, Vec::new())?;
        if self.mask.take().is_some() {
            return Err(region.operations[0].unsupported_with("a mask"));
        }
        if let (Some(passed), [result]) = (passed, &mut results[..]) {
            let lanes = result.lanes().iter().zip(passed.lanes()).enumerate();
            let lanes = lanes.map(|(at, (new, old))| {
                self.is_on(Some(mask), at).and_then(|on| self.either(on, new, old))
            });
            *result = Val::Vector(lanes.collect::<Result<_>>()?);
        }
        Ok(results)
    }

    fn either(&mut self, holds: Value, a: &Val, b: &Val) -> Result<Val> {
        if holds == Value::TRUE {
            return Ok(a.clone());
        }
        let (a, b) = (self.machine(a)?, self.machine(b)?);
        Ok(self.op(a.ty(), Op::Select, &[holds, a, b]).into())
    }

    /// The lanes from `start` on. Those that are off take no place in memory if `op` packs the others.
    fn in_a_row(&mut self, op: &Operation, start: &[Val], mask: &Val) -> Result<Lanes> {
        let (start, shape) =
            (self.subscripts(start)?, self.shape(op.operands[op.operands.len() - 1]));
        let (mut lanes, mut taken) = (Vec::new(), Value::from(Scalar::zero(Type::U16)));
        for (lane, mut at) in lane_subscripts(shape, &start).enumerate() {
            let on = self.is_on(Some(mask), lane)?;
            if let (Some(last), false) = (at.last_mut(), op.mnemonic().starts_with("masked")) {
                *last = &start[start.len() - 1] + Index::from(taken);
                let step = self.cast(on, Type::U16);
                taken = self.op(Type::U16, Op::Add, &[taken, step]);
            }
            lanes.push((on, at));
        }
        Ok(lanes)
    }

    fn scattered(&mut self, start: &[Val], offsets: &Val, mask: &Val) -> Result<Lanes> {
        let (start, offsets, outer) =
            (self.subscripts(start)?, self.exacts(offsets.lanes())?, self.mask.take());
        let lane = |(lane, offset): (usize, Index)| {
            let mut at = start.clone();
            at.last_mut().into_iter().for_each(|last| *last = &*last + &offset);
            let both = [self.is_on(Some(mask), lane)?, self.is_on(outer.as_ref(), lane)?];
            Ok((self.logic(Op::And, &both), at))
        };
        offsets.into_iter().enumerate().map(lane).collect()
    }

    /// `others` are the lanes that are off, or one for all.
    pub fn load_where(&mut self, from: &Val, lanes: Lanes, others: &[Val]) -> Result<Val> {
        let lane = |((on, at), other): ((Value, Vec<Index>), &Val)| {
            let lane = self.machine(other).map(|it| self.variable("lane", it))?;
            self.guarded(on, |this| {
                this.load(from, &at).map(|value| this.out().store(lane.clone(), value))
            })?;
            Ok(self.out().load(lane).into())
        };
        lanes
            .into_iter()
            .zip(others.iter().cycle())
            .map(lane)
            .collect::<Result<_>>()
            .map(Val::Vector)
    }

    pub fn store_where(&mut self, to: &Val, lanes: Lanes, value: &Val) -> Result<()> {
        lanes.into_iter().zip(value.lanes()).try_for_each(|((on, at), lane)| {
            self.guarded(on, |this| this.machine(lane).and_then(|lane| this.store(to, &at, lane)))
        })
    }

    /// Folds the lanes that are on, along all axes or those that `op` lists.
    pub fn fold_lanes(&mut self, op: &Operation, vector: &Val, start: Option<&Val>) -> Result<Val> {
        let (kind, shape, mask) =
            (op.keyword("kind").unwrap_or_default(), self.shape(op.operands[0]), self.mask.take());
        let folded = op.ints("reduction_dims").ok();
        let is_kept =
            |&axis: &usize| folded.as_ref().is_some_and(|it| !it.contains(&Some(axis as i128)));
        let mut totals =
            start.map_or(vec![None], |it| it.lanes().iter().cloned().map(Some).collect());
        for (lane, (position, term)) in positions(shape).into_iter().zip(vector.lanes()).enumerate()
        {
            let total = &mut totals
                [(0..shape.len()).filter(is_kept).fold(0, |at, it| at * shape[it] + position[it])];
            let on = self.is_on(mask.as_ref(), lane)?;
            let old = match total.take() {
                None if on == Value::TRUE => {
                    *total = Some(term.clone());
                    continue;
                }
                None => self.machine(term).map(|it| Value::from(identity(kind, it.ty())))?.into(),
                Some(old) => old,
            };
            let new = self.combine_as(kind, &old, term)?;
            *total = Some(self.either(on, &new, &old)?);
        }
        Ok(self.packed(op, totals.into_iter().flatten().collect()))
    }
}

/// What a reduction of no lanes gives.
fn identity(kind: &str, ty: Type) -> Scalar {
    match kind {
        "minimumf" => Scalar::float(ty, f64::INFINITY),
        "maximumf" => Scalar::float(ty, f64::NEG_INFINITY),
        "minnumf" | "maxnumf" => Scalar::float(ty, f64::NAN),
        "mul" if ty.is_float() => Scalar::float(ty, 1.0),
        "mul" => Scalar::int(ty, 1),
        "and" | "minui" => Scalar::int(ty, -1),
        "minsi" => Scalar::int(ty, ty.range().1),
        "maxsi" => Scalar::int(ty, ty.range().0),
        _ => Scalar::zero(ty),
    }
}
