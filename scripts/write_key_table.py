"""Fill in the defaults of docs/keys.md. Run it after `write_defaults.py`.

A table follows a comment that names a command line for each of its columns of defaults:

    <!-- train optimizer=adamw | train optimizer=sgd -->

Each row starts with a key and ends with its meaning. The cells between are written here.
"""

import re
from functools import cache
from pathlib import Path

import yaml

from anydet.base.nested import flatten
from anydet.config.compose import Composer

PAGE = Path(__file__).parents[1] / "docs" / "keys.md"
TABLE = re.compile(r"(<!-- (.*) -->\n\|.*\n\|.*\n)((?:\|.*\n)+)")


@cache
def defaults_of(line: str) -> dict[str, object]:
    command, *overrides = line.split()
    return dict(flatten(Composer(command).compose(overrides)[0]))


def as_typed(value: object) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, float):
        return f"`{value:.4g}`"
    return "`" + yaml.safe_dump([value], default_flow_style=True)[1:-2].replace(", ", ",") + "`"


def filled(table: re.Match[str]) -> str:
    columns, rows = [defaults_of(line) for line in table[2].split("|")], []
    for row in table[3].splitlines():
        name, *_, meaning = (cell.strip() for cell in row.strip("|").split("|"))
        key = name.strip("`")
        if not any(key in column for column in columns):
            raise SystemExit(f"{key} is not a key of {table[2]}")
        cells = [as_typed(column[key]) if key in column else "" for column in columns]
        rows.append(f"| {' | '.join([name, *cells, meaning])} |\n")
    return table[1] + "".join(rows)


def generated(text: str) -> str:
    """The page's text, with its defaults brought up to date."""
    return TABLE.sub(filled, text)


if __name__ == "__main__":
    PAGE.write_text(generated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
