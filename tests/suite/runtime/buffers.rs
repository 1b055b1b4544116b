//! Device, pinned and managed buffers, their views, and copies between them.

use nestrel::ErrorKind::{OutOfBounds, Shape, WrongDevice};
use nestrel::ndarray::{Array2, Array3, ArrayD, Axis, IxDyn, Slice, s};
use nestrel::prelude::*;

use super::kernels::{add, copy, fold_often, saxpy};
use super::{ramp, refused};

fn round_trip<T: Element>(device: &Device, values: &[T]) -> nestrel::Result<()> {
    assert_eq!(device.upload::<T, 1>(values)?.to_vec()?, values);
    assert_eq!(device.zeros::<T, 2>([2, 3])?.to_vec()?, [T::default(); 6]);
    let reversed = nestrel::ndarray::aview1(values).slice_move(s![..;-1]);
    assert_eq!(device.upload(&reversed)?.to_vec()?, reversed.to_vec());
    Ok(())
}

fn cube() -> Array3<u16> {
    Array3::from_shape_fn((4, 5, 6), |(i, j, k)| (i * 100 + j * 10 + k) as u16)
}

device_tests! {
    fn a_buffer_is_reshaped_and_indexed(device) {
        let mut buffer = device.upload(&Vec::from_iter(0..24))?;
        let cube = buffer.reshape([2, 3, 4])?;
        assert_eq!(cube.index_axis::<2>(0, 1)?.index_axis::<1>(0, 2)?.to_vec()?, [20, 21, 22, 23]);
        assert_eq!(cube.index_axis::<2>(1, 1)?.to_vec()?, [4, 5, 6, 7, 16, 17, 18, 19]);
        assert_eq!(cube.index_axis::<2>(2, 3)?.to_vec()?, [3, 7, 11, 15, 19, 23]);
        refused(cube.index_axis::<2>(1, 3), OutOfBounds, &["axis 1 of shape [2, 3, 4]"]);
        refused(cube.index_axis::<2>(3, 0), Shape, &["no axis 3"]);
        refused(cube.reshape([5, 5]), Shape, &["the numbers of elements differ"]);
        refused(cube.slice(1, 1..)?.reshape([16]), Shape, &["it has gaps"]);
        buffer.reshape_mut([6, 4])?.index_axis_mut(0, 1)?.copy_from(&[0; 4])?;
        assert_eq!(buffer.to_vec()?[3..9], [3, 0, 0, 0, 0, 8]);
    }

    fn every_width_makes_the_round_trip(device) {
        round_trip(device, &[true, false, false])?;
        round_trip(device, &[f16::ONE, f16::MIN])?;
        round_trip(device, &[1.5f32, -2.0, 3.0])?;
        round_trip(device, &[i64::MIN, 1, 2])?;
        round_trip::<u8>(device, &[])?;
        assert_eq!(device.upload(&3.5f64)?.to_vec()?, [3.5]);
    }

    fn views_read_and_write_only_their_part(device) {
        for (axis, range) in [(0, 1..3), (1, 2..5), (2, 1..4), (2, 5..6), (1, 5..5)] {
            let (mut expected, mut buffer) = (cube(), device.upload(&cube())?);
            let mut part = expected.slice_axis_mut(Axis(axis), Slice::from(range.clone()));
            let view = buffer.slice(axis, range.clone())?;
            assert_eq!(view.shape(), part.shape());
            assert_eq!(view.to_vec()?, part.iter().copied().collect::<Vec<_>>());

            part += 1000;
            buffer.slice_mut(axis, range)?.copy_from(&part)?;
            let mut found = Array3::zeros((6, 5, 4)).reversed_axes();
            buffer.download(&mut found)?;
            assert_eq!(found, expected);
        }
    }

    fn views_of_views_copy_on_the_device(device) {
        let (from, mut to) = (device.upload(&cube())?, device.zeros::<u16, 3>([3, 4, 9])?);
        let source = from.slice(0, 1..)?;
        let source = source.slice(1, 3..)?;
        to.slice_mut(1, ..2)?.slice_mut(2, 6..)?.copy_from(&source.slice(2, 1..=3)?)?;
        let mut expected = Array3::zeros((3, 4, 9));
        expected.slice_mut(s![.., ..2, 6..]).assign(&cube().slice(s![1.., 3.., 1..4]));
        assert_eq!(to.to_vec()?, expected.into_raw_vec_and_offset().0);
    }

    fn kernels_take_views_with_gaps(device) {
        let host = Array2::from_shape_vec((40, 37), ramp(40 * 37))?;
        let (x, mut y) = (device.upload(&host)?, device.upload(&host)?);
        add(device, &x.slice(1, 1..34)?, &mut y.slice_mut(1, 4..)?)?;
        let mut expected = host.clone();
        expected.slice_mut(s![.., 4..]).scaled_add(1.0, &host.slice(s![.., 1..34]));
        assert_eq!(y.to_vec()?, expected.into_raw_vec_and_offset().0);
    }

    /// Large enough for several threads, with rows that straddle the chunks.
    fn large_copies_are_staged_exactly(device) {
        let host = Array2::from_shape_fn((1201, 5003), |(i, j)| (i * 5003 + j) as u32);
        let mut buffer = device.upload(&host)?;
        assert!(buffer.to_vec()? == host.as_slice().unwrap());

        let mut wide = Array2::zeros((1201, 5004));
        buffer.download(&mut wide.slice_mut(s![..;-1, 1..]))?;
        assert!(wide.slice(s![..;-1, 1..]) == host && wide.column(0).iter().all(|&gap| gap == 0));
        buffer.copy_from(&wide.slice(s![.., 1..]))?;
        assert!(buffer.to_vec()?[..5003] == *host.row(1200).as_slice().unwrap());
    }

    fn bad_views_and_copies_are_refused(device) {
        let mut buffer = device.zeros::<f32, 2>([2, 3])?;
        refused(buffer.slice(2, 0..1), Shape, &["no axis 2"]);
        refused(buffer.slice(1, 1..4), OutOfBounds, &["1..4", "axis 1", "[2, 3]"]);
        refused(buffer.slice(1, (buffer.len() - 4)..1), OutOfBounds, &["2..1"]);
        refused(buffer.slice_mut(0, ..=usize::MAX), OutOfBounds, &[]);
        refused(buffer.copy_from(&[[0.0; 2]; 3]), Shape, &["[3, 2]", "[2, 3]"]);
        refused(buffer.download(&mut [[0.0; 4]; 2]), Shape, &["[2, 4]"]);
        refused(device.upload::<f32, 2>(&ArrayD::zeros(IxDyn(&[1; 9]))), Shape, &["rank 9"]);
    }

    fn a_buffer_of_another_device_is_refused(device) {
        let other = Device::simulator_of(&Target::sm_75())?;
        let (foreign, mut own) = (other.upload(&[1.0f32])?, device.upload(&[2.0f32])?);
        refused(copy(device, &foreign, &mut own), WrongDevice, &["`x`", "simulator (sm_75)"]);
        refused(own.copy_from(&foreign), WrongDevice, &["the source"]);
        assert_eq!(own.to_vec()?, [2.0]);
    }

    fn pinned_buffers_are_host_arrays(device) {
        let (mut x, mut y) = (device.pinned::<f32, 1>([300])?, device.pinned::<f32, 1>([300])?);
        x.as_mut_slice()?.copy_from_slice(&ramp(300));
        saxpy(device, 2.0, &x, &mut y)?;
        assert!(y.as_slice()?.iter().zip(ramp(300)).all(|(&y, x)| y == 2.0 * x));

        let mut buffer = device.upload(&x)?;
        saxpy(device, -1.0, &y, &mut buffer)?;
        buffer.download(&mut y)?;
        assert_eq!(y.as_slice()?[299], -299.0);
        x.copy_from(&[5.0; 300])?;
        assert_eq!(x.to_vec()?, [5.0; 300]);
    }

    fn managed_buffers_are_used_in_place(device) {
        let device = device.new_stream()?;
        let mut x = device.managed::<f32, 1>([1000])?;
        x.as_mut_slice()?.fill(1.0);
        fold_often(&device, 10, &mut x)?;
        assert_eq!(x.as_slice()?, [1024.0; 1000]);
        assert_eq!((device.counters().uploads, device.counters().downloads), (0, 0));
    }
}

device_tests! {
    ["cuda"]

    fn copies_reach_past_four_gibibytes(device) {
        let (device, columns) = (device.new_stream()?, (1 << 31) + 5);
        let mut buffer = device.zeros::<u8, 2>([3, columns])?;
        buffer.slice_mut(1, columns - 2..)?.copy_from(&[[1, 2], [3, 4], [5, 6]])?;
        assert_eq!(buffer.slice(1, columns - 3..)?.to_vec()?, [0, 1, 2, 0, 3, 4, 0, 5, 6]);
    }
}
