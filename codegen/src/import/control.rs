//! Loops, branches and calls: `scf`, `func`, `cf.assert`, and `async` run in order.

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};

use super::carried::Carried;
use super::importer::{Function, Importer};
use super::refusal;
use super::tree::{Operation, Region};
use super::value::Val;
use super::view::mixed;
use crate::analysis::interval::Interval;

/// The values of one counter: from `start`, by `step`, while below `end`.
pub struct Span {
    pub start: Index,
    pub end: Index,
    pub step: Index,
    pub bits: u32,
    /// What every value lies within.
    pub range: Interval,
}

impl<'m> Importer<'m> {
    pub fn control(&mut self, op: &'m Operation, args: &[Val]) -> Result<Vec<Val>> {
        match (&*op.name, args) {
            ("scf.for", [start, end, step, initial @ ..]) => {
                let span = self.span([start, end, step], op.attribute("unsignedCmp").is_none())?;
                self.for_loop(op, span, initial)
            }
            ("scf.parallel", _) => {
                let [starts, ends, steps, initial] = op.segments(args)?;
                let spans = (0..starts.len())
                    .map(|axis| self.span([&starts[axis], &ends[axis], &steps[axis]], true));
                let spans = spans.collect::<Result<_>>()?;
                let reducers =
                    op.regions[0].operations.last().map_or(&[][..], |last| &last.regions);
                self.reduction(op, spans, initial, |this, at, total, term| {
                    Ok(this.region(&reducers[at], vec![total, term])?.remove(0))
                })
            }
            ("scf.forall", _) => {
                let [starts, ends, steps, _] = op.segments(args)?;
                let mut list =
                    |name, given| Result::<_>::Ok(mixed(&op.ints(name)?, self.exacts(given)?));
                let (starts, ends, steps) = (
                    list("staticLowerBound", starts)?,
                    list("staticUpperBound", ends)?,
                    list("staticStep", steps)?,
                );
                let spans = starts
                    .into_iter()
                    .zip(ends)
                    .zip(steps)
                    .map(|((start, end), step)| self.index_span(start, end, step));
                self.reduction(op, spans.collect(), &[], |_, _, total, _| Ok(total))
            }
            ("scf.forall.in_parallel", _) if op.children().next().is_none() => Ok(Vec::new()),
            ("scf.while", _) => self.while_loop(op, args),
            ("scf.if", [condition]) => {
                let condition = self.machine(condition)?;
                self.branch(op, &[(condition, &op.regions[0])], &op.regions[1])
            }
            ("scf.index_switch", [value]) => {
                let (value, cases) = (self.exact(value)?, op.ints("cases")?);
                let conditions = cases
                    .into_iter()
                    .map(|case| self.is_zero(&value - case.unwrap_or(i64::MIN.into())));
                let cases: Vec<_> = conditions.zip(&op.regions[1..]).collect();
                self.branch(op, &cases, &op.regions[0])
            }
            ("scf.execute_region", []) => self.region(&op.regions[0], Vec::new()),
            ("async.execute", _) => {
                let yielded =
                    self.region(&op.regions[0], op.segments::<_, 2>(args)?[1].to_vec())?;
                Ok([vec![Val::Token], yielded].concat())
            }
            ("async.await", _) => Ok(args.to_vec()),
            ("func.call", _) => self.call(op, args),
            ("cf.assert", [holds]) => {
                let holds = self.machine(holds)?;
                self.check(
                    holds,
                    ErrorKind::Assertion,
                    op.text("msg").unwrap_or_default(),
                    Vec::new(),
                );
                Ok(Vec::new())
            }
            _ => Err(op.unsupported()),
        }
    }

    fn call(&mut self, op: &Operation, args: &[Val]) -> Result<Vec<Val>> {
        let (callee, scope) = self.lookup(op.symbol("callee")?)?;
        let name = callee.text("sym_name").unwrap_or_default();
        if callee.children().next().is_none() {
            return self.external(op, name, args);
        }
        self.inside(Function { name, op: callee, scope }, |this| {
            this.region(&callee.regions[0], args.to_vec())
        })
    }

    /// Runs `import` as part of `function`.
    pub fn inside<T>(
        &mut self,
        function: Function<'m>,
        import: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.calls.iter().any(|caller| caller.op.key() == function.op.key()) {
            return Err(refusal(format!(
                "`@{}` is recursive, and calls must be inlined",
                function.name
            )));
        }
        self.calls.push(function);
        let outcome = import(self);
        self.calls.pop();
        outcome
    }

    fn span(&mut self, [start, end, step]: [&Val; 3], signed: bool) -> Result<Span> {
        let bits = start.bits();
        if bits == 1 {
            return Err(refusal("a loop counter of type `i1` is not supported"));
        }
        let ((start, from), (end, to)) =
            (self.exact_with_range(start, signed)?, self.exact_with_range(end, signed)?);
        let range = Interval { min: from.min, max: to.max.saturating_sub(1).max(from.min) };
        Ok(Span { start, end, step: self.exact_with_range(step, signed)?.0, bits, range })
    }

