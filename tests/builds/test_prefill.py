"""The prefill, on small Ninja projects with the real GCC, ccache and Ninja."""

import contextlib
import os
import re
import sys
import threading

import psutil
import pytest
from support import build_tools, run, wait_for, write

from hpctorch.prefill.filling import Prefill
from hpctorch.prefill.shim import Settings
from hpctorch.system import files
from hpctorch.system.executor import Executor

GB = 2**30
COMMON = "#pragma once\n" + "".join(f"inline int common{number}() {{ return {number}; }}\n" for number in range(300))
ORDINARY = '#include "common.h"\nint NAME() { return common1(); }\n'


class Project:
    """Each source defines the function of its name, and the program prints what they return."""

    def __init__(self, folder, sources, compiler="g++"):
        self.folder, self.tools = folder, build_tools() / "bin"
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

    def settings(self, jobs=2, gigabytes=8, **more):
        return Settings(str(self.tools / "ninja"), str(self.folder), jobs, int(gigabytes * GB), **more)

    def prefill(self, **settings):
        self.said.clear()
        return Prefill(self.settings(**settings), Executor(self.env), self.folder, self.said.append).run([])

    @property
    def compiled(self):
        """The sources that were no cache hit."""
        return sorted(line.rpartition("/")[2].removesuffix(".cpp") for line in self.said if line.startswith("["))

    def finish(self, misses=0):
        """Ninja's pass, which must find all but `misses` in ccache. Returns what the program prints."""
        run(self.tools / "ccache", "--zero-stats", env=self.env)
        run(self.tools / "ninja", env=self.env, cwd=self.folder)
        assert f"cache_miss\t{misses}" in run(self.tools / "ccache", "--print-stats", env=self.env).stdout.splitlines()
        return self._answers("program")

    def _answers(self, program):
        return dict(line.split("=") for line in run(self.folder / program).stdout.split())


def test_ninja_finds_every_object_and_later_sees_an_edit_to_a_header(tmp_path):
    project = Project(tmp_path, {})
    assert project.prefill()
    assert project.finish()["one"] == "1"
    assert "no work to do" in run(project.tools / "ninja", cwd=tmp_path).stdout
    assert not os.listdir(project.env["TMPDIR"])

    project.edit("common.h", COMMON.replace("return 1;", "return 77;"))
    project.prefill()
    assert project.compiled == ["four", "one", "three", "two"]
    assert set(project.finish().values()) == {"77"}

    run(project.tools / "ninja", "-t", "clean", cwd=tmp_path)
    project.edit("two.cpp", ORDINARY.replace("NAME", "two").replace("common1", "common2"))
    project.prefill()
    assert project.compiled == ["two"]
    assert project.finish()["two"] == "2"


def test_its_objects_are_the_compilers_own(tmp_path):
    project = Project(tmp_path, {})
    project.prefill()
    project.finish()
    run("g++", "-O1", "-o", "plain.o", "-c", tmp_path / "one.cpp", cwd=tmp_path)
    assert (tmp_path / "one.o").read_bytes() == (tmp_path / "plain.o").read_bytes()


@pytest.mark.parametrize(("gigabytes", "most"), [(2.6, 2), (0.2, 1)])
def test_more_jobs_than_the_memory_allows_wait_their_turn(tmp_path, gigabytes, most):
    """These files count as 1 GB each. The compiler's stand-in notes how many run beside it."""
    script = '#!/bin/sh\ntouch running/$$; sleep 0.1; ls running | wc -l >>counts; g++ "$@"; rm running/$$\n'
    project = Project(tmp_path, {}, compiler=write(tmp_path / "compiler", script, 0o755))
    (tmp_path / "running").mkdir()
    assert project.prefill(jobs=8, gigabytes=gigabytes)
    assert max(map(int, (tmp_path / "counts").read_text().split())) == most
    project.finish()


def test_an_error_stops_the_prefill_and_ninja_reports_it_in_its_own_words(tmp_path, capfd):
    project = Project(tmp_path, {"one": '#include "common.h"\nint one() { return missing; }\n'})
    assert not project.prefill(jobs=1)
    assert len(project.compiled) < 4
    assert re.search(r"FAILED: .*one\.o.*missing.*ninja: build stopped", capfd.readouterr().out, re.DOTALL)


def test_a_killed_compiler_stops_nothing_and_leaves_its_file_to_ninja(tmp_path):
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
    assert project.prefill()
    killer.join()
    assert len(killed) == 1
    assert project.compiled == ["four", "main", "one", "three", "two"]
    assert project.finish(misses=1)["slow"] == "5"


def test_two_nodes_share_the_files_and_losing_one_costs_only_time(tmp_path, slurm):
    # Stands in for slow files: n1 waits until n2 has finished one and is stuck in its next.
    script = """#!/bin/sh
case " $* " in *" -E "*) ;; *)
  if [ "$SLURMD_NODENAME" = n1 ]; then until [ -e stuck ]; do sleep 0.1; done
  elif [ ! -e finished/over ] && ! mkdir finished; then touch stuck; sleep 300; exit 137; fi
esac
exec g++ "$@"
"""
    alone = dict.fromkeys(("one", "two", "three", "four", "five"), "int NAME() { return 3; }\n")
    project = Project(tmp_path, alone, compiler=write(tmp_path / "compiler", script, 0o755))
    files.write_record(tmp_path / "settings.json", project.settings(jobs=1, other_nodes=["n2"]))
    env, output = {**project.env, **slurm}, tmp_path / "output"
    command = f"{sys.executable} -m hpctorch.prefill {tmp_path}/settings.json {tmp_path} && echo over"
    run("sbatch", "--nodes=2", "--no-kill", f"--output={output}", f"--wrap={command}", env=env, cwd=tmp_path)
    try:
        wait_for((tmp_path / "stuck").exists, 60)
        run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test", env=env)
        wait_for(lambda: "over" in output.read_text().split(), 100)
    finally:
        run("scontrol", "update", "NodeName=n2", "State=RESUME", env=env, code=None)
    # Slurm kills n2's processes one by one, so n2 may claim a further file as it dies.
    by_n1 = output.read_text().count(".cpp")
    assert 1 <= by_n1 <= 4
    write(tmp_path / "finished/over", "")
    assert set(project.finish(misses=5 - by_n1).values()) == {"3"}
    wait_for(lambda: run("sinfo", "--noheader", "--partition=a100", "--format=%D %t", env=env).stdout == "2 idle\n")
