# All three stages in a few minutes on a CPU. It checks a set-up; it is not a result.
_BASE_: paper_r101_detr.yaml
OUTPUT_DIR: output/paper_r101_quick
MODEL:
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 16
SOLVER:
  MAX_ITER: 100
  STAGE_SHARES: (8, 1, 1)
  IMS_PER_BATCH: 1
  WARMUP_ITERS: 10
TEST:
  MAX_VAL_IMAGES: 8
