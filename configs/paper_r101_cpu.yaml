# The paper's model on a schedule for a CPU. AdamW teaches the random heads in far fewer steps
# than SGD, and smaller frames, fewer ROIs and bfloat16 make the steps cheaper.
_BASE_: paper_r101_detr.yaml
OUTPUT_DIR: output/paper_r101_cpu
MODEL:
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 16
INPUT:
  SIZE: (256, 256)
SOLVER:
  OPTIMIZER: AdamW
  AMP:
    ENABLED: True
  BASE_LR: 0.0005
  MAX_ITER: 1600
  STAGE_SHARES: (2, 1, 1)
  STAGE_RATES: (1, 0.2, 0.1)
  MAX_MINUTES: 60.0
  CHECKPOINT_PERIOD: 0
TEST:
  EVAL_PERIOD: 200
  MAX_VAL_IMAGES: 40
