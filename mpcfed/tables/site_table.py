"""The table that a site's site.toml names."""

from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.federation.folder import SITE_FILE, Folder
from mpcfed.tables.encoding import encode
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.reading import read_table
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema


def read_site_rows(folder: Folder, schema: Schema) -> Rows:
    where = folder.path / SITE_FILE
    if not folder.settings.data:
        raise InputError(f"{where} names no table: add a line such as data = 'rows.csv'")
    options = validate(ReadOptions, folder.settings.table, f"{where}: table")
    return encode(read_table(folder.resolve(folder.settings.data), options), schema)
