import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
from dataclasses import replace

import pytest
from support import TESTS

from hpctorch.diagnose import logs
from hpctorch.diagnose.logs import lines, patterns

FAILURES = TESTS / "failures"
with (FAILURES / "index.tsv").open() as index:
    REPORTS = list(csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE))
ROWS = [row for row in patterns.load_rules() if row.example]
HEALTHY = {path.name: path.read_bytes() for path in sorted(FAILURES.glob("healthy/*.log"))}

# From a real build that succeeded.
HARMLESS = """\
-- Performing Test HAS_WERROR_RETURN_TYPE - Failed
-- Could NOT find CUSPARSELT (missing: CUSPARSELT_LIBRARY_PATH CUSPARSELT_INCLUDE_PATH)
--   CXX flags             : -O2 -Werror=return-type -Wno-error=old-style-cast
CMake Warning at cmake/Dependencies.cmake:880 (message):
  OpenMPI found, but it is not built with CUDA support.
-- MAGMA not found. Compiling without MAGMA support
  Compatibility with CMake < 3.10 will be removed from a future version of
fatal: no tag exactly matches '218d1b38a27560a554af2be3ce50ca72ce174b0c'
[98/1725] Building CXX object c10/CMakeFiles/c10.dir/util/error.cpp.o
copying torch/distributed/elastic/multiprocessing/errors/error_handler.py -> build/lib
setup.py:352: UserWarning: Building torchvision without NVJPEG support
WARNING: Running pip as the 'root' user can result in broken permissions
"""


def explain(content):
    return logs.explain(io.BytesIO(content if isinstance(content, bytes) else content.encode()))


def cut_origin(summary):
    return re.sub(r" (The first to fail was|It was noticed by) rank \d.*", "", summary)


