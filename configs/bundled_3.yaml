# The bundled model's last round: the second round's weights, and the eyes that those labelled.
_BASE_: bundled_2.yaml
OUTPUT_DIR: output/bundled_3
SEED: 2
MODEL:
  WEIGHTS: output/bundled_2
DATASETS:
  TRAIN:
    - iitd
    - inp
    - melihoz
    - unityeyes
    - mrgaze
    - london
    - output/labels/mrl_3:train:open
    - output/labels/mrl_3:train:open-glasses
    - mrl:train:shut
    - mrl:train:shut-glasses
    - photos
INPUT:
  SCENES:
    LAST_STAGE_PLAIN_SHARE: 0.5
SOLVER:
  MAX_ITER: 10000
  STAGES: ("all", "masks")
  STAGE_SHARES: (3, 1)
  STAGE_RATES: (1, 0.35)
TEST:
  EVAL_PERIOD: 2500
