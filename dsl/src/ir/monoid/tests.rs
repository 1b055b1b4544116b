//! The laws of each row: parts that are merged and applied give what the steps give in order.

use super::*;

struct Numbers;

impl Arithmetic for Numbers {
    type Value = Scalar;

    fn type_of(value: Scalar) -> Type {
        value.ty
    }

    fn constant(&mut self, value: Scalar) -> Scalar {
        value
    }

    fn compute(&mut self, ty: Type, op: Op, operands: &[Scalar]) -> Scalar {
        op.eval(operands, ty)
    }
}

const RANKS: [Rank; 4] = [
    Rank { least: true, or_equal: false },
    Rank { least: true, or_equal: true },
    Rank { least: false, or_equal: false },
    Rank { least: false, or_equal: true },
];

/// The element of the iterations with these numbers.
fn part(
    monoid: Monoid,
    items: &[Vec<Scalar>],
    numbers: impl Iterator<Item = usize>,
) -> Vec<Scalar> {
    let stamped = |number: usize| {
        let stamp = monoid.chooses().then(|| Scalar::int(Type::U32, number as i128 + 1));
        items[number].iter().copied().chain(stamp).collect::<Vec<_>>()
    };
    let identity = monoid.identity(&stamped(0).iter().map(|it| it.ty).collect::<Vec<_>>());
    numbers.fold(identity, |part, number| monoid.step(&part, &stamped(number), None, &mut Numbers))
}

/// What the steps give in order, and then by each way of cutting them into three parts.
fn every_way(monoid: Monoid, state: &[Scalar], items: &[Vec<Scalar>]) -> Vec<Vec<Scalar>> {
    let step =
        |state: Vec<Scalar>, item: &Vec<Scalar>| monoid.step(&state, item, None, &mut Numbers);
    let merge = |a: &[Scalar], b: &[Scalar]| monoid.merge(a, b, &mut Numbers);
    let apply = |mut element: Vec<Scalar>| {
        let stamp = monoid.chooses().then(|| element.pop()).flatten();
        monoid.step(state, &element, stamp.map(|it| Scalar::bool(it.bits != 0)), &mut Numbers)
    };
    let mut results = vec![items.iter().fold(state.to_vec(), step)];
    for (first, second) in (0..=items.len()).flat_map(|a| (a..=items.len()).map(move |b| (a, b))) {
        let [a, b, c] =
            [0..first, first..second, second..items.len()].map(|run| part(monoid, items, run));
        results.extend([merge(&merge(&a, &b), &c), merge(&a, &merge(&b, &c))].map(apply));
    }
    if !monoid.is_ordered() {
        let [even, odd] = [0, 1].map(|first| part(monoid, items, (first..items.len()).step_by(2)));
        results.extend([merge(&even, &odd), merge(&odd, &even)].map(apply));
    }
    results
}

/// Picks from `values`, by a fixed sequence.
fn picker(values: &[Scalar]) -> impl FnMut(usize) -> Vec<Scalar> {
    let mut state = 1u64;
    move |count| {
        let next = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            values[(state >> 33) as usize % values.len()]
        };
        (0..count).map(next).collect()
    }
}

fn bytes(ty: Type) -> Vec<Scalar> {
    (0..256).map(|bits| Scalar { ty, bits }).collect()
}

fn floats(values: &[f64]) -> Vec<Scalar> {
    values.iter().map(|&value| Scalar::float(Type::F32, value)).collect()
}

#[test]
fn operations_on_bytes_are_commutative_monoids() {
    for (op, ty) in Monoid::OPERATIONS.into_iter().flat_map(|op| [(op, Type::U8), (op, Type::I8)]) {
        if !op.accepts(&[ty, ty], ty) {
            continue;
        }
        let row =
            |&a: &Scalar| bytes(ty).iter().map(|&b| op.eval(&[a, b], ty).bits as usize).collect();
        let table: Vec<Vec<usize>> = bytes(ty).iter().map(row).collect();
        for (a, b) in (0..256).flat_map(|a| (0..256).map(move |b| (a, b))) {
            assert_eq!(
                (table[a][b], table[a][Monoid::neutral(op, ty).bits as usize]),
                (table[b][a], a)
            );
            let (left, first, second) = (&table[table[a][b]], &table[a], &table[b]);
            assert!((0..256).all(|c| left[c] == first[second[c]]), "{op:?} on {ty}");
        }
    }
}

