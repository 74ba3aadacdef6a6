"""`hpctorch explain` on a 1 GB log of made-up lines, against one plain pass over the same file."""

import os
import random
import subprocess
import sys
import time

SIZE = 2**30
ENDING = b"g++: fatal error: Killed signal terminated program cc1plus\n"
PLAIN_PASS = "import sys\nfor line in open(sys.argv[1], 'rb'): b'error:' in line"


def made_up_log():
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(3, 10))) for _ in range(3000)]
    lines = []
    for number in range(20000):
        path = "/".join(chance.choices(words, k=5))
        lines.append(f"[{number}/20000] Building CXX object {path}.cpp.o")
        if number % 4 == 0:
            lines.append(f"mpicxx -I/src/{path} -O2 -Wall -Werror=return-type -Wno-error=old-style-cast -c {path}.cpp")
            lines.append(f"\x1b[01m\x1b[K{path}.h:1:2:\x1b[m\x1b[K warning: version {number} cannot be used, not found")
    return "\n".join([*lines, ""]).encode()


def measure(*argv):
    started = time.monotonic()
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return output, time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def run(lab, scratch):
    bulk, path = made_up_log(), scratch / "log"
    with path.open("wb") as log:
        while log.tell() < SIZE:
            log.write(bulk)
        log.write(ENDING)
    _, _, plain, _ = measure(sys.executable, "-c", PLAIN_PASS, path)
    answer, wall, cpu, megabytes = measure(sys.executable, "-m", "hpctorch", "explain", path)
    if "out-of-memory" not in answer:
        sys.exit(f"the failure on the last line was missed:\n{answer}")
    return f"{wall:.0f} s and {megabytes:.0f} MB; {cpu / plain:.1f}x the CPU time of a plain pass in Python", []
