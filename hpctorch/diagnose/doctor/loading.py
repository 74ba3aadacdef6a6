"""Finds what is wrong with the libraries that a torch loads."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from hpctorch import data
from hpctorch.diagnose import logs
from hpctorch.diagnose.doctor.survey import Library, Survey
from hpctorch.finding import FAULT, NOTE, OK, UNCHECKED, UNKNOWN, WARNING, Finding
from hpctorch.plan.routes import WHEELS_NCCL
from hpctorch.plan.versions import meets_specifier

# Stack frames of the signal handler, of the interpreter and of the loader are never the cause of a crash.
_BYSTANDER_LIBRARIES = re.compile(r"(lib)?(python|ffi|c[.-]|pthread|dl[.-]|gcc_s)|ld-|_ctypes|linux-vdso")
# These values of NCCL_NET demand the OFI plugin.
OFI_NETWORK_NAMES = ("AWS Libfabric", "Libfabric", "OFI")


def check_libraries(survey: Survey) -> Iterator[Finding]:
    """Report every problem with importing torch, and with the libraries that it loads."""
    if not survey.facts.get("is_complete"):
        yield _explain_failed_import(survey)
    yield from _check_nccl_version(survey)
    yield from _check_nccl_plugin(survey)
    yield from _check_openmp(survey)
    yield from _check_shadowed_libraries(survey)
    yield from _check_elf_headers(survey)


def find_build_problems(survey: Survey) -> Iterator[Finding]:
    """Report the faults and warnings about the loaded libraries, for `verify`.

    `verify` may run on a node without the GPU driver that a plugin needs, so that case counts as not checked.
    """
    for finding in check_libraries(survey):
        if _is_missing_gpu_driver(finding):
            yield replace(finding, level=UNCHECKED, summary="it needs a GPU driver, and this node has none", fix="")
        elif finding.level in (FAULT, WARNING):
            yield finding


def _is_missing_gpu_driver(finding: Finding) -> bool:
    if finding.name != "plugin":
        return False
    match = re.search(r"(\S+): cannot open shared object", finding.evidence)
    return match is not None and match[1].startswith(tuple(data.packages().drivers))


def check_library_locations(survey: Survey, intended: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
    """Check that each role's library is one of the intended files, or lies in one of the intended folders."""
    for role, places in intended.items():
        name = f"loads-{role}"
        roots = _resolve_intended_places(role, places)
        libraries = survey.all(role)
        if not libraries:
            yield Finding(name, UNCHECKED, "no shared library of a known name is loaded")
        for library in libraries:
            if any(Path(library.path).is_relative_to(root) for root in roots):
                yield Finding(name, OK, f"{library.version} from {library.path}")
            else:
                summary = "the library that is loaded is not the site's"
                fix = f"remove that copy, or take it out of {library.why}"
                yield Finding(name, FAULT, summary, f"{library.path} ({library.why})", fix)


def _resolve_intended_places(role: str, places: Sequence[str]) -> list[Path]:
    """Resolve the places, and the role's libraries in them. A module's folder may hold only links into another."""
    roots = [Path(place).resolve() for place in places]
    link_targets: list[Path] = []
    for root in roots:
        if root.is_dir():
            link_targets.extend(path.resolve() for path in root.glob(f"lib*/lib*{role[1:]}*"))
    return roots + link_targets


def _explain_failed_import(survey: Survey) -> Finding:
    """Explain why the survey did not complete: Python raised an exception, hung or crashed."""
    facts = survey.facts
    if "error" in facts:
        return _explain_import_exception(survey, facts["error"])

    output, _, stack = facts["stderr"].partition("native stack:")
    place = _locate_culprit(stack) or f"after starting {facts['starting']}"
    stage = facts.get("stage", "`import torch`")
    evidence = output[-300:]
    if facts["hung"]:
        fix = "check that library's file system, driver and licence server, or raise --timeout"
        return Finding("import", FAULT, f"{stage} hangs {place}", evidence, fix)

    ending = _describe_exit_code(facts["exit_code"])
    cause = logs.find_known_cause(f"{output}\n{ending}")
    if cause:
        fix = f"{cause.summary} {cause.fix}"
    else:
        fix = "load torch's own modules, and take other copies of that library out of LD_LIBRARY_PATH and LD_PRELOAD"
    return Finding("import", FAULT, f"{stage} crashes {place} ({ending})", evidence, fix)


