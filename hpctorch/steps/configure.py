"""Prepares a package's tree for the compile."""

from functools import partial

from hpctorch.plan.identity import fingerprint
from hpctorch.sources import cures
from hpctorch.steps.base import BuildStep
from hpctorch.system import files
from hpctorch.workspace.wheel_folder import has_wheel


class Configure(BuildStep):
    """Resets the tree and applies the fixes to its sources. The package's provider does the rest."""

    stage = "configure"

    def fingerprint(self) -> str:
        return fingerprint(self.planned.configuration, self.site.paths.cache)

    def is_intact(self) -> bool:
        return self.tree.configured.exists()

    def is_needed(self) -> bool:
        return not has_wheel(self.planned) and super().is_needed()

    def run(self) -> None:
        self.tree.reset()
        fixes = self.plan.facts.checkouts[self.package].cures
        if fixes:
            self.tree.watch(partial(cures.apply, self.tree.folder, fixes), rewrites_sources=True)
        self._configure()
        files.write_text(self.tree.configured, "")

    def _configure(self) -> None:
        """Do the provider's part of the step, after the reset and the fixes. Each provider's subclass defines it."""
        raise NotImplementedError
