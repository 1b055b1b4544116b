//! The LeNet example's network, against PyTorch's logits.

#![allow(dead_code)]

#[path = "../../../examples/lenet/idx.rs"]
pub mod idx;
#[path = "../../../examples/lenet/network.rs"]
pub mod network;
#[path = "../../../examples/lenet/plain.rs"]
pub mod plain;
#[path = "../../../examples/lenet/weights.rs"]
pub mod weights;

use nestrel::{Device, Stage, Target};

use self::network::{DeviceWeights, classify, digit};
use self::weights::{Weights, reference_logits};
use super::on_gpu;

fn logits(device: &Device, images: usize) -> nestrel::Result<Vec<[f32; 10]>> {
    let pixels = idx::to_input(&idx::test_set().0[..images * idx::PIXELS]);
    classify(device, &DeviceWeights::upload(device, &Weights::trained())?, &pixels)
}

fn has_ptxas() -> bool {
    nestrel_codegen::Toolkit::get().ptxas(90).is_some()
}

device_tests! {
    fn logits_match_pytorch(device) {
        for images in [1, 67] {
            let error = plain::relative_error(&logits(device, images)?, &reference_logits()[..images]);
            assert!(error < 1e-4, "{error} for {images} images");
        }
    }
}

device_tests! {
    ["cpu", "cuda"]
    fn the_test_set_is_classified(device) {
        let (logits, reference) = (logits(device, 10_000)?, reference_logits());
        let right = logits.iter().zip(idx::test_set().1).filter(|(logits, label)| digit(logits) == *label).count();
        assert!(right >= 9850, "{right}");
        assert!(plain::relative_error(&logits[..reference.len()], &reference) < 1e-4);
    }
}

host_tests! {
    fn activations_and_pooling_join_their_layers() {
        let explanation = on_gpu(&network::lenet::kernel(), &[("N", 10_000)])?;
        assert_eq!(explanation.launches().len(), 5, "{explanation}");
        assert_eq!(explanation.downloads(), ["logits"]);
        assert_eq!((explanation.checks_before_launch().len(), explanation.checks_in_kernels().len()), (0, 0));
    }

    fn cubins_are_built_without_a_gpu() if has_ptxas {
        for target in [Target::sm_80(), Target::sm_90()] {
            let cubin = network::lenet::kernel().emit(&target, &[("N", 10_000)], Stage::Cubin)?;
            assert!(cubin.starts_with(b"\x7fELF") && cubin.len() > 10_000, "{target}");
        }
    }
}
