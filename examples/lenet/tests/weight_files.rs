use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::assert_fails_with;
use crate::idx::{self, PIXELS};
use crate::plain;
use crate::weights::{self, TRAINED, Weights};

struct Tensor {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    data: Vec<u8>,
}

/// The trained weights' file, with each tensor edited.
fn edited(edit: impl Fn(&mut Tensor)) -> Vec<u8> {
    let trained = SafeTensors::deserialize(TRAINED).unwrap();
    let copy = |(name, view): (String, TensorView)| Tensor {
        name,
        dtype: view.dtype(),
        shape: view.shape().to_vec(),
        data: view.data().to_vec(),
    };
    let mut tensors: Vec<Tensor> = trained.tensors().into_iter().map(copy).collect();
    tensors.iter_mut().for_each(edit);
    let views = tensors.iter().map(|tensor| {
        let view = TensorView::new(tensor.dtype, tensor.shape.clone(), &tensor.data);
        (&tensor.name, view.unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

fn converted<const SIZE: usize>(dtype: Dtype, encode: fn(f32) -> [u8; SIZE]) -> Weights {
    let file = edited(|tensor| {
        let values = tensor.data.as_chunks().0.iter();
        tensor.data = values.flat_map(|&x| encode(f32::from_le_bytes(x))).collect();
        tensor.dtype = dtype;
    });
    Weights::parse(&file).unwrap()
}

fn distance_from_pytorch(weights: &Weights) -> f64 {
    let reference = weights::reference_logits();
    assert_eq!(reference.len(), 256);
    let pixels = idx::to_input(&idx::test_set().0[..256 * PIXELS]);
    plain::relative_error(&plain::classify(weights, &pixels), &reference)
}

#[test]
fn plain_rust_gives_pytorchs_logits() {
    assert!(distance_from_pytorch(&Weights::trained()) < 1e-5);
}

#[test]
fn other_float_types_give_pytorchs_logits_to_their_precision() {
    let double = converted(Dtype::F64, |x| f64::from(x).to_le_bytes());
    assert!(double == Weights::trained());
    let half = converted(Dtype::F16, |x| f16::from_f32(x).to_le_bytes());
    assert!(distance_from_pytorch(&half) < 5e-3);
    let brain = converted(Dtype::BF16, |x| bf16::from_f32(x).to_le_bytes());
    assert!(distance_from_pytorch(&brain) < 4e-2);
}

#[test]
fn a_wrapped_models_prefix_is_accepted() {
    let file = edited(|tensor| tensor.name.insert_str(0, "_orig_mod."));
    assert!(Weights::parse(&file).unwrap() == Weights::trained());
}

#[test]
fn every_wrong_tensor_is_named() {
    let file = edited(|tensor| match tensor.name.as_str() {
        "conv1.bias" => tensor.name = "other".into(),
        "conv2.bias" => tensor.dtype = Dtype::I32,
        "fc1.weight" => tensor.shape.reverse(),
        "fc3.bias" => tensor.data[..4].copy_from_slice(&f32::NAN.to_le_bytes()),
        _ => {}
    });
    for problem in [
        "`conv1.bias` is missing",
        "`conv2.bias` has type I32",
        "`fc1.weight` has shape [400, 120], not [120, 400]",
        "`fc3.bias` holds a NaN",
    ] {
        assert_fails_with(Weights::parse(&file), problem);
    }
}

#[test]
fn wrong_files_name_the_cause() {
    for (file, cause) in [
        (&[][..], "empty"),
        (&TRAINED[..100], "truncated"),
        (&TRAINED[..TRAINED.len() - 1], "truncated"),
        (b"\xff\xff\xff\xff\xff\xff\xff\xff{}", "truncated"),
        (b"\x02\0\0\0\0\0\0\0{]", "damaged safetensors header"),
        (b"PK\x03\x04\0\0\x08\x08\0\0", "torch.save"),
        (idx::TEST_LABELS, "not a safetensors file"),
    ] {
        assert_fails_with(Weights::parse(file), cause);
    }
}
