//! Runs a program in order, and says of each result how far a right schedule can be from it.
//!
//! It shares only [`Op::eval`](crate::ir::Op::eval) with the devices. Where reordered floats could
//! decide a branch, a subscript or a check otherwise, whatever hangs on that counts as unknown.

mod bounded;
mod memory;
#[cfg(test)]
mod tests;

use std::cell::Cell;

pub use bounded::Bounded;
pub use memory::Elements;

use crate::Error;
use crate::ir::*;

/// The most elements of an array that a run makes. Each that is stored takes 40 bytes more.
pub const MAX_ELEMENTS: usize = 1 << 28;

/// Why a run did not reach its end.
#[derive(Debug)]
pub enum Stop {
    /// Every right schedule reports a fault.
    Fault(Error),
    /// A check failed that reordered floats could pass.
    Doubtful,
    /// It passed its number of steps, or [`MAX_ELEMENTS`].
    TooLarge,
    /// The program broke a rule of the IR, as by an access out of bounds that nothing checks.
    Invalid,
}

/// What a run leaves.
#[derive(Debug)]
pub struct Outputs {
    /// Each writable parameter and then each result.
    pub arrays: Vec<(ArrayId, Elements)>,
    /// Whether reordered floats could fail a check that passed.
    pub may_fault: bool,
}

impl Outputs {
    /// The first element of `found`, which is laid out as `arrays` is, that no right schedule gives.
    pub fn first_difference(&self, found: &[Elements], program: &Program) -> Option<String> {
        self.arrays.iter().zip(found).find_map(|((id, expected), found)| {
            let name = match program.signature.results.iter().position(|result| result == id) {
                Some(position) => format!("result {position}"),
                None => format!("`{}`", program[*id].name),
            };
            if expected.len() != found.len() {
                return Some(format!("{name} has the shape {:?}", found.shape));
            }
            let wrong =
                |&at: &usize| expected.get(at).is_some_and(|it| !it.admits(found.value(at)));
            let position = (0..expected.len()).find(wrong)?;
            let (mut rest, mut index) = (position, expected.shape.clone());
            for digit in index.iter_mut().rev() {
                (rest, *digit) = (rest / *digit, rest % *digit);
            }
            let place = if index.is_empty() { String::new() } else { format!(" at {index:?}") };
            let (wanted, found) = (expected.get(position)?, found.value(position));
            let leeway = match wanted.radius() {
                0.0 => String::new(),
                radius => format!(", give or take {radius:.1e}"),
            };
            Some(format!("{name}{place} is {found}, but {} in order{leeway}", wanted.value))
        })
    }
}

/// Runs `program` for at most so many `steps`, on one of `arguments` for each parameter. They must
/// fit its signature.
pub fn run(program: &Program, arguments: &[Elements], steps: u64) -> Result<Outputs, Stop> {
    let empty = |array: &Array| Elements::new(array.ty, Vec::new(), Vec::new());
    let mut run = Run {
        program,
        vars: vec![Scalar::FALSE.into(); program.var_count as usize],
        arrays: program.arrays.iter().map(empty).collect(),
        depths: vec![0; program.arrays.len()],
        doubtful_branches: 0,
        may_fault: false,
        steps,
    };
    let signature = &program.signature;
    let mut outputs = Vec::new();
    for (param, argument) in signature.params.iter().zip(arguments) {
        match &param.kind {
            ParamKind::Scalar(var) => run.vars[var.id as usize] = argument.value(0).into(),
            ParamKind::Array { array, shape, writable } => {
                for (extent, &actual) in shape.iter().zip(&argument.shape) {
                    let is_size = |var: &Var| signature.sizes.iter().any(|size| size.var == *var);
                    if let Some(var) = extent.as_var().filter(is_size) {
                        run.vars[var.id as usize] = Scalar::int(var.ty, actual as i128).into();
                    }
                }
                run.arrays[array.0 as usize] = argument.clone();
                outputs.extend(writable.then_some(*array));
            }
        }
    }
    for (id, array) in program.arrays.iter().enumerate() {
        let bytes = match &array.origin {
            Origin::Table(bytes) => bytes.to_vec(),
            Origin::Result => vec![0; run.shape(array)?.1 * array.ty.bytes()],
            _ => continue,
        };
        run.arrays[id] = Elements::new(array.ty, run.shape(array)?.0, bytes);
    }
    run.block(&program.body)?;
    let outputs = outputs.into_iter().chain(signature.results.iter().copied());
    let arrays = outputs.map(|id| (id, run.arrays[id.0 as usize].clone())).collect();
    Ok(Outputs { arrays, may_fault: run.may_fault })
}

