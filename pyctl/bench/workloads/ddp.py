"""One rank of a DistributedDataParallel job over gloo, for torchrun to start.

It trains until its launcher goes. Rank 0 prints CLOCK_MONOTONIC in ns at the end of each step.
"""

import os
import time

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

import scx_policies

FEATURES, HIDDEN, CLASSES, BATCH = 32, 64, 10, 8


def main() -> None:
    launcher = os.getppid()
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    torch.manual_seed(rank)
    data = TensorDataset(torch.randn(1024, FEATURES), torch.randint(CLASSES, (1024,)))
    endless = RandomSampler(data, replacement=True, num_samples=1 << 40)
    layers = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    scx_policies.name_thread()
    for inputs, labels in DataLoader(data, BATCH, sampler=endless, num_workers=1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        if rank == 0:
            os.write(1, b"%d\n" % time.monotonic_ns())
        if os.getppid() != launcher:
            return


if __name__ == "__main__":
    main()
