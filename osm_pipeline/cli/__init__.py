"""The `osm-pipeline` command."""

import importlib
from pathlib import Path
from typing import Any

import click

from osm_pipeline._util.interruption import is_interruption, stop_on_signals
from osm_pipeline._util.processes import tune_own_process
from osm_pipeline._util.version import VERSION
from osm_pipeline.cli.formatting import say
from osm_pipeline.cli.repeats import refuse_repeats
from osm_pipeline.errors import PipelineError

SECTIONS = {
    "Run": ["demo", "up", "serve", "init", "sample"],
    "Change the store": ["load", "update", "apply", "reclassify", "switch-feed", "prune", "refresh"],
    "Look": ["status", "sql", "history", "changes", "corrections", "findings", "export", "sync"],
    "Undo and decide": ["revert", "edit", "withdraw", "quarantine", "accept", "reject", "dismiss"],
    "Keep the record": ["changesets", "redact", "forget"],
    "Verify and recover": ["impact", "reconcile", "hold", "resume", "backup", "restore"],
}
# A command's module is imported only when it runs, so that `status` starts fast.
# One that is not listed here has a module of its own name.
_SHARED_MODULES = {
    "up": ["demo", "up", "serve"],
    "start": ["init", "sample"],
    "write": ["load", "update", "apply", "reclassify", "switch-feed", "prune", "refresh"],
    "read": ["sql", "history", "changes", "corrections"],
    "steward": [*SECTIONS["Undo and decide"], *SECTIONS["Keep the record"]],
    "verify": ["impact", "reconcile", "hold", "resume"],
    "backup": ["backup", "restore"],
}
_MODULES = {
    **{name: name for names in SECTIONS.values() for name in names},
    **{name: module for module, names in _SHARED_MODULES.items() for name in names},
}
_OWN_PROCESS = object()  # as against a caller that runs the commands in its process


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            refuse_repeats(command, click.Context(command, ctx, name), rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(name, c.get_short_help_str(64)) for name, c in commands.items() if c])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PipelineError as error:
            say(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)
        except (KeyboardInterrupt, Exception) as error:
            if not is_interruption(error):
                raise
            say("Interrupted. The store is at its last whole change set.", err=True)
            ctx.exit(130)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option("--home", type=click.Path(file_okay=False, path_type=Path), help="The store's folder.")
@click.version_option(VERSION, prog_name="osm-pipeline")
def cli(home: Path | None) -> None:
    """Keep an OpenStreetMap extract current in DuckDB, and know what changed and why.

    \b
    Example:
      osm-pipeline load monaco-latest.osm.pbf
      osm-pipeline update
      osm-pipeline history way/123

    Exit codes: 0 done, 1 discrepancies or a failed check, 2 usage, 3 bad input,
    4 gap, wrong feed or expired diffs, 5 try again later.
    """
    context = click.get_current_context()
    if context.obj is _OWN_PROCESS and context.invoked_subcommand in ("load", "update", "refresh"):
        tune_own_process()


def main() -> None:
    stop_on_signals()
    cli(prog_name="osm-pipeline", obj=_OWN_PROCESS)