def names(content):
    return [finding.name for finding in explain(content)]


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["file"])
def test_a_public_failure_is_explained_however_it_was_captured(report):
    content = (FAILURES / report["file"]).read_bytes()
    (finding,) = explain(content)
    assert finding.name != "unknown"
    assert finding.level == "fault"
    assert re.search(report["keyword_regex"], f"{finding.summary} {finding.fix}", re.IGNORECASE)
    number, shown = re.match(r"line (\d+): (.*)", finding.evidence).groups()
    assert shown[:40] in content.decode().splitlines()[int(number) - 1]

    rows = content.splitlines(keepends=True)
    for captured in (
        content.replace(b"\n", b"\r\n"),
        re.sub(rb"(\w+)", b"\x1b[01;31m\x1b[K\\1\x1b[m\x1b[K", content),
        b"".join(b" 3: " + line for line in rows),
        b"".join(b"[1,0]<stderr>:[rank0]: " + line for line in rows),
        b"".join(b"[4/9] Building\r\xff\xfe" + line for line in rows),
    ):
        (same,) = explain(captured)
        # A rank's prefix adds that rank to the summary.
        assert replace(same, summary=cut_origin(same.summary)) == replace(finding, summary=cut_origin(finding.summary))


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["file"])
def test_what_a_run_has_survived_does_not_change_the_finding(report):
    content, build = (FAILURES / report["file"]).read_bytes(), HEALTHY["real-build.log"].splitlines(keepends=True)
    # Each healthy log is also cut off half-way, so that no success follows its warnings.
    halves = [b"".join(rows[: len(rows) * 2 // 3]) for rows in (each.splitlines(True) for each in HEALTHY.values())]
    parts = [b"".join(build[start : start + 60]) for start in range(0, len(build), 60)]
    (alone,) = explain(content)
    for before in (*HEALTHY.values(), *halves, *parts):
        first = explain(before + content)[0]
        assert first.name == alone.name, before[-300:]
        assert first.level == alone.level, before[-300:]
        assert first.summary == alone.summary, before[-300:]


@pytest.mark.parametrize("path", sorted(FAILURES.glob("lab/*.log")), ids=lambda path: path.stem)
def test_a_failure_of_real_torch_on_two_nodes_is_explained(path):
    first = explain(path.read_bytes())[0]
    assert first.name == path.suffixes[0][1:]
    assert first.level == "fault"
    assert "by peer" not in first.evidence


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_log_gets_no_finding(name):
    assert explain(HEALTHY[name]) == []


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_each_rule_claims_its_example_among_harmless_lines(row):
    finding = explain(f"{HARMLESS}{row.example}\n")[0]
    assert finding.name == row.name
    assert not re.search(r"\$(name|package|library|rank|place|seconds|status)", finding.summary + finding.fix)
    assert row.source


def test_every_pattern_is_in_lower_case_and_can_be_searched_for_quickly():
    for pattern in (pattern for rule in patterns.load_rules() for pattern in patterns.expand_patterns(rule)):
        assert not re.search(r"(?<!\\)[A-Z]", re.sub(r"\(\?P<|\(\?-i:.*?\)", "", pattern))
        assert min(map(len, patterns.extract_needles(pattern))) >= patterns.SHORTEST_NEEDLE, pattern


@pytest.mark.parametrize(
    "line",
    [
        "n1:7:7 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file: No such file or directory",
        "unable to open mca_mtl_psm2: libpsm2.so.2: cannot open shared object file: No such file (ignored)",
        "WARNING: Retrying after connection broken: Failed to establish a new connection",
        "/env/compiler_compat/ld: skipping incompatible /usr/lib/libm.so when searching for -lm",
        "ERROR: pip's dependency resolver does not currently take into account all the packages",
        '   12 |   TORCH_CHECK(false, "CUDA error: ", message);',
        "slurmstepd-n1: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO JOB REQUEUE ***",
        "/home/me/.bashrc: line 12: conda: command not found",
        "Epoch 3 validation error: 0.123",
        "MeanSquaredError: 0.0132",
        "max CPU vs CUDA error: 1.2e-7",
        "  ignore_error: false",
        "/usr/bin/ld: missing --end-group; added as last command line option",
        "/usr/bin/ld: libx.a(a.o): warning: relocation against `x' in read-only section `.text'",
        "2026-01-01 10:00:00.123 | WARNING  | m:f:1 - ModuleNotFoundError: No module named 'flash_attn'",
        "slurmstepd: error: Cannot write to cgroup.procs for (null)",
        "OSError: image file is truncated\n" + "Processed a batch\n" * 2000,
    ],
)
def test_a_successful_log_gets_no_finding(line):
    assert explain(HARMLESS + line) == []


def test_a_job_that_hangs_in_its_retries_gets_their_cause_as_a_warning():
    retry = "[W socket.cpp:767] [c10d] The IPv6 network addresses of (n1, 50745) cannot be retrieved (gai error: -2)\n"
    assert [(each.name, each.level) for each in explain(retry * 5)] == [("master-not-resolved", "warning")]
    assert explain(retry * 5 + "Epoch 1: loss 0.3\n") == []


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("Exception: boom", "unknown"),
        ("\ufeffException: boom", "unknown"),
        ('op.cu(12): error: identifier "cuda_forward" is undefined', "unknown"),
        ("ImportError: cannot import name 'build' from 'utils' (/home/me/utils.py)", "unknown"),
        ("AssertionError", "unknown"),
        ("terminate called after throwing an instance of 'c10::Error'", "unknown"),
        ("*** An error occurred in MPI_Init_thread", "open-mpi"),
        ("slurm_script: line 9: 4242 Bus error (core dumped) python train.py", "bus-error"),
        ("srun: error: n1: task 3: Exited with exit code 137", "killed"),
        ("mpirun noticed that process rank 1 with PID 0 on node n1 exited on signal 9 (Killed).", "killed"),
        ("[1]    4242 killed     python train.py", "killed"),
        ("fish: Job 1, 'python train.py' terminated by signal SIGSEGV (Address boundary error)", "crash"),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.", "killed"),
        ("    self.pid = os.fork()\nBlockingIOError: [Errno 11] Resource temporarily unavailable", "process-limit"),
        (
            "OMP: Error #34: unable to create thread\nOMP: System error #11: Resource temporarily unavailable",
            "process-limit",
        ),
        ("RuntimeError: recv failed: Resource temporarily unavailable", "unknown"),
        ("RuntimeError: CUDA error: an illegal instruction was encountered", "cuda-runtime"),
        (
            "CMake Error at a:\n  Found two conflicting CUDA installs:\n  V12.1.6 in 'a' V11.8.9 in 'b'",
            "cuda-mixed",
        ),
        ("/usr/bin/ld: libc10.so: undefined reference to `memcpy@GLIBC_2.14'", "old-glibc"),
        ("slurm_script: line 9: /x/setup.sh: No such file or directory", "unknown"),
        ("ProcessExitedException: process 0 terminated with signal SIGILL", "cpu-too-old"),
        ("ld: a.o: undefined reference to symbol 'MPI_Comm_rank'", "mpi-not-linked"),
        ("/usr/bin/ld: cannot find -lmpi_cxx", "mpi-cxx-bindings"),
        ('Lmod has detected the following error: The following module(s) are\nunknown: "CUDA"', "module-unknown"),
        ("a.s:5: Error: unknown mnemonic `bfdot'", "old-assembler"),
        ("nvcc fatal   : Unknown arch name 'sm_120'", "architecture-unsupported"),
    ],
)
def test_other_wordings(line, name):
    assert names(HARMLESS + line) == [name]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("x: internal compiler error: Bus error\nas: can't write /tmp/cc1.o: No space left on device\n", ["tmp-full"]),
        (
            "ImportError: libmpi.so.40: cannot open shared object file\nModuleNotFoundError: No module named 'x'\n",
            ["mpi-library-missing"],
        ),
        (
            "  Not compiling with MPI.\ng++: fatal error: Killed signal terminated program cc1plus\n",
            ["out-of-memory", "mpi-dropped"],
        ),
        ("ValueError: new\n*** JOB 1 ON n CANCELLED AT 2026 DUE TO TIME LIMIT ***\n", ["unknown", "time-limit"]),
        ("ModuleNotFoundError: No module named 'probe'\na.cpp:1:2: error: new\n", ["unknown"]),
        ("RuntimeError: Connection closed by peer [10.0.0.2]:1\n[rank1]: ValueError: mine\n", ["unknown"]),
        ("OSError: Disk quota exceeded\n" + "epoch 1 loss 2.5\n" * 200 + "ValueError: mine\n", ["unknown"]),
        (
            "OSError: Disk quota exceeded\nepoch 1 loss 2.5\nsrun: error: n1: task 0: Exited with exit code 1\n",
            ["quota"],
        ),
        ("n1 NCCL WARN Call to ibv_reg_mr failed\nValueError: mine\n", ["unknown"]),
        (
            "n1 NCCL WARN Call to ibv_reg_mr failed\nRuntimeError: NCCL error: unhandled system error\n",
            ["locked-memory"],
        ),
        ("CMake Warning at a.cmake:1 (message):\n  Could NOT find NCCL\na.cpp:1:2: error: new\n", ["unknown"]),
        (
            'Exception ignored in: <f>\nTraceback:\n  File "a", line 1\nOSError: Too many open files',
            [],
        ),
        ("OSError: Disk quota exceeded\nFailed building wheel for torch\nSuccessfully installed numpy-2\n", ["quota"]),
        (
            "DistStoreError: Socket Timeout\nsrun: Terminating StepId=7.0\nsrun: error: n1: task 0: Killed\n",
            ["ranks-missing"],
        ),
        ("n1 NCCL WARN Call to ibv_reg_mr failed\n" * 300, ["locked-memory"]),
        ("NCCL WARN Call to ibv_reg_mr failed\n{'loss': 1.4}\nRuntimeError: NCCL error: unhandled\n", ["nccl"]),
        (
            "ImportError: No module named x\n\nDuring handling of the above exception, another\nNameError: y\n",
            ["unknown"],
        ),
        ("OSError: Disk quota exceeded\nSuccessfully installed torch-2.6.0\n", []),
        ("  Not compiling with MPI.\na.cpp:1:2: error: something new\n", ["unknown", "mpi-dropped"]),
    ],
)
def test_the_root_cause_comes_first(log, expected):
    assert names(log) == expected


