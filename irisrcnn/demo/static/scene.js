// A frame with its overlay, and a card for each eye. A "view" is the JSON that views.py builds.

import { createHtml, createNote, createSvg, formatSentence, setChildren, setText, skipUnchanged } from "./dom.js";
import { formatValue } from "./units.js";

const LAYERS = ["sclera", "iris", "pupil", "limbus"];
const BOUNDARIES = ["pupil", "limbus"];
// Column suffixes and columns of irises.csv, with their labels.
const ELLIPSE_LABELS = {
  x: "Centre x, px",
  y: "Centre y, px",
  major: "Semi-major axis, px",
  minor: "Semi-minor axis, px",
  angle: "Angle, degrees",
  confidence: "Confidence, 0–1",
};
const IRIS_LABELS = {
  pupil_ratio: "Pupil radius ÷ limbus radius",
  usable_area: "Usable area, 0–1",
  sharpness: "Sharpness, %",
  score: "Detection score, 0–1",
};
// A card remains for this many frames without its eye, so that a blink does not shift the layout.
const MAX_ABSENT_FRAMES = 60;

/** An image under an SVG overlay of masks and ellipses. */
export class OverlayImage {
  overlay = createSvg("svg");

  /** With `usesCanvas`, `render` takes a canvas that holds the whole frame instead of a URL. */
  constructor(label, usesCanvas = false) {
    this.image = usesCanvas ? createHtml("canvas") : createHtml("img", { alt: "" });
    this.context = usesCanvas && this.image.getContext("2d", { alpha: false });
    this.element = createHtml("div", { class: "layered", role: "img", "aria-label": label }, this.image, this.overlay);
  }

  /** Show the region [x, y, width, height] of the frame, in pixels, with the layers of `eyes`. */
  render(source, [x, y, width, height], eyes) {
    if (this.context) {
      if (this.image.width !== width) this.image.width = width;
      if (this.image.height !== height) this.image.height = height;
      this.context.drawImage(source, -x, -y);
    } else {
      this.image.src = source;
    }
    // Pixel centres are at integer coordinates.
    const viewBox = `${x - 0.5} ${y - 0.5} ${width} ${height}`;
    this.overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
    // The nested SVG clips the layers at the edge of the image.
    setChildren(this.overlay, createSvg("svg", { viewBox, width, height }, eyes.flatMap(createLayers)));
  }
}

function createLayers(eye) {
  const masks = ["sclera", "iris"].map((name) => eye[name] && createSvg("path", { class: name, d: eye[name] }));
  const ellipses = BOUNDARIES.filter((name) => eye[name]).map((name) => {
    const [cx, cy, rx, ry, angle] = eye[name];
    return createSvg("ellipse", { class: name, cx, cy, rx, ry, transform: `rotate(${angle} ${cx} ${cy})` });
  });
  return [...masks, ...ellipses];
}

/** The normalized iris (rubber sheet), or the reason why there is none. */
export class NormalizedIris {
  image = createHtml("img", { alt: "The normalized iris" });
  invalidRegion = createSvg("path", { class: "invalid" });
  reason = createHtml("p", { class: "reason" });
  caption = createHtml("figcaption");

  constructor() {
    const overlay = createSvg("svg", { viewBox: "-0.5 -0.5 512 64" }, this.invalidRegion);
    const layers = createHtml("div", { class: "layered" }, this.image, overlay, this.reason);
    this.element = createHtml("figure", { class: "normalized" }, layers, this.caption);
  }

  render({ id, normalized_iris: normalizedIris, row }) {
    this.element.classList.toggle("missing", !normalizedIris);
    this.invalidRegion.setAttribute("d", normalizedIris?.invalid ?? "");
    if (normalizedIris) {
      this.image.src = normalizedIris.image;
      setText(this.reason, "");
      setText(this.caption, `Rubber sheet of iris ${id}, with the pupil at the top. Violet is masked out.`);
    } else {
      setText(this.reason, row.message ? formatSentence(row.message) : "");
      setText(this.caption, "No rubber sheet: it needs both ellipses.");
    }
  }
}

/** An enlarged eye with its title. Subclasses append the measurements. */
export class EyeCard {
  absentFrameCount = 0;
  title = createHtml("h3");

  constructor(usesCanvas) {
    this.crop = new OverlayImage("The eye, enlarged", usesCanvas);
    this.element = createHtml("article", { class: "eye" }, this.title, this.crop.element);
  }

