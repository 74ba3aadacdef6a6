"""Describes the node's network hardware and settings, and the limits of this job step."""

from __future__ import annotations

import glob
import os
import re
import resource
import socket
from typing import Any, Mapping


def _read(path: str) -> str:
    """Return a file's text, or "" if the file is missing or unreadable."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read().strip()


def describe_node(root: str, plugin_folders: list[str]) -> dict[str, Any]:
    """Describe the network hardware and its software. `root` stands in for /."""
    installers = re.findall(r"EFA installer version: (\S+)", _read(f"{root}/opt/amazon/efa_installed_packages"))
    instance = _read(f"{root}/sys/devices/virtual/dmi/id/product_name")
    if not re.fullmatch(r"[a-z][\w-]*\.[\w-]+", instance):
        instance = ""
    plugins = []
    for folder in plugin_folders:
        plugins += sorted(glob.glob(f"{root}{folder}/lib?ccl-net*.so"))
    return {
        "fabrics": _detect_fabrics(root),
        "instance": instance,
        "installer": installers[-1] if installers else "",
        "driver": _read(f"{root}/sys/module/efa/version"),
        "interfaces": sorted(os.path.basename(path) for path in glob.glob(f"{root}/sys/class/net/*")),
        "plugins_on_disk": plugins,
    }


def _detect_fabrics(root: str) -> list[str]:
    # EFA is listed under infiniband too.
    device_ids = [_read(f"{folder}/device/device") for folder in glob.glob(f"{root}/sys/class/infiniband/*")]
    fabrics = []
    if any(device_id.startswith("0xefa") for device_id in device_ids):
        fabrics.append("efa")
    if glob.glob(f"{root}/sys/class/cxi/cxi*"):
        fabrics.append("slingshot")
    if any(not device_id.startswith("0xefa") for device_id in device_ids):
        fabrics.append("infiniband")
    return fabrics


def describe_job_step(environ: Mapping[str, str]) -> dict[str, Any]:
    """Describe what a rank would find here. A limit that is not set is left out."""
    limits = {}
    for name in ("MEMLOCK", "NPROC", "AS"):
        soft_limit, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
        if soft_limit != resource.RLIM_INFINITY:
            limits[name] = soft_limit
    address = ""
    if int(environ.get("SLURM_JOB_NUM_NODES") or 1) > 1 and "GLOO_SOCKET_IFNAME" not in environ:
        address = _resolve_gloo_address()
    return {
        "limits": limits,
        "cpus": os.cpu_count() or 1,
        "own_address": address,
        "lacks_vni": "SLURM_STEP_ID" in environ and "SLINGSHOT_VNIS" not in environ,
    }


def _resolve_gloo_address() -> str:
    """Return the address that Gloo would offer to other nodes."""
    try:
        entries = socket.getaddrinfo(socket.gethostname(), None)
    except OSError:
        return "127.0.0.1"  # which Gloo then takes
    if not entries:
        return ""
    socket_address = entries[0][4]
    return str(socket_address[0])


def read_variables(environ: Mapping[str, str], pattern: str, root: str, reads_named_file: bool) -> dict[str, list[str]]:
    """Return the value and the origin of each variable whose name matches.

    The first origin wins, as in src/misc/param.cc of NVIDIA/nccl. `reads_named_file` honours NCCL_CONF_FILE.
    """
    variables = {name: [value, "the environment"] for name, value in environ.items() if re.match(pattern, name)}
    user_file = os.path.expanduser("~/.nccl.conf")
    if reads_named_file and environ.get("NCCL_CONF_FILE"):
        user_file = environ["NCCL_CONF_FILE"]
    for path in (user_file, f"{root}/etc/nccl.conf"):
        for name, value in re.findall(r"^(\w+)=(.*?)\r?$", _read(path), re.MULTILINE):
            if re.match(pattern, name):
                variables.setdefault(name, [value, path])
    return variables
