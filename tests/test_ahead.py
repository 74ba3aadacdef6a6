"""Compiling ahead, on small Ninja projects with the real GCC, ccache and Ninja."""

import contextlib
import os
import random
import re
import sys
import threading
from dataclasses import asdict

import psutil
import pytest
from support import run, tool, wait_for, write

from hpctorch.ahead import commands
from hpctorch.ahead.board import Settings
from hpctorch.ahead.engine import Engine
from hpctorch.ahead.schedule import Job, Queue
from hpctorch.host import files
from hpctorch.host.executor import Executor

GB = 2**30
COMMON = "#pragma once\n" + "".join(f"inline int common{number}() {{ return {number}; }}\n" for number in range(300))
ORDINARY = '#include "common.h"\nint NAME() { return common1(); }\n'


class Project:
    """Each source defines the function of its name, and the program prints what they return."""

    def __init__(self, folder, sources, compiler="g++"):
        self.folder, self.tools = folder, tool("ahead", "ninja", "ccache") / "bin"
        self.env = {**os.environ, "CCACHE_DIR": str(folder / "ccache"), "TMPDIR": str(folder / "tmp dir")}
        self.sources = {**dict.fromkeys(("one", "two", "three", "four"), ORDINARY), **sources}
        self.edit("common.h", COMMON)
        for name, text in self.sources.items():
            self.edit(f"{name}.cpp", text.replace("NAME", name))
        calls = "".join(f'int {name}(); printf("{name}=%d\\n", {name}());' for name in self.sources)
        self.edit("main.cpp", f'extern "C" int printf(const char*, ...);\nint main() {{ {calls} }}\n')
        names = [*self.sources, "main"]
        rules = [
            f"rule cxx\n command = {self.tools}/ccache {compiler} -O1 -MD -MT $out -MF $out.d -o $out -c $in",
            " depfile = $out.d\n deps = gcc\nrule link\n command = g++ $in -o $out",
            *(f"build {name}.o: cxx {folder}/{name}.cpp" for name in names),
            "build program: link " + " ".join(f"{name}.o" for name in names),
        ]
        write(folder / "build.ninja", "\n".join(rules) + "\n")
        (folder / "tmp dir").mkdir()
        self.said = []

    def edit(self, name, text):
        write(self.folder / name, text)

    def settings(self, **more):
        start = [sys.executable, "-m", "hpctorch.ahead"]
        return Settings(str(self.tools / "ninja"), start, "", str(self.folder), str(self.folder / "costs.json"), **more)

    def ahead(self):
        self.said.clear()
        return Engine(self.settings(), Executor(self.env), self.folder, self.said.append).run([])

    def finish(self):
        """Ninja's pass, which must find everything in ccache. Returns what the program prints."""
        run(self.tools / "ccache", "--zero-stats", env=self.env)
        run(self.tools / "ninja", env=self.env, cwd=self.folder)
        assert "cache_miss\t0" in run(self.tools / "ccache", "--print-stats", env=self.env).stdout.splitlines()
        return self._answers("program")

    def _answers(self, program):
        return dict(line.split("=") for line in run(self.folder / program).stdout.split())


def test_ninja_finds_every_object_and_later_sees_an_edit_to_a_header(tmp_path):
    project = Project(tmp_path, {})
    assert project.ahead()
    assert project.finish()["one"] == "1"
    assert "no work to do" in run(project.tools / "ninja", cwd=tmp_path).stdout
    assert not os.listdir(project.env["TMPDIR"])

    project.edit("common.h", COMMON.replace("return 1;", "return 77;"))
    project.ahead()
    assert "0 of 4 files were in ccache" in project.said[-1]
    assert set(project.finish().values()) == {"77"}

    run(project.tools / "ninja", "-t", "clean", cwd=tmp_path)
    project.edit("two.cpp", ORDINARY.replace("NAME", "two").replace("common1", "common2"))
    project.ahead()
    assert "4 of 5 files were in ccache" in project.said[-1]
    assert project.finish()["two"] == "2"


def test_its_objects_are_the_compilers_own(tmp_path):
    project = Project(tmp_path, {})
    project.ahead()
    project.finish()
    run("g++", "-O1", "-o", "plain.o", "-c", tmp_path / "one.cpp", cwd=tmp_path)
    assert (tmp_path / "one.o").read_bytes() == (tmp_path / "plain.o").read_bytes()


def test_a_hit_in_ccache_is_not_remembered_as_what_a_file_needs(tmp_path):
    project = Project(tmp_path, {})
    project.ahead()
    measured = (tmp_path / "costs.json").read_text()
    project.edit("common.h", f"{COMMON}// only a comment\n")
    project.ahead()
    assert "5 of 5 files were in ccache" in project.said[-1]
    assert (tmp_path / "costs.json").read_text() == measured


def test_ninja_reports_an_error_in_its_own_words(tmp_path, capfd):
    assert not Project(tmp_path, {"broken": '#include "common.h"\nint broken() { return missing; }\n'}).ahead()
    assert re.search(r"FAILED: .*broken\.o.*missing.*ninja: build stopped", capfd.readouterr().out, re.DOTALL)


