//! Arguments for any program. Floats are small multiples of a quarter, so that their sums are exact.

use nestrel_dsl::ir::*;
use nestrel_dsl::reference::Elements;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

const MOST_ELEMENTS: i128 = 60_000;
const SIZES: [i128; 22] =
    [1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 64, 65, 72];
const LONG_SIZES: [i128; 9] = [130, 256, 515, 768, 1030, 2052, 4099, 9000, 20_001];

/// Values for `Signature::integers`.
pub fn integers(program: &Program, random: &mut SmallRng) -> Vec<i128> {
    let pick = |from: &[i128], random: &mut SmallRng| from[random.random_range(0..from.len())];
    let (common, sizes) = (pick(&SIZES, random), program.signature.sizes.len());
    let alike = [0.0, 0.0, 0.5, 1.0][random.random_range(0..4)];
    let mut values: Vec<_> = (0..program.signature.integers().count())
        .map(|at| match random.random_range(0..60) {
            0 => 0,
            _ if random.random_bool(alike) => common,
            _ if at >= sizes || sizes > 4 && random.random() => random.random_range(1..5),
            _ => pick(&SIZES, random),
        })
        .collect();
    if sizes > 0 && random.random_ratio(2, 3) {
        values[random.random_range(0..sizes)] = pick(&LONG_SIZES, random);
    }
    values
}

/// Shrinks `integers` until the program runs about so many `steps` at most.
pub fn shrink(program: &Program, integers: &mut [i128], steps: f64) -> Option<()> {
    fn count(block: &[Stmt], values: &mut [i128]) -> f64 {
        let mut sum = 0.0;
        for stmt in block {
            let mut trips = 1;
            match &stmt.kind {
                StmtKind::For(Loop { var, count, .. })
                | StmtKind::Repeat(Repeat { var, limit: count, .. }) => {
                    trips = Some(count.eval(&|var| values[var.id as usize]))
                        .filter(|&it| it < 1 << 40)
                        .unwrap_or(4);
                    values[var.id as usize] = trips / 2;
                }
                StmtKind::Let { var, value: Rvalue::Index(index) } => {
                    values[var.id as usize] = index.eval(&|var| values[var.id as usize])
                }
                _ => {}
            }
            sum +=
                1.0 + trips.max(0) as f64 * stmt.blocks().map(|it| count(it, values)).sum::<f64>();
        }
        sum
    }
    loop {
        let mut values = vec![1; program.var_count as usize];
        program
            .signature
            .integers()
            .zip(&*integers)
            .for_each(|((_, var), &it)| values[var.id as usize] = it);
        if count(&program.body, &mut values) <= steps {
            return Some(());
        }
        // A lone long size stays long where the others can give way.
        let longest = integers.iter().copied().max()?;
        let shorter =
            integers.iter().copied().filter(|&it| it < longest && it > 8 && longest > 100).max();
        let size = integers
            .iter_mut()
            .find(|it| **it == shorter.unwrap_or(longest))
            .filter(|it| **it > 2)?;
        *size = if *size % 16 == 0 { *size / 2 } else { *size * 2 / 3 };
    }
}

/// None if they would be too large.
pub fn draw(program: &Program, integers: &[i128], random: &mut SmallRng) -> Option<Vec<Elements>> {
    let value = |var| Some(integers[program.signature.integers().position(|it| it.1 == var)?]);
    let extent = |extent: &Index| extent.eval(&|var| value(var).unwrap_or(0));
    let extents = program.signature.arrays().flat_map(|(_, shape)| shape).map(extent);
    let extents: Vec<_> = extents.collect();
    // Integers serve as subscripts and offsets, so most lie below every extent.
    let least = extents.iter().copied().filter(|&extent| extent > 1).min().unwrap_or(1).min(100);
    let has_oddities = random.random_ratio(1, 4);
    let argument = |kind: &ParamKind| match kind {
        ParamKind::Scalar(var) => Some(Elements::scalar(match value(*var) {
            Some(value) => Scalar::int(var.ty, value),
            None => elements(var.ty, 1, least, false, random)[0],
        })),
        ParamKind::Array { array, shape, .. } => {
            let shape = shape.iter().map(|it| usize::try_from(extent(it)).ok());
            let (shape, ty): (Vec<_>, _) = (shape.collect::<Option<_>>()?, program[*array].ty);
            let length = shape.iter().try_fold(1usize, |length, &n| length.checked_mul(n))?;
            (length as i128 <= MOST_ELEMENTS).then_some(())?;
            let mut bytes = Vec::with_capacity(length * ty.bytes());
            for value in elements(ty, length, least, has_oddities, random) {
                bytes.extend_from_slice(&value.bits.to_le_bytes()[..ty.bytes()]);
            }
            Some(Elements::new(ty, shape, bytes))
        }
    };
    program.signature.params.iter().map(|param| &param.kind).map(argument).collect()
}

fn elements(ty: Type, length: usize, below: i128, odd: bool, random: &mut SmallRng) -> Vec<Scalar> {
    let range = match (random.random_range(0..6), ty.is_float()) {
        (0, _) => 0..2,
        (1, true) => -1..2,
        (2, true) => 1..5,
        (_, true) => -8..9,
        (1, false) => -8 * i128::from(ty.is_signed())..9,
        (_, false) => 0..below,
    };
    let unit = if random.random_ratio(1, 4) { 0.25 } else { 1.0 };
    let scalar = |number| match ty.is_float() {
        true => Scalar::float(ty, number as f64 * unit),
        false => Scalar::int(ty, number),
    };
    let (palette, is_sorted) = (Vec::from_iter(range.map(scalar)), random.random_ratio(1, 5));
    let mut noise = vec![0u8; length];
    random.fill(&mut noise[..]);
    let pick = |at| {
        if is_sorted { at * palette.len() / length } else { usize::from(noise[at]) % palette.len() }
    };
    let mut values: Vec<_> = (0..length).map(|at| palette[pick(at)]).collect();
    let oddities = match ty.is_float() {
        true => [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0].map(|it| Scalar::float(ty, it)),
        false => [ty.range().0, ty.range().1, ty.range().1 - 1, -1].map(|it| Scalar::int(ty, it)),
    };
    for _ in 0..if odd && length > 0 { random.random_range(0..4) } else { 0 } {
        // The ends are where a fold starts and finishes.
        let at = *[0, length - 1, random.random_range(0..length)].choose(random).unwrap_or(&0);
        values[at] = oddities[random.random_range(0..4)];
    }
    values
}
