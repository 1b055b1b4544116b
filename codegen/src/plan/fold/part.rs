//! One part of a loop of folds: the same steps from the identity, which leave an element.

use nestrel_dsl::ir::*;

use crate::analysis::folds::Folds;
use crate::edit::{Renaming, Writer};
use crate::raise::totals::totals_only;

/// Something for each value of each fold's state, or of its element.
pub type State<T> = Vec<Vec<T>>;

pub struct Part {
    pub found: Folds,
    /// The scalars in which `partial` folds. They stand for registers that are yet to be made.
    elements: State<ArrayId>,
    /// The body that gives a part's element. Of a scan it has nothing else.
    pub partial: Block,
}

impl Part {
    /// The loop has fewer than 2^31 iterations unless it is `wide`.
    pub fn of(each: &Loop, wide: bool, program: &mut Program) -> Option<Self> {
        let found = Folds::of(&each.body, program)?;
        let mut partial = match found.observed {
            true => totals_only(&each.body, &found, program)?,
            false => each.body.clone(),
        };
        let stamp = if wide { Type::U64 } else { Type::U32 };
        let element = |fold: &Fold| {
            let types = fold
                .with
                .iter()
                .map(|value| value.ty())
                .chain(fold.monoid.chooses().then_some(stamp));
            let name = program[fold.state[0]].name.clone();
            types
                .map(|ty| {
                    program.new_array(Array::temporary(&*name, ty, Vec::new(), Space::Unplaced))
                })
                .collect()
        };
        let elements = found.folds.iter().map(element).collect();
        redirect(&mut partial, &found, &elements, (each.var, stamp), program);
        Some(Self { found, elements, partial })
    }

    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// Whether neighbouring iterations have to stay together.
    pub fn is_ordered(&self) -> bool {
        self.found.folds.iter().any(|fold| fold.monoid.is_ordered())
    }

    /// The types of the elements.
    pub fn types(&self, program: &Program) -> State<Type> {
        map(&self.elements, |&scalar| program[scalar].ty)
    }

    pub fn identity(&self, program: &Program) -> State<Value> {
        let pairs = self.found.folds.iter().zip(self.types(program));
        pairs
            .map(|(fold, types)| {
                fold.monoid.identity(&types).into_iter().map(Value::from).collect()
            })
            .collect()
    }

    fn scalars(&self) -> State<ArrayId> {
        self.found.folds.iter().map(|fold| fold.state.clone()).collect()
    }

    /// The loop's own scalars.
    pub fn own(&self) -> State<Access> {
        map(&self.scalars(), |&scalar| Access::scalar(scalar))
    }

    /// Makes registers that hold the identity, and the renaming under which `partial` folds in them.
    pub fn accumulators(&self, out: &mut Writer<'_>) -> (State<Access>, Renaming) {
        registers(&self.elements, &self.identity(out.program), out)
    }

    /// Makes registers that hold `states`, and the renaming under which the whole body works on them.
    pub fn registers(
        &self,
        states: &State<Value>,
        out: &mut Writer<'_>,
    ) -> (State<Access>, Renaming) {
        registers(&self.scalars(), states, out)
    }

    /// Makes room for `length` elements.
    pub fn arrays(&self, length: &Index, out: &mut Writer<'_>) -> State<ArrayId> {
        arrays(&self.elements, length, out)
    }

    /// Makes room for `length` states.
    pub fn arrays_of_states(&self, length: &Index, out: &mut Writer<'_>) -> State<ArrayId> {
        arrays(&self.scalars(), length, out)
    }

    /// Folds the element of a part into `scalars`, which hold a state or an element of all before it.
    pub fn append(&self, scalars: &State<Access>, elements: &State<Value>, out: &mut Writer<'_>) {
        for ((fold, scalars), element) in self.found.folds.iter().zip(scalars).zip(elements) {
            let (with, when) = unstamped(fold.monoid, element, scalars.len(), out);
            let scalars: Vec<_> = scalars.iter().map(|scalar| scalar.array).collect();
            out.fold(fold.monoid, &scalars, with, when.unwrap_or(Value::TRUE));
        }
    }

