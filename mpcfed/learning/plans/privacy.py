"""[plan.privacy]: what is protected, and how strongly. It needs no torch."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from mpcfed.errors import InputError
from mpcfed.federation.files import Settings
from mpcfed.privacy.ledger import Charge


class Privacy(Settings):
    mode: Literal["local", "distributed", "site"]
    epsilon: float | None = Field(None, ge=0.05, le=1000)
    noise: float | None = Field(None, ge=0.01, le=1e6)  # with both, it must meet the epsilon
    delta: float = Field(1e-5, gt=0, le=0.01)
    clip: float = Field(1, ge=1e-6, le=1e6)
    rate: float = Field(0.5, gt=0, le=1)  # of the rows in each step, in the distributed mode
    statistics_noise: float | None = Field(None, ge=0.01, le=1e6)  # None: scale by bounds alone
    rows: dict[str, PositiveInt]  # of each site: a public figure, which need not be the true one

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epsilon is None and self.noise is None:
            raise ValueError("give a target epsilon, or a noise multiplier")
        if self.statistics_noise and self.mode != "distributed":
            raise ValueError("only the distributed mode has noised statistics")
        return self

    @property
    def unit(self) -> str:
        return "site" if self.mode == "site" else "row"

    def require_rows_of(self, names: tuple[str, ...]) -> None:
        if set(self.rows) != set(names):
            raise InputError(f"plan.privacy.rows needs a figure for each of {', '.join(names)}")

    def round_charge(self, noise: float, rows: int, batch_size: int, epochs: int) -> Charge:
        """Client sampling is public, so it earns nothing here."""
        if self.mode == "local":
            return Charge(
                noise, min(1, batch_size / rows), epochs * max(1, round(rows / batch_size))
            )
        return Charge(noise, self.rate if self.mode == "distributed" else 1, 1)

    def statistics_charges(self) -> list[Charge]:
        return [Charge(self.statistics_noise, 1, 1)] * 2 if self.statistics_noise else []
