"""Gives each node of a job a copy of the Python packages."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import sysconfig

from . import archive, stacks, startup
from .agents import START_SECONDS, TOOLS, Agents
from .log import say


def list_library_folders() -> list[str]:
    """List the folders, such as PREFIX/lib/python3.12, of this Python and of its venv."""
    return list(dict.fromkeys([sysconfig.get_path("stdlib"), os.path.dirname(sysconfig.get_path("purelib"))]))


def list_archive_stores() -> list[str]:
    """List the folders for the archive. In the venv or the build, it is deleted with what it is a copy of."""
    home = sys.prefix if sys.prefix != sys.base_prefix else os.path.dirname(TOOLS)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    stores = [f"{cache}/hpctorch/archives/{hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:16]}"]
    if os.stat(home).st_uid == os.geteuid():
        stores.insert(0, f"{home}/.hpctorch-archive")
    return stores


def prepare_copy(agents: Agents) -> tuple[str, dict[str, str]] | None:
    """Pack the packages, unless their archive is current. Return it with each folder's stamp, or None on a failure."""
    earlier = archive.find_earlier_archive(list_archive_stores())
    if earlier:
        # It is usually still current, so the nodes unpack it while that is checked. No rank can use it yet.
        agents.send("unpack", earlier)
    roots = [*list_library_folders(), TOOLS]
    for root in roots:
        with contextlib.suppress(OSError):  # made later, this folder would look like a new package
            os.mkdir(f"{root}/site-packages/__pycache__")
    stamps = {root: startup.read_stamp(root) for root in roots}
    try:
        return archive.provide_archive(roots, list_archive_stores()), stamps
    except OSError as error:
        say(f"warning: the job runs from the shared file system, because packing has failed: {error}")
        return None


def hand_out_copy(agents: Agents, path: str, stamps: dict[str, str]) -> None:
    """Have every node unpack the archive for its ranks, and warn of the nodes that cannot."""
    agents.send("provide", path, stamps)
    nodes_by_problem: dict[str, list[str]] = {}
    for node, problem in agents.collect("unpacked", START_SECONDS).items():
        if problem:
            nodes_by_problem.setdefault(problem, []).append(node)
    for problem, nodes in nodes_by_problem.items():
        say(f"warning: on {stacks.format_nodes(nodes)}, the job runs from the shared file system: {problem}")
