"""Groups the Python stacks of a job's ranks, and tells a hang from a job that only needs more time."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

from . import places

LIBRARY_FILE = re.compile(r"/lib(64)?/python3[\d.]*t?/|/hpctorch_job/|^<frozen ")
COLLECTIVE_FILE = re.compile(r"/torch/distributed/(distributed_c10d|rendezvous)\.py$|/hpctorch_mpi/")
# DDP and FSDP wait for their collectives in C++, so a stack that ends here may be waiting too.
HIDDEN_COLLECTIVE_FILE = re.compile(r"/torch/(autograd/(graph|__init__)|nn/parallel/distributed)\.py$")
# With these limits, the stacks of any job take about one screen.
FULL_GROUPS = 4
BRIEF_GROUPS = 10
INNER_FRAMES = 5
LISTED_NODES = 4
LISTED_RANGES = 8


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Sample(NamedTuple):
    """Where a rank was last seen."""

    rank: int
    node: str
    has_moved: bool
    frames: tuple[Frame, ...]  # the innermost is last


class Group:
    """Ranks with equal stacks."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.frames = samples[0].frames
        self.has_moved = samples[0].has_moved
        self.is_in_collective = any(COLLECTIVE_FILE.search(frame.file) for frame in self.frames)
        self.may_wait = self.is_in_collective or any(
            HIDDEN_COLLECTIVE_FILE.search(frame.file) for frame in self.frames[-1:]
        )
        self.place = find_users_frame(self.frames)

    def __len__(self) -> int:
        return len(self.samples)

    def __str__(self) -> str:
        """Name the ranks and their nodes, as in "ranks 0-3 on n1"."""
        noun = "rank" if len(self) == 1 else "ranks"
        ranks = format_ranges([sample.rank for sample in self.samples])
        return f"{noun} {ranks} on {format_nodes([sample.node for sample in self.samples])}"


def parse_dump(text: str, copy_folder: str) -> tuple[Frame, ...]:
    """Parse a dump of faulthandler into frames, innermost last, with the paths that the files have outside the copy.

    One frame stands for all those inside the MPI backend, because the backend waits in a loop.
    """
    frames = []
    for file, line, function in reversed(re.findall(r'^  File "(.*)", line (\d+) in (.*)$', text, re.MULTILINE)):
        shared_file = file.replace(copy_folder, "", 1)
        if "/hpctorch_mpi/" in file:
            frames.append(Frame(os.path.dirname(shared_file) + "/", 0, "the MPI backend"))
            break
        frames.append(Frame(shared_file, int(line), function))
    return tuple(frames)


def find_users_frame(frames: Sequence[Frame]) -> Frame:
    """Find the innermost frame outside the installed packages, or else the innermost of all."""
    for frame in reversed(frames):
        if not LIBRARY_FILE.search(frame.file):
            return frame
    if not frames:
        return Frame("<no answer>", 0, "native code")
    return frames[-1]._replace(file=frames[-1].file.replace(os.environ.get(places.COPY_VARIABLE, ""), "", 1))


def format_ranges(numbers: Sequence[int]) -> str:
    """Format numbers as in 0-3,7. A long list is cut short with "..."."""
    ranges: list[list[int]] = []
    for number in sorted(set(numbers)):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    return _join_with_ellipsis(texts, LISTED_RANGES)


def format_nodes(nodes: Sequence[str]) -> str:
    """List the first few distinct nodes in order, and end with "..." if there are more."""
    return _join_with_ellipsis(sorted(set(nodes)), LISTED_NODES)


def _join_with_ellipsis(names: Sequence[str], count: int) -> str:
    if len(names) <= count:
        return ",".join(names)
    return ",".join([*names[:count], "..."])


def group_samples(samples: Sequence[Sample]) -> list[Group]:
    """Group equal stacks. The oddest group comes first: not waiting for other ranks, not moving, and small."""
    by_stack: dict[object, list[Sample]] = {}
    for sample in sorted(samples):
        by_stack.setdefault((sample.has_moved, sample.frames), []).append(sample)
    groups = [Group(members) for members in by_stack.values()]
    return sorted(groups, key=lambda group: (group.may_wait, group.has_moved, len(group)))


def format_groups(groups: Sequence[Group]) -> list[str]:
    """Format the oddest groups and the largest group in full, and a few more in one line each."""
    largest = max(groups, key=len)
    ordered = [largest, *(group for group in groups if group is not largest)]
    lines = []
    for index, group in enumerate(ordered[: FULL_GROUPS + BRIEF_GROUPS]):
        heading = f"hpctorch: {group}, {'moving' if group.has_moved else 'not moving'}:"
        if index >= FULL_GROUPS:
            lines.append(f"{heading} {group.place}")
            continue
        lines.append(heading)
        shown = list(group.frames[-INNER_FRAMES:])
        if group.place not in shown:
            lines += [f"    {group.place}", "    ..."]
        lines += [f"    {frame}" for frame in shown]
    others = ordered[FULL_GROUPS + BRIEF_GROUPS :]
    if others:
        lines.append(f"hpctorch: {sum(map(len, others))} more ranks are at {len(others)} other places")
    return lines


def judge(groups: Sequence[Group], seconds: float, *, has_log_grown: bool) -> str:
    """Say whether the job hangs. `hpctorch explain` reads this line."""
    total = sum(map(len, groups))
    moved = sum(len(group) for group in groups if group.has_moved)
    is_waiting = any(group.is_in_collective and not group.has_moved for group in groups)
    odd = groups[0]
    apart = f"{odd} {'stands' if len(odd) == 1 else 'stand'} apart at {odd.place}"
    if 2 * moved > total or (has_log_grown and not (is_waiting and len(groups) > 1)):
        log = "the log grew" if has_log_grown else "nothing was printed"
        return f"the job is still working: {moved} of {total} ranks moved in {seconds:.0f} s, and {log}"
    if has_log_grown:
        return f"the job may hang: {apart}, but the log still grows"
    if odd.has_moved:
        return f"the job may hang: {apart}, but the stack there still changes"
    if len(groups) > 1:
        return f"the job hangs: nothing was printed for {seconds:.0f} s, and {apart}"
    if is_waiting:
        waiting = f"every rank waits in a collective at {odd.place}"
        return f"the job hangs: nothing was printed for {seconds:.0f} s, and {waiting}"
    return f"the job may hang: every rank has stood at {odd.place} for {seconds:.0f} s, which can also be one long step"
