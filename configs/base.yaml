# What the three models share.
VERSION: 2
SEED: 0
MODEL:
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.5
DATASETS:
  TRAIN: ("iitd",)
DATALOADER:
  # Automatic: none on a CPU, where a worker takes a core from training, and many on a GPU.
  NUM_WORKERS: -1
SOLVER:
  STEPS: ()
  WARMUP_ITERS: 0
  CHECKPOINT_PERIOD: 100
TEST:
  EVAL_PERIOD: 500
