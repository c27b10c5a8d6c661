"""Finds this machine's processor and GPUs, without starting a process or a GPU's runtime."""

import ctypes
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from kstore.core.model.hardware import CLOCK, PROCESSOR_ARCHITECTURES, Hardware

_ROOT = Path("/")
_NVML = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_LONGEST_NAME = 96


@cache
def this_machine() -> Hardware:
    """Describes the hardware that this process can use. Only the first call costs anything."""
    is_windows = sys.platform == "win32"
    named = sysconfig.get_platform().rpartition("-")[2] if is_windows else os.uname().machine
    processor = " ".join(CLOCK.sub("", _processor()).split())
    nvidia, driver = _nvidia_gpus()
    gpus = tuple(sorted({*nvidia, *_amd_gpus()}))
    return Hardware(processor or None, PROCESSOR_ARCHITECTURES.get(named, named), gpus, driver)


def _processor() -> str:
    with suppress(OSError):
        if sys.platform == "win32":
            import winreg

            path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
        if sys.platform == "darwin":
            name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
            system = ctypes.CDLL(None)
            system.sysctlbyname(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, None)
            return name.value.decode(errors="replace")
        text = (_ROOT / "proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        # Arm processors have only the numbers of their maker and their design.
        arm = re.findall(r"(?m)^CPU (?:implementer|part)\s*: (\w+)", text)
        names = re.findall(r"(?m)^(?:model name|cpu)\s*: (.+)", text)
        return f"Arm CPU {' '.join(dict.fromkeys(arm))}" if arm else "".join(names[:1])
    return ""


def _nvidia_gpus() -> tuple[list[str], str | None]:
    """Asks the driver's management library, which answers in containers and starts no CUDA."""
    try:
        nvml = ctypes.CDLL(_NVML)
    except OSError:
        return [], None
    if nvml.nvmlInit_v2():
        return [], None
    try:
        count, names = ctypes.c_uint(), []
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            device = ctypes.c_void_p()
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
                continue
            if _is_visible(index, _text(partial(nvml.nvmlDeviceGetUUID, device))):
                names.append(_text(partial(nvml.nvmlDeviceGetName, device)))
        names = list(filter(None, names))
        return names, (_text(nvml.nvmlSystemGetDriverVersion) or None) if names else None
    finally:
        nvml.nvmlShutdown()


def _text(fill: Callable[[Any, int], int]) -> str:
    buffer = ctypes.create_string_buffer(_LONGEST_NAME)
    return "" if fill(buffer, _LONGEST_NAME) else buffer.value.decode(errors="replace")


def _is_visible(index: int, uuid: str) -> bool:
    """CUDA numbers GPUs as the driver does only if it is told to. Otherwise any may be meant."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return True
    is_ordered = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return any(
        (name == str(index) or not is_ordered)
        if name.isdigit()
        else name.startswith("MIG-") or (name.startswith("GPU-") and uuid.startswith(name))
        for name in map(str.strip, listed.split(","))
    )


def _amd_gpus() -> list[str]:
    names = []
    for device in _ROOT.glob("dev/dri/renderD*") if (_ROOT / "dev/kfd").exists() else ():
        with suppress(OSError):
            path = _ROOT / "sys/class/drm" / device.name / "device/product_name"
            names.append(path.read_text(encoding="utf-8", errors="replace").strip())
    return list(filter(None, names))
