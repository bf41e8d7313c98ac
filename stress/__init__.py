"""Processes and threads use two stores at once, while some are killed, stopped or forked. See `python -m stress -h`."""
