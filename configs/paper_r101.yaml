# Ahmad and Fuller: COCO-pretrained Mask R-CNN with ResNet-101 FPN, trained in three stages.
_BASE_: base.yaml
OUTPUT_DIR: output/paper_r101
MODEL:
  META_ARCHITECTURE: PaperRCNN
  WEIGHTS: detectron2://COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x/138205316/model_final_a3ec72.pkl
  MASK_ON: True
  BACKBONE:
    NAME: build_resnet_fpn_backbone
    # The stages do the freezing.
    FREEZE_AT: 0
  RESNETS:
    DEPTH: 101
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[64], [128], [256]]
    ASPECT_RATIOS: [[1.0]]
  RPN:
    IN_FEATURES: [p3, p4, p5]
    PRE_NMS_TOPK_TRAIN: 500
    POST_NMS_TOPK_TRAIN: 200
    PRE_NMS_TOPK_TEST: 200
    POST_NMS_TOPK_TEST: 48
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 48
    NMS_THRESH_TEST: 0.3
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
  ROI_MASK_HEAD:
    NUM_CONV: 4
    POOLER_RESOLUTION: 14
SOLVER:
  STAGES: ("heads", "res4+", "all")
  MAX_ITER: 12000
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  MOMENTUM: 0.9
  WEIGHT_DECAY: 0.0001
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 5.0
