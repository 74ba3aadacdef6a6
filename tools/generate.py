"""Writes the files that come from the profiles, the schema and the data. Usage: generate.py sbatch|docs"""

import io
import sys
from pathlib import Path

from hpctorch.commands.sbatch import make_portable_script
from hpctorch.diagnose import logs
from hpctorch.diagnose.logs.patterns import list_sections
from hpctorch.site.load import load_site_profile
from hpctorch.site.lookup import SHIPPED
from hpctorch.site.schema import SCHEMA

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_SITE = "a100"


def wrapper(name, usage):
    profile = load_site_profile(str(SHIPPED / f"{name}.yaml"), environ={})
    shebang, rest = make_portable_script(profile, ["--site", name]).split("\n", 1)
    header = [
        f"Made by `make sbatch` from sites/{name}.yaml. Its arguments go to `hpctorch build`:",
        f"  {usage}",
        "Where compute nodes are offline, first run `hpctorch build --site NAME --until check` on a login node.",
    ]
    return "\n".join([shebang, *(f"# {line}" for line in header), rest])


def sbatch():
    names = [
        path.stem for path in sorted(SHIPPED.glob("*.yaml")) if "slurm" in load_site_profile(str(path), environ={}).tree
    ]
    usage = "sbatch [-A ACCOUNT] [-p PARTITION] sbatch/build_torch.sbatch [--site NAME] [--set KEY=VALUE]..."
    return {
        "sbatch/build_torch.sbatch": wrapper(DEFAULT_SITE, usage),
        **{
            f"sbatch/{name}.sbatch": wrapper(name, f"sbatch [-A ACCOUNT] sbatch/{name}.sbatch [--set KEY=VALUE]...")
            for name in names
        },
    }


def kind_of(schema):
    if "enum" in schema:
        return ", ".join(
            f"`{str(choice).lower() if isinstance(choice, bool) else choice}`"
            for choice in schema["enum"]
            if choice is not None
        )
    if schema.get("format") == "path":
        return "path"
    if schema.get("format") == "source" and "number" not in schema["type"]:
        return "true, false, URL or path"
    words = {"object": "map", "array": "list", "string": "text", "boolean": "true or false"}
    return next(word for name, word in words.items() if name in schema["type"])


def key_table(rows):
    lines = [f"| `{key}` | {kind_of(schema)} | {schema['description']} |" for key, schema in rows]
    return ["| Key | Type | Meaning |", "|---|---|---|", *lines]


def reference():
    def keys_of(name, section):
        inner = section.get("additionalProperties") or {}
        named = [(f"{name}.NAME.{key}", schema) for key, schema in inner.get("properties", {}).items()]
        if "properties" in section.get("items", {}):
            name, section = f"{name}[]", section["items"]
        for key, schema in section.get("properties", {}).items():
            prefix = "**Required.** " if key in section.get("required", ()) else ""
            named.append((f"{name}.{key}", {**schema, "description": prefix + schema["description"]}))
        return named

    sections = {name: keys_of(name, section) for name, section in SCHEMA["properties"].items()}
    lines = [
        "# Profile reference",
        "",
        "Made by `make docs` from `hpctorch/site/settings.py`.",
        "[Writing a profile](../writing-profiles.md) has the rules.",
        "",
        *key_table((name, SCHEMA["properties"][name]) for name, keys in sections.items() if not keys),
    ]
    for name, keys in sections.items():
        if keys:
            lines += ["", f"## `{name}`", "", SCHEMA["properties"][name]["description"], "", *key_table(keys)]
    return "\n".join(lines) + "\n"


def list_failures():
    lines = [
        "# Failures that hpctorch knows",
        "",
        "Made by `make docs` from `hpctorch/data`, which has the rules of [`explain`](../diagnosis.md#explain).",
        "Keys such as `cuda.arch` are those of a [profile](profile.md). Causes and fixes are model-labelled.",
    ]
    for section, rows in list_sections():
        lines += ["", f"## {section}"]
        for row in rows:
            example = ["```text", row.example.strip(), "```"]
            found = logs.explain(io.BytesIO(row.example.encode()))[0]  # with the example's names filled in
            prose = [found.summary, "", f"**Fix.** {found.fix}", "", f"Source: {row.source}"]
            lines += ["", f"### {row.name}", "", *example, "", *prose]
    return "\n".join(lines) + "\n"


def docs():
    return {"docs/reference/profile.md": reference(), "docs/reference/failures.md": list_failures()}


if __name__ == "__main__":
    for name, text in {"sbatch": sbatch, "docs": docs}[sys.argv[1]]().items():
        (ROOT / name).write_text(text)
        print(name)
