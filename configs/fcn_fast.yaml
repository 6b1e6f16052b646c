# The same network and data, with a loss and a schedule that converge on a CPU. Bundled as "fcn".
_BASE_: fcn.yaml
OUTPUT_DIR: output/fcn_fast
MODEL:
  FCN:
    LOSS: bce
SOLVER:
  BASE_LR: 0.001
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  MAX_ITER: 5000
  PATIENCE: 0
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 1.0
TEST:
  EVAL_PERIOD: 1000
