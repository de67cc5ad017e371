"""Finding a network's weights in a checkpoint, under whatever keys and prefixes they were saved."""

import re
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from counterbold.classifiers.components import Components
from counterbold.classifiers.files.formats import read_model_file, tensors_in
from counterbold.errors import InputError, format_names

WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # DataParallel's and torch.compile's
USUAL_KEYS = ("state_dict.", "model_state_dict.")  # beside others, these hold the model's own
BOOKKEEPING = re.compile(  # of training and profiling
    r"(num_batches_tracked|n_averaged|total_ops|total_params|pos_weight|class_weights?)$"
    r"|(criterion|loss|loss_fn|loss_func|loss_function)\.weight$"
)


def load_weights(model: object, path: Path, trust: bool) -> None:
    """Load a checkpoint into the model's network, if exactly one set of weights in it fits."""
    network = _network_in(model)
    with warnings.catch_warnings(action="ignore"):
        stored = tensors_in(read_model_file(path, trust))
    names = [name for name in network.state_dict() if not BOOKKEEPING.search(name)]
    stored = {name: x for name, x in stored.items() if not BOOKKEEPING.search(name)}
    matches = _matches(names, stored) or _matches(names, _unwrapped(stored), ignore_wrappers=True)
    if not matches:
        raise InputError(
            f"it does not hold the weights of this network: {_mismatch(names, stored)}"
        )
    under_usual_keys = {
        prefix: weights for prefix, weights in matches.items() if prefix.startswith(USUAL_KEYS)
    }
    matches = under_usual_keys or matches
    first, *others = matches.values()
    if not all(torch.equal(first[name], other[name]) for other in others for name in first):
        prefixes = format_names(prefix.rstrip(".") for prefix in matches)
        raise InputError(
            f"it holds several sets of weights ({prefixes}); save the one that you mean by itself"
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
    if isinstance(model, nn.Module):
        return model
    modules = Components.of(model).modules
    inner = {id(child) for module in modules.values() for child in module.children()}
    networks = [
        module for key, module in modules.items() if key not in inner and module.state_dict()
    ]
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
    names: list[str], stored: dict[str, Tensor], ignore_wrappers: bool = False
) -> dict[str, dict[str, Tensor]]:
    """Find each prefix that has these names under it and no others, and its weights by name.

    ignore_wrappers: first strip the network's names of wrappers and of a start that all share.
    """
    if not names:
        return {}
    suffixes = names
    if ignore_wrappers:
        suffixes = _without_shared_start([WRAPPERS.sub("", name) for name in names])
    prefixes = [key.removesuffix(suffixes[0]) for key in stored if key.endswith(suffixes[0])]
    matches = {}
    for prefix in prefixes:
        under_prefix = {key.removeprefix(prefix) for key in stored if key.startswith(prefix)}
        if under_prefix == set(suffixes) and prefix[-1:] in ("", "."):
            matches[prefix] = {
                name: stored[prefix + suffix] for name, suffix in zip(names, suffixes, strict=True)
            }
    return matches
