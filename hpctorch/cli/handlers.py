"""One function for each command, which imports that command's module only when the command runs."""

from argparse import Namespace


def run_build(arguments: Namespace) -> int:
    from hpctorch.cli.build import handle_build

    return handle_build(arguments)


def run_sbatch(arguments: Namespace) -> None:
    from hpctorch.cli.sbatch import handle_sbatch

    handle_sbatch(arguments)


def run_status(arguments: Namespace) -> None:
    from hpctorch.cli.status import handle_status

    handle_status(arguments)


def run_logs(arguments: Namespace) -> None:
    from hpctorch.cli.workspace import handle_logs

    handle_logs(arguments)


def run_cancel(arguments: Namespace) -> None:
    from hpctorch.cli.workspace import handle_cancel

    handle_cancel(arguments)


def run_clean(arguments: Namespace) -> None:
    from hpctorch.cli.workspace import handle_clean

    handle_clean(arguments)


def run_use(arguments: Namespace) -> None:
    from hpctorch.cli.use import handle_use

    handle_use(arguments)


def run_venv(arguments: Namespace) -> None:
    from hpctorch.cli.use import handle_venv

    handle_venv(arguments)


def run_record(arguments: Namespace) -> None:
    from hpctorch.cli.record import handle_record

    handle_record(arguments)


def run_repeat(arguments: Namespace) -> None:
    from hpctorch.cli.record import handle_repeat

    handle_repeat(arguments)


def run_verify(arguments: Namespace) -> int:
    from hpctorch.cli.use import handle_verify

    return handle_verify(arguments)


def run_check(arguments: Namespace) -> int:
    from hpctorch.cli.check import handle_check

    return handle_check(arguments)


def run_explain(arguments: Namespace) -> None:
    from hpctorch.cli.explain import handle_explain

    handle_explain(arguments)


def run_doctor(arguments: Namespace) -> int:
    from hpctorch.cli.doctor import handle_doctor

    return handle_doctor(arguments)


def run_pack(arguments: Namespace) -> None:
    from hpctorch.cli.pack import handle_pack

    handle_pack(arguments)


def run_site_list(arguments: Namespace) -> None:
    from hpctorch.cli.site import handle_list

    handle_list(arguments)


def run_site_show(arguments: Namespace) -> None:
    from hpctorch.cli.site import handle_show

    handle_show(arguments)


def run_site_validate(arguments: Namespace) -> int:
    from hpctorch.cli.site import handle_validate

    return handle_validate(arguments)


def run_site_new(arguments: Namespace) -> None:
    from hpctorch.cli.site import handle_new

    handle_new(arguments)


def run_completion(arguments: Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["hpctorch"], shell=arguments.shell))
