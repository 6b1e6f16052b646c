# The compact model for experiments: one set needs far fewer steps than the bundled mix.
_BASE_: compact.yaml
OUTPUT_DIR: output/compact_short
MODEL:
  COMPACT:
    FACES: False
SOLVER:
  MAX_ITER: 1800
  IMS_PER_BATCH: 8
  WARMUP_ITERS: 50
  CHECKPOINT_PERIOD: 0
TEST:
  EVAL_PERIOD: 150
  MAX_VAL_IMAGES: 60
  CALIBRATION_FRAMES: 400
