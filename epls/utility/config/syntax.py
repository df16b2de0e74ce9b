"""The syntax of config text: JSON5, plus `#` comments, typographic quotes and Python's literals.

One linear pass translates the tokens to JSON, line for line, and `json` parses the result. The
`json5` package takes seconds for a file at the size limit, and its errors name no cause.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

MAX_NESTING = 12
QUOTES = "\"'\u2018\u2019\u201a\u201c\u201d\u201e"
_MAX_NUMBER_LENGTH = 64
_TOKEN_PATTERN = re.compile(
    r"""(?P<ignored> [\s\ufeff]+ | (?://|\#)[^\n]* | /\*.*?\*/ | ```\w* )
    | (?P<string> "(?:\\[^\n]|[^"\\\n])*+" | '(?:\\[^\n]|[^'\\\n])*+'
        | [\u201c-\u201e](?:\\[^\n]|[^"\u201c-\u201e\\\n])*+[\u201c\u201d]
        | [\u2018-\u201a](?:\\[^\n]|[^'\u2018-\u201a\\\n])*+[\u2018\u2019] )
    | (?P<word> [\w$.+-]+ )
    | (?P<punctuation> [][{}:,)] | \((?![^(),]*\)) )  # (3) is not a tuple
    | (?P<invalid> /\* | . )""",
    re.S | re.X,
)
_DIGITS = r"[0-9]++(?:_[0-9]++)*+"
_NUMBER_PATTERN = re.compile(
    r"[+-]?(?:(?P<hexadecimal>0[xX][0-9a-fA-F]+)|NaN|Infinity|(?!0[0-9_])"
    rf"(?:(?P<integer>{_DIGITS})|(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][+-]?[0-9]+)?))"
)
_ESCAPE_PATTERN = re.compile(r'\\u[0-9a-fA-F]{4}|\\.|"')
_WINDOWS_PATH_PATTERN = re.compile(r"[A-Za-z]:\\.*|.*\w\.[a-z][a-z0-9]{1,3}")
_NETWORK_PATH_PATTERN = re.compile(r"\\\\[\w.$-]{2,}[\\/]")
_BRACKETS = {"(": "[", ")": "]"}


class _Token(NamedTuple):
    kind: str | None
    text: str
    line: int


def parse_json5(text: str) -> Any:
    """Parse `text`, or raise a `ValueError` that names the line and the cause."""
    parts, line = [], 1
    end_token = _Token(None, "", 0)
    for token, next_token in pairwise(chain(_tokenize(re.sub(r"\r\n?", "\n", text)), [end_token])):
        try:
            parts += ["\n" * (token.line - line), _translate_token(token, next_token.text), " "]
        except ValueError as error:
            raise ValueError(f"line {token.line}: {error}.") from None
        line = token.line
    if not parts:
        raise ValueError("Empty text. Write {} for the default settings.")
    try:
        return json.loads("".join(parts), object_pairs_hook=_build_object, strict=False)
    except json.JSONDecodeError as error:
        is_truncated = not error.doc[error.pos :].strip()
        cause = "The text ends before every bracket is closed" if is_truncated else error.msg
        raise ValueError(f"line {error.lineno}: {cause}.") from None


def translate_literal(word: str) -> str | None:
    """Return the JSON of a number, a boolean or null, or None if `word` is none of these.

    Integral floats such as 1e4 and 3.0 become integers, which every numeric key accepts.
    """
    if word == "None" or word.lower() in ("true", "false", "null"):
        return "null" if word == "None" else word.lower()
    if len(word) > _MAX_NUMBER_LENGTH or not (number := _NUMBER_PATTERN.fullmatch(word)):
        return None
    if number["integer"] or number["hexadecimal"]:
        return str(int(word, 0))
    value = float(word)
    is_count = "." not in word and value.is_integer() and abs(value) < 2**53  # such as 1e6
    return json.dumps(int(value) if is_count else value)


def _tokenize(text: str) -> Iterator[_Token]:
    """Yield all but whitespace, comments and Markdown fences.

    Stopping at the first error keeps the time linear.
    """
    line, depth = 1, 0
    for match in _TOKEN_PATTERN.finditer(text):
        kind, token_text = match.lastgroup, match.group()
        if kind == "ignored":
            line += token_text.count("\n")
            continue
        if kind == "invalid":
            raise ValueError(f"line {line}: {_describe_invalid_token(match)}.")
        depth += (token_text in "[{(") - (token_text in "]})")
        if depth > MAX_NESTING:
            raise ValueError(f"line {line}: nested deeper than {MAX_NESTING} levels.")
        yield _Token(kind, _BRACKETS.get(token_text, token_text), line)


def _describe_invalid_token(match: re.Match[str]) -> str:
    token_text, line_rest = match.group(), match.string[match.start() :].partition("\n")[0]
    if token_text == "/*":
        return "the comment that starts with /* has no closing */"
    if token_text not in QUOTES:
        return f"unexpected {token_text!r} ({unicodedata.name(token_text, 'control character')})"
    if set(line_rest) & set(QUOTES[2:]):
        return f'{line_rest[:80]} has an unpaired typographic quote. Use straight quotes (")'
    hint = ". Write / or \\\\ for a backslash in a path" if "\\" in line_rest else ""
    return f"the string {line_rest[:80]} has no closing quote{hint}"


def _translate_token(token: _Token, next_text: str) -> str:
    if token.kind == "string":
        return _translate_string(token.text)
    if token.kind == "punctuation":
        return "" if token.text == "," and next_text in ("]", "}") else token.text
    if next_text == ":":
        return f'"{token.text}"'
    if (literal := translate_literal(token.text)) is None:
        raise ValueError(
            f"{token.text[:80]} is not a number, true, false or null. Put text in quotes"
        )
    return literal


def _translate_string(token_text: str) -> str:
    r"""Return a JSON string. Reject a Windows path that unescaping would alter, such as C:\new."""
    content = token_text[1:-1]
    if _NETWORK_PATH_PATTERN.match(content):
        raise ValueError(
            f"{token_text[:80]} would start with a single backslash. "
            "Write a network path as //host/share"
        )
    escape_letters = "" if _WINDOWS_PATH_PATTERN.fullmatch(content) else "bfnrt"

    def translate_escape(match: re.Match[str]) -> str:
        escape = match.group()
        if len(escape) == 2 and escape[1] not in "\\/\"'" + escape_letters:
            raise ValueError(f"{token_text[:80]} has a single backslash. Write / or \\\\ in a path")
        return {'"': '\\"', "\\'": "'"}.get(escape, escape)

    return f'"{_ESCAPE_PATTERN.sub(translate_escape, content)}"'


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'Duplicate key "{key[:80]}".')
    return values
