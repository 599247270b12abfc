"""One adapter per program that writes logs. Each recognizes its own files and states that program's rules.

A trainer's adapter has `read_logs(directory, options)`, which returns no log for another writer's directory.
A tracker's adapter has a `Store` for its database, and `matches_export` and `read_export` for its tables.
"""
