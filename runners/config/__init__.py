"""Reading a config, checking it, and building its objects."""
