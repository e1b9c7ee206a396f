"""Models, local training, federated averaging and metrics."""
