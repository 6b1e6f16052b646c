// The Webcam tab. A frame is displayed only together with its own result, and the rate counts
// displayed frames. Text and the chart change only when a reply includes a new trace.

import { createLegendKey, TraceChart } from "./charts.js";
import { createHtml, createNote, findElement, setChildren, setText, skipUnchanged } from "./dom.js";
import { EyeCard, Scene } from "./scene.js";
import { DISCONNECTED_MESSAGE, state, subscribeToState } from "./server.js";

// The page encodes one frame while the server segments the other.
const MAX_PENDING_FRAMES = 2;
const JPEG_QUALITY = 0.9;
const RATE_WINDOW_MS = 2000;
const RATE_INTERVAL_MS = 500;
const CAMERA_ERROR_MESSAGES = {
  NotFoundError: "No camera was found. Connect one and start again, or record a clip and drop it on this page.",
  NotAllowedError: "The camera is not permitted. Allow it beside the address bar and in the system's privacy settings, then start again.",
  NotReadableError: "The camera is busy. Close the program that uses it, then start again.",
};
const CAMERA_OFF_MESSAGE = findElement("#rate").textContent;
// Keys of an eye's `latest` values in webcam.py, with their labels and decimal places.
const MEASUREMENTS = [
  ["limbus_px", "Limbus diameter, px", 1],
  ["aperture_mm", "Lid aperture, mm", 1],
  ["pupil_mm", "Pupil diameter, mm", 1],
  ["blink_count", "Blinks", 0],
];

let activeSession;

export function initializeWebcam() {
  findElement("#camera").onclick = () => (activeSession ? stopCamera() : startCamera());
  document.addEventListener("visibilitychange", () => document.hidden && stopCamera());
  const restartOnChange = skipUnchanged(() => activeSession && startCamera());
  subscribeToState(() => restartOnChange([state.model, state.device]));
}

/** Release the camera, and show `errorMessage` if there is one. */
export function stopCamera(errorMessage) {
  activeSession?.close();
  activeSession = undefined;
  setText(findElement("#camera"), "Start the camera");
  setText(findElement("#rate"), CAMERA_OFF_MESSAGE);
  setChildren(findElement("#live"), errorMessage && createNote("error", errorMessage));
}

async function startCamera() {
  stopCamera();
  const session = new CameraSession();
  activeSession = session;
  setText(findElement("#camera"), "Stop the camera");
  setText(findElement("#rate"), "Waiting for the camera.");
  try {
    await session.open();
  } catch (error) {
    const genericMessage = `The camera did not start (${error.message}). Check it, then start again.`;
    session.stopWithError(CAMERA_ERROR_MESSAGES[error.name] ?? genericMessage);
  }
}

/** Sends camera frames to the server, and passes each reply with its frame to a LiveView. */
class CameraSession {
  video = Object.assign(createHtml("video"), { muted: true, playsInline: true });
  liveView = new LiveView();
  pendingCanvases = [];
  freeCanvases = [];
  lastCaptureTime = -Infinity;

  async open() {
    this.stream = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720 } });
    // The session was stopped while the browser asked for permission.
    if (activeSession !== this) return this.close();
    this.stream.getTracks()[0].onended = () => this.stopWithError("The camera stopped. Check its cable, then start again.");
    this.socket = new WebSocket(`ws://${location.host}/webcam`);
    this.socket.onopen = () => this.requestFrame();
    this.socket.onmessage = ({ data }) => this.receiveReply(JSON.parse(data));
    this.socket.onclose = () => this.stopWithError(DISCONNECTED_MESSAGE);
    this.video.srcObject = this.stream;
    await this.video.play();
  }

  close() {
    this.stream?.getTracks().forEach((track) => track.stop());
    this.video.srcObject = null;
    this.socket?.close();
    this.liveView.close();
  }

  stopWithError(message) {
    if (activeSession === this) stopCamera(message);
  }

  requestFrame() {
    this.video.requestVideoFrameCallback((time) => {
      if (activeSession !== this) return;
      // Times must increase, and some browsers round them coarsely.
      if (this.pendingCanvases.length < MAX_PENDING_FRAMES && time > this.lastCaptureTime) this.sendFrame(time);
      this.requestFrame();
    });
  }

  /** Send "SECONDS DATA_URL". A Blob would be smaller, but a browser may write it to disk. */
  sendFrame(time) {
    this.firstCaptureTime ??= time;
    this.lastCaptureTime = time;
    const canvas = this.freeCanvases.pop() ?? createHtml("canvas");
    const { videoWidth: width, videoHeight: height } = this.video;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d", { alpha: false, willReadFrequently: true }).drawImage(this.video, 0, 0);
    this.pendingCanvases.push(canvas);
    const seconds = (time - this.firstCaptureTime) / 1000;
    this.socket.send(`${seconds} ${canvas.toDataURL("image/jpeg", JPEG_QUALITY)}`);
  }

  /** Of several replies between two screen refreshes, only the newest is displayed. */
  receiveReply(reply) {
    if (reply.error) return this.stopWithError(reply.error);
    if (this.newestFrame) this.freeCanvases.push(this.newestFrame.canvas);
    else requestAnimationFrame(() => this.displayNewestFrame());
    const trace = reply.trace ?? this.newestFrame?.trace;
    this.newestFrame = { view: reply.view, trace, canvas: this.pendingCanvases.shift() };
  }

  displayNewestFrame() {
    if (activeSession !== this) return;
    this.liveView.render(this.newestFrame);
    this.freeCanvases.push(this.newestFrame.canvas);
    this.newestFrame = undefined;
  }
}

