# The first round of `make distilled-model`: the teacher, on the sets that have masks. Without mrl's open eyes,
# its closed ones would teach that its cameras never show an iris.
_BASE_: teacher_2.yaml
OUTPUT_DIR: output/teacher_1
SEED: 1
MODEL:
  WEIGHTS: compact
  REINITIALIZE: ("roi_heads", "shapes")
DATASETS:
  TRAIN: ("iitd", "inp", "melihoz", "unityeyes", "mrgaze", "london", "photos")
  TRAIN_SHARES: (36, 10, 14, 12, 10, 12, 6)
  VAL: ("iitd", "inp", "melihoz:val:pupil", "mrgaze")
INPUT:
  SCENES:
    RENDERED_SHARE: 0.33
SOLVER:
  MAX_ITER: 2400
  BASE_LR: 0.0015
