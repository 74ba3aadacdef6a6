"""Finds the official wheels that suit a site, installs them, and puts the site's NCCL in place of theirs."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from hpctorch import data
from hpctorch.cluster.description import Host
from hpctorch.envs import prefixes
from hpctorch.envs.pip import Listing, Pip, PipFailed
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.plan import versions
from hpctorch.plan.facts import Official, OfficialWheel
from hpctorch.plan.packages import parse_pip_name
from hpctorch.plan.routes import SOURCE_BUILD, WHEELS_NCCL
from hpctorch.plan.variables import get_library_folder
from hpctorch.providers import variants
from hpctorch.secrets import hide_url, redact
from hpctorch.site.schema import is_url
from hpctorch.system import files

PIPS_INDEX = "pip's index"
PYTORCHS_INDEX = "PyTorch's index"
INSTALL_OPTIONS = ("--no-compile", "--prefer-binary")


@dataclass(frozen=True)
class Place:
    """Where wheels may come from. Without a location, that is wherever pip's settings say."""

    name: str
    location: str = ""


@dataclass(frozen=True)
class OfficialWheels:
    host: Host
    pip: Pip
    python: str

    def install(self) -> Official:
        """Choose the wheels, install them with their requirements, and link in the site's NCCL if it is compatible.

        Return what was installed. Raise Diagnosed if no wheel suits the site.
        """
        place, wanted = self._choose()
        report = self._search(place).install(wanted, "--no-deps", *INSTALL_OPTIONS)
        report += self._install_requirements(place, wanted)
        packages = Path(self.pip.prefix, f"lib/python{self.python}/site-packages")
        stated = dict(
            re.findall(r"^(\w+) = '(.*)'$", files.read_text_or_empty(packages / "torch/version.py"), re.MULTILINE)
        )
        if not {"__version__", "git_version"} <= set(stated):
            raise BuildError(
                f"pip has not put a torch that names its version and its commit into {packages}."
                " Check that pip's settings have no target, prefix or root"
            )
        wheels = {parse_pip_name(item["metadata"]["name"]): _describe_wheel(item) for item in report}
        return Official(stated["__version__"], stated["git_version"], wheels, self.use_site_nccl(packages))

    def _search(self, place: Place) -> Pip:
        """Return a pip that searches this place."""
        if not place.location:
            return self.pip
        return self.pip.restrict_to(place.location)

    def _install_requirements(self, place: Place, wanted: Sequence[str]) -> list[dict[str, Any]]:
        """Install numpy and the wheels' requirements, and return pip's report.

        A place that the site names is tried first. Otherwise they come from pip's index, and only what that lacks
        comes from the wheels' place.
        """
        requirements = [*wanted, "numpy"]
        if place.location and place.name != PYTORCHS_INDEX:
            # A site that names a place may have no index, or none that this node can reach.
            with contextlib.suppress(PipFailed):
                return self._search(place).install(requirements, *INSTALL_OPTIONS)
        report: list[dict[str, Any]] = []
        fetched = {parse_pip_name(line) for line in wanted}
        while True:
            try:
                return report + self.pip.install(requirements, *INSTALL_OPTIONS)
            except PipFailed as failure:
                missing = failure.missing
                if not place.location or not missing or parse_pip_name(missing) in fetched:
                    raise
            # ROCm's wheels require a Triton and a `rocm` that only PyTorch's index has. The latter is a source release.
            self.pip.say(f"taking {missing} from {place.name}, because pip's index does not have it")
            report += self._search(place).install([missing], "--no-build-isolation", *INSTALL_OPTIONS)
            fetched.add(parse_pip_name(missing))

    def _describe_target(self) -> variants.Target:
        site = self.host.site
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[-1]
        target = variants.Target(versions.get_requested_release(site.torch), self.python, os.uname().machine, glibc)
        target = replace(target, variant=site.torch.variant)
        if site.gpu is None:
            return target
        toolkit = self.host.toolchain.gpu_release
        if not toolkit and site.gpu.kind == "cuda":
            # Without a toolkit to go by, the driver says which CUDA it can run.
            found = re.search(r"CUDA Version\s*: (\d+\.\d+)", self.pip.executor.capture("nvidia-smi", "--query").out)
            toolkit = found[1] if found else ""
        return replace(target, gpu=site.gpu.kind, toolkit=toolkit, arch=site.gpu.arch)

    def _list_places(self) -> list[Place]:
        """List the place that torch.prebuilt names, or else pip's index and then PyTorch's.

        Raise the profile's error if torch.prebuilt names a folder that does not exist.
        """
        named = self.host.site.torch.prebuilt
        if not isinstance(named, str):
            return [Place(PIPS_INDEX), Place(PYTORCHS_INDEX, data.prebuilt().index)]
        if not is_url(named) and not os.path.isdir(named):
            raise self.host.profile.error("torch.prebuilt", f"there is no folder {named}")
        return [Place(redact(named), named)]

    def _list_wheels(self, place: Place, name: str, version: str) -> Listing:
        search = self._search(place)
        if place.name == PYTORCHS_INDEX:
            # Many centres block that index, and nobody has asked for it by name.
            search = search.with_env({"PIP_RETRIES": "1", "PIP_DEFAULT_TIMEOUT": "20"})
        return search.list_wheels(name, version)

    def _choose(self) -> tuple[Place, list[str]]:
        """Choose a place, and the requirements that name exactly one torch and one torchvision there."""
        target = self._describe_target()
        places = self._list_places()
        listings: dict[Place, Listing] = {}
        problems: dict[Place, str] = {}
        # An ideal variant from anywhere, else the best of the last place, which has the most, else CUDA for a CPU.
        for aim, ordered in (("ideal", places), ("nearest", places[::-1]), ("any", places)):
            for place in ordered:
                if place not in listings:
                    listings[place] = self._list_wheels(place, "torch", target.torch)
                try:
                    choice = self._choose_in(place, listings[place], target, aim)
                except variants.NoMatchingWheel as reason:
                    problems[place] = "; ".join(listings[place].problems) or str(reason)
                    choice = None
                if choice:
                    for other in places:
                        for problem in listings.get(other, Listing({}, [])).problems:
                            self.pip.say(f"note: {problem}")
                    return choice
                # The site's own index may have the right wheel, so a failure there is no reason to take another.
                if place.name != PYTORCHS_INDEX and listings[place].problems:
                    raise Diagnosed("\n".join([f"cannot list the wheels of {place.name}:", *listings[place].problems]))
        lines = [f"no official wheel of torch {target.torch} suits this site:"]
        lines += [f"  {place.name}: {problem}" for place, problem in problems.items()]
        raise Diagnosed("\n".join([*lines, SOURCE_BUILD]))

    def _choose_in(
        self, place: Place, listing: Listing, target: variants.Target, aim: str
    ) -> tuple[Place, list[str]] | None:
        """Pin torch and torchvision from one place, and return the pins with the place to install them from.

        Raise NoMatchingWheel if the place lacks a suitable torch or torchvision. With the aim "ideal", return None if
        the best torch is suitable but not ideal. The aim "any" accepts a CUDA wheel for a CPU site.
        """
        if not listing.wheels:
            raise variants.NoMatchingWheel("it has no such release")
        chosen = variants.choose_wheel(listing.wheels, target, settles=aim == "any")
        if aim == "ideal" and not variants.is_ideal(chosen, target):
            return None
        variant = variants.find_variant(chosen, target)
        if is_url(place.location) and variant in listing.wheels[chosen]:
            # The variant's own index has its other packages too, and no wheel of the same name for another variant.
            narrower = Place(place.name, f"{place.location.rstrip('/')}/{variant}")
            if chosen in self._list_wheels(narrower, "torch", target.torch).wheels:
                place = narrower
        wanted = [_pin(chosen), *self._choose_torchvision(place, variant, target)]
        self.pip.say(f"taking {chosen} from {place.name}")
        if aim == "any":
            self.pip.say("no CPU wheel was found, so this is the CUDA one. It runs on CPUs too, but takes several GB")
        return place, wanted

    def _choose_torchvision(self, place: Place, variant: str, target: variants.Target) -> list[str]:
        """Choose the torchvision of torch's variant. Another's operators would not load."""
        settings = self.host.site.torchvision
        if not settings:
            return []
        version = versions.get_requested_release(settings, versions.find_torchvision_version(target.torch))
        listing = self._list_wheels(place, "torchvision", version)
        same = []
        for name, folders in listing.wheels.items():
            # For Arm, the wheel of each variant has the same name, and only its folder tells them apart.
            is_unnamed = "+" not in name and any(variants.parse_variant(folder)[0] != "other" for folder in folders)
            if folders == {variant} or (not is_unnamed and variants.find_variant(name, target) == variant):
                same.append(name)
        if not same:
            advice = listing.problems or ["--set torchvision=false does without"]
            raise variants.NoMatchingWheel("; ".join([f"it has no torchvision {version} for {variant}", *advice]))
        return [_pin(variants.select_runnable_wheels(same, target)[0])]

    def use_site_nccl(self, packages: Path) -> str:
        """Replace the wheel's NCCL with a link to the site's, and return the folder of the site's NCCL.

        Return an empty string if the site names no NCCL, or if this wheel cannot use it. Raise the profile's error if
        the folder lacks the header or the library. A link is needed because the wheel's RPATH would win over
        LD_LIBRARY_PATH.
        """
        gpu = self.host.site.gpu
        if not (gpu and isinstance(gpu.nccl, str) and gpu.nccl):
            return ""
        own = next(packages.glob(WHEELS_NCCL), None)
        theirs = Path(get_library_folder(gpu.nccl, self.host.toolchain), "libnccl.so.2")
        infos = [
            info for info in prefixes.list_distributions(Path(self.pip.prefix)) if info.name.startswith("nvidia_nccl")
        ]
        if not (own and infos):
            self.pip.say(f"this wheel has NCCL or RCCL built in, so {gpu.kind}.nccl is not used")
            return ""
        header = files.read_text_or_empty(Path(gpu.nccl, "include/nccl.h"))
        parts = re.findall(r"#define\s+NCCL_(?:MAJOR|MINOR|PATCH)\s+(\d+)", header)
        if len(parts) != 3 or not theirs.exists():
            raise self.host.profile.error("cuda.nccl", f"{gpu.nccl} has no include/nccl.h and lib/libnccl.so.2")
        has, needs = Version(".".join(parts)), Version(prefixes.parse_version(infos[0]))
        if has < needs:
            self.pip.say(
                f"the site's NCCL {has} is older than this wheel needs, so the wheel's own NCCL {needs} is used"
            )
            return ""
        cuda = prefixes.parse_name(infos[0]).removeprefix("nvidia-nccl-cu")
        with theirs.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            built_for = (re.findall(rb"\+cuda(\d+)\.", content) or [cuda.encode()])[0].decode()  # in its version banner
        if built_for != cuda:
            self.pip.say(
                f"the site's NCCL is for CUDA {built_for} and this wheel for CUDA {cuda}, so the wheel's own is used"
            )
            return ""
        files.replace_symlink(own, theirs)
        self.pip.say(f"using the site's NCCL {has} in place of the wheel's {needs}")
        return gpu.nccl


def _pin(filename: str) -> str:
    """Write the requirement for one wheel. With `==`, a version without a variant would also match every variant."""
    name, version, _, _ = parse_wheel_filename(filename)
    return f"{name}==={version}"


def _describe_wheel(item: dict[str, Any]) -> OfficialWheel:
    """Describe an item of pip's report for the manifest."""
    download = item["download_info"]
    sha256 = download.get("archive_info", {}).get("hashes", {}).get("sha256", "")
    return OfficialWheel(item["metadata"]["version"], hide_url(download["url"]), sha256)