def _locate_culprit(stack: str) -> str | None:
    """Name the library and symbol of the first frame of a native stack that can be to blame."""
    for library, symbol in re.findall(r"^(/[^(\n]+)\(([^+)]*)", stack, re.MULTILINE):
        if _BYSTANDER_LIBRARIES.match(os.path.basename(library)):
            continue
        if symbol:
            return f"in {library}, in {symbol}"
        return f"in {library}"
    return None


def _describe_exit_code(code: int) -> str | None:
    """Describe an exit code. A negative code, or one of 128 or more, stands for a signal."""
    if 0 <= code < 128:
        return f"exit code {code}"
    return signal.strsignal(abs(code) % 128)


def _explain_import_exception(survey: Survey, traceback: str) -> Finding:
    message = traceback.strip().rpartition("\n")[2]
    if "No module named 'torch'" in message:
        fix = "activate the build, or name its Python with --python"
        return Finding("import", FAULT, f"{survey.facts['python']} has no torch", message, fix)

    cause = logs.find_known_cause(f"{survey.facts['stderr']}\n{traceback}")
    if not cause:
        cause = Finding("", FAULT, "The cause is not known.", message, "load the modules that torch was built with")
    evidence = [cause.evidence]
    # The message does not name the library that should have supplied a symbol, but the two usually share a prefix.
    for library in survey.libraries:
        file_name = os.path.basename(library.path)
        if library.role.lower() in message.lower() or file_name.lower() in message.lower():
            evidence.append(f"{library.path} is {library.version or 'loaded'} ({library.why})")
    return Finding("import", FAULT, f"`import torch` fails. {cause.summary}", "\n".join(evidence), cause.fix)


def _check_nccl_version(survey: Survey) -> Iterator[Finding]:
    """Report each loaded NCCL whose version is not the one that torch was built with."""
    built_version = survey.torch.get("nccl_headers")
    if not built_version:
        return
    for nccl in survey.all("nccl"):
        if not nccl.version or nccl.version == built_version:
            continue
        summary = f"torch was built with NCCL {built_version}, but loads {nccl.version}"
        evidence = f"{nccl.path} ({nccl.why})"
        fix = f"take that copy out of {nccl.why}"
        if Version(nccl.version) < Version(built_version):
            yield Finding("nccl", FAULT, summary, evidence, fix)
        elif nccl.path not in _list_nccl_symlink_targets(survey):
            yield Finding("nccl", WARNING, summary, evidence, f"{fix}, unless a newer one is intended")


def _list_nccl_symlink_targets(survey: Survey) -> list[str]:
    """List the targets of symlinks that replace an official wheel's NCCL. Such a link shows that a copy is intended."""
    bundled = Path(survey.torch["path"]).parent.glob(WHEELS_NCCL)
    return [str(path.resolve()) for path in bundled if path.is_symlink()]


def get_accepted_interfaces(nccl_version: str) -> range | None:
    """Look up the versions of the plugin interface that an NCCL accepts. Return None if they are unknown."""
    if not nccl_version:
        return None
    for versions, (lowest, highest) in data.libraries().plugin_interfaces.items():
        if meets_specifier(nccl_version, versions):
            return range(lowest, highest + 1)
    return None


def is_plugin_usable(plugin: Library, nccl_version: str) -> bool | None:
    """Tell whether a plugin loads and offers an interface that this NCCL accepts. Return None if that is unknown."""
    accepted = get_accepted_interfaces(nccl_version)
    if plugin.details["error"] or not plugin.details["interfaces"]:
        return False
    if accepted is None:
        return None
    return any(number in accepted for number in plugin.details["interfaces"])


def _check_nccl_plugin(survey: Survey) -> Iterator[Finding]:
    nccl = survey.first("nccl")
    if not nccl or not survey.facts.get("is_complete"):
        return
    plugin = survey.first("plugin")
    if plugin:
        yield from _check_plugin_suits_nccl(plugin, nccl.version)
    else:
        yield from _check_missing_plugin(survey)


