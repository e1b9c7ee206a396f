"""Prints a benchmark's tables. With --write they also replace those in docs/performance.md."""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "performance.md"


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--write", action="store_true", help=f"put the figures into {PAGE.name}")
    return parser


def run_parts(description, parts):
    parser = make_parser(description)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    for part in options.only:
        parts[part](options.write)


def progress(text):
    print(f"measuring {text}", file=sys.stderr, flush=True)


def publish(name, rows, write):
    publish_text(name, _table(rows), write)


def show(title, rows):
    """Print a table that has no place on the page."""
    print(title, _table(rows), sep="\n", end="\n\n", flush=True)


def _table(rows):
    """Each row maps the headings to its cells."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([_cell(row.get(heading)) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines
    )


def publish_text(name, text, write):
    print(text, end="\n\n", flush=True)
    if write:
        start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        old = PAGE.read_text(encoding="utf-8")
        block = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
        if not block.search(old):
            sys.exit(f"{PAGE} has no place marked {name}")
        PAGE.write_text(block.sub(lambda _: f"{start}{text}\n{end}", old), encoding="utf-8")


def shape(sites, values):
    return f"{sites:,} \N{MULTIPLICATION SIGN} {values:,}"


def _cell(value):
    """Three significant digits, or all those before the point."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value
