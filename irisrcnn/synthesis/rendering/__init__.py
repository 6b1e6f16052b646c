"""Procedurally rendered eyes with exact masks and ellipses.

`render_eye` gives a clearly visible eye in a given pose, for tests. `render_varied_eye` gives a
"varied eye", whose anatomy, lighting and framing are all randomized, for training.
"""

from irisrcnn.synthesis.rendering.canvas import RenderedEye
from irisrcnn.synthesis.rendering.clear import render_eye
from irisrcnn.synthesis.rendering.varied import render_varied_eye

__all__ = ["RenderedEye", "render_eye", "render_varied_eye"]
