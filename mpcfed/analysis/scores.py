"""What is known of a model on a set of held-out rows."""

from pydantic import BaseModel

# Always loss and rows. With classes: accuracy, precision, recall, specificity, f1 and auc.
# For a regression: mae and rmse. What is undefined, or fails the disclosure rule, is None.
Metrics = dict[str, int | float | None]
HIDDEN_METRICS = "a class has too few scored people, or a few errors lie far beyond all others"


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
    # A row for each true class and a column for each predicted one. A hidden cell is None.
    confusion: list[list[int | None]] = []
    class_rows: list[int] = []  # how many rows each class has, if all pass the disclosure rule
    class_aucs: list[float | None] = []  # each class against the rest, if there are more than two
    is_noised: bool = False  # a private run has paid for them

    @property
    def positive_share(self) -> float | None:
        """Return the share of the second of two classes. Older records show it by their matrix."""
        rows = self.class_rows or [sum(filter(None, row)) for row in self.confusion]
        return rows[1] / sum(rows) if len(rows) == 2 and any(rows) else None
