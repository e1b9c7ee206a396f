"""Configuration, durable state, and the loops that drive the state machines."""
