"""The importance of a model's columns over all sites' rows, pooled by the secure sum.

All sites compare their rows with the model's own average, so their figures can be added.
"""

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.federation.folder import Folder
from mpcfed.jobs.job import RunSetup
from mpcfed.jobs.one_sum import OneSum, secure_sum
from mpcfed.jobs.runner import Runner
from mpcfed.learning.explain.effects import sample_indices
from mpcfed.learning.explain.explainer import Explainer
from mpcfed.learning.explain.results import Importance, importance_path
from mpcfed.tables.division import Division
from mpcfed.tables.site_table import read_site_rows
from mpcfed.tables.table import Table


def importance_of_federation(folder: Folder) -> Importance:
    """Pools it for the model of the folder's run, and saves it there for the run's report."""
    run = folder.agreement.run
    model = folder.path / "models" / f"{run}.safetensors"
    with Runner(folder) as runner:
        if not model.exists():
            raise InputError(f"{folder.path} has no model of {run} yet: `mpcfed peer` trains it")
        explainer = Explainer(model)
        file, schema = explainer.predictor.file, explainer.predictor.schema
        if file.description.plan.privacy:  # federation.toml may have been edited since
            raise InputError(f"{model} has differential privacy, which an exact sum would void")
        own = explainer.tally(read_site_rows(folder.path, folder.settings, schema))
        terms = {"use": "explain", "effects": "Shapley values", "model": file.digest}
        setup = RunSetup(terms, earlier_rosters=[file.description.sites])
        total = runner.run(OneSum(own, purpose="importance", setup=setup)).arrays
    pooled = explainer.summarise(total, len(folder.agreement.sites))
    replace_file(importance_path(model), pooled.model_dump_json().encode())
    return pooled


def importance_of_table(explainer: Explainer, table: Table, division: Division) -> Importance:
    """Pools it over the sites of one divided table, all in this process."""
    rows = explainer.predictor.read(table)[0]
    parts = division.divide(table, rows, seed=0).values()
    # One machine does every site's work, so the sites share one sample of a large table.
    drawn = sample_indices(len(rows), explainer.effects.importance_rows)
    total = secure_sum(explainer.tally(rows.take(np.intersect1d(part, drawn))) for part in parts)
    whole = {"sizes": total["sizes"] * len(rows) / len(drawn), "rows": np.array(len(rows))}
    return explainer.summarise(whole, len(parts))
