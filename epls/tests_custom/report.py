"""Renders report sections as one self-contained HTML page."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, FileSystemLoader

from epls.utility.numerics.statistics import format_score
from epls.utility.storage.tables import Rows

_SCORE_COLUMN = re.compile(r"(.*_)?(mean|ci95_low|ci95_high)|return|proposal_alone|random_play")


@dataclass(frozen=True)
class Section:
    """A report section: a heading, with an optional note, table, images and collapsed tables."""

    title: str
    note: str = ""
    rows: Rows = ()
    images: dict[str, bytes] = field(default_factory=dict)
    """Encoded PNG images, by caption."""
    collapsed_tables: dict[str, Rows] = field(default_factory=dict)
    """Long tables, by title, which are initially collapsed."""
    headline: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    """Short values, by name."""
    warnings: Sequence[str] = ()
    video: bytes | Path | None = None
    """An MP4 file's content, or its path relative to the page."""


def render_report(title: str, sections: Sequence[Section]) -> str:
    jinja_environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    jinja_environment.filters |= {
        "columns": _list_columns,
        "video_url": _format_video_url,
        "cells": _format_cells,
        "base64": _encode_base64,
    }
    return jinja_environment.get_template("report.html.jinja").render(
        title=title, sections=sections
    )


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _format_video_url(video: bytes | Path) -> str:
    if isinstance(video, Path):
        return quote(video.as_posix())
    return f"data:video/mp4;base64,{_encode_base64(video)}"


def _list_columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _format_cells(rows: Rows) -> list[list[Any]]:
    """Format a table. A score's precision follows its row's `std`, or else its column's."""
    names = _list_columns(rows)
    column_stds = {
        name: float(np.std(values))
        for name in filter(_SCORE_COLUMN.fullmatch, names)
        if (values := [row[name] for row in rows if row.get(name) is not None])
    }
    return [
        [
            _format_cell(value, row.get("std") or column_stds[name] if name in column_stds else 0)
            for name, value in ((name, row.get(name)) for name in names)
        ]
        for row in rows
    ]


def _format_cell(value: Any, std: float) -> Any:
    if isinstance(value, float):
        score_text = format_score(value, std=std)
        # Below 10, a table shows at least three significant digits.
        is_precise = abs(value) >= 10 or len(score_text.strip("-0.").replace(".", "")) > 3
        return score_text if is_precise else f"{value:.3g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else value
