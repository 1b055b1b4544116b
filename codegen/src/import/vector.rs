//! Vectors of fixed size, each lane of which becomes a scalar.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::importer::Importer;
use super::tree::{Id, Operation, Ty, input};
use super::value::Val;
use super::view::mixed;

/// The subscripts of each lane, row-major.
pub fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    let extend = |prefixes: Vec<Vec<usize>>, &extent: &usize| {
        prefixes
            .iter()
            .flat_map(|prefix| (0..extent).map(move |at| [&prefix[..], &[at]].concat()))
            .collect()
    };
    shape.iter().fold(vec![Vec::new()], extend)
}

impl<'m> Importer<'m> {
    /// The shape of a vector; a scalar has none.
    pub fn shape(&self, id: Id) -> &'m [usize] {
        if let Ty::Vector(shape, _) = self.ty(id) { shape } else { &[] }
    }

    /// `lanes` as a value of the type of the first result.
    pub fn packed(&self, op: &Operation, mut lanes: Vec<Val>) -> Val {
        if self.ty(op.results[0]).lanes().is_some() { Val::Vector(lanes) } else { lanes.remove(0) }
    }

    pub fn lanewise(&mut self, op: &Operation, args: &[Val]) -> Result<Vec<Val>> {
        let Some(count) = self.result_type(op)?.lanes() else { return self.arithmetic(op, args) };
        let mut results = vec![Vec::new(); op.results.len()];
        for lane in 0..count {
            let args: Vec<_> =
                args.iter().map(|arg| arg.lanes()[lane % arg.lanes().len()].clone()).collect();
            results
                .iter_mut()
                .zip(self.arithmetic(op, &args)?)
                .for_each(|(lanes, value)| lanes.push(value));
        }
        Ok(results.into_iter().map(Val::Vector).collect())
    }

    pub fn vector(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        let value = match (op.mnemonic(), args) {
            ("print", _) => return self.vector_print(op, args).map(|()| Vec::new()),
            ("load", [from, subscripts @ ..]) => {
                let subscripts = self.subscripts(subscripts)?;
                self.load_lanes(op, from, &subscripts)?
            }
            ("store", [value, to, subscripts @ ..]) => {
                let subscripts = self.subscripts(subscripts)?;
                return self.store_lanes(op, to, &subscripts, value).map(|()| Vec::new());
            }
            ("transfer_read", _) => {
                let [[from], subscripts, [padding], mask] = op.segments(args)? else {
                    return Err(op.unsupported());
                };
                let lanes = self.transferred(op, op.results[0], from, subscripts, mask)?;
                self.load_where(from, lanes, std::slice::from_ref(padding))?
            }
            ("transfer_write", _) => {
                let [[value], [to], subscripts, mask] = op.segments(args)? else {
                    return Err(op.unsupported());
                };
                let lanes = self.transferred(op, op.operands[0], to, subscripts, mask)?;
                return self.store_where(to, lanes, value).map(|()| Vec::new());
            }
            ("transpose", [value]) => {
                let (shape, order) = (self.shape(op.operands[0]), op.ints("permutation")?);
                let source = |at: &Vec<usize>| {
                    let own = |axis: usize| {
                        order.iter().position(|&it| it == Some(axis as i128)).map_or(0, |it| at[it])
                    };
                    shape
                        .iter()
                        .enumerate()
                        .fold(0, |lane, (axis, extent)| lane * extent + own(axis))
                };
                let lanes = positions(self.shape(op.results[0]));
                Val::Vector(lanes.iter().map(|at| value.lanes()[source(at)].clone()).collect())
            }
            ("broadcast", [value]) => {
                let (from, to) = (self.shape(op.operands[0]), self.shape(op.results[0]));
                let source = |at: &Vec<usize>| {
                    at[to.len() - from.len()..]
                        .iter()
                        .zip(from)
                        .fold(0, |lane, (at, extent)| lane * extent + at % extent)
                };
                Val::Vector(
                    positions(to).iter().map(|at| value.lanes()[source(at)].clone()).collect(),
                )
            }
            ("shape_cast", [value]) => value.clone(),
            ("from_elements", _) => Val::Vector(args.to_vec()),
            ("extract", [from, given @ ..]) => {
                let part = self.part(op, op.operands[0], given)?;
                self.packed(op, from.lanes()[part].to_vec())
            }
            ("insert", [value, into, given @ ..]) => {
                let mut lanes = into.lanes().to_vec();
                lanes[self.part(op, op.operands[1], given)?].clone_from_slice(value.lanes());
                Val::Vector(lanes)
            }
            ("reduction" | "multi_reduction", [lanes, start @ ..]) => {
                self.fold_lanes(op, lanes, start.first())?
            }
            _ => return self.masked(op, args),
        };
        Ok(vec![value])
    }

    /// Applies a kind of reduction of `vector` or `gpu`, some of which serve every type.
    pub fn combine_as(&mut self, kind: &str, a: &Val, b: &Val) -> Result<Val> {
        let is_float = matches!(a, Val::Machine(value) if value.ty().is_float());
        match kind {
            "add" | "mul" if is_float => self.combine(&format!("{kind}f"), a, b),
            _ => self.combine(kind, a, b),
        }
    }

    /// The lanes at the position of an `extract` or an `insert`.
    fn part(
        &mut self,
        op: &Operation,
        vector: Id,
        given: &[Val],
    ) -> Result<std::ops::Range<usize>> {
        let (shape, position) =
            (self.shape(vector), mixed(&op.ints("static_position")?, self.exacts(given)?));
        let step = |start: usize, (at, &extent): (&Index, &usize)| {
            let at = usize::try_from(at.as_constant()?).ok().filter(|&at| at < extent)?;
            Some(start * extent + at)
        };
        let start = position
            .iter()
            .zip(shape)
            .try_fold(0, step)
            .ok_or_else(|| op.unsupported_with("a position that is not a constant in range"))?;
        let length: usize = shape[position.len()..].iter().product();
        Ok(start * length..(start + 1) * length)
    }

    /// For each lane of a transfer, whether it lies inside the memref and its mask, and its subscripts.
    fn transferred(
        &mut self,
        op: &Operation,
        vector: Id,
        memref: &Val,
        start: &[Val],
        mask: &[Val],
    ) -> Result<Vec<(Value, Vec<Index>)>> {
        let (start, sizes, map) =
            (self.subscripts(start)?, self.sizes(memref)?, op.map("permutation_map")?);
        let axes: Vec<_> = map
            .iter()
            .map(|result| (0..start.len()).find(|&axis| result.as_var() == Some(input(axis))))
            .collect();
        let (shape, mask) = (self.shape(vector), self.mask.take().or(mask.first().cloned()));
        // A mask has the axes that are not broadcast, in the order of the memref's.
        let mut order = Vec::from_iter((0..axes.len()).filter(|&it| axes[it].is_some()));
        order.sort_by_key(|&it| axes[it]);
        let lane = |position: Vec<usize>| {
            let own = order.iter().fold(0, |lane, &it| lane * shape[it] + position[it]);
            let (mut inside, mut at) = (self.is_on(mask.as_ref(), own)?, start.clone());
            for (axis, step) in
                axes.iter().zip(position).filter_map(|(axis, step)| axis.zip(Some(step)))
            {
                at[axis] = &at[axis] + step as i128;
                let fits = self.non_negative(&sizes[axis] - 1 - &at[axis]);
                inside = self.logic(Op::And, &[inside, fits]);
            }
            Ok((inside, at))
        };
        positions(shape).into_iter().map(lane).collect()
    }

    /// Loads the first result of `op`: a scalar, or a vector along the last axes.
    pub fn load_lanes(&mut self, op: &Operation, from: &Val, start: &[Index]) -> Result<Val> {
        let lanes = lane_subscripts(self.shape(op.results[0]), start)
            .map(|at| self.load(from, &at).map(Val::from));
        let lanes = lanes.collect::<Result<_>>()?;
        Ok(self.packed(op, lanes))
    }

    /// Stores the first operand of `op`, as [`Importer::load_lanes`] loads.
    pub fn store_lanes(
        &mut self,
        op: &Operation,
        to: &Val,
        start: &[Index],
        value: &Val,
    ) -> Result<()> {
        let mut lanes = lane_subscripts(self.shape(op.operands[0]), start).zip(value.lanes());
        lanes.try_for_each(|(at, lane)| {
            self.machine(lane).and_then(|lane| self.store(to, &at, lane))
        })
    }
}

pub fn lane_subscripts(shape: &[usize], start: &[Index]) -> impl Iterator<Item = Vec<Index>> {
    positions(shape).into_iter().map(|position| {
        let mut at = start.to_vec();
        at.iter_mut()
            .rev()
            .zip(position.iter().rev())
            .for_each(|(at, &step)| *at = &*at + step as i128);
        at
    })
}
