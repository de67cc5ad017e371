"""The device, and the precision that pays on it."""

import platform
from dataclasses import dataclass

import torch

from counterbold.errors import InputError, require_choice

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
NARROWEST_REDUCED = 384  # below this width, a CPU spends more on converting than it saves


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "auto"

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        require_choice("precision", precision, PRECISIONS)
        present = {
            "cuda": torch.cuda.device_count(),
            "mps": int(torch.backends.mps.is_available()),
            "cpu": 1,
        }
        if device == "auto":
            device = next(kind for kind, count in present.items() if count)
        kind, _, index = str(device).partition(":")
        require_choice("device", kind, ["auto", *present])
        if not (index or "0").isdigit() or int(index or 0) >= present[kind]:
            raise InputError(f"There is no device {device!r} on this machine; use 'auto'.")
        if precision == "int8" and not (kind == "cpu" and _has_int8()):
            raise InputError("Precision 'int8' needs an x86 CPU with AVX2; use 'auto'.")
        usual = torch.cuda.current_device() if kind == "cuda" else 0  # a job's own
        return cls(torch.device("cpu" if kind == "cpu" else f"{kind}:{index or usual}"), precision)

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
        return f"{processor}, {torch.get_num_threads()} threads"

    def precision_for(self, width: int) -> str:
        """The precision of a network's matrix products. With gradients, int8 means float32."""
        if self.precision != "auto":
            return self.precision
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return "bfloat16" if native else "float32"
        if self.device.type == "cpu" and width >= NARROWEST_REDUCED:
            return "bfloat16" if _has_bfloat16() else "int8" if _has_int8() else "float32"
        return "float32"

    def autocast(self, width: int) -> torch.autocast:
        reduced = self.precision_for(width) == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled=reduced)

    @property
    def batch_frames(self) -> int:
        """Frames per forward pass: enough to fill the device, few enough for its memory."""
        return {"cuda": 32_768, "mps": 8_192}.get(self.device.type, 1_280)


def _has_bfloat16() -> bool:
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _has_int8() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2")) and torch.backends.mkldnn.is_available()
