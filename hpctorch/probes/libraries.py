"""Asks loaded libraries what they are. None of these calls starts a GPU, a fabric or MPI."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any, Callable

from hpctorch.probes.binaries import Binary

FI_TYPE_VERSION = 18


def from_file(role: str, binary: Binary) -> dict[str, Any]:
    """What can be told without loading it."""
    if role == "plugin":
        return {
            "version": binary.search(rb"NET/OFI (?:Initializing|Using) aws-ofi-nccl ([\w.~-]+)"),
            "interfaces": sorted(int(name.rpartition("v")[2]) for name in binary.names(r"ncclNetPlugin_v\d+")),
            "is_ofi": bool(binary.search(b"NET/OFI")),
            "aws_build": bool(binary.search(b"Configuring AWS-specific options")),
        }
    if role == "libfabric":
        # The upper-case name is the reverse: only newer builds have it, as a deprecated one.
        return {"sync_memops": bool(binary.search(b"set_cuda_sync_memops\0"))}
    if role == "libstdc++":
        return {"version": _newest(binary, "GLIBCXX")}
    if role == "openmp":
        if binary.names("__kmpc_fork_call"):
            return {"kind": "LLVM or Intel", "version": binary.search(rb"((?:LLVM|Intel\(R\)) OMP version: [\d.]+)")}
        return {"kind": "GNU", "version": f"GNU, {_newest(binary, 'GOMP')}"}
    return {}


def nccl_of_file(binary: Binary) -> str:
    """Slow, so only for a library that did not load."""
    return binary.search(rb"[NR]CCL version (\d+\.\d+\.\d+)[\w.-]*\+(?:cuda|hip)")


def _newest(binary: Binary, family: str) -> str:
    names = binary.names(family + r"_[\d.]+")
    return max(names, key=lambda name: [int(part) for part in re.findall(r"\d+", name)], default="")


def _number(function: Any) -> int:
    code = ctypes.c_int()
    function(ctypes.byref(code))
    return code.value


def _text(function: Any, *arguments: object) -> str:
    function.restype = ctypes.c_char_p
    return str(function(*arguments).decode())


def _nccl(library: Any) -> str:
    code = _number(library.ncclGetVersion)
    major = 1000 if code < 10000 else 10000  # the code changed with 2.9
    return f"{code // major}.{code % major // 100}.{code % 100}"


def _cuda(library: Any) -> str:
    code = _number(library.cudaRuntimeGetVersion)
    return f"{code // 1000}.{code % 1000 // 10}" if code else ""


def _cudnn(library: Any) -> str:
    code = library.cudnnGetVersion()
    major = 1000 if code < 10000 else 10000  # the code changed with 9
    return f"{code // major}.{code % major // 100}.{code % 100}"


def _mpi(library: Any) -> str:
    text = ctypes.create_string_buffer(1 << 14)
    library.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    return " ".join(re.split("[,\n]", text.value.decode(errors="replace"))[0].split())


def _libfabric(library: Any) -> str:
    """fi_version() has no patch level, and the file's name has another number altogether."""
    return _text(library.fi_tostr, ctypes.byref(ctypes.c_int()), FI_TYPE_VERSION)


def _blas(library: Any) -> str:
    for name in ("openblas_get_config", "scipy_openblas_get_config64_", "openblas_get_config64_"):
        if hasattr(library, name):
            return " ".join(_text(getattr(library, name)).split()[:2])
    text = ctypes.create_string_buffer(256)
    (getattr(library, "MKL_Get_Version_String", None) or library.mkl_serv_get_version_string)(text, len(text))
    return "MKL " + "".join(re.findall(r"Version (\S+)", text.value.decode()))


ASK: dict[str, Callable[[Any], str]] = {
    "nccl": _nccl,
    "cuda": _cuda,
    "cudnn": _cudnn,
    "mpi": _mpi,
    "libfabric": _libfabric,
    "blas": _blas,
}


def loaded_version(role: str, path: str) -> str:
    try:
        return ASK[role](ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)) if role in ASK else ""
    except (AttributeError, OSError):
        return ""