def traceback(exception, prefix=""):
    rows = ["Traceback (most recent call last):", '  File "train.py", line 8, in <module>', "    main()", exception]
    return "".join(f"{prefix}{row}\n" for row in rows)


@pytest.mark.parametrize("prefix", ["", "[rank1]: ", "      ", "[2026-01-01 10:00:00] "])
@pytest.mark.parametrize("exception", ["StopIteration", "_queue.Empty", "zipfile.BadZipFile: not a zip", "KeyError: 0"])
def test_the_last_line_of_a_traceback_is_an_error_whatever_its_name(exception, prefix):
    (finding,) = explain(traceback(exception, prefix) + "RuntimeError: Connection closed by peer [10.0.0.2]:1\n")
    assert finding.level == "fault"
    assert finding.evidence.endswith(exception)


def test_a_log_that_is_cut_off_in_a_traceback_has_failed():
    (finding,) = explain(traceback(""))
    assert finding.level == "fault"
    assert finding.summary == logs.CUT_OFF


def test_a_traceback_is_read_across_the_end_of_a_block(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 64)
    for before in range(12):
        (finding,) = explain("filler\n" * before + traceback("StopIteration"))
        assert finding.evidence == f"line {before + 4}: StopIteration"


NO_MEMORY = traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")
SRUN = "srun: error: n1: task 0: Exited with exit code 1\n"
NO_HOST = traceback("socket.gaierror: [Errno -2] Name or service not known")
LATER_OUTPUT = {
    "other ranks go on": (NO_MEMORY + "epoch 1 loss 2.5\n" * 300 + SRUN, "gpu-out-of-memory", "fault"),
    "wandb sums up": (NO_MEMORY + "wandb: epoch 3\nwandb:  loss 0.1\n" * 3, "gpu-out-of-memory", "fault"),
    "another rank ends": (NO_MEMORY + "{'train_runtime': 120.1}\n" + SRUN, "gpu-out-of-memory", "fault"),
    "it was survived": (NO_MEMORY + "acc 0.93\n" * 2000 + traceback("KeyError: 'y'") + SRUN, "unknown", "fault"),
    "pip follows a job": (NO_MEMORY + SRUN + "Successfully installed six-1\n", "gpu-out-of-memory", "warning"),
    "pip follows pip": (
        "ERROR: Could not find a version that satisfies the requirement torch\nSuccessfully installed six-1\n",
        "pip-finds-nothing",
        "warning",
    ),
    "the script goes on": ("job: line 9: nvidia-smi: command not found\nrank 0\nrank 1\n", "unknown", "warning"),
    "the script ends": ("job: line 9: trian: command not found\n", "unknown", "fault"),
    "a download wraps it": (
        f"{NO_HOST}\nDuring handling of the above exception, another exception occurred:\n\n"
        + traceback("urllib.error.URLError: <urlopen error [Errno -2] Name or service not known>"),
        "offline",
        "fault",
    ),
}


