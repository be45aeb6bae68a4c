"""The transactions that change the store: load, apply, reclassify, switch feeds, repair."""
