//! LeNet in linalg on tensors, against PyTorch's logits.

use nestrel::ndarray::ArrayD;
use nestrel::{Arg, Kernel};

use super::command::{self, Folder, has_command};
use super::{on_gpu, reimported};
use crate::compiler::lenet::weights::{Weights, reference_logits};
use crate::compiler::lenet::{idx, network, plain};

pub const SOURCE: &str = include_str!("../../../examples/lenet/lenet.mlir");

/// The first test images, and then the weights.
fn inputs(images: usize) -> Vec<ArrayD<f32>> {
    let (pixels, weights) =
        (idx::to_input(&idx::test_set().0[..images * idx::PIXELS]), Weights::trained());
    let array = |(shape, data): (&[usize], &[f32])| {
        ArrayD::from_shape_vec(shape, data.to_vec()).expect("the shape fits")
    };
    [(&[images, 1, 28, 28][..], &pixels[..])]
        .into_iter()
        .chain(weights.tensors())
        .map(array)
        .collect()
}

fn assert_near_pytorch(logits: &[f32]) {
    let (logits, reference) = (logits.as_chunks().0, reference_logits());
    let count = logits.len().min(reference.len());
    let error = plain::relative_error(&logits[..count], &reference[..count]);
    assert!(error < 1e-4, "{error}");
}

device_tests! {
    fn logits_match_pytorch(device) {
        let inputs = inputs(9);
        let mut args: Vec<_> = inputs.iter().map(|input| Arg::array_dyn(input)).collect();
        let logits = Kernel::from_mlir(SOURCE)?.call(device, &mut args)?.array::<f32>(0)?;
        assert_eq!(logits.shape(), [9, 10]);
        assert_near_pytorch(&logits.into_iter().collect::<Vec<_>>());
    }

    fn the_network_of_the_dsl_survives_a_round_trip(device) {
        let (inputs, mut logits) = (inputs(5), ArrayD::<f32>::zeros(vec![5, 10]));
        let mut args: Vec<_> = inputs.iter().map(|input| Arg::array_dyn(input)).chain([Arg::array_dyn_mut(&mut logits)]).collect();
        reimported(&network::lenet::kernel())?.call(device, &mut args)?;
        drop(args);
        assert_near_pytorch(&logits.into_iter().collect::<Vec<_>>());
    }
}

host_tests! {
    fn it_is_fused_as_far_as_the_dsl_is() {
        let explanation = on_gpu(&Kernel::from_mlir(SOURCE)?, &[("arg0_0", 10_000)])?;
        let own = on_gpu(&network::lenet::kernel(), &[("N", 10_000)])?;
        assert_eq!(explanation.launches().len(), own.launches().len(), "{explanation}");
        assert!(explanation.checks_in_kernels().is_empty(), "{explanation}");
    }

    fn the_command_classifies_the_test_set() if has_command {
        let folder = Folder::new();
        let mut args = vec!["run".into(), folder.write("lenet.mlir", SOURCE), "--out".into(), "out".into()];
        for (position, input) in inputs(10_000).iter().enumerate() {
            let data: Vec<_> = input.iter().flat_map(|value| value.to_le_bytes()).collect();
            args.push(folder.write(&format!("{position}.npy"), command::npy("<f4", false, input.shape(), &data)));
        }
        folder.succeeds(&args);
        let data = folder.npy_data("out/result0.npy", "<f4", &[10_000, 10]);
        let logits: Vec<_> = data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        assert_near_pytorch(&logits);
        let labelled = logits.as_chunks().0.iter().zip(idx::test_set().1);
        assert!(labelled.filter(|(logits, label)| network::digit(logits) == *label).count() >= 9850);
    }
}
