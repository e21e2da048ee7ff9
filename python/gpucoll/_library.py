"""Loads libgpucoll, and calls the functions of gpucoll.h."""

import contextlib
import ctypes
import functools
import os
import subprocess

from mpi4py import MPI

SONAME = "libgpucoll.so.0"


class Error(RuntimeError):
    """A call into gpucoll has failed."""


def _locate() -> str:
    if "GPUCOLL_LIBRARY" in os.environ:
        return os.environ["GPUCOLL_LIBRARY"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        query = ["pkg-config", "--variable=libdir", "gpucoll"]
        folder = subprocess.run(query, capture_output=True, text=True, check=True).stdout
        return os.path.join(folder.strip(), SONAME)
    return SONAME


@functools.cache
def _load() -> ctypes.CDLL:
    if not MPI.Is_initialized():
        raise Error("MPI is not initialized")
    if MPI.get_vendor()[0] != "Open MPI":
        raise Error(f"gpucoll needs Open MPI, but mpi4py runs on {MPI.get_vendor()[0]}")
    try:
        library = ctypes.CDLL(_locate())
    except OSError as error:
        raise Error(f"{error}. Source gpucoll's env.sh, or set GPUCOLL_LIBRARY.") from None
    library.gpucoll_last_error.restype = ctypes.c_char_p
    return library


def _convert(argument: object) -> object:
    if isinstance(argument, MPI.Comm | MPI.Datatype | MPI.Op):
        return ctypes.c_void_p(argument.handle)
    return argument


def call(name: str, *arguments: object) -> None:
    """Passes MPI's objects as their handles, and Python's integers as C's `int`."""
    if getattr(_load(), f"gpucoll_{name}")(*map(_convert, arguments)) != 0:
        raise Error(_load().gpucoll_last_error().decode())


def _handle(name: str, null: int) -> int:
    function = getattr(_load(), f"gpucoll_{name}")
    function.restype = ctypes.c_void_p
    handle: int = function()
    if handle == null:
        raise Error(_load().gpucoll_last_error().decode())
    return handle


@functools.cache
def datatype(name: str) -> MPI.Datatype:
    return MPI.Datatype.fromhandle(_handle(name, MPI.DATATYPE_NULL.handle))


@functools.cache
def operation(name: str) -> MPI.Op:
    return MPI.Op.fromhandle(_handle(name, MPI.OP_NULL.handle))
