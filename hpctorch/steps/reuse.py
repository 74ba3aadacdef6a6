"""Take a wheel from an earlier build or from the store, in place of compiling it."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from hpctorch.envs.wheels import WheelTool
from hpctorch.errors import Diagnosed
from hpctorch.plan.identity import own_folders
from hpctorch.plan.layout import Layout
from hpctorch.steps.base import Step
from hpctorch.system import files
from hpctorch.workspace import reuse
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.store import Damaged, Entry, Store
from hpctorch.workspace.wheel_folder import COMPLETE, has_wheel, is_wheel_unchanged, mark_complete


class Reuse(Step):
    stage = "reuse"

    @cached_property
    def stores(self) -> list[Store]:
        return reuse.stores_of(self.site, self.context.host.caller)

    @property
    def entries(self) -> list[Entry]:
        return list(filter(None, (store.entry(self.planned.key) for store in self.stores)))

    def is_needed(self) -> bool:
        if has_wheel(self.planned):
            return False
        if self.entries or reuse.earlier_wheel(self.context.workspace, self.planned):
            return True
        if found := reuse.nearest(self.stores, self.package, self.planned.inputs):
            self.context.run.log.write(f"the nearest stored {self.package} differs in {'; '.join(found[1])}\n")
        return False

    def is_damaged(self) -> bool:
        return has_wheel(self.planned) and not is_wheel_unchanged(self.planned)

    def run(self) -> None:
        files.remove(self.planned.wheel_folder / COMPLETE)
        if earlier := reuse.earlier_wheel(self.context.workspace, self.planned):
            shutil.copy(earlier[0], files.empty_folder(self.planned.wheel_folder))
            mark_complete(self.planned, earlier[1].lacks)
            return
        for entry in self.entries:
            try:
                if gone := [path for path in entry.record().links if not os.path.exists(path)]:
                    self.say(f"not using {entry.folder}: it was linked against {gone[0]}, which is not here")
                    continue
                self._take(entry)
                return
            except Damaged as reason:
                self.say(f"not using {entry.folder}: {reason}")
                with contextlib.suppress(OSError):  # a shared store is its owner's to repair
                    entry.remove()

    def _take(self, entry: Entry) -> None:
        record = entry.record()
        self._adopt(entry.copy_wheel(files.empty_folder(self.planned.wheel_folder)), record.origins, record.lacks)
        self.say(f"taking {self.package} from {entry.folder}")

    def _adopt(self, wheel: Path, origins: Mapping[str, str], lacks: Sequence[str]) -> None:
        environment = self.context.plan.environment
        if origins != (here := own_folders(self.site, environment)):
            tool = WheelTool(self.context.executor, environment.prefix, self.layout.tools_bin / "patchelf")
            tool.relocate(wheel, {origin: here[label] for label, origin in origins.items()})
        mark_complete(self.planned, lacks)


class ReuseFromScratch(Reuse):
    """With paths.scratch: the wheel that a job has built and verified there. The login node never compiles."""

    def is_needed(self) -> bool:
        return not has_wheel(self.planned)

    def run(self) -> None:
        folder = Path(self.context.request.copy_of)
        built, scratch = Manifest.read(folder).packages[self.package], Layout.around(folder)
        wheel = Path(shutil.copy(folder / "wheels" / built.wheel, files.empty_folder(self.planned.wheel_folder)))
        if files.digest(wheel) != built.sha256:
            raise Diagnosed(f"{folder}/wheels/{built.wheel} has changed since it was verified")
        self._adopt(wheel, {"environment": str(scratch.environment), "workspace": str(scratch.root)}, built.lacks)
