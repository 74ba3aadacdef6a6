"""What else might be faster: the linker, the wheel's compression, and nvcc's threads. Each against upstream's way."""

import re
import shutil
import zipfile

from common import output, timed

LIBRARY = "lib/libtorch_cpu.so"
KERNELS = """
#include <thrust/device_vector.h>
#include <thrust/sort.h>
void sort(thrust::device_vector<float>& values) { thrust::sort(values.begin(), values.end()); }
"""


def linkers(lab, scratch):
    line = output(lab.tool("ninja"), "-t", "commands", "-s", LIBRARY, cwd=lab.build_folder).split(" && ")[1]
    line = re.sub(r" -Wl,--dependency-file=\S+", "", line).replace(f" -o {LIBRARY} ", f" -o {scratch}/linked.so ")
    assert str(scratch) in line, "the link would overwrite the build's library"
    (scratch / "link").write_text(f'{line.strip()} -fuse-ld="$1"')
    for name in ("bfd", "gold", "lld", "mold"):
        if shutil.which(f"ld.{name}"):
            with timed() as spent:
                output("sh", scratch / "link", name, cwd=lab.build_folder)
            yield f"{name} {spent.wall:.0f} s"


def compressions(lab, scratch):
    (wheel,) = lab.workspace.glob("current/wheels/torch-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name, method in (("deflated", zipfile.ZIP_DEFLATED), ("stored", zipfile.ZIP_STORED)):
        with timed() as spent, zipfile.ZipFile(scratch / name, "w", method) as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        yield f"{name} {spent.wall:.0f} s and {(scratch / name).stat().st_size / 2**20:.0f} MB"


def nvcc_threads(lab, scratch):
    if not shutil.which("nvcc"):
        yield "no nvcc on PATH"
        return
    (scratch / "sort.cu").write_text(KERNELS)
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (80, 90)]
    for threads in (1, 2):
        with timed() as spent:
            output("nvcc", "-O3", *targets, f"--threads={threads}", "-c", "sort.cu", cwd=scratch)
        yield f"{threads}: {spent.wall:.1f} s and {spent.cpu:.1f} s of CPU time"


def run(lab, scratch):
    levers = {"Linking": linkers, "The wheel": compressions, "nvcc's threads": nvcc_threads}
    return ". ".join(f"{name}: {', '.join(measure(lab, scratch))}" for name, measure in levers.items()), []
