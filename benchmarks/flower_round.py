"""Times rounds of Flower's SecAgg+ in one process, with no transport. rivals.py runs it.

    python flower_round.py FOLDER ROUNDS SHARES

The threshold is a majority of the shares. Each message passes through protobuf, as it would on
its way to the wire.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_LOG_LEVEL"] = "ERROR"

import numpy as np
from flwr import app, client, clientapp, common, server, serverapp
from flwr.client.mod import secaggplus_mod
from flwr.common import serde
from flwr.server import workflow
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

FOLDER, ROUNDS, SHARES = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
WEIGHTS = np.load(FOLDER / "weights.npy")
UPDATES = [np.load(FOLDER / f"{site}.npy") for site in range(len(WEIGHTS))]


class Site(client.NumPyClient):
    def __init__(self, context):
        self.index = context.node_config["index"]

    def fit(self, parameters, config):
        return [UPDATES[self.index]], int(WEIGHTS[self.index]), {}


def over_the_wire(message):
    packed = serde.message_to_proto(message)
    lengths.append(len(data := packed.SerializeToString()))
    return serde.message_from_proto(type(packed).FromString(data))


class Loopback(serverapp.Grid):
    run = Run.create_empty(1)
    set_run = create_message = push_messages = pull_messages = None  # SecAgg+ calls none of these

    def __init__(self):
        self.program = clientapp.ClientApp(
            lambda context: Site(context).to_client(), [secaggplus_mod]
        )
        self.nodes = {
            100 + index: app.Context(1, 100 + index, {"index": index}, app.RecordDict(), {})
            for index in range(len(WEIGHTS))
        }

    def get_node_ids(self):
        return list(self.nodes)

    def send_and_receive(self, messages, *, timeout=None):
        arrived = map(over_the_wire, messages)
        return [over_the_wire(self.program(m, self.nodes[m.metadata.dst_node_id])) for m in arrived]


def timed_round(grid, context):
    before = time.process_time()
    workflow.SecAggPlusWorkflow(SHARES, SHARES // 2 + 1)(grid, context)
    seconds.append(time.process_time() - before)


TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
seconds, lengths = [], []
first = common.ndarrays_to_parameters([np.zeros_like(UPDATES[0])])
state = server.LegacyContext(
    app.Context(1, 1, {}, app.RecordDict(), {}),
    server.ServerConfig(num_rounds=ROUNDS),
    server.strategy.FedAvg(initial_parameters=first, fraction_evaluate=0),
)
workflow.DefaultWorkflow(timed_round)(Loopback(), state)

(average,) = state.state.array_records["parameters"].to_numpy_ndarrays()
np.save(FOLDER / "average.npy", average)
np.save(FOLDER / "bytes.npy", sum(lengths) / ROUNDS / len(WEIGHTS))
print(json.dumps(seconds))
