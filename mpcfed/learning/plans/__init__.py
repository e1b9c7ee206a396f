"""What is trained and how, as federation.toml says it. It needs no torch."""
