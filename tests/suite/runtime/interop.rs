//! Sharing memory and streams with cudarc, cuBLAS and NCCL.

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;
use cudarc::nccl::{self, Comm, ReduceOp};
use nestrel::ErrorKind::{Shape, WrongDevice};
use nestrel::prelude::*;

use super::kernels::{add, copy, fold_often, saxpy};
use super::{ramp, refused};

const LEN: usize = 1 << 24;

fn has_cublas() -> bool {
    // SAFETY: this only loads the library.
    Device::cuda(0).is_ok() && unsafe { cudarc::cublas::sys::is_culib_present() }
}

fn has_nccl() -> bool {
    // SAFETY: this only loads the library.
    Device::cuda(0).is_ok() && unsafe { nccl::sys::is_culib_present() }
}

device_tests! {
    ["cuda"]

    fn cudarc_slices_are_arguments_on_their_own_stream(_gpu) {
        let stream = CudaContext::new(0)?.new_stream()?;
        let device = Device::from_cudarc(stream.clone())?;
        let (x, mut y) = (stream.clone_htod(&ramp(6))?, stream.alloc_zeros::<f32>(6)?);
        add(&device, &x.shaped([2, 3])?, &mut y.shaped_mut([2, 3])?)?;
        saxpy(&device, 10.0, &x.slice(1..3), &mut y.slice_mut(4..))?;
        assert_eq!(stream.clone_dtoh(&y)?, [0.0, 1.0, 2.0, 3.0, 14.0, 25.0]);
        assert_eq!((device.counters().uploads, device.counters().waits), (0, 0));
        refused(copy(&Device::cpu(), &x, &mut [0.0; 6]), WrongDevice, &["`x`", "cuda:0"]);
        let per_thread = stream.context().per_thread_stream();
        refused(Device::from_cudarc(per_thread), WrongDevice, &["per-thread"]);
    }

    fn cudarc_slices_are_ordered_across_streams(_gpu) {
        let (device, context) = (Device::cuda(0)?, CudaContext::new(0)?);
        for stream in [context.default_stream(), context.new_stream()?] {
            let mut x = stream.clone_htod(&vec![1.0f32; LEN])?;
            fold_often(&device, 20, &mut x)?;
            assert_eq!(stream.clone_dtoh(&x.slice(LEN - 1..))?, [1_048_576.0]);
        }
    }

    fn cudarc_takes_our_buffers_on_any_stream(device) {
        let device = device.new_stream()?;
        let own = device.cudarc_stream().unwrap().clone();
        for stream in [own.context().new_stream()?, own] {
            let mut x = device.zeros::<f32, 1>([LEN])?;
            stream.memcpy_htod(&vec![1.0f32; LEN], &mut x.as_cudarc_mut()?)?;
            fold_often(&device, 20, &mut x)?;
            assert_eq!(stream.clone_dtoh(&x.slice(0, LEN - 1..)?.as_cudarc()?)?, [1_048_576.0]);
        }
        refused(device.zeros::<f32, 2>([2, 2])?.slice(1, ..1)?.as_cudarc(), Shape, &["gaps"]);
    }
}

host_tests! {
    fn only_a_gpu_lends_to_cudarc() {
        refused(Device::cpu().zeros::<f32, 1>([1])?.as_cudarc(), WrongDevice, &["belongs to cpu"]);
    }

    fn cublas_multiplies_between_our_kernels() if has_cublas {
        let device = Device::cuda(0)?;
        let blas = CudaBlas::new(device.cudarc_stream().unwrap().clone())?;
        let (mut a, b) = (device.zeros([2, 2])?, device.upload(&[[5.0f32, 6.0], [7.0, 8.0]])?);
        let mut c = device.zeros([2, 2])?;
        add(&device, &[[1.0, 2.0], [3.0, 4.0]], &mut a)?;
        let (transa, transb, alpha, beta) = (CUBLAS_OP_N, CUBLAS_OP_N, 1.0, 0.0);
        let [m, n, k, lda, ldb, ldc] = [2; 6];
        let config = GemmConfig { transa, transb, m, n, k, alpha, lda, ldb, beta, ldc };
        // SAFETY: each matrix is 2 by 2. cuBLAS is column-major, so b · a there is a · b here.
        unsafe { blas.gemm(config, &b.as_cudarc()?, &a.as_cudarc()?, &mut c.as_cudarc_mut()?)? };
        add(&device, &a, &mut c)?;
        assert_eq!(c.to_vec()?, [20.0, 24.0, 46.0, 54.0]);
    }

    /// Has one rank on each GPU.
    fn nccl_sums_our_buffers() if has_nccl {
        let failed = |error: nccl::result::NcclError| format!("{error:?}");
        let devices: Vec<_> = (0..).map_while(|ordinal| Device::cuda(ordinal).ok()).collect();
        let streams = devices.iter().filter_map(Device::cudarc_stream).cloned().collect();
        let ranks = Comm::from_devices(streams).map_err(failed)?;
        let mut buffers = Vec::new();
        for device in &devices {
            let mut part = device.upload(&[1.0f32; 1000])?;
            fold_often(device, 3, &mut part)?;
            buffers.push((part, device.zeros::<f32, 1>([1000])?));
        }
        nccl::group_start().map_err(failed)?;
        for (rank, (part, sum)) in ranks.iter().zip(&mut buffers) {
            let (part, mut sum) = (part.as_cudarc()?, sum.as_cudarc_mut()?);
            rank.all_reduce(&part, &mut sum, &ReduceOp::Sum).map_err(failed)?;
        }
        nccl::group_end().map_err(failed)?;
        for (_, sum) in &buffers {
            assert_eq!(sum.to_vec()?, [8.0 * ranks.len() as f32; 1000]);
        }
        println!("ranks: {}", ranks.len());
    }
}
