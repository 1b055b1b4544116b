//! Replaces exits with structure, since the IR has no jumps.
//!
//! ```text
//! if c { a; exit }  rest         =>  if c { a } else { rest }
//! if c { if d { exit } }  rest   =>  left = false; if c { if d { left = true } }  if !left { rest }
//! ```
//!
//! Both nest `rest` one level deeper. Past [`MODEST_NESTING`] each statement is guarded by itself.

use std::collections::VecDeque;

use super::flow::Target;
use crate::ir::{
    Access, Array, ArrayId, Block, Op, Program, Rvalue, SiteId, Space, Stmt, StmtKind, Type, Value,
};

const MODEST_NESTING: usize = 32;

/// A statement that may hold exits.
pub enum Item {
    Plain(Stmt),
    Exit {
        target: Target,
        at: SiteId,
    },
    Branch {
        condition: Value,
        arms: [Vec<Item>; 2],
        at: SiteId,
        flow: Flow,
    },
    /// `header` is a loop with an empty body.
    Repetition {
        header: Stmt,
        body: Vec<Item>,
        flow: Flow,
    },
    Block {
        target: Target,
        body: Vec<Item>,
        at: SiteId,
        flow: Flow,
    },
}

/// How control can leave some items.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    /// The outermost block that an exit from them leaves.
    outermost: Option<Target>,
    /// Whether every path through them takes an exit.
    always: bool,
}

impl Flow {
    fn of<'a>(items: impl IntoIterator<Item = &'a Item>) -> Self {
        items.into_iter().map(Item::flow).fold(Self::default(), |sum, next| Self {
            outermost: sum.outermost.into_iter().chain(next.outermost).min(),
            always: sum.always || next.always,
        })
    }
}

impl Item {
    pub fn branch(condition: Value, then: Vec<Self>, otherwise: Vec<Self>, at: SiteId) -> Self {
        let always = Flow::of(&then).always && Flow::of(&otherwise).always;
        let flow = Flow { always, ..Flow::of(then.iter().chain(&otherwise)) };
        Self::Branch { condition, arms: [then, otherwise], at, flow }
    }

    pub fn repetition(header: Stmt, body: Vec<Self>) -> Self {
        Self::Repetition { header, flow: Flow { always: false, ..Flow::of(&body) }, body }
    }

    pub fn block(target: Target, body: Vec<Self>, at: SiteId) -> Self {
        let outermost = Flow::of(&body).outermost.filter(|&outermost| outermost < target);
        Self::Block { target, body, at, flow: Flow { outermost, always: false } }
    }

    fn flow(&self) -> Flow {
        match *self {
            Self::Plain(_) => Flow::default(),
            Self::Exit { target, .. } => Flow { outermost: Some(target), always: true },
            Self::Branch { flow, .. }
            | Self::Repetition { flow, .. }
            | Self::Block { flow, .. } => flow,
        }
    }

    fn at(&self) -> SiteId {
        match self {
            Self::Plain(stmt) | Self::Repetition { header: stmt, .. } => stmt.at,
            Self::Exit { at, .. } | Self::Branch { at, .. } | Self::Block { at, .. } => *at,
        }
    }
}

pub fn lower(program: &mut Program, items: Vec<Item>) -> Block {
    Lowering { program, around: Vec::new() }.sequence(items, 0)
}

struct Lowering<'a> {
    program: &'a mut Program,
    around: Vec<Around>,
}

#[derive(PartialEq)]
enum Around {
    Block(Target),
    /// A flag that an exit sets on its way out, so that later statements are skipped.
    Guard(ArrayId),
}

