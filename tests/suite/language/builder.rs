//! The builder, used by hand.

use nestrel::builder::{Attributes, Builder, Memory, Value};
use nestrel::prelude::*;
use nestrel::{Arg, ErrorKind, Kernel};

use super::fails;

gpu_kernel! {
    fn square_all<N>(x: &mut [i32; N]) -> usize {
        for i in 0..N {
            x[i] *= x[i];
        }
        N
    }
}

#[track_caller]
fn refused(words: &str, body: impl FnOnce(&Builder)) -> nestrel::Error {
    fails(Kernel::build("misuse", body), ErrorKind::Compile, words)
}

device_tests! {
    fn a_stencil_chosen_at_run_time(device) {
        let taps = [(0, 0.5f32), (2, -1.0), (3, 2.0)];
        let kernel = Kernel::build_with("stencil", Attributes::default().parallel(), |b| {
            let n = b.size("N");
            let gain = b.scalar::<f32>("gain");
            let x = b.array::<f32, 1>("x", [n]);
            let y = b.array_mut::<f32, 1>("y", [n - 3]);
            b.range(0, n - 3).parallel().for_each("i", |i| {
                let terms = taps.iter().map(|&(offset, weight)| weight * x.get([i + offset]));
                y.set([i], terms.fold(b.constant(0.0), |sum, term| sum + term).max(0.0) * gain);
            });
        })?;
        let (x, mut y) = ((0..50).map(|i| (i * i % 17) as f32).collect::<Vec<_>>(), [0.0f32; 47]);
        kernel.call(device, &mut [Arg::scalar(2.0f32), Arg::array(&x), Arg::array_mut(&mut y)])?;
        let expected = |i: usize| (0.5 * x[i] - x[i + 2] + 2.0 * x[i + 3]).max(0.0) * 2.0;
        assert_eq!(y, std::array::from_fn(expected));
    }

    fn control_flow_and_results(device) {
        let kernel = Kernel::build("search", |b| {
            let n = b.size("N");
            let x = b.array::<i32, 1>("x", [n]);
            let last_negative = b.block(|found| {
                b.range(0, n).rev().for_each("i", |i| {
                    b.when(b.and(i.gt(0), || x.get([i - 1]).lt(0)), || found.exit(i - 1));
                });
                n
            });
            let value = b.variable("value", x.get([b.constant(0)]));
            let steps = b.variable("steps", b.constant(0u32));
            let steps = b.repeat(|done| {
                let v = value.get([]);
                b.when(b.or(v.eq(1), || v.lt(0)), || done.exit(steps.get([])));
                value.set([], b.if_else((v % 2).eq(0), || v / 2, || 3 * v + 1));
                steps.set([], steps.get([]) + 1);
            });
            (last_negative, steps)
        })?;
        let results = kernel.call(device, &mut [Arg::array(&[27, -1, 4, -2, 5, -3])])?;
        assert_eq!((results.scalar::<usize>(0)?, results.scalar::<u32>(1)?), (3, 111));
    }

    fn views_tables_and_calls(device) {
        let kernel = Kernel::build("mixed", |b| {
            let [two, three] = [2, 3].map(|n| b.constant(n));
            let y = b.array_mut::<i32, 2>("y", [two, three]);
            let table = b.table("table", [3, 2], &[1, 2, 3, 4, 5, 6]);
            let row = b.temporary("row", b.constant(-1), [three]).place_in(Memory::Global);
            row.slice::<1>(&[(1..).into()]).copy_from(table.slice(&[(..2).into(), 1.into()]));
            y.slice::<1>(&[1.into()]).swap_with(row);
            square_all::inline(y.reshape([two * three]))
        })?;
        let mut y = ndarray::Array2::from_elem([2, 3], 3);
        assert_eq!(kernel.call(device, &mut [Arg::array_mut(&mut y)])?.scalar::<usize>(0)?, 6);
        assert_eq!(y, ndarray::array![[9, 9, 9], [1, 4, 16]]);
    }

    fn an_assertion_names_its_function_and_line(device) {
        let kernel = Kernel::build("outer", |b| {
            let n = b.scalar::<usize>("n");
            b.function("inner", Attributes::default(), |_| b.assert(n.lt(3), "{} is too many", &[n]));
        })?;
        let line = line!() - 2;
        let error = fails(kernel.call(device, &mut [Arg::scalar(5usize)]), ErrorKind::Assertion, "5 is too many");
        assert_eq!((error.kernel(), error.location()), (Some("inner"), Some((file!(), line))));
    }

    fn a_macro_kernel_is_called_like_any_other(device) {
        let mut x = [2, -3];
        square_all::kernel().call(device, &mut [Arg::array_mut(&mut x)])?;
        assert_eq!(x, [4, 9]);
    }
}

