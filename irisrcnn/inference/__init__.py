"""Running a model on images and videos.

Terms used in this package:
    frame: The whole input image.
    view: A rectangular region of the frame that the detector runs on.
    thumbnail: A view, resized to the detector's input size.
    zoom: A factor on the sides of that input size.
    proposal: A candidate iris box from the detector.
    window: A proposal's box with a margin, which is cropped for the heads.
    heads: The second network, which predicts a crop's class score, masks and ellipses.
    maps: The heads' logits of the visible disc (iris and pupil), the whole pupil and the whole
        limbus.
    close-up: An iris that is large in its frame and has a confident score.
    crowd: More than two irises in one frame.
"""
