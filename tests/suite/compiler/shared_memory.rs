//! Shared memory, as LLVM and the driver see it.

use nestrel::Stage;
use nestrel::prelude::*;

gpu_kernel! {
    /// Two stores of one thread, which meet or not as the data says.
    fn overwrite<N>(keys: &[u32; [N, 2]], y: &mut [u32; N]) {
        #[blocks]
        for i in 0..N {
            #[shared]
            let mut cells = [0u32; 64];
            let (a, b) = (keys[[i, 0]] as usize % 64, keys[[i, 1]] as usize % 64);
            cells[a] = 1;
            cells[b] = 2;
            y[i] = cells[a];
        }
    }

    /// The loop over `k` has an array of its own, and nothing for threads to share out.
    fn beside_the_threads<N, M>(x: &[u32; [N, M]], y: &mut [u32; [N, M]]) {
        #[blocks]
        for i in 0..N {
            let mut key = i as u32;
            for k in 0..M {
                let mut history = [0u32; 5];
                for step in 0..5 {
                    key = key.wrapping_mul(key) ^ x[[i, k]];
                    history[(step + k) % 5] = key;
                }
                key = history[key as usize % 5];
            }
            #[threads]
            for j in 0..M {
                y[[i, j]] = x[[i, j]] ^ key;
            }
        }
    }
}

device_tests! {
    fn an_array_inside_a_serial_loop_has_one_writer(device) {
        let x = Vec::from_iter((0..2 * 70u32).map(|at| at.wrapping_mul(2_654_435_761)));
        let row = |(i, row): (usize, &[u32])| {
            let key = row.iter().enumerate().fold(i as u32, |mut key, (k, x)| {
                let mut history = [0; 5];
                for step in 0..5 {
                    key = key.wrapping_mul(key) ^ x;
                    history[(step + k) % 5] = key;
                }
                history[key as usize % 5]
            });
            Vec::from_iter(row.iter().map(|x| x ^ key))
        };
        let mut y = vec![0; x.len()];
        beside_the_threads(device, &x.shaped([2, 70])?, &mut y.shaped_mut([2, 70])?)?;
        assert_eq!(y, Vec::from_iter(x.chunks(70).enumerate().flat_map(row)));
    }

    fn accesses_may_overlap(device) {
        let mut y = [0; 3];
        overwrite(device, &[[3, 3], [3, 4], [63, 127]], &mut y)?;
        assert_eq!(y, [2, 1, 2]);
    }
}

host_tests! {
    fn it_is_sized_by_the_launch() {
        let ptx = String::from_utf8(overwrite::kernel().emit(&Target::sm_90(), &[], Stage::Ptx)?)?;
        let declared: Vec<_> = ptx.lines().filter(|line| line.contains(".shared .align")).collect();
        assert_eq!(declared, [".extern .shared .align 16 .b8 shared_memory[];"]);
        assert!(ptx.contains("ld.shared"), "{ptx}");
    }
}
