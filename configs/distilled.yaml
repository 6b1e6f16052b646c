# The last round of `make distilled-model`. tools/distillation/labelled_sets.py defines the
# sets that only the teacher has labelled, so tools/train_net.py cannot run this config.
_BASE_: compact_gpu.yaml
OUTPUT_DIR: output/distilled
SEED: 3
MODEL:
  WEIGHTS: compact
DATASETS:
  TRAIN:
    - iitd:train
    - inp:train
    - melihoz:train
    - unityeyes:train
    - mrgaze:train
    - london:train
    - london-smiling:train
    - generated-eyes:train:eyes
    - generated-faces:train:faces
    - mrl-open:train:open
    - mrl-open:train:open-glasses
    - mrl:train:shut
    - mrl:train:shut-glasses
    - photos:train
  TRAIN_SHARES: (26, 6, 8, 4, 6, 6, 3, 15, 6, 4, 3, 4, 3, 6)
  VAL: ("iitd", "inp", "melihoz:val:pupil", "mrgaze")
DATALOADER:
  REPLAY:
    CAPACITY: 16384
INPUT:
  SCENES:
    NEGATIVE_SHARE: 0.1
    OFF_AXIS_SHARE: 0.45
    LAST_STAGE_PLAIN_SHARE: 0.3
SOLVER:
  MAX_ITER: 36000
  STAGE_SHARES: (6, 1)
  STAGE_RATES: (1, 0.15)
TEST:
  EVAL_PERIOD: 0
  CALIBRATION_FRAMES: 3000
