"""Tables as sites save them: reading, the schema, encoding, partitions and statistics."""
