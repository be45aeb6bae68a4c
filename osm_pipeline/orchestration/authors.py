"""Run configuration that says who asks for a change, and why."""

import dagster as dg
from pydantic import Field

from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.orchestration.resources import RunContext


class AuthorConfig(dg.Config):
    actor: str | None = Field(
        None, description="Who answers for it. Default: the configured service identity."
    )
    note: str | None = Field(None, description="Why. It goes on the change set.")

    def author(self, context: RunContext) -> Author:
        return Author(self.actor, self.note, context.run.run_id)
