"""Take a wheel from an earlier build or the store in place of compiling it, and store those that pass `verify`."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from hpctorch.data import table
from hpctorch.host import elf, files
from hpctorch.host.store import Damaged, Entry, Store
from hpctorch.plan.identity import KeyInputs, differences, own_folders
from hpctorch.site.lookup import xdg_folder
from hpctorch.site.model import Site
from hpctorch.steps import store_keys
from hpctorch.steps.compile import COMPLETE, STORABLE, Compile, wheel_of
from hpctorch.steps.context import Build, Step
from hpctorch.workspace.manifest import Manifest


def own_store(environ: Mapping[str, str]) -> Path:
    return xdg_folder(environ, "XDG_CACHE_HOME", ".cache") / "store"


def stores_of(site: Site, environ: Mapping[str, str]) -> list[Store]:
    """The user's own stands behind a site's that they can only read."""
    if site.paths.store is False or site.torch.editable:
        return []
    named = [Store(Path(site.paths.store))] if isinstance(site.paths.store, str) else []
    return named if named and named[0].is_writable else [*named, Store(own_store(environ))]


def _records(stores: list[Store], package: str) -> Iterator[tuple[Entry, dict[str, Any]]]:
    for entry in (entry for store in stores for entry in store.entries(package)):
        with contextlib.suppress(Damaged):
            yield entry, entry.record()


def nearest(
    stores: list[Store], package: str, inputs: KeyInputs, of_record: Callable[[dict[str, Any]], KeyInputs]
) -> tuple[Entry, list[str]] | None:
    """The stored wheel that differs least, and in what."""
    found = ((entry, differences(inputs, of_record(record))) for entry, record in _records(stores, package))
    return min(found, key=lambda each: len("".join(each[1])), default=None)


class Reuse(Step):
    stage = "reuse"

    @cached_property
    def stores(self) -> list[Store]:
        return stores_of(self.build.site, self.build.caller)

    @property
    def entries(self) -> list[Entry]:
        return list(filter(None, (store.entry(self.planned.key) for store in self.stores)))

    @cached_property
    def earlier_wheel(self) -> Path | None:
        """A verified build's copy."""
        for folder in (self.build.layout.builds / name for name in self.build.workspace.verified()):
            built = Manifest.read(folder).packages.get(self.package)
            if built and built.fingerprint == self.planned.fingerprint:
                wheel = folder / "wheels" / built.wheel
                if wheel.is_file() and files.digest(wheel) == built.sha256:
                    return wheel
        return None

    def fingerprint(self) -> str:
        return self.planned.fingerprint

    def is_needed(self) -> bool:
        if not Compile(self.build, self.package).is_needed():
            return False
        if self.earlier_wheel or self.entries:
            return True
        if found := nearest(self.stores, self.package, self.planned.inputs, lambda record: record["parts"]):
            self.build.run.log.write(f"the nearest stored {self.package} differs in {'; '.join(found[1])}\n")
        return False

    def run(self) -> None:
        folder = self.planned.wheel_folder
        if wheel := self.earlier_wheel:
            files.remove(folder)
            folder.mkdir(parents=True)
            shutil.copyfile(wheel, folder / wheel.name)
            files.write_text(folder / COMPLETE, wheel.name)
            return
        for entry in self.entries:
            files.remove(folder)
            folder.mkdir(parents=True)
            try:
                if gone := [path for path in entry.record()["links"] if not os.path.exists(path)]:
                    self.build.run.say(f"not using {entry.folder}: it was linked against {gone[0]}, which is not here")
                    continue
                wheel = self._take(entry, folder)
            except Damaged as reason:
                self.build.run.say(f"not using {entry.folder}: {reason}")
                with contextlib.suppress(OSError):  # a shared store is its owner's to repair
                    entry.remove()
            else:
                files.write_text(folder / COMPLETE, wheel.name)
                self.build.run.say(f"taking {self.package} from {entry.folder}")
                return

    def _take(self, entry: Entry, folder: Path) -> Path:
        from hpctorch.host import wheels  # slow to load

        build, record = self.build, entry.record()
        wheel = entry.copy_wheel(folder)
        here = own_folders(build.site, build.plan.environment)
        if record["origins"] != here:
            moved = {origin: here[label] for label, origin in record["origins"].items()}
            wheels.relocate(wheel, moved, build.executor, build.layout.tools_bin / "patchelf", build.tmp)
        return wheel


def keep(build: Build) -> None:
    """A full disk here must not fail a verified build."""
    stores = stores_of(build.site, build.caller)
    if not stores:
        return
    build.workspace.store = str(stores[-1].root)
    for name, package in build.plan.packages.items():
        if not (package.wheel_folder / STORABLE).exists():
            continue
        details = {
            "parts": package.inputs,
            "asked": store_keys.asked(build.request.profile, name, build.caller),
            "origins": own_folders(build.site, build.plan.environment),
            "links": _outside_libraries(build, wheel_of(package)),
        }
        try:
            if (earlier := stores[-1].entry(package.key)) and _links_of(earlier) != details["links"]:
                earlier.remove()
            stores[-1].add(package.key, wheel_of(package), details)
            if stores[-1].root == own_store(build.caller):  # a home has a small quota
                list(stores[-1].prune(size_limit=table("packages")["own_store_gigabytes"] * 2**30))
        except OSError as error:
            build.run.say(f"{name} could not be kept in {stores[-1].root}: {error}")


def _links_of(entry: Entry) -> object:
    with contextlib.suppress(Damaged):
        return entry.record()["links"]
    return None


def _outside_libraries(build: Build, wheel: Path) -> list[str]:
    """By their real names, which hold their versions. A GPU's driver belongs to the node, and is left out."""
    executor, found = build.compiling(build.plan.torch), set()
    for path in build.binaries_of(wheel, build.plan.prefix):
        listing = dict(re.findall(r"^\s*(\S+) => (/.*) \(0x", executor.ask("ldd", path).out, re.MULTILINE))
        found |= {Path(listing[name]).resolve() for name in elf.needed(path) if name in listing}
    ours = [Path(folder).resolve() for folder in own_folders(build.site, build.plan.environment).values()]
    drivers = tuple(table("packages")["drivers"])
    return sorted(
        str(path) for path in found if not path.name.startswith(drivers) and not any(map(path.is_relative_to, ours))
    )
