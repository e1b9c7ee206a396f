"""Model files with random weights, which need no run."""

import numpy as np
import torch

from mpcfed.learning.models.builtin import build_model
from mpcfed.learning.models.model_file import Description, save_model
from mpcfed.learning.plans.plan import Plan
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode
from mpcfed.tables.options import ReadOptions
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.reading import read_table


def read(path):
    return read_table(path, ReadOptions())


def save_random_model(path, table, label, sites=("s0", "s1", "s2"), seed=0, **plan):
    schema, plan = draft_schema(read(table), label).schema, Plan(**plan)
    rows = encode(read(table), schema)
    numbers = rows.numbers if schema.classes else np.column_stack([rows.numbers, rows.labels])
    preprocessing = Preprocessing(
        mean=np.nanmean(numbers, axis=0).tolist(),
        scale=np.nanstd(numbers, axis=0).tolist(),
        frequencies=[(np.bincount(codes) / len(rows)).tolist() for codes in rows.categories.T],
        class_counts=np.bincount(rows.labels).tolist() if schema.classes else [],
    )
    model, generator = build_model(plan, schema), torch.Generator().manual_seed(seed)
    for weights in model.parameters():
        weights.data.normal_(0, 0.5, generator=generator)
    description = Description(
        sites=list(sites), rounds=1, plan=plan, schema=schema, preprocessing=preprocessing
    )
    save_model(path, model, description)
    return path
