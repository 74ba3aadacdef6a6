"""The fetch step, with real git and tar."""

import functools
import http.server
import os
import threading

import pytest
from support import commit, git, miniature, run, write

from hpctorch.cli.display import LineDisplay
from hpctorch.commands.build import build
from hpctorch.site.load import load_site_profile
from hpctorch.sources import folders
from hpctorch.workspace.request import Request

PATCH = "--- a/csrc/stub.c\n+++ b/csrc/stub.c\n@@ -1 +1 @@\n-int torch_stub;\n+int patched;\n"


@pytest.fixture
def origin(user):
    miniature(user.folder / "sources")
    return user.folder / "sources/torch"


@pytest.fixture
def fetch(user):
    def fetch(*arguments, code=0, env=None, **torch):
        site = user.profile(
            torch={key: value if key == "patches" else str(value) for key, value in torch.items()}, torchvision=False
        )
        fetch.text = user.hpctorch("build", "--site", site, "--until", "fetch", *arguments, code=code, env=env).text
        return user.workspace / "src/torch"

    return fetch


def test_a_branch_stays_pinned_until_update(fetch, origin):
    source = {"source": f"file://{origin}", "ref": "main"}
    tree = fetch(**source)
    write(origin / "new", "")
    commit(origin)
    assert not (fetch(**source) / "new").exists()
    fetch("--update", **source)
    assert (tree / "new").exists()
    write(tree / "build/object", "")
    fetch("--update", **source)
    assert (tree / "build/object").exists()


def test_a_tag_or_commit_comes_with_its_submodules(fetch, origin, user):
    git(origin, "submodule", "add", "../vision", "third_party/part")
    wanted = commit(origin, "v2.6.1")
    commit(user.folder / "sources/vision")
    commit(origin)
    for choice in ({"version": "2.6.1"}, {"ref": wanted[:9]}):
        tree = fetch(source=f"file://{origin}", **choice)
        assert git(tree, "rev-parse", "HEAD") == wanted
        assert (tree / "third_party/part/setup.py").exists()
    fetch(source=f"file://{origin}", ref="nowhere", code=1)
    assert "no tag or branch 'nowhere'" in fetch.text


def test_a_folder_counts_its_diff_and_is_never_changed(fetch, origin, user):
    git(origin, "submodule", "add", "../vision", "part")
    head = commit(origin)
    write(origin / "build/old.o", "")
    patches = [str(write(user.folder / "fix.patch", PATCH))]
    for content in ("one", "two"):
        write(origin / "part/setup.py", content)
        write(origin / "un tracked", content)
        tree = fetch(source=origin, patches=patches)
        assert (tree / "part/setup.py").read_text() == (tree / "un tracked").read_text() == content
    assert (tree / "csrc/stub.c").read_text() == "int patched;\n"
    assert (origin / "csrc/stub.c").read_text() == "int torch_stub;\n"
    assert not (tree / "build").exists()
    assert git(tree, "rev-parse", "HEAD") == head


def test_a_tarball_from_a_server_with_a_patch_saved_on_windows(fetch, origin, user):
    run("tar", "-czf", user.folder / "torch.tar.gz", "--exclude=.git", "-C", origin.parent, "torch")
    git(user.folder, "init", "--quiet")  # git apply would otherwise take paths from an enclosing repository
    patch = user.folder / "fix.patch"
    patch.write_bytes(PATCH.replace("\n", "\r\n").encode())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=user.folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/torch.tar.gz"
        tree = fetch("--set", f"paths.cache={user.folder}/cache", source=url, patches=[str(patch)])
        server.shutdown()
    assert (tree / "csrc/stub.c").read_text() == "int patched;\n"

    fetch(source=user.folder / "torch.tar.gz", patches=[str(patch), str(patch)], code=1)
    assert "fix.patch does not apply" in fetch.text
    assert (fetch(source=user.folder / "torch.tar.gz") / "csrc/stub.c").read_text() == "int torch_stub;\n"


def test_a_tarball_named_by_a_file_url_is_followed_like_any_file(fetch, origin, user):
    for content in ("one", "and two"):
        write(origin / "note", content)
        run("tar", "-czf", user.folder / "torch.tar.gz", "--exclude=.git", "-C", origin.parent, "torch")
        assert (fetch(source=f"file://{user.folder}/torch.tar.gz") / "note").read_text() == content


