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
}

device_tests! {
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
