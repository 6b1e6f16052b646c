# The bundled model's second round: the first round's weights and labels, and a head for faces.
_BASE_: bundled_1.yaml
OUTPUT_DIR: output/bundled_2
SEED: 1
MODEL:
  WEIGHTS: output/bundled_1
  COMPACT:
    FACES: True
DATASETS:
  TRAIN:
    - iitd
    - inp
    - melihoz
    - unityeyes
    - mrgaze
    - london
    - output/labels/mrl_2:train:open
    - output/labels/mrl_2:train:open-glasses
    - mrl:train:shut
    - mrl:train:shut-glasses
    - photos
  TRAIN_SHARES: (34, 7, 9, 4, 8, 14, 6, 4, 5, 4, 5)
SOLVER:
  MAX_ITER: 1700
  AVERAGE_DECAY: 0.998
TEST:
  EVAL_PERIOD: 1700
