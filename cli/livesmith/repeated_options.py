"""Refuses an option that takes one value and is given several. The parser would keep the last."""

from collections import Counter
from typing import Any

from typer.core import TyperGroup, TyperOption

from livesmith_runtime.errors import InputError


class RefusingRepeats(TyperGroup):
    """For the top of the command line. It covers the commands of groups below it too."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        resolved = super().resolve_command(ctx, args)
        name, command, rest = resolved
        while isinstance(command, TyperGroup) and rest:
            name, command, rest = f"{name} {rest[0]}", command.get_command(ctx, rest[0]), rest[1:]
        if command is not None and not isinstance(command, TyperGroup):
            # Leniently: any other mistake is for the real parse to report.
            trial = command.context_class(command, parent=ctx, resilient_parsing=True)
            *_, given = command.make_parser(trial).parse_args(list(rest))
            for option, count in Counter(given).items():
                takes_one = isinstance(option, TyperOption) and not (
                    option.multiple or option.is_flag
                )
                if takes_one and count > 1:
                    raise InputError(
                        f"`livesmith {name}` takes one {option.opts[0]}, and was given {count}.",
                        hint="Give it once, or run the command once for each value.",
                    )
        return resolved
