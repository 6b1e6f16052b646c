# Varkarakis et al., as published. They give no batch size; a small one takes the most steps.
_BASE_: base.yaml
OUTPUT_DIR: output/fcn
MODEL:
  META_ARCHITECTURE: IrisFCN
  MASK_THRESHOLD: 0.55
DATASETS:
  PROPORTIONS: 70-20-10
INPUT:
  SIZE: (160, 120)
  RANDOM_FLIP: none
  OFF_AXIS:
    RECIPE: infrared
SOLVER:
  OPTIMIZER: Adam
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.0
  IMS_PER_BATCH: 2
  MAX_ITER: 100000
  MAX_MINUTES: 90.0
  PATIENCE: 4
TEST:
  MAX_VAL_IMAGES: 100
