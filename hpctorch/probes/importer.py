"""Imports torch, and then loads what NCCL would. It reports as it goes, since any stage may crash."""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import sys
import traceback
from typing import Any, Iterable

from hpctorch.probes import binaries, libraries

MARK = "hpctorch-report "
FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
NAMED_OFI = "libnccl-net-ofi.so"
STACK_REQUEST_SIGNAL = signal.SIGUSR2


def report(**facts: object) -> None:
    os.write(1, f"\n{MARK}{json.dumps(facts)}\n".encode())


def list_mapped_files() -> list[str]:
    """List the files whose code is mapped into this process."""
    paths = []
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            fields = line.rstrip("\n").split(None, 5)
            if len(fields) == 6 and "x" in fields[1] and fields[5].startswith("/"):
                paths.append(fields[5])
    return list(dict.fromkeys(paths))


def select_by_name(paths: Iterable[str], pattern: str) -> list[str]:
    return [path for path in paths if re.match(pattern, os.path.basename(path))]


def list_preloaded_files() -> list[str]:
    return [os.path.realpath(path) for path in re.split("[: ]", os.environ.get("LD_PRELOAD", ""))]


def list_library_path() -> list[str]:
    return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def trace_signals() -> object:
    """Print the native stack on a crash, or when asked. Return the handler, which must be kept alive."""
    libc = ctypes.PyDLL(None)

    def on_signal(number: int) -> None:
        libc.signal(number, ctypes.c_void_p(0))
        frames = (ctypes.c_void_p * 64)()
        os.write(2, b"\nnative stack:\n")
        libc.backtrace_symbols_fd(frames, libc.backtrace(frames, len(frames)), 2)
        os._exit(128 + number)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(on_signal)
    for number in (*FATAL_SIGNALS, STACK_REQUEST_SIGNAL):
        libc.signal(int(number), handler)
    return handler


def describe_torch(torch: Any) -> dict[str, Any]:
    distributed = torch.distributed
    has_nccl = hasattr(distributed, "is_nccl_available") and distributed.is_nccl_available()
    nccl_headers = ""
    if has_nccl:
        nccl_version = torch.cuda.nccl.version()
        if isinstance(nccl_version, tuple):
            nccl_headers = ".".join(str(part) for part in nccl_version[:3])
    mpi_backend = ""
    if "hpctorch_mpi.hooks" in sys.modules:
        mpi_backend = "hpctorch"
        # The backend loads the MPI library only when a group is made. Here it is loaded, but not started.
        os.environ["MPI4PY_RC_INITIALIZE"] = "0"
        sys.modules["hpctorch_mpi.library"].import_mpi()
    elif hasattr(distributed, "is_mpi_available") and distributed.is_mpi_available():
        mpi_backend = "upstream"
    return {
        "version": str(torch.__version__),
        # A job may import a node-local copy, whose folder stands in front of the original path.
        "path": os.path.dirname(torch.__file__).replace(os.environ.get("HPCTORCH_COPY", ""), "", 1),
        "is_rocm": bool(getattr(torch.version, "hip", None)),
        "has_mpi": bool(mpi_backend),
        "mpi_backend": mpi_backend,
        "nccl_headers": nccl_headers,
    }


def list_plugin_names(setting: str, nccl: tuple[int, ...], stem: str) -> list[str]:
    """List the files that this version of NCCL tries for a value of NCCL_NET_PLUGIN, in order.

    This follows src/net.cc and src/plugin/plugin_open.cc of NVIDIA/nccl.
    """
    if not setting or nccl < (2, 11):
        return list(dict.fromkeys([f"lib{stem}-net.so", "libnccl-net.so"]))
    if setting == "none":
        return []
    choices = [setting]
    if nccl >= (2, 27):
        choices = setting.split(",")
    names = []
    for choice in choices:
        if nccl >= (2, 21) and not ("/" in choice and nccl == (2, 27, 3)):
            names.append(choice)
        names.append(f"lib{stem}-net-{choice}.so")
    return names


def list_loading_chain(caller: str) -> list[binaries.Binary]:
    """List the caller, then every loaded library that needs it directly or indirectly, and then the executable."""
    loaded = {}
    for path in list_mapped_files():
        binary = binaries.open_binary(path)
        if binary:
            loaded[path] = binary
    chain = [loaded[caller]]
    for link in chain:  # which grows during the loop
        sonames = set(link.read_strings(binaries.DT_SONAME))
        for binary in loaded.values():
            if binary not in chain and sonames & set(binary.read_strings(binaries.DT_NEEDED)):
                chain.append(binary)
    executable = loaded.get(os.path.realpath(sys.executable))
    if executable:
        chain.append(executable)
    return chain


