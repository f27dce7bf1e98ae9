"""Whether training in bfloat16 pays."""

import torch


def has_native_bfloat16(device: torch.device) -> bool:
    """It is several times faster than float32 where it is built in, and slower elsewhere."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
