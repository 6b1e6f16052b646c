# The bundled model's first round: from release 0.1.0's weights, with the eyes that those labelled.
_BASE_: compact.yaml
OUTPUT_DIR: output/bundled_1
MODEL:
  WEIGHTS: output/release/compact.pth
  COMPACT:
    FACES: False
DATASETS:
  TRAIN:
    - iitd
    - inp
    - melihoz
    - unityeyes
    - mrgaze
    - london
    - output/labels/mrl_1:train:open
    - output/labels/mrl_1:train:open-glasses
    - mrl:train:shut
    - mrl:train:shut-glasses
    - photos
  TRAIN_SHARES: (28, 7, 9, 5, 9, 14, 6, 4, 6, 5, 7)
  VAL: ("iitd", "inp", "melihoz:val:pupil", "mrgaze")
INPUT:
  SCENES:
    NEGATIVE_SHARE: 0.1
    OFF_AXIS_SHARE: 0.5
    LAST_STAGE_PLAIN_SHARE: 0.1
SOLVER:
  MAX_ITER: 6000
  STAGES: ("all",)
  STAGE_SHARES: ()
  STAGE_RATES: ()
  AVERAGE_DECAY: 0.995
TEST:
  EVAL_PERIOD: 2000
