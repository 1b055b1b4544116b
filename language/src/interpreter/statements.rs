//! Blocks and `let`.

use nestrel_dsl::ir::Space;
use nestrel_syntax::{Expr, ExprKind, Let, Pattern, Slot, Stmt};

use super::constants::layout_in;
use super::patterns::Mode;
use super::{Flow, Interpreter, Stop, reached, refuse};
use crate::value::*;

/// Each choice of arrays doubles the code after it.
const MAX_FORKS: usize = 3;

impl Interpreter<'_> {
    /// Whether the `cfg` in the slot holds.
    pub fn exists(&self, slot: Option<Slot>) -> bool {
        slot.is_none() || self.fact(slot).scalars.as_ref().is_some_and(|it| it[0].as_bool())
    }

    pub fn statements(
        &mut self,
        all: &'static [Stmt],
        value: Option<&'static Expr>,
    ) -> Flow<Value> {
        for (position, statement) in all.iter().enumerate() {
            if let Stmt::Let(binding) = statement
                && let Ok(expr) = &binding.value
                && let (ExprKind::Choice(choice), true) =
                    (&*expr.kind, binding.forks && self.forks < MAX_FORKS)
            {
                self.forks += 1;
                let value = self.choice(choice, &mut |this, chosen| {
                    this.finish_binding(binding, (chosen.into(), Mode::Move))?;
                    this.statements(&all[position + 1..], value)
                });
                self.forks -= 1;
                return value;
            }
            self.statement(statement)?;
            self.recorder.within_size()?;
        }
        value.map_or(Ok(Value::unit()), |it| self.value(it))
    }

    fn statement(&mut self, statement: &'static Stmt) -> Flow<()> {
        match statement {
            Stmt::Expr(expr) => self.place(expr).map(drop),
            Stmt::Let(binding) => self.binding(binding),
            Stmt::Conditional { holds, inner, .. } if self.exists(Some(*holds)) => {
                self.statement(inner)
            }
            Stmt::Conditional { shadowed, .. } => {
                shadowed.iter().for_each(|&(own, hidden)| {
                    self.scope.locals[own] = self.scope.locals[hidden].clone()
                });
                Ok(())
            }
        }
    }

    fn binding(&mut self, binding: &'static Let) -> Flow<()> {
        self.locate(binding.at);
        let subject = match &binding.value {
            Ok(expr) => {
                self.subject(expr, [&binding.pattern].into_iter(), binding.otherwise.is_some())?
            }
            Err(ty) => {
                if let Some(layout) = layout_in(self.fact(*ty)) {
                    let zeros = self.zeros(&layout)?;
                    return self.bind(&binding.pattern, &zeros.into(), Mode::Move, true);
                }
                self.declare_empty(&binding.pattern);
                return Ok(());
            }
        };
        let Some(otherwise) = &binding.otherwise else {
            return self.finish_binding(binding, subject);
        };
        let Some(guard) = self.guard_of(&binding.pattern, subject)? else {
            return self.place(otherwise).and(Err(Stop::Diverged));
        };
        if guard.known() != Some(true) {
            self.begin_if(&guard.holds)?;
            self.recorder.begin_else()?;
            reached(self.place(otherwise))?;
            self.recorder.end_if();
        }
        self.bind_guarded(&guard)
    }

    fn declare_empty(&mut self, pattern: &'static Pattern) {
        match pattern {
            Pattern::Bind(it) => {
                self.scope.locals[it.local] = Some(
                    self.empty_variable(&it.name, Manner { is_eager: true, ..Manner::default() }),
                )
            }
            Pattern::Fields { fields, .. } => {
                fields.iter().for_each(|it| self.declare_empty(&it.1))
            }
            _ => {}
        }
    }

    fn finish_binding(&mut self, binding: &'static Let, (place, mode): (Place, Mode)) -> Flow<()> {
        if !binding.extents.is_empty()
            && let Some(array) = self.innermost(place.clone())?.array()
        {
            self.expect_extents(&array, &binding.extents, "its declared type", |_| false)?;
        }
        self.locate(binding.at);
        self.bind(&binding.pattern, &place, mode, false)?;
        let (Some(space), Pattern::Bind(name)) = (&binding.space, &binding.pattern) else {
            return Ok(());
        };
        let space = match &**space {
            "global" => Space::Global,
            "shared" => Space::Shared,
            _ => Space::Private,
        };
        let Some(array) = self.scope.locals[name.local].as_ref().and_then(Place::array) else {
            return refuse(
                "only an array, or a scalar that is `mut`, can be placed in a memory space",
            );
        };
        self.place_in(&array.node(), &array, space)
    }

    fn place_in(&mut self, node: &Node, array: &Array, space: Space) -> Flow<()> {
        match node {
            Node::Scalar(_, id) => {
                let mut window = array.window.clone();
                window.array = *id;
                Ok(self.recorder.set_space(&window, space)?)
            }
            Node::Axis(.., inner) => self.place_in(inner, array, space),
            Node::Record(parts) => {
                parts.all().try_for_each(|it| self.place_in(&it.1, array, space))
            }
        }
    }
}
