//! The verifier: scopes, types, levels and memory spaces.

use super::*;
use crate::{Error, ErrorKind, Result};

/// How far a program has been lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Loops and checks, with no launch, copy or per-thread statement.
    InOrder,
    /// With launches, and arrays not all in their final places.
    Launches,
    /// Ready to run: the host touches only host memory, and a launch only the device's.
    Scheduled,
}

/// Why a program is malformed.
type Verdict = std::result::Result<(), String>;

macro_rules! require {
    ($holds:expr, $($why:tt)+) => {
        if $holds { Ok(()) } else { Err(format!($($why)+)) }?
    };
}

impl Program {
    /// Checks that the program is well formed at `level`, and within the limits of size.
    pub fn verify(&self, level: Level) -> Result<()> {
        let Some(declaration) = self.sites.first() else {
            return Err(Error::new(ErrorKind::Compile, "a program needs a source location"));
        };
        let mut verifier = Verifier {
            program: self,
            level,
            vars: vec![State::Unseen; self.var_count as usize],
            types: vec![Type::Bool; self.var_count as usize],
            arrays: vec![State::Unseen; self.arrays.len()],
            scope: Vec::new(),
            launch: None,
            statements: 0,
            site: declaration,
        };
        (verifier.signature().and_then(|()| verifier.block(&self.body, 0)))
            .map_err(|why| Error::new(ErrorKind::Compile, why).at(verifier.site))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Host,
    Device,
    Ended,
}

struct Verifier<'a> {
    program: &'a Program,
    level: Level,
    vars: Vec<State>,
    types: Vec<Type>,
    arrays: Vec<State>,
    /// What is visible, in the order of definition.
    scope: Vec<LaunchArg>,
    launch: Option<&'a Launch>,
    statements: usize,
    site: &'a Site,
}

impl<'a> Verifier<'a> {
    fn signature(&mut self) -> Verdict {
        let program = self.program;
        let strides = program.arrays.iter().flat_map(|array| array.strides.iter().copied());
        for var in program.signature.vars().chain(strides) {
            self.define(LaunchArg::Scalar(var))?;
        }
        for (id, array) in (0..).map(ArrayId).zip(&program.arrays) {
            require!(array.rank() <= MAX_RANK, "`{}` has more than {MAX_RANK} axes", array.name);
            match &array.origin {
                Origin::Temporary => {}
                Origin::Twin(of) => self.array(*of).map(drop)?,
                origin => {
                    require!(array.space == Space::Host, "`{}` is not on the host", array.name);
                    if let Origin::Table(bytes) = origin {
                        let size = array.element_count() * array.ty.bytes() as i128;
                        require!(size == (bytes.len() as i128).into(), "a table of the wrong size");
                    }
                    self.define(LaunchArg::Array(id))?;
                }
            }
        }
        for (id, shape) in program.signature.arrays() {
            let array = self.array(id)?;
            require!(array.origin == Origin::Param, "`{}` is no parameter", array.name);
            shape.iter().try_for_each(|extent| self.index(extent))?;
        }
        for &id in &program.signature.results {
            require!(self.array(id)?.origin == Origin::Result, "a result of the wrong origin");
        }
        for size in &program.signature.sizes {
            let mut extents = program.signature.arrays().flat_map(|(_, shape)| shape);
            require!(
                extents.any(|extent| extent.as_var() == Some(size.var)),
                "the size `{}` must stand alone as an extent of some argument",
                size.name
            );
        }
        for (_, site) in &program.faults {
            require!((site.0 as usize) < program.sites.len(), "a fault has no source location");
        }
        Ok(())
    }

