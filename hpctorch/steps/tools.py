"""Install CMake, Ninja, ccache and patchelf, in a prefix of their own."""

import os

from hpctorch.envs import conda, prefixes
from hpctorch.plan.identity import fingerprint
from hpctorch.steps.base import Step
from hpctorch.system import files
from hpctorch.workspace import integrity
from hpctorch.workspace.state import ToolsResult

# PyTorch prefers a newer cmake3 on PATH to the cmake that it is given.
LINKS = {"cmake": "cmake", "cmake3": "cmake", "ninja": "ninja", "ccache": "ccache", "patchelf": "patchelf"}


class InstallTools(Step):
    stage = "environment"
    title = "environment tools"
    downloads = True

    def fingerprint(self) -> str:
        return fingerprint(self.context.plan.install.tools, self.site.conda.channels, self.site.conda.root)

    def is_intact(self) -> bool:
        has_conda = os.path.exists(self.context.workspace.state.tools.conda)
        return has_conda and self.layout.tools_environment.is_dir() and not self.context.request.update

    def is_damaged(self) -> bool:
        has_links = all((self.layout.tools_bin / link).is_symlink() for link in LINKS)
        seal = self.layout.tools / integrity.SEAL
        return not has_links or bool(integrity.find_damage(self.layout.tools_environment, seal))

    def run(self) -> ToolsResult:
        context, settings = self.context, self.site.conda
        own, prefix = self.layout.tools / "micromamba", self.layout.tools_environment
        program = conda.find_program(settings, context.executor, own)
        if not program:
            self.say("no conda was found, so hpctorch is installing micromamba into the workspace")
            program = conda.install_micromamba(
                own, settings.channels, self.site.paths.cache / "rattler", context.executor.env
            )
        if settings.env:
            conda.find_environment(settings, program, context.executor.env)  # refuse a wrong one at once
        context.conda(program).create(prefix, context.plan.install.tools)
        for link, name in LINKS.items():  # a link to a tool that is not installed is passed over on PATH
            files.replace_symlink(self.layout.tools_bin / link, prefix / "bin" / name)
        integrity.write_seal(
            self.layout.tools / integrity.SEAL, integrity.hash_packages(prefix, (), with_bytecode=False)
        )
        return ToolsResult(program, prefixes.contents(prefix, ()))
