# The second round of `make distilled-model`: the teacher continues, on all sets with its own first labels.
_BASE_: distilled.yaml
OUTPUT_DIR: output/teacher_2
SEED: 2
MODEL:
  META_ARCHITECTURE: TeacherRCNN
  WEIGHTS: output/teacher_1
DATALOADER:
  REPLAY:
    DRAWS_PER_FRAME: 3
    CAPACITY: 2048
INPUT:
  SCENES:
    LAST_STAGE_PLAIN_SHARE: 0.15
SOLVER:
  MAX_ITER: 2000
  IMS_PER_BATCH: 128
  BASE_LR: 0.001
  WARMUP_ITERS: 60
  STAGES: ("all",)
  STAGE_SHARES: ()
  STAGE_RATES: ()
  AVERAGE_DECAY: 0.99
  CHECKPOINT_PERIOD: 1000
TEST:
  MAX_VAL_IMAGES: 40
  CALIBRATION_FRAMES: 0
