//! What a gradient keeps.

use nestrel::prelude::*;

use crate::compiler::programs::kernels::gradients::heat;

gpu_kernel! {
    #[gradient(x)]
    fn swings(x: &mut [f32], steps: usize) {
        for x in x {
            for _ in 0..steps {
                *x += 0.001 * x.sin();
            }
        }
    }

    #[gradient(x)]
    fn settles(x: &mut [f32], end: f32) {
        let mut time = 0.0;
        while time < end {
            x.iter_mut().for_each(|x| *x += 0.001 * x.sin());
            time += 1.0;
        }
    }
}

/// How many times the memory grows, when a size grows sixteenfold.
fn growth(
    size: usize,
    call: impl Fn(&Device, usize) -> nestrel::Result<()>,
) -> nestrel::Result<f64> {
    let peak = |size| {
        let device = Device::simulator().new_stream()?;
        call(&device, size).map(|()| device.memory_use().peak as f64)
    };
    Ok(peak(16 * size)? / peak(size)?)
}

host_tests! {
    fn a_time_loop_keeps_the_root_of_its_steps() {
        let plate = |device: &Device, steps| {
            let [start, rate, mut end, arriving, mut a, mut b] = [[[0.1f32; 16]; 16]; 6];
            heat::gradient(device, &start, &rate, steps, &mut end, &arriving, &mut a, &mut b)
        };
        let threads = |device: &Device, steps| swings::gradient(device, &mut [0.5; 256], steps, &[1.0; 256], &mut [0.0; 256]);
        let open = |device: &Device, steps| settles::gradient(device, &mut [0.5; 256], steps as f32, &[1.0; 256], &mut [0.0; 256]);
        let found = [growth(64, plate)?, growth(512, threads)?, growth(64, open)?];
        // The root of sixteen, and a segment is longer than the root by half at most.
        assert!(found.iter().all(|it| (1.2..4.0 * 1.5).contains(it)), "{found:?}");
    }

    fn a_thread_keeps_only_its_own_state() {
        let threads = |device: &Device, n| swings::gradient(device, &mut vec![0.5; n], 100, &vec![1.0; n], &mut vec![0.0; n]);
        assert!(growth(128, threads)? <= 17.0);
    }
}
