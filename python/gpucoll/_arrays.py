"""Finds an array's address, element type and stream, through DLPack or CUDA's array interface."""

import ctypes
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mpi4py import MPI

from . import _library

LEGACY_STREAM = 1  # Both protocols write CUDA's legacy default stream so, as CUDA itself may.

# An element type is a letter of NumPy's with a size in bytes, or the name of one of gpucoll's.
_MPI_TYPES = {
    "b1": MPI.C_BOOL,
    "i1": MPI.INT8_T,
    "i2": MPI.INT16_T,
    "i4": MPI.INT32_T,
    "i8": MPI.INT64_T,
    "u1": MPI.UINT8_T,
    "u2": MPI.UINT16_T,
    "u4": MPI.UINT32_T,
    "u8": MPI.UINT64_T,
    "f4": MPI.FLOAT,
    "f8": MPI.DOUBLE,
    "c8": MPI.C_FLOAT_COMPLEX,
    "c16": MPI.C_DOUBLE_COMPLEX,
}
_OWN_TYPES = {"f2": "float16", "bf2": "bfloat16", "e4m31": "float8_e4m3", "e5m21": "float8_e5m2"}
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "c", 6: "b", 10: "e4m3", 12: "e5m2"}
_DLPACK_DEVICES_WITH_STREAMS = (2, 13)  # CUDA's device memory, and its managed memory


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", _Tensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class View:
    owner: object  # It keeps the memory alive.
    address: int
    bytes: int
    element: str
    writable: bool

    def datatype(self) -> MPI.Datatype:
        if self.element in _OWN_TYPES:
            return _library.datatype(_OWN_TYPES[self.element])
        if self.element in _MPI_TYPES:
            return _MPI_TYPES[self.element]
        raise TypeError(f"the array's element type ({self.element}) is unknown. Give `datatype`.")


def _check_order(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> None:
    """Ranks with different orders would combine the wrong elements, so only C's order counts."""
    if strides is None or 0 in shape:
        return
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            raise ValueError("the array is not contiguous in C's order")
        step *= length


def _from_dlpack(array: Any, stream: int | None) -> View:
    has_stream = array.__dlpack_device__()[0] in _DLPACK_DEVICES_WITH_STREAMS
    stream = stream if has_stream else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_capsule_address(capsule, name))
        tensor, writable = versioned.tensor, versioned.flags & 1 == 0
    else:
        tensor, writable = _Tensor.from_address(_capsule_address(capsule, name)), True
    shape = tensor.shape[: tensor.ndim]
    _check_order(shape, tensor.strides[: tensor.ndim] if tensor.strides else None, 1)
    size = tensor.bits * tensor.lanes // 8
    kind = _DLPACK_KINDS.get(tensor.kind) if tensor.lanes == 1 else None
    element = f"{kind}{size}" if kind else f"DLPack's {tensor.kind}"
    address = tensor.data + tensor.byte_offset
    return View(capsule, address, math.prod(shape) * size, element, writable)


def _from_interface(array: Any) -> View:
    about = array.__cuda_array_interface__
    typestr = about["typestr"]
    size = int(typestr[2:])
    if about.get("mask") is not None:
        raise ValueError("the array has a mask")
    _check_order(about["shape"], about.get("strides"), size)
    address, read_only = about["data"]
    element = typestr if typestr[0] == ">" else typestr[1:]
    return View(array, address, math.prod(about["shape"]) * size, element, not read_only)


def view(array: object, stream: int | None) -> View:
    """DLPack comes first, since only it names bfloat16. It orders `stream` after the array's."""
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array, stream)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array)
    raise TypeError(f"a {type(array).__name__} has neither DLPack nor __cuda_array_interface__")


def stream_of(given: Any, array: Any) -> int:
    """Returns a stream's handle. The default is the stream that the array's library uses."""
    torch = sys.modules.get("torch")
    if given is None and torch is not None and isinstance(array, torch.Tensor):
        given = torch.cuda.current_stream(array.device) if array.is_cuda else 0
    elif given is None:
        given = getattr(array, "__cuda_array_interface__", {}).get("stream") or 0
    if isinstance(given, int):
        return given or LEGACY_STREAM
    if hasattr(given, "__cuda_stream__"):
        return int(given.__cuda_stream__()[1]) or LEGACY_STREAM
    for name in ("cuda_stream", "ptr"):
        if hasattr(given, name):
            return int(getattr(given, name)) or LEGACY_STREAM
    raise TypeError(f"a {type(given).__name__} is no CUDA stream")


def buffer(array: object, datatype: MPI.Datatype | None = None) -> list[Any]:
    """Describes an array for mpi4py's own calls, with gpucoll's type for 16-bit and 8-bit floats.

    The call then follows the work that is on the array's stream, if the array has DLPack.
    """
    found = view(array, LEGACY_STREAM)
    memory: Any = (ctypes.c_char * found.bytes).from_address(found.address)
    memory.owner = found
    exposed = memory if found.writable else memoryview(memory).toreadonly()
    return [exposed, datatype or found.datatype()]
