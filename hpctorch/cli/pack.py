"""The handler of `pack`."""

import argparse
import os
from dataclasses import asdict

from hpctorch.cli.display import open_display
from hpctorch.cli.output import print_json
from hpctorch.commands.pack import PackOptions, pack
from hpctorch.workspace.history import choose_workspace


def handle_pack(arguments: argparse.Namespace) -> None:
    workspace = choose_workspace(arguments.site, arguments.workspace, may_guess=True)
    patchelf = os.path.abspath(arguments.patchelf) if arguments.patchelf else ""
    options = PackOptions(arguments.bundle, arguments.exclude, patchelf, arguments.force, arguments.inside)
    with open_display() as display:
        packed = pack(workspace, arguments.build, arguments.out.absolute(), options, display)
    if arguments.json:
        print_json(asdict(packed))
        return
    for wheel in packed.wheels:
        print(wheel)
    print("The target must provide:")
    for kind, names in packed.target_provides.items():
        print(f"  {kind}: {', '.join(names)}")
