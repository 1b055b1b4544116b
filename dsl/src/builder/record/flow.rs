//! Branches, loops, blocks that can be left early, and calls.
//!
//! Every jump is an exit from a block: `break` leaves one around a loop, `continue` one inside it,
//! and `return` one around the function. A block's value waits in temporaries of rank 0.

use super::lower::{Item, lower};
use super::{Function, Kind, Message, Num, Recorder, Steps, combined, refuse};
use crate::ir::{
    Access, Array, ArrayId, Block, FloatMode, Hints, Index, Loop, MAX_COUNT, MAX_NESTING, Mapping,
    Op, Repeat, SiteId, Space, Stmt, StmtKind, Type, Value,
};
use crate::{ErrorKind, Result};

/// The most calls that can be under way at once.
const MAX_CALL_DEPTH: usize = 64;
/// The most calls in a kernel, after inlining.
const MAX_CALLS: usize = 50_000;
/// The most blocks of any kind that can be open at once.
const MAX_FRAMES: usize = 8 * MAX_NESTING;

/// A construct that has been opened, with what has been recorded in it.
pub struct Frame {
    role: Role,
    pub items: Vec<Item>,
    pub scope: u32,
    /// The number of loops and branches around its statements.
    nesting: usize,
    at: SiteId,
    /// The number of the first variable that was made in it.
    first_var: u32,
}

enum Role {
    /// `slots` exist once the block has an exit.
    Block {
        slots: Option<Vec<(Kind, ArrayId)>>,
    },
    Then {
        condition: Value,
    },
    Otherwise {
        condition: Value,
        then: Vec<Item>,
    },
    Apart,
    /// `stop` exists once an exit crosses the loop.
    Loop {
        header: Loop,
        stop: Option<ArrayId>,
    },
}

impl Frame {
    pub fn root() -> Self {
        let role = Role::Block { slots: None };
        Self { role, items: Vec::new(), scope: 0, nesting: 0, at: SiteId(0), first_var: 0 }
    }

    /// Whether its statements can run where the program would not have reached them.
    fn is_pure(&self) -> bool {
        (self.items.iter())
            .all(|item| matches!(item, Item::Plain(Stmt { kind: StmtKind::Let { .. }, .. })))
    }
}

/// A block, named by its position among the open frames.
pub type Target = usize;

impl Recorder {
    fn enter(&mut self, role: Role) -> Result<()> {
        let outer = self.frames[self.frames.len() - 1].nesting;
        let nesting = outer + usize::from(!matches!(role, Role::Block { .. }));
        if nesting > MAX_NESTING || self.frames.len() > MAX_FRAMES {
            return refuse(format!(
                "loops and branches nest more than {MAX_NESTING} deep after inlining"
            ));
        }
        let (scope, at) = (self.open.len() as u32, self.site());
        self.open.push(true);
        let first_var = if let Role::Loop { header, .. } = &role {
            header.var.id
        } else {
            self.program.var_count
        };
        self.frames.push(Frame { role, items: Vec::new(), scope, nesting, at, first_var });
        Ok(())
    }

    fn leave(&mut self) -> Frame {
        let frame = self.frames.pop().expect("each end follows its beginning");
        self.open[frame.scope as usize] = false;
        frame
    }

    fn splice(&mut self, items: Vec<Item>) {
        let innermost = self.frames.len() - 1;
        self.frames[innermost].items.extend(items);
    }

    /// Makes a temporary of rank 0 just before the construct that is open at `frame`.
    fn slot_before(&mut self, frame: usize, name: &str, ty: Type) -> ArrayId {
        let slot = self.program.new_array(Array::temporary(name, ty, Vec::new(), Space::Unplaced));
        let alloc = StmtKind::Alloc(slot).at(self.frames[frame].at);
        self.frames[frame - 1].items.push(Item::Plain(alloc));
        slot
    }

    fn set(&mut self, slot: ArrayId, value: Value) {
        self.emit(StmtKind::Store { to: Access::scalar(slot), value });
    }

    pub fn begin_if(&mut self, condition: Value) -> Result<()> {
        self.enter(Role::Then { condition })
    }

    pub fn begin_else(&mut self) -> Result<()> {
        let Frame { role: Role::Then { condition }, items: then, .. } = self.leave() else {
            unreachable!("`else` follows `if`");
        };
        self.enter(Role::Otherwise { condition, then })
    }

    pub fn end_if(&mut self) {
        let Frame { role, items, at, .. } = self.leave();
        self.push(match role {
            Role::Then { condition } => Item::branch(condition, items, Vec::new(), at),
            Role::Otherwise { condition, then } => Item::branch(condition, then, items, at),
            _ => unreachable!("a branch ends as it began"),
        });
    }

    /// Starts the right side of `&&` (for `Op::And`) or `||`.
    pub fn begin_lazy(&mut self, op: Op, left: Value) -> Result<()> {
        self.begin_if(left)?;
        if op == Op::Or { self.begin_else() } else { Ok(()) }
    }

