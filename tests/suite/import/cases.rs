//! Files on which stock MLIR's GPU pipeline fails.

use nestrel::Kernel;

use super::{entry, expected, on_gpu};

pub const GLOBALS: &str = include_str!("cases/host_globals.mlir");
pub const TEMPORARY: &str = include_str!("cases/host_temporary.mlir");
pub const ANY_MEMORY: &str = include_str!("cases/launch_on_any_memory.mlir");
pub const OVERSIZED: &str = include_str!("cases/oversized_tile.mlir");
pub const ALL: [&str; 4] = [GLOBALS, TEMPORARY, ANY_MEMORY, OVERSIZED];

device_tests! {
    fn each_gives_its_value(device) {
        for source in ALL {
            let value: i64 = Kernel::from_mlir(source)?.call(device, &mut [])?.scalar(0)?;
            assert_eq!(value, expected(source));
        }
    }

    fn globals_start_afresh_in_each_call(device) {
        let kernel = Kernel::from_mlir(GLOBALS)?;
        for _ in 0..2 {
            assert_eq!(kernel.call(device, &mut [])?.scalar::<i64>(0)?, expected(GLOBALS));
        }
    }
}

host_tests! {
    fn only_the_constant_and_the_result_are_copied() {
        for (source, uploads) in [(GLOBALS, &["@weights"][..]), (TEMPORARY, &[]), (OVERSIZED, &[])] {
            let explanation = on_gpu(&Kernel::from_mlir(source)?, &[])?;
            assert_eq!(explanation.uploads(), uploads);
            assert_eq!(explanation.downloads(), ["result0"]);
        }
    }

    fn heavy_loops_are_parallel() {
        for (source, lines) in [(GLOBALS, 10..=10), (TEMPORARY, 7..=24), (OVERSIZED, 13..=47)] {
            let explanation = on_gpu(&Kernel::from_mlir(source)?, &[])?;
            assert!(!explanation.serial_loops().iter().any(|each| lines.contains(&each.line)), "{explanation}");
            assert!(explanation.checks_in_kernels().is_empty(), "{explanation}");
        }
    }

    fn guarded_tiles_are_joined() {
        let explanation = on_gpu(&entry(OVERSIZED, "threshold")?, &[])?.to_string();
        assert!(explanation.contains("`%arg3`, `%arg4`, `%arg5`: "), "{explanation}");
    }
}
