"""Watches a child import torch under the loader's own trace, and prints all that was learnt."""

from __future__ import annotations

import base64
import json
import os
import re
import socket
import subprocess
import sys
from typing import Any

from hpctorch.probes import binaries, importer, libraries, machine

MARK = "hpctorch-survey"
REASONS = {"LD_LIBRARY_PATH": "LD_LIBRARY_PATH", "system search path": "the system's folders"}


def run_importer(settings: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Run importer.py in a child. Return what the child reported, and its stderr."""
    child = subprocess.Popen(
        [sys.executable, "-c", settings["starter"], sys.argv[1], "importer", json.dumps(settings)],
        env={**os.environ, "LD_DEBUG": "libs"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    facts: dict[str, Any] = {"hung": False}
    try:
        out, err = child.communicate(timeout=settings["timeout"])
    except subprocess.TimeoutExpired:
        facts["hung"] = True
        child.send_signal(importer.STACK_REQUEST_SIGNAL)
        try:
            out, err = child.communicate(timeout=3)
        except subprocess.TimeoutExpired as stuck:
            child.kill()
            out = stuck.stdout or b""
            err = stuck.stderr or b""
    for line in os.fsdecode(out).splitlines():
        if line.startswith(importer.MARK):
            facts.update(json.loads(line[len(importer.MARK) :]))
    return {**facts, "exit_code": child.returncode}, os.fsdecode(err)


def parse_loader_trace(stderr: str) -> tuple[dict[str, str], str, str]:
    """Return why the loader chose each file, the last library to start up, and the rest of stderr."""
    reasons: dict[str, str] = {}
    reason = ""
    last_started = ""
    other_lines = []
    for line in stderr.splitlines():
        match = re.match(r" *\d+:\t\s*(search cache=|search path=|trying file=|calling init: )?(.*)", line)
        if not match:
            other_lines.append(line)
            continue
        action, subject = match.groups()
        if action == "search cache=":
            reason = "the loader's cache"
        elif action == "search path=":
            label = subject.rpartition("\t(")[2][:-1]
            reason = REASONS.get(label, label.replace("from file", "of"))
        elif action == "trying file=" and os.path.isfile(subject):
            reasons.setdefault(os.path.realpath(subject), reason)
        elif action == "calling init: " and "native stack:" not in other_lines:
            last_started = subject
    return reasons, last_started, "\n".join(other_lines)


def find_shadowed_copy(binary: binaries.Binary) -> str:
    """Return the copy of a library that LD_LIBRARY_PATH offers in vain, or "" if there is none."""
    soname = "".join(binary.read_strings(binaries.DT_SONAME))
    for folder in importer.list_library_path():
        path = os.path.join(folder, soname)
        if not os.path.isfile(path):
            continue
        if os.path.samefile(path, binary.path):
            return ""
        return path
    return ""


def describe_library(role: str, binary: binaries.Binary, version: str, reasons: dict[str, str]) -> dict[str, Any]:
    if binary.path in importer.list_preloaded_files():
        why = "LD_PRELOAD"
        shadows = ""
    else:
        why = reasons.get(binary.path, "opened by its full path")
        shadows = find_shadowed_copy(binary)
    if not version and role == "nccl":
        version = libraries.search_nccl_version(binary)
    return {
        "role": role,
        "path": binary.path,
        "why": why,
        "shadows": shadows,
        "version": version,
        **libraries.describe_file(role, binary),
    }


def describe_plugin(plugin: dict[str, str], binary: binaries.Binary, reasons: dict[str, str]) -> dict[str, Any]:
    description = describe_library("plugin", binary, "", reasons)
    if plugin["why"]:
        description["why"] = plugin["why"]
    description["error"] = plugin["error"]
    description["shadows"] = ""
    return description


def find_ompi_info(library_path: str) -> str | None:
    folder = os.path.dirname(library_path)
    for path in (f"{folder}/../bin/ompi_info", f"{folder}/../../bin/ompi_info"):
        if os.path.isfile(path):
            return path
    return None


def describe_gpu_awareness(mpi: dict[str, Any], mapped: list[str]) -> str:
    """Say whether an MPI library takes GPU memory, without calling MPI_Init, which needs a launcher.

    Before MPI_Init, MPICH answers the direct question by ending the process.
    """
    if "Open MPI" in mpi["version"]:
        ompi_info = find_ompi_info(mpi["path"])
        if ompi_info:
            query = [ompi_info, "--parsable", "--param", "mpi", "all", "--level", "9"]
            listing = subprocess.run(query, capture_output=True, check=False).stdout
            match = re.search(rb"built_with_cuda_support:value:(\w+)", listing)
            if match and match[1] == b"true":
                return "built with CUDA"
            if match:
                return "built without CUDA"
    if "CRAY" in mpi["version"].upper():
        if any("libmpi_gtl" in path for path in mapped):
            return "GPU transport linked"
        return "GPU transport not linked"
    return "GPU awareness unknown"


def open_binaries(paths: list[str]) -> list[binaries.Binary]:
    """Open each distinct path that is an ELF file."""
    opened = []
    for path in dict.fromkeys(paths):
        binary = binaries.open_binary(path)
        if binary:
            opened.append(binary)
    return opened


def take_survey(settings: dict[str, Any]) -> dict[str, Any]:
    """Collect what torch loads, and what the node and the job step offer."""
    root = settings["root"]
    # NCCL_CONF_FILE counts from NCCL 2.23, and which NCCL this is will only be known later.
    variables = machine.read_variables(os.environ, settings["variables"], root, reads_named_file=True)
    variables_before_2_23 = machine.read_variables(os.environ, settings["variables"], root, reads_named_file=False)
    plugin_setting = variables.get("NCCL_NET_PLUGIN", [""])[0]

    facts, stderr = run_importer({**settings, "plugin_setting": plugin_setting})
    reasons, last_started, messages = parse_loader_trace(stderr)
    plugin = facts.pop("plugin", None)
    mapped = facts.pop("mapped", [])
    versions = facts.pop("versions", {})

    paths = list(mapped)
    if "torch" not in facts:
        # A failed import unloads its libraries, so the trace is all that is left of them.
        paths.extend(reasons)
    if plugin:
        paths.append(plugin["path"])
    opened = open_binaries(paths)

    described = []
    for binary in opened:
        if plugin and binary.path == plugin["path"]:
            described.append(describe_plugin(plugin, binary, reasons))
        for role, pattern in settings["roles"].items():
            if re.match(pattern, os.path.basename(binary.path)):
                described.append(describe_library(role, binary, versions.get(binary.path, ""), reasons))
    for library in described:
        if library["role"] == "mpi":
            library["gpu"] = describe_gpu_awareness(library, mapped)
    return {
        **facts,
        "host": os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
        "python": sys.executable,
        "libraries": described,
        "misaligned": [binary.path for binary in opened if binary.is_misaligned],
        "executable_stack": [binary.path for binary in opened if binary.has_executable_stack and ".so" in binary.path],
        "step": machine.describe_job_step(os.environ),
        "starting": last_started,
        "stderr": messages[-20000:],
        "machine": machine.describe_node(root, settings["plugin_folders"]),
        "variables": variables,
        "variables_before_2_23": variables_before_2_23,
    }


def main(settings_json: str) -> None:
    """Print the survey in short marked lines, since srun interleaves long lines and Python may print a greeting."""
    survey = take_survey(json.loads(settings_json))
    encoded = base64.b64encode(json.dumps(survey).encode()).decode()
    for part in re.findall(".{1,800}", encoded):
        os.write(1, f"\n{MARK} {os.environ.get('SLURM_PROCID', 0)} {part}\n".encode())
