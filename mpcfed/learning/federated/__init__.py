"""Training as a job, and the record of its rounds."""
