from pathlib import Path

import click

from irisrcnn.recognition.enrollment import forget_names
from irisrcnn.recognition.gallery import Gallery


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option(
    "--gallery", "path", type=click.Path(True, dir_okay=False, path_type=Path), required=True
)
def forget(names: tuple[str, ...], path: Path) -> None:
    """Remove names and all their codes from a gallery. DIRECTORY/ is every name below it.

    If a removed eye is also enrolled under another name, that name is reported and kept.
    """
    with Gallery.editing(path) as gallery:
        initial_count = len(gallery)
        remaining_names = forget_names(gallery, names)
    removed_count = initial_count - len(gallery)
    click.echo(f"{removed_count} removed; {len(gallery)} in {click.format_filename(path)}")
    for name, other_names in remaining_names.items():
        others = ", ".join(f"'{other_name}'" for other_name in other_names)
        click.echo(click.format_filename(f"the same eye as '{name}' remains as {others}"))
