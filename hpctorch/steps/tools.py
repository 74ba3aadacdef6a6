"""Installs CMake, Ninja, ccache and patchelf, in a prefix of their own."""

import os

from hpctorch.envs import conda, prefixes
from hpctorch.plan.identity import fingerprint
from hpctorch.steps.base import DownloadStep
from hpctorch.system import files
from hpctorch.workspace import integrity
from hpctorch.workspace.state import ToolsResult

# PyTorch prefers a newer cmake3 on PATH to the cmake that it is given.
LINKS = {"cmake": "cmake", "cmake3": "cmake", "ninja": "ninja", "ccache": "ccache", "patchelf": "patchelf"}


class InstallTools(DownloadStep):
    stage = "environment"
    title = "environment tools"

    def fingerprint(self) -> str:
        return fingerprint(self.draft.install.tools, self.site.conda.channels, self.site.conda.root)

    def is_intact(self) -> bool:
        has_conda = os.path.exists(self.context.workspace.state.tools.conda)
        return has_conda and self.layout.tools_environment.is_dir() and not self.context.request.update

    def is_damaged(self) -> bool:
        if not all((self.layout.tools_bin / link).is_symlink() for link in LINKS):
            return True
        return bool(integrity.find_damage(self.layout.tools_environment, self.layout.tools / integrity.SEAL))

    def run(self) -> ToolsResult:
        prefix = self.layout.tools_environment
        program = self._find_or_install_conda()
        if self.site.conda.env:
            # This refuses a wrong conda.env at once.
            conda.find_environment(self.site.conda, program, self.context.executor.env)
        self.context.make_conda(program).create(prefix, self.draft.install.tools)
        # A link to a tool that is not installed is passed over on PATH.
        for link, name in LINKS.items():
            files.replace_symlink(self.layout.tools_bin / link, prefix / "bin" / name)
        sealed = integrity.hash_packages(prefix, (), with_bytecode=False)
        integrity.write_seal(self.layout.tools / integrity.SEAL, sealed)
        return ToolsResult(program, prefixes.list_versions(prefix, ()))

    def _find_or_install_conda(self) -> str:
        executor = self.context.executor
        own = self.layout.tools / "micromamba"
        program = conda.find_program(self.site.conda, executor, own)
        if program:
            return program
        self.say("no conda was found, so hpctorch is installing micromamba into the workspace")
        return conda.install_micromamba(
            own, self.site.conda.channels, self.site.paths.cache / "downloads", executor.env
        )
