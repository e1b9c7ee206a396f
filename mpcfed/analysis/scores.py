"""What is known of a model on a set of held-out rows."""

from pydantic import BaseModel

# Always loss and rows. With classes: accuracy, precision, recall, specificity, f1 and auc.
# For a regression: mae and rmse. What the rows leave undefined is None.
Metrics = dict[str, int | float | None]


class Curve(BaseModel):
    """The curves of one class against the rest, at falling thresholds.

    The ROC curve plots `recall` against `false_positive_rate`, and the precision-recall curve plots
    `precision` against `recall`.
    """

    label: int  # the class's index
    auc: float
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]


class Scores(BaseModel):
    """All that is known of one model on one set of held-out rows."""

    metrics: Metrics
    curves: list[Curve] = []  # with two classes, only the second has a curve
    confusion: list[list[int]] = []  # a row for each true class, a column for each predicted one
