"""`hpctorch-job`: runs a job's launcher, and looks after the job from its start to its time limit."""

from __future__ import annotations

import argparse
import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from typing import Any, Sequence

from . import copying, places, slurm, stacks
from .agents import START_SECONDS, TOOLS, Agents
from .log import measure_log, say
from .node import ENDINGS, STACK_REQUEST, WARNINGS
from .options import parse_arguments

WRAPPER = "hpctorch-run"
# Before this release, the agents' step would keep memory from the user's step.
FIRST_SLURM_WITH_OVERLAP = (22, 5)
ANSWER_SECONDS = 5
# The ranks are watched for a sixth of the time limit, up to this long. On request, they are watched more briefly.
LONGEST_WATCH_SECONDS = 120
REQUESTED_WATCH_SECONDS = 10
LAST_SECONDS = 8
LISTED_CRASHES = 4
QUERY_ATTEMPTS = 3
CRASH_SIGNALS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


class Supervisor:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.id = os.environ.get("SLURM_JOB_ID", "")
        self.job = self._query_job()
        self.round = int(os.environ.pop(slurm.EARLIER_ROUNDS, 0)) + int(self.job.get("Restarts", 0)) + 1
        self.events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.agents = Agents(int(os.environ.get("SLURM_JOB_NUM_NODES", 1)), self.events)
        self.env = self._make_environment()
        self.kill_wait = 30.0
        self.launcher: subprocess.Popen[bytes] | None = None
        self.watcher: threading.Thread | None = None
        self.is_warned = False
        self.is_stopped = False
        self.are_agents_leaving = False

    def _query_job(self) -> dict[str, str]:
        if not self.id:
            return {}
        try:
            return slurm.query_job(self.id)
        except slurm.SlurmError as error:
            say(f"warning: Slurm does not describe this job: {error}")
            return {}

    def _query_job_patiently(self) -> dict[str, str]:
        for _ in range(QUERY_ATTEMPTS):
            job = self._query_job()
            if job:
                return job
            time.sleep(1)
        say("Slurm does not say whether it has cancelled this job, so the job does not continue")
        return {}

    def _make_environment(self) -> dict[str, str]:
        env = slurm.drop_inherited_variables(os.environ, self.job)
        env["SLURM_EXPORT_ENV"] = "ALL"
        env[places.JOB_VARIABLE] = f"{self.id}-{os.urandom(6).hex()}"
        env[places.LOCAL_VARIABLE] = places.DEFAULT_LOCAL
        if self.arguments.local not in (None, "false"):
            env[places.LOCAL_VARIABLE] = self.arguments.local
        others = [entry for entry in env.get("PYTHONPATH", "").split(":") if entry not in ("", TOOLS)]
        env["PYTHONPATH"] = ":".join([TOOLS, *others])
        env.pop(places.ROUNDS_VARIABLE, None)
        if self.arguments.rounds:
            env[places.ROUNDS_VARIABLE] = str(self.arguments.rounds)
        if self.arguments.ranks_per_task:
            env["PET_NPROC_PER_NODE"] = str(self.arguments.ranks_per_task)
        return env

    def run(self) -> int:
        """Run the job, and return its exit code."""
        rounds = self.arguments.rounds
        if rounds and self.round > rounds:
            # The program has requeued the job itself, as Lightning does.
            say(f"all {rounds} rounds are used, and the command has not succeeded")
            return 1
        if rounds:
            say(f"round {self.round} of {rounds} starts")
        for number in (*WARNINGS, STACK_REQUEST, *self._list_endings()):
            signal.signal(number, self._on_signal)
        try:
            if self.id:
                self._start_agents()
                self._copy_to_nodes()
            self._launch(self._ask_doctor())
            return self._supervise()
        finally:
            self.agents.stop(self.kill_wait + START_SECONDS)

    def _list_endings(self) -> Sequence[int]:
        """List the signals that ask the command to end. At a terminal, the launcher gets the others directly."""
        if self.job.get("BatchFlag", "0") != "0":
            return ENDINGS
        return [signal.SIGTERM]

    def _on_signal(self, number: int, frame: object) -> None:
        if number in ENDINGS and not self.launcher:
            sys.exit(128 + number)
        self.events.put(("signal", number))

    def _start_agents(self) -> None:
        try:
            settings = slurm.query_settings()
        except slurm.SlurmError:
            settings = {}
        self.kill_wait = float(settings.get("KillWait", self.kill_wait))
        release = tuple(map(int, re.findall(r"\d+", settings.get("SLURM_VERSION", "99"))))
        if release < FIRST_SLURM_WITH_OVERLAP:
            say("warning: the copy on the nodes, the stacks and the passing on of signals need Slurm 22.05 or later")
        else:
            self.agents.start(self.env, self.kill_wait)

    def _copy_to_nodes(self) -> None:
        """Wait for the agents, and give each node a copy of the Python packages if the job has several nodes."""
        packed = None
        if self.agents.count > 1 and self.arguments.local != "false" and self.agents.are_running:
            packed = copying.prepare_copy(self.agents)
        started = self.agents.collect("started", START_SECONDS)
        if self.agents.srun and len(started) < self.agents.count:
            say("warning: srun could not start hpctorch's step, so there is no copy on the nodes, and no stacks")
        elif packed:
            copying.hand_out_copy(self.agents, *packed)

    def _ask_doctor(self) -> str:
        """Return the shell lines of `hpctorch doctor --export`, which also end the job if torch has a fault."""
        if self.arguments.no_doctor:
            return ""
        # The hpctorch that made the build comes first, but its owner may not have opened it to this user.
        for hpctorch in (f"{TOOLS}/hpctorch", "hpctorch"):
            with contextlib.suppress(OSError):
                command = [hpctorch, "doctor", "--export"]
                doctor = subprocess.run(command, env=self.env, cwd="/", capture_output=True, check=False)
                if doctor.stdout:
                    os.write(2, doctor.stderr)
                    return os.fsdecode(doctor.stdout)
        say("warning: `hpctorch doctor --export` cannot be run, so the network has only the build's own variables")
        return ""

    def _launch(self, exports: str) -> None:
        # A venv may still have the wrapper of an earlier release.
        wrapper = os.path.join(os.path.dirname(TOOLS), "bin", WRAPPER)
        command = [wrapper if word == WRAPPER else word for word in self.arguments.command]
        launcher = subprocess.Popen(["/bin/sh", "-c", f'{exports}\nexec "$@"', "hpctorch-job", *command], env=self.env)
        self.launcher = launcher
        if signal.SIGINT not in self._list_endings():
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher decides what Ctrl-C does
        threading.Thread(target=lambda: self.events.put(("exit", launcher.wait())), daemon=True).start()

    def _supervise(self) -> int:
        """Answer signals and the time limit until the launcher exits."""
        has_watched = False
        has_reached_limit = False
        while True:
            try:
                kind, content = self.events.get(timeout=1)
            except queue.Empty:
                kind, content = "", None
            if kind == "exit":
                return self._finish(content)
            self._handle(kind, content)
            # All nodes speak at once, and one question to Slurm serves them all.
            if self.are_agents_leaving and self.events.empty():
                self._keep_agents_if_running()
            if self.is_stopped or has_reached_limit:
                continue
            watch_seconds = self._choose_watch_seconds()
            if not has_watched and self._is_near_limit(watch_seconds + ANSWER_SECONDS + LAST_SECONDS):
                has_watched = True
                self._print_stacks_later(watch_seconds, "shortly before the time limit")
            if self.arguments.rounds and not self._is_watching() and self._is_near_limit(LAST_SECONDS):
                has_reached_limit = True
                if self._report_crashes():
                    say("a rank has crashed, so the job does not continue")
                else:
                    self._continue("has reached its time limit")

    def _handle(self, kind: str, content: Any) -> None:
        assert self.launcher
        if kind == "warned":
            self._note_warning()
        elif kind == "leaving":
            self.are_agents_leaving = True
        elif kind == "stacks wanted" or (kind, content) == ("signal", STACK_REQUEST):
            self._print_stacks_later(REQUESTED_WATCH_SECONDS, "on request")
        elif kind == "signal" and content in ENDINGS:
            self._pass_ending_on(content)
        elif kind == "signal":
            self._note_warning()
            if self.agents.are_running:
                self.agents.send("warn", content, False)
            else:
                self.launcher.send_signal(content)

    def _pass_ending_on(self, number: int) -> None:
        """Pass on a signal that asks the command to end. The job does not continue after it."""
        assert self.launcher
        self.is_stopped = True
        if os.path.basename(self.arguments.command[0]) != "srun":
            self.launcher.send_signal(number)
        # srun would kill its tasks at once. Slurm signals them when it ends the job, but not for --signal=B:TERM.
        elif self._query_job().get("JobState") == "RUNNING":
            self.agents.send("warn", number, False)

    def _note_warning(self) -> None:
        """Note Slurm's warning, and ask for the time limit again, which may have been shortened."""
        if not self.is_warned:
            self.job = self._query_job() or self.job
        self.is_warned = True

    def _keep_agents_if_running(self) -> None:
        """Keep the copy on the nodes if the agents' signal was only a warning, after which the ranks still need it."""
        self.are_agents_leaving = False
        if self._query_job().get("JobState") == "RUNNING":
            self.agents.send("stay")

    def _choose_watch_seconds(self) -> float:
        if not self.job.get("EndTime", "").isdigit():
            return 0
        return min(LONGEST_WATCH_SECONDS, (int(self.job["EndTime"]) - int(self.job["StartTime"])) / 6)

    def _is_near_limit(self, seconds: float) -> bool:
        """Tell whether the job has at most so many seconds left. An admin may have extended it, so Slurm confirms."""
        if not self._has_at_most(seconds):
            return False
        self.job = self._query_job() or self.job
        return self._has_at_most(seconds)

    def _has_at_most(self, seconds: float) -> bool:
        end = self.job.get("EndTime", "")
        return end.isdigit() and int(end) - time.time() <= seconds

    def _is_watching(self) -> bool:
        return self.watcher is not None and self.watcher.is_alive()

    def _print_stacks_later(self, seconds: float, occasion: str) -> None:
        if self.agents.are_running and not self._is_watching():
            self.watcher = threading.Thread(target=self._print_stacks, args=(seconds, occasion), daemon=True)
            self.watcher.start()

    def _print_stacks(self, seconds: float, occasion: str) -> None:
        log_size = measure_log()
        self.agents.send("sample", seconds)
        answers = self.agents.collect("stacks", seconds + ANSWER_SECONDS)
        has_log_grown = measure_log() > log_size
        samples = []
        for answer in answers.values():
            for rank, node, has_moved, frames in answer:
                samples.append(stacks.Sample(rank, node, has_moved, tuple(stacks.Frame(*frame) for frame in frames)))
        if not samples or not self.launcher or self.launcher.returncode is not None:
            return
        groups = stacks.group_samples(samples)
        lines = [f"hpctorch: the Python stacks of {len(samples)} rank(s), {occasion}", *stacks.format_groups(groups)]
        if len(answers) < self.agents.count:
            lines.append(f"hpctorch: {self.agents.count - len(answers)} node(s) did not answer")
        sys.stderr.write("\n".join([*lines, ""]))
        say(stacks.judge(groups, seconds, has_log_grown=has_log_grown))

    def _finish(self, status: int) -> int:
        """Continue the job if its command has stopped early because of the warning. Return the job's exit code."""
        code = status if status >= 0 else 128 - status
        rounds = self.arguments.rounds
        if not rounds or self.is_stopped:
            return code
        if code == 0:
            say(f"the command has succeeded in round {self.round} of {rounds}")
        elif not self._report_crashes() and self.is_warned and code - 128 not in CRASH_SIGNALS:
            self._continue("has stopped after the warning")
        else:
            say(f"the command has failed with exit code {code}, so the job does not continue")
        return code

    def _report_crashes(self) -> bool:
        """Name the first ranks that a fatal signal has killed. Return whether any rank has crashed."""
        # Its answers would otherwise go to the thread that waits for the stacks.
        if self.watcher:
            self.watcher.join()
        self.agents.send("report")
        has_any_crashed = False
        crashes = []
        for has_crashed, descriptions in self.agents.collect("crashed", ANSWER_SECONDS).values():
            has_any_crashed |= has_crashed
            crashes += descriptions
        say(*crashes[:LISTED_CRASHES])
        return has_any_crashed

    def _continue(self, reason: str) -> None:
        """Requeue the job or else submit a successor, unless the job was cancelled or has no round left."""
        rounds = self.arguments.rounds
        # Slurm ends the steps of a cancelled job before it signals the batch script, and it would requeue that job.
        self.job = self._query_job_patiently()
        if self.job.get("JobState") != "RUNNING":
            return
        self.is_stopped = True
        if self.round >= rounds:
            say(f"all {rounds} rounds are used, and the command has not succeeded")
            return
        say(f"round {self.round} of {rounds} {reason}, so the job continues")
        with contextlib.suppress(slurm.SlurmError):
            slurm.run("scontrol", "requeue", self.id)
            return
        try:
            say(f"Slurm does not requeue, so job {slurm.submit_successor(self.job, self.round)} is to continue")
        except slurm.SlurmError as error:
            say(f"Slurm has refused to requeue the job, and to take a new job: {error}")
            return
        if self.launcher and self.launcher.returncode is None:
            # End as a requeued job would, or the command might still succeed and then be run again.
            with contextlib.suppress(slurm.SlurmError):
                slurm.run("scancel", self.id)


def main() -> None:
    sys.exit(Supervisor(parse_arguments(sys.argv[1:])).run())
