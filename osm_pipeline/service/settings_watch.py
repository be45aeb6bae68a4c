"""Notices edits of a running service's settings, and says what becomes of each."""

from collections.abc import Callable

from osm_pipeline._util.files import stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.orchestration.build import build_definitions
from osm_pipeline.orchestration.instance import instance_file
from osm_pipeline.region.notices import other_region_in_settings
from osm_pipeline.store.state_file import read_state


class SettingsWatch:
    def __init__(self, home: Home, say: Callable[[str], None]) -> None:
        self.home, self._say = home, say  # it has the last settings that could be read
        self._settings, self._instance = self._stamp(), stamp_of(instance_file(home))

    def has_new_settings(self) -> bool:
        """Whether they have changed since the last call, and can be used."""
        if self._instance != (stamp := stamp_of(file := instance_file(self.home))):
            self._instance = stamp
            self._say(f"{file} has changed. Dagster reads it only when it starts, so stop and start again.")
        if self._settings == (stamp := self._stamp()):
            return False
        self._settings, home = stamp, Home(self.home.path)
        try:
            files = home.product_files
            if files != self.home.product_files:
                self._settings = stamp_of(home.settings_file, *files)
            self.home = home
            build_definitions(home.path)
            if (state := read_state(home)) and (warning := other_region_in_settings(home, state)):
                self._say(f"Warning: {warning}")
        except PipelineError as error:
            self._say(f"The changed settings cannot be used: {error}")
            return False
        return True

    def _stamp(self) -> str:
        return stamp_of(self.home.settings_file, *self.home.product_files)