def list_search_folders(caller: str) -> list[tuple[str, str]]:
    """List the folders that dlopen searches when the library `caller` calls it, each with the reason.

    A dlopen from Python would miss the RPATHs of torch's libraries.
    """
    chain = list_loading_chain(caller)
    folders = []
    if not chain[0].read_strings(binaries.DT_RUNPATH):
        for binary in chain:
            if not binary.read_strings(binaries.DT_RUNPATH):
                folders += [(folder, f"RPATH of {binary.path}") for folder in binary.read_folders(binaries.DT_RPATH)]
    folders += [(folder, "LD_LIBRARY_PATH") for folder in list_library_path()]
    folders += [(folder, f"RUNPATH of {caller}") for folder in chain[0].read_folders(binaries.DT_RUNPATH)]
    return folders


def locate_library(name: str, folders: list[tuple[str, str]]) -> tuple[str, str]:
    """Return the first path of the library in these folders and the folder's reason, or else the bare name."""
    for folder, why in folders:
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            return path, why
    return name, ""


def open_plugin(name: str, folders: list[tuple[str, str]]) -> dict[str, str] | None:
    """Load a plugin as NCCL does, but never call its init. Return None if there is no such file."""
    path, why = locate_library(name, folders)
    mapped_before = list_mapped_files()
    try:
        ctypes.CDLL(path, os.RTLD_NOW)
    except OSError as error:
        if os.path.isabs(path) and not os.path.isfile(path):
            return None
        if not os.path.isabs(path) and str(error).startswith(f"{name}: cannot open"):
            return None
        return {"path": path, "why": why, "error": str(error)}
    if not os.path.isabs(path):
        for mapped in list_mapped_files():
            if mapped not in mapped_before and "ccl-net" in mapped:
                path = mapped
                break
    if "/" in name:
        why = "NCCL_NET_PLUGIN"
    return {"path": os.path.realpath(path), "why": why, "error": ""}


def report_plugin(torch_facts: dict[str, Any], versions: dict[str, str], roles: dict[str, str], setting: str) -> None:
    """Load the network plugin that NCCL would choose, and report on it."""
    preloaded = list_preloaded_files()
    shared_nccl = sorted(select_by_name(versions, roles["nccl"]), key=lambda path: path not in preloaded)
    nccl_version = torch_facts["nccl_headers"]
    if shared_nccl:
        nccl_version = versions[shared_nccl[0]]
    if not nccl_version:
        return
    # A static NCCL is part of torch's GPU library.
    gpu_libraries = select_by_name(list_mapped_files(), r"libtorch_(cuda|hip)")
    callers = [*shared_nccl, *gpu_libraries, os.path.realpath(sys.executable)]
    folders = list_search_folders(callers[0])
    stem = "rccl" if torch_facts["is_rocm"] else "nccl"
    names = list_plugin_names(setting, tuple(int(part) for part in nccl_version.split(".")), stem)
    report(plugin_names=names, stage="loading NCCL's plugin")
    plugin = None
    for name in names:
        plugin = open_plugin(name, folders)
        if plugin:
            break
    if plugin:
        has_named_ofi = any(os.path.isfile(f"{folder}/{NAMED_OFI}") for folder, _ in folders)
    else:
        has_named_ofi = bool(open_plugin(NAMED_OFI, folders))  # which also finds a copy in the loader's cache
    report(plugin=plugin, has_named_ofi=has_named_ofi)


def report_versions(roles: dict[str, str], versions: dict[str, str]) -> None:
    """Add the version of each newly loaded library to `versions`, and report them all."""
    for role, pattern in roles.items():
        for path in select_by_name(list_mapped_files(), pattern):
            if path not in versions:
                report(stage=f"torch imports, but asking {path} for its version", versions=versions)
                versions[path] = libraries.ask_version(role, path)
    report(versions=versions)


def report_static_mkl(torch: Any, loaded_by_torch: list[str], versions: dict[str, str]) -> None:
    """Report an MKL that is linked into torch itself."""
    cores = [path for path in loaded_by_torch if os.path.basename(path) == "libtorch_cpu.so"]
    has_mkl = hasattr(torch, "backends") and torch.backends.mkl.is_available()
    if cores and has_mkl and not any("libmkl" in path for path in versions):
        report(static_mkl=[cores[0], libraries.ask_version("blas", cores[0]) or "MKL"])


def main(settings_json: str) -> None:
    settings = json.loads(settings_json)
    roles = settings["roles"]
    os.environ.pop("LD_DEBUG", None)
    handler = trace_signals()
    try:
        import torch
        import torch.distributed

        torch_facts = describe_torch(torch)
    except BaseException:
        report(error=traceback.format_exc(), mapped=list_mapped_files())
        os._exit(1)
    loaded_by_torch = list_mapped_files()
    report(torch=torch_facts, mapped=loaded_by_torch)

    versions: dict[str, str] = {}
    report_versions(roles, versions)
    report_static_mkl(torch, loaded_by_torch, versions)
    report_plugin(torch_facts, versions, roles, settings["plugin_setting"])
    if not select_by_name(list_mapped_files(), roles["libfabric"]):
        report(libfabric_is_unused=True, stage="loading libfabric")
        try:  # noqa: SIM105
            ctypes.CDLL("libfabric.so.1")
        except OSError:
            pass
    report_versions(roles, versions)
    report(mapped=list_mapped_files(), is_complete=True)
    del handler
    os._exit(0)  # unloading torch takes a noticeable time
