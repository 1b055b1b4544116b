"""Trains LeNet-5 on MNIST and writes the weights and reference logits that the example embeds.

Usage: python3 train.py MNIST_FOLDER [--epochs N] [--out FOLDER]

MNIST_FOLDER holds the four original IDX files, gzipped or not. Needs torch and safetensors.
"""

import argparse
import gzip
import math
import struct
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

BATCH = 128
REFERENCE_IMAGES = 256


def read_idx(folder: Path, name: str) -> Tensor:
    """Reads the IDX file of bytes `name`, or `name.gz`."""
    plain = folder / name
    if plain.exists():
        data = plain.read_bytes()
    else:
        data = gzip.decompress((folder / f"{name}.gz").read_bytes())
    rank = data[3]
    shape = struct.unpack_from(f">{rank}I", data, 4)
    return torch.frombuffer(bytearray(data[4 + 4 * rank :]), dtype=torch.uint8).reshape(shape)


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """Returns the images, as [N, 1, 28, 28] in 0..1, and their labels."""
    images = read_idx(folder, f"{split}-images-idx3-ubyte")
    labels = read_idx(folder, f"{split}-labels-idx1-ubyte")
    return images.unsqueeze(1).float() / 255, labels.long()


def lenet() -> nn.Module:
    """The network of network.rs."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(1, 6, 5, padding=2),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(6, 16, 5),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(400, 120),
        relu3=nn.ReLU(),
        fc2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        fc3=nn.Linear(84, 10),
    )
    return nn.Sequential(layers)


def jitter(images: Tensor) -> Tensor:
    """Turns, scales and shifts each image a little, as other people's handwriting does."""

    def within(limit: float) -> Tensor:
        return (torch.rand(len(images)) * 2 - 1) * limit

    angle, scale = within(math.radians(10)), 1 + within(0.1)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    transforms = torch.stack([cos, -sin, within(0.1), sin, cos, within(0.1)], dim=1)
    grid = functional.affine_grid(transforms.view(-1, 2, 3), [*images.shape], align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> None:
    """Runs Adam over one cycle of the learning rate."""
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=6e-3, epochs=epochs, steps_per_epoch=math.ceil(len(images) / BATCH)
    )
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = functional.cross_entropy(model(jitter(images[batch])), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item() * len(batch)
        print(f"epoch {epoch}: loss {total / len(images):.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train LeNet-5 on MNIST.")
    parser.add_argument("mnist", type=Path, help="folder with the four MNIST files")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()

    torch.manual_seed(0)
    # Sums split over threads would make the weights depend on the number of cores.
    torch.set_num_threads(1)
    model = lenet()
    train(model, *read_split(args.mnist, "train"), args.epochs)

    images, labels = read_split(args.mnist, "t10k")
    with torch.no_grad():
        logits = model(images)
    print(f"accuracy: {(logits.argmax(dim=1) == labels).float().mean().item():.2%}")

    args.out.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), args.out / "weights.safetensors")
    save_file({"logits": logits[:REFERENCE_IMAGES].clone()}, args.out / "logits.safetensors")


if __name__ == "__main__":
    main()
