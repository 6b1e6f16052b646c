"""Mixed precision. bfloat16 has float32's range, so losses need no scaling."""

import torch
from torch import nn


def mixed_precision(model: nn.Module, enabled: bool) -> torch.autocast:
    """Return an autocast context, active if `enabled` and the model's device has native bfloat16.

    Emulated bfloat16 is many times slower than float32.
    """
    device = next(model.parameters()).device.type
    enabled = enabled and _has_bfloat16(device)
    # A CUDA graph cannot hold cached casts, and each weight is cast once per step anyway.
    return torch.autocast(device, torch.bfloat16, enabled, cache_enabled=False)


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # torch 2.9, which conda-forge's detectron2 needs, has only this private function.
    return torch.cpu._is_avx512_bf16_supported()