    pub fn index_span(&self, start: Index, end: Index, step: Index) -> Span {
        let min = self.range(&start).min.max(i64::MIN.into());
        let max = self.range(&end).max.min(i64::MAX.into()).saturating_sub(1).max(min);
        Span { start, end, step, bits: 64, range: Interval { min, max } }
    }

    /// Appends a nest over `spans`, whose body gives the next carried values from the counters and
    /// the present ones.
    fn loops(
        &mut self,
        op: &Operation,
        spans: Vec<Span>,
        initial: &[Val],
        body: impl Fn(&mut Self, Vec<Val>, Vec<Val>) -> Result<Vec<Val>>,
    ) -> Result<Vec<Val>> {
        let mut loops = Vec::new();
        for (position, Span { start, end, step, .. }) in spans.iter().enumerate() {
            self.require(
                step - 1,
                ErrorKind::Arithmetic,
                "the step of a loop is not positive",
                Vec::new(),
            );
            loops.push((self.counter_name(op, position), (end - start).ceil_div(step)));
        }
        let mut carried = self.carry(&op.results, &self.result_name(op))?;
        self.iterate(&mut carried, initial, |this, carried| {
            this.nest(loops.clone(), |this, trips| {
                let counter = |(span, trip): (&Span, _)| {
                    this.int_within(&span.start + &span.step * trip, span.bits, span.range)
                };
                let counters = spans.iter().zip(trips).map(counter).collect::<Result<_>>()?;
                let present = this.get(carried);
                body(this, counters, present).and_then(|next| this.put(carried, &next))
            })
        })?;
        Ok(self.get(&carried))
    }

    pub fn for_loop(&mut self, op: &'m Operation, span: Span, initial: &[Val]) -> Result<Vec<Val>> {
        self.loops(op, vec![span], initial, |this, counter, present| {
            this.region(&op.regions[0], [counter, present].concat())
        })
    }

    /// A parallel nest, in order. `combine` joins the total at a position with what the body yields there.
    pub fn reduction(
        &mut self,
        op: &'m Operation,
        spans: Vec<Span>,
        initial: &[Val],
        combine: impl Fn(&mut Self, usize, Val, Val) -> Result<Val>,
    ) -> Result<Vec<Val>> {
        self.loops(op, spans, initial, |this, counters, totals| {
            let terms = this.region(&op.regions[0], counters)?;
            totals
                .into_iter()
                .zip(terms)
                .enumerate()
                .map(|(at, (total, term))| combine(this, at, total, term))
                .collect()
        })
    }

    fn while_loop(&mut self, op: &'m Operation, initial: &[Val]) -> Result<Vec<Val>> {
        let name = self.result_name(op);
        let stop = self.variable("done", Value::FALSE);
        let (mut results, mut carried) =
            (self.carry(&op.results, &name)?, self.carry(&op.operands, &name)?);
        let trip = |this: &mut Self, carried: &mut Carried, results: &mut Carried| {
            let present = this.get(carried);
            let mut forwarded = this.region(&op.regions[0], present)?;
            let goes_on = this.machine(&forwarded.remove(0))?;
            let otherwise = this.nested(|this| {
                this.out().store(stop.clone(), Value::TRUE);
                this.put(results, &forwarded)
            })?;
            let then = this.nested(|this| {
                this.region(&op.regions[1], forwarded).and_then(|next| this.put(carried, &next))
            })?;
            this.out().push(StmtKind::If { condition: goes_on, then, otherwise });
            Ok(())
        };
        self.enclose(&mut results, |this, results| {
            this.iterate(&mut carried, initial, |this, carried| {
                let (var, limit) = (this.counter(&MAX_COUNT.into()), MAX_COUNT.into());
                let body = this.nested(|this| trip(this, carried, results))?;
                this.out().push(StmtKind::Repeat(Repeat { var, limit, stop: stop.array, body }));
                Ok(())
            })
        })?;
        Ok(self.get(&results))
    }

    /// Runs the one of `cases` whose condition holds, or else `otherwise`.
    pub fn branch(
        &mut self,
        op: &Operation,
        cases: &[(Value, &'m Region)],
        otherwise: &'m Region,
    ) -> Result<Vec<Val>> {
        match cases {
            [(Value::TRUE, only)] => return self.region(only, Vec::new()),
            [(Value::FALSE, _)] | [] => return self.region(otherwise, Vec::new()),
            _ => {}
        }
        let mut carried = self.carry(&op.results, &self.result_name(op))?;
        self.enclose(&mut carried, |this, carried| {
            let mut arm = |this: &mut Self, region| {
                this.nested(|this| {
                    this.region(region, Vec::new()).and_then(|values| this.put(carried, &values))
                })
            };
            if let [(condition, then)] = *cases {
                let (then, otherwise) = (arm(this, then)?, arm(this, otherwise)?);
                this.out().push(StmtKind::If { condition, then, otherwise });
                return Ok(());
            }
            let any = cases
                .iter()
                .fold(Value::FALSE, |any, (condition, _)| this.logic(Op::Or, &[any, *condition]));
            let none = this.logic(Op::Not, &[any]);
            cases.iter().chain([&(none, otherwise)]).try_for_each(|&(condition, region)| {
                arm(this, region).map(|block| this.out().guard(condition, block))
            })
        })?;
        Ok(self.get(&carried))
    }
}