    pub fn end_lazy(&mut self, right: Value) -> Num {
        let frame = self.frames.len() - 1;
        let (op, left, decided) = match self.frames[frame].role {
            Role::Then { condition } => (Op::And, condition, Value::FALSE),
            Role::Otherwise { condition, .. } => (Op::Or, condition, Value::TRUE),
            _ => unreachable!("a lazy operator ends as it began"),
        };
        if self.frames[frame].is_pure() {
            let items = self.leave().items;
            self.splice(items);
            return Num::new(Kind::BOOL, self.op(op, &[left, right], Type::Bool));
        }
        let slot = self.slot_before(frame, "condition", Type::Bool);
        let preset = StmtKind::Store { to: Access::scalar(slot), value: decided };
        let preset = Item::Plain(preset.at(self.frames[frame].at));
        self.frames[frame - 1].items.push(preset);
        self.set(slot, right);
        self.end_if();
        self.load(Kind::BOOL, Access::scalar(slot))
    }

    /// Ends the arguments of an assertion's message, which began as the right side of `||`.
    pub fn end_assertion(&mut self, message: Message) {
        let frame = &self.frames[self.frames.len() - 1];
        let Role::Otherwise { condition, .. } = frame.role else {
            unreachable!("an assertion ends as it began");
        };
        if frame.is_pure() {
            let items = self.leave().items;
            self.splice(items);
            return self.check(condition, ErrorKind::Assertion, || message);
        }
        self.check(Value::FALSE, ErrorKind::Assertion, || message);
        self.end_if();
        // Never the one that fails, but what follows can rely on it.
        self.check(condition, ErrorKind::Assertion, || Message::new("assertion failed"));
    }

    pub fn begin_block(&mut self) -> Result<Target> {
        self.enter(Role::Block { slots: None })?;
        Ok(self.depth())
    }

    /// Starts statements that no exit leaves, and that [`Recorder::end_apart`] hands to the caller.
    pub fn begin_apart(&mut self) -> Result<()> {
        self.enter(Role::Apart)
    }

    pub fn end_apart(&mut self) -> Block {
        let items = self.leave().items;
        lower(&mut self.program, items)
    }

    /// The position of the innermost open construct.
    pub fn depth(&self) -> usize {
        self.frames.len() - 1
    }

    /// Variables with lower numbers were made before any construct that is now open inside `frame`.
    pub fn first_var_inside(&self, frame: usize) -> u32 {
        self.frames.get(frame + 1).map_or(self.program.var_count, |inner| inner.first_var)
    }

    /// The outermost loop that is open inside `frame`.
    pub fn loop_inside(&self, frame: usize) -> Option<usize> {
        (frame + 1..self.frames.len()).find(|&it| matches!(self.frames[it].role, Role::Loop { .. }))
    }

    /// Records in `frame`, ahead of the constructs that are open inside it.
    pub fn ahead<R>(&mut self, frame: usize, record: impl FnOnce(&mut Self) -> R) -> R {
        let inner = self.set_aside(frame);
        let result = record(self);
        self.resume(inner);
        result
    }

    /// Begins what [`Recorder::ahead`] does.
    pub fn set_aside(&mut self, frame: usize) -> Vec<Frame> {
        self.frames.split_off((frame + 1).min(self.frames.len()))
    }

    pub fn resume(&mut self, inner: Vec<Frame>) {
        self.frames.extend(inner);
    }

    /// Forgets the innermost construct, and all that is in it.
    pub fn discard(&mut self) {
        self.leave();
    }

    fn fill_slots(&mut self, target: Target, values: &[Num]) {
        let slots = match &self.frames[target].role {
            Role::Block { slots: Some(slots) } => slots.clone(),
            _ => (values.iter())
                .map(|value| (value.kind, self.slot_before(target, "value", value.kind.carrier())))
                .collect(),
        };
        for (&(_, slot), value) in slots.iter().zip(values) {
            let value = self.machine(value);
            self.set(slot, value);
        }
        self.frames[target].role = Role::Block { slots: Some(slots) };
    }

    /// The flag that ends the loop that is open at `frame`, if that is a loop.
    fn stop_flag(&mut self, frame: usize) -> Option<ArrayId> {
        let Role::Loop { stop, .. } = self.frames[frame].role else { return None };
        let flag = stop.unwrap_or_else(|| self.slot_before(frame, "stop", Type::Bool));
        if let Role::Loop { stop, .. } = &mut self.frames[frame].role {
            *stop = Some(flag);
        }
        Some(flag)
    }

    pub fn exit(&mut self, target: Target, values: &[Num]) {
        self.fill_slots(target, values);
        for frame in target + 1..self.frames.len() {
            if let Some(flag) = self.stop_flag(frame) {
                self.set(flag, Value::TRUE);
            }
        }
        let at = self.site();
        self.push(Item::Exit { target, at });
    }

