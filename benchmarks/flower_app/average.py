"""The Flower app that flower_deployed_round.py runs: SecAgg+ on updates from files."""

import socket
from pathlib import Path

import numpy as np
from flwr import client, clientapp, common, server, serverapp
from flwr.client.mod import secaggplus_mod
from flwr.server import workflow


class Site(client.NumPyClient):
    def __init__(self, context):
        self.folder, self.index = Path(context.run_config["folder"]), context.node_config["index"]

    def fit(self, parameters, config):
        weight = np.load(self.folder / "weights.npy")[self.index]
        return [np.load(self.folder / f"{self.index}.npy")], int(weight), {}


client_app = clientapp.ClientApp(lambda context: Site(context).to_client(), [secaggplus_mod])
server_app = serverapp.ServerApp()


@server_app.main()
def serve(grid, context):
    settings = context.run_config
    folder, shares = Path(settings["folder"]), settings["shares"]
    sites = len(np.load(folder / "weights.npy"))

    def read_meter():
        with socket.create_connection(("127.0.0.1", settings["meter"])) as meter:
            meter.recv(1)

    def metered_round(grid, context):
        read_meter()
        workflow.SecAggPlusWorkflow(shares, shares // 2 + 1)(grid, context)
        read_meter()

    strategy = server.strategy.FedAvg(
        initial_parameters=common.ndarrays_to_parameters([0 * np.load(folder / "0.npy")]),
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
    )
    state = server.LegacyContext(context, server.ServerConfig(settings["rounds"]), strategy)
    workflow.DefaultWorkflow(metered_round)(grid, state)
    np.save(folder / "average.npy", state.state.array_records["parameters"].to_numpy_ndarrays()[0])
