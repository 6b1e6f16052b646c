// The entry point: tabs, the model and device selectors, the banners, and drag and drop.

import { getDropSlotIndices, initializeCompare } from "./compare.js";
import { createButton, createHtml, createNote, findElement, formatCount, setChildren, skipUnchanged } from "./dom.js";
import { initializeFiles, selectFile } from "./files.js";
import { addFiles, DISCONNECTED_MESSAGE, sendCommand, state, subscribeToState, updateState } from "./server.js";
import { readUrlParameter, writeUrlParameter } from "./url.js";
import { initializeWebcam, stopCamera } from "./webcam.js";

const tabs = [...document.querySelectorAll("[role=tab]")];
const getPanelId = (tab) => tab.getAttribute("aria-controls");

function openTab(panelId) {
  for (const tab of tabs) {
    const isSelected = getPanelId(tab) === panelId;
    tab.setAttribute("aria-selected", isSelected);
    findElement(`#${getPanelId(tab)}`).hidden = !isSelected;
  }
  writeUrlParameter("tab", panelId);
  if (panelId !== "webcam") stopCamera();
}

function initializeTabs() {
  for (const tab of tabs) tab.onclick = () => openTab(getPanelId(tab));
  const panelId = readUrlParameter("tab");
  openTab(tabs.map(getPanelId).includes(panelId) ? panelId : "files");
}

function initializeSelector(name) {
  const selector = findElement(`#${name}`);
  selector.onchange = () =>
    sendCommand("set_model", { name: findElement("#model").value, device: findElement("#device").value });
  const renderOptions = skipUnchanged((values) =>
    setChildren(selector, values.map((value) => createHtml("option", { value }, value))),
  );
  subscribeToState(() => {
    renderOptions(state.settings[`${name}s`]);
    // After a refused command, this restores the value that is really in use.
    if (!state.pendingCommandCount) selector.value = state[name];
  });
}

function createBanner(kind, text, ...buttons) {
  return setChildren(createNote(kind), createHtml("span", {}, text), buttons);
}

function renderError({ error, isConnected }) {
  const dismissButton = createButton("Dismiss", () => updateState({ error: "" }));
  const banner = isConnected ? error && createBanner("error", error, dismissButton) : createBanner("error", DISCONNECTED_MESSAGE);
  setChildren(findElement("#error"), banner);
}

function renderUndo(removedCount) {
  const buttons = [
    createButton("Undo", () => sendCommand("restore_removed")),
    createButton("Discard", () => sendCommand("discard_removed")),
  ];
  const text = `Removed ${formatCount(removedCount, "file")}.`;
  setChildren(findElement("#undo"), removedCount && createBanner("plain", text, ...buttons));
}

function initializeBanners() {
  addEventListener("unhandledrejection", (event) => {
    if (event.reason.name === "AbortError") event.preventDefault();
    else updateState({ error: event.reason.message });
  });
  const updateError = skipUnchanged(renderError);
  const updateUndo = skipUnchanged(renderUndo);
  const updateModelNote = skipUnchanged((text) =>
    setChildren(findElement("#model-note"), text && createBanner("warning", text)),
  );
  subscribeToState(() => {
    updateError({ error: state.error, isConnected: Boolean(state.connectionId) });
    updateUndo(state.removed_count);
    updateModelNote(state.model_note);
  });
}

async function addDroppedFiles({ dataTransfer, target }) {
  const files = [...dataTransfer.files];
  if (!files.length) return;
  const isComparing = !findElement("#compare").hidden;
  if (!isComparing) openTab("files");
  const [firstId] = await addFiles(files, isComparing ? getDropSlotIndices(target, files.length) : []);
  selectFile(firstId);
}

function initializeDropping() {
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") addDroppedFiles(event);
    });
  }
}

// The first click of a double click can move another button under the pointer.
function ignoreRepeatedClick(event) {
  if (event.detail > 1 && event.target.closest("main button")) event.stopPropagation();
}

addEventListener("click", ignoreRepeatedClick, { capture: true });
initializeBanners();
initializeSelector("model");
initializeSelector("device");
initializeFiles();
initializeWebcam();
initializeCompare();
initializeTabs();
initializeDropping();
document.body.classList.add("ready");
