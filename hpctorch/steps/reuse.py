"""Takes a wheel from an earlier build or from the store, in place of compiling it."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from hpctorch.envs.wheels import WheelTool
from hpctorch.plan.identity import get_relocatable_folders
from hpctorch.steps.base import BuildStep
from hpctorch.system import files
from hpctorch.workspace import reuse
from hpctorch.workspace.store import Damaged, Entry, Store
from hpctorch.workspace.wheel_folder import COMPLETE, has_wheel, is_wheel_unchanged, mark_complete


class Reuse(BuildStep):
    stage = "reuse"

    @cached_property
    def stores(self) -> list[Store]:
        return reuse.list_stores(self.site, self.context.host.caller)

    def is_needed(self) -> bool:
        if has_wheel(self.planned):
            return False
        if self._list_entries() or reuse.find_earlier_wheel(self.context.workspace, self.planned):
            return True
        nearest = reuse.find_nearest_wheel(self.stores, self.package, self.planned.inputs)
        if nearest:
            self.context.run.log.write(f"the nearest stored {self.package} differs in {'; '.join(nearest[1])}\n")
        return False

    def is_damaged(self) -> bool:
        return has_wheel(self.planned) and not is_wheel_unchanged(self.planned)

    def run(self) -> None:
        files.remove(self.planned.wheel_folder / COMPLETE)
        earlier = reuse.find_earlier_wheel(self.context.workspace, self.planned)
        if earlier:
            wheel, built = earlier
            shutil.copy(wheel, files.make_empty_folder(self.planned.wheel_folder))
            mark_complete(self.planned, built.lacks)
            return
        for entry in self._list_entries():
            if self._try_entry(entry):
                return

    def _list_entries(self) -> list[Entry]:
        """List the stores' entries for this very wheel."""
        entries = [store.entry(self.planned.key) for store in self.stores]
        return [entry for entry in entries if entry]

    def _try_entry(self, entry: Entry) -> bool:
        """Take a stored wheel, and tell whether that has worked."""
        try:
            record = entry.record()
            missing = [path for path in record.links if not os.path.exists(path)]
            if missing:
                self.say(f"not using {entry.folder}: it was linked against {missing[0]}, which is not here")
                return False
            wheel = entry.copy_wheel(files.make_empty_folder(self.planned.wheel_folder))
            self._adopt(wheel, record.origins, record.lacks)
        except Damaged as reason:
            self.say(f"not using {entry.folder}: {reason}")
            # A shared store is its owner's to repair.
            with contextlib.suppress(OSError):
                entry.remove()
            return False
        self.say(f"taking {self.package} from {entry.folder}")
        return True

    def _adopt(self, wheel: Path, origins: Mapping[str, str], lacks: Sequence[str]) -> None:
        """Rewrite the folders of the workspace that made a wheel to this workspace's, and mark it complete."""
        environment = self.plan.environment
        here = get_relocatable_folders(self.site, environment)
        if origins != here:
            tool = WheelTool(self.context.executor, environment.prefix, self.layout.tools_bin / "patchelf")
            tool.relocate(wheel, {origin: here[label] for label, origin in origins.items()})
        mark_complete(self.planned, lacks)
