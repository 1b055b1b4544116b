//! What the lanes of a warp do together on the tensor cores.

use nestrel_dsl::Result;
use nestrel_dsl::ir::{LINE, Scalar, TileOp, Type, line, swizzle};

use super::code::Tile;
use super::memory::Memories;
use super::{Thread, WARP};
use crate::vm::{Memory, Register};

/// The rows of a product that one warp holds.
const ROWS: usize = 16;
/// The bits of an `F32` that the tensor cores look at.
const TF32: u64 = 0xffff_e000;

/// Runs `tile` for the warp whose first thread is `first`.
pub fn run(tile: &Tile, first: usize, lanes: &mut [Thread], on: &mut Memories<'_>) -> Result<()> {
    match tile.op {
        TileOp::LoadMatrices { transposed } => load_matrices(tile, transposed, lanes, on)?,
        TileOp::WarpMultiply { factors } => warp_multiply(tile, factors, lanes),
        TileOp::GroupMultiply { transposed } => {
            let rows = first / WARP % 4 * ROWS;
            let left = swizzled(tile, 0, transposed[0], rows..rows + ROWS, lanes, on)?;
            let right = swizzled(tile, 1, transposed[1], 0..2 * tile.results.len(), lanes, on)?;
            accumulate(&[left, right], &tile.values, &tile.results, tile.result, lanes);
        }
        TileOp::HeldMultiply { transposed } => {
            let right = swizzled(tile, 0, transposed, 0..2 * tile.results.len(), lanes, on)?;
            let left = held(&tile.values[..4], tile.elements[0], lanes);
            accumulate(&[left, right], &tile.values[4..], &tile.results, tile.result, lanes);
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
    let (place, bits) = (&tile.reads[0], tile.elements[0].bits());
    let mut rows = [0u128; WARP];
    for (row, lane) in rows.iter_mut().zip(&*lanes) {
        let start = place.offset.eval(&lane.registers);
        on.check_alignment(place, start, 128 / bits as usize)?;
        for (shift, offset) in (0..128).step_by(bits as usize).zip(start..) {
            *row |= u128::from(on.load(place, offset)?) << shift;
        }
    }
    for (matrix, &result) in rows.chunks(8).zip(&tile.results) {
        let half = |row: usize, k: usize| u64::from((matrix[row] >> (16 * k)) as u16);
        let at = |line: usize, k: usize| if transposed { half(k, line) } else { half(line, k) };
        for (lane, thread) in lanes.iter_mut().enumerate() {
            let (line, k) = (lane / 4, lane % 4 * 2);
            thread.registers[result as usize] = at(line, k) | at(line, k + 1) << 16;
        }
    }
    Ok(())
}

pub fn round_to_tf32(bits: u64) -> u64 {
    if f32::from_bits(bits as u32).is_nan() { 0x7fff_e000 } else { (bits + 0x1000) & TF32 }
}

fn number(ty: Type, bits: u64) -> f64 {
    let scalar = Scalar { ty, bits };
    if ty.is_float() { scalar.as_float() } else { scalar.as_int() as f64 }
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
    let (place, ty, mut factor) = (&tile.reads[side], tile.elements[side], Vec::new());
    let start = place.offset.eval(&lanes[0].registers);
    for (outer, k) in lines.flat_map(|outer| (0..line(ty) / 4).map(move |k| (outer as i128, k))) {
        let offset = match transposed {
            true => outer / LINE * LINE * LINE + k * LINE + outer % LINE,
            false => outer * line(ty) + k,
        };
        // Lines beyond a matrix's edge are not fetched. What they feed must not be used.
        let junk = if ty.is_float() { Scalar::float(ty, f64::NAN).bits } else { 0x55 };
        let bits = on.load_or(place, swizzle(start + offset, ty), junk)?;
        factor.push(number(ty, if ty == Type::F32 { bits & TF32 } else { bits }));
    }
    Ok(factor)
}

/// The rows or columns of a factor in registers, which has two `parts` for each eight of them.
fn held(parts: &[Register], ty: Type, lanes: &[Thread]) -> Vec<f64> {
    let (width, eights) = ((4 / ty.bytes()).max(1), parts.len() / 2);
    let element = |(line, k): (usize, usize)| {
        let part = parts[line / 8 + k / width / 4 * eights];
        let bits = lanes[line % 8 * 4 + k / width % 4].registers[part as usize];
        let bits = match ty {
            Type::F64 => bits,
            Type::F32 => round_to_tf32(bits),
            _ => bits >> (k % width * ty.bits() as usize) & ((1 << ty.bits()) - 1),
        };
        number(ty, bits)
    };
    (0..8 * eights).flat_map(|line| (0..8 * width).map(move |k| (line, k))).map(element).collect()
}

fn warp_multiply(tile: &Tile, ty: Type, lanes: &mut [Thread]) {
    let factors = [&tile.values[..4], &tile.values[4..6]].map(|parts| held(parts, ty, lanes));
    accumulate(&factors, &tile.values[6..], &tile.results, tile.result, lanes);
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
            let start = number(ty, sums.get(at).map_or(0, |&sum| registers[sum as usize]));
            let total = terms.fold(start, |total, (a, b)| total + a * b);
            let total = if ty.is_float() {
                Scalar::float(ty, total)
            } else {
                Scalar::int(ty, total as i128)
            };
            registers[result as usize] = total.bits;
        }
    }
}
