"""The settings that become part of Dagster's definitions. All others are read by each tick and run."""

from osm_pipeline._util.files import stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.config.products import ProductSettings


def defining_settings(home: Home) -> object:
    """A value that differs once the loaded assets or schedules may be out of date."""
    settings = home.settings
    products = [getattr(settings, section) for section in ProductSettings.__struct_fields__]
    crons = settings.checks.reconcile_cron, settings.housekeeping.cron, settings.backup.cron
    switches = bool(settings.backup.folder), bool(settings.postgis.url), bool(settings.delta.location)
    return products, stamp_of(*home.product_files), crons, switches, settings.checks.fresh_within_hours
