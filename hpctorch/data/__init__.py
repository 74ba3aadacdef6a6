"""What hpctorch knows, as tables. Each row has its reason and its source."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import yaml

FOLDER = Path(__file__).parent


@cache
def table(name: str) -> Any:
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes())
