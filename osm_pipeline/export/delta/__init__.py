"""`sync --delta`: keeps the rows of any number of regions in one set of Delta tables.

deltalake keeps each table's log, and makes a commit atomic. We choose the files, so that a sync rewrites few.
"""
