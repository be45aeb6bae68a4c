"""The `serve` command."""

from contextlib import suppress
from urllib.parse import urlsplit

import click

from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.options import with_home
from osm_pipeline.config.home import DAGSTER_URL_VARIABLE, Home


def _web_address(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    with suppress(ValueError):
        if not url or (urlsplit(url).scheme in ("http", "https") and urlsplit(url).netloc):
            return url
    raise click.BadParameter("give a URL such as http://127.0.0.1:3000.")


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="P", help="[default: 3001, or else a free one]"
)
@click.option(
    "--dagster-url",
    envvar=DAGSTER_URL_VARIABLE,
    show_envvar=True,
    callback=_web_address,
    metavar="URL",
    help="Where Dagster runs, to link each change set to its run.",
)
@with_home
def serve(home: Home, port: int | None, dagster_url: str | None) -> None:
    """Serve the map, read-only, on 127.0.0.1.

    It follows the published copy and the tiles as they change, and waits for them if the store
    is still loading.

    \b
    Example:
      osm-pipeline serve
      osm-pipeline serve --port 8080 --dagster-url http://127.0.0.1:3000
    """
    with suppress(KeyboardInterrupt):  # Ctrl-C and SIGTERM are how a server ends
        from osm_pipeline.web.app import create_app
        from osm_pipeline.web.server import listen, run, url_of

        app = create_app(home, dagster_url)
        with listen(port) as listener:
            say(f"The map is at {url_of(listener)}")
            run(app, listener)
