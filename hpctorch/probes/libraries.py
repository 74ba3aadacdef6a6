"""Asks loaded libraries what they are. None of these calls starts a GPU, a fabric or MPI."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any, Callable

from hpctorch.probes.binaries import Binary

FI_TYPE_VERSION = 18


def describe_file(role: str, binary: Binary) -> dict[str, Any]:
    """Read from a library's file the version or the features that matter for its role, if any do."""
    if role == "plugin":
        return {
            "version": binary.search(rb"NET/OFI (?:Initializing|Using) aws-ofi-nccl ([\w.~-]+)"),
            "interfaces": sorted(int(name.rpartition("v")[2]) for name in binary.find_symbols(r"ncclNetPlugin_v\d+")),
            "is_ofi": bool(binary.search(b"NET/OFI")),
            "aws_build": bool(binary.search(b"Configuring AWS-specific options")),
        }
    if role == "libfabric":
        # The upper-case name would say the reverse: only newer builds have it, as a deprecated name.
        return {"sync_memops": bool(binary.search(b"set_cuda_sync_memops\0"))}
    if role == "libstdc++":
        return {"version": _find_newest_symbol_version(binary, "GLIBCXX")}
    if role == "openmp":
        if binary.find_symbols("__kmpc_fork_call"):
            return {"kind": "LLVM or Intel", "version": binary.search(rb"((?:LLVM|Intel\(R\)) OMP version: [\d.]+)")}
        return {"kind": "GNU", "version": f"GNU, {_find_newest_symbol_version(binary, 'GOMP')}"}
    return {}


def search_nccl_version(binary: Binary) -> str:
    """Search the file for NCCL's version. This is slow, so it is only for a library that did not load."""
    return binary.search(rb"[NR]CCL version (\d+\.\d+\.\d+)[\w.-]*\+(?:cuda|hip)")


def _find_newest_symbol_version(binary: Binary, family: str) -> str:
    names = binary.find_symbols(family + r"_[\d.]+")
    return max(names, key=lambda name: [int(part) for part in re.findall(r"\d+", name)], default="")


def _call_for_number(function: Any) -> int:
    code = ctypes.c_int()
    function(ctypes.byref(code))
    return code.value


def _call_for_text(function: Any, *arguments: object) -> str:
    function.restype = ctypes.c_char_p
    return str(function(*arguments).decode())


def _format_version_code(code: int) -> str:
    """Format a version of NCCL or cuDNN. The major number got another digit's room with NCCL 2.9 and cuDNN 9."""
    major_unit = 1000 if code < 10000 else 10000
    return f"{code // major_unit}.{code % major_unit // 100}.{code % 100}"


def _ask_nccl(library: Any) -> str:
    return _format_version_code(_call_for_number(library.ncclGetVersion))


def _ask_cuda(library: Any) -> str:
    code = _call_for_number(library.cudaRuntimeGetVersion)
    if not code:
        return ""
    return f"{code // 1000}.{code % 1000 // 10}"


def _ask_cudnn(library: Any) -> str:
    return _format_version_code(library.cudnnGetVersion())


def _ask_mpi(library: Any) -> str:
    text = ctypes.create_string_buffer(1 << 14)
    library.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    first_clause = re.split("[,\n]", text.value.decode(errors="replace"))[0]
    return " ".join(first_clause.split())


def _ask_libfabric(library: Any) -> str:
    # fi_version() has no patch level, and the file's name has another number altogether.
    return _call_for_text(library.fi_tostr, ctypes.byref(ctypes.c_int()), FI_TYPE_VERSION)


def _ask_blas(library: Any) -> str:
    for name in ("openblas_get_config", "scipy_openblas_get_config64_", "openblas_get_config64_"):
        if hasattr(library, name):
            return " ".join(_call_for_text(getattr(library, name)).split()[:2])
    text = ctypes.create_string_buffer(256)
    get_version = getattr(library, "MKL_Get_Version_String", None) or library.mkl_serv_get_version_string
    get_version(text, len(text))
    return "MKL " + "".join(re.findall(r"Version (\S+)", text.value.decode()))


VERSION_QUERIES: dict[str, Callable[[Any], str]] = {
    "nccl": _ask_nccl,
    "cuda": _ask_cuda,
    "cudnn": _ask_cudnn,
    "mpi": _ask_mpi,
    "libfabric": _ask_libfabric,
    "blas": _ask_blas,
}


def ask_version(role: str, path: str) -> str:
    """Ask a library that is already loaded for its version. Return "" if it does not say."""
    if role not in VERSION_QUERIES:
        return ""
    try:
        return VERSION_QUERIES[role](ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY))
    except (AttributeError, OSError):
        return ""
