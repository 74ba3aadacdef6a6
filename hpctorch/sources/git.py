"""git, without prompts and without touching a user's checkout."""

import os
import re
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpctorch.errors import BuildError, CommandFailed
from hpctorch.secrets import redact
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.text import last_lines

# Short enough that a job on a node without a network stops within a minute.
CONNECT_SECONDS = 40
LOCAL = ("/", "file:")


def _trusting(url: str) -> list[str]:
    """git distrusts a repository that an admin owns, but the user has chosen to run this one's code."""
    path = os.path.realpath(url.removeprefix("file://"))
    serve = ["git", "-c", f"safe.directory={path}", "-c", f"safe.directory={path}/.git", "upload-pack"]
    return [f"--upload-pack={shlex.join(serve)}"] if url.startswith(LOCAL) else []


class Git:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor.with_env(
            {
                "GIT_TERMINAL_PROMPT": "0",
                "GIT_ASKPASS": "",
                "SSH_ASKPASS": "",
                "SSH_ASKPASS_REQUIRE": "never",
                "GIT_OPTIONAL_LOCKS": "0",
                "LC_ALL": "C",
            }
        )

    def _remote(self) -> Executor:
        env = self.executor.env
        configured = self.executor.capture("git", "config", "core.sshCommand").out.strip()
        ssh = env.get("GIT_SSH_COMMAND") or configured or env.get("GIT_SSH") or "ssh"
        return self.executor.with_env({"GIT_SSH_COMMAND": f"{ssh} -o BatchMode=yes -o ConnectTimeout=20"})

    def _read(self, folder: Path, *arguments: str) -> str:
        # Sources that an admin owns are about to be run anyway.
        return self.executor.output(
            "git", "-c", f"safe.directory={folder.resolve()}", *arguments, cwd=folder, timeout=None
        )

    def resolve(self, url: str, ref: str) -> str:
        """The commit of a tag or branch. A commit stays as it was typed."""
        names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
        answer = self._remote().capture("git", "ls-remote", *_trusting(url), "--", url, *names, timeout=CONNECT_SECONDS)
        if not answer.ok:
            raise BuildError(redact(f"cannot read {url}:\n{last_lines(answer.text)}"))
        found = {name: commit for commit, name in map(str.split, answer.out.splitlines())}
        commit = next((found[name] for name in names if name in found), ref)
        if not re.fullmatch("[0-9a-f]{7,64}", commit):
            raise BuildError(redact(f"{url} has no tag or branch '{ref}'"))
        return commit

    def check_out(self, url: str, commit: str, tree: Path) -> None:
        """With submodules, and without history wherever the server allows that."""
        remote = self._remote()
        remote.run(["git", "init", "--quiet", tree])
        (tree / ".git").chmod(0o700)  # its config holds the URL, and any token in it
        remote.run(["git", "remote", "add", "--", "origin", url], tree)
        try:
            remote.run(["git", "fetch", *_trusting(url), "--depth=1", "origin", commit], tree)
        except CommandFailed:
            remote.run(["git", "fetch", *_trusting(url), "--tags", "origin"], tree)
        remote.run(["git", "-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", commit], tree)
        # A repository on this file system may have its submodules there too.
        local = ["-c", "protocol.file.allow=always"] if url.startswith(LOCAL) else []
        update = [
            "git",
            *local,
            "-c",
            "core.autocrlf=false",
            "submodule",
            "update",
            "--init",
            "--recursive",
            "--jobs=4",
        ]
        try:
            remote.run([*update, "--depth=1"], tree)
        except CommandFailed:
            remote.run(["git", "submodule", "deinit", "--all", "--force"], tree)
            files.remove(tree / ".git/modules")
            remote.run(update, tree)

    def head(self, folder: Path) -> str:
        """Empty unless the folder is the top of a checkout with a commit."""
        if not (folder / ".git").exists():
            return ""
        trusted = f"safe.directory={folder.resolve()}"
        return self.executor.capture(
            "git", "-c", trusted, "rev-parse", "-q", "--verify", "HEAD", cwd=folder
        ).out.strip()

    def changes(self, folder: Path) -> Iterator[tuple[str, str]]:
        """What differs from the commit, in submodules too, with a digest of its present content."""
        with ThreadPoolExecutor() as pool:  # a build with nothing to do waits for these
            # `git status` does not look at files that are marked assume-unchanged or skip-worktree.
            tags = pool.submit(self._read, folder, "ls-files", "-v", "-z", "--recurse-submodules")
            listing = self._read(
                folder, "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=none"
            )
        unwatched = re.findall(r"\0[a-zS] ([^\0]+)", f"\0{tags.result()}")
        for name in sorted({*(entry[3:] for entry in listing.split("\0") if entry), *unwatched}):
            path = folder / name
            if path.is_symlink():
                yield name, os.readlink(path)
            elif path.is_dir():
                yield name, self.head(path)
                yield from self.changes(path) if (path / ".git").exists() else ()
            else:
                yield name, f"{files.digest(path)} {os.access(path, os.X_OK)}" if path.exists() else "deleted"

    def working_files(self, folder: Path) -> Iterator[str]:
        """Tracked files and those that are not ignored, in submodules too."""
        listing = self._read(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in dict.fromkeys(entry.rstrip("/") for entry in listing.split("\0") if entry):
            path = folder / name
            if os.path.lexists(path):
                yield name
            if path.is_dir() and not path.is_symlink():
                inner = self.working_files(path) if (path / ".git").exists() else files.walk(path)
                yield from (f"{name}/{entry}" for entry in inner)

    def label(self, tree: Path, commit: str) -> None:
        """Give a copy just enough of a repository for its build to record the commit."""
        self.executor.output("git", "init", "--quiet", tree)
        (tree / ".git/HEAD").write_text(f"{commit}\n")

    def diff(self, parent: Path, patch: Path) -> None:
        """From the folder `a` to the folder `b`, whatever the user's own settings are."""
        plain = self.executor.with_env({"GIT_CONFIG_NOSYSTEM": "1", "HOME": str(parent), "XDG_CONFIG_HOME": ""})
        options = ["--no-index", "--no-prefix", "--binary", "--no-renames", "--no-ext-diff", "--no-color"]
        answer = plain.capture("git", "diff", *options, "a", "b", cwd=parent, timeout=None)
        if answer.code > 1:
            raise BuildError(f"git diff failed:\n{last_lines(answer.err)}")
        files.write_text(patch, answer.out)

    def files_in(self, patch: Path) -> list[str]:
        listing = self.executor.with_env({"GIT_DIR": os.devnull}).capture(
            "git", "apply", "--numstat", "-z", "--", patch
        )
        return [entry.rpartition("\t")[2] for entry in listing.out.split("\0") if entry]

    def apply(self, patch: Path, tree: Path) -> str:
        """What git objects to, or nothing."""
        # As a plain patch tool, which also reaches into submodules.
        answer = self.executor.with_env({"GIT_DIR": os.devnull}).capture("git", "apply", "--", patch, cwd=tree)
        return "" if answer.ok else last_lines(answer.text)
