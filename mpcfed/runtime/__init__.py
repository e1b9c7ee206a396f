"""A party's long-lived node: its driver, its store and its journal."""
