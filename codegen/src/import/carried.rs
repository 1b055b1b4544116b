//! Values that loops carry and branches yield, which pass through mutable scalars.
//!
//! A memref passes as a choice among the views that it may be. An allocation that would outlive
//! its block is copied to one that is made before the loop or branch.

use nestrel_dsl::Result;
use nestrel_dsl::ir::*;

use super::importer::Importer;
use super::refusal;
use super::tree::{Id, Ty, input};
use super::value::Val;
use super::view::View;

/// The most views that one carried memref may be.
const MAX_VIEWS: usize = 8;

pub struct Carried {
    slots: Vec<Slot>,
    /// Variables and arrays from these on are made inside the loop or branch.
    first_var: u32,
    first_array: usize,
    /// Whether a memref has gained a view since this was last cleared.
    grown: bool,
}

enum Slot {
    Scalar(Access),
    Vector(Vec<Access>),
    Memref {
        views: Vec<View>,
        /// The position in `views`.
        selector: Access,
        /// The arrays that take the place of those made inside.
        own: Vec<ArrayId>,
    },
    Token,
}

impl Carried {
    fn own_arrays(&self) -> impl Iterator<Item = ArrayId> {
        self.slots.iter().flat_map(|slot| match slot {
            Slot::Memref { own, .. } => own.clone(),
            _ => Vec::new(),
        })
    }

    fn is_outer(&self, index: &Index) -> bool {
        !index.any_var(&|var| var.id >= self.first_var && var.id < input(MAX_STATEMENTS).id)
    }
}

