// The result of the selected file: an image's scene, or a video's player.

import { createLegendKey, TraceChart } from "./charts.js";
import { createButton, createHtml, createNote, formatCount, formatSentence, setChildren, setText, skipUnchanged } from "./dom.js";
import { ResultCard, Scene } from "./scene.js";
import { fetchView, isUnfinished, requestJson, sendCommand } from "./server.js";

const PLAYBACK_INTERVAL_MS = 30;
const NOMINAL_TIME_MESSAGE =
  "This file has no times, so its seconds are assumed. Give the true rate to `irisrcnn pupillometry --fps`.";
const WAITING_MESSAGES = { uploading: "Uploading.", queued: "Waiting in the queue.", running: "Running." };

export const formatProgress = ({ processed_frame_count: processedCount, frame_count: totalCount }) =>
  totalCount ? `${processedCount} of ${totalCount} frames` : formatCount(processedCount, "frame");

/** Return a note that says why `file` has no complete result, or null if it has one. */
export function createStateNote(file) {
  const suffix = file.processed_frame_count && file.is_video ? " The finished frames are kept." : "";
  if (file.state === "error") return createNote("error", `${file.message}.${suffix}`);
  if (file.state === "stopped") return createNote("plain", formatSentence(file.message) + suffix);
  return isUnfinished(file) ? createNote("plain", WAITING_MESSAGES[file.state]) : null;
}

/** The view of one job. A rerun creates a new job, and so a new Detail. */
export class Detail {
  subtitle = createHtml("p");
  stateNote = createHtml("div");
  body = createHtml("div");

  constructor(file, connectionId) {
    this.jobId = file.job_id;
    this.connectionId = connectionId;
    const createCommandButton = (label, command) =>
      createButton(label, () => sendCommand(command, { file_ids: [file.id] }));
    this.stopButton = createCommandButton("Stop", "stop_files");
    this.resumeButton = createCommandButton("Run again", "resume_files");
    const buttons = [this.stopButton, this.resumeButton, createCommandButton("Remove", "remove_files")];
    const heading = createHtml("div", {}, createHtml("h2", {}, file.name), this.subtitle);
    this.element = createHtml("div", {}, createHtml("div", { class: "bar" }, heading, buttons), this.stateNote, this.body);
    this.updateStateNote = skipUnchanged(() => this.renderStateNote());
  }

  update(file) {
    if (file === this.file) return;
    this.file = file;
    this.stopButton.hidden = !isUnfinished(file);
    this.resumeButton.hidden = file.state !== "stopped";
    const amount = file.is_video ? formatProgress(file) : file.seconds && `${Math.ceil(1000 * file.seconds)} ms`;
    setText(this.subtitle, [amount, `${file.model} on ${file.device}`].filter(Boolean).join(" · "));
    this.updateStateNote([file.state, file.message]);
    if (file.is_video && file.processed_frame_count) {
      this.player ??= new Player(this.body, file);
      this.player.update(file);
    } else if (file.state === "done" && !file.is_video) {
      this.imageRequest ??= this.renderImage(file);
    }
  }

  renderStateNote() {
    const hasProgressBar = this.file.is_video && this.file.state === "running";
    setChildren(this.stateNote, !hasProgressBar && createStateNote(this.file));
  }

  async renderImage(file) {
    const view = await fetchView(file);
    const hasSclera = view.eyes.some((eye) => eye.sclera);
    const scene = new Scene({ CardClass: ResultCard, noIrisMessage: file.no_iris_message, hasSclera });
    scene.render(view);
    setChildren(this.body, scene.element);
  }
}

/** Shows the newest frame while a video runs, and afterwards its trace and any stored frame. */
class Player {
  progressBar = createHtml("progress", { "aria-label": "Frames done" });
  sidebar = createHtml("div", { class: "sidebar" }, this.progressBar, createHtml("p", {}, "The pupil trace and the blinks come at the end."));

  constructor(container, file) {
    this.container = container;
    this.scene = new Scene({ CardClass: ResultCard, noIrisMessage: file.no_iris_message, sidebar: this.sidebar });
  }

  update(file) {
    this.file = file;
    if (isUnfinished(file)) {
      if (file.frame_count) Object.assign(this.progressBar, { max: file.frame_count, value: file.processed_frame_count });
      this.seekFrame(file.last_frame);
    } else {
      this.traceRequest ??= this.renderTrace();
    }
  }

