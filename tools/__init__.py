"""Scripts for a clone. This file puts them ahead of the `tools` that detectron2 installs."""
