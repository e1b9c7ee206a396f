"""The examples that move other frameworks' loops over, with a thread for each site."""

import json
import runpy

import numpy as np
import pytest
import safetensors.numpy

from mpcfed.protocol.messages import Task
from tests.helpers import ROOT, library_folders
from tests.jobs.test_library import results, wire  # noqa: F401


def example(name):
    return runpy.run_path(ROOT / "examples" / name)


def test_a_flower_client_ends_with_the_model_of_fedavg_in_the_clear(tmp_path, capsys):
    flower = example("flower_client.py")
    secure, clear = ([flower["DigitsClient"](part, 4) for part in range(3)] for _ in range(2))
    parameters = clear[0].get_parameters({})
    for _ in range(flower["ROUNDS"]):
        fits, rows, _ = zip(*(client.fit(parameters, {}) for client in clear), strict=True)
        parameters = [np.average(arrays, 0, rows) for arrays in zip(*fits, strict=True)]
    loss = np.mean([client.evaluate(parameters, {})[0] for client in clear])

    results(library_folders(tmp_path), lambda index, folder: flower["main"](folder, secure[index]))
    for client in secure:
        for found, expected in zip(client.get_parameters({}), parameters, strict=True):
            assert found == pytest.approx(expected, abs=1e-5)
    assert json.dumps({"round": 8, "loss": loss})[:-8] in capsys.readouterr().out
    assert loss < 0.15


@pytest.mark.slow
def test_sites_with_one_class_each_learn_a_lora_adapter_and_send_nothing_else(tmp_path, wire):  # noqa: F811
    lora = example("lora.py")
    try:
        tokenizer = lora["AutoTokenizer"].from_pretrained(lora["MODEL"])
        models = [lora["make_model"]() for _ in range(3)]
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    forms = lora["TRAINING"], lora["HELD_OUT"]
    data = [[lora["batch"](tokenizer, site, each) for each in forms] for site in range(3)]

    folders = library_folders(tmp_path)
    scores = results(folders, lambda site, folder: lora["main"](folder, models[site], *data[site]))
    assert min(scores) > 0.85
    files = [folder / "adapter" / "adapter_model.safetensors" for folder in folders[:-1]]
    assert len({file.read_bytes() for file in files}) == 1
    adapter = sum(array.size for array in safetensors.numpy.load_file(files[0]).values())
    assert max(message.size for message in wire if isinstance(message, Task)) == adapter < 100_000


def test_the_gini_coefficient_is_that_of_the_lorenz_curve(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gini.py"])
    case = runpy.run_path(ROOT / "examples" / "gini.py", run_name="__main__")["case"]
    lorenz = np.sort(sum(case(site, 10)[1] for site in range(3))).cumsum()
    expected = round(1.1 - 0.2 * lorenz.sum() / lorenz[-1], 3)
    assert capsys.readouterr().out == f"secure: {expected}\njoined: {expected}\n"
