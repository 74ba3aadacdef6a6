"""Tokens stay out of what others can read, and of what is printed."""

import stat

import pytest
from support import miniature

SECRET = "hunter2-hunter2"


def readable_files_with(text, folder):
    """Those that anyone but their owner could read."""
    files = (path for path in folder.rglob("*") if path.is_file() and "/env/" not in str(path))
    return [
        path
        for path in files
        if path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH) and text.encode() in path.read_bytes()
    ]


def test_no_file_that_others_can_read_holds_a_value_and_no_path_is_mistaken_for_one(user, slurm):
    user.env.update(slurm, KEY_NAME=user.folder.name)
    user.site = user.profile(
        inputs={"word": {"default": SECRET}},
        setup=["export FROM_SETUP=$word", f"export PLAIN={SECRET}"],
        run_env={"HOOK": SECRET},
        conda={"python": "3.11"},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
        slurm={"partition": "a100", "mem": "3G"},
    )
    user.build(umask=0o022)
    user.build(f'setup+=test -z "$SLURM_JOB_ID" || ls /{SECRET}', "run_env.AGAIN=1", umask=0o022, code=1)
    assert readable_files_with(SECRET, user.workspace) == []
    assert user.python("import os; print(os.environ['FROM_SETUP'])") == SECRET

    assert "***" not in (user.current / "manifest.json").read_text()
    user.hpctorch("venv", "mine")


@pytest.mark.parametrize("command", [["build", "--dry-run"], ["site", "show"], ["site", "show", "--json"]])
def test_a_profile_is_shown_without_its_secrets(user, command):
    site = user.profile(
        inputs={"api_key": {"default": f"{SECRET}-1"}},
        setup=[f"export HUB_TOKEN={SECRET}-2"],
        run_env={
            "WANDB_API_KEY": f"{SECRET}-3",
            "LOGIN": "--with ${api_key}",
            "SHOWN": "plain text",
            "NOTIFY": f"https://hooks.chat.invalid/services/T0/{SECRET}",
        },
        torch={"env": {"INDEX_PASSWORD": f"{SECRET}-4"}},
        slurm={"comment": "$CI_TOKEN"},
    )
    more = ["--set", f"run_env.MY_TOKEN={SECRET}-5"]
    shown = user.hpctorch(*command, "--site", site, *more, env={"CI_TOKEN": f"{SECRET}-6"}).stdout
    assert "plain text" in shown
    assert SECRET not in shown


@pytest.mark.parametrize("setting", ["torch.source=https://me:{}@x.invalid/torch", "run_env.HUB_TOKEN={}"])
def test_a_portable_script_holds_no_secret(user, setting):
    words = ["sbatch", "--portable", "--site", "local", "--set"]
    assert SECRET not in user.hpctorch(*words, setting.format(SECRET), code=2).text
    assert "$TOKEN" in user.hpctorch(*words, setting.format("$TOKEN")).stdout
