"""Durations and times of day, which are read as a number of hours."""

import polars as pl

_AMOUNT = r"\d+(?:\.\d+)?"
_FORMS = [
    # 30:00, 8:30:15 PM, and 1 day, 6:00:00 as Python, pandas and PostgreSQL write it
    r"(?:(?<days>-?\d+) days?,? \+?)?(?<minus>-)?(?<hours>\d+):(?<minutes>[0-5]\d)"
    r"(?::(?<seconds>[0-5]\d(?:\.\d+)?))? ?(?<half>[ap]m)?",
    # ISO 8601, without months and years, which have no fixed length
    rf"(?<minus>-)?p(?:(?<days>{_AMOUNT})d)?(?:t(?:(?<hours>{_AMOUNT})h)?"
    rf"(?:(?<minutes>{_AMOUNT})m)?(?:(?<seconds>{_AMOUNT})s)?)(?<half>)",
    # 1h 30m, 2 days, 45 min. A lone `m` could be metres or months, so it needs hours before it.
    rf"(?<minus>-)?(?:(?<days>{_AMOUNT}) ?(?:d|days?),? ?)?"
    rf"(?:(?<hours>{_AMOUNT}) ?(?:h|hrs?|hours?),? ?)?"
    rf"(?:(?<minutes>{_AMOUNT}) ?(?:mins?|minutes?),? ?)?"
    rf"(?:(?<seconds>{_AMOUNT}) ?(?:s|secs?|seconds?))?(?<half>)",
]
_SECONDS = {"hours": 3600, "minutes": 60, "seconds": 1}
_CLOCK = r"^\d+:\d\d$"


def hours(text: pl.Series) -> pl.Series:
    """Each text as hours, or null. All are null if the column holds ratios, such as titres."""
    text = text.str.to_lowercase().str.replace(r"(h ?\d+)m\b", "${1}min")
    possible = text.str.contains(r"^-?(?:[0-9]|pt?[0-9])[0-9a-z:.,+ ]*$").fill_null(False)
    ratios = text.str.contains(r"^1:(\d|[6-9]\d|\d{3,})$").any()
    ratios |= text.str.contains(r"^1:(10|20|40|16|32)$").sum() == possible.sum() > 1
    possible &= ~text.str.contains(r"^\d+[ds]$").fill_null(False)  # stage 1d; people in their 20s
    if ratios or not possible.any():
        return pl.Series([None] * len(text), dtype=pl.Float64)
    if text.str.contains(r"^\d+:\d\d:\d\d").any():
        # Beside 1:02:10, the cell 59:30 could be minutes and seconds.
        possible &= ~text.str.contains(_CLOCK).fill_null(False)
    text = text.set(~possible, None)
    return pl.select(pl.coalesce(_in_form(text, form) for form in _FORMS)).to_series()


def _in_form(text: pl.Series, form: str) -> pl.Series:
    parts = text.str.extract_groups(f"^(?<whole>{form})$").struct.unnest()

    def amount(unit: str) -> pl.Expr:
        return pl.col(unit).cast(pl.Float64).fill_null(0)

    seconds = pl.sum_horizontal(amount(unit) * size for unit, size in _SECONDS.items())
    half = pl.col("half")
    seconds = (
        pl.when(half.is_in(["am", "pm"]))
        .then(seconds % 43_200 + 43_200 * (half == "pm").cast(pl.Int64))
        .otherwise(seconds)
    )
    sign = pl.when(pl.col("minus").is_null()).then(1).otherwise(-1)
    total = sign * (amount("days") * 86_400 + seconds) / 3600
    return parts.select(pl.when(pl.col("whole").is_not_null()).then(total)).to_series()


def clock_text(seconds: float) -> str:
    """A duration as `30:00:00`, to the millisecond."""
    minutes, milliseconds = divmod(round(abs(seconds) * 1000), 60_000)
    text = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return "-" * (seconds < 0) + text.removesuffix(".000")