impl Importer<'_> {
    /// Makes room for values of the types of `ids`.
    pub fn carry(&mut self, ids: &[Id], name: &str) -> Result<Carried> {
        let slot = |&id: &Id| {
            let ty = self.ty(id);
            let mut scalar = |ty| self.variable(name, Scalar::zero(ty).into());
            Ok(match (ty, ty.machine(), ty.lanes()) {
                (_, Some(lane), Some(count)) => {
                    Slot::Vector((0..count).map(|_| scalar(lane)).collect())
                }
                (_, Some(ty), None) => Slot::Scalar(scalar(ty)),
                (Ty::Memref(_) | Ty::Unranked, ..) => {
                    Slot::Memref { views: Vec::new(), selector: scalar(Type::U8), own: Vec::new() }
                }
                (Ty::Token, ..) => Slot::Token,
                _ => return Err(refusal("a loop or a branch cannot yield a value of this type")),
            })
        };
        let slots = ids.iter().map(slot).collect::<Result<_>>()?;
        Ok(Carried {
            slots,
            first_var: self.program.var_count,
            first_array: self.program.arrays.len(),
            grown: false,
        })
    }

    pub fn get(&mut self, carried: &Carried) -> Vec<Val> {
        let value = |slot: &Slot| match slot {
            Slot::Scalar(scalar) => self.out().load(scalar.clone()).into(),
            Slot::Vector(lanes) => {
                Val::Vector(lanes.iter().map(|lane| self.out().load(lane.clone()).into()).collect())
            }
            Slot::Memref { views, .. } if views.len() == 1 => views[0].clone().into(),
            Slot::Memref { views, selector, .. } => {
                let chosen = self.out().load(selector.clone());
                let case = |(position, view): (_, &View)| {
                    (
                        self.logic(Op::Eq, &[chosen, Scalar::int(Type::U8, position).into()]),
                        view.clone(),
                    )
                };
                Val::Memref((0..).zip(views).map(case).collect())
            }
            Slot::Token => Val::Token,
        };
        carried.slots.iter().map(value).collect()
    }

    pub fn put(&mut self, carried: &mut Carried, values: &[Val]) -> Result<()> {
        for (position, value) in values.iter().enumerate() {
            let scalars = match &carried.slots[position] {
                Slot::Scalar(scalar) => std::slice::from_ref(scalar),
                Slot::Vector(lanes) => lanes,
                Slot::Token if matches!(value, Val::Token) => continue,
                Slot::Token => {
                    return Err(refusal("a loop or a branch cannot yield an `!async.value`"));
                }
                Slot::Memref { .. } => {
                    for (when, view) in value.views()? {
                        self.guarded(*when, |this| this.put_view(carried, position, view, values))?;
                    }
                    continue;
                }
            };
            for (scalar, lane) in scalars.iter().zip(value.lanes()) {
                self.machine(lane).map(|lane| self.out().store(scalar.clone(), lane))?;
            }
        }
        Ok(())
    }

    fn put_view(
        &mut self,
        carried: &mut Carried,
        position: usize,
        view: &View,
        all: &[Val],
    ) -> Result<()> {
        let array = self.program[view.array].clone();
        let is_inner = view.array.0 as usize >= carried.first_array
            && !carried.own_arrays().any(|own| own == view.array)
            && !self.outlives_blocks(view.array);
        if !view.indices().chain(&array.shape).all(|index| carried.is_outer(index)) {
            return Err(refusal(
                "a memref is yielded whose offset or size is computed inside the loop or branch",
            ));
        }
        let Slot::Memref { views, selector, own } = &mut carried.slots[position] else {
            return Ok(());
        };
        let mut view = view.clone();
        if is_inner {
            let fits = |id: &&ArrayId| {
                self.program[**id].shape == array.shape && self.program[**id].ty == array.ty
            };
            let target =
                own.iter().find(fits).copied().unwrap_or_else(|| self.program.new_array(array));
            if !own.contains(&target) {
                own.push(target);
            }
            let others = all.iter().enumerate().filter(|(other, _)| *other != position);
            if others
                .flat_map(|(_, value)| value.views().unwrap_or_default())
                .any(|(_, other)| [view.array, target].contains(&other.array))
            {
                return Err(refusal(
                    "an allocation that leaves its loop or branch may be yielded twice",
                ));
            }
            let [from, to] =
                [view.array, target].map(|id| Val::from(View::whole(id, &self.program)));
            self.copy(&from, &to)?;
            view.array = target;
        }
        let chosen = views.iter().position(|known| *known == view).unwrap_or(views.len());
        if chosen == MAX_VIEWS {
            return Err(refusal(format!(
                "a yielded memref may be any of more than {MAX_VIEWS} views"
            )));
        } else if chosen == views.len() {
            views.push(view);
            carried.grown = true;
        }
        self.out().store(selector.clone(), Scalar::int(Type::U8, chosen as i128).into());
        Ok(())
    }

    /// Whether an array is made on first use, but before all the code that may use it.
    fn outlives_blocks(&self, array: ArrayId) -> bool {
        let shared = self.kernel.iter().flat_map(|kernel| kernel.shared.values());
        self.globals.values().chain(shared).any(|view| view.array == array)
    }

    /// Appends the loop or branch that `write` makes, which reads and writes `carried`.
    pub fn enclose(
        &mut self,
        carried: &mut Carried,
        write: impl FnOnce(&mut Self, &mut Carried) -> Result<()>,
    ) -> Result<()> {
        let block = self.nested(|this| write(this, carried))?;
        carried.own_arrays().for_each(|array| self.out().push(StmtKind::Alloc(array)));
        self.block.extend(block);
        Ok(())
    }

    /// Starts `carried` from `initial`, and appends the loop that `write` makes. That is written
    /// again until it has seen every view that it yields.
    pub fn iterate(
        &mut self,
        carried: &mut Carried,
        initial: &[Val],
        mut write: impl FnMut(&mut Self, &mut Carried) -> Result<()>,
    ) -> Result<()> {
        self.put(carried, initial)?;
        self.enclose(carried, |this, carried| {
            carried.grown = true;
            while std::mem::take(&mut carried.grown) {
                this.block.clear();
                write(this, carried)?;
            }
            Ok(())
        })
    }
}
