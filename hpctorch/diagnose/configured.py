"""What configure was asked for, against what it put in effect."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from hpctorch import data
from hpctorch.finding import FAULT, OK, Finding
from hpctorch.plan.variables import is_on
from hpctorch.plan.versions import within
from hpctorch.site.model import Site
from hpctorch.system.files import text_of

MACROS = "caffe2/core/macros.h"
CUDA_CONFIG = "aten/src/ATen/cuda/CUDAConfig.h"


def compare(build: Path, asked: Mapping[str, str], log: str) -> Iterator[Finding]:
    """Switches are read from macros.h, since CMake's cache keeps a dropped one on. Paths are in the cache."""
    effective = dict(re.findall(r'\{"(\w+)", "(.*)"\}', text_of(build / MACROS)))
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", text_of(build / "CMakeCache.txt"), re.MULTILINE))
    if "USE_MPI" not in effective:
        yield Finding("features", FAULT, f"configure did not record its features in {build / MACROS}")
        return
    for row in data.features():
        name, switch, macro = row.name, row.switch, row.macro or row.switch
        places = [cache[key] for key in row.locations if key in cache]
        # Older releases record fewer features.
        if (switch and not is_on(asked.get(switch))) or (macro not in effective and not places):
            continue
        root = asked.get(row.root, "")
        strays = [place for place in places if root and not _is_inside(place, root)]
        is_dropped = macro in effective and effective[macro].upper() in ("", "0", "OFF", "FALSE", "NO")
        if is_dropped or any(place.endswith("NOTFOUND") for place in places):
            said = [line.strip() for line in log.splitlines() if re.search(row.log, line)]
            evidence = [f'{macro} is "{effective[macro]}" in {build / MACROS}'] if is_dropped else []
            summary = "it was requested, but CMake turned it off"
            yield Finding(name, FAULT, summary, "\n".join([*said[:3], *evidence]), row.fix)
        elif strays:
            fix = f"correct {row.key}, or remove the other copy from the modules and from conda.packages"
            yield Finding(name, FAULT, f"CMake chose another copy than the one in {root}", "\n".join(strays), fix)
        elif root and row.must_locate and not places:
            yield Finding(name, FAULT, f"CMake did not look for the one in {root}", fix=row.fix)
        else:
            yield Finding(name, OK, places[0] if places else effective.get(row.detail, "") or "on")


def lacking(build: Path, site: Site, torch: str) -> list[str]:
    """What the official wheel has and this configuration does not, each with the key that adds it."""
    text = "".join(map(text_of, (build / MACROS, build / "build.ninja", build.parent / CUDA_CONFIG)))
    gpu = site.gpu.kind if site.gpu else ""
    return [
        f"{row.name} ({row.key.format(gpu=gpu)})"
        for row in data.official()
        if within(torch, row.torch) and (not row.wheels or {gpu, site.cpu} & set(row.wheels))
        if not re.search(row.sign, text)
    ]


def lacking_triton(site: Site, torch: str, installed: Iterable[str]) -> list[str]:
    """Apart from the rest, since it is in the environment and not in the wheel."""
    names = {canonicalize_name(re.split(r"-\d", package)[0]) for package in installed}
    is_missing = (
        site.gpu and not site.torch.prebuilt and within(torch, ">=2") and not names & set(data.packages().tritons)
    )
    return ["Triton (conda.pip)"] if is_missing else []


def _is_inside(path: str, root: str) -> bool:
    return Path(path).is_relative_to(root) or Path(path).resolve().is_relative_to(Path(root).resolve())
