# Visible light again, on the schedule that converges on a CPU.
_BASE_: fcn_finetune.yaml
OUTPUT_DIR: output/fcn_fast_finetune
MODEL:
  WEIGHTS: output/fcn_fast
  FCN:
    LOSS: bce
SOLVER:
  BASE_LR: 0.0005
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 1400
  PATIENCE: 0
