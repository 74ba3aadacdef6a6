"""The prebuilt route, against pip's plain wheel and against MPI from C. The downloads are cached first."""

import os
import statistics
import sys

from common import output, timed

TORCH = os.environ.get("BENCH_TORCH", "2.13.0")
PACKAGES = os.environ.get("BENCH_PACKAGES", "torch").split()
FLOATS, ROUNDS = 2**24, 20
IN_C = f"""
#include <mpi.h>
#include <stdio.h>
static float values[{FLOATS}];
int main(void) {{
  MPI_Init(0, 0);
  for (int round = 0; round < {ROUNDS}; round++) {{
    double start = MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, values, {FLOATS}, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    printf("%f\\n", MPI_Wtime() - start);
  }}
  return MPI_Finalize();
}}
"""
IN_TORCH = f"""
import os, time, torch
torch.distributed.init_process_group("mpi")
values = torch.zeros({FLOATS})
for _ in range({ROUNDS}):
    start = time.perf_counter()
    torch.distributed.all_reduce(values)
    os.write(1, b"%f\\n" % (time.perf_counter() - start))
"""


def run(lab, scratch):
    settings = [f"{key}=null" for key in ("torch.source", "torch.env", "torchvision.source", "conda.packages")]
    settings += [f"paths.store={scratch}/store"]
    settings += [f"paths.cache={lab.workspace}/cache", *["torchvision=false"] * ("torchvision" not in PACKAGES)]
    options = ["--prebuilt", "--torch", TORCH, *(word for setting in settings for word in ("--set", setting))]
    output(*lab.build(*options, "--until", "fetch", workspace=scratch / "warming"))
    walls = {}
    for name in ("empty", "second"):
        with timed() as spent:
            output(*lab.build(*options, workspace=scratch / name))
        walls[name] = spent.wall
    with timed() as with_pip:
        output(sys.executable, "-m", "venv", scratch / "plain")
        output(scratch / "plain/bin/pip", "install", f"torch=={TORCH}", "numpy", *PACKAGES[1:])

    active = ["sh", "-c", '. "$0" && exec "$@"', scratch / "empty/current/activate.sh"]
    python, imports = scratch / "empty/current/env/bin/python", {"1": [], "0": []}
    for _ in range(9):
        for autoload, times in imports.items():  # without the entry point it is the plain wheel
            with timed() as spent:
                output(python, "-c", "import torch", env={**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": autoload})
            times.append(spent.wall)
    (scratch / "loop.c").write_text(IN_C)
    output("mpicc", "-O2", "loop.c", "-o", "loop", cwd=scratch)
    in_c, in_torch = (
        statistics.median(map(float, output(*active, "mpirun", "--oversubscribe", "-n", 2, *program).split()))
        for program in ([scratch / "loop"], ["python", "-c", IN_TORCH])
    )
    (log,) = scratch.glob("empty/logs/*.log")
    return (
        f"An empty workspace {walls['empty']:.0f} s, which is {walls['empty'] / with_pip.wall:.2f}x pip's"
        f" {with_pip.wall:.0f} s. A second workspace {walls['second']:.0f} s."
        f" `import torch` {statistics.median(imports['1']) / statistics.median(imports['0']):.2f}x the plain wheel's."
        f" All-reduce {in_torch / in_c:.2f}x C's {in_c * 1000:.0f} ms"
    ), [line for line in log.read_text().splitlines() if ": done in " in line]
