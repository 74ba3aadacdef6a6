"""A seeded sample of real files at -O3: plainly, as upstream compiles them, and ahead."""

import os
import random
from collections import Counter
from dataclasses import replace

import objects
from common import cold_cache, note, output, timed, with_flags, write_ninja

from hpctorch.ahead import jobs
from hpctorch.ahead.engine import Engine
from hpctorch.ahead.node import Node
from hpctorch.data import table
from hpctorch.host.executor import Executor

SAMPLE = 100
DEBUG, RELEASE = "-O0 -w -fno-omit-frame-pointer -O0", "-O3 -DNDEBUG"


def through_ninja(lab, folder, chosen, env):
    lines = {
        f"{file}.o": f"cd {lab.build_folder} && {command.writing(folder / f'{file}.o', folder / f'{file}.d')}"
        for file, command in chosen.items()
    }
    write_ninja(folder, lines)
    output(lab.tool("ninja"), "-j", len(os.sched_getaffinity(0)), cwd=folder, env=env)


def timing_headers(record):
    original = jobs.Worker.precompile

    def precompile(worker, file, header, includes):
        with timed() as spent:
            result = original(worker, file, header, includes)
        with record.open("a") as lines:
            print(file, spent.cpu, file=lines)
        return result

    return precompile


def compare(lab, scratch, sample, env):
    """What the optimiser may have done is told from the rest by comparing again without it, with the lab's objects."""
    counts, differing = objects.compare(
        {file: (scratch / f"plain/{file}.o", scratch / f"ahead/{file}.o") for file in sample}
    )
    every = lab.commands()
    again = {file: every[file] for file in differing}
    through_ninja(lab, scratch / "unoptimised", again, {**env, "CCACHE_DISABLE": "1"})
    recounts, remaining = objects.compare(
        {file: (scratch / f"unoptimised/{file}.o", lab.build_folder / each.output) for file, each in again.items()}
    )
    yield f"at -O3: {counts}"
    yield f"again at -O0, {', '.join(os.path.basename(each.source) for each in again.values())}: {recounts}"
    yield from (f"to explain in {every[file].source}: {line}" for file, lines in remaining.items() for line in lines)


def run(lab, scratch):
    every = [with_flags(with_flags(each, DEBUG, RELEASE), "-O0 -w", "-O3") for each in lab.commands()]
    every = [with_flags(each, "-O0", "-O3") for each in every]
    sample = {file: every[file] for file in random.Random(0).sample(range(len(every)), SAMPLE)}
    env, results = cold_cache(scratch), {}

    # Sets are chosen among all files, as in a build. The sample pays its share of that, and of each set's header.
    engine = Engine(lab.settings(scratch), Executor(env), lab.build_folder, note)
    board = engine.open_board(scratch / "board", every)
    node = Node(board, engine.executor, 0, lambda text: None)
    note(f"reading the headers of all {len(every)} files")
    with timed() as reading:
        node.scan()
        whole = engine.agenda(board, every)
    sets = [replace(each, files=[file for file in each.files if file in sample]) for each in whole.sets]
    shares = {file: len(few.files) / len(each.files) for few, each in zip(sets, whole.sets) for file in few.files}
    board.post("agenda", replace(whole, costs={file: whole.costs[file] for file in sample}, sets=sets))
    table("compile")["precompiled"]["cost"] = 0  # a set with one file in the sample has more outside it
    jobs.Worker.precompile = timing_headers(scratch / "headers")
    note("compiling the sample ahead")
    with timed() as compiling:
        node.compile(results.__setitem__)
    with timed() as collecting:
        through_ninja(lab, scratch / "ahead", sample, env)
    made = [(int(file), float(cpu)) for file, cpu in map(str.split, (scratch / "headers").read_text().splitlines())]
    parts = {
        "compiling, with its checks": compiling.cpu - sum(cpu for _, cpu in made),
        "its share of the precompiled headers": sum(cpu * shares[file] for file, cpu in made),
        "its share of reading and planning": reading.cpu * SAMPLE / len(every),
        "Ninja's pass over ccache": collecting.cpu,
    }

    note("compiling the sample plainly")
    with timed() as plain:
        through_ninja(lab, scratch / "plain", sample, {**env, "CCACHE_DISABLE": "1"})
    ours = sum(parts.values())
    note(f"{ours:.0f} s against {plain.cpu:.0f} s; comparing the objects")
    details = [
        f"{len(whole.sets)} sets; " + "; ".join(f"{name} {seconds:.0f} s" for name, seconds in parts.items()),
        *(
            f"{count} files: {manner or 'in no set'}"
            for manner, count in Counter(r.manner for r in results.values()).items()
        ),
        *compare(lab, scratch, sample, env),
    ]
    return f"{plain.cpu / ours:.2f}x less CPU time: {ours:.0f} s against {plain.cpu:.0f} s", details
