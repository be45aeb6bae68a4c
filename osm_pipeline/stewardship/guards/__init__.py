"""The guards, which judge a change set once its rows are written and before it commits."""
