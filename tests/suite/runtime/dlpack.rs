//! DLPack tensors, against a declaration of the struct that is the test's own.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use nestrel::ErrorKind::{Shape, WrongDevice};
use nestrel::prelude::*;

use super::refused;

#[repr(C)]
struct Tensor {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Tensor),
    flags: u64,
    data: *mut f32,
    device: [i32; 2],
    rank: i32,
    element: [u8; 4],
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    // The lender's own.
    lists: [[i64; 2]; 2],
    _loan: Arc<()>,
}

/// A matrix of 2 by 3 in `data`, from its second element on, after `change`.
fn lend(data: &mut [f32; 9], loans: &Arc<()>, change: impl FnOnce(&mut Tensor)) -> NonNull<c_void> {
    unsafe extern "C" fn delete(tensor: *mut Tensor) {
        // SAFETY: it is the box below.
        drop(unsafe { Box::from_raw(tensor) });
    }
    let tensor = Box::leak(Box::new(Tensor {
        version: [1, 1],
        manager: null_mut(),
        deleter: delete,
        flags: 0,
        data: data.as_mut_ptr(),
        device: [1, 0],
        rank: 2,
        element: [2, 32, 1, 0],
        shape: null_mut(),
        strides: null_mut(),
        byte_offset: 4,
        lists: [[2, 3], [4, 1]],
        _loan: loans.clone(),
    }));
    (tensor.shape, tensor.strides) = (tensor.lists[0].as_ptr(), tensor.lists[1].as_ptr());
    change(tensor);
    NonNull::from(tensor).cast()
}

gpu_kernel! {
    fn double<M, N>(x: &mut [f32; [M, N]]) {
        x.iter_mut().flatten().for_each(|x| *x *= 2.0);
    }
}

device_tests! {
    ["cpu", "cuda"]

    /// On a GPU the two sides are streams, and the host never waits between them.
    fn a_buffer_goes_out_and_comes_back(device) {
        let (first, second) = (device.new_stream()?, device.new_stream()?);
        let handle = |device: &Device| device.cudarc_stream().map_or(null_mut(), |it| it.cu_stream().cast());
        let mut x = first.upload(&vec![1.0f32; 1 << 22].shaped([1 << 11; 2])?)?;
        (0..20).try_for_each(|_| double(&first, &mut x))?;
        // SAFETY: both streams outlive the tensor, which is given away once.
        let mut taken = unsafe {
            let tensor = x.into_dlpack(handle(&second))?;
            let seen = tensor.cast::<Tensor>().as_ptr();
            assert_eq!(((*seen).version[0], (*seen).rank, (*seen).element), (1, 2, [2, 32, 1, 0]));
            assert_eq!((*(*seen).shape, *(*seen).strides, *(*seen).strides.add(1)), (2048, 2048, 1));
            second.from_dlpack::<f32, 2>(tensor, handle(&second))?
        };
        double(&second, &mut taken)?;
        assert!(taken.to_vec()?.iter().all(|&x| x == 2_097_152.0));
        assert_eq!((second.memory_use().peak, first.memory_use().in_use), (0, 16 << 20));
        drop(taken);
        assert_eq!(first.memory_use().in_use, 0);
    }
}

host_tests! {
    fn a_foreign_tensor_is_used_in_place() {
        let (device, loans, mut data) = (Device::cpu(), Arc::new(()), [1.0; 9]);
        // SAFETY: the tensors are valid, and nothing else uses the data meanwhile.
        unsafe {
            double(&device, &mut device.from_dlpack::<f32, 2>(lend(&mut data, &loans, |_| {}), null_mut())?)?;
            assert_eq!(data, [1.0, 2.0, 2.0, 2.0, 1.0, 2.0, 2.0, 2.0, 1.0]);
            let dense = lend(&mut data, &loans, |it| (it.strides, it.flags) = (null_mut(), 1));
            let view = device.view_dlpack::<f32, 2>(dense, null_mut())?;
            assert_eq!((view.to_vec()?, Arc::strong_count(&loans)), (vec![2.0, 2.0, 2.0, 1.0, 2.0, 2.0], 2));
            let empty = lend(&mut [0.0; 9], &loans, |it| (it.data, it.byte_offset, it.lists) = (null_mut(), 0, [[0, 3], [0, 0]]));
            double(&device, &mut device.from_dlpack::<f32, 2>(empty, null_mut())?)?;
        }
        assert_eq!(Arc::strong_count(&loans), 1);
    }

    fn a_tensor_that_does_not_fit_is_refused_and_deleted() {
        type Change = fn(&mut Tensor);
        let cases: [(Change, _, _); 10] = [
            (|it| it.version[0] = 2, Shape, "DLPack 2"),
            (|it| it.device = [2, 1], WrongDevice, "is on cuda:1, not on cpu"),
            (|it| it.element = [0, 32, 1, 0], Shape, "must hold f32, but holds i32"),
            (|it| it.element[2] = 4, Shape, "4 lanes"),
            (|it| it.rank = 1, Shape, "must have rank 2"),
            (|it| it.flags = 1, Shape, "read-only"),
            (|it| it.lists[1] = [1, 2], Shape, "not row-major"),
            (|it| it.lists[1] = [0, 1], Shape, "not row-major"),
            (|it| it.lists[1] = [-3, 1], Shape, "not row-major"),
            (|it| it.byte_offset = 2, Shape, "not aligned"),
        ];
        let (loans, mut data) = (Arc::new(()), [1.0; 9]);
        // SAFETY: each is refused before its elements are used.
        unsafe {
            for (change, kind, words) in cases {
                refused(Device::cpu().from_dlpack::<f32, 2>(lend(&mut data, &loans, change), null_mut()), kind, &[words]);
            }
            refused(Device::simulator().zeros::<f32, 1>([1])?.into_dlpack(null_mut()), WrongDevice, &["simulator"]);
        }
        assert_eq!(Arc::strong_count(&loans), 1);
    }
}
