# The compact model. `make model` trains the bundled weights with bundled_1.yaml to bundled_3.yaml.
_BASE_: base.yaml
OUTPUT_DIR: output/compact
MODEL:
  META_ARCHITECTURE: CompactRCNN
  WEIGHTS: timm://mobilenetv4_conv_small.e2400_r224_in1k
  COMPACT:
    WHOLE_SHAPES: True
    FACES: True
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.55
DATASETS:
  TRAIN: ("iitd", "inp", "melihoz", "unityeyes")
  TRAIN_SHARES: (0.5, 0.16, 0.21, 0.13)
  VAL: ("iitd", "inp", "melihoz:val:pupil")
  PROPORTIONS: 80-10-10
INPUT:
  SIZE: (160, 128)
  # Scenes are mirrored already.
  RANDOM_FLIP: none
  SCENES:
    ENABLED: True
    RENDERED_SHARE: 0.25
    LAST_STAGE_PLAIN_SHARE: 0.45
SOLVER:
  OPTIMIZER: AdamW
  AMP:
    ENABLED: True
  MAX_ITER: 14400
  # The second stage leaves the detector alone, and refines the masks on plainer frames.
  STAGES: ("all", "masks")
  STAGE_SHARES: (5, 1)
  STAGE_RATES: (1, 0.4)
  IMS_PER_BATCH: 16
  BASE_LR: 0.0015
  WEIGHT_DECAY: 0.03
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 150
  AVERAGE_DECAY: 0.998
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 5.0
TEST:
  EVAL_PERIOD: 2400
  MAX_VAL_IMAGES: 150
  CALIBRATION_FRAMES: 1600
