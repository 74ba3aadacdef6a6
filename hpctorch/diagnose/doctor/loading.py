"""What is wrong with the libraries that a torch loads."""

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
from hpctorch.plan.versions import within

# Frames of the signal handler, of the interpreter and of the loader are never the culprit.
_BYSTANDERS = re.compile(r"(lib)?(python|ffi|c[.-]|pthread|dl[.-]|gcc_s)|ld-|_ctypes|linux-vdso")


def judge(survey: Survey) -> Iterator[Finding]:
    if not survey.facts.get("is_complete"):
        yield _failed_import(survey)
    yield from _nccl(survey)
    yield from _plugin(survey)
    yield from _openmp(survey)
    for library in survey.libraries:
        if library.shadows and library.role in data.libraries().belong_to_the_site:
            evidence = f"loaded: {library.path} ({library.why})\nnot loaded: {library.shadows} (LD_LIBRARY_PATH)"
            fix = f"remove the loaded copy, or export LD_PRELOAD={library.shadows}"
            yield Finding(library.role, WARNING, "another copy is loaded in place of the site's", evidence, fix)
    if misaligned := survey.facts["misaligned"]:
        summary = "a LOAD segment is misaligned, as patchelf 0.18 leaves it; glibc 2.34 and older refuse such a file"
        fix = "pack the wheel again with `hpctorch pack`, or with patchelf 0.17.2"
        yield Finding("alignment", WARNING, summary, "\n".join(misaligned), fix)
    if libraries := survey.facts["executable_stack"]:
        summary = "a library asks for an executable stack; glibc 2.41 and later refuse to load such a file"
        fix = "link it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it"
        yield Finding("executable-stack", WARNING, summary, "\n".join(libraries), fix)


