"""The index beside the store, with which a look-up costs the same however large the store is.

The store stays the only truth. Each file of the index is made from committed rows and never changed, and each
look-up also reads the few rows that were added since. So a kill or a rollback leaves nothing to undo.
"""
