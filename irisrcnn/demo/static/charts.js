// SVG charts. They are drawn at their size on the screen, so their text is never scaled.

import { createHtml, createSvg, setChildren } from "./dom.js";

const MARGIN = { left: 40, right: 12, top: 24, bottom: 44 };
const MIN_TICK_SPACING_PX = 70;
const MAX_Y_TICKS = 5;
// As a fraction of the peak, so that a rare distance remains visible.
const MIN_BAR_HEIGHT = 0.012;

export const createLegendKey = (className, label) => createHtml("span", { class: `key ${className}` }, label);

/** The base class. A subclass implements `createShapes(data)`. */
class Chart {
  constructor(label, ...captions) {
    this.plot = createSvg("svg", { role: "img", "aria-label": label });
    this.element = createHtml("figure", { class: "chart" }, this.plot, captions);
    new ResizeObserver(([{ contentRect }]) => {
      this.size = contentRect;
      this.render();
    }).observe(this.plot);
  }

  setData(data) {
    this.data = data;
    this.render();
  }

  render() {
    if (this.data && this.size?.width) setChildren(this.plot, this.createShapes(this.data));
  }

  /** Set `scaleX` and `scaleY`, and return the grid and labels. No `yTitle` means no y ticks. */
  createAxes(xRange, yRange, xTitle, yTitle) {
    const right = this.size.width - MARGIN.right;
    this.bottom = this.size.height - MARGIN.bottom;
    this.scaleX = createLinearScale(xRange, MARGIN.left, right);
    this.scaleY = createLinearScale(yRange, this.bottom, MARGIN.top);
    const yTicks = yTitle ? computeTicks(yRange, MAX_Y_TICKS) : [yRange[0]];
    const gridLines = yTicks.flatMap((value) => [
      createSvg("path", { class: "grid", d: `M${MARGIN.left} ${this.scaleY(value)}H${right}` }),
      yTitle && createLabel(MARGIN.left - 8, this.scaleY(value) + 4, "end", value),
    ]);
    const xLabels = computeTicks(xRange, right / MIN_TICK_SPACING_PX).map((value) =>
      createLabel(this.scaleX(value), this.bottom + 17, "middle", value),
    );
    const titles = [createLabel(right, this.bottom + 40, "end", xTitle), yTitle && createLabel(0, 12, "start", yTitle)];
    return [...gridLines, ...xLabels, ...titles];
  }

  createVerticalLine(className, value) {
    return createSvg("path", { class: className, d: `M${this.scaleX(value)} ${MARGIN.top}V${this.bottom}` });
  }
}

/**
 * Values over time. Data: `series`, each {eyeId, time, values, className, isLine} with null in gaps;
 * `blinks` as [start, duration]; `timeRange`; `title`; `emptyText`; and optionally `cursorTime`.
 * Times are in seconds.
 */
export class TraceChart extends Chart {
  createShapes({ series, blinks, timeRange, title, emptyText, cursorTime }) {
    const values = series.flatMap((entry) => entry.values).filter((value) => value !== null);
    const [min, max] = values.length ? [Math.min(...values), Math.max(...values)] : [2, 7];
    // Padded, and rounded outwards to multiples of 0.5.
    const valueRange = [Math.floor(2 * min - 0.5) / 2, Math.ceil(2 * max + 0.5) / 2];
    const axes = this.createAxes(timeRange, valueRange, "Seconds", title);
    const centerX = this.scaleX((timeRange[0] + timeRange[1]) / 2);
    return [
      ...axes,
      ...blinks.map((blink) => this.createBlinkBand(blink)),
      ...series.map((entry) => this.createSeriesPath(entry)),
      !values.length && createLabel(centerX, (MARGIN.top + this.bottom) / 2 - 6, "middle", emptyText),
      cursorTime !== undefined && this.createVerticalLine("cursor", cursorTime),
    ];
  }

  createBlinkBand([start, duration]) {
    const x = Math.max(this.scaleX(start), MARGIN.left);
    const width = Math.max(this.scaleX(start + duration) - x, 1);
    return createSvg("rect", { class: "blink", x, width, y: MARGIN.top, height: this.bottom - MARGIN.top });
  }

  createSeriesPath({ eyeId, time, values, className, isLine }) {
    const segments = values.map((value, index) => {
      if (value === null) return "";
      const point = `${this.scaleX(time[index]).toFixed(1)} ${this.scaleY(value).toFixed(1)}`;
      const continuesLine = isLine && index > 0 && values[index - 1] !== null;
      return continuesLine ? `L${point}` : `M${point}h0`;
    });
    return createSvg("path", { class: `${className} eye-${eyeId % 2}`, d: segments.join("") });
  }
}

/** One distance over the genuine and impostor histograms. Data: {scores, threshold, distance}. */
export class ScoreChart extends Chart {
  createShapes({ scores, threshold, distance }) {
    const maxDistance = Math.max(scores.genuine.length * scores.step, distance);
    return [
      ...this.createAxes([0, maxDistance], [0, 1.05], "Distance", ""),
      ...["genuine", "impostor"].map((kind) => this.createHistogram(kind, scores[kind], scores.step)),
      this.createVerticalLine("threshold", threshold),
      createLabel(this.scaleX(threshold) - 6, MARGIN.top + 24, "end", `threshold ${threshold.toFixed(3)}`),
      this.createVerticalLine("cursor pair", distance),
      createLabel(this.scaleX(distance), MARGIN.top - 8, "middle", "this pair", "strong"),
    ];
  }

  /** The histogram is scaled to its own peak. */
  createHistogram(className, counts, binWidth) {
    const peak = Math.max(...counts);
    const bars = counts.map((count, index) => {
      const height = count && Math.max(count / peak, MIN_BAR_HEIGHT);
      return `V${this.scaleY(height)}H${this.scaleX((index + 1) * binWidth)}`;
    });
    const baseline = this.scaleY(0);
    return createSvg("path", { class: className, d: `M${this.scaleX(0)} ${baseline}${bars.join("")}V${baseline}Z` });
  }
}

const createLabel = (x, y, anchor, text, className = "") =>
  createSvg("text", { x, y, "text-anchor": anchor, class: className }, String(text));

/** Return a function that maps [min, max] to the pixel range from `start` to `end`. */
const createLinearScale = ([min, max], start, end) => (value) => start + ((value - min) / (max - min || 1)) * (end - start);

/** Return about `maxCount` or fewer ticks, spaced by 1, 2 or 5 times a power of ten. */
function computeTicks([min, max], maxCount) {
  const minStep = (max - min || 1) / maxCount;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const firstMultiple = Math.ceil(min / step);
  const length = Math.floor(max / step + 1e-9) - firstMultiple + 1;
  return Array.from({ length }, (_, index) => Number(((firstMultiple + index) * step).toPrecision(12)));
}
