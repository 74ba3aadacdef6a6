"""Times a two-node job from its start to its first optimiser step, with and without the copy on the nodes.

Run it as root, with a Slurm of two nodes, strace, libfuse3-dev and conda-pack. FOLDER holds both a workspace and VENV,
which has transformers. The benchmark mounts tools/slow_fs.c over FOLDER, anew for each job, so every job starts cold.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

FIRST_STEP = """\
import time, torch, torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel
dist.init_process_group("gloo")
config = GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=64, bos_token_id=0, eos_token_id=0)
model = torch.nn.parallel.DistributedDataParallel(GPT2LMHeadModel(config))
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(64, (2, 8))
model(tokens, labels=tokens).loss.backward()
optimizer.step()
print("stepped", time.time(), flush=True)
dist.destroy_process_group()
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("venv", type=Path)
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
SLOW_FS = Path(__file__).resolve().with_name("slow_fs.c")
build = (options.venv / "hpctorch-build").readlink()


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def time_job(lines):
    """Run a batch script, and return the seconds from its first line to the last rank's first step."""
    Path("job").write_text(f"#!/bin/bash\necho started $EPOCHREALTIME\n{lines}\n")
    request = ["--nodes=2", "--ntasks-per-node=1", "--mem=6G", "--time=10", "--output=log"]
    job = run("sbatch", "--parsable", *request, "job").strip()
    # sbatch --wait would ask only every 32 s.
    while job in run("squeue", "--noheader", "--format=%i").split():
        time.sleep(1)
    os.sync()
    log = Path("log").read_text()
    started, *stepped = map(float, re.findall(r"(?:started|stepped) ([\d.]+)", log))
    assert len(stepped) == 2, log
    if "srun: error" in log:
        print(f"a job has failed after its first step:\n{log}")
    return max(stepped) - started


@contextlib.contextmanager
def mount_slowly(served):
    """Cover the folder with the slow view, and afterwards append the operations and bytes to `served`."""
    with subprocess.Popen(["./slow_fs", options.folder, options.folder], stdout=subprocess.PIPE) as server:
        while not os.path.ismount(options.folder):
            time.sleep(0.05)
        try:
            yield
        finally:
            run("umount", "--lazy", options.folder)
        served.append([int(word) for word in server.stdout.read().split()])


def count_calls(launcher):
    """Count one rank's system calls that name a path of the shared tree."""
    trace = "strace -f -e trace=%file -o trace.$SLURM_PROCID"
    time_job(f"{launcher} sh -c 'exec {trace} {build}/bin/hpctorch-run python step.py'")
    path_argument = re.compile(rf'^\d+ +\w+\((AT_FDCWD, )?"{re.escape(str(options.folder))}/', re.MULTILINE)
    return len(path_argument.findall(Path("trace.1").read_text()))


def pack_with_conda():
    """Return the lines of a job that sends a conda-pack archive with sbcast. The venv's packages are a second file."""
    packed = options.folder / "packed"
    if not packed.exists():
        packed.mkdir()
        run("conda-pack", "-q", "-j2", "--ignore-missing-files", "-p", build / "env", "-o", packed / "env.tar.gz")
        run("tar", "-czf", packed / "venv.tar.gz", "-C", options.venv, "lib")
    here = Path.cwd()
    return f"""\
mkdir {here}/n1 {here}/n2; trap 'rm -rf {here}/n1 {here}/n2' EXIT
for name in env venv; do sbcast --force {packed}/$name.tar.gz {here}/$name.tar.gz; done
srun sh -c 'cd $SLURMD_NODENAME && tar -xf ../venv.tar.gz && tar -xf ../env.tar.gz && bin/python bin/conda-unpack'
export MASTER_ADDR=127.0.0.1 MASTER_PORT=29555 WORLD_SIZE=2 OMP_NUM_THREADS=1
srun sh -c 'RANK=$SLURM_PROCID $SLURMD_NODENAME/bin/python step.py'"""


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    Path("step.py").write_text(FIRST_STEP)
    flags = run("pkg-config", "--cflags", "--libs", "fuse3").split()
    run("cc", "-O2", SLOW_FS, "-o", "slow_fs", *flags)
    activate = f". {options.venv}/bin/activate\n"
    launchers = {
        "with the copy": f"{activate}hpctorch-job srun",
        "without": f"{activate}hpctorch-job --local=false srun",
    }
    jobs = {name: f"{launcher} hpctorch-run python step.py" for name, launcher in launchers.items()}
    print(f"the first job, which packs: {time_job(jobs['with the copy']):.1f} s")
    for name, launcher in launchers.items():
        print(f"{name}: {count_calls(launcher)} file calls of one rank")
        median = statistics.median(time_job(jobs[name]) for _ in range(options.repeats))
        print(f"{name}, on the local disk: {median:.1f} s")
    jobs["conda-pack"] = pack_with_conda()
    for name, job in jobs.items():
        seconds = []
        served = []
        for _ in range(options.repeats):
            with mount_slowly(served):
                seconds.append(time_job(job))
        operations, size = served[-1]
        median = statistics.median(seconds)
        print(f"{name}, on the slow mount: {median:.1f} s, {operations} operations, {size / 1e6:.0f} MB")