  /** `eye` is undefined if the frame does not show it. */
  render(eye, canvas) {
    this.absentFrameCount = eye ? 0 : this.absentFrameCount + 1;
    this.element.classList.toggle("absent", !eye);
    if (!eye) return;
    setText(this.title, eye.side ? `Iris ${eye.id}, the person's ${eye.side}` : `Iris ${eye.id}`);
    this.crop.render(canvas ?? eye.image, eye.region, [eye]);
  }
}

/** An eye of a file, with its values from irises.csv and its normalized iris. */
export class ResultCard extends EyeCard {
  normalizedIris = new NormalizedIris();
  cellsByColumn = new Map();

  constructor() {
    super(false);
    const headers = ["Pupil", "Limbus"].map((label) => createHtml("th", { scope: "col" }, label));
    const ellipseRows = Object.entries(ELLIPSE_LABELS).map(([suffix, label]) =>
      this.createRow(label, BOUNDARIES.map((boundary) => `${boundary}_${suffix}`)),
    );
    const irisRows = Object.entries(IRIS_LABELS).map(([column, label]) => this.createRow(label, [column]));
    const headerRow = createHtml("tr", {}, createHtml("td"), headers);
    const irisHeaderRow = createHtml("tr", {}, createHtml("th", { colspan: 3 }, "Whole iris"));
    const table = createHtml("table", { class: "numbers" }, headerRow, ellipseRows, irisHeaderRow, irisRows);
    this.element.append(table, this.normalizedIris.element);
  }

  createRow(label, columns) {
    const cells = columns.map((column) => {
      const cell = createHtml("td", { "data-column": column, colspan: BOUNDARIES.length / columns.length });
      this.cellsByColumn.set(column, cell);
      return cell;
    });
    return createHtml("tr", {}, createHtml("th", { scope: "row" }, label), cells);
  }

  render(eye) {
    super.render(eye);
    this.normalizedIris.render(eye ?? { row: { message: "this iris is not visible in this frame" } });
    for (const [column, cell] of this.cellsByColumn) setText(cell, formatValue(column, eye?.row[column]) || "–");
  }
}

/** A whole frame with layer toggles, and a `CardClass` instance for each eye. */
export class Scene {
  cardsById = new Map();
  cardList = createHtml("div", { class: "eyes" });
  remark = createHtml("div");
  updateRemark = skipUnchanged((text) => setChildren(this.remark, text && createNote("plain", text)));

  /** `sidebar` is an element that goes beside the frame; the cards then go below both. */
  constructor({ CardClass, sidebar, noIrisMessage = "", usesCanvas = false, hasSclera = false }) {
    Object.assign(this, { CardClass, noIrisMessage });
    this.frame = new OverlayImage("The whole frame", usesCanvas);
    const layers = LAYERS.filter((name) => hasSclera || name !== "sclera");
    const legend = createHtml("div", { class: "legend" }, layers.map((name) => this.createToggle(name)));
    const overview = createHtml("div", { class: "overview" }, this.frame.element, legend);
    const detections = createHtml("div", { class: "detections" }, this.cardList, this.remark);
    this.element = createHtml("div", { class: `scene ${sidebar ? "video" : "still"}` }, overview, sidebar, detections);
  }

  createToggle(layer) {
    const onchange = ({ target }) => this.element.classList.toggle(`no-${layer}`, !target.checked);
    return createHtml("label", { class: layer }, createHtml("input", { type: "checkbox", checked: "", onchange }), layer);
  }

  /** `canvas` holds the frame if the view has no images of its own, as for the webcam. */
  render(view, canvas) {
    const [width, height] = view.size;
    this.frame.render(canvas ?? view.image, [0, 0, width, height], view.eyes);
    this.frame.element.style.setProperty("--ratio", Math.min(Math.max(width / height, 0.5), 3));
    this.renderCards(view.eyes, canvas);
    if (view.iris_count > view.eyes.length) {
      this.updateRemark(`These are the best ${view.eyes.length} of ${view.iris_count} irises.`);
    } else {
      this.updateRemark(this.cardsById.size ? "" : this.noIrisMessage);
    }
  }

  renderCards(eyes, canvas) {
    for (const { id } of eyes) {
      if (!this.cardsById.has(id)) this.cardsById.set(id, new this.CardClass());
    }
    for (const [id, card] of this.cardsById) {
      card.render(eyes.find((eye) => eye.id === id), canvas);
      if (card.absentFrameCount > MAX_ABSENT_FRAMES) this.cardsById.delete(id);
    }
    const ids = [...this.cardsById.keys()].sort((first, second) => first - second);
    setChildren(this.cardList, ids.map((id) => this.cardsById.get(id).element));
  }
}
