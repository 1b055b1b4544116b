//! The body of one launch, assembled for the simulator.

use nestrel_dsl::ir::{
    ArrayId, AtomicOp, LaunchArg, Op, Origin, ParamKind, Part, Program, Scalar, ShuffleMode,
    SiteId, Space, Stmt, StmtKind, TileOp, Type, Value, Var, walk,
};
use nestrel_dsl::{Error, ErrorKind, Result};
use rustc_hash::FxHashSet;

use crate::host::{LaunchPlan, MapPlan, Plan, host_memory};
use crate::vm::{Assembler, Dialect, Place, Poly, Register, Routine};

pub struct Body {
    pub routine: Routine<Effect>,
    /// Each register that starts with the value of one of the host's.
    pub inputs: Vec<(Register, Register)>,
    pub block: Register,
    pub thread: Register,
    pub arrays: Vec<Declaration>,
    pub maps: Vec<MapPlan>,
    /// Whether threads ever wait for each other.
    pub cooperates: bool,
}

pub struct Declaration {
    pub id: ArrayId,
    pub home: Home,
    /// Whether the launch writes it, without which there can be no race.
    pub changes: bool,
}

pub enum Home {
    /// In this slot of the host.
    Global(usize),
    Shared {
        offset: Poly,
        shape: Box<[Poly]>,
    },
    Private,
}

pub enum Effect {
    Alloc {
        slot: usize,
        shape: Box<[Poly]>,
        site: SiteId,
    },
    LoadVector {
        to: Box<[Register]>,
        from: Place,
        mask: Register,
    },
    StoreVector {
        to: Place,
        from: Box<[Register]>,
    },
    Atomic {
        old: Register,
        op: AtomicOp,
        to: Place,
        value: Register,
        expected: Option<Register>,
        ty: Type,
    },
    /// An atomic read by which a thread waits until another block has set a word.
    Await {
        old: Register,
        from: Place,
    },
    Barrier(SiteId),
    GridBarrier,
    Shuffle {
        to: Register,
        mode: ShuffleMode,
        ty: Type,
        from: Register,
        lane: Poly,
        site: SiteId,
    },
    Tile(Tile),
}

pub struct Tile {
    pub op: TileOp,
    pub results: Vec<Register>,
    pub values: Vec<Register>,
    pub reads: Vec<Place>,
    pub writes: Vec<Place>,
    /// The types of the first and the last thing that is read, and that of the results.
    pub elements: [Type; 2],
    pub result: Type,
    pub site: SiteId,
}

impl Body {
    pub fn new(program: &Program, plan: &Plan, prepared: &LaunchPlan) -> Result<Self> {
        let launch = &prepared.launch;
        let mut changed = FxHashSet::default();
        let mut misplaced = None;
        walk(&launch.body, &mut |stmt| {
            stmt.parts(|part| {
                let (Part::Reads(&id) | Part::Writes(&id) | Part::Allocates(&id)) = part else {
                    return;
                };
                if matches!(part, Part::Writes(_)) {
                    changed.insert(id);
                }
                let reachable = match program[id].space {
                    _ if matches!(part, Part::Writes(_)) && is_immutable(program, id) => {
                        let message =
                            format!("`{}` is written, but is not mutable", program[id].name);
                        Err(Error::new(ErrorKind::Driver, message))
                    }
                    Space::Host | Space::Unplaced => Err(host_memory(program, id)),
                    Space::Private => Ok(true),
                    _ if matches!(part, Part::Allocates(_)) => Ok(false),
                    Space::Global => Ok(launch.args.contains(&LaunchArg::Array(id))),
                    Space::Shared => Ok(launch.shared.iter().any(|&(other, _)| other == id)),
                };
                if reachable != Ok(true) && misplaced.is_none() {
                    let message = format!("`{}` is not given to the launch", program[id].name);
                    let error = reachable.err().unwrap_or(Error::new(ErrorKind::Driver, message));
                    misplaced = Some(error.at(&program[stmt.at]));
                }
            });
        });
        misplaced.map_or(Ok(()), Err)?;

        let mut to = Assembler::new(program, &launch.body);
        let mut homes = Vec::new();
        for (id, offset) in &launch.shared {
            to.slot(*id);
            homes.push(Home::Shared { offset: to.poly(offset), shape: to.shape(*id) });
        }
        let (block, thread) = (to.register(launch.block_var), to.register(launch.thread_var));
        let mut dialect = PerThread { cooperates: false, awaited: awaited(&launch.body, plan) };
        dialect.block(&mut to, &launch.body)?;
        let maps = launch.maps.iter().map(|map| MapPlan::new(map, &mut to)).collect();
        let (routine, names) = to.finish();

        let mut shared = homes.into_iter();
        let arrays = names.arrays.iter().map(|&id| {
            let home = shared.next().unwrap_or_else(|| match program[id].space {
                Space::Global => Home::Global(plan.names.slots[&id]),
                _ => Home::Private,
            });
            Declaration { id, home, changes: changed.contains(&id) }
        });
        let inputs = (names.registers.iter())
            .filter_map(|(var, &register)| Some((register, *plan.names.registers.get(var)?)));
        let (inputs, arrays) = (inputs.collect(), arrays.collect());
        Ok(Self { routine, inputs, block, thread, arrays, maps, cooperates: dialect.cooperates })
    }
}