def test_ssh_is_told_never_to_prompt_and_a_token_is_never_shown(fetch, user):
    stand_in = write(user.folder / "ssh", '#!/bin/sh\necho "$@" >&2\nexit 255\n', 0o755)
    fetch(source="git@localhost:fork.git", code=1, env={"GIT_SSH_COMMAND": str(stand_in)})
    assert "BatchMode=yes" in fetch.text
    fetch(source="ssh://me:hunter2@localhost/fork.git", code=1, env={"GIT_SSH_COMMAND": "false"})
    stored = [path.read_text() for path in user.workspace.rglob("*") if path.is_file()]
    assert "cannot read ssh://***@localhost" in fetch.text
    assert not any("hunter2" in text for text in [fetch.text, *stored])


def test_a_folder_that_is_not_a_workspace_is_left_alone(fetch, origin, user):
    write(user.workspace / "src/torch/thesis.tex", "")
    fetch(source=origin, code=2)
    assert (user.workspace / "src/torch/thesis.tex").exists()


def test_sources_in_the_workspace_are_refused_and_kept(fetch, origin):
    edited = write(fetch(source=origin) / "edited.py", "")
    fetch(source=edited.parent, code=2)
    assert edited.exists()


def test_a_repository_that_someone_else_owns(fetch, origin):
    if os.geteuid() == 0:  # only root can give files away
        run("chown", "-R", "nobody", origin)
    assert (fetch(source=origin, ref="v2.6.0") / "setup.py").exists()
    assert (fetch(source=origin) / ".git/HEAD").read_text()[:4] != "ref:"  # it was read as a checkout


def test_cancel_and_clean_never_guess(fetch, origin, user):
    fetch(source=origin)
    fetch("--workspace", "second", source=origin)
    assert str(user.folder / "second") in user.hpctorch("status").stdout
    for command in ("cancel", "clean"):
        assert "several workspaces" in user.hpctorch(command, code=2).stderr


def test_a_file_marked_assume_unchanged_still_counts(fetch, origin):
    git(origin, "update-index", "--assume-unchanged", "csrc/stub.c")
    fetch(source=origin)
    write(origin / "csrc/stub.c", "int hidden_from_git;\n")
    assert (fetch(source=origin) / "csrc/stub.c").read_text() == "int hidden_from_git;\n"


def test_a_folder_that_is_edited_while_it_is_copied_is_copied_again(origin, user, monkeypatch):
    stub, copy_folder, copies = origin / "csrc/stub.c", folders.copy_folder, []

    def copy_during_an_edit_that_is_undone(*arguments):
        if copies:
            return copy_folder(*arguments)
        write(stub, "int half_typed")
        copies.append(copy_folder(*arguments))
        return write(stub, "int torch_stub;\n")

    monkeypatch.setattr(folders, "copy_folder", copy_during_an_edit_that_is_undone)
    profile = load_site_profile(str(user.profile(torch={"source": str(origin)}, torchvision=False)))
    build(Request(profile, until="fetch"), LineDisplay())
    assert (user.workspace / "src/torch/csrc/stub.c").read_text() == "int torch_stub;\n"


def test_new_sources_do_not_replace_an_edit_without_saving_it(fetch, origin, user):
    tree = fetch(source=origin)
    write(tree / "csrc/stub.c", "int edited;\n")
    write(tree / "csrc/added.h", "int added;\n")
    write(origin / "new", "")
    fetch(source=origin, code=1)
    (patch,) = user.workspace.glob("edits/*.patch")
    assert f"--set torch.patches+={patch}" in fetch.text
    fetch(source=origin, patches=[str(patch)])
    assert [(tree / name).read_text() for name in ("csrc/stub.c", "csrc/added.h", "new")] == [
        "int edited;\n",
        "int added;\n",
        "",
    ]


def test_clean_takes_no_other_folder_for_a_workspace(user):
    kept = write(user.folder / "project/tmp/results.csv", "")
    (user.folder / "project/state/lock").mkdir(parents=True)
    assert "is not a workspace" in user.hpctorch("clean", "--workspace", "project", code=2).stderr
    assert kept.exists()


@pytest.mark.parametrize("option", ["--build", "--workspace", "--site"])
def test_an_empty_option_is_not_the_default(fetch, origin, user, option):
    product = write(fetch(source=origin) / "build/object", "")
    assert "it is empty" in user.hpctorch("clean", option, "", code=2).stderr
    assert product.exists()
