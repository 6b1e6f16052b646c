# The paper's recipe without the model zoo: the ResNet comes from DETR, trained on COCO, and the
# heads start from random weights. First run: python tools/convert_detr.py
_BASE_: paper_r101.yaml
OUTPUT_DIR: output/paper_r101_detr
MODEL:
  WEIGHTS: output/detr_r101.pth
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    STRIDE_IN_1X1: False
INPUT:
  FORMAT: RGB
SOLVER:
  BASE_LR: 0.005
  STAGE_RATES: (1, 0.3, 0.2)
  WARMUP_ITERS: 30
  LR_SCHEDULER_NAME: WarmupCosineLR