    fn array(&self, id: ArrayId) -> std::result::Result<&'a Array, String> {
        self.program.arrays.get(id.0 as usize).ok_or_else(|| format!("no array {}", id.0))
    }

    fn state(&mut self, name: LaunchArg) -> std::result::Result<&mut State, String> {
        match name {
            LaunchArg::Scalar(var) => self.vars.get_mut(var.id as usize),
            LaunchArg::Array(id) => self.arrays.get_mut(id.0 as usize),
        }
        .ok_or_else(|| format!("{name:?} is not declared"))
    }

    fn define(&mut self, name: LaunchArg) -> Verdict {
        let side = if self.launch.is_some() { State::Device } else { State::Host };
        let state = self.state(name)?;
        require!(*state == State::Unseen, "{name:?} is defined twice");
        *state = side;
        if let LaunchArg::Scalar(var) = name {
            self.types[var.id as usize] = var.ty;
        }
        self.scope.push(name);
        Ok(())
    }

    fn mention(&mut self, name: LaunchArg) -> Verdict {
        let state = *self.state(name)?;
        require!(
            matches!(state, State::Host | State::Device),
            "a value is used outside the block that defines it ({name:?})"
        );
        if let LaunchArg::Scalar(var) = name {
            require!(self.types[var.id as usize] == var.ty, "{var} is used with another type");
        }
        if let (Some(launch), State::Host, Level::Scheduled) = (self.launch, state, self.level) {
            require!(launch.args.contains(&name), "{name:?} is not passed to `{}`", launch.name);
        }
        Ok(())
    }

    fn index(&mut self, index: &Index) -> Verdict {
        let mut vars = Vec::new();
        index.for_each_var(&mut |var| vars.push(var));
        for var in vars {
            require!(var.ty.is_integer(), "the index {index} holds a {}", var.ty);
            self.mention(LaunchArg::Scalar(var))?;
        }
        Ok(())
    }

    fn leave(&mut self, depth: usize) -> Verdict {
        for name in self.scope.split_off(depth) {
            *self.state(name)? = State::Ended;
        }
        Ok(())
    }

    fn block(&mut self, block: &'a [Stmt], nesting: usize) -> Verdict {
        if self.level == Level::InOrder {
            self.statements += block.len();
            require!(
                nesting <= MAX_NESTING,
                "loops and branches nest more than {MAX_NESTING} deep"
            );
            require!(self.statements <= MAX_STATEMENTS, "more than {MAX_STATEMENTS} operations");
        }
        let depth = self.scope.len();
        block.iter().try_for_each(|stmt| self.stmt(stmt, nesting))?;
        self.leave(depth)
    }

    fn stmt(&mut self, stmt: &'a Stmt, nesting: usize) -> Verdict {
        self.site = self.program.sites.get(stmt.at.0 as usize).ok_or("no source location")?;
        let (mut parts, mut defined) = (Vec::new(), Vec::new());
        stmt.parts(|part| parts.push(part));
        for part in parts {
            match part {
                Part::Value(Value::Const(_)) => {}
                Part::Value(&Value::Var(var)) => self.mention(LaunchArg::Scalar(var))?,
                Part::Index(index) => self.index(index)?,
                Part::Reads(&id) => self.mention(LaunchArg::Array(id))?,
                Part::Writes(&id) => {
                    self.mention(LaunchArg::Array(id))?;
                    self.writable(id)?;
                }
                Part::Allocates(&id) => {
                    self.array(id)?.shape.iter().try_for_each(|extent| self.index(extent))?;
                    defined.push(LaunchArg::Array(id));
                }
                Part::Defines(&var) => defined.push(LaunchArg::Scalar(var)),
            }
        }
        self.placement(&stmt.kind)?;
        self.typing(&stmt.kind)?;

        let (outer, depth) = (self.launch, self.scope.len());
        if let StmtKind::Launch(launch) = &stmt.kind {
            launch.args.iter().try_for_each(|&arg| self.mention(arg))?;
            self.launch = Some(launch);
        }
        defined.into_iter().try_for_each(|name| self.define(name))?;
        stmt.blocks().try_for_each(|inner| self.block(inner, nesting + 1))?;
        if stmt.blocks().next().is_some() {
            self.leave(depth)?;
        }
        self.launch = outer;
        Ok(())
    }

    fn writable(&self, id: ArrayId) -> Verdict {
        let array = self.array(id)?;
        let read_only = match array.origin {
            Origin::Table(_) => true,
            Origin::Param => self.program.signature.params.iter().any(|param| {
                matches!(param.kind, ParamKind::Array { array, writable: false, .. } if array == id)
            }),
            _ => false,
        };
        require!(!read_only, "`{}` is written, but is not mutable", array.name);
        Ok(())
    }

    /// Whether a statement belongs on this level, and on this side of a launch.
    fn placement(&self, kind: &StmtKind) -> Verdict {
        use StmtKind::*;
        let (inside, scheduled) = (self.launch.is_some(), self.level == Level::Scheduled);
        let allowed = match kind {
            Launch(_) | Copy { .. } | Zero(_) | Raise(_) => !inside && self.level != Level::InOrder,
            LoadVector { .. }
            | StoreVector { .. }
            | Barrier
            | Shuffle { .. }
            | Tile(_)
            | GridBarrier(_) => inside,
            Atomic { .. } => inside || !scheduled,
            Check(_) => !(inside && scheduled),
            Fold(_) => !scheduled,
            Region(_) => self.level == Level::InOrder,
            Print { .. } | Clock(_) => !inside,
            _ => true,
        };
        require!(allowed, "a statement stands on the wrong level or side of a launch");
        let space = |id: &ArrayId| self.program[*id].space;
        let placed = match kind {
            _ if !scheduled => true,
            Alloc(id) if inside => space(id) == Space::Private,
            Alloc(id) => matches!(space(id), Space::Host | Space::Global),
            Zero(id) | Raise(id) => space(id) == Space::Global,
            Copy { from, to } => matches!(
                (space(from), space(to)),
                (Space::Host, Space::Global) | (Space::Global, Space::Host)
            ),
            Launch(launch) => launch.shared.iter().all(|(id, _)| space(id) == Space::Shared),
            _ => true,
        };
        require!(placed, "an array is in the wrong memory space");
        Ok(())
    }

    fn access(&self, access: &Access, ty: Type) -> Verdict {
        let Array { name, space, origin, .. } = &self.program[access.array];
        require!(
            access.index.len() == self.program[access.array].rank(),
            "wrong rank for `{name}`"
        );
        require!(ty == self.program[access.array].ty, "`{name}` does not hold {ty}");
        match (self.level, self.launch) {
            (Level::Scheduled, Some(launch)) => require!(
                !matches!(space, Space::Host | Space::Unplaced),
                "the launch `{}` touches `{name}` in host memory",
                launch.name
            ),
            (Level::Scheduled, None) => require!(
                *space == Space::Host && *origin != Origin::Param,
                "the host touches `{name}`, which may be on the device"
            ),
            _ => {}
        }
        Ok(())
    }

    fn vector(&self, access: &Access, types: impl ExactSizeIterator<Item = Type>) -> Verdict {
        let (lanes, bytes) = (types.len(), self.program[access.array].ty.bytes());
        require!(lanes.is_power_of_two() && lanes * bytes <= 16, "a vector of {lanes} elements");
        { types }.try_for_each(|ty| self.access(access, ty))
    }

    fn typing(&self, kind: &StmtKind) -> Verdict {
        let boolean = |value: &Value| value.ty() == Type::Bool;
        let typed = match kind {
            StmtKind::Let { var, value: Rvalue::Op(op, operands) } => {
                let types: Vec<_> = operands.iter().map(|value| value.ty()).collect();
                require!(op.accepts(&types, var.ty), "{op:?} cannot make {} of {types:?}", var.ty);
                true
            }
            StmtKind::Let { var, value: Rvalue::Index(_) } => var.ty.is_integer(),
            StmtKind::Let { var, .. } => var.ty == Type::Bool,
            StmtKind::Load { var, from, mask } => {
                self.access(from, var.ty).map(|()| boolean(mask))?
            }
            StmtKind::Store { to, value } => return self.access(to, value.ty()),
            StmtKind::For(each) => each.var.ty == Type::U64,
            StmtKind::Repeat(repeat) => {
                self.access(&Access::scalar(repeat.stop), Type::Bool)?;
                repeat.var.ty == Type::U64
            }
            StmtKind::If { condition, .. } => boolean(condition),
            StmtKind::Check(Check { holds, fault, values, .. }) => {
                boolean(holds)
                    && values.len() < FAULT_RECORD_LEN
                    && values.len() + 1 == fault.text.len()
            }
            StmtKind::Fold(fold) => {
                let mut pairs = fold.state.iter().rev().zip(fold.with.iter().rev());
                pairs.try_for_each(|(&scalar, value)| {
                    self.access(&Access::scalar(scalar), value.ty())
                })?;
                boolean(&fold.when) && fold.monoid.fits(fold.state.len(), fold.with.len())
            }
            StmtKind::Region(region) => region.arriving.iter().chain(&region.wanted).all(|pair| {
                let [array, gradient] = [pair.0, pair.1].map(|it| &self.program[it]);
                array.ty.is_float() && gradient.ty.is_float() && array.rank() == gradient.rank()
            }),
            StmtKind::Print { .. } => true,
            StmtKind::Clock(var) => var.ty == Type::F64,
            StmtKind::Launch(launch) => {
                let fits = |map: &TensorMap| (2..=TensorMap::MAX_AXES).contains(&map.axes.len());
                launch.threads > 0 && launch.maps.iter().all(fits)
            }
            StmtKind::Tile(tile) => {
                let mut accesses = tile.reads.iter().chain(&tile.writes);
                accesses.try_for_each(|at| self.access(at, self.program[at.array].ty))?;
                let maps = self.launch.map_or(0, |launch| launch.maps.len() as u32);
                tile.is_complete() && tile.op.map().is_none_or(|map| map < maps)
            }
            StmtKind::Copy { from, to } => self.program[*from].ty == self.program[*to].ty,
            StmtKind::Raise(record) => self.program[*record].ty == Type::U64,
            StmtKind::LoadVector { vars, from, mask } => {
                self.vector(from, vars.iter().map(|var| var.ty)).map(|()| boolean(mask))?
            }
            StmtKind::StoreVector { to, values } => {
                return self.vector(to, values.iter().map(|value| value.ty()));
            }
            StmtKind::Atomic { old, op, to, value } => {
                self.access(to, old.ty)?;
                old.ty == value.ty()
                    && (old.ty.bytes() >= 4
                        || !matches!(op, AtomicOp::Apply(_) | AtomicOp::SetIfZero))
            }
            StmtKind::Shuffle { var, value, .. } => var.ty == value.ty(),
            StmtKind::Alloc(_)
            | StmtKind::Zero(_)
            | StmtKind::Barrier
            | StmtKind::GridBarrier(_) => true,
        };
        require!(typed, "a statement has operands of the wrong type");
        Ok(())
    }
}
