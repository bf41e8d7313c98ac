"""Which GPU is current. Nothing here runs before the first look-up.

A process that has initialised CUDA cannot use it in a forked child. NVML has no such effect, but is slow to start.
So the CUDA driver is asked only if the program has initialised it, or if NVML is missing or the machine's GPUs differ.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from artifactdb.system.interrupts import tolerating

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_CAPABILITY_ATTRIBUTES = (75, 76)


def current_arch() -> str | None:
    """The arch of the GPU that a launch would go to now, or None without a GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1"):
        return None
    installed = _installed()
    if len(installed) == 1:
        return next(iter(installed))
    visible = _visible()
    return visible[_current_ordinal()] if visible else None


def are_mixed() -> bool:
    """Whether this process can reach GPUs of different architectures."""
    return len(_installed()) != 1 and current_arch() is not None and len(set(_visible())) > 1


def driver_cuda_major() -> int | None:
    """The newest major CUDA version that the driver supports. This does not initialise it."""
    driver, version = _driver(), ctypes.c_int()
    return version.value // 1000 if driver and driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


def driver_version() -> str | None:
    """Such as "580.65.06", or None without a driver."""
    text = ctypes.create_string_buffer(80)
    with _nvml() as nvml:
        return None if not nvml or nvml.nvmlSystemGetDriverVersion(text, len(text)) else text.value.decode()


@functools.cache
def _installed() -> frozenset[str]:
    """The archs of the GPUs that this process may come to use. Empty if NVML cannot tell."""
    if _is_cuda_initialised():
        return frozenset(_visible())
    count, handle, major, minor = ctypes.c_uint(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    archs = set()
    with _nvml() as nvml:
        if nvml:
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
                return frozenset()
            if nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor)):
                return frozenset()
            archs.add(_arch(major.value, minor.value))
    return frozenset(archs)


def _is_cuda_initialised() -> bool:
    driver = _driver(os.RTLD_NOLOAD)
    return bool(driver and driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


@contextmanager
def _nvml() -> Iterator[Any]:
    """NVML, started for the length of a block. None where it is missing or does not start."""
    nvml = _library("libnvidia-ml.so.1", "nvmlInit_v2")
    if not nvml or nvml.nvmlInit_v2() != 0:
        yield None
        return
    try:
        yield nvml
    finally:
        nvml.nvmlShutdown()


@functools.cache
def _visible() -> tuple[str, ...]:
    """The arch of each CUDA device, by ordinal."""
    driver, count = _driver(), ctypes.c_int()
    if not driver or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    archs = []
    for device in range(count.value):
        major, minor = ctypes.c_int(), ctypes.c_int()
        for number, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
            if driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device):
                return ()
        archs.append(_arch(major.value, minor.value))
    return tuple(archs)


def _current_ordinal() -> int:
    # torch switches devices lazily, so the driver may not know of its choice yet.
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized():
        return int(cuda.current_device())
    device = ctypes.c_int()
    return device.value if _driver().cuCtxGetDevice(ctypes.byref(device)) == 0 else 0


def _arch(major: int, minor: int) -> str:
    # From Hopper on, compilers use the GPU's own instructions unless told otherwise.
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


def _driver(mode: int = ctypes.DEFAULT_MODE) -> Any:
    return _library("libcuda.so.1", "cuInit", mode)


@functools.cache
def _library(name: str, function: str, mode: int = ctypes.DEFAULT_MODE) -> Any:
    """None if it is missing, or lacks `function`: a build host may have an empty library in its place, to link with."""
    with tolerating(OSError):
        library = ctypes.CDLL(name, mode)
        return library if hasattr(library, function) else None
    return None
