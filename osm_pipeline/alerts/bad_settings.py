"""Tells the webhook that the settings cannot be used, as long as their section on alerts still can."""

from contextlib import suppress

import msgspec

from osm_pipeline._util.files import stamp_of
from osm_pipeline.alerts import webhook
from osm_pipeline.alerts.alert import Alert
from osm_pipeline.config.home import Home
from osm_pipeline.config.service import AlertSettings
from osm_pipeline.config.settings import Settings
from osm_pipeline.config.toml_file import read_toml
from osm_pipeline.errors import PipelineError


class _AlertsAlone(msgspec.Struct):
    alerts: AlertSettings = AlertSettings()


def post_bad_settings(home: Home, why: str) -> None:
    """Once for each state of the file. The caller reports `why` as well, so a failure here is no news."""
    with suppress(PipelineError):
        if (alerts := read_toml(home.settings_file, _AlertsAlone).alerts).webhook:
            incident, text = f"settings/{stamp_of(home.settings_file)}", f"The settings cannot be used. {why}"
            usable = home.with_settings(Settings(alerts=alerts))
            webhook.post(usable, [Alert.of(incident, "run_failure", text, None)])
