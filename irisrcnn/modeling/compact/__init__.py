"""The compact Mask R-CNN."""
