title: Train on one set, test on all
settings: {DATASETS.PROPORTIONS: 40-30-30}
models:
  r101:
    config: paper_r101_cpu
    # Outside IITD, the curve flattens only in a fourth stage, as long as the first three.
    settings_for:
      melihoz: &four_stages
        SOLVER.STAGES: [heads, res4+, all, all]
        SOLVER.STAGE_SHARES: [2, 1, 1, 4]
        SOLVER.STAGE_RATES: [1, 0.2, 0.1, 0.2]
        SOLVER.MAX_ITER: 1600
        TEST.EVAL_PERIOD: 100
      unityeyes: *four_stages
      inp: {<<: *four_stages, SOLVER.MAX_ITER: 960, TEST.EVAL_PERIOD: 60}
  compact:
    config: compact_short
    settings_for: {unityeyes: {SOLVER.MAX_ITER: 4200, TEST.EVAL_PERIOD: 350}}
  fcn:
    config: fcn_fast
    settings:
      # Every marked pixel counts, as in the paper.
      MODEL.ROI_HEADS.SCORE_THRESH_TEST: 0
      SOLVER.AMP.ENABLED: true
      SOLVER.STAGES: [all, all]
      SOLVER.STAGE_SHARES: [1, 2]
      SOLVER.MAX_ITER: 9000
      TEST.EVAL_PERIOD: 300
      TEST.MAX_VAL_IMAGES: 50
    settings_for:
      iitd: {SOLVER.STAGE_SHARES: [1, 1], SOLVER.MAX_ITER: 6000}
      # The paper's recipe and threshold for visible light.
      melihoz: &visible {INPUT.OFF_AXIS.RECIPE: visible, MODEL.MASK_THRESHOLD: 0.4}
      unityeyes: *visible
train: [iitd, inp, melihoz, unityeyes]
test: [iitd, inp, "melihoz:test:pupil", unityeyes]
