"""What hpctorch knows, as YAML tables. Each is checked against its type in rows.py when it is first read."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from hpctorch.data import rows

FOLDER = Path(__file__).parent
SCHEMAS: dict[str, object] = {}
T = TypeVar("T")


def _table(name: str, schema: type[T]) -> Callable[[], T]:
    SCHEMAS[name] = schema
    return cache(lambda: msgspec.yaml.decode((FOLDER / f"{name}.yaml").read_bytes(), type=schema))


checks = _table("checks", rows.Checks)
compiling = _table("compile", rows.Compiling)
cures = _table("cures", list[rows.Cure])
extras = _table("extras", dict[str, rows.Extra])
fabrics = _table("fabrics", rows.Fabrics)
failures = _table("failures", dict[str, list[rows.Failure]])
features = _table("features", list[rows.Feature])
io_libraries = _table("io-libraries", dict[str, rows.IoLibrary])
job_failures = _table("job-failures", dict[str, list[rows.Failure]])
libraries = _table("libraries", rows.Libraries)
log_lines = _table("log-lines", rows.LogLines)
machines = _table("machines", rows.Machines)
official = _table("official", list[rows.OfficialFeature])
packages = _table("packages", rows.Packages)
prebuilt = _table("prebuilt", rows.Prebuilt)
backend = _table("backend", rows.Backend)
recalls = _table("recalls", rows.Recalls)
releases = _table("releases", rows.Releases)
speakers = _table("speakers", dict[str, list[rows.Failure]])
variables = _table("variables", rows.Variables)
