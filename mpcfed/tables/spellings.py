"""The ways in which people write numbers, dates, durations and missing values.

`1,234` and `01/02/2024` each have two readings. The functions here return every reading, under the
value of the option that selects it, and leave the choice to the column.
"""

import polars as pl

from mpcfed.tables.names import MISSING

# Follows a number that a workbook stored as one, where it shares a column with text: it has one
# reading, and says nothing of how the text around it was typed.
STORED_NUMBER = "e+00"

_LOOKALIKES = {"\u2212": "-", "\u2019": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "}
_LOOKALIKES |= {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,+-"}  # full width
_CURRENCY = r"(?:[$€£]|kr\.?)"
# Hours ahead of UTC. Other abbreviations, such as CST and IST, stand for several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
NAMED_ZONE = r"\d{4}.*\d:\d\d(\.\d+)? ?([AP]M )?[A-Z]{2,4}T$"
_TIME = (
    r"(?:(?:t|:|,? )(?<hour>[01]?\d|2[0-3])[:.](?<minute>[0-5]\d)"
    r"(?:[:.](?<second>[0-5]\d)(?:[.,](?<fraction>\d+))?)? ?(?<half>[ap]m)?"
    rf" ?(?:(?<zone>{'|'.join(_ZONES)})"
    r"|(?<sign>[+-])(?<zone_hour>[01]\d):?(?<zone_minute>[0-5]\d)?)?)?"
)
_DAYS = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?\.?[- ]?[a-z]{3,9}\.?[- ]?\d{4}",
    r"[a-z]{3,9}\.? \d\d?,? \d{4}",
    r"(?:19|20)\d{6}|99991231",
]
# Zeros and nines are no dates, but they stand among them for an unknown one.
COMPACT_DATE = (
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d[0-5]\d)?|99991231|99999999|00000000|0"
)
SHORT_YEAR = rf"^\d\d?(?:[-/]\d\d?[-/]|\.\d\d\.|[- ][a-z]{{3}}[- ])\d\d{_TIME}$"
# Marks in place of a number. Only the site can say what they stand for.
BOUND = (
    r"(?i:([<>≤≥]=?|under|over|below|above|less than|more than) ?-?[\d.,]+|[\d.,]+ ?\+"
    r"|[<>] ?[a-z]{2,4})"  # a laboratory's limit, as in <LOD
)
SUPPRESSED = r"\*+|\.\.+|…|:|#|[xX]|\[[a-z]\]"


_AMOUNT = r"\d+(?:\.\d+)?"
_DURATIONS = [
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


def tidy(cells: pl.Series) -> pl.Series:
    """Return the text without padding, with accents composed, and with null for an empty cell."""
    text = cells.str.normalize("NFC").str.replace_all(r"^[\s\x00\ufeff]+|[\s\x00]+$", "")
    return text.set(text == "", None)


def is_missing(text: pl.Series, spellings: list[str] = MISSING) -> pl.Series:
    return text.fill_null("").str.to_lowercase().is_in(spellings)


def number_text(numbers: pl.Series) -> pl.Series:
    """Return the shortest text that gives each number back, such as `1` for 1.0."""
    return numbers.cast(pl.String).str.strip_suffix(".0")


def stored_number_text(numbers: pl.Series) -> pl.Series:
    """Write numbers so that they have one reading, whichever decimal mark their column has."""
    return number_text(numbers).str.replace(r"^(-?\d+\.\d+)$", "${1}" + STORED_NUMBER)


def plain_numbers(cells: pl.Series, decimal: str | None) -> pl.Series | None:
    """Parse a column quickly if its one mark is clearly decimal, or else return None."""
    marks = [mark for mark in ".," if cells.str.contains(mark, literal=True).any()]
    if marks:
        clear = cells.head(1000).str.contains(r"[.,](\d\d?|\d{4,})$").any()
        if len(marks) > 1 or not clear or decimal not in (None, marks[0]):
            return None
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return _if_complete(cells, numbers)


def plain_dates(cells: pl.Series) -> pl.Series | None:
    """Parse a column quickly if it holds ISO times in whole seconds, or else return None."""
    shaped = cells.str.contains(r"^[0-9]{4}-..-..[ T]..:..:[0-5][0-9](\.0+)?Z?$").fill_null(False)
    if not shaped.any():
        return None
    text = cells.set(~shaped, None).str.head(19).str.replace("T", " ", literal=True)
    times = text.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="ms", strict=False, cache=False)
    return _if_complete(cells, times.dt.epoch("s").cast(pl.Float64))


