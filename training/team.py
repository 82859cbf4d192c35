"""The processes that `torchrun` starts, or this one alone. They divide each batch among them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from ..edge.errors import InputError

# The others wait this long at most while the first process simulates or reads the data.
_LONGEST_WAIT = timedelta(days=1)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files and prints."""
        return self.rank == 0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def share(self, batch: int) -> slice:
        if batch % self.size:
            raise InputError(
                f"A batch of {batch} does not divide among {self.size} processes. Change the recipe's batch."
            )
        return slice(self.rank, None, self.size)

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, as one message."""
        if self.size > 1:
            joined = torch.cat([tensor.reshape(-1) for tensor in tensors]) / self.size
            distributed.all_reduce(joined)
            for tensor, mean in zip(tensors, joined.split([each.numel() for each in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))


ALONE = Team()


@contextmanager
def join_team() -> Iterator[Team]:
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield ALONE
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=_LONGEST_WAIT)
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