#[test]
fn every_pair_of_byte_keys_is_ranked_as_in_order() {
    for (rank, ty) in RANKS.into_iter().zip([Type::U8, Type::I8, Type::I8, Type::U8]) {
        for (a, b) in bytes(ty).into_iter().flat_map(|a| std::iter::repeat(a).zip(bytes(ty))) {
            let keys = [a, b].into_iter().zip(1..).map(|(key, at)| vec![key, Scalar::int(ty, at)]);
            let (monoid, items) = (Monoid::Best(rank), keys.collect::<Vec<_>>());
            let [first, second] = [0, 1].map(|number| part(monoid, &items, number..number + 1));
            let whole = part(monoid, &items, 0..2);
            assert_eq!(monoid.merge(&first, &second, &mut Numbers), whole);
            assert_eq!(monoid.merge(&second, &first, &mut Numbers), whole);
        }
    }
}

#[test]
fn parts_give_the_result_in_order() {
    let oddities = floats(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -2.0, 2.0]);
    let ends = [0, 1, 127, 128, 255].map(|bits| Scalar { ty: Type::I8, bits }).to_vec();
    for values in [oddities, ends, bytes(Type::U8)] {
        let (ty, mut pick) = (values[0].ty, picker(&values));
        let operations = Monoid::OPERATIONS.into_iter().filter(|op| op.accepts(&[ty, ty], ty));
        let mut rows: Vec<_> = operations
            .flat_map(|op| [(Monoid::Op(op), 1, 1), (Monoid::Restarting(op), 1, 2)])
            .collect();
        rows.extend(RANKS.map(|rank| (Monoid::Best(rank), 2, 2)).into_iter().chain([(
            Monoid::Last,
            2,
            2,
        )]));
        rows.extend((1..=3).filter(|_| !ty.is_float()).map(|n| (Monoid::Affine(n), n, n * n + n)));
        for ((monoid, state, length), round) in
            rows.into_iter().flat_map(|row| (0..200).map(move |it| (row, it)))
        {
            let mut items: Vec<_> = (0..4).map(|_| pick(length as usize)).collect();
            if let Monoid::Restarting(_) = monoid {
                (0..4).for_each(|at| items[at][0] = Scalar::bool(round >> at & 1 == 1));
            }
            // Either zero may win a minimum, and all NaNs are one.
            let any_zero = matches!(monoid, Monoid::Op(op) | Monoid::Restarting(op) if matches!(op, Op::Min | Op::Max));
            let plain = |value: &Scalar| match ty.is_float().then(|| value.as_float()) {
                Some(number) if number.is_nan() => u64::MAX,
                Some(0.0) if any_zero => 0,
                _ => value.bits,
            };
            let results = every_way(monoid, &pick(state as usize), &items);
            let results: Vec<Vec<_>> =
                results.iter().map(|it| it.iter().map(plain).collect()).collect();
            assert!(results.iter().all(|it| *it == results[0]), "{monoid:?} of {items:?}");
        }
    }
}

#[test]
fn a_recurrence_in_floats_is_right_or_not_finite() {
    let values = floats(&[0.5, -1.0, 2.0, 0.0, -0.0, 3.0, 1.0, -0.25, f64::INFINITY, f64::NAN]);
    let mut pick = picker(&values);
    for _ in 0..2000 {
        let results =
            every_way(Monoid::Affine(1), &pick(1), &Vec::from_iter((0..4).map(|_| pick(2))));
        let numbers: Vec<_> = results.iter().map(|it| it[0].as_float()).collect();
        assert!(
            numbers
                .iter()
                .all(|it| *it == numbers[0] || !it.is_finite() && !numbers[0].is_finite())
        );
    }
}

#[test]
fn rescaled_sums_are_those_of_two_passes() {
    let values = floats(&[
        0.5,
        -1.0,
        80.0,
        0.0,
        -0.0,
        -90.0,
        7.0,
        f64::NEG_INFINITY,
        f64::INFINITY,
        f64::NAN,
    ]);
    let mut pick = picker(&values);
    for _ in 0..2000 {
        let items: Vec<_> =
            pick(4).into_iter().map(|x| vec![x, Scalar::float(Type::F32, 1.5)]).collect();
        let xs = || items.iter().map(|item| item[0].as_float()).filter(|&x| x != f64::NEG_INFINITY);
        let top = xs().fold(f64::NEG_INFINITY, f64::max);
        let expected: f64 = xs().map(|x| 1.5 * (x - top).exp()).sum();
        for result in
            every_way(Monoid::Rescaled(Math::Exp), &floats(&[f64::NEG_INFINITY, 0.0]), &items)
        {
            let found = result[1].as_float();
            assert!(
                found.is_nan() && expected.is_nan() || (found - expected).abs() < 1e-5,
                "{items:?}"
            );
        }
    }
}