@pytest.mark.parametrize("case", LATER_OUTPUT)
def test_what_follows_an_error_decides_how_it_counts(case):
    log, *expected = LATER_OUTPUT[case]
    assert [[finding.name, finding.level] for finding in explain(log)] == [expected]


def test_a_traceback_counts_before_a_complaint_of_the_shell():
    (finding,) = explain("job: line 9: nvidia-smi: command not found\n" + traceback("KeyError: 'y'"))
    assert finding.evidence == "line 5: KeyError: 'y'"


@pytest.mark.parametrize(
    ("after", "is_success"), [("", True), ("\n[notice] A new pip\n", True), ("Initializing distributed: 1/8\n", False)]
)
def test_a_log_ends_in_a_success_only_if_nothing_has_started_since(after, is_success):
    assert logs.analyse_log(io.BytesIO(f"Successfully installed six-1\n{after}".encode())).ends_in_success == is_success


def test_an_unknown_failure_shows_the_first_real_error(user):
    log = f"{HARMLESS}  error: subprocess-exited-with-error\nFAILED: a.o\n"
    log += "a.cpp:1:2: error: first\nb.cpp:1:2: error: second\n"
    (finding,) = json.loads(user.hpctorch("explain", "-", "--json", input=log).stdout)
    assert finding["name"] == "unknown"
    assert finding["evidence"] == "line 15: a.cpp:1:2: error: first"
    assert user.hpctorch("explain", "-", input=HARMLESS).stdout == "no failure recognised\n"
    assert "ends in a success" in user.hpctorch("explain", FAILURES / "healthy/torch-build-ok.log").stdout
    user.hpctorch("explain", "missing.log", code=2)
    for packer in (gzip, lzma, bz2):
        (user.folder / "packed").write_bytes(packer.compress(log.encode()))
        assert "zcat" in user.hpctorch("explain", "packed", code=2).stderr


def test_a_line_is_found_wherever_blocks_end(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 256)
    chance = random.Random(3)
    for _ in range(10):
        before = chance.randrange(60)
        (finding,) = explain("filler\n" * before + "x" * chance.randrange(99) + " Disk quota exceeded")
        assert finding.evidence.startswith(f"line {before + 1}: ")


@pytest.mark.parametrize("words", ["ATen/a.h: No such file or directory", "'ATen/a.h' file not found"])
def test_a_missing_header_is_named_in_full(words):
    assert "The header ATen/a.h " in explain(f"a.cpp:2:10: fatal error: {words}\n")[0].summary