  async renderTrace() {
    const { eyes, is_time_nominal: isTimeNominal } = await requestJson(`jobs/${this.file.job_id}/trace`);
    this.chartData = buildChartData(eyes);
    const legend = ["measured", "clean", "blink"].map((kind) => createLegendKey(kind, kind));
    this.chart = new TraceChart("The pupil trace", createHtml("figcaption", {}, legend));
    const nominalTimeNote = isTimeNominal && createNote("plain", NOMINAL_TIME_MESSAGE);
    setChildren(this.sidebar, this.chart.element, nominalTimeNote, eyes.map(createEyeSummary), this.createControls());
    await this.seekFrame(0);
  }

  createControls() {
    this.slider = createHtml("input", {
      type: "range",
      max: this.file.last_frame,
      step: this.file.view_step,
      value: 0,
      "aria-label": "Frame",
      oninput: () => this.seekFrame(this.slider.valueAsNumber),
      onpointerdown: () => this.pausePlayback(),
    });
    this.playButton = createButton("Play", () => (this.playbackTimer ? this.pausePlayback() : this.startPlayback()));
    this.frameLabel = createHtml("span");
    return createHtml("div", { class: "controls" }, this.playButton, this.slider, this.frameLabel);
  }

  /** Keeps one request in flight and then fetches only the newest target, so a drag builds no queue. */
  async seekFrame(frameNumber) {
    this.targetFrame = frameNumber;
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      do {
        frameNumber = this.targetFrame;
        this.renderView(await fetchView(this.file, frameNumber));
      } while (frameNumber !== this.targetFrame);
    } finally {
      this.isLoading = false;
    }
  }

  renderView(view) {
    setChildren(this.container, this.scene.element);
    this.scene.render(view);
    if (!this.chart) return;
    this.chart.setData({ ...this.chartData, cursorTime: view.time });
    setText(this.frameLabel, `frame ${view.frame}`);
  }

  startPlayback() {
    const { last_frame: lastFrame, view_step: step } = this.file;
    const framesPerMs = lastFrame / (1000 * this.chartData.timeRange[1] || 1);
    const isAtEnd = this.slider.valueAsNumber + step > lastFrame;
    const startFrame = isAtEnd ? 0 : this.slider.valueAsNumber;
    const startTime = performance.now();
    setText(this.playButton, "Pause");
    this.playbackTimer = setInterval(() => {
      const position = startFrame + framesPerMs * (performance.now() - startTime);
      if (position > lastFrame || !this.slider.checkVisibility()) this.pausePlayback();
      this.slider.value = position;
      if (this.slider.valueAsNumber !== this.targetFrame) this.seekFrame(this.slider.valueAsNumber);
    }, PLAYBACK_INTERVAL_MS);
  }

  pausePlayback() {
    clearInterval(this.playbackTimer);
    this.playbackTimer = null;
    setText(this.playButton, "Play");
  }
}

/** The chart has one unit: millimetres if any eye has a scale, and otherwise pixels. */
function buildChartData(eyes) {
  const unit = eyes.some((eye) => eye.unit === "mm") ? "mm" : "px";
  const series = eyes.filter((eye) => eye.unit === unit).flatMap(({ eye: eyeId, time, measured, clean }) => [
    { eyeId, time, values: measured, className: "measured", isLine: false },
    { eyeId, time, values: clean, className: "clean", isLine: true },
  ]);
  return {
    series,
    blinks: eyes.flatMap((eye) => eye.blink_intervals),
    timeRange: [0, eyes[0]?.time.at(-1) ?? 0],
    title: `Pupil diameter, ${unit}`,
    emptyText: "No pupil was measured",
  };
}

function createEyeSummary(eye) {
  const median = eye[`median_${eye.unit}`];
  const facts = [
    formatCount(eye.blinks, "blink"),
    median && `median diameter ${median.toFixed(2)} ${eye.unit}`,
    `${Math.round(100 * eye.valid_share)}% of the frames measured`,
    eye.mm_per_px && `with ${eye.scale_source}`,
  ];
  const key = createLegendKey(`clean eye-${eye.eye % 2}`, `Iris ${eye.eye}:`);
  return createHtml("p", { class: "summary" }, key, ` ${facts.filter(Boolean).join(", ")}`);
}
