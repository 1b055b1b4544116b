//! What can be passed as an array, and what is refused.

use nestrel::ndarray::{Array2, ArrayD, IxDyn, ShapeBuilder, arr1, s};
use nestrel::prelude::*;
use nestrel::{Arg, ErrorKind::Shape};

use super::kernels::{add, copy, saxpy, sum};
use super::{ramp, refused};

gpu_kernel! {
    fn set_one<N>(at: usize, y: &mut [i32; N]) {
        y[at] = 42;
    }

    fn shrink<H>(x: &[f32; H], y: &mut [f32; H - 4]) {
        for i in 0..H - 4 {
            y[i] = x[i + 2];
        }
    }

    fn bump(by: &[i64; []], total: &mut [i64; []]) {
        total[[]] += by[[]];
    }
}

fn grid(rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(i, j)| (i * 100 + j) as f32)
}

device_tests! {
    fn sequences_and_references(device) {
        let mut y = [1.0f32; 3];
        saxpy(device, 1.0, &[1.0, 2.0, 3.0], &mut y)?;
        saxpy(device, 10.0, &vec![1.0, 2.0, 3.0], &mut y[..])?;
        saxpy(device, 100.0, &&Box::<[f32]>::from([1.0, 2.0, 3.0]), &mut &mut y)?;
        assert_eq!(y, [112.0, 223.0, 334.0]);

        let mut rows = vec![[1.0f32; 2]; 2];
        add(device, &[[1.0, 2.0], [3.0, 4.0]], &mut rows)?;
        assert_eq!(rows, [[2.0, 3.0], [4.0, 5.0]]);

        let mut total = 5i64;
        bump(device, &-7i64, &mut total)?;
        assert_eq!(total, -2);
    }

    fn ndarray_of_any_strides(device) {
        let (big, tall, row) = (grid(9, 12), grid(5, 4), arr1(&[1.0f32, 2.0, 3.0, 4.0, 5.0]));
        let broadcast = row.broadcast((4, 5)).unwrap();
        for x in [big.slice(s![1..5, 2..7]), big.slice(s![..8;-2, 1..11;-2]), tall.t(), broadcast] {
            for part in [s![2..6, 3..8], s![1..9;2, ..10;-2], s![..4;-1, 7..]] {
                let (mut y, mut expected) = (grid(9, 12), grid(9, 12));
                add(device, &x, &mut y.slice_mut(part))?;
                expected.slice_mut(part).scaled_add(1.0, &x);
                assert_eq!(y, expected);
            }
            let mut columns = Array2::zeros((4, 5).f());
            add(device, &x, &mut columns)?;
            assert_eq!(columns, x);
        }
    }

    fn a_shared_ndarray_is_copied_before_it_is_written(device) {
        let original = grid(3, 3).into_shared();
        let mut other = original.clone();
        add(device, &original, &mut other)?;
        assert_eq!((original, other), (grid(3, 3).into_shared(), (grid(3, 3) * 2.0).into_shared()));
    }

    fn flat_data_takes_a_shape(device) {
        let (x, mut y) = (arr1(&ramp(12)), device.upload(&[10.0f32; 6])?);
        add(device, &x.slice(s![..;-2]).shaped([2, 3])?, &mut y.shaped_mut([2, 3])?)?;
        assert_eq!(y.to_vec()?, [21.0, 19.0, 17.0, 15.0, 13.0, 11.0]);
        refused(y.shaped([4, 2]), Shape, &["[4, 2] has 8 elements", "has 6"]);
        refused(y.shaped([1 << 63, 2, 3]), Shape, &["has 6"]);
    }

    fn memref_descriptors(device) {
        let (x, mut y) = (ramp(6), vec![0.0f32; 9]);
        add(device, &x.strided(5, [2, 3], [-1, -2])?, &mut y.strided_mut(1, [2, 3], [5, 1])?)?;
        assert_eq!(y, [0.0, 5.0, 3.0, 1.0, 0.0, 0.0, 4.0, 2.0, 0.0]);
    }

    fn misaligned_views_are_exact(device) {
        let (x, mut y) = (ramp(1004), vec![-1.0f32; 1004]);
        copy(device, &x[1..1002], &mut y[2..1003])?;
        let expected = [&[-1.0; 2], &x[1..1002], &[-1.0]].concat();
        assert_eq!(y, expected);

        let (x, mut y) = (device.upload(&x)?, device.upload(&[-1.0f32; 1004])?);
        copy(device, &x.slice(0, 1..1002)?, &mut y.slice_mut(0, 2..1003)?)?;
        assert_eq!(y.to_vec()?, expected);
    }

    fn unwritten_elements_keep_their_values(device) {
        let mut y = [7; 8];
        set_one(device, 3, &mut y)?;
        assert_eq!(y, [7, 7, 7, 42, 7, 7, 7, 7]);
    }

    fn a_second_call_sees_what_the_host_changed(device) {
        let mut x = vec![1.0f32; 100];
        assert_eq!(sum(device, &x)?, 100.0);
        x[57] = 11.0;
        assert_eq!(sum(device, &x)?, 110.0);
    }

    fn empty_arrays_launch_nothing(device) {
        let device = device.new_stream()?;
        for shape in [[0, 0], [0, 5], [5, 0]] {
            add(&device, &[0.0f32; 0].shaped(shape)?, &mut device.zeros(shape)?)?;
        }
        assert_eq!(device.counters().launches, 0);
        assert_eq!(sum(&device, &[0.0f32; 0])?, 0.0);
        let endless = device.zeros([0, usize::MAX])?;
        refused(add(&device, &endless, &mut device.zeros(endless.shape())?), Shape, &["too large"]);
    }

    fn a_wrong_shape_names_its_cause(device) {
        let mut y = grid(2, 4);
        let message = "`y` has the shape [2, 4], but must be [M, N] = [2, 3]; \
                       N = 3 comes from axis 1 of `x`";
        refused(add(device, &grid(2, 3), &mut y), Shape, &["`add`", "kernels.rs:", message]);
        assert_eq!(y, grid(2, 4));
        refused(shrink(device, &[0.0; 3], &mut [0.0; 0]), Shape, &["[H - 4] = [-1]"]);
    }

    fn untyped_calls_are_checked(device) {
        let (kernel, x, mut y) = (saxpy::kernel(), [1.0f32; 2], [1.0f32; 2]);
        let call = |a, x| kernel.call(device, &mut [a, x, Arg::array(&[0.0f32; 2])]);
        refused(call(Arg::scalar(1.0f64), Arg::array(&x)), Shape, &["`a`", "f32", "f64"]);
        refused(call(Arg::scalar(1.0f32), Arg::array(&[1u8; 2])), Shape, &["`x`", "u8"]);
        refused(call(Arg::scalar(1.0f32), Arg::scalar(1.0f32)), Shape, &["`x`", "a scalar"]);
        let deep = ArrayD::<f32>::zeros(IxDyn(&[1; 9]));
        refused(call(Arg::scalar(1.0f32), Arg::array_dyn(&deep)), Shape, &["rank 1", "rank 9"]);
        refused(kernel.call(device, &mut []), Shape, &["takes 3 arguments, but got 0"]);
        let mut args = [Arg::scalar(2.0f32), Arg::array(&x), Arg::array(&y)];
        refused(kernel.call(device, &mut args), Shape, &["`y` is mutable"]);

        let mut args = [Arg::scalar(2.0f32), Arg::array(&x), Arg::array_mut(&mut y)];
        assert!(kernel.call(device, &mut args)?.is_empty());
        assert_eq!(y, [3.0; 2]);

        let results = sum::kernel().call(device, &mut [Arg::array(&y)])?;
        assert_eq!(results.scalar::<f32>(0)?, 6.0);
        assert_eq!(results.array::<f32>(0)?.into_raw_vec_and_offset().0, [6.0]);
        refused(results.scalar::<i32>(0), Shape, &["f32, not i32"]);
        refused(results.scalar::<f32>(1), Shape, &["no result 1"]);
    }
}

host_tests! {
    fn wrong_descriptors_are_refused() {
        let image = vec![0.0f32; 784];
        refused(image.strided(0, [1, 1, 28, 28], [1; 4]), Shape, &["overlap", "[784, 784, 28, 1]"]);
        refused(image[..10].strided(1, [1, 10], [10, 1]), Shape, &["overrun", "element 10"]);
        refused(image.strided(3, [5], [-1]), Shape, &["element -1"]);
        refused(image.strided(0, [2, 2], [0, 1]), Shape, &["overlap"]);
        refused(image.strided(usize::MAX, [usize::MAX; 2], [isize::MIN, 1]), Shape, &[]);
        assert_eq!(image[..0].strided(9, [0, 7], [1, 1])?.shape(), [0, 7]);
    }

    fn the_in_order_interpreter_takes_strided_arguments() {
        let (x, mut y) = (grid(3, 2), grid(2, 6));
        let (x, mut part) = (x.t(), y.slice_mut(s![.., ..;2]));
        add::kernel().call_in_order(&mut [Arg::array(&x), Arg::array_mut(&mut part)])?;
        let mut expected = grid(2, 6);
        expected.slice_mut(s![.., ..;2]).scaled_add(1.0, &x);
        assert_eq!(y, expected);
    }
}
