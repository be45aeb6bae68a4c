"""Helpers that know nothing about OSM: arrays, atomic files, and text that stays text."""
