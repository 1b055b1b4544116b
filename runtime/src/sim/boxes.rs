//! The copy engine's view of an array, and the rules that it and the driver have for one.

use nestrel_dsl::Result;
use nestrel_dsl::ir::line;

use super::code::Tile;
use super::memory::{Memories, report};
use crate::host::MapPlan;
use crate::vm::Place;

/// The offset in `array` of each element of the box that `tile` names, if it is within the map.
pub fn elements(
    tile: &Tile,
    map: &MapPlan,
    [shared, array]: [&Place; 2],
    registers: &[u64],
    on: &Memories<'_>,
) -> Result<Vec<Option<i128>>> {
    let (first, line) = (map.offset.eval(registers), line(map.element));
    let axes = map.axes.iter().zip(&tile.values).map(|((extent, stride), &corner)| {
        (extent.eval(registers), stride.eval(registers), registers[corner as usize].into())
    });
    let axes: Vec<(i128, i128, i128)> = axes.collect();
    on.check_alignment(shared, shared.offset.eval(registers), 8 * line as usize)?;
    on.check_alignment(array, first + axes[0].2, line as usize / 8)?;
    let element = |at: i128| {
        let steps = [at % line, at / line].into_iter().chain(std::iter::repeat(0));
        axes.iter().zip(steps).try_fold(first, |sum, (&(extent, stride, corner), step)| {
            (corner + step < extent).then_some(sum + (corner + step) * stride)
        })
    };
    Ok((0..line * map.lines.eval(registers)).map(element).collect())
}

pub fn check_map(map: &MapPlan, registers: &[u64]) -> Result<()> {
    let bytes = map.element.bytes() as i128;
    let extents = map.axes.iter().map(|(extent, _)| extent.eval(registers));
    let strides = map.axes[1..].iter().map(|(_, stride)| bytes * stride.eval(registers));
    let (extents, strides): (Vec<_>, Vec<_>) = (extents.collect(), strides.collect());
    let is_valid = extents.iter().all(|extent| (1..=1 << 32).contains(extent))
        && strides.iter().all(|stride| (1..1 << 40).contains(stride) && stride % 16 == 0)
        && map.offset.eval(registers) * bytes % 16 == 0
        && (1..=256).contains(&map.lines.eval(registers));
    let message = format!(
        "the driver refuses a tensor map of the extents {extents:?} and strides of {strides:?} bytes"
    );
    if is_valid { Ok(()) } else { Err(report(message)) }
}
