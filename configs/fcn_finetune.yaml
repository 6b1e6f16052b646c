# The paper's step from near-infrared to visible light, with melihoz in the place of UBIRIS.
_BASE_: fcn.yaml
OUTPUT_DIR: output/fcn_finetune
MODEL:
  WEIGHTS: output/fcn
  MASK_THRESHOLD: 0.4
DATASETS:
  TRAIN: ("melihoz",)
INPUT:
  OFF_AXIS:
    RECIPE: visible
SOLVER:
  BASE_LR: 0.00005
TEST:
  EVAL_PERIOD: 200
