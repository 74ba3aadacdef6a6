"""Imports torch, and then loads what NCCL would. It reports as it goes, since any stage may crash."""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import sys
import traceback
from typing import Any

from hpctorch.probes import binaries, libraries

MARK = "hpctorch-report "
FATAL = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
NAMED_OFI = "libnccl-net-ofi.so"
WHERE_ARE_YOU = signal.SIGUSR2


def report(**facts: object) -> None:
    os.write(1, f"\n{MARK}{json.dumps(facts)}\n".encode())


def mapped() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps]
    return list(dict.fromkeys(row[5] for row in rows if len(row) == 6 and "x" in row[1] and row[5].startswith("/")))


def trace_signals() -> object:
    """Print the native stack on a crash, or when asked. Returns the handler, which must be kept alive."""
    libc = ctypes.PyDLL(None)

    def on_signal(number: int) -> None:
        libc.signal(number, ctypes.c_void_p(0))
        frames = (ctypes.c_void_p * 64)()
        os.write(2, b"\nnative stack:\n")
        libc.backtrace_symbols_fd(frames, libc.backtrace(frames, len(frames)), 2)
        os._exit(128 + number)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(on_signal)
    for number in (*FATAL, WHERE_ARE_YOU):
        libc.signal(int(number), handler)
    return handler


def describe_torch(torch: Any) -> dict[str, Any]:
    distributed = torch.distributed
    has_nccl = hasattr(distributed, "is_nccl_available") and distributed.is_nccl_available()
    built = torch.cuda.nccl.version() if has_nccl else ()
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
        "path": os.path.dirname(torch.__file__),
        "is_rocm": bool(getattr(torch.version, "hip", None)),
        "has_mpi": bool(mpi_backend),
        "mpi_backend": mpi_backend,
        "nccl_headers": ".".join(map(str, built[:3])) if isinstance(built, tuple) else "",
    }


def plugin_names(setting: str, nccl: tuple[int, ...], stem: str) -> list[str]:
    """The files that NCCL tries, in order: src/net.cc and src/plugin/plugin_open.cc of NVIDIA/nccl."""
    if not setting or nccl < (2, 11):
        return list(dict.fromkeys([f"lib{stem}-net.so", "libnccl-net.so"]))
    choices = setting.split(",") if nccl >= (2, 27) else [setting]
    names = []
    for choice in choices:
        if nccl >= (2, 21) and not ("/" in choice and nccl == (2, 27, 3)):
            names.append(choice)
        names.append(f"lib{stem}-net-{choice}.so")
    return [] if setting == "none" else names


def search_folders(caller: str) -> list[tuple[str, str]]:
    """Where dlopen looks when `caller` calls it, and why. From Python it would miss the RPATHs of torch's libraries."""
    loaded = {binary.path: binary for binary in map(binaries.open_binary, mapped()) if binary}
    chain = [loaded[caller]]
    for link in chain:
        wanted = set(link.texts(binaries.DT_SONAME))
        chain += [
            each for each in loaded.values() if each not in chain and wanted & set(each.texts(binaries.DT_NEEDED))
        ]
    chain += filter(None, [loaded.get(os.path.realpath(sys.executable))])
    inherited = (
        [] if chain[0].texts(binaries.DT_RUNPATH) else [each for each in chain if not each.texts(binaries.DT_RUNPATH)]
    )
    return [
        *((folder, f"RPATH of {each.path}") for each in inherited for folder in each.folders(binaries.DT_RPATH)),
        *((folder, "LD_LIBRARY_PATH") for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder),
        *((folder, f"RUNPATH of {caller}") for folder in chain[0].folders(binaries.DT_RUNPATH)),
    ]


def open_plugin(name: str, folders: list[tuple[str, str]]) -> dict[str, str] | None:
    """Loaded as NCCL loads it. Its init is never called."""
    places = [(os.path.join(folder, name), why) for folder, why in folders]
    path, why = next((place for place in places if os.path.isfile(place[0])), (name, ""))
    before = mapped()
    try:
        ctypes.CDLL(path, os.RTLD_NOW)
    except OSError as error:
        is_absent = not os.path.isabs(path) and str(error).startswith(f"{name}: cannot open")
        return (
            None
            if is_absent or (os.path.isabs(path) and not os.path.isfile(path))
            else {"path": path, "why": why, "error": str(error)}
        )
    if not os.path.isabs(path):
        path = next((new for new in mapped() if new not in before and "ccl-net" in new), path)
    return {"path": os.path.realpath(path), "why": "NCCL_NET_PLUGIN" if "/" in name else why, "error": ""}


def look_for_plugin(torch: dict[str, Any], versions: dict[str, str], roles: dict[str, str], setting: str) -> None:
    shared = [path for path in versions if re.match(roles["nccl"], os.path.basename(path))]
    shared.sort(key=lambda path: path not in map(os.path.realpath, re.split("[: ]", os.environ.get("LD_PRELOAD", ""))))
    hosts = [path for path in mapped() if re.match(r"libtorch_(cuda|hip)", os.path.basename(path))]
    version = versions[shared[0]] if shared else torch["nccl_headers"]
    if not version:
        return
    folders = search_folders([*shared, *hosts, os.path.realpath(sys.executable)][0])
    names = plugin_names(setting, tuple(map(int, version.split("."))), "rccl" if torch["is_rocm"] else "nccl")
    report(plugin_names=names, stage="loading NCCL's plugin")
    plugin = next(filter(None, (open_plugin(name, folders) for name in names)), None)
    if plugin:
        has_named_ofi = any(os.path.isfile(f"{folder}/{NAMED_OFI}") for folder, _ in folders)
    else:
        has_named_ofi = bool(open_plugin(NAMED_OFI, folders))  # which also finds one in the loader's cache
    report(plugin=plugin, has_named_ofi=has_named_ofi)


def ask_versions(roles: dict[str, str], versions: dict[str, str]) -> None:
    for role, pattern in roles.items():
        for path in mapped():
            if path not in versions and re.match(pattern, os.path.basename(path)):
                report(stage=f"torch imports, but asking {path} for its version", versions=versions)
                versions[path] = libraries.loaded_version(role, path)
    report(versions=versions)


def main(settings_json: str) -> None:
    settings = json.loads(settings_json)
    roles = settings["roles"]
    os.environ.pop("LD_DEBUG", None)
    handler = trace_signals()
    try:
        import torch
        import torch.distributed

        found = describe_torch(torch)
    except BaseException:
        report(error=traceback.format_exc(), mapped=mapped())
        os._exit(1)
    by_torch = mapped()
    report(torch=found, mapped=by_torch)
    versions: dict[str, str] = {}
    ask_versions(roles, versions)
    core = next((path for path in by_torch if os.path.basename(path) == "libtorch_cpu.so"), "")
    has_mkl = hasattr(torch, "backends") and torch.backends.mkl.is_available()
    if core and has_mkl and not any("libmkl" in path for path in versions):
        report(static_mkl=[core, libraries.loaded_version("blas", core) or "MKL"])
    look_for_plugin(found, versions, roles, settings["plugin_setting"])
    if not any(re.match(roles["libfabric"], os.path.basename(path)) for path in mapped()):
        report(libfabric_is_unused=True, stage="loading libfabric")
        try:  # noqa: SIM105
            ctypes.CDLL("libfabric.so.1")
        except OSError:
            pass
    ask_versions(roles, versions)
    report(mapped=mapped(), is_complete=True)
    del handler
    os._exit(0)  # unloading torch takes a noticeable time
