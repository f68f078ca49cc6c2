"""Click command classes, with help in sections and options that take several values."""

import itertools
from collections.abc import Sequence
from typing import Any

import click


def normalize_name(name: str) -> str:
    """Convert underscores to hyphens. YAML files and W&B sweep agents use underscores."""
    return name.replace("_", "-")


class SectionOption(click.Option):
    """An option that `--help` lists under the heading `section`."""

    def __init__(self, flags: Sequence[str], *, section: str, **attributes: Any) -> None:
        super().__init__(flags, **attributes)
        self.section = section


class Command(click.Command):
    """A command that groups its options in `--help`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click alone would parse `--out --resume` as a directory named `--resume`.
        flags_with_values = {
            flag
            for option in self.params
            if isinstance(option, click.Option)
            and not (option.is_flag or option.type is click.BOOL)
            for flag in option.opts
        }
        for flag, value in itertools.pairwise(args):
            if normalize_name(flag) in flags_with_values and value.startswith("--"):
                raise click.UsageError(f"Option {flag!r} requires an argument.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                title = option.section if isinstance(option, SectionOption) else "Options"
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


class MultiValueCommand(Command):
    """A command whose `multiple` options take space-separated values, as in `--seeds 0 1 2`.

    Click only accepts `--seeds 0 --seeds 1`, so the arguments are rewritten to that form. As with
    any other option, a later occurrence of a flag replaces an earlier one.
    """

    accumulates_values = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        multi_value_flags = {
            flag for parameter in self.params if parameter.multiple for flag in parameter.opts
        }
        occurrences_by_flag: dict[str, list[list[str]]] = {}
        destination = rewritten = list[str]()
        for argument in args:
            flag, separator, value = argument.partition("=")
            if normalize_name(flag) in multi_value_flags:
                destination = [value] if separator else []
                occurrences = occurrences_by_flag.setdefault(normalize_name(flag), [])
                occurrences.append(destination)
                continue
            if argument.startswith("--") or argument in ctx.help_option_names:
                destination = rewritten
            destination.append(argument)
        for flag, occurrences in occurrences_by_flag.items():
            if not all(occurrences):
                raise click.UsageError(f"Option {flag!r} requires an argument.")
            retained = occurrences if self.accumulates_values else occurrences[-1:]
            rewritten += [f"{flag}={value}" for values in retained for value in values]
        return super().parse_args(ctx, rewritten)


class AccumulatingCommand(MultiValueCommand):
    """A command for which `--examples A --examples B` means `--examples A B`."""

    accumulates_values = True
