//! Reads LeNet's weights from safetensors, under PyTorch's names and in its layouts.

use anyhow::{Result, anyhow, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

/// One layer's parameters, row-major. The bias has `shape[0]` elements.
#[derive(Debug, PartialEq)]
pub struct Layer<const RANK: usize> {
    pub shape: [usize; RANK],
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

#[derive(Debug, PartialEq)]
pub struct Weights {
    pub conv1: Layer<4>,
    pub conv2: Layer<4>,
    pub fc1: Layer<2>,
    pub fc2: Layer<2>,
    pub fc3: Layer<2>,
}

/// The file that train.py wrote.
pub const TRAINED: &[u8] = include_bytes!("data/weights.safetensors");

impl Weights {
    /// The weights that come with the example.
    pub fn trained() -> Self {
        Self::parse(TRAINED).expect("the embedded weights are valid")
    }

    /// The shape and the elements of each weight and bias, in the order of the layers.
    #[allow(dead_code, reason = "only callers of lenet.mlir need it")]
    pub fn tensors(&self) -> Vec<(&[usize], &[f32])> {
        fn both<const RANK: usize>(layer: &Layer<RANK>) -> [(&[usize], &[f32]); 2] {
            [(&layer.shape, &layer.weight), (&layer.shape[..1], &layer.bias)]
        }
        let Self { conv1, conv2, fc1, fc2, fc3 } = self;
        [both(conv1), both(conv2), both(fc1), both(fc2), both(fc3)].concat()
    }

    /// A file that [`Weights::parse`] reads.
    #[allow(dead_code, reason = "only training writes weights")]
    pub fn to_safetensors(&self) -> Result<Vec<u8>> {
        let layers = ["conv1", "conv2", "fc1", "fc2", "fc3"].into_iter();
        let names =
            layers.flat_map(|layer| ["weight", "bias"].map(|part| format!("{layer}.{part}")));
        let encode = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let tensors: Vec<(_, Vec<u8>)> =
            self.tensors().into_iter().map(|(shape, values)| (shape, encode(values))).collect();
        let views =
            tensors.iter().map(|(shape, data)| TensorView::new(Dtype::F32, shape.to_vec(), data));
        Ok(safetensors::serialize(names.zip(views.collect::<Result<Vec<_>, _>>()?), None)?)
    }

    /// Reads a safetensors file. The error names every tensor that is wrong.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader { file: open(bytes)?, problems: Vec::new() };
        let weights = Self {
            conv1: reader.layer("conv1", [6, 1, 5, 5]),
            conv2: reader.layer("conv2", [16, 6, 5, 5]),
            fc1: reader.layer("fc1", [120, 400]),
            fc2: reader.layer("fc2", [84, 120]),
            fc3: reader.layer("fc3", [10, 84]),
        };
        ensure!(
            reader.problems.is_empty(),
            "not LeNet-5's weights: {}",
            reader.problems.join("; ")
        );
        Ok(weights)
    }
}

/// PyTorch's logits for the first test images, with the trained weights.
#[allow(dead_code, reason = "only tests compare against PyTorch")]
pub fn reference_logits() -> Vec<[f32; 10]> {
    let file = open(include_bytes!("data/logits.safetensors")).expect("the logits are valid");
    let tensor = file.tensor("logits").expect("the tensor is named logits");
    let values = to_f32(&tensor).expect("the logits are floats");
    values.as_chunks().0.to_vec()
}

fn open(bytes: &[u8]) -> Result<SafeTensors<'_>> {
    ensure!(!bytes.is_empty(), "the file is empty");
    ensure!(
        !bytes.starts_with(b"PK\x03\x04"),
        "this is a zip archive, as torch.save writes, not safetensors; \
         use safetensors.torch.save_file(model.state_dict(), path)"
    );
    // The format is the header's length in eight bytes, then the header as a JSON object.
    ensure!(bytes.get(8) == Some(&b'{'), "not a safetensors file");
    SafeTensors::deserialize(bytes).map_err(|error| match error {
        SafeTensorError::InvalidHeaderLength | SafeTensorError::HeaderTooLarge => {
            anyhow!("truncated: the file ends inside its safetensors header")
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            anyhow!("truncated or overlong: the tensor data is not the size that the header gives")
        }
        other => anyhow!("damaged safetensors header: {other}"),
    })
}

struct Reader<'a> {
    file: SafeTensors<'a>,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn layer<const RANK: usize>(&mut self, name: &str, shape: [usize; RANK]) -> Layer<RANK> {
        let mut read = |part: &str, shape: &[usize]| {
            let name = format!("{name}.{part}");
            self.tensor(&name, shape).unwrap_or_else(|problem| {
                self.problems.push(format!("`{name}` {problem}"));
                Vec::new()
            })
        };
        Layer { shape, weight: read("weight", &shape), bias: read("bias", &shape[..1]) }
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        // DataParallel, torch.compile and Lightning each put a prefix before the names.
        let tensor = ["", "module.", "_orig_mod.", "model."]
            .iter()
            .find_map(|prefix| self.file.tensor(&format!("{prefix}{name}")).ok())
            .ok_or_else(|| anyhow!("is missing"))?;
        ensure!(tensor.shape() == shape, "has shape {:?}, not {shape:?}", tensor.shape());
        let values = to_f32(&tensor)?;
        ensure!(values.iter().all(|value| value.is_finite()), "holds a NaN or an infinity");
        Ok(values)
    }
}

fn to_f32(tensor: &TensorView) -> Result<Vec<f32>> {
    fn decode<const SIZE: usize>(data: &[u8], element: fn([u8; SIZE]) -> f32) -> Vec<f32> {
        data.as_chunks().0.iter().copied().map(element).collect()
    }

    let data = tensor.data();
    Ok(match tensor.dtype() {
        Dtype::F32 => decode(data, f32::from_le_bytes),
        Dtype::F64 => decode(data, |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => decode(data, |bytes| f16::from_le_bytes(bytes).to_f32()),
        Dtype::BF16 => decode(data, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        other => bail!("has type {other:?}, not F32, F64, F16 or BF16"),
    })
}
