// The Compare tab: two slots, and the server's verdict on exactly the files in them.

import { createLegendKey, ScoreChart } from "./charts.js";
import { createStateNote } from "./detail.js";
import { createButton, createHtml, createNote, findElement, setChildren, skipUnchanged } from "./dom.js";
import { NormalizedIris, OverlayImage } from "./scene.js";
import { addFiles, fetchView, sendCommand, state, subscribeToState } from "./server.js";

const VERDICT_CLASSES = { match: "genuine", "no match": "impostor" };

export function initializeCompare() {
  const slots = [new Slot(0, "First file"), new Slot(1, "Second file")];
  setChildren(findElement("#pair"), slots.map((slot) => slot.element));
  findElement("#compare-example").onclick = () => sendCommand("add_example", { name: "eyes", slot_indices: [0, 1] });
  const chart = createScoreChart(state.settings.scores);
  const updateVerdict = skipUnchanged((comparison) => renderVerdict(comparison, chart));
  subscribeToState(() => {
    // A pending command may be changing a slot, and a verdict must never outlast its pair.
    const isCurrent = !state.pendingCommandCount && state.connectionId;
    updateVerdict(isCurrent ? state.comparison : null);
    const options = listFileOptions();
    for (const slot of slots) slot.update(options);
  });
}

/** Return the slots that `fileCount` files fill when they are dropped on the element `target`. */
export function getDropSlotIndices(target, fileCount) {
  const slotElement = target.closest?.(".slot");
  if (slotElement) {
    const index = Number(slotElement.dataset.index);
    return [index, 1 - index];
  }
  return fileCount === 1 && state.slots[0] ? [1] : [0, 1];
}

/** Return [id, label] for each file. Repeated names are numbered. */
function listFileOptions() {
  const countsByName = new Map();
  return [...state.files.values()].map(({ id, name }) => {
    const count = (countsByName.get(name) ?? 0) + 1;
    countsByName.set(name, count);
    return [id, count > 1 ? `${name} (${count})` : name];
  });
}

/** A file selector, and the eye of that file which decided the verdict. */
class Slot {
  body = createHtml("div");
  updateOptions = skipUnchanged((options) => this.renderOptions(options));
  updateBody = skipUnchanged(() => this.renderBody());

  constructor(index, label) {
    this.index = index;
    const id = `slot-${index}`;
    const onchange = () => sendCommand("set_slot", { slot_index: index, file_id: this.selector.value || null });
    this.selector = createHtml("select", { id, onchange });
    const input = createHtml("input", { type: "file", hidden: "", onchange: () => this.addChosenFile(input) });
    const controls = [createHtml("label", { for: id }, label), this.selector, createButton("Upload", () => input.click()), input];
    const header = createHtml("div", { class: "slot-controls" }, controls);
    this.element = createHtml("div", { class: "slot", "data-index": index }, header, this.body);
  }

  addChosenFile(input) {
    const files = [...input.files];
    input.value = "";
    if (files.length) addFiles(files, [this.index]);
  }

  update(options) {
    this.updateOptions(options);
    this.file = state.files.get(state.slots[this.index]);
    this.capture = state.comparison.captures?.[this.index];
    if (!state.pendingCommandCount) this.selector.value = this.file?.id ?? "";
    this.updateBody([this.file?.job_id, this.file?.state, this.capture, state.connectionId]);
  }

  renderOptions(options) {
    const { value: selectedValue } = this.selector;
    const elements = [["", "No file"], ...options].map(([value, label]) => createHtml("option", { value }, label));
    setChildren(this.selector, elements);
    this.selector.value = selectedValue;
  }

  async renderBody() {
    const { file, capture } = this;
    if (!file) return setChildren(this.body, createNote("placeholder", "Drop an image or a video here."));
    // A late reply then fills an element that has already left the document.
    const content = createHtml("div");
    setChildren(this.body, content, createStateNote(file));
    if (!file.processed_frame_count || file.state === "running" || !state.connectionId) return;
    const view = await fetchView(file, capture?.frame ?? 0);
    setChildren(content, createCaptureElements(view, capture));
  }
}

/** Show the eye of `capture`, or the whole frame if there is no such eye in `view`. */
function createCaptureElements(view, capture) {
  const image = new OverlayImage("The compared image");
  const eye = view.eyes.find(({ id }) => id === capture?.iris);
  if (!eye) {
    image.render(view.image, [0, 0, ...view.size], view.eyes);
    return [image.element];
  }
  image.render(eye.image, eye.region, [{ pupil: eye.pupil, limbus: eye.limbus }]);
  const normalizedIris = new NormalizedIris();
  normalizedIris.render(eye);
  return [image.element, normalizedIris.element];
}

function createScoreChart(scores) {
  const countPairs = (kind) => scores[kind].reduce((sum, count) => sum + count).toLocaleString("en");
  const legend = [
    createLegendKey("genuine", `same iris (${countPairs("genuine")} pairs)`),
    createLegendKey("impostor", `different irises (${countPairs("impostor")} pairs)`),
  ];
  const explanation =
    `The histograms show ${scores.people} IITD subjects that the bundled networks were not trained on, frontal and ` +
    "off-axis. Each is scaled to its peak. Those images come from one session and one camera, so your own " +
    "same-iris pairs are likely to have larger distances.";
  const captions = [createHtml("figcaption", {}, legend), createHtml("p", { class: "summary" }, explanation)];
  return new ScoreChart("The distance among genuine and impostor pairs", ...captions);
}

/** `comparison` is the result of `build_comparison` in comparison.py, or null to show nothing. */
function renderVerdict(comparison, chart) {
  if (!comparison) return setChildren(findElement("#verdict"));
  const { verdict, explanations, distance, threshold } = comparison;
  const className = VERDICT_CLASSES[verdict];
  const title = createHtml("b", { class: className ?? "" }, verdict[0].toUpperCase() + verdict.slice(1));
  const details = createHtml("div", {}, explanations.map((text) => createHtml("p", {}, text)));
  setChildren(findElement("#verdict"), createHtml("div", { class: "verdict" }, title, details), className && chart.element);
  if (className) chart.setData({ scores: state.settings.scores, threshold, distance });
}
