"""Find out in seconds whether the build can work."""

from __future__ import annotations

from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.steps.context import Step
from hpctorch.steps.environment import fit_runtimes
from hpctorch.text import last_lines

PROGRAM = "#include <mpi.h>\nint main(int n, char **words) { MPI_Init(&n, &words); return MPI_Finalize(); }\n"


class Check(Step):
    stage = "check"

    def fingerprint(self) -> str:
        return self.build.plan.id

    def is_intact(self) -> bool:
        return False  # the host may be another, or have changed

    def run(self) -> None:
        build = self.build
        for repair in fit_runtimes(build, Path(build.plan.environment.prefix)):
            build.run.say(repair)
        (build.tmp / "probe.c").write_text(PROGRAM)
        for wrapper in (build.toolchain.cc, build.toolchain.cxx):
            answer = build.executor.ask(wrapper, "probe.c", "-o", "probe", cwd=build.tmp)
            if not answer.ok:
                raise BuildError(f"{wrapper} cannot build an MPI program:\n{last_lines(answer.text)}")