def test_a_killed_compiler_gets_more_room_and_the_build_carries_on(tmp_path):
    slow = "constexpr long sum(int n) { long s = 0; for (int i = 0; i < n; i++) s += i; return s; }\n"
    slow += "".join(f"static_assert(sum(100000 + {number}) > 0);\n" for number in range(5))
    project, killed = Project(tmp_path, {"slow": slow + "int slow() { return 5; }\n"}), []

    def kill_its_compiler():
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                words = child.cmdline()
                if child.name() == "cc1plus" and f"{tmp_path}/slow.cpp" in words and "-E" not in words:
                    child.kill()
                    killed.append(child)
        return killed

    killer = threading.Thread(target=wait_for, args=(kill_its_compiler, 60))
    killer.start()
    assert project.ahead()
    killer.join()
    assert sum("slow.cpp was killed; trying again with 2.0 GB" in line for line in project.said) == len(killed) == 1
    assert project.finish()["slow"] == "5"


def test_two_nodes_share_the_files_and_losing_one_costs_only_time(tmp_path, slurm):
    # Stands in for slow files: n1 waits until n2 has finished one and is stuck in its next.
    script = """#!/bin/sh
case " $* " in *" -E "*) ;; *)
  if [ "$SLURMD_NODENAME" = n1 ]; then until [ -e stuck ]; do sleep 0.1; done
  elif ! mkdir finished; then touch stuck; sleep 300; fi
esac
exec g++ "$@"
"""
    alone = dict.fromkeys(("one", "two", "three", "four", "five"), "int NAME() { return 3; }\n")
    project = Project(tmp_path, alone, compiler=write(tmp_path / "compiler", script, 0o755))
    settings = project.settings(helpers=["n2"], most_jobs=1)
    files.write_record(tmp_path / "settings.json", asdict(settings))
    env, output = {**project.env, **slurm}, tmp_path / "output"
    command = " ".join([*settings.start, "ninja", f"{tmp_path}/settings.json", str(tmp_path), "&& echo over"])
    run("sbatch", "--nodes=2", "--no-kill", f"--output={output}", f"--wrap={command}", env=env, cwd=tmp_path)
    try:
        wait_for((tmp_path / "stuck").exists, 60)
        run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test", env=env)
        wait_for(lambda: "over" in output.read_text().split(), 100)
    finally:
        run("scontrol", "update", "NodeName=n2", "State=RESUME", env=env, code=None)
    assert "what another node left unfinished" in output.read_text()
    assert set(project.finish().values()) == {"3"}
    wait_for(lambda: run("sinfo", "--noheader", "--partition=a100", "--format=%D %t", env=env).stdout == "2 idle\n")


def test_a_command_keeps_its_quoting_and_only_its_outputs_move(tmp_path):
    line = """/t/ccache cc -DA=\\"b\\" '-I/a b' -MD -MT "x y.o" -MF x.d -o "x y.o" -c '/s/x y.cpp' -O2"""
    command = commands.parse(line, "/cached")
    assert (command.source, command.output) == ("/s/x y.cpp", "x y.o")
    assert command.writing("/o", "/d") == line.replace("-MF x.d", "-MF /d").replace('-o "x y.o"', "-o /o")
    assert commands.parse(line.replace("/t/ccache cc", "/cached/mpicxx"), "/cached")
    assert not commands.parse(line.replace("/t/ccache ", ""), "/cached")
    assert not commands.parse(f"{line} && rm x", "/cached")


def test_the_command_of_a_torch_extension_is_understood():
    line = "/cached/mpicxx -MMD -MF /b/nms.o.d -O2 -c -c /s/nms.cpp -o /b/nms.o -std=c++17"
    command = commands.parse(line, "/cached")
    assert (command.source, command.shared) == ("/s/nms.cpp", "/cached/mpicxx -O2 -std=c++17")
    assert command.writing("/b/nms.o", "/b/nms.o.d") == line


def started(queue):
    return list(iter(queue.take, None))


def test_a_few_large_files_do_not_idle_a_node():
    queue = Queue(slots=128, memory=256 * GB)
    queue.add(*(Job(name, 5, GB) for name in range(1000)), *(Job(name, 900, 6 * GB) for name in range(48)))
    running = started(queue)
    assert len(running) == 128
    assert running[0].seconds == 900


@pytest.mark.parametrize("seed", range(20))
def test_every_job_runs_and_memory_is_never_overbooked(seed):
    chance = random.Random(seed)
    queue = Queue(slots=chance.randint(1, 32), memory=chance.randint(2, 40) * GB)
    queue.add(*(Job(name, chance.random(), chance.choice([1, 1, 1, 3, 6]) * GB) for name in range(100)))
    finished = []
    while started(queue) or queue.running:
        assert len(queue.running) <= queue.slots
        assert len(queue.running) == 1 or sum(job.memory for job in queue.running) <= queue.memory
        job = queue.running.pop(chance.randrange(len(queue.running)))
        if chance.random() > 0.2 or not queue.retry(job, 0):
            finished.append(job.name)
    assert sorted(finished) == list(range(100))
