//! What the lanes of a warp do together on the tensor cores.

use nestrel_dsl::Result;
use nestrel_dsl::ir::{LINE, Scalar, TileOp, Type, swizzle};

use super::code::Tile;
use super::memory::Memories;
use super::{Thread, WARP};
use crate::vm::{Memory, Register};

/// The rows of a product that one warp holds.
const ROWS: usize = 16;

/// Runs `tile` for the warp whose first thread is `first`.
pub fn run(tile: &Tile, first: usize, lanes: &mut [Thread], on: &mut Memories<'_>) -> Result<()> {
    on.switch_to(first, first);
    match tile.op {
        TileOp::LoadMatrices { transposed } => load_matrices(tile, transposed, lanes, on)?,
        TileOp::WarpMultiply { factors } => warp_multiply(tile, factors, lanes),
        TileOp::GroupMultiply { transposed } => {
            let rows = first / WARP % 4 * ROWS;
            let left = swizzled(tile, 0, transposed[0], rows..rows + ROWS, lanes, on)?;
            let right = swizzled(tile, 1, transposed[1], 0..2 * tile.results.len(), lanes, on)?;
            accumulate(&[left, right], &tile.values, &tile.results, Type::F32, lanes);
        }
        TileOp::HeldMultiply { transposed } => {
            let right = swizzled(tile, 0, transposed, 0..2 * tile.results.len(), lanes, on)?;
            let left = held(&tile.values[..4], tile.element, lanes);
            accumulate(&[left, right], &tile.values[4..], &tile.results, Type::F32, lanes);
        }
        _ => {
            for Thread { registers, .. } in lanes {
                for (&result, &value) in tile.results.iter().zip(&tile.values) {
                    registers[result as usize] = registers[value as usize];
                }
            }
        }
    }
    Ok(())
}

fn load_matrices(
    tile: &Tile,
    transposed: bool,
    lanes: &mut [Thread],
    on: &mut Memories<'_>,
) -> Result<()> {
    let (place, mut rows) = (&tile.reads[0], [[0; 8]; WARP]);
    for (row, lane) in rows.iter_mut().zip(&*lanes) {
        let start = place.offset.eval(&lane.registers);
        on.check_alignment(place, start, row.len())?;
        for (element, offset) in row.iter_mut().zip(start..) {
            *element = on.load(place, offset)?;
        }
    }
    for (matrix, &result) in rows.chunks(8).zip(&tile.results) {
        let at = |line: usize, k: usize| if transposed { matrix[k][line] } else { matrix[line][k] };
        for (lane, thread) in lanes.iter_mut().enumerate() {
            let (line, k) = (lane / 4, lane % 4 * 2);
            thread.registers[result as usize] = at(line, k) | at(line, k + 1) << 16;
        }
    }
    Ok(())
}

/// These rows or columns of a factor in shared memory.
fn swizzled(
    tile: &Tile,
    side: usize,
    transposed: bool,
    lines: std::ops::Range<usize>,
    lanes: &[Thread],
    on: &mut Memories<'_>,
) -> Result<Vec<f64>> {
    let (place, mut factor) = (&tile.reads[side], Vec::new());
    let start = place.offset.eval(&lanes[0].registers);
    for (outer, k) in lines.flat_map(|outer| (0..16).map(move |k| (outer as i128, k))) {
        let offset = match transposed {
            true => outer / LINE * LINE * LINE + k * LINE + outer % LINE,
            false => outer * LINE + k,
        };
        let bits = on.load(place, swizzle(start + offset))?;
        factor.push(Scalar { ty: tile.element, bits }.as_float());
    }
    Ok(factor)
}

/// The rows or columns of a factor in registers, which has two `parts` for each eight of them.
fn held(parts: &[Register], ty: Type, lanes: &[Thread]) -> Vec<f64> {
    let (width, eights) = (if ty.is_half() { 2 } else { 1 }, parts.len() / 2);
    let element = |(line, k): (usize, usize)| {
        let part = parts[line / 8 + k / width / 4 * eights];
        let bits = lanes[line % 8 * 4 + k / width % 4].registers[part as usize];
        let bits = match ty {
            Type::F64 => bits,
            Type::F32 if f32::from_bits(bits as u32).is_nan() => bits,
            Type::F32 => (bits + 0x1000) & 0xffff_e000,
            _ => bits >> (k % 2 * 16) & 0xffff,
        };
        Scalar { ty, bits }.as_float()
    };
    (0..8 * eights).flat_map(|line| (0..8 * width).map(move |k| (line, k))).map(element).collect()
}

fn warp_multiply(tile: &Tile, ty: Type, lanes: &mut [Thread]) {
    let factors = [&tile.values[..4], &tile.values[4..6]].map(|parts| held(parts, ty, lanes));
    let sum = if ty == Type::F64 { ty } else { Type::F32 };
    accumulate(&factors, &tile.values[6..], &tile.results, sum, lanes);
}

/// Each factor lists its rows or its columns, one after another. Without `sums`, they start from zero.
fn accumulate(
    [left, right]: &[Vec<f64>; 2],
    sums: &[Register],
    results: &[Register],
    ty: Type,
    lanes: &mut [Thread],
) {
    let depth = left.len() / ROWS;
    for (lane, Thread { registers, .. }) in lanes.iter_mut().enumerate() {
        for (at, &result) in results.iter().enumerate() {
            let (row, column) = (lane / 4 + at / 2 % 2 * 8, at / 4 * 8 + lane % 4 * 2 + at % 2);
            let terms = left[row * depth..][..depth].iter().zip(&right[column * depth..]);
            let start = Scalar { ty, bits: sums.get(at).map_or(0, |&sum| registers[sum as usize]) }
                .as_float();
            let total = terms.fold(start, |total, (a, b)| total + a * b);
            registers[result as usize] = Scalar::float(ty, total).bits;
        }
    }
}
