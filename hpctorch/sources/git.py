"""Runs git, without prompts and without touching a user's checkout."""

import os
import re
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpctorch.errors import BuildError, CommandFailed
from hpctorch.secrets import redact
from hpctorch.system import files
from hpctorch.system.downloads import CONNECT_SECONDS
from hpctorch.system.executor import Executor
from hpctorch.text import indent_last_lines


def _is_local(url: str) -> bool:
    return url.startswith(("/", "file:"))


def _make_trust_options(url: str) -> list[str]:
    """Return the options that let git fetch from a local repository, whoever owns it.

    git distrusts a repository that an admin owns, but the user has chosen to run this repository's code.
    """
    if not _is_local(url):
        return []
    path = os.path.realpath(url.removeprefix("file://"))
    server = ["git", "-c", f"safe.directory={path}", "-c", f"safe.directory={path}/.git", "upload-pack"]
    return [f"--upload-pack={shlex.join(server)}"]


def _split_entries(listing: str) -> list[str]:
    """Split what a git command prints with -z."""
    return [entry for entry in listing.split("\0") if entry]


def _update_submodules(remote: Executor, url: str, tree: Path) -> None:
    """Check out all submodules, and fetch their history only if a shallow fetch fails."""
    update = ["git"]
    if _is_local(url):
        # A repository on this file system may have its submodules there too.
        update += ["-c", "protocol.file.allow=always"]
    update += ["-c", "core.autocrlf=false", "submodule", "update", "--init", "--recursive", "--jobs=4"]
    try:
        remote.run([*update, "--depth=1"], tree)
    except CommandFailed:
        remote.run(["git", "submodule", "deinit", "--all", "--force"], tree)
        files.remove(tree / ".git/modules")
        remote.run(update, tree)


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

    def _make_remote_executor(self) -> Executor:
        """Return an executor in which the user's ssh command neither prompts nor waits long for a server."""
        env = self.executor.env
        configured = self.executor.capture("git", "config", "core.sshCommand").out.strip()
        ssh = env.get("GIT_SSH_COMMAND") or configured or env.get("GIT_SSH") or "ssh"
        return self.executor.with_env({"GIT_SSH_COMMAND": f"{ssh} -o BatchMode=yes -o ConnectTimeout=20"})

    def _query(self, folder: Path, *arguments: str) -> str:
        """Run a git command in a checkout, whoever owns the checkout, and return the output."""
        # Sources that an admin owns are about to be run anyway.
        trust = f"safe.directory={folder.resolve()}"
        return self.executor.output("git", "-c", trust, *arguments, cwd=folder, timeout=None)

    def resolve(self, url: str, ref: str) -> str:
        """Return the commit of a tag or branch. If `ref` is a commit, return it as it was typed."""
        names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
        remote = self._make_remote_executor()
        trust = _make_trust_options(url)
        answer = remote.capture("git", "ls-remote", *trust, "--", url, *names, timeout=CONNECT_SECONDS)
        if not answer.ok:
            raise BuildError(redact(f"cannot read {url}:\n{indent_last_lines(answer.text)}"))
        commits = {}
        for line in answer.out.splitlines():
            commit, name = line.split()
            commits[name] = commit
        best = next((commits[name] for name in names if name in commits), ref)
        if not re.fullmatch("[0-9a-f]{7,64}", best):
            raise BuildError(redact(f"{url} has no tag or branch '{ref}'"))
        return best

    def check_out(self, url: str, commit: str, tree: Path) -> None:
        """Check out a commit with its submodules, and without history wherever the server allows that."""
        remote = self._make_remote_executor()
        remote.run(["git", "init", "--quiet", tree])
        (tree / ".git").chmod(0o700)  # its config holds the URL, and any token in the URL
        remote.run(["git", "remote", "add", "--", "origin", url], tree)
        fetch = ["git", "fetch", *_make_trust_options(url)]
        try:
            remote.run([*fetch, "--depth=1", "origin", commit], tree)
        except CommandFailed:
            remote.run([*fetch, "--tags", "origin"], tree)
        remote.run(["git", "-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", commit], tree)
        _update_submodules(remote, url, tree)

    def head(self, folder: Path) -> str:
        """Return a checkout's commit, or an empty string unless the folder is the top of a checkout with a commit."""
        if not (folder / ".git").exists():
            return ""
        trust = f"safe.directory={folder.resolve()}"
        answer = self.executor.capture("git", "-c", trust, "rev-parse", "-q", "--verify", "HEAD", cwd=folder)
        return answer.out.strip()

    def changes(self, folder: Path) -> Iterator[tuple[str, str]]:
        """Yield each path that may differ from the commit, with a text that identifies its present state.

        Paths inside a submodule are relative to that submodule.
        """
        for name in self._list_possibly_changed(folder):
            path = folder / name
            if path.is_symlink():
                yield name, os.readlink(path)
            elif path.is_dir():
                yield name, self.head(path)
                if (path / ".git").exists():
                    yield from self.changes(path)
            elif path.exists():
                yield name, f"{files.compute_sha256(path)} {os.access(path, os.X_OK)}"
            else:
                yield name, "deleted"

    def _list_possibly_changed(self, folder: Path) -> list[str]:
        """List the paths that `git status` reports, and the paths that it does not look at.

        It does not look at files that are marked assume-unchanged or skip-worktree.
        """
        # The two commands run side by side, because a build with nothing to do waits for them.
        with ThreadPoolExecutor() as pool:
            tagged_files = pool.submit(self._query, folder, "ls-files", "-v", "-z", "--recurse-submodules")
            options = ["--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=none"]
            status = self._query(folder, "status", *options)
        reported = [entry[3:] for entry in _split_entries(status)]  # after two letters and a space
        unwatched = re.findall(r"\0[a-zS] ([^\0]+)", f"\0{tagged_files.result()}")
        return sorted({*reported, *unwatched})

    def list_working_files(self, folder: Path) -> Iterator[str]:
        """Yield the files that are tracked or are not ignored, in submodules too."""
        listing = self._query(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = [entry.rstrip("/") for entry in _split_entries(listing)]
        for name in dict.fromkeys(names):
            path = folder / name
            if os.path.lexists(path):
                yield name
            if path.is_dir() and not path.is_symlink():
                is_checkout = (path / ".git").exists()
                inner_names = self.list_working_files(path) if is_checkout else files.walk(path)
                for inner_name in inner_names:
                    yield f"{name}/{inner_name}"

    def label(self, tree: Path, commit: str) -> None:
        """Give a copy just enough of a repository for its build to record the commit."""
        self.executor.output("git", "init", "--quiet", tree)
        (tree / ".git/HEAD").write_text(f"{commit}\n")

    def diff(self, parent: Path, patch: Path) -> None:
        """Write the patch that turns the folder `parent`/a into `parent`/b, whatever the user's git settings are."""
        plain = self.executor.with_env({"GIT_CONFIG_NOSYSTEM": "1", "HOME": str(parent), "XDG_CONFIG_HOME": ""})
        options = ["--no-index", "--no-prefix", "--binary", "--no-renames", "--no-ext-diff", "--no-color"]
        answer = plain.capture("git", "diff", *options, "a", "b", cwd=parent, timeout=None)
        if answer.code > 1:
            raise BuildError(f"git diff failed:\n{indent_last_lines(answer.err)}")
        files.write_text(patch, answer.out)

    def apply(self, patch: Path, tree: Path) -> str:
        """Apply a patch. Return git's complaint, or an empty string if the patch applied."""
        # Outside a repository git is a plain patch tool, which also reaches into submodules.
        outside_repository = self.executor.with_env({"GIT_DIR": os.devnull})
        answer = outside_repository.capture("git", "apply", "--", patch, cwd=tree)
        if answer.ok:
            return ""
        return indent_last_lines(answer.text)
