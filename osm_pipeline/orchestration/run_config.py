"""Run configuration that several jobs share."""

from typing import Any

import dagster as dg
from pydantic import Field


class AuthorConfig(dg.Config):
    actor: str | None = Field(None, description="Who is responsible. Default: the setting `actor`.")
    note: str | None = Field(None, description="Why. It goes on the change set.")

    def keywords(self) -> dict[str, Any]:
        """The fields are named as `Pipeline` names them. A field that is left empty counts as not given."""
        return {name: value for name, value in self.model_dump().items() if value != ""}
