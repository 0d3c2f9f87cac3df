"""Batch norm against decorrelated batch norm, in a ReLU network on MNIST.

python examples/batch_norm_relu.py
"""

from functools import partial
from itertools import islice

import torch
from batch_norm_network import batches, mnist
from batch_norm_torch import accuracy
from torch import nn

import isotrope as iso

STEPS, SEEDS, WIDTH = 3000, range(3), 128
LAYERS = {"batch norm": nn.BatchNorm1d} | {
    f"groups of {size}": partial(iso.torch.DecorrelatedBatchNorm, group_size=size) for size in (16, 32)
}


def trained(normaliser, seed):
    torch.manual_seed(seed)
    model = nn.Sequential()
    for inputs in 784, WIDTH:
        model.extend([nn.Linear(inputs, WIDTH), normaliser(WIDTH), nn.ReLU()])
    model.append(nn.Linear(WIDTH, 10))
    optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for images, labels in islice(batches(seed), STEPS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(torch.tensor(images)), torch.tensor(labels).long()).backward()
        optimiser.step()
    return model


if __name__ == "__main__":
    torch.set_num_threads(1)  # The matrices are too small to share.
    for name, normaliser in LAYERS.items():
        for seed in SEEDS:
            before = accuracy(model := trained(normaliser, seed))
            iso.torch.recalibrate(model, torch.from_numpy(mnist("train")[0]).split(5000))
            print(f"{name}, seed {seed}: {before:.1f}%, recalibrated {accuracy(model):.1f}%", flush=True)
