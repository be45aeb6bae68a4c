"""Refuses an option that takes one value and is given several. click would keep the last in silence."""

import copy

import click


def refuse_repeats(command: click.Command, context: click.Context, arguments: list[str]) -> None:
    """`context` is the command's own. Any other fault in the arguments is left to the real parse."""
    single = [each for each in command.params if isinstance(each, click.Option) and not each.multiple]
    collecting = copy.copy(command)
    collecting.params = [copy.copy(each) if each in single else each for each in command.params]
    for each in collecting.params:
        each.multiple = isinstance(each, click.Option)
    lenient = click.Context(collecting, resilient_parsing=True)
    given = collecting.make_parser(lenient).parse_args([*arguments])[0]
    for option in single:
        if isinstance(values := given.get(option.name or ""), list) and len(set(values)) > 1:
            # The values stay out of the message, since a URL may hold a password.
            flags = "/".join((*option.opts, *option.secondary_opts))
            raise click.UsageError(
                f"{flags} is given more than once, and takes one value. Choose one.", context
            )
