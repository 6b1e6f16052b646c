"""The command line: a module per command, with heavy imports inside the command."""

import importlib

import click

from irisrcnn.cli.common import report_user_errors
from irisrcnn.core.version import VERSION

_COMMANDS = (
    *("segment", "pupillometry", "evaluate", "draft", "prepare", "augment", "render"),
    *("match", "enroll", "identify", "forget"),
    *("train", "train-encoder", "export", "retune", "experiment", "bench", "demo"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module = name.replace("-", "_")
        return getattr(importlib.import_module(f"irisrcnn.cli.{module}"), module)

    def invoke(self, ctx: click.Context) -> object:
        with report_user_errors(ctx.params["debug"]):
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="irisrcnn")
@click.option("--debug", is_flag=True, help="Show tracebacks.")
def main(debug: bool) -> None:
    """Segment irises, and train and evaluate the models that do."""
