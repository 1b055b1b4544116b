//! What is copied, and what the pool keeps.

use nestrel::ErrorKind::OutOfMemory;
use nestrel::prelude::*;

use super::kernels::{copy, fold, fold_often, saxpy};
use super::{ramp, refused};

static CUBES: [f32; 5] = [0.0, 1.0, 8.0, 27.0, 64.5];

gpu_kernel! {
    fn cubes<N>(y: &mut [f32; N]) {
        for i in 0..N {
            y[i] = CUBES[i % 5];
        }
    }

    fn add_cubes<N>(y: &mut [f32; N]) {
        for i in 0..N {
            y[i] += CUBES[i % 5];
        }
    }

    fn spread<N>(len: usize, at: &[u32; N], y: &mut [f32; N]) {
        #[global]
        let mut wide = [0.0f32; len];
        for i in 0..N {
            wide[at[i] as usize] = 1.0;
        }
        for i in 0..N {
            y[i] = wide[i];
        }
    }

    fn fold_four_times<N>(x: &mut [f32; N]) {
        fold(x);
        fold(x);
        fold(x);
        fold(x);
    }
}

const LEN: usize = 1 << 16;

device_tests! {
    ["sim", "cuda"]

    fn only_what_is_needed_crosses_the_bus(device) {
        let device = device.new_stream()?;
        let (x, mut y) = (ramp(LEN), vec![0.0; LEN]);
        let mut crossings = |call: &dyn Fn(&mut [f32]) -> nestrel::Result<()>| {
            let before = device.counters();
            call(&mut y).map(|()| device.counters().since(&before))
        };
        let copied = crossings(&|y| copy(&device, &x, y))?;
        assert_eq!((copied.uploads, copied.downloads), (1, 1));
        assert_eq!([copied.uploaded_bytes, copied.downloaded_bytes], [4 * LEN as u64; 2]);
        let updated = crossings(&|y| saxpy(&device, 1.0, &x, y))?;
        assert_eq!((updated.uploads, updated.downloads), (2, 1));
        let looped = crossings(&|y| fold_often(&device, 5, y))?;
        assert_eq!((looped.uploads, looped.downloads), (1, 1));
    }

    fn a_table_goes_up_once(device) {
        let device = device.new_stream()?;
        for len in [7, 5000] {
            let mut y = device.zeros([len])?;
            cubes(&device, &mut y)?;
            add_cubes(&device, &mut y)?;
            assert_eq!(y.to_vec()?[..6], [0.0, 2.0, 16.0, 54.0, 129.0, 0.0]);
        }
        assert_eq!((device.counters().uploads, device.counters().uploaded_bytes), (1, 20));
    }
}

device_tests! {
    ["cpu"]

    fn the_cpu_copies_no_dense_array(device) {
        let device = device.new_stream()?;
        saxpy(&device, 1.0, &ramp(100), &mut ramp(100))?;
        let counters = device.counters();
        assert_eq!((counters.uploads, counters.downloads, counters.allocations), (0, 0, 0));
    }
}

device_tests! {
    fn a_call_on_buffers_neither_copies_nor_waits(device) {
        let device = device.new_stream()?;
        let mut x = device.upload(&ramp(LEN))?;
        fold(&device, &mut x)?;
        let before = device.counters();
        fold(&device, &mut x)?;
        let call = device.counters().since(&before);
        assert_eq!((call.uploads, call.downloads, call.waits, call.allocations), (0, 0, 0, 0));
        assert_eq!((call.launches, call.compilations), (2, 0));
    }

    fn temporaries_share_memory_by_lifetime(device) {
        let device = device.new_stream()?;
        let mut x = device.upload(&vec![1.0f32; LEN])?;
        fold_four_times(&device, &mut x)?;
        assert!(x.to_vec()? == [16.0; LEN]);
        let usage = device.memory_use();
        assert_eq!((usage.in_use, usage.idle, usage.peak), (4 * LEN, 4 * LEN, 8 * LEN));
    }

    fn freed_memory_is_reused_zeroed_and_trimmed(device) {
        let device = device.new_stream()?;
        drop(device.upload(&ramp(1000))?);
        assert_eq!(device.zeros::<f32, 1>([999])?.to_vec()?, [0.0; 999]);
        assert_eq!((device.counters().allocations, device.memory_use().idle), (1, 4096));
        device.trim()?;
        assert_eq!((device.memory_use().in_use, device.memory_use().idle), (0, 0));
    }

    fn a_pool_stays_near_its_peak(device) {
        let device = device.new_stream()?;
        for mebibytes in 1..=40 {
            drop(device.zeros::<u8, 1>([mebibytes << 20])?);
            let usage = device.memory_use();
            assert!(usage.idle <= 2 * usage.peak + (64 << 20), "{usage:?}");
        }
    }

    fn running_out_of_memory_is_an_error_with_the_bytes(device) {
        let device = device.new_stream()?;
        refused(device.zeros::<f32, 1>([1 << 50]), OutOfMemory, &["4503599627370496 bytes"]);
        refused(device.zeros::<f32, 2>([1 << 32; 2]), OutOfMemory, &["73786976294838206464 bytes"]);
        refused(device.zeros::<u8, 3>([usize::MAX; 3]), OutOfMemory, &[]);
        assert!(device.zeros::<u8, 3>([usize::MAX, usize::MAX, 0])?.to_vec()?.is_empty());

        let (at, mut y) = ([1, 1], [5.0; 2]);
        let outcome = spread(&device, 1 << 50, &at, &mut y);
        refused(outcome, OutOfMemory, &["`spread`", "`wide`", "4503599627370496"]);
        assert_eq!(device.memory_use().in_use, 0);
        spread(&device, 2, &at, &mut y)?;
        assert_eq!(y, [0.0, 1.0]);
    }
}
