"""Makes and removes a job's folder on one node, and unpacks the copy of the Python packages into it."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess

from . import archive, places

SPARE_BYTES = 256 << 20  # for the caches, and for whatever else the job writes there


class NodeFolder:
    def __init__(self) -> None:
        self.path = ""  # stays empty if no folder can be made
        self.problem = ""  # why the local folder cannot be used
        self.unpacked: str | None = None  # the archive that the copy is from

    def make(self) -> None:
        """Make the node's folder in the local folder. If that fails, note why, and take a fallback."""
        for job_folder in places.list_job_folders():
            try:
                if "$" in job_folder:
                    raise OSError(f"a variable in {os.path.dirname(job_folder)} is not set")
                os.makedirs(job_folder, 0o700, exist_ok=True)
                if not places.is_private(job_folder):
                    raise OSError(f"{job_folder} belongs to someone else")
                folder = os.path.join(job_folder, places.get_node_name())
                os.makedirs(os.path.join(folder, places.RANKS))
            except OSError as error:
                self.problem = self.problem or str(error)
                continue
            self.path = folder
            self._start_sweeper()
            return

    def _start_sweeper(self) -> None:
        """Leave an orphan behind that removes the folder if the agent is killed.

        Without cgroups, a cancelled job's srun gets SIGTERM too, and then kills its tasks at once.
        """
        script = 'exec 3<&0; (trap "" TERM USR1 USR2; read -r _; rm -rf "$0"; rmdir "${0%/*}") <&3 >/dev/null 2>&1 &'
        self.sweeper = subprocess.Popen(["sh", "-c", script, self.path], stdin=subprocess.PIPE, start_new_session=True)

    def remove(self) -> None:
        """Delete the node's folder, and the job's folder if that is then empty. Errors are ignored."""
        if self.path:
            shutil.rmtree(self.path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(self.path))

    def unpack(self, path: str) -> str:
        """Replace the node's copy with an archive's content, unless the copy is from that archive already.

        Return the reason for a failure, or an empty text. A failure leaves no copy.
        """
        if self.problem or path == self.unpacked:
            return self.problem
        copy = os.path.join(self.path, places.COPY)
        self.unpacked = None
        shutil.rmtree(copy, ignore_errors=True)
        try:
            local = os.path.dirname(os.path.dirname(self.path))
            if os.statvfs(self.path).f_flag & os.ST_NOEXEC:
                return f"{local} is mounted with noexec, so Python could not load its compiled modules from there"
            needed = archive.read_unpacked_size(path) + SPARE_BYTES
            if shutil.disk_usage(self.path).free < needed:
                return f"{local} has no room for {needed / 1e6:.0f} MB"
            os.mkdir(copy)
            tar = subprocess.run(archive.make_unpack_command(path), cwd=copy, capture_output=True, check=False)
            if tar.returncode:
                raise OSError(os.fsdecode(tar.stderr).partition("\n")[0] or f"tar exited with {tar.returncode}")
        except OSError as error:
            shutil.rmtree(copy, ignore_errors=True)
            return str(error)
        self.unpacked = path
        return ""

    def provide_copy(self, path: str, stamps: dict[str, str]) -> str:
        """Unpack the current archive, and let the ranks use the copy. Return why that is not possible, if so."""
        problem = self.unpack(path)
        if problem:
            return problem
        marker = os.path.join(self.path, places.COPIED)
        try:
            with open(f"{marker}.part", "w") as file:
                file.writelines(f"{stamp} {root}\n" for root, stamp in stamps.items())
            os.replace(f"{marker}.part", marker)
        except OSError as error:
            return str(error)
        return ""
