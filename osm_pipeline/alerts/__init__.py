"""What is posted to `alerts.webhook`. Every alert goes through the outbox, with or without Dagster.

Only `collect.py` and what it imports read the store. The rest imports nothing slow, for an idle poll.
"""
