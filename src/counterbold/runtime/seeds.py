"""Seeds derived from what is drawn, so that neither order nor batching changes a draw."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor

from counterbold.store import fingerprint


def derive_seed(*parts: object) -> int:
    """Return a 63-bit seed that depends only on the content of the arguments."""
    return int(fingerprint(*parts), 16) >> 1


def generator(*parts: object) -> torch.Generator:
    """Return a generator seeded by the arguments. It is on the CPU, so all devices draw alike."""
    return torch.Generator().manual_seed(derive_seed(*parts))


def noise_like(x: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
    """Draw standard normal noise shaped like x (batch, ...), each row from its own generator."""

    def draw(generator: torch.Generator) -> Tensor:
        return torch.randn(x.shape[1:], generator=generator)

    shares_a_generator = len(set(generators)) < len(generators)  # then the order matters
    if x.is_cpu or len(generators) < 2 or shares_a_generator:
        return torch.stack([*map(draw, generators)]).to(x)
    with ThreadPoolExecutor() as threads:  # or the device would wait for one row after another
        return torch.stack([row.to(x) for row in threads.map(draw, generators)])


@contextmanager
def seeded(device: torch.device, *parts: object) -> Iterator[None]:
    """Seed torch's global generators (initialisation, dropout), and restore them afterwards."""
    seed = derive_seed(*parts)
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):  # `manual_seed` reaches the current GPU only
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
