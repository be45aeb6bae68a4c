"""Changes that a steward makes to the elements: a file, an edit, a revert, or a decision on a case."""
