"""What is derived from the feature table. `base.py` has the protocol, and each kind has a file."""