def _check_missing_plugin(survey: Survey) -> Iterator[Finding]:
    """Report that NCCL finds no network plugin, if the fabric needs a plugin or the variables ask for one."""
    tried_names = survey.facts.get("plugin_names", [])
    fabrics = survey.machine["fabrics"]
    variables = survey.variables
    is_needed = "efa" in fabrics or "slingshot" in fabrics
    is_demanded = "NCCL_NET" in variables and variables["NCCL_NET"][0] in OFI_NETWORK_NAMES
    if not tried_names or not (is_needed or is_demanded or "NCCL_NET_PLUGIN" in variables):
        return

    plugins_on_disk = survey.machine["plugins_on_disk"]
    if survey.facts["has_named_ofi"]:
        fix = "export NCCL_NET_PLUGIN=ofi"
    elif plugins_on_disk:
        fix = f"add {os.path.dirname(plugins_on_disk[0])} to LD_LIBRARY_PATH"
    else:
        fix = "load or install aws-ofi-nccl"

    evidence = f"tried {', '.join(tried_names)}"
    if is_demanded:
        summary = "NCCL finds no network plugin, and will fail, as NCCL_NET demands it"
        yield Finding("plugin", FAULT, summary, evidence, fix)
    else:
        yield Finding("plugin", WARNING, "NCCL finds no network plugin, and will fall back to TCP", evidence, fix)


def _check_plugin_suits_nccl(plugin: Library, nccl_version: str) -> Iterator[Finding]:
    is_usable = is_plugin_usable(plugin, nccl_version)
    offered = ", ".join(f"v{number}" for number in plugin.details["interfaces"]) or "none"
    if plugin.details["error"]:
        fix = "put what it needs, usually the site's libfabric, on LD_LIBRARY_PATH"
        yield Finding("plugin", FAULT, "it does not load, so NCCL will run without it", plugin.details["error"], fix)
    elif is_usable is None:
        summary = f"hpctorch does not know which plugin interfaces NCCL {nccl_version} accepts"
        yield Finding("plugin", UNKNOWN, summary, f"the plugin offers {offered}")
    elif not is_usable:
        evidence = f"{plugin.path} offers {offered}"
        accepted = get_accepted_interfaces(nccl_version)
        if accepted:
            evidence += f"; NCCL takes v{accepted[0]} to v{accepted[-1]}"
        fix = "load a plugin that was built for this NCCL"
        yield Finding("plugin", FAULT, f"NCCL {nccl_version} cannot use it, and will run without it", evidence, fix)


def _check_openmp(survey: Survey) -> Iterator[Finding]:
    """Report it if more than one OpenMP runtime is loaded."""
    runtimes = survey.all("openmp")
    if len(runtimes) < 2:
        return
    evidence = "\n".join(f"{runtime.path} is {runtime.details['kind']} ({runtime.why})" for runtime in runtimes)
    kinds = {runtime.details["kind"] for runtime in runtimes}
    if len(kinds) > 1:
        fix = "export MKL_THREADING_LAYER=GNU if MKL brought the second, and take any out of LD_PRELOAD"
        yield Finding("openmp", FAULT, "two OpenMP runtimes are loaded, each with its own threads", evidence, fix)
    else:
        yield Finding("openmp", NOTE, "two copies of one OpenMP runtime are loaded; wheels bundle theirs", evidence)


def _check_shadowed_libraries(survey: Survey) -> Iterator[Finding]:
    """Warn of each library that is loaded in place of the site's copy on LD_LIBRARY_PATH."""
    for library in survey.libraries:
        if library.shadows and library.role in data.libraries().belong_to_the_site:
            evidence = f"loaded: {library.path} ({library.why})\nnot loaded: {library.shadows} (LD_LIBRARY_PATH)"
            fix = f"remove the loaded copy, or export LD_PRELOAD={library.shadows}"
            yield Finding(library.role, WARNING, "another copy is loaded in place of the site's", evidence, fix)


def _check_elf_headers(survey: Survey) -> Iterator[Finding]:
    """Warn of libraries that some versions of glibc refuse to load."""
    misaligned = survey.facts["misaligned"]
    if misaligned:
        summary = "a LOAD segment is misaligned, as patchelf 0.18 leaves it; glibc 2.34 and older refuse such a file"
        fix = "pack the wheel again with `hpctorch pack`, or with patchelf 0.17.2"
        yield Finding("alignment", WARNING, summary, "\n".join(misaligned), fix)

    with_executable_stack = survey.facts["executable_stack"]
    if with_executable_stack:
        summary = "a library asks for an executable stack; glibc 2.41 and later refuse to load such a file"
        fix = "link it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it"
        yield Finding("executable-stack", WARNING, summary, "\n".join(with_executable_stack), fix)
