"""Finding a network's weights in a checkpoint, under whatever keys and prefixes they were saved."""

import re
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from counterbold.classifiers.files.formats import read, tensors_in
from counterbold.classifiers.parts import Parts
from counterbold.errors import InputError, format_names

WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # DataParallel's and torch.compile's
USUAL_KEYS = ("state_dict.", "model_state_dict.")  # beside others, these hold the model's own
BOOKKEEPING = re.compile(  # of training and profiling
    r"(num_batches_tracked|n_averaged|total_ops|total_params|pos_weight|class_weights?)$"
    r"|(criterion|loss|loss_fn|loss_func|loss_function)\.weight$"
)


def load_weights(model: object, path: Path, trust: bool) -> None:
    network = _network_in(model)
    with warnings.catch_warnings(action="ignore"):
        stored = tensors_in(read(path, trust))
    names = [name for name in network.state_dict() if not BOOKKEEPING.search(name)]
    stored = {name: x for name, x in stored.items() if not BOOKKEEPING.search(name)}
    matches = _matches(names, stored) or _matches(names, _unwrapped(stored), bare=True)
    if not matches:
        raise InputError(
            f"it does not hold the weights of this network: {_mismatch(names, stored)}"
        )
    usual = {
        prefix: weights for prefix, weights in matches.items() if prefix.startswith(USUAL_KEYS)
    }
    first, *others = (usual or matches).values()
    if not all(torch.equal(first[name], other[name]) for other in others for name in first):
        raise InputError(
            "it holds several sets of weights "
            f"({format_names(key.rstrip('.') for key in usual or matches)}); save the one that you "
            "mean by itself"
        )
    network.load_state_dict(network.state_dict() | first)


def _mismatch(names: list[str], stored: dict[str, Tensor]) -> str:
    if lacking := [name for name in names if not any(key.endswith(name) for key in stored)]:
        present = format_names(stored, 4) or "no tensors"
        return f"it lacks {format_names(lacking, 4)}, and has {present}"
    extra = [key for key in stored if not key.endswith(tuple(names))]
    return f"it also has {format_names(extra, 4)}; if those play no part, load it in your factory"


def _network_in(model: object) -> nn.Module:
    """The model itself, or the one network that a function or another object holds."""
    modules = Parts.of(model).modules
    inner = {id(child) for module in modules.values() for child in module.children()}
    networks = [m for key, m in modules.items() if key not in inner and m.state_dict()]
    if isinstance(model, nn.Module):
        return model
    if len(networks) != 1:
        raise InputError(f"the model holds {len(networks)} networks to load it into, and not one")
    return networks[0]


def _unwrapped(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    return {WRAPPERS.sub("", name): x for name, x in stored.items()}


def _without_shared_start(names: list[str]) -> list[str]:
    starts = {name.partition(".")[:2] for name in names}
    if len(starts) != 1 or not starts.pop()[1]:
        return names
    return _without_shared_start([name.partition(".")[2] for name in names])


def _matches(
    names: list[str], stored: dict[str, Tensor], bare: bool = False
) -> dict[str, dict[str, Tensor]]:
    """For each prefix that has these names behind it and no others, the weights by name.

    bare: the network's own wrappers count for nothing.
    """
    short = [WRAPPERS.sub("", name) for name in names] if bare else names
    if bare:
        short = _without_shared_start(short)
    prefixes = [key.removesuffix(short[0]) for key in stored if short and key.endswith(short[0])]
    matches = {}
    for prefix in prefixes:
        behind = {key.removeprefix(prefix) for key in stored if key.startswith(prefix)}
        if behind == set(short) and prefix[-1:] in ("", "."):
            matches[prefix] = {a: stored[prefix + b] for a, b in zip(names, short, strict=True)}
    return matches
