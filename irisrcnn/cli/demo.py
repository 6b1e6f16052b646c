"""The `demo` command."""

import threading
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

import click

from irisrcnn.cli.common import device_option


@click.command()
@click.option("--model", "models", multiple=True, metavar="M", help="Also offer this; repeatable.")
@device_option
@click.option("--port", type=click.IntRange(1, 65535), help="[default: the first free from 7860]")
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
def demo(models: tuple[str, ...], device: str, port: int | None, no_browser: bool) -> None:
    """Serve a page on this machine for images, videos and the webcam.

    It offers the bundled models, those given, and the finished runs in output/.
    """
    from irisrcnn.demo.app import Demo
    from irisrcnn.demo.models import load_model
    from irisrcnn.demo.serving import HOST, create_server, open_listener
    from irisrcnn.models import NAMES, RUN_MODEL

    run_directories = sorted(str(file.parent) for file in Path("output").glob(f"*/{RUN_MODEL}"))
    model_names = list(dict.fromkeys([*models, *NAMES, *run_directories]))
    for model in models:
        load_model(model, device)
    with open_listener(port) as listener, closing(Demo(model_names, device)) as application:
        server = create_server(application)
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        with suppress(KeyboardInterrupt):
            click.echo(f"The demo is at {url} until you press Ctrl-C.")
            if not no_browser:
                # Some browsers return only when they are closed.
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            server.run([listener])
