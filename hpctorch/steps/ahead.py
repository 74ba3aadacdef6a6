"""Puts `hpctorch.ahead` in front of every Ninja that a package's build starts."""

from __future__ import annotations

import os
import shlex
from dataclasses import asdict

from hpctorch.ahead.board import NINJA_FAILED, Settings
from hpctorch.host import files, own_python, slurm
from hpctorch.host.executor import Executor
from hpctorch.plan.build import PackagePlan
from hpctorch.steps.context import Build

SWITCH = "HPCTORCH_AHEAD"

_SCRIPT = """\
#!/bin/sh
# During a compile, hpctorch fills ccache before Ninja runs.
if [ -n "${switch}" ] && [ -f build.ninja ]; then
  unset {switch}
  case " $* " in
    *" -t "* | *" -n "* | *" -C"* | *" -f"* | *" --version "* | *" cmTC_"*) ;;
    *) (folder=$PWD && cd / && exec {engine} "$folder" "$@"); [ $? -ne {failed} ] || exit 1 ;;
  esac
fi
exec {ninja} "$@"
"""


def helpers(build: Build) -> list[str]:
    """A batch job of ours uses all of its nodes, and any other allocation as many as were asked for."""
    others = [] if build.site.container else slurm.other_nodes(os.environ)
    return others if os.environ.get("HPCTORCH_BATCH") else others[: build.site.nodes - 1]


def arm(build: Build, package: PackagePlan, nodes: list[str]) -> Executor:
    """The executor to compile with."""
    layout, executor = build.layout, build.compiling(package)
    if "CCACHE_DISABLE" in executor.env:
        return executor
    scratch = layout.tmp / "ahead"
    files.remove(scratch)
    unset = [word for name in own_python.VARIABLES for word in ("-u", name)]
    settings = Settings(
        ninja=str(layout.tools_environment / "bin/ninja"),
        start=["env", *unset, "-u", "PYTHONNOUSERSITE", *own_python.command("hpctorch.ahead")],
        cached_compilers=str(layout.cached_compilers),
        scratch=str(scratch),
        costs=str(build.site.paths.cache / "compile-costs.json"),
        most_jobs=package.most_jobs,
        helpers=nodes,
        restored={name: executor.env.get(name) for name in (*own_python.VARIABLES, "PYTHONNOUSERSITE")},
    )
    files.write_record(scratch / "settings.json", asdict(settings))
    engine = shlex.join([*settings.start, "ninja", str(scratch / "settings.json")])
    script = _SCRIPT.format(switch=SWITCH, engine=engine, failed=NINJA_FAILED, ninja=shlex.quote(settings.ninja))
    files.write_text(layout.tools_bin / "ninja", script, 0o777)
    return executor.with_env({SWITCH: "1"})
