"""Take a wheel from the store in place of compiling it, and store those that pass `verify`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from hpctorch.data import table
from hpctorch.host import elf, files
from hpctorch.host.checkout import text_of
from hpctorch.host.store import Damaged, Entry, Store
from hpctorch.site.lookup import xdg_folder
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.steps import store_keys
from hpctorch.steps.compile import COMPLETE, CONFIGURED, Compile, wheel_of
from hpctorch.steps.context import Build, Step
from hpctorch.steps.store_keys import Parts, differences, key_of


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


def _nearest(stores: list[Store], package: str, kind: str, parts: Parts) -> tuple[Entry, list[str]] | None:
    found = ((entry, differences(parts, record[kind])) for entry, record in _records(stores, package))
    return min(found, key=lambda each: len("".join(each[1])), default=None)


def forecast(profile: Profile, packages: list[str], environ: Mapping[str, str]) -> Iterator[str]:
    stores = stores_of(profile.site(environ), environ)
    yield " and ".join(str(store.root) for store in stores) or "none"
    for name in packages if stores else ():
        stored = any(store.entries(name) for store in stores)
        nearest = stored and _nearest(stores, name, "asked", store_keys.asked(profile, name, environ))
        if not nearest:
            yield f"{name} would be compiled: none is stored"
        elif nearest[1]:
            yield f"{name} would be compiled: the nearest stored wheel differs in {'; '.join(nearest[1])}"
        else:
            yield (
                f"{name} would be reused from {nearest[0].folder},"
                " unless the host finds another commit, compiler, MPI or library"
            )


class Reuse(Step):
    stage = "reuse"

    @cached_property
    def stores(self) -> list[Store]:
        return stores_of(self.build.site, self.build.caller)

    @cached_property
    def parts(self) -> Parts:
        return store_keys.shaping(self.build, self.package)

    @property
    def entries(self) -> list[Entry]:
        if not any(store.entries(self.package) for store in self.stores):
            return []  # without asking the compilers
        return list(filter(None, (store.entry(key_of(self.package, self.parts)) for store in self.stores)))

    def fingerprint(self) -> str:
        return self.build.plan.packages[self.package].fingerprint

    def is_needed(self) -> bool:
        if not Compile(self.build, self.package).is_needed():
            return False
        if not self.entries and (nearest := self._nearest()):
            self.build.run.log.write(f"the nearest stored {self.package} differs in {'; '.join(nearest[1])}\n")
        return bool(self.entries)

    def _nearest(self) -> tuple[Entry, list[str]] | None:
        is_stored = any(store.entries(self.package) for store in self.stores)
        return _nearest(self.stores, self.package, "parts", self.parts) if is_stored else None

    def run(self) -> None:
        folder = self.build.plan.packages[self.package].wheel_folder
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
        here = store_keys.folders_of(build)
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
        parts = store_keys.shaping(build, name)
        # The shell or the MPI may have changed since the wheel was made.
        if text_of(package.wheel_folder / CONFIGURED) != key_of(name, parts):
            continue
        details = {
            "parts": parts,
            "asked": store_keys.asked(build.request.profile, name, build.caller),
            "origins": store_keys.folders_of(build),
            "links": _outside_libraries(build, wheel_of(package)),
        }
        try:
            if (earlier := stores[-1].entry(key_of(name, parts))) and _links_of(earlier) != details["links"]:
                earlier.remove()
            stores[-1].add(key_of(name, parts), wheel_of(package), details)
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
    for path in build.binaries_of(wheel):
        listing = dict(re.findall(r"^\s*(\S+) => (/.*) \(0x", executor.ask("ldd", path).out, re.MULTILINE))
        found |= {Path(listing[name]).resolve() for name in elf.needed(path) if name in listing}
    ours = [Path(folder).resolve() for folder in store_keys.folders_of(build).values()]
    drivers = tuple(table("packages")["drivers"])
    return sorted(
        str(path) for path in found if not path.name.startswith(drivers) and not any(map(path.is_relative_to, ours))
    )