impl Lowering<'_> {
    fn sequence(&mut self, items: impl Into<VecDeque<Item>>, depth: usize) -> Block {
        let (mut rest, mut out) = (items.into(), Vec::new());
        while let Some(mut item) = rest.pop_front() {
            let (flow, at) = (item.flow(), item.at());
            if flow.always {
                rest.clear();
            }
            if flow.outermost.is_none() || rest.is_empty() {
                self.item(item, depth, &mut out);
                continue;
            }
            if depth < MODEST_NESTING
                && let Item::Branch { arms, .. } = &mut item
                && let Some(leaving) = arms.iter().position(|arm| Flow::of(arm).always)
            {
                arms[1 - leaving].extend(rest);
                self.item(item, depth, &mut out);
                break;
            }
            let flag = self.guard(at, &mut out);
            self.item(item, depth, &mut out);
            if depth < MODEST_NESTING {
                self.around.pop();
                let condition = self.still_running(flag, at, &mut out);
                let then = self.sequence(rest, depth + 1);
                out.push(StmtKind::If { condition, then, otherwise: Vec::new() }.at(at));
            } else {
                self.one_by_one(rest, flag, depth, &mut out);
                self.around.pop();
            }
            break;
        }
        out
    }

    fn item(&mut self, item: Item, depth: usize, out: &mut Block) {
        match item {
            Item::Plain(stmt) => out.push(stmt),
            Item::Exit { target, at } => {
                let crossed = self.around.iter().rev().take_while(|&a| *a != Around::Block(target));
                for around in crossed {
                    if let Around::Guard(flag) = *around {
                        let to = Access::scalar(flag);
                        out.push(StmtKind::Store { to, value: Value::TRUE }.at(at));
                    }
                }
            }
            Item::Branch { condition, arms, at, .. } => {
                let [then, otherwise] = arms.map(|arm| self.sequence(arm, depth + 1));
                out.push(StmtKind::If { condition, then, otherwise }.at(at));
            }
            Item::Repetition { mut header, body, .. } => {
                let mut body = self.sequence(body, depth + 1);
                header.blocks_mut().for_each(|block| block.append(&mut body));
                out.push(header);
            }
            Item::Block { target, body, .. } => {
                self.around.push(Around::Block(target));
                out.extend(self.sequence(body, depth));
                self.around.pop();
            }
        }
    }

    fn guard(&mut self, at: SiteId, out: &mut Block) -> ArrayId {
        let flag = Array::temporary("left", Type::Bool, Vec::new(), Space::Unplaced);
        let flag = self.program.new_array(flag);
        out.push(StmtKind::Alloc(flag).at(at));
        out.push(StmtKind::Store { to: Access::scalar(flag), value: Value::FALSE }.at(at));
        self.around.push(Around::Guard(flag));
        flag
    }

    fn still_running(&mut self, flag: ArrayId, at: SiteId, out: &mut Block) -> Value {
        let [left, running] = [(); 2].map(|()| self.program.new_var(Type::Bool));
        let from = Access::scalar(flag);
        out.push(StmtKind::Load { var: left, from, mask: Value::TRUE }.at(at));
        let value = Rvalue::Op(Op::Not, vec![left.into()]);
        out.push(StmtKind::Let { var: running, value }.at(at));
        running.into()
    }

    /// Guards each item without nesting, so that what it defines stays visible to the others.
    fn one_by_one(&mut self, items: VecDeque<Item>, flag: ArrayId, depth: usize, out: &mut Block) {
        let mut running = None;
        for mut item in items {
            let at = item.at();
            let condition = *running.get_or_insert_with(|| self.still_running(flag, at, out));
            if item.flow().outermost.is_some() {
                running = None;
            }
            if let Item::Plain(stmt) = &mut item
                && make_harmless(&mut stmt.kind, condition)
            {
                self.item(item, depth, out);
            } else {
                let mut then = Vec::new();
                self.item(item, depth + 1, &mut then);
                out.push(StmtKind::If { condition, then, otherwise: Vec::new() }.at(at));
            }
        }
    }
}

/// Whether the statement defines something. If so, makes it safe to run when `running` is false.
fn make_harmless(kind: &mut StmtKind, running: Value) -> bool {
    match kind {
        StmtKind::Load { mask, .. } => *mask = running,
        // The check that made the index fit may have been skipped.
        StmtKind::Let { var, value: Rvalue::Index(index) } => {
            let (least, greatest) = var.ty.range();
            *index = index.maximum(&least.into()).minimum(&greatest.into());
        }
        StmtKind::Let { .. } | StmtKind::Alloc(_) => {}
        _ => return false,
    }
    true
}