    /// Ends a block with `values`, or with none where its end is never reached. Gives its value,
    /// if it can have one.
    pub fn end_block(&mut self, values: Option<Vec<Num>>) -> Option<Vec<Num>> {
        let target = self.frames.len() - 1;
        let Role::Block { slots: Some(slots) } = &self.frames[target].role else {
            let items = self.leave().items;
            self.splice(items);
            return values;
        };
        let slots = slots.clone();
        if let Some(values) = values {
            self.fill_slots(target, &values);
        }
        let Frame { items, at, .. } = self.leave();
        self.push(Item::block(target, items, at));
        Some(slots.into_iter().map(|(kind, slot)| self.load(kind, Access::scalar(slot))).collect())
    }

    /// Starts a loop, and gives its counter.
    pub fn begin_loop(&mut self, name: &str, steps: Steps) -> Result<Num> {
        let Steps { kind, start, step, count, hints } = steps;
        let var = self.new_count();
        let endless = count.is_none();
        let count = (count.filter(|count| count.as_constant().is_none_or(|n| n < MAX_COUNT)))
            .unwrap_or(MAX_COUNT.into());
        let (body, mapping) = (Vec::new(), Mapping::Serial);
        let header = Loop { var, name: name.into(), count, body, mapping, hints };
        self.enter(Role::Loop { header, stop: None })?;
        let counter = start + step * Index::from(var);
        if endless {
            // Even with no exit it is no counted loop, since only a fault can end it.
            self.stop_flag(self.frames.len() - 1);
            let message = || Message::new(format!("the counter overflows `{}`", kind.name()));
            self.require(-&counter + kind.ty.range().1, ErrorKind::Arithmetic, message);
        }
        Ok(self.exact(kind, counter))
    }

    pub fn end_loop(&mut self) -> Result<()> {
        let Frame { role: Role::Loop { header, stop }, items, at, .. } = self.leave() else {
            unreachable!("a loop ends as it began");
        };
        let Some(stop) = stop else {
            self.push(Item::repetition(StmtKind::For(header).at(at), items));
            return Ok(());
        };
        let Hints { mapping, tile, unroll, .. } = &header.hints;
        if mapping.is_some_and(|mapping| mapping != Mapping::Serial) || !tile.is_empty() {
            return refuse(
                "a loop that `break` or `return` can end runs in order, so it cannot be parallel \
                 or tiled; remove the attribute, or the early exit",
            )
            .map_err(|error| error.at(&self.program[at]));
        }
        let flag = Access::scalar(stop);
        self.push(Item::Plain(StmtKind::Store { to: flag.clone(), value: Value::FALSE }.at(at)));
        let item = if *unroll {
            // Only a counted loop can be unrolled, so it runs on with nothing to do.
            let var = self.program.new_var(Type::Bool);
            let load = Item::Plain(StmtKind::Load { var, from: flag, mask: Value::TRUE }.at(at));
            let body = vec![load, Item::branch(var.into(), Vec::new(), items, at)];
            Item::repetition(StmtKind::For(header).at(at), body)
        } else {
            let repeat = Repeat { var: header.var, limit: header.count, stop, body: Vec::new() };
            Item::repetition(StmtKind::Repeat(repeat).at(at), items)
        };
        self.push(item);
        Ok(())
    }

    /// Refuses the function that is declared at the caller's line, if it is under way.
    pub fn refuse_recursion(&self, name: &str) -> Result<()> {
        if self.functions[1..].iter().any(|f| *f.name == *name && f.declared == self.caller) {
            return Self::recursion(name);
        }
        Ok(())
    }

    pub fn recursion(name: &str) -> Result<()> {
        refuse(format!("`{name}` calls itself, and a kernel cannot recurse; write a loop instead"))
    }

    /// Starts the body of the function that is declared at the caller's line.
    pub fn begin_function(&mut self, name: &str, own: FloatMode) -> Result<Target> {
        let declared = self.caller;
        self.calls += 1;
        if self.functions.len() > MAX_CALL_DEPTH {
            return refuse(format!("calls nest more than {MAX_CALL_DEPTH} deep"));
        }
        if self.calls > MAX_CALLS {
            return refuse(format!(
                "the kernel makes more than {MAX_CALLS} calls after inlining; use loops instead"
            ));
        }
        let floats = combined(self.function().floats, own);
        self.functions.push(Function { name: name.into(), floats, declared });
        self.begin_block()
    }

    pub fn end_function(&mut self) {
        self.functions.pop();
    }

    /// The name of the function that is being recorded, which a closure takes with it.
    pub fn function_name(&mut self) -> &mut std::sync::Arc<str> {
        let innermost = self.functions.len() - 1;
        &mut self.functions[innermost].name
    }
}
