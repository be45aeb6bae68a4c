"""Products derived from the feature table, each refreshed only where its edges' rules say so.

`graph.graph_of` lists products and edges, and imports nothing heavy. `survey.plan_pending` and
`survey.plan_for` say what a refresh would do, `refresh.refresh` does it, `compare.compare_with_rebuild`
checks the outcome, and `tiles.expiry.dirty_tiles` lists the tiles that change sets touched.
"""