/** An eye of the webcam, with its latest measurements. */
class LiveCard extends EyeCard {
  cells = MEASUREMENTS.map(([key]) => createHtml("td", { "data-column": key }));

  constructor() {
    super(true);
    const rows = MEASUREMENTS.map(([, label], index) =>
      createHtml("tr", {}, createHtml("th", { scope: "row" }, label), this.cells[index]),
    );
    this.element.append(createHtml("table", { class: "numbers" }, rows));
  }

  renderMeasurements(values) {
    MEASUREMENTS.forEach(([key, , decimals], index) => setText(this.cells[index], values?.[key]?.toFixed(decimals) ?? "–"));
  }
}

/** The frame, the eyes, the chart, the hint and the rate. */
class LiveView {
  displayTimes = [];
  hint = createHtml("p", { id: "hint", class: "note", role: "status" });

  constructor() {
    const keys = [["aperture", "lid aperture"], ["measured", "pupil"], ["blink", "blink"]];
    const legend = createHtml("figcaption", {}, keys.map(([className, label]) => createLegendKey(className, label)));
    this.chart = new TraceChart("The live trace", legend);
    const scaleText = `Unfiltered, with the limbus taken as ${state.settings.iris_mm} mm. Iris 0 is blue and iris 1 is magenta.`;
    const sidebar = createHtml("div", { class: "sidebar" }, this.chart.element, createHtml("p", { class: "summary" }, scaleText), this.hint);
    this.scene = new Scene({ CardClass: LiveCard, usesCanvas: true, sidebar });
  }

  render({ view, trace, canvas }) {
    this.scene.render(view, canvas);
    if (trace) this.renderTrace(trace);
    this.frameSize = view.size;
    this.displayTimes.push(performance.now());
    if (this.rateTimer) return;
    setChildren(findElement("#live"), this.scene.element);
    this.startTime = performance.now();
    this.rateTimer = setInterval(() => this.renderRate(), RATE_INTERVAL_MS);
  }

  close() {
    clearInterval(this.rateTimer);
  }

  renderTrace({ eyes, time_range: timeRange, hint }) {
    const series = eyes.flatMap(({ eye: eyeId, aperture, pupil }) => [
      { eyeId, ...aperture, className: "aperture", isLine: true },
      { eyeId, ...pupil, className: "measured", isLine: false },
    ]);
    const blinks = eyes.flatMap((eye) => eye.blink_intervals);
    this.chart.setData({ series, blinks, timeRange, title: "Lid aperture and pupil diameter, mm", emptyText: "No eye was measured" });
    for (const [id, card] of this.scene.cardsById) card.renderMeasurements(eyes.find((eye) => eye.eye === id)?.latest);
    setText(this.hint, hint);
  }

  renderRate() {
    const now = performance.now();
    const windowStart = Math.max(this.startTime, now - RATE_WINDOW_MS);
    this.displayTimes = this.displayTimes.filter((time) => time > windowStart);
    const rate = (1000 * this.displayTimes.length) / (now - windowStart);
    const facts = [
      `${rate.toFixed(rate < 10 ? 1 : 0)} frames a second`,
      `${this.frameSize.join("×")} px`,
      `${state.model} on ${state.active_device}`,
    ];
    setText(findElement("#rate"), facts.join(" · "));
  }
}
