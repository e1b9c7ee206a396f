"""A federation that stays up: proposing and approving jobs, and the node that runs them."""
