"""Runs a test's own code just before and after each commit."""

from osm_pipeline.store.database import Database


def on_commit(monkeypatch, before=lambda: None, after=lambda db: None):
    execute = Database.execute

    def with_hooks(db, sql, *arguments, **tables):
        if sql == "COMMIT":
            before()
        execute(db, sql, *arguments, **tables)
        if sql == "COMMIT":
            after(db)

    monkeypatch.setattr(Database, "execute", with_hooks)
