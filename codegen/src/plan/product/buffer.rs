//! How the stages of one factor lie in shared memory, so that no access has bank conflicts.

use nestrel_dsl::ir::*;

use super::factor::{DEPTH, OUTER};
use super::tiling::{Plan, Unit};
use crate::edit::Writer;

pub struct Buffer {
    pub array: ArrayId,
    /// The side along which elements are neighbours.
    pub along: usize,
    pub stage_length: i128,
    /// The distance between lines, unless they are swizzled.
    pitch: Option<i128>,
}

/// The extents of one stage of a factor.
pub fn extents(plan: &Plan, side: usize) -> [i128; 2] {
    [plan.tile[side], plan.tile[2]]
}

pub fn stage_length(plan: &Plan, ty: Type, side: usize, along: usize) -> i128 {
    let padding = match ty {
        _ if ty.is_half() => 0,
        Type::F32 if plan.unit == Unit::Warp && along == OUTER => 8,
        _ => 4,
    };
    (extents(plan, side)[along] + padding) * extents(plan, side)[1 - along]
}

impl Buffer {
    pub fn new(plan: &Plan, ty: Type, side: usize, along: usize, program: &mut Program) -> Self {
        let (stage_length, name) = (stage_length(plan, ty, side, along), ["left", "right"][side]);
        let shape = vec![(stage_length * plan.stages).into()];
        let array = program.new_array(Array::temporary(name, ty, shape, Space::Shared));
        let pitch = (!ty.is_half()).then(|| stage_length / extents(plan, side)[1 - along]);
        Self { array, along, stage_length, pitch }
    }

    /// Room for so many `panels`, each of so many swizzled `lines` of halves, which count as stages.
    pub fn swizzled(
        name: &str,
        ty: Type,
        [panels, lines]: [i128; 2],
        program: &mut Program,
    ) -> Self {
        let array = Array::temporary(name, ty, vec![(panels * lines * LINE).into()], Space::Shared);
        Self {
            array: program.new_array(array),
            along: DEPTH,
            stage_length: lines * LINE,
            pitch: None,
        }
    }

    fn element(&self, stage: &Index, offset: Index) -> Access {
        Access { array: self.array, index: vec![stage * self.stage_length + offset] }
    }

    /// Where a swizzled tile starts, whose `outer` is a multiple of [`LINE`].
    pub fn corner(&self, stage: &Index, outer: &Index, depth: i128) -> Access {
        self.element(stage, outer * LINE + depth * if self.along == DEPTH { 1 } else { LINE })
    }

    /// The element at this position along the outer side, and along the depth.
    pub fn at(&self, stage: &Index, position: [&Index; 2], out: &mut Writer<'_>) -> Access {
        let (within, line) = (position[self.along], position[1 - self.along]);
        if let Some(pitch) = self.pitch {
            return self.element(stage, line * pitch + within);
        }
        let eight = Index::from(8);
        let panel = if self.along == DEPTH { Index::ZERO } else { within.floor_div(&LINE.into()) };
        let parts = [&within.floor_div(&eight), line]
            .map(|part| out.index(Type::U32, part.split(&eight).1));
        let chunk = out.op(Type::U32, Op::Xor, &parts);
        let chunk = out.op(Type::U32, Op::And, &[chunk, Scalar::int(Type::U32, 7).into()]);
        self.element(
            stage,
            (panel * LINE + line) * LINE + Index::from(chunk) * 8 + within.floor_mod(&eight),
        )
    }
}
