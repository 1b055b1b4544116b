//! Kernels that are compiled ahead of time.

use nestrel::ErrorKind::{Compile, OutOfBounds, WrongDevice};
use nestrel::Precompiled;
use nestrel::prelude::*;

use super::kernels::copy;
use super::{ramp, refused};

macro_rules! edition {
    ($name:ident, $kernel:ident, $step:literal) => {
        mod $name {
            nestrel::gpu_kernel! {
                pub fn $kernel<N>(x: &mut [i32; N]) {
                    for i in 0..N {
                        x[i] += $step;
                    }
                }
            }
        }
    };
}

edition!(saved, step, 1);
edition!(edited, step, 2);
edition!(older, leap, 3);

mod moved {
    nestrel::gpu_kernel! {
        pub fn step<N>(x: &mut [i32; N]) { for i in 0..N { x[i] += 1; } }
    }
}

static BIAS: [f32; 2] = [0.5, 0.25];

gpu_kernel! {
    fn pick<M, N>(x: &[f32; [M, N]], at: &[u32; M], y: &mut [f32; M]) {
        for i in 0..M {
            y[i] = x[[i, at[i] as usize]] + BIAS[i % 2];
        }
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn a_saved_kernel_serves_every_call(device) {
        let (device, folder) = (device.new_stream()?, tempfile::tempdir()?);
        let path = folder.path().join("pick.nestrel");
        pick::kernel().compile(device.target())?.save(&path)?;
        device.load(&path)?;
        for (rows, columns) in [(0, 2), (1, 2), (3, 8), (300, 8), (70_000, 4), (301, 7)] {
            let (x, at) = (ramp(rows * columns), vec![1u32; rows]);
            let expected: Vec<_> = (0..rows).map(|i| x[i * columns + 1] + BIAS[i % 2]).collect();
            let (x, mut y) = (device.upload(&x.shaped([rows, columns])?)?, vec![0.0; rows]);
            pick(&device, &x, &at, &mut y)?;
            assert!(y == expected);
            pick(&device, &x.slice(1, 1..)?, &vec![0; rows], &mut y)?;
            assert!(y == expected);
        }
        let outcome = pick(&device, &[[0.0; 4]], &[9], &mut [0.0]);
        refused(outcome, OutOfBounds, &["ahead.rs:", "index 9"]);
        assert_eq!(device.counters().compilations + device.counters().cache_hits, 0);
    }

    fn saved_code_follows_a_moved_kernel_and_not_an_edited_one(device) {
        let (device, mut x) = (device.new_stream()?, [0; 10]);
        device.load_bytes(&saved::step::kernel().compile(device.target())?.to_bytes())?;
        let variants = || device.counters().compilations + device.counters().cache_hits;
        moved::step(&device, &mut x)?;
        assert_eq!((x, variants()), ([1; 10], 0));
        edited::step(&device, &mut x)?;
        assert_eq!((x, variants()), ([3; 10], 1));
    }
}

device_tests! {
    ["cuda"]

    fn ptx_serves_a_later_gpu(device) {
        let (device, mut x) = (device.new_stream()?, [0; 1000]);
        device.load_bytes(&older::leap::kernel().compile(&Target::sm_75())?.to_bytes())?;
        older::leap(&device, &mut x)?;
        assert_eq!((x, device.counters().compilations), ([3; 1000], 0));
    }
}

host_tests! {
    fn a_damaged_or_mismatched_file_is_refused() {
        let targets = [Target::sm_80(), Target::sm_90()];
        let code = targets.iter().map(|target| copy::kernel().compile(target));
        let (bytes, cpu) = (code.collect::<Result<Precompiled, _>>()?.to_bytes(), Device::cpu());
        let words = ["`copy` for sm_80, sm_90", "compile it for cpu"];
        refused(cpu.load_bytes(&bytes), WrongDevice, &words);
        refused(Device::simulator().load_bytes(&bytes), WrongDevice, &["simulator"]);

        for len in [8, 11, 43, 44, bytes.len() - 1] {
            refused(cpu.load_bytes(&bytes[..len]), Compile, &["damaged or cut short"]);
        }
        for at in (0..bytes.len()).step_by(997) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            refused(cpu.load_bytes(&flipped), Compile, &[]);
        }
        let mut newer = bytes.clone();
        newer[8] = 200;
        refused(cpu.load_bytes(&newer), Compile, &["newer Nestrel"]);
        refused(cpu.load_bytes(b"\x7fELF"), Compile, &["holds no compiled kernels"]);

        let folder = tempfile::tempdir()?;
        let absent = folder.path().join("absent/file");
        refused(cpu.load(&absent), Compile, &["could not read", "absent/file"]);
        refused(cpu.load(folder.path()), Compile, &["could not read"]);
        refused(Precompiled::default().save(&absent), Compile, &["could not write", "absent/file"]);
    }
}
