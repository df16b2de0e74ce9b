"""Generates the config's JSON Schema and reference page from the settings classes.

python -m scripts.write_reference
"""

import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

from epls.environment.registry import get_game_entries
from epls.experiments.config import build_config_type
from epls.experiments.config_loading import list_presets
from epls.policies.registry import POLICY_KINDS
from epls.utility.config.layers import list_fields
from epls.utility.storage.formats import VERSION_KEY

ROOT = Path(__file__).parent.parent
MARKER = "<!-- Everything below is written by scripts/write_reference.py. -->\n"


def build_schema() -> dict[str, Any]:
    schema = build_config_type().model_json_schema()
    schema["description"] = "The settings of EPLS."
    schema["properties"]["$schema"] = {"type": "string"}
    schema["properties"]["preset"] = {
        "enum": list_presets(),
        "description": "Applied below this file's keys.",
    }
    schema["properties"][VERSION_KEY] = {"type": "integer", "description": "Written by EPLS."}
    return schema


def render_reference() -> str:
    """Return Markdown tables of every config key, then of the per-policy and per-game defaults."""
    lines = []
    schema = build_schema()
    sorted_fields = sorted(list_fields(build_config_type()), key=lambda item: "." in item[0])
    for block, fields in groupby(sorted_fields, lambda item: _get_block_name(item[0])):
        lines += ["", f"### {f'`{block}`' if block else 'Top level'}", ""]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in fields:
            description = re.sub(r"\s+", " ", field.description) + _format_choices(key, schema)
            name = key.removeprefix(f"{block}.")
            lines.append(f"| `{name}` | `{json.dumps(field.default)}` | {description} |")
    defaults_by_title = {
        f"while a `{kind.name}` policy trains": kind.defaults for kind in POLICY_KINDS.values()
    }
    defaults_by_title |= {
        f"for `{entry.id}`": dict(entry.defaults)
        for entry in get_game_entries().values()
        if entry.defaults
    }
    for title, defaults in defaults_by_title.items():
        lines += ["", f"### Defaults that differ {title}", ""]
        lines += ["| Key | Default |", "|---|---|"]
        lines += [f"| `{key}` | `{json.dumps(value)}` |" for key, value in defaults.items()]
    return "\n".join(lines) + "\n"


def _get_block_name(key: str) -> str:
    return key.partition(".")[0] if "." in key else ""


def _format_choices(key: str, schema: dict[str, Any]) -> str:
    """Return a sentence that lists the allowed values of `key`, or an empty string."""
    node = schema
    for part in key.split("."):
        node = node["properties"][part]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    names = node.get("enum") or node.get("examples")
    return f" One of {', '.join(f'`{name}`' for name in names)}." if names else ""


def generate_files() -> dict[Path, str]:
    """Return the expected content of each generated file, by path."""
    page = ROOT / "docs" / "configuration.md"
    introduction = page.read_text(encoding="utf-8").partition(MARKER)[0]
    return {
        ROOT / "config.schema.json": json.dumps(build_schema(), indent=1) + "\n",
        page: introduction + MARKER + render_reference(),
    }


if __name__ == "__main__":
    for path, content in generate_files().items():
        path.write_text(content, encoding="utf-8", newline="\n")
