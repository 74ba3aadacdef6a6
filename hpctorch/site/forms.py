"""The forms that a profile's values must have. Each is a part of the JSON Schema, which `settings.py` puts on a key."""

from typing import Annotated, Any

from msgspec import Meta

# hpctorch reads every scalar as text, but an editor takes 3.11 for a number and `true` for a boolean.
TEXT_TYPES = ["string", "number", "boolean"]


def like(pattern: str, example: str) -> Meta:
    """Require text that matches a pattern. A message about other text shows the example."""
    return _add_to_schema({"pattern": pattern, "examples": [example]})


def named_like(pattern: str, *examples: str) -> Meta:
    """Require a map whose keys match a pattern."""
    return _add_to_schema({"propertyNames": {"pattern": pattern, "examples": list(examples)}})


def one_of(*choices: object) -> Meta:
    return _add_to_schema({"enum": list(choices)})


def with_entry(name: str, description: str, form: Meta) -> Meta:
    """Describe one entry of a map that takes any keys, and text for each."""
    entry = {"description": description, **(form.extra_json_schema or {}), "type": [*TEXT_TYPES, "null"]}
    return _add_to_schema({"properties": {name: entry}})


def _add_to_schema(keywords: dict[str, Any]) -> Meta:
    # msgspec does not enforce these. They hold once inputs are filled in, but before variables are expanded.
    return Meta(extra_json_schema=keywords)


# `schema.is_path` says which values of these formats are paths.
PATH = _add_to_schema({"format": "path"})
NAME_OR_PATH = _add_to_schema({"format": "name-or-path"})
SOURCE = _add_to_schema({"format": "source"})
REQUIREMENT = _add_to_schema({"format": "requirement"})

NOT_TRUE = _add_to_schema({"not": {"const": True}})
AT_LEAST_ONE = _add_to_schema({"minItems": 1})
# Text in place of the map stands for its main key.
SHORT_FORM = _add_to_schema({"type": TEXT_TYPES})

VERSION_REGEX = r"^(v?\d+\.\d+(\.\d+)?|\$.*)$"
IDENTIFIER_REGEX = r"^[A-Za-z_][A-Za-z0-9_]*$"
MODULE_REGEX = r"^[^\s,-][^\s,]*$"
PACKAGE_REGEX = r"^[\w$].*$"
VARIABLE_GLOB_REGEX = r"^[A-Za-z0-9_*?]+$"

PathText = Annotated[str, PATH]
GitRef = Annotated[str, like(r"^[^\s-]\S*$", "v2.6.0")]
CudaArch = Annotated[str, like(r"^(\d+\.\d[af]?(\+PTX)?|\$.*)$", "8.0")]
RocmArch = Annotated[str, like(r"^(gfx[0-9a-f]+(:\w+[+-])*|\$.*)$", "gfx90a")]
SbatchValue = Annotated[str, _add_to_schema({"minLength": 1})]

VARIABLES = named_like(IDENTIFIER_REGEX, "USE_KINETO")
INPUTS = named_like(IDENTIFIER_REGEX, "account")
REMOVED_FROM_TORCH = _add_to_schema(
    {"removed": {"mpi_source": "delete it, because --prebuilt now has an MPI backend of its own"}}
)

_SBATCH_OPTIONS = """
    partition account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment constraint
    container container-id contiguous core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline
    delay-boot dependency distribution error exclude exclusive export export-file extra extra-node-info get-user-env
    gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint hold input job-name
    kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network
    nice no-kill no-requeue nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node
    ntasks-per-socket open-mode output overcommit oversubscribe prefer priority profile propagate qos reboot requeue
    reservation segment signal sockets-per-node spread-job switches tasks-per-node thread-spec threads-per-core time
    time-min tmp tres-bind tres-per-task uid use-min-nodes wait-all-nodes wckey
"""
SBATCH_OPTIONS = named_like(r"^[a-z][a-z0-9_-]*$", *_SBATCH_OPTIONS.split())
SBATCH_TIME = with_entry(
    "time",
    "The time limit of one run. Shortly before it, the job requeues itself.",
    like(r"^((\d+-)?\d+(:\d+){0,2}|UNLIMITED|INFINITE|\$.*)$", "2:00:00"),
)

_CHECK_NAMES = """
    torchvision python gcc cmake packages cuda settings wrappers assembler linker runtime nvcc cudnn nccl mpi ranks
    gpu-aware parallel-io submodules downloads disk tmpdir memory slurm
"""
CheckName = Annotated[str, one_of(*_CHECK_NAMES.split())]
