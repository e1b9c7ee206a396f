"""The screening before training, where a liar could falsify its verdicts."""

from dataclasses import replace

import numpy as np

from mpcfed.analysis.screening import Screening
from mpcfed.protocol.state import Arrays
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Rows


class WaryScreening(Screening):
    """Leaves the model's inputs as they are, and blanks a site's own rows instead.

    A site keeps a column or a category if the verdict lets it pass, or if the site has enough
    people behind it by itself. So a false verdict can take away only what is rare at a site.
    It is given an `earlier` preprocessing, so that it opens no sum.
    """

    def preprocessing(self, known: Arrays) -> Preprocessing:
        return self._earlier or super().preprocessing(known)

    def training_rows(self, known: Arrays) -> Rows:
        rows, rule, (numbers, categories) = self.rows(known), self._rule, self._kept(known)
        values, codes = rows.numbers.copy(), rows.categories.copy()
        for place in np.flatnonzero(~numbers[: values.shape[1]]):
            values[:, place] = rule.own_column(values[:, place], rows.persons)
        for column, has_passed in zip(codes.T, categories, strict=True):
            is_own = rule.own_figure(rule.tally_cells(column, len(has_passed), rows.persons))
            column[~(has_passed | is_own)[column]] = -1
        return replace(rows, numbers=values, categories=codes)
