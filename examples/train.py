"""A small PyTorch job to copy: it learns to tell the arms of a spiral apart.

One line differs from any other training loop: `scx_policies.marked(loader)`. It names this
thread trainer_main, which `scxctl load trainer-boost` runs first, and marks each step for
`scxctl why`, `top` and `ab`. It needs no privilege, and does no harm where none of them runs.
"""

import argparse
import math
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import scx_policies

ARMS = 3


def spiral(points: int) -> TensorDataset:
    arm, radius = torch.randint(ARMS, (points,)), torch.rand(points)
    angle = 2 * math.pi * arm / ARMS + 4 * radius + 0.2 * torch.randn(points)
    return TensorDataset(radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), arm)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small classifier.")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # a model this small gains nothing from more
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(
        spiral(8192),
        batch_size=16,
        shuffle=True,
        num_workers=args.workers,
        persistent_workers=args.workers > 0,
        pin_memory=device == "cuda",
    )
    hidden = [layer for _ in range(3) for layer in (nn.Linear(32, 32), nn.ReLU())]
    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), *hidden, nn.Linear(32, ARMS)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    for epoch in range(1, args.epochs + 1):
        started, total_loss = time.monotonic(), 0.0
        for inputs, labels in scx_policies.marked(loader):
            loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
        rate = len(loader) / (time.monotonic() - started)
        print(f"epoch {epoch}: loss {total_loss / len(loader):.3f}, {rate:.0f} steps/s", flush=True)


if __name__ == "__main__":
    main()
