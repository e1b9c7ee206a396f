"""Times rounds of Flower's SecAgg+ in one process, with no transport. It needs flwr installed.

    python flower_round.py SITES VALUES ROUNDS

The inputs are like those of `mpcfed bench`. Every site shares with every other, at a threshold
of a majority, and each message passes through protobuf as it would on its way to the wire.
"""

import json
import os
import statistics
import sys
import time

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

SITES, VALUES, ROUNDS = map(int, sys.argv[1:])
draw = np.random.default_rng(0)
WEIGHTS = draw.integers(500, 1001, SITES)
UPDATES = draw.random((SITES, VALUES), np.float32) * 2 - 1


class Site(client.NumPyClient):
    def __init__(self, context):
        self.index = context.node_config["index"]

    def fit(self, parameters, config):
        return [UPDATES[self.index]], int(WEIGHTS[self.index]), {}


def over_the_wire(message):
    packed = serde.message_to_proto(message)
    return serde.message_from_proto(type(packed).FromString(packed.SerializeToString()))


class Loopback(serverapp.Grid):
    run = Run.create_empty(1)
    set_run = create_message = push_messages = pull_messages = None  # SecAgg+ calls none of these

    def __init__(self):
        self.program = clientapp.ClientApp(
            lambda context: Site(context).to_client(), [secaggplus_mod]
        )
        self.nodes = {
            100 + index: app.Context(1, 100 + index, {"index": index}, app.RecordDict(), {})
            for index in range(SITES)
        }

    def get_node_ids(self):
        return list(self.nodes)

    def send_and_receive(self, messages, *, timeout=None):
        arrived = map(over_the_wire, messages)
        return [over_the_wire(self.program(m, self.nodes[m.metadata.dst_node_id])) for m in arrived]


def timed_round(grid, context):
    before = time.process_time()
    workflow.SecAggPlusWorkflow(SITES, SITES // 2 + 1)(grid, context)
    seconds.append(time.process_time() - before)


TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
seconds = []
first = common.ndarrays_to_parameters([np.zeros(VALUES, np.float32)])
state = server.LegacyContext(
    app.Context(1, 1, {}, app.RecordDict(), {}),
    server.ServerConfig(num_rounds=ROUNDS),
    server.strategy.FedAvg(initial_parameters=first, fraction_evaluate=0),
)
workflow.DefaultWorkflow(timed_round)(Loopback(), state)

(average,) = state.state.array_records["parameters"].to_numpy_ndarrays()
error = abs(average - WEIGHTS @ UPDATES.astype(np.float64) / WEIGHTS.sum()).max()
print(json.dumps({"cpu_s": statistics.median(seconds), "max_abs_error": error}))
