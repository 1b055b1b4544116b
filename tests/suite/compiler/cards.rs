//! Other cards and drivers than the one at hand.

use nestrel::Stage;
use nestrel::prelude::*;
use nestrel_codegen::{Choices, Compilation, Specialiser};
use nestrel_dsl::{Executable, Gpu, Image, Layout};
use nestrel_runtime::glue;

use crate::runtime::refused;

gpu_kernel! {
    fn gram(x: &[bf16; [1024, 256]], y: &mut [f32; [1024, 1024]]) {
        for i in 0..1024 {
            for j in 0..1024 {
                let mut sum = 0.0;
                for k in 0..256 {
                    sum += x[[i, k]] as f32 * x[[j, k]] as f32;
                }
                y[[i, j]] = sum;
            }
        }
    }

    fn bump<N>(x: &mut [u8; N]) {
        for i in 0..N {
            x[i] += 1;
        }
    }
}

/// The code for any call of a kernel that has no sizes, on dense arrays.
pub fn executable(
    kernel: &Kernel,
    target: &Target,
    choices: Choices,
) -> nestrel::Result<Executable> {
    let program = kernel.program()?;
    let compile = || {
        let layouts = vec![Layout::Aligned; program.signature.arrays().count()];
        let assumptions = &Specialiser::new(program).for_call(&[], &layouts, 0);
        let mut compilation = Compilation::new(program, target, assumptions, choices)?;
        compilation.lower().map(|()| compilation.executable)
    };
    let builder = std::thread::Builder::new().stack_size(nestrel_codegen::STACK_BYTES);
    std::thread::scope(|scope| {
        builder.spawn_scoped(scope, compile).expect("it starts").join().expect("it ends")
    })
}

fn has_ptxas() -> bool {
    nestrel_codegen::Toolkit::get().ptxas(120).is_some()
}

host_tests! {
    fn bulk_copies_need_only_the_oldest_ptx_and_get_aligned_memory() {
        let ptx = String::from_utf8(gram::kernel().emit(&Target::sm_90(), &[], Stage::Ptx)?)?;
        for wanted in [".version 8.0", "cp.async.bulk.tensor.2d.shared::cluster", ".shared .align 1024"] {
            assert!(ptx.contains(wanted), "no `{wanted}`");
        }
    }

    fn blackwell_gets_cubins() if has_ptxas {
        for name in ["sm_100", "sm_120"] {
            assert!(gram::kernel().emit(&name.parse()?, &[], Stage::Cubin)?.starts_with(b"\x7fELF"));
        }
    }

    fn a_saved_file_has_code_that_every_later_card_has_room_for() {
        let least = Target::sm_120().gpu().map_or(0, |gpu| gpu.shared_bytes_per_block);
        for target in [Target::sm_80(), Target::sm_90(), Target::sm_100()] {
            let variants = glue::variants_in(&gram::kernel().compile(&target)?);
            let fits = |variant: &&Executable| glue::shared_bytes(variant, &[]) <= least.into();
            let is_portable = |variant: &Executable| !variant.images.iter().any(Image::needs_hopper);
            assert!(variants.iter().filter(fits).any(is_portable), "{target}");
        }
    }

    fn a_card_before_turing_is_refused_by_name() {
        let volta = Gpu { arch: 70, ..Target::sm_75().gpu().ok_or("it is a GPU")?.clone() };
        refused(volta.check_age("Tesla V100"), ErrorKind::NoDevice, &["Tesla V100", "sm_70", "sm_75"]);
    }

    fn the_simulator_refuses_an_array_past_its_limit() {
        let (device, length) = (Device::simulator(), 6_400_000_000);
        refused(device.zeros::<u8, 1>([length]), ErrorKind::OutOfMemory, &["limit of 2 GiB"]);
        refused(bump(&device, &mut vec![0; length]), ErrorKind::OutOfMemory, &["limit of 2 GiB"]);
        refused(bump(&device, &mut vec![0; (1 << 28) + 1]), ErrorKind::OutOfMemory, &["watches at most"]);
    }
}

device_tests! {
    ["cuda"]

    /// One variant wants more shared memory than the card has, and the driver refuses the next.
    fn saved_code_that_the_card_cannot_take_gives_way(device) {
        let (device, kernel) = (device.new_stream()?, gram::kernel());
        let good = executable(&kernel, device.target(), Choices::portable())?;
        let (mut greedy, mut unreadable) = (good.clone(), good.clone());
        nestrel_dsl::ir::walk_mut(&mut greedy.program.body, &mut |stmt| {
            if let nestrel_dsl::ir::StmtKind::Launch(launch) = &mut stmt.kind {
                launch.shared_bytes = (1 << 20).into();
            }
        });
        unreadable.images = vec![Image::Ptx(".version 99.9".into())];
        device.load_bytes(&glue::precompiled(glue::key(kernel.program()?), vec![greedy, unreadable, good]).to_bytes())?;
        let mut y = device.zeros([1024, 1024])?;
        gram(&device, &vec![bf16::ONE; 1024 * 256].shaped([1024, 256])?, &mut y)?;
        assert!(y.to_vec()?.iter().all(|&sum| sum == 256.0));
        assert_eq!(device.counters().compilations, 0);
    }
}
