"""Authenticated, encrypted and reliable links between the parties, over ZeroMQ."""
