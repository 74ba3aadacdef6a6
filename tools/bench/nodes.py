"""Real files on one lab node and on two, each node pinned to a core of its own."""

import os
import random
import shlex
import sys
import tempfile
from pathlib import Path

from common import LAB, cold_cache, output, timed, write_ninja

from hpctorch.prefill.shim import Settings
from hpctorch.system import files

SUBSET = 48


def run(lab, scratch):
    subset = random.Random(0).sample(
        [each for each in lab.commands() if "/torch_cpu.dir/__/torch/csrc/jit/" in each.output], SUBSET
    )
    with tempfile.TemporaryDirectory(dir="/tmp") as cluster:
        # Slurm's own binding would undo the pinning.
        exports = output(
            LAB / "slurm-lab", "start", cluster, env={**os.environ, "SLURM_LAB_CONF": "TaskPlugin=task/none"}
        )
        try:
            for name, core in zip(("n1", "n2"), sorted(os.sched_getaffinity(0))):
                output(
                    "taskset",
                    "--all-tasks",
                    "--cpu-list",
                    "--pid",
                    core,
                    Path(cluster, f"run/{name}.id").read_text().split()[0],
                )
            slurm = dict(line.removeprefix("export ").split("=", 1) for line in exports.splitlines())
            one, two = (
                compile_on(lab, scratch / str(len(helpers)), subset, helpers, slurm) for helpers in ([], ["n2"])
            )
        finally:
            output(LAB / "slurm-lab", "stop", cluster)
    return f"{one / two:.2f}x: {two:.0f} s against {one:.0f} s", []


def compile_on(lab, folder, subset, helpers, slurm):
    """From salloc to the end of Ninja's pass. As in a build, one node runs nothing but Ninja."""
    lines = (each.redirected.replace('"$work.', f'"{file}.') for file, each in enumerate(subset))
    write_ninja(folder, {f"{file}.o": line for file, line in enumerate(lines)})
    settings = Settings(lab.tool("ninja"), str(folder), 1, 8 * 2**30, helpers)
    files.write_record(folder / "settings.json", settings)
    prefill = shlex.join([sys.executable, "-m", "hpctorch.prefill", f"{folder}/settings.json", str(folder)])
    script = f"{prefill if helpers else ':'} && {settings.ninja} -j1"
    request = ["--nodelist=" + ",".join(["n1", *helpers]), f"--nodes={len(helpers) + 1}", "--mem=8G"]
    with timed() as spent:
        output(
            "salloc", *request, "srun", "--nodes=1", "--ntasks=1", "--nodelist=n1", "--overlap",
            "sh", "-c", script, cwd=folder, env={**cold_cache(folder), **slurm},
        )  # fmt: skip
    assert len(list(folder.glob("*.o"))) == len(subset)
    return spent.wall
