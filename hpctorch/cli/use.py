"""The handlers of `use`, `venv` and `verify`, which work on a finished build."""

import argparse

from hpctorch.cli.output import print_findings
from hpctorch.commands.use import use_build
from hpctorch.commands.venv import VenvContents, create_venv, extend_venv
from hpctorch.commands.verify import verify_build
from hpctorch.finding import select_faults
from hpctorch.scripts.shells import UNFINISHED
from hpctorch.workspace import venvs
from hpctorch.workspace.history import choose_build, choose_workspace
from hpctorch.workspace.standing import NO_GPU_YET


def handle_use(arguments: argparse.Namespace) -> None:
    workspace = choose_workspace(arguments.site, arguments.workspace, may_guess=False)
    print(use_build(workspace, arguments.id))


def handle_venv(arguments: argparse.Namespace) -> None:
    """Create a venv, or add packages or a kernel to a venv that is already on the chosen build."""
    folder = arguments.folder
    contents = VenvContents(arguments.requirement, arguments.earlier, arguments.kernel)
    existing_build = None
    if contents and not contents.earlier and not (folder / UNFINISHED).exists():
        existing_build = venvs.find_build(folder)

    is_build_named = arguments.site or arguments.workspace or arguments.build
    if existing_build and not is_build_named:
        build = existing_build
    else:
        build = choose_build(arguments.site, arguments.workspace, arguments.build)

    if build == existing_build:
        print(extend_venv(build, folder, contents))
    else:
        print(create_venv(build, folder, contents))


def handle_verify(arguments: argparse.Namespace) -> int:
    build = choose_build(arguments.site, arguments.workspace, arguments.build)
    verdict = verify_build(build)
    has_failed = bool(select_faults(verdict.findings))
    if has_failed:
        closing = f"build {build.name} failed a check"
        if verdict.log:
            closing += f"\nlog: {verdict.log}"
    else:
        closing = f"build {build.name} is verified"
        if verdict.awaits_gpu:
            closing += f", but it {NO_GPU_YET}"
    print_findings(verdict.findings, f"\n{closing}", as_json=arguments.json)
    return 1 if has_failed else 0
