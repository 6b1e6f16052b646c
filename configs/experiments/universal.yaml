title: From visible light to near-infrared by retuning the heads
settings: {DATASETS.PROPORTIONS: 40-30-30}
models:
  r101:
    config: paper_r101_cpu
    # The curve flattens only in a fourth stage, as long as the first three.
    settings:
      SOLVER.STAGES: [heads, res4+, all, all]
      SOLVER.STAGE_SHARES: [2, 1, 1, 4]
      SOLVER.STAGE_RATES: [1, 0.2, 0.1, 0.2]
      SOLVER.MAX_ITER: 1920
      TEST.EVAL_PERIOD: 120
    # The 80 steps of `irisrcnn retune` leave this model's curve rising.
    retune_settings:
      SOLVER.STAGES: [heads, heads]
      SOLVER.MAX_ITER: 480
      SOLVER.BASE_LR: 0.0005
      TEST.EVAL_PERIOD: 60
      TEST.MAX_VAL_IMAGES: 30
    # Three sets take longer to learn than one, and a lower rate disturbs the old ones less.
    mixed_settings:
      SOLVER.STAGES: [heads]
      SOLVER.MAX_ITER: 600
      SOLVER.BASE_LR: 0.0003
      TEST.EVAL_PERIOD: 150
  compact:
    config: compact_short
    settings: {SOLVER.MAX_ITER: 4200, TEST.EVAL_PERIOD: 350}
    rehearse: true
train: [[melihoz, unityeyes]]
retune: {dataset: iitd, images: [10, 25, 50, 100], old_shares: [0, 0.5], mixed_images: [100]}
test: [iitd, inp, "melihoz:test:pupil", unityeyes]
