"""Runs and watches the processes of `up`."""
