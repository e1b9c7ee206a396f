"""A curious party reads the schema that another site has drafted, and looks for a diagnosis."""

import tempfile
from functools import partial
from pathlib import Path

from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.reading import read_table
from mpcfed.tables.site_columns import SiteColumns
from mpcfed.tables.source import Source
from mpcfed.tools.disclosure.trial import Attempt

_RARE = "Huntington"


def _finds_the_diagnosis(rule: Rule, *, visits: int, shared: str) -> bool:
    """Return whether what the site hands out names the diagnosis that one of its patients has."""
    rows = [
        f"{n // 2},{20 + n % 61},{['asthma', 'gout', 'flu'][n % 3]},{n % 2}" for n in range(200)
    ]
    rows += [f"100,47,{_RARE},1"] * visits
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as scratch:
        path = Path(scratch, "patients.csv")
        path.write_text("\n".join(["patient_id,age,diagnosis,readmitted", *rows]))
        if shared == "description":
            table = read_table(path).with_smallest_cell(rule.smallest)
            return _RARE in SiteColumns.describe("site", table)[0].to_text()
        source = Source(path, shared, smallest_cell=rule.smallest)
        return _RARE in source.read()[1].model_dump_json()


ATTEMPTS = [
    Attempt(title, partial(_finds_the_diagnosis, visits=visits, shared=shared))
    for title, visits, shared in [
        ("one patient's rare diagnosis, in a drafted schema", 1, "readmitted"),
        ("the same, if that patient has many visits", 12, "readmitted"),
        ("the same, among the classes of a label", 12, "diagnosis"),
        ("the same, in a site's description of its columns", 12, "description"),
    ]
]
