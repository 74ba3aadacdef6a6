"""Compares the features that configure was asked for with those that it put in effect."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from hpctorch import data
from hpctorch.data.rows import Feature
from hpctorch.finding import FAULT, OK, Finding
from hpctorch.plan.variables import is_on
from hpctorch.plan.versions import meets_specifier
from hpctorch.site.model import Site
from hpctorch.system.files import read_text_or_empty

MACROS = "caffe2/core/macros.h"
CUDA_CONFIG = "aten/src/ATen/cuda/CUDAConfig.h"
OFF_VALUES = ("", "0", "OFF", "FALSE", "NO")


def check_features(build: Path, asked: Mapping[str, str], log: str) -> Iterator[Finding]:
    """Check that CMake turned on each requested feature, and chose the requested copy of its library.

    Switches are read from macros.h, because CMake's cache still shows a dropped switch as on.
    Paths are read from the cache.
    """
    macros = dict(re.findall(r'\{"(\w+)", "(.*)"\}', read_text_or_empty(build / MACROS)))
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", read_text_or_empty(build / "CMakeCache.txt"), re.MULTILINE))
    if "USE_MPI" not in macros:
        yield Finding("features", FAULT, f"configure did not record its features in {build / MACROS}")
        return

    for feature in data.features():
        if feature.switch and not is_on(asked.get(feature.switch)):
            continue
        macro = feature.macro or feature.switch
        paths = [cache[key] for key in feature.locations if key in cache]
        if macro not in macros and not paths:
            # Older releases record fewer features.
            continue

        if macro in macros and macros[macro].upper() in OFF_VALUES:
            yield _report_dropped_feature(feature, log, f'{macro} is "{macros[macro]}" in {build / MACROS}')
        elif any(path.endswith("NOTFOUND") for path in paths):
            yield _report_dropped_feature(feature, log)
        else:
            yield _check_feature_location(feature, paths, asked.get(feature.root, ""), macros)


def _report_dropped_feature(feature: Feature, log: str, macro_evidence: str | None = None) -> Finding:
    log_lines = [line.strip() for line in log.splitlines() if re.search(feature.log, line)]
    evidence = log_lines[:3]
    if macro_evidence:
        evidence.append(macro_evidence)
    summary = "it was requested, but CMake turned it off"
    return Finding(feature.name, FAULT, summary, "\n".join(evidence), feature.fix)


def _check_feature_location(feature: Feature, paths: list[str], root: str, macros: Mapping[str, str]) -> Finding:
    """Check that the paths which CMake chose for a feature lie in `root`, if a root was requested."""
    if root:
        outside = [path for path in paths if not _is_inside(path, root)]
        if outside:
            summary = f"CMake chose another copy than the one in {root}"
            fix = f"correct {feature.key}, or remove the other copy from the modules and from conda.packages"
            return Finding(feature.name, FAULT, summary, "\n".join(outside), fix)
        if feature.must_locate and not paths:
            return Finding(feature.name, FAULT, f"CMake did not look for the one in {root}", fix=feature.fix)
    if paths:
        return Finding(feature.name, OK, paths[0])
    return Finding(feature.name, OK, macros.get(feature.detail) or "on")


def _is_inside(path: str, root: str) -> bool:
    return Path(path).is_relative_to(root) or Path(path).resolve().is_relative_to(Path(root).resolve())


def list_missing_features(build: Path, site: Site, torch: str) -> list[str]:
    """List the features of the official wheel that this configuration lacks, each with the key that adds it."""
    files = (build / MACROS, build / "build.ninja", build.parent / CUDA_CONFIG)
    configuration = "".join(read_text_or_empty(file) for file in files)
    gpu_kind = site.gpu.kind if site.gpu else ""
    missing = []
    for feature in data.official():
        if not meets_specifier(torch, feature.torch):
            continue
        if feature.wheels and gpu_kind not in feature.wheels and site.cpu not in feature.wheels:
            continue
        if not re.search(feature.sign, configuration):
            missing.append(f"{feature.name} ({feature.key.format(gpu=gpu_kind)})")
    return missing


def list_missing_triton(site: Site, torch: str, installed: Iterable[str]) -> list[str]:
    """List Triton as a missing feature if the build needs it and it is not installed.

    Triton is checked apart from the other features, because it is in the environment and not in the wheel.
    """
    installed_names = {canonicalize_name(re.split(r"-\d", package)[0]) for package in installed}
    needs_triton = site.gpu and not site.torch.prebuilt and meets_specifier(torch, ">=2")
    if needs_triton and installed_names.isdisjoint(data.packages().tritons):
        return ["Triton (conda.pip)"]
    return []
