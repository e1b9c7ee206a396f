"""How well a model predicts the sites' rows: overall, by group, and at unseen sites."""
