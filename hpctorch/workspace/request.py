"""What the user asked for. A submitted job reads it back from the workspace."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hpctorch.plan.identity import fingerprint
from hpctorch.plan.stages import LAST
from hpctorch.site.profile import Profile
from hpctorch.workspace.manifest import BuiltPackage


@dataclass(frozen=True)
class Pinned:
    """What --from-manifest must find again. Empty for any other build."""

    modules: Sequence[str] = ()
    compilers: Mapping[str, str] = field(default_factory=dict)
    environment: Sequence[str] = ()
    packages: Mapping[str, BuiltPackage] = field(default_factory=dict)
    official_torch: str = ""  # the SHA-256 of a prebuilt torch's wheel


@dataclass(frozen=True)
class Request:
    profile: Profile
    until: str = LAST
    update: bool = False
    command: str = ""  # how to ask for the same from a login node
    only_checks: bool = False  # the caller prints every finding itself
    frozen: Mapping[str, str] = field(default_factory=dict)  # the submitter's values of the profile's variables
    entry: Sequence[str] = ()  # in a container: the command by which a user's job gets in
    same_as: Pinned = Pinned()
    prepared: bool = False  # the submitter has fetched everything
    keep_current: bool = False
    copy_of: str = ""  # with paths.scratch: the verified build there, whose wheels are to be installed

    @property
    def caller(self) -> dict[str, str]:
        """Return the user's environment variables. In a job, the profile's variables have the submitter's values."""
        return {**os.environ, **self.frozen}

    @property
    def identity(self) -> str:
        """Return a hash that is equal for the same command, whether it is typed again or runs from a wrapper script."""
        if self.keep_current:
            return fingerprint(self.profile.tree, self.until, "keep current")
        return fingerprint(self.profile.tree, self.until)

    @property
    def offline_advice(self) -> str:
        return f"If this node has no network, first run on a login node: {self.command} --until check"
