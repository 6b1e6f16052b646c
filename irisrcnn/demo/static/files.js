// The Files tab: the toolbar, the gallery, the selected result and the table.

import { Detail, formatProgress } from "./detail.js";
import { createHtml, findElement, formatCount, setChildren, setText } from "./dom.js";
import { addFiles, isUnfinished, sendCommand, state, subscribeToState } from "./server.js";
import { formatValue, getColumnUnit } from "./units.js";
import { readUrlParameter, writeUrlParameter } from "./url.js";

// These are empty for an image, or meaningful only in the download. `message` goes last.
const OMITTED_COLUMNS = ["input", "frame", "time", "mask", "model", "message"];
const COLUMNS = [...state.settings.columns.filter((name) => !OMITTED_COLUMNS.includes(name)), "message"];

const itemsByFileId = new Map();
let detail;

export function initializeFiles() {
  const headers = ["input", ...COLUMNS].map((name) =>
    createHtml("th", {}, name, createHtml("small", {}, getColumnUnit(name))),
  );
  setChildren(findElement("#table thead"), createHtml("tr", {}, headers));

  findElement("#choose").onclick = () => findElement("#upload").click();
  findElement("#upload").onchange = async ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length) selectFile((await addFiles(files))[0]);
  };
  for (const button of document.querySelectorAll("[data-example]")) {
    button.onclick = async () => selectFile(await sendCommand("add_example", { name: button.dataset.example }));
  }
  for (const action of ["stop", "resume", "remove"]) {
    findElement(`#${action}-all`).onclick = () => sendCommand(`${action}_files`, { file_ids: [...state.files.keys()] });
  }
  findElement("#download").onclick = () => createHtml("a", { href: "results.zip", download: "" }).click();
  subscribeToState(renderFiles);
}

/** Show the result of the file with this id, and scroll its tile into view. */
export function selectFile(id) {
  writeUrlParameter("file", id);
  renderFiles();
  itemsByFileId.get(id)?.tile.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function renderFiles() {
  const files = [...state.files.values()];
  const selectedFile = state.files.get(readUrlParameter("file")) ?? files[0];
  findElement("#files").classList.toggle("empty", !files.length);
  renderToolbar(files);
  renderItems(files, selectedFile);
  renderDetail(selectedFile);
}

function renderToolbar(files) {
  const failedCount = files.filter((file) => file.state === "error").length;
  const stoppedCount = files.filter((file) => file.state === "stopped").length;
  const unfinishedCount = files.filter(isUnfinished).length;
  const counts = [
    files.length && formatCount(files.length, "file"),
    failedCount && `${failedCount} failed`,
    stoppedCount && `${stoppedCount} stopped`,
    unfinishedCount && `${unfinishedCount} to go`,
  ];
  setText(findElement("#count"), counts.filter(Boolean).join(", "));
  findElement("#stop-all").hidden = !unfinishedCount;
  findElement("#resume-all").hidden = !stoppedCount;
  findElement("#download").disabled = !state.connectionId;
}

function renderItems(files, selectedFile) {
  for (const id of itemsByFileId.keys()) {
    if (!state.files.has(id)) itemsByFileId.delete(id);
  }
  const items = files.map((file) => {
    if (!itemsByFileId.has(file.id)) itemsByFileId.set(file.id, new FileItem(file));
    const item = itemsByFileId.get(file.id);
    item.update(file, file === selectedFile);
    return item;
  });
  setChildren(findElement("#gallery"), items.map((item) => item.tile));
  setChildren(findElement("#table"), findElement("#table thead"), items.map((item) => item.tableBody));
}

function renderDetail(file) {
  // A new connection rebuilds the detail, in case one of its requests failed in between.
  const isNewConnection = state.connectionId && state.connectionId !== detail?.connectionId;
  if (isNewConnection || detail?.jobId !== file?.job_id) {
    detail = file && new Detail(file, state.connectionId);
    setChildren(findElement("#detail"), detail?.element);
  }
  detail?.update(file);
}

/** One file's tile in the gallery and its rows in the table. */
class FileItem {
  thumbnail = createHtml("img", { alt: "" });
  caption = createHtml("small");
  tableBody = createHtml("tbody");

  constructor({ id, name }) {
    const preview = createHtml("span", { class: "preview" }, this.thumbnail);
    const attributes = { title: name, onclick: () => selectFile(id) };
    this.tile = createHtml("button", attributes, preview, createHtml("b", {}, name), this.caption);
  }

  update(file, isSelected) {
    this.tile.setAttribute("aria-pressed", isSelected);
    if (file === this.file) return;
    this.file = file;
    this.tile.className = file.state;
    this.thumbnail.hidden = !file.thumbnail;
    if (file.thumbnail) this.thumbnail.src = file.thumbnail;
    setText(this.caption, formatCaption(file));
    setChildren(this.tableBody, createTableRows(file));
  }
}

function createTableRows(file) {
  const createRow = (kind, ...cells) =>
    createHtml("tr", { class: kind }, createHtml("th", { title: file.name }, file.name), ...cells);
  const createMessageRow = ({ status, message }) =>
    createRow(status, createHtml("td", {}, status), createHtml("td", { colspan: COLUMNS.length - 1 }, message));

  const rows = file.rows.map((row) =>
    createRow("", COLUMNS.map((column) => createHtml("td", {}, formatValue(column, row[column])))),
  );
  if (file.is_video && file.processed_frame_count) {
    rows.push(createMessageRow({ status: "", message: `${formatProgress(file)}, whose rows are in the download` }));
  }
  if (file.status_row) rows.push(createMessageRow(file.status_row));
  return rows;
}

function formatCaption(file) {
  if (file.is_video && file.state === "running") return formatProgress(file);
  if (file.state !== "done") return file.state;
  if (file.is_video) return `${formatCount(file.processed_frame_count, "frame")} · ${file.model}`;
  const irisCount = file.rows.filter((row) => row.status === "ok").length;
  return `${irisCount ? formatCount(irisCount, "iris", "irises") : "no iris"} · ${file.model}`;
}
