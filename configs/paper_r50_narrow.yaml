# The paper's design at a third of the cost, for ablations: ResNet-50, and heads a quarter as wide.
# First run: python tools/convert_detr.py --depth 50
_BASE_: paper_r101_cpu.yaml
OUTPUT_DIR: output/paper_r50_narrow
MODEL:
  WEIGHTS: output/detr_r50.pth
  RESNETS:
    DEPTH: 50
  FPN:
    OUT_CHANNELS: 64
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 48
  ROI_BOX_HEAD:
    FC_DIM: 256
  ROI_MASK_HEAD:
    CONV_DIM: 64
SOLVER:
  BASE_LR: 0.001
  MAX_ITER: 800
  STAGE_RATES: (1, 0.1, 0.05)
TEST:
  EVAL_PERIOD: 100
