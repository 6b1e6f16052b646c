"""Entry point: `python -m benchmarks NAME` runs the click command `main` of benchmarks/NAME.py."""

import ast
import importlib
from pathlib import Path

import click

from irisrcnn.core.errors import IrisError


def find_commands() -> dict[str, str]:
    """Map the name of each module that defines `main` to its docstring, without importing it."""
    commands = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(getattr(statement, "name", None) == "main" for statement in module.body):
            commands[path.stem.replace("_", "-")] = ast.get_docstring(module) or ""
    return commands


class LazyGroup(click.Group):
    """Imports only the selected benchmark, because some need optional dependencies."""

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name.replace("_", "-") not in find_commands():
            return None
        return importlib.import_module(f"benchmarks.{name.replace('-', '_')}").main

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summaries = [(name, text.partition("\n")[0]) for name, text in find_commands().items()]
        with formatter.section("Benchmarks"):
            formatter.write_dl(summaries)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except IrisError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=LazyGroup, context_settings={"show_default": True})
def main() -> None:
    """Measure the figures in the docs. DETECTRON2_DATASETS names the directory of the datasets."""


if __name__ == "__main__":
    main()