struct PerThread {
    cooperates: bool,
    awaited: FxHashSet<Var>,
}

/// The results of atomic reads, but for those of a fault record, that a loop keeps until they are set.
fn awaited(body: &[Stmt], plan: &Plan) -> FxHashSet<Var> {
    let (mut read, mut kept) = (FxHashSet::default(), FxHashSet::default());
    let is_record = |array| plan.names.slots.get(array).is_some_and(|it| plan.records.contains(it));
    walk(body, &mut |stmt| match &stmt.kind {
        StmtKind::Atomic { old, op: AtomicOp::Apply(Op::Or), to, value }
            if *value == Scalar::zero(Type::U64).into() && !is_record(&to.array) =>
        {
            read.insert(*old);
        }
        &StmtKind::Store { value: Value::Var(var), .. } if read.contains(&var) => {
            _ = kept.insert(var)
        }
        _ => {}
    });
    kept
}

impl<'p> Dialect<'p> for PerThread {
    type Effect = Effect;

    fn block(&mut self, to: &mut Assembler<'p, Effect>, block: &'p [Stmt]) -> Result<()> {
        for stmt in block {
            let is_hint = matches!(&stmt.kind, StmtKind::Tile(tile) if tile.op.is_hint());
            if !is_hint && !to.common(stmt, self)? {
                let effect = match &stmt.kind {
                    StmtKind::Atomic { old, to: from, .. } if self.awaited.contains(old) => {
                        Effect::Await { old: to.register(*old), from: to.place(from, stmt.at) }
                    }
                    _ => effect(to, stmt)?,
                };
                self.cooperates |= matches!(
                    effect,
                    Effect::Barrier(_)
                        | Effect::Shuffle { .. }
                        | Effect::Tile(_)
                        | Effect::Await { .. }
                );
                to.pause(effect);
            }
        }
        Ok(())
    }
}

fn effect(with: &mut Assembler<'_, Effect>, stmt: &Stmt) -> Result<Effect> {
    let site = stmt.at;
    Ok(match &stmt.kind {
        &StmtKind::Alloc(id) => Effect::Alloc { slot: with.slot(id), shape: with.shape(id), site },
        StmtKind::LoadVector { vars, from, mask } => Effect::LoadVector {
            to: vars.iter().map(|&var| with.register(var)).collect(),
            from: with.place(from, site),
            mask: with.register(*mask),
        },
        StmtKind::StoreVector { to, values } => Effect::StoreVector {
            to: with.place(to, site),
            from: values.iter().map(|&value| with.register(value)).collect(),
        },
        StmtKind::Atomic { old, op, to, value } => Effect::Atomic {
            old: with.register(*old),
            op: *op,
            to: with.place(to, site),
            value: with.register(*value),
            expected: if let AtomicOp::CompareExchange(it) = op {
                Some(with.register(*it))
            } else {
                None
            },
            ty: old.ty,
        },
        StmtKind::Tile(tile) => Effect::Tile(Tile {
            op: tile.op,
            results: tile.results.iter().map(|&var| with.register(var)).collect(),
            values: tile.values.iter().map(|&value| with.register(value)).collect(),
            reads: tile.reads.iter().map(|from| with.place(from, site)).collect(),
            writes: tile.writes.iter().map(|to| with.place(to, site)).collect(),
            elements: [tile.reads.first(), tile.reads.last()]
                .map(|read| read.map_or(Type::U8, |from| with.program[from.array].ty)),
            result: tile.results.first().map_or(Type::U8, |var| var.ty),
            site,
        }),
        StmtKind::Barrier => Effect::Barrier(site),
        StmtKind::GridBarrier(_) => Effect::GridBarrier,
        StmtKind::Shuffle { var, mode, value, lane } => Effect::Shuffle {
            to: with.register(*var),
            mode: *mode,
            ty: var.ty,
            from: with.register(*value),
            lane: with.poly(lane),
            site,
        },
        _ => {
            let error = Error::new(ErrorKind::Driver, "a host statement stands inside a launch");
            return Err(error.at(&with.program[site]));
        }
    })
}

/// Whether `id` is the twin of a table, or of an argument that is only read.
fn is_immutable(program: &Program, id: ArrayId) -> bool {
    let Origin::Twin(original) = program[id].origin else { return false };
    !program.signature.params.iter().any(|param| {
        matches!(param.kind, ParamKind::Array { array, writable: true, .. } if array == original)
    })
}
