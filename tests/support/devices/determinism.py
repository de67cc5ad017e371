"""Which operators give CUDA results that vary, by `torch.use_deterministic_algorithms`'s docs."""

import torch

# The docs also list `median`, for which of equal values it gives the index. Its values do repeat.
ALWAYS = {
    "convolution",
    "convolution_backward",
    "nll_loss_forward",
    "nll_loss2d_forward",
    "histc",
    "put",
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "avg_pool3d_backward",
    "max_pool3d_with_indices_backward",
    "grid_sampler_2d_backward",
    "grid_sampler_3d_backward",
    *(f"{mode}_pad{n}d_backward" for mode in ("reflection", "replication") for n in (1, 2, 3)),
    *(
        f"upsample_{mode}_backward"
        for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
    ),
}
# The order of their writes matters only where an index repeats. Integers add up alike in any order.
SCATTERED_SUMS = {"index_add", "scatter_add", "scatter_reduce"}


def varies_on_cuda(name, arguments):
    """Say whether this call, with its arguments by name, could give another result next time."""
    name = name.removesuffix("_")
    if name in SCATTERED_SUMS:
        is_sum = arguments.get("reduce") not in ("amin", "amax")
        return is_sum and arguments["self"].is_floating_point() and _repeats_an_index(arguments)
    if name == "index_copy" or (name == "scatter" and "src" in arguments):
        return _repeats_an_index(arguments)
    if name == "_index_put_impl":
        return not arguments.get("accumulate") and _writes_differ(arguments)
    if name == "cumsum":
        return arguments["self"].is_floating_point()
    if name == "bincount":
        return arguments.get("weights") is not None
    return name in ALWAYS


def _repeats_an_index(arguments):
    index = torch.atleast_1d(arguments["index"])
    dim = arguments["dim"] if index.ndim > 1 else 0
    return bool((index.sort(dim).values.diff(dim=dim) == 0).any())


def _writes_differ(arguments):
    """Whether one place is assigned two different values."""
    indices, values = arguments["indices"], arguments["values"]
    if values.numel() == 1:
        return False
    written = torch.ops.aten.index_put(arguments["self"], indices, values)
    read_back = torch.ops.aten.index(written, indices)
    return not torch.allclose(read_back, values, rtol=0, atol=0, equal_nan=True)
