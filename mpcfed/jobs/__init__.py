"""What a job is, and the one runner that carries every job out."""
