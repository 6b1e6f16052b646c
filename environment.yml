# The full environment. detectron2's makers publish nothing on PyPI, so it comes from conda-forge.
# For CUDA, see docs/install.md.
name: irisrcnn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - detectron2 0.6.* cpu*
  - pytorch >=2.9 cpu*
  - torchvision
  - pycocotools
  # detectron2.model_zoo imports pkg_resources, which setuptools 82 removed.
  - setuptools <82
  - pip
  - pip:
      - --editable .[train,demo,test,dev]
