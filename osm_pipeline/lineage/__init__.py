"""The record of what changed: change sets, intervals, causes, and the checks that prove it."""
