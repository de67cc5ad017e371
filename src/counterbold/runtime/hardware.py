"""Choosing the device, and the precision that is fastest on it."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from counterbold.errors import InputError, counted, require_choice

KINDS = ("cuda", "mps", "cpu")  # in the order in which "auto" tries them
PRECISIONS = ("auto", "float32", "bfloat16", "int8")
NARROWEST_REDUCED = 384  # below this width, a CPU spends more on converting than it saves
FIRST_BFLOAT16_GPU = 8  # Ampere's compute capability; older GPUs emulate it


@dataclass(frozen=True)
class Hardware:
    """A torch device with the precision that the user asked for, which may be "auto"."""

    device: torch.device
    precision: str = "auto"

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """Resolve a device's name, such as "auto" or "cuda:1". Refuses what cannot run here."""
        require_choice("precision", precision, PRECISIONS)
        if device == "auto":
            device = next(kind for kind in KINDS if usable_devices(kind))
        kind, _, index = str(device).partition(":")
        require_choice("device", kind, ["auto", *KINDS])
        if not (index or "0").isdigit() or int(index or 0) >= usable_devices(kind):
            raise InputError(_why_unusable(str(device)))
        if precision == "int8" and not (kind == "cpu" and _has_int8()):
            raise InputError("Precision 'int8' needs an x86 CPU with AVX2; use 'auto'.")
        if kind == "cpu":
            return cls(torch.device("cpu"), precision)
        default_index = torch.cuda.current_device() if kind == "cuda" else 0  # a job sets its own
        return cls(torch.device(kind, int(index or default_index)), precision)

    @property
    def name(self) -> str:
        """The GPU's or the processor's name, for reports."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        processor = cpu_capabilities().get("cpu_name", platform.machine())
        return f"{processor}, {counted(torch.get_num_threads(), 'thread')}"

    def precision_for(self, width: int) -> str:
        """Return the precision of the matrix products in a network of this width.

        Where gradients are needed, "int8" means float32.
        """
        if self.precision != "auto":
            return self.precision
        if self.device.type == "cuda":
            generation, _ = torch.cuda.get_device_capability(self.device)
            return "bfloat16" if generation >= FIRST_BFLOAT16_GPU else "float32"
        if self.device.type == "cpu" and width >= NARROWEST_REDUCED:
            if _has_bfloat16():
                return "bfloat16"
            if _has_int8():
                return "int8"
        return "float32"

    def autocast(self, width: int) -> torch.autocast:
        """Return a context that computes in bfloat16 if a network of this width should."""
        reduced = self.precision_for(width) == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled=reduced)

    @property
    def batch_frames(self) -> int:
        """Frames per forward pass: enough to fill the device, few enough for its memory."""
        return {"cuda": 32_768, "mps": 8_192}.get(self.device.type, 1_280)


def usable_devices(kind: str) -> int:
    """Count the devices of a kind ("cpu", "cuda" or "mps") that really work.

    torch's own count includes GPUs that CUDA cannot start, as when the driver is too old.
    """
    if kind == "cpu":
        return 1
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    if not torch.cuda.is_available():
        return 0
    try:
        torch.cuda.current_device()  # starts CUDA, which can still fail, as after a fork
    except RuntimeError:
        return 0
    return torch.cuda.device_count()


def _why_unusable(device: str) -> str:
    if device.startswith("cuda") and torch.cuda.device_count() and not usable_devices("cuda"):
        return (
            f"This machine has a GPU, but CUDA does not start; its driver may be too old for torch "
            f"{torch.__version__}. Install a build of torch that suits it, or use device 'cpu'."
        )
    return f"There is no device {device!r} on this machine; use 'auto'."


def cpu_capabilities() -> Mapping[str, Any]:
    """Say which instructions the processor has, by the names of `torch.cpu.get_capabilities`."""
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    vectors = torch.backends.cpu.get_cpu_capability()
    return {
        "avx2": vectors in ("AVX2", "AVX512"),
        "avx512_f": vectors == "AVX512",
        "avx512_bf16": torch.cpu._is_avx512_bf16_supported(),
    }


def _has_bfloat16() -> bool:
    features = cpu_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _has_int8() -> bool:
    return bool(cpu_capabilities().get("avx2")) and torch.backends.mkldnn.is_available()
