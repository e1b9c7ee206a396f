import pytest

from mpcfed.study.planning import plan_study

HEAD = 'table = { path = "patients.csv", label = "ill", ignore = ["cost"] }\n'


@pytest.fixture
def write_study(patients):
    """Writes a study of the patients' table beside it."""

    def write(text):
        path = patients.with_name("study.toml")
        path.write_text(text if "table" in text else HEAD + text)
        return path

    return write


@pytest.fixture
def plan(write_study):
    return lambda text: plan_study(write_study(text))
