title: Three models on one off-axis set
augmented:
  published: {dataset: iitd}
  no_contrast: {dataset: iitd, contrast: false}
# The fixed set is all the augmentation there is.
settings:
  DATASETS.PROPORTIONS: 70-20-10
  INPUT.OFF_AXIS.RECIPE: none
  INPUT.SCENES.ENABLED: false
  INPUT.RANDOM_FLIP: none
  TEST.MAX_VAL_IMAGES: 60
models:
  r101:
    config: paper_r101_cpu
    # The curve flattens only in a fourth stage, as long as the first three.
    settings:
      SOLVER.STAGES: [heads, res4+, all, all]
      SOLVER.STAGE_SHARES: [2, 1, 1, 4]
      SOLVER.STAGE_RATES: [1, 0.2, 0.1, 0.2]
      SOLVER.MAX_ITER: 2240
      TEST.EVAL_PERIOD: 140
      TEST.MAX_VAL_IMAGES: 40
  compact: &compact {config: compact_short}
  fcn:
    config: fcn_fast
    settings:
      # Every marked pixel counts, as in the paper.
      MODEL.ROI_HEADS.SCORE_THRESH_TEST: 0
      SOLVER.AMP.ENABLED: true
      SOLVER.STAGES: [all, all]
      SOLVER.MAX_ITER: 10000
      TEST.EVAL_PERIOD: 500
  compact, frontal only: {<<: *compact, train: iitd}
train: [published]
test:
  - published:test:original
  - published:test:off-axis
  - published:test:off-axis-unconstrained
  - no_contrast:test:off-axis-unconstrained