    /// What `states` become over a part that gives `elements`.
    pub fn after(
        &self,
        states: &State<Value>,
        elements: &State<Value>,
        out: &mut Writer<'_>,
    ) -> State<Value> {
        let step = |((fold, state), element): ((&Fold, &Vec<Value>), &Vec<Value>)| {
            let (with, when) = unstamped(fold.monoid, element, state.len(), out);
            fold.monoid.step(state, with, when, out)
        };
        self.found.folds.iter().zip(states).zip(elements).map(step).collect()
    }

    /// The element of two parts.
    pub fn merge(&self, a: &State<Value>, b: &State<Value>, out: &mut Writer<'_>) -> State<Value> {
        let folds = self.found.folds.iter().zip(a.iter().zip(b));
        folds.map(|(fold, (a, b))| fold.monoid.merge(a, b, out)).collect()
    }
}

/// What of an element goes into a state of this `length`, and on which condition.
fn unstamped<'a>(
    monoid: Monoid,
    element: &'a [Value],
    length: usize,
    out: &mut Writer<'_>,
) -> (&'a [Value], Option<Value>) {
    match element.last().filter(|_| monoid.chooses()) {
        Some(&stamp) => (&element[..length], Some(out.non_negative(Index::from(stamp) - 1))),
        None => (element, None),
    }
}

/// Makes the folds in `block` work on `elements`, and stamp what they choose with `counter`.
fn redirect(
    block: &mut Block,
    found: &Folds,
    elements: &State<ArrayId>,
    stamp: (Var, Type),
    program: &mut Program,
) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().for_each(|inner| redirect(inner, found, elements, stamp, program));
        if let StmtKind::Fold(fold) = &mut stmt.kind
            && let Some(position) = found.folds.iter().position(|known| known.state == fold.state)
        {
            let number =
                || Writer::new(program, block, stmt.at).index(stamp.1, Index::from(stamp.0) + 1);
            fold.with.extend(fold.monoid.chooses().then(number));
            fold.state.clone_from(&elements[position]);
        }
        block.push(stmt);
    }
}

pub fn map<T, U>(state: &State<T>, mut change: impl FnMut(&T) -> U) -> State<U> {
    state.iter().map(|values| values.iter().map(&mut change).collect()).collect()
}

fn registers(
    scalars: &State<ArrayId>,
    starts: &State<Value>,
    out: &mut Writer<'_>,
) -> (State<Access>, Renaming) {
    let mut renaming = Renaming::default();
    let registers = map(scalars, |&scalar| {
        let Array { name, ty, .. } = out.program[scalar].clone();
        let register = out.scalar(&name, ty, Space::Unplaced);
        renaming.set_array(scalar, register.array);
        register
    });
    store(&registers, starts, out);
    (registers, renaming)
}

fn arrays(scalars: &State<ArrayId>, length: &Index, out: &mut Writer<'_>) -> State<ArrayId> {
    map(scalars, |&scalar| {
        let Array { name, ty, .. } = out.program[scalar].clone();
        out.alloc(Array::temporary(name, ty, vec![length.clone()], Space::Unplaced))
    })
}

pub fn at(arrays: &State<ArrayId>, position: &Index) -> State<Access> {
    map(arrays, |&array| Access { array, index: vec![position.clone()] })
}

pub fn load(from: &State<Access>, out: &mut Writer<'_>) -> State<Value> {
    map(from, |from| out.load(from.clone()))
}

pub fn store(to: &State<Access>, values: &State<Value>, out: &mut Writer<'_>) {
    let pairs = to.iter().flatten().zip(values.iter().flatten());
    pairs.for_each(|(to, &value)| out.store(to.clone(), value));
}