def confirm(survey: Survey, intended: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
    """That each role's library is one of these files, or lies in one of these folders."""
    for role, places in intended.items():
        roots = [Path(place).resolve() for place in places]
        # A module's folder may be a view of links into another.
        roots += [path.resolve() for root in roots if root.is_dir() for path in root.glob(f"lib*/lib*{role[1:]}*")]
        for library in survey.all(role):
            if any(map(Path(library.path).is_relative_to, roots)):
                yield Finding(f"loads-{role}", OK, f"{library.version} from {library.path}")
            else:
                fix = f"remove that copy, or take it out of {library.why}"
                yield Finding(
                    f"loads-{role}",
                    FAULT,
                    "the library that is loaded is not the site's",
                    f"{library.path} ({library.why})",
                    fix,
                )
        if not survey.all(role):
            yield Finding(f"loads-{role}", UNCHECKED, "no shared library of a known name is loaded")


def misgivings(survey: Survey) -> Iterator[Finding]:
    """For `verify`, which may run on a node without the GPU driver that a plugin needs."""
    for finding in judge(survey):
        absent = re.search(r"(\S+): cannot open shared object", finding.evidence) if finding.name == "plugin" else None
        if absent and absent[1].startswith(tuple(data.packages().drivers)):
            yield replace(finding, level=UNCHECKED, summary="it needs a GPU driver, and this node has none", fix="")
        elif finding.level in (FAULT, WARNING):
            yield finding


def _failed_import(survey: Survey) -> Finding:
    facts = survey.facts
    if "error" in facts:
        return _import_error(survey, facts["error"])
    said, _, stack = facts["stderr"].partition("native stack:")
    frames = re.findall(r"^(/[^(\n]+)\(([^+)]*)", stack, re.MULTILINE)
    library, symbol = next((frame for frame in frames if not _BYSTANDERS.match(os.path.basename(frame[0]))), ("", ""))
    place = f"in {library}" + (f", in {symbol}" if symbol else "") if library else f"after starting {facts['starting']}"
    what = facts.get("stage", "`import torch`")
    if facts["hung"]:
        fix = "check that library's file system, driver and licence server, or raise --timeout"
        return Finding("import", FAULT, f"{what} hangs {place}", said[-300:], fix)
    number = abs(facts["exit_code"]) % 128
    ending = signal.strsignal(number) if facts["exit_code"] not in range(128) else f"exit code {number}"
    known = logs.known_cause(f"{said}\n{ending}")
    usual = "load torch's own modules, and take other copies of that library out of LD_LIBRARY_PATH and LD_PRELOAD"
    fix = f"{known.summary} {known.fix}" if known else usual
    return Finding("import", FAULT, f"{what} crashes {place} ({ending})", said[-300:], fix)


def _import_error(survey: Survey, trace: str) -> Finding:
    last = trace.strip().rpartition("\n")[2]
    if "No module named 'torch'" in last:
        fix = "activate the build, or name its Python with --python"
        return Finding("import", FAULT, f"{survey.facts['python']} has no torch", last, fix)
    known = logs.known_cause(f"{survey.facts['stderr']}\n{trace}")
    # The library that should have supplied a symbol is not in the message, but usually shares its prefix.
    suspects = [
        f"{each.path} is {each.version or 'loaded'} ({each.why})"
        for each in survey.libraries
        if any(word.lower() in last.lower() for word in (each.role, os.path.basename(each.path)))
    ]
    cause = known or Finding("", FAULT, "The cause is not known.", last, "load the modules that torch was built with")
    evidence = "\n".join([cause.evidence, *suspects])
    return Finding("import", FAULT, f"`import torch` fails. {cause.summary}", evidence, cause.fix)


def _nccl(survey: Survey) -> Iterator[Finding]:
    built, copies = survey.torch.get("nccl_headers"), survey.all("nccl")
    for loaded in copies:
        if built and loaded.version and loaded.version != built:
            is_older = Version(loaded.version) < Version(built)
            if not is_older and loaded.path in _linked_into_wheel(survey):
                continue
            summary = f"torch was built with NCCL {built}, but loads {loaded.version}"
            fix = f"take that copy out of {loaded.why}" + ("" if is_older else ", unless a newer one is intended")
            yield Finding("nccl", FAULT if is_older else WARNING, summary, f"{loaded.path} ({loaded.why})", fix)


def _linked_into_wheel(survey: Survey) -> list[str]:
    """A symlink in place of an official wheel's NCCL shows that its target is intended."""
    own = Path(survey.torch["path"]).parent.glob(WHEELS_NCCL)
    return [str(path.resolve()) for path in own if path.is_symlink()]


def interfaces_of(nccl: str) -> range | None:
    known = data.libraries().plugin_interfaces.items()
    return next((range(low, high + 1) for versions, (low, high) in known if nccl and within(nccl, versions)), None)


def is_usable(plugin: Library, nccl: str) -> bool | None:
    taken = interfaces_of(nccl)
    if plugin.details["error"] or not plugin.details["interfaces"]:
        return False
    return None if taken is None else any(number in taken for number in plugin.details["interfaces"])


def _plugin(survey: Survey) -> Iterator[Finding]:
    nccl, plugin = survey.first("nccl"), survey.first("plugin")
    if not (nccl and survey.facts.get("is_complete")):
        return
    if not plugin:
        names, on_disk = survey.facts.get("plugin_names", []), survey.machine["plugins_on_disk"]
        is_needed = {"efa", "slingshot"} & set(survey.machine["fabrics"])
        is_demanded = survey.variables.get("NCCL_NET", ("",))[0] in ("AWS Libfabric", "Libfabric", "OFI")
        if names and (is_needed or is_demanded or "NCCL_NET_PLUGIN" in survey.variables):
            fix = f"add {os.path.dirname(on_disk[0])} to LD_LIBRARY_PATH" if on_disk else "load or install aws-ofi-nccl"
            fix = "export NCCL_NET_PLUGIN=ofi" if survey.facts["has_named_ofi"] else fix
            level, result = (FAULT, "fail, as NCCL_NET demands it") if is_demanded else (WARNING, "fall back to TCP")
            summary = f"NCCL finds no network plugin, and will {result}"
            yield Finding("plugin", level, summary, f"tried {', '.join(names)}", fix)
        return
    usable, taken = is_usable(plugin, nccl.version), interfaces_of(nccl.version)
    offered = ", ".join(f"v{number}" for number in plugin.details["interfaces"]) or "none"
    if plugin.details["error"]:
        fix = "put what it needs, usually the site's libfabric, on LD_LIBRARY_PATH"
        yield Finding("plugin", FAULT, "it does not load, so NCCL will run without it", plugin.details["error"], fix)
    elif usable is None:
        summary = f"hpctorch does not know which plugin interfaces NCCL {nccl.version} accepts"
        yield Finding("plugin", UNKNOWN, summary, f"the plugin offers {offered}")
    elif not usable:
        evidence = f"{plugin.path} offers {offered}" + (f"; NCCL takes v{taken[0]} to v{taken[-1]}" if taken else "")
        fix = "load a plugin that was built for this NCCL"
        yield Finding("plugin", FAULT, f"NCCL {nccl.version} cannot use it, and will run without it", evidence, fix)


def _openmp(survey: Survey) -> Iterator[Finding]:
    runtimes = survey.all("openmp")
    if len(runtimes) > 1:
        evidence = "\n".join(f"{each.path} is {each.details['kind']} ({each.why})" for each in runtimes)
        if len({each.details["kind"] for each in runtimes}) > 1:
            fix = "export MKL_THREADING_LAYER=GNU if MKL brought the second, and take any out of LD_PRELOAD"
            yield Finding("openmp", FAULT, "two OpenMP runtimes are loaded, each with its own threads", evidence, fix)
        else:
            yield Finding("openmp", NOTE, "two copies of one OpenMP runtime are loaded; wheels bundle theirs", evidence)