struct Run<'a> {
    program: &'a Program,
    vars: Vec<Bounded>,
    arrays: Vec<Elements>,
    /// The `doubtful_branches` at which each array was made.
    depths: Vec<usize>,
    /// The branches around this point that may be taken or not.
    doubtful_branches: usize,
    may_fault: bool,
    steps: u64,
}

impl Run<'_> {
    #[inline]
    fn value(&self, value: Value) -> Bounded {
        match value {
            Value::Const(scalar) => scalar.into(),
            Value::Var(var) => self.vars[var.id as usize],
        }
    }

    /// The value of an index, and whether it is certain.
    #[inline]
    fn index(&self, index: &Index) -> (i128, bool) {
        let is_known = Cell::new(true);
        let value = index.eval(&|var| {
            let held = &self.vars[var.id as usize];
            is_known.set(is_known.get() && held.is_known());
            held.value.as_int()
        });
        (value, is_known.get())
    }

    /// The extents of an array, and their product.
    fn shape(&self, array: &Array) -> Result<(Vec<usize>, usize), Stop> {
        let extent = |extent| match self.index(extent) {
            (value, true) => usize::try_from(value.max(0)).map_err(|_| Stop::TooLarge),
            (_, false) => Err(Stop::Doubtful),
        };
        let shape: Vec<_> = array.shape.iter().map(extent).collect::<Result<_, _>>()?;
        let length = shape.iter().fold(1usize, |length, &extent| length.saturating_mul(extent));
        if length > MAX_ELEMENTS { Err(Stop::TooLarge) } else { Ok((shape, length)) }
    }

    /// Where an element lies, unless that is in doubt. Passes may fold subscripts into the last.
    #[inline]
    fn position(&self, access: &Access) -> Result<Option<usize>, Stop> {
        let elements = &self.arrays[access.array.0 as usize];
        let (mut position, mut is_inside, mut is_flat) = (0i128, true, true);
        for (index, &extent) in access.index.iter().zip(&elements.shape) {
            let (value, true) = self.index(index) else { return Ok(None) };
            is_flat = position == 0;
            is_inside &= (0..extent as i128).contains(&value);
            position = position.saturating_mul(extent as i128).saturating_add(value);
        }
        let is_valid = (is_inside || is_flat) && (0..elements.len() as i128).contains(&position);
        if is_valid { Ok(Some(position as usize)) } else { Err(Stop::Invalid) }
    }

    #[inline]
    fn load(&self, from: &Access) -> Result<Bounded, Stop> {
        let elements = &self.arrays[from.array.0 as usize];
        match self.position(from)? {
            Some(position) => elements.get(position).ok_or(Stop::Invalid),
            None => Ok(Bounded::unknown(Scalar::zero(elements.ty))),
        }
    }

    #[inline]
    fn store(&mut self, to: &Access, mut new: Bounded) -> Result<(), Stop> {
        let (position, id) = (self.position(to)?, to.array.0 as usize);
        let Some(position) = position else {
            self.arrays[id].blur();
            return Ok(());
        };
        if self.depths[id] < self.doubtful_branches
            && let Some(old) = self.arrays[id].get(position)
        {
            new = new.or(old);
        }
        self.arrays[id].set(position, new);
        Ok(())
    }

    fn block(&mut self, block: &[Stmt]) -> Result<(), Stop> {
        self.steps = self.steps.checked_sub(block.len() as u64 + 1).ok_or(Stop::TooLarge)?;
        block.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    fn define(&mut self, var: Var, value: Scalar, is_known: bool) {
        self.vars[var.id as usize] = if is_known { value.into() } else { Bounded::unknown(value) };
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), Stop> {
        let floats = self.program[stmt.at].floats;
        match &stmt.kind {
            StmtKind::Let { var, value: Rvalue::Op(op, operands) } => {
                let operands = [0, 1, 2].map(|at| self.value(operands[at.min(operands.len() - 1)]));
                self.vars[var.id as usize] = Bounded::apply(*op, &operands, var.ty, floats);
            }
            StmtKind::Let { var, value: Rvalue::Index(index) } => {
                let (value, is_known) = self.index(index);
                let wrapped = Scalar::int(var.ty, value);
                // One that does not fit is harmless while nothing uses it.
                self.define(*var, wrapped, is_known && wrapped.as_int() == value);
                self.may_fault |= is_known && wrapped.as_int() != value;
            }
            StmtKind::Let { var, value: Rvalue::NonNegative(index) } => {
                let (value, is_known) = self.index(index);
                self.define(*var, Scalar::bool(value >= 0), is_known);
            }
            StmtKind::Let { var, value: Rvalue::IsZero(index) } => {
                let (value, is_known) = self.index(index);
                self.define(*var, Scalar::bool(value == 0), is_known);
            }
            StmtKind::Load { var, from, mask } => match self.value(*mask) {
                mask if mask.is_known() && mask.value.as_bool() => {
                    self.vars[var.id as usize] = self.load(from)?
                }
                mask => self.define(*var, Scalar::zero(var.ty), mask.is_known()),
            },
            StmtKind::Store { to, value } => self.store(to, self.value(*value))?,
            StmtKind::Atomic { op: AtomicOp::Write, to, value, .. } => {
                self.store(to, self.value(*value))?
            }
            StmtKind::Atomic { old, op, to, value } => {
                let (held, value) = (self.load(to)?, self.value(*value));
                self.vars[old.id as usize] = held;
                let new = match *op {
                    AtomicOp::Apply(op) => {
                        Bounded::apply(op, &[held, value, value], old.ty, floats)
                    }
                    AtomicOp::Read => held,
                    AtomicOp::SetIfZero if held.value.bits != 0 => held,
                    AtomicOp::CompareExchange(expected)
                        if held.value != self.value(expected).value =>
                    {
                        held
                    }
                    _ => value,
                };
                self.store(to, new)?;
            }
            StmtKind::Fold(fold) => {
                let old = fold.state.iter().map(|&scalar| self.load(&Access::scalar(scalar)));
                let old = old.collect::<Result<Vec<_>, _>>()?;
                let with: Vec<_> = fold.with.iter().map(|&value| self.value(value)).collect();
                let new =
                    fold.monoid.step(&old, &with, Some(self.value(fold.when)), &mut { floats });
                fold.state
                    .iter()
                    .zip(new)
                    .try_for_each(|(&to, new)| self.store(&Access::scalar(to), new))?;
            }
            StmtKind::Alloc(array) => {
                let (shape, length) = self.shape(&self.program[*array])?;
                self.steps = self.steps.checked_sub(length as u64 / 16).ok_or(Stop::TooLarge)?;
                self.arrays[array.0 as usize].reset(shape, length);
                self.depths[array.0 as usize] = self.doubtful_branches;
            }
            StmtKind::For(Loop { var, count, body, .. }) => self.repeat(*var, count, None, body)?,
            StmtKind::Repeat(Repeat { var, limit, stop, body }) => {
                self.repeat(*var, limit, Some(&Access::scalar(*stop)), body)?
            }
            StmtKind::If { condition, then, otherwise } => match self.value(*condition) {
                test if test.is_known() => {
                    self.block(if test.value.as_bool() { then } else { otherwise })?
                }
                _ => [then, otherwise].into_iter().try_for_each(|branch| self.perhaps(branch))?,
            },
            StmtKind::Check(check) => match self.value(check.holds) {
                holds if !holds.is_known() => self.may_fault = true,
                holds if holds.value.as_bool() => {}
                _ => {
                    let values = check.values.iter().map(|value| self.index(value).0 as u64);
                    let error = Error::new(check.fault.kind, check.fault.message(values));
                    return Err(Stop::Fault(error.at(&self.program[stmt.at])));
                }
            },
            StmtKind::Print { .. } => {}
            StmtKind::Clock(var) => self.define(*var, Scalar::zero(var.ty), false),
            _ => return Err(Stop::Invalid),
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        var: Var,
        count: &Index,
        stop: Option<&Access>,
        body: &[Stmt],
    ) -> Result<(), Stop> {
        let (count, true) = self.index(count) else {
            self.give_up_on(body);
            return Ok(());
        };
        for counter in 0..count {
            match stop.map(|stop| self.load(stop)).transpose()? {
                Some(stop) if !stop.is_known() => {
                    self.give_up_on(body);
                    break;
                }
                Some(stop) if stop.value.as_bool() => break,
                _ => self.define(var, Scalar::int(var.ty, counter), true),
            }
            self.block(body)?;
        }
        Ok(())
    }

    /// Runs a block that a right schedule may run or not.
    fn perhaps(&mut self, block: &[Stmt]) -> Result<(), Stop> {
        self.doubtful_branches += 1;
        let outcome = self.block(block);
        self.doubtful_branches -= 1;
        match outcome {
            Err(Stop::TooLarge) => return outcome,
            Err(_) => self.give_up_on(block),
            Ok(()) => {}
        }
        Ok(())
    }

    fn give_up_on(&mut self, block: &[Stmt]) {
        self.may_fault = true;
        walk(block, &mut |stmt| {
            stmt.parts(|part| {
                if let Part::Writes(array) = part {
                    self.arrays[array.0 as usize].blur();
                }
            })
        });
    }
}