def _if_complete(cells: pl.Series, parsed: pl.Series) -> pl.Series | None:
    return parsed if is_missing(cells.filter(parsed.is_null())).all() else None


def number_readings(text: pl.Series) -> dict[str, pl.Series]:
    """Read each text as a number under either decimal mark. It is null where it is no number."""
    percent = text.str.ends_with("%")
    text = (
        text.str.replace_many(_LOOKALIKES)
        .str.replace(r" ?%$", "")
        .str.replace(rf"^(-?){_CURRENCY} ?| ?{_CURRENCY}$", "${1}")
        .str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", "-${1}${2}")
    )
    # As an exponent, since 12.3 / 100 is not the float64 nearest 0.123.
    scale = pl.select(pl.when(percent).then(pl.lit("e-2")).otherwise(pl.lit(""))).to_series()
    readings = {}
    for decimal, thousands in [(".", ","), (",", ".")]:
        mark = f"[{thousands} ']"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{mark}\d{{3}})+)"
        valid = text.str.contains(
            rf"^[+-]?(?:{whole}(?:[{decimal}]\d*)?|\d*[{decimal}]?\d+(?:[eE][+-]?\d+)?)$"
        )
        plain = text.set(~valid.fill_null(False), None).str.replace_all(mark, "")
        readings[decimal] = (plain.str.replace(",", ".") + scale).cast(pl.Float64, strict=False)
    return readings


def date_readings(text: pl.Series) -> dict[str, pl.Series]:
    """Read each text as Unix seconds under either order of day and month. No zone means UTC."""
    pattern = rf"^(?<day>{'|'.join(_DAYS)}){_TIME}$"
    text = text.str.replace_many(_LOOKALIKES).str.to_lowercase()
    text = text.str.replace(r"^(\d{8})t?(\d\d)(\d\d)(\d\d)(z?)$", "$1 $2:$3:$4$5")
    # ASCII only: a digit of another script would match, and then count as no hour at all.
    parts = text.str.extract_groups(pattern.replace(r"\d", "[0-9]")).struct.unnest()

    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12)
    zone = part("zone_hour") * 60 + part("zone_minute")
    zone += 60 * pl.col("zone").replace_strict(_ZONES, default=0, return_dtype=pl.Int64)
    minutes = (hour + 12 * half.eq_missing("pm")) * 60 + part("minute")
    minutes -= pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    # Milliseconds are all that a workbook keeps.
    fraction = ("0." + pl.col("fraction")).cast(pl.Float64, strict=False).fill_null(0).round(3)
    time = parts.select(minutes * 60 + part("second"), fraction.alias("fraction"))

    days = parts["day"].unique().drop_nulls()
    words = days.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1 $2 $3")
    words = words.str.extract_all(r"\d+|[a-z]+").list.join(" ")
    words = words.str.replace_many(["maj", "okt", "sept "], ["may", "oct", "sep "])
    year_first = words.str.contains(r"^\d{4}")

    def parse(layout: str) -> pl.Expr:
        return pl.lit(words).str.to_date(layout, strict=False)

    readings = {}
    for order, layout in [("day-first", "%d %m %Y"), ("month-first", "%m %d %Y")]:
        date = (
            pl.when(year_first)
            .then(parse("%Y %m %d"))
            .when(days.str.contains(r"^\d+\.\d+\."))  # nobody writes month.day.year
            .then(parse("%d %m %Y"))
            .otherwise(pl.coalesce(parse(layout), parse("%d %B %Y"), parse("%B %d %Y")))
        )
        seconds = pl.select(date.cast(pl.Int64) * 86_400).to_series()
        midnight = parts["day"].replace_strict(days, seconds, default=None, return_dtype=pl.Int64)
        readings[order] = (midnight + time[:, 0]).cast(pl.Float64) + time["fraction"]
    return readings


def as_hours(text: pl.Series) -> pl.Series:
    """Read each duration or time of day as a number of hours, and any other text as null.

    All are null if the column holds ratios, such as titres.
    """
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
    return pl.select(pl.coalesce(_in_form(text, form) for form in _DURATIONS)).to_series()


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
    """Write a duration as `30:00:00`, to the millisecond."""
    minutes, milliseconds = divmod(round(abs(seconds) * 1000), 60_000)
    text = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return "-" * (seconds < 0) + text.removesuffix(".000")
