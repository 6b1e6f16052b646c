"""`irisrcnn export`."""

from pathlib import Path

import click

from irisrcnn.cli.common import FILE, refuse_existing
from irisrcnn.cli.train import import_extensions, import_option


@click.command()
@click.argument("run")
@click.option("-o", "--output", type=FILE, help="A new ONNX file.  [default: RUN/model.onnx]")
@import_option
def export(run: str, output: Path | None, extensions: tuple[str, ...]) -> None:
    """Export a run's best checkpoint, or a .pth file, to ONNX, and check it against torch."""
    from irisrcnn.modeling.checkpoints import restore_model
    from irisrcnn.modeling.export import export_onnx
    from irisrcnn.models import RUN_MODEL

    if output is not None:
        refuse_existing(output)
    elif Path(run).is_dir():
        output = Path(run, RUN_MODEL)
    else:
        raise click.UsageError(f"{run} is not a run directory, so give -o MODEL.onnx")
    import_extensions(extensions)
    export_onnx(*restore_model(run), output)
    click.echo(f"{output}: agrees with torch")
