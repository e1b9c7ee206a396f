"""The table that a site's site.toml names."""

from pathlib import Path

from mpcfed.errors import InputError
from mpcfed.federation.configuration import SiteSettings
from mpcfed.federation.files import validate
from mpcfed.federation.folder import SITE_FILE
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.reading import read_table
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema
from mpcfed.tables.statistics import require_summable


def read_site_rows(folder: Path, settings: SiteSettings, schema: Schema) -> Rows:
    where = folder / SITE_FILE
    if not (path := settings.data_path(folder)):
        raise InputError(f"{where} names no table: add a line such as data = 'rows.csv'")
    options = validate(ReadOptions, settings.table, f"{where}: table")
    rows = encode(labelled_rows(read_table(path, options), schema), schema)
    require_summable(rows, schema)
    return rows