host_tests! {
    fn a_value_cannot_leave_its_loop() {
        let error = refused("after the end of the loop", |b| {
            let mut last = b.constant(0);
            b.range(0, b.scalar::<usize>("n")).for_each("i", |i| last = i);
            let _ = last + 1;
        });
        assert_eq!(error.location(), Some((file!(), line!() - 2)));
    }

    fn a_label_cannot_leave_its_block() {
        refused("after the end of", |b| {
            let mut kept = None;
            b.block(|label| kept = Some(label));
            kept.into_iter().for_each(|label| label.exit(()));
        });
    }

    fn a_value_belongs_to_one_build() {
        let mut kept: Vec<Value<f32>> = Vec::new();
        Kernel::build("first", |b| {
            let x = b.scalar("x");
            refused("outside the build", |_| kept.push(x + 1.0));
            kept.push(x * 2.0);
        })?;
        refused("outside the build", |b| kept.push(b.constant(1.0) + kept[1]));
        let orphan = kept[1].sqrt();
        fails(Kernel::build("second", |_| orphan), ErrorKind::Compile, "outside the build");
    }

    fn a_panic_leaves_the_builder_usable() {
        Kernel::build("outer", |b| {
            let x = b.scalar::<f32>("x");
            let inner = || Kernel::build::<()>("inner", |_| std::panic::resume_unwind(Box::new(())));
            assert!(std::panic::catch_unwind(inner).is_err());
            x + 1.0
        })?;
    }

    fn bad_declarations_are_refused() {
        refused("`N` must stand alone", |b| _ = b.array::<f32, 1>("x", [b.size("N") + 1]));
        refused("`x` is declared twice", |b| _ = [b.scalar::<u8>("x"), b.scalar("x")]);
        refused("move it to the top level", |b| b.block(|_| _ = b.size("N")));
        refused("cannot be checked before launch", |b| {
            b.array::<f32, 1>("x", [b.scalar::<f32>("n").cast()]);
        });
        refused("more than 8 axes", |b| _ = b.array::<f32, 9>("x", [b.constant(1); 9]));
        refused("cannot have shape [2, 2]", |b| _ = b.table("t", [2, 2], &[1, 2, 3]));
    }

    fn bad_views_and_hints_are_refused() {
        let matrix = |b: &Builder| b.array::<f32, 2>("x", [b.size("M"), b.size("N")]);
        refused("has rank 1, and not 2", |b| _ = matrix(b).slice::<2>(&[0.into()]));
        refused("3 subscripts", |b| _ = matrix(b).slice::<0>(&[0.into(); 3]));
        refused("no axis 2", |b| _ = matrix(b).extent(2));
        refused("only a temporary", |b| _ = matrix(b).place_in(Memory::Shared));
        refused("tile sizes", |b| _ = b.range(0, b.constant(4)).tile(&[0]));
        refused("only one of", |b| _ = b.range(0, b.constant(4)).serial().threads());
        refused("cannot be reversed", |b| _ = b.range_from(b.constant(4)).rev());
        refused("one `{}` for each", |b| b.assert(b.constant(true), "{}", &[]));
    }
}
