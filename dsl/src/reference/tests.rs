use super::*;
use crate::ErrorKind;
use crate::builder::{self, Attributes, Builder, Value};

/// Gives the result from a way to read the vector, and its length.
type Body = fn(&Builder, &dyn Fn(Value<usize>) -> Value<f32>, Value<usize>) -> Value<f32>;

/// Runs a kernel of a vector of floats that gives one float.
fn result(x: &[f32], body: Body) -> Result<Bounded, Stop> {
    let program = builder::program("test", Attributes::default(), |b| {
        let n = b.size("N");
        let x = b.array::<f32, 1>("x", [n]);
        body(b, &|i| x.get([i]), n)
    });
    let x =
        Elements::new(Type::F32, vec![x.len()], x.iter().flat_map(|x| x.to_le_bytes()).collect());
    Ok(run(&program.unwrap(), &[x], 10_000)?.arrays[0].1.get(0).unwrap())
}

fn sum(b: &Builder, x: &dyn Fn(Value<usize>) -> Value<f32>, n: Value<usize>) -> Value<f32> {
    let sum = b.variable("sum", b.constant(0.0f32));
    b.range(0, n).for_each("i", |i| sum.set([], sum.get([]) + x(i)));
    sum.get([])
}

fn float(value: f32) -> Scalar {
    Scalar::float(Type::F32, value.into())
}

#[test]
fn a_sum_of_small_integers_is_exact() {
    let total = result(&[3.0, -8.0, 0.5, 100.0], sum).unwrap();
    assert!(total.admits(float(95.5)) && !total.admits(float(95.5f32.next_up())));
}

#[test]
fn every_order_of_a_sum_is_admitted_and_a_lost_term_is_not() {
    let mut x: Vec<f32> = (1..200).map(|i| 1.0 / i as f32).chain([300.0]).collect();
    let total = result(&x, sum).unwrap();
    for turn in 0..200 {
        x.rotate_left(turn % 7);
        x.reverse();
        assert!(total.admits(float(x.iter().sum())));
    }
    assert!(!total.admits(float(x.iter().filter(|&&x| x != 0.1).sum())));
}

#[test]
fn infinity_and_nan_are_told_apart_unless_an_order_overflows() {
    let infinite = result(&[1.0, f32::INFINITY], sum).unwrap();
    assert!(infinite.admits(float(f32::INFINITY)) && !infinite.admits(float(f32::NAN)));
    assert!(!result(&[f32::MAX, -f32::MAX, f32::MAX], sum).unwrap().is_known());
}

#[test]
fn a_branch_that_rounding_decides_may_go_either_way() {
    let sign = |b: &Builder, x: &dyn Fn(Value<usize>) -> Value<f32>, n| {
        b.if_else(sum(b, x, n).gt(0.0), || b.constant(1.0), || b.constant(2.0))
    };
    let near = result(&[0.1, 0.2, -0.3], sign).unwrap();
    assert!(near.admits(float(1.0)) && near.admits(float(2.0)));
    assert!(!result(&[0.1, 0.2, -0.25], sign).unwrap().admits(float(2.0)));
}

#[test]
fn faults_and_long_runs_stop() {
    let past_the_end = result(&[1.0], |_, x, n| x(n));
    assert!(
        matches!(past_the_end, Err(Stop::Fault(error)) if error.kind() == ErrorKind::OutOfBounds)
    );
    assert!(matches!(result(&[1.0; 9000], sum), Err(Stop::TooLarge)));
}
