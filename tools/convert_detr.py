#!/usr/bin/env python
"""Make starting weights for ResNet-101 or ResNet-50 from DETR's COCO-trained ResNet-50."""

from pathlib import Path

import click
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from irisrcnn.core.files import replace_atomically
from irisrcnn.modeling.detr import convert_to_resnet50, convert_to_resnet101

CONVERTERS = {"50": convert_to_resnet50, "101": convert_to_resnet101}


@click.command(help=__doc__)
@click.option("--depth", type=click.Choice(list(CONVERTERS)), default="101", show_default=True)
@click.option("-o", "--output", type=Path, show_default="output/detr_rDEPTH.pth")
def main(depth: str, output: Path | None) -> None:
    output = output or Path(f"output/detr_r{depth}.pth")
    detr = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    with replace_atomically(output) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"model": CONVERTERS[depth](detr)}, file)
    click.echo(f"wrote {output}")


if __name__ == "__main__":
    main()
