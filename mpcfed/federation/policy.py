"""What a site has decided, in its own files, about what may leave it."""

from collections.abc import Iterable, Sequence

from mpcfed.errors import InputError
from mpcfed.federation.folder import FEDERATION_FILE, SITE_FILE, Folder


def require_exact_release(folder: Folder) -> None:
    """Raise InputError if the site has been promised that nothing leaves it without noise."""
    if "privacy" in folder.agreement.plan:
        raise InputError(
            f"{FEDERATION_FILE} has a plan with differential privacy, which exact sums would"
            " void. Only training and questions with noise may run under it"
        )
    if folder.settings.epsilon_cap is not None:
        raise InputError(
            f"{folder.path / SITE_FILE} sets epsilon_cap, so this site takes part only in"
            " training and questions with differential privacy"
        )


def objection_to_roster(folder: Folder, earlier: Iterable[Sequence[str]]) -> str | None:
    """Return why the site makes no exact sum with the present sites, if it has a reason.

    Exact sums over two sets of sites show the figures of those that are in only one.
    """
    names = list(folder.agreement.parameters.dealer_names)
    changed = {name for roster in earlier for name in set(roster) ^ set(names)}
    if not (changed and folder.has_data) or sorted(folder.settings.exact_sums_with) == names:
        return None
    return (
        "the sites have changed since an earlier exact sum, so a new one could show the"
        f" figures of {', '.join(sorted(changed))}. If they and you accept that, add"
        f" `exact_sums_with = {names}` to {SITE_FILE}"
    )
