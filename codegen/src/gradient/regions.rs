//! The way back through a region: the user's own, none, or that of a second run.

use nestrel_dsl::ir::*;
use rustc_hash::FxHashMap;

use super::backward::Backward;
use super::preparing::needs;
use super::sums::{add_to, state_of};
use super::{carrier, convert, copy, fill, strip};
use crate::analysis::effects::{Effects, access_of_mut};
use crate::edit::{Renaming, Writer};
use crate::prove::dead_code;

/// Where the way back finds each of some arrays: at an element, for the counters that stand for its axes.
/// An axis without one has a fixed subscript.
#[derive(Default)]
struct Found(FxHashMap<ArrayId, (Access, Vec<Option<Var>>)>);

impl Found {
    fn element(&self, at: &Access) -> Option<Access> {
        let (place, counters) = self.0.get(&at.array)?;
        let subscript = |var| {
            counters.iter().position(|&it| it == Some(var)).map(|axis| at.index[axis].clone())
        };
        Some(Access {
            array: place.array,
            index: place.index.iter().map(|it| it.substitute(&subscript)).collect(),
        })
    }

    fn redirect(&self, block: &mut Block) {
        walk_mut(block, &mut |stmt| {
            if let Some(at) = access_of_mut(stmt) {
                *at = self.element(at).unwrap_or_else(|| at.clone());
            }
        });
    }
}

impl<'p> Backward<'p> {
    pub fn through(
        &mut self,
        stmt: &'p Stmt,
        region: &'p Region,
        (earlier, later): (&'p [Stmt], &'p [Stmt]),
        out: &mut Writer<'_>,
    ) {
        let count = needs(region, out.program).len();
        match region.way_back {
            WayBack::Given => {
                let found = self.find(&later[..count], out.program);
                self.given(region, &found, out);
            }
            WayBack::Again => {
                let found = self.find(&earlier[earlier.len() - count..], out.program);
                self.run_again(region, found, out);
            }
            _ => {
                let was_held = std::mem::replace(&mut self.is_held, true);
                let back = self.inside(stmt, &region.forward, out);
                out.block.extend(back);
                self.is_held = was_held;
            }
        }
    }

    /// Each of `nests` loads from one array.
    fn find(&mut self, nests: &'p [Stmt], program: &mut Program) -> Found {
        let (mut found, depth) = (Found::default(), self.keeper.around.len());
        for mut stmt in nests {
            let mut counters = Vec::new();
            while let Some(body) = stmt.blocks().next() {
                self.keeper.around.push(stmt);
                counters.extend(if let StmtKind::For(each) = &stmt.kind {
                    Some(each.var)
                } else {
                    None
                });
                stmt = &body[0];
            }
            let StmtKind::Load { from, .. } = &stmt.kind else {
                unreachable!("the nest only loads")
            };
            let mut place = self.keeper.place(stmt, from, program);
            counters.iter().for_each(|&it| self.again.set(it, it.into()));
            place.index.iter_mut().for_each(|it| *it = self.again.index(it));
            let axes = from.index.iter().map(|it| it.as_var().filter(|it| counters.contains(it)));
            found.0.insert(from.array, (place, axes.collect()));
            self.keeper.around.truncate(depth);
        }
        found
    }

    fn like(&self, array: ArrayId, out: &mut Writer<'_>) -> ArrayId {
        let Array { name, ty, shape, .. } = out.program[array].clone();
        let shape = shape.iter().map(|it| self.again.index(it)).collect();
        out.alloc(Array::temporary(name, ty, shape, Space::Unplaced))
    }

    fn given(&mut self, region: &Region, found: &Found, out: &mut Writer<'_>) {
        let home = |this: &Self, array| {
            this.activity.arrays.contains(&array).then(|| this.gradient_of(array))
        };
        let mut own = Renaming::default();
        for &(array, gradient) in &region.arriving {
            own.set_array(gradient, self.like(gradient, out));
            match home(self, array) {
                Some(home) => {
                    copy(home, own.array(gradient), out);
                    fill(home, 0.0, out);
                }
                None => fill(own.array(gradient), 0.0, out),
            }
        }
        if self.is_held {
            return;
        }
        for &(_, gradient) in &region.wanted {
            own.set_array(gradient, self.like(gradient, out));
            fill(own.array(gradient), 0.0, out);
        }
        let (mut backward, mut copied) = (region.backward.clone(), Block::new());
        if self.is_outermost {
            strip(&mut backward);
        }
        self.again.copy(&backward, out.program, &mut copied);
        found.redirect(&mut copied);
        let copied = own.apply(copied, out.program);
        out.block.extend(copied);
        for &(array, gradient) in &region.wanted {
            let Some(home) = home(self, array) else { continue };
            let Array { ty, shape, .. } = out.program[home].clone();
            out.sweep(&shape, Vec::new(), &|out, index| {
                let share = out.load(Access { array: own.array(gradient), index: index.clone() });
                let share = convert(share, carrier(ty), out);
                add_to(Access { array: home, index }, share, out);
            });
        }
    }

    /// The second run changes only copies of the region's state, and keeps what its own way back needs.
    fn run_again(&mut self, region: &'p Region, mut found: Found, out: &mut Writer<'_>) {
        let own = self.keeper.of_segment(&region.forward, out.program);
        let outer = std::mem::replace(&mut self.keeper, own);
        let mut back = out.nested(|out| self.block(&region.forward, out));
        dead_code::block(&mut back, out.program);
        let (mut forward, _) =
            std::mem::replace(&mut self.keeper, outer).forward(&region.forward, &back, out);

        let mut plain = region.forward.clone();
        strip(&mut plain);
        strip(&mut forward);
        let (state, written) =
            (state_of(&plain, out.program), Effects::without_variables(&plain).writes);
        let is_needed = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Store { to, .. } => state.contains(&to.array) || !written.contains(&to.array),
            kind => !matches!(kind, StmtKind::Print { .. }),
        };
        forward.retain(is_needed);
        walk_mut(&mut forward, &mut |stmt| {
            stmt.blocks_mut().for_each(|inner| inner.retain(is_needed))
        });

        let mut renaming = self.again.clone();
        let mut both = out.nested(|out| {
            for &array in &state {
                let (kept, axes) =
                    found.0.remove(&array).expect("all that the region reads is found");
                let (own, counters) =
                    (self.like(array, out), Vec::from_iter(axes.iter().flatten()));
                let mut is_free = axes.iter().map(Option::is_some);
                out.program[own].shape.retain(|_| is_free.next() == Some(true));
                out.sweep(&out.program[own].shape.clone(), Vec::new(), &|out, index| {
                    let subscript = |var| {
                        counters.iter().position(|&&it| it == var).map(|axis| index[axis].clone())
                    };
                    let value = out.load(Access {
                        array: kept.array,
                        index: kept.index.iter().map(|it| it.substitute(&subscript)).collect(),
                    });
                    out.store(Access { array: own, index }, value);
                });
                renaming.set_array(array, own);
                found.0.insert(
                    own,
                    (
                        Access {
                            array: own,
                            index: counters.iter().map(|&&it| it.into()).collect(),
                        },
                        axes.clone(),
                    ),
                );
            }
        });
        let mut run = Block::new();
        renaming.copy(&forward, out.program, &mut run);
        run.extend(renaming.apply(back, out.program));
        found.redirect(&mut run);
        both.extend(run);
        dead_code::block(&mut both, out.program);
        out.block.extend(both);
    }
}
