//! How the stages of one side lie in shared memory, so that no access has bank conflicts.

use nestrel_dsl::ir::*;

use super::factor::{DEPTH, OUTER};
use super::tiling::Plan;
use crate::edit::Writer;

pub struct Buffer {
    pub array: ArrayId,
    /// The side along which elements are neighbours.
    pub along: usize,
    pub stage_length: i128,
    layout: Layout,
}

enum Layout {
    /// With this distance between lines.
    Padded(i128),
    /// In lines of so many elements. A stage has a slice of this length for each line of its depth.
    Swizzled { line: i128, slice: i128 },
}

impl Buffer {
    pub fn new(plan: &Plan, ty: Type, side: usize, program: &mut Program) -> Self {
        let (stage_length, along) = (plan.stage_length(side), plan.routes[side].lies);
        let shape = vec![(stage_length * plan.stages).into()];
        let array =
            program.new_array(Array::temporary(["left", "right"][side], ty, shape, Space::Shared));
        let layout = match plan.is_swizzled() {
            true => {
                Layout::Swizzled { line: line(ty), slice: stage_length * line(ty) / plan.tile[2] }
            }
            false => Layout::Padded(stage_length / plan.extents(side)[1 - along]),
        };
        Self { array, along, stage_length, layout }
    }

    /// Room for so many `panels`, each of so many swizzled `lines`, which count as stages.
    pub fn swizzled(
        name: &str,
        ty: Type,
        [panels, lines]: [i128; 2],
        program: &mut Program,
    ) -> Self {
        let stage_length = lines * line(ty);
        let array = Array::temporary(name, ty, vec![(panels * stage_length).into()], Space::Shared);
        let layout = Layout::Swizzled { line: line(ty), slice: stage_length };
        Self { array: program.new_array(array), along: DEPTH, stage_length, layout }
    }

    fn element(&self, stage: &Index, offset: Index) -> Access {
        Access { array: self.array, index: vec![stage * self.stage_length + offset] }
    }

    /// Where a swizzled tile starts, whose `outer` is a multiple of eight lines, or of one that lies along it.
    pub fn corner(&self, stage: &Index, outer: &Index, depth: i128) -> Access {
        let Layout::Swizzled { line, slice } = self.layout else {
            unreachable!("only swizzled tiles have corners")
        };
        let within = depth % line * if self.along == DEPTH { 1 } else { line };
        self.element(stage, outer * line + depth / line * slice + within)
    }

    /// The element at this position along the outer side, and along the depth.
    pub fn at(&self, stage: &Index, position: [&Index; 2], out: &mut Writer<'_>) -> Access {
        let (within, across) = (position[self.along], position[1 - self.along]);
        let (line, slice) = match self.layout {
            Layout::Padded(pitch) => return self.element(stage, across * pitch + within),
            Layout::Swizzled { line, slice } => (Index::from(line), slice),
        };
        let beyond = |side: usize| position[side].floor_div(&line);
        let start = match self.along {
            DEPTH if slice == self.stage_length => across * &line,
            DEPTH => beyond(DEPTH) * slice + across * &line,
            _ => beyond(OUTER) * &line * &line + across * &line,
        };
        let chunk = line.floor_div(&8.into());
        let parts = [&within.floor_div(&chunk), across]
            .map(|part| out.index(Type::U32, part.split(&8.into()).1));
        let place = out.op(Type::U32, Op::Xor, &parts);
        let place = out.op(Type::U32, Op::And, &[place, Scalar::int(Type::U32, 7).into()]);
        self.element(stage, start + Index::from(place) * &chunk + within.floor_mod(&chunk))
    }
}
