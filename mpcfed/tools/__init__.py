"""Simulation, the demo and the benchmark."""
