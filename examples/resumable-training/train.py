"""Trains to the same weights on any number of GPUs, and resumes from its checkpoint on any other number.

Two things make that so. The samples of a step depend only on the step and the global batch size, and
kuota keeps that size by scaling GRAD_ACCUM_STEPS.
"""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

MICRO_BATCH = 8
FEATURES = 16
STEPS = 600
CHECKPOINT_EVERY = 25


def global_batch(step: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Stands in for a data set that is read in a fixed order."""
    inputs = torch.randn(size, FEATURES, generator=torch.Generator().manual_seed(step))
    return inputs, inputs.sin().sum(dim=1, keepdim=True)


def save(state: dict, path: Path) -> None:
    """The job may be killed at any moment, so the file is replaced whole."""
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def train(checkpoint: Path, accumulation: int, device: torch.device) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.003, momentum=0.9)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    if rank == 0:
        print(f"from step {done}, with {ranks} processes that each accumulate {accumulation} batches", flush=True)

    parallel = nn.parallel.DistributedDataParallel(model)
    for step in range(done + 1, STEPS + 1):
        inputs, targets = global_batch(step, MICRO_BATCH * ranks * accumulation)
        mine = list(zip(inputs.split(MICRO_BATCH), targets.split(MICRO_BATCH), strict=True))[rank::ranks]
        for number, (x, y) in enumerate(mine, start=1):
            # The processes average their gradients once a step, after the last micro-batch.
            with nullcontext() if number == accumulation else parallel.no_sync():
                (nn.functional.mse_loss(parallel(x.to(device)), y.to(device)) / accumulation).backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0 and (step % CHECKPOINT_EVERY == 0 or step == STEPS):
            save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)
            print(f"saved step {step}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a file that every pod can reach")
    checkpoint = parser.parse_args().checkpoint
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    train(checkpoint, int(os.environ["GRAD_ACCUM_STEPS"]), torch.device("cuda" if on_gpu else "cpu"))
    dist.destroy_process_group()
