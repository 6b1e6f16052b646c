// The connection to the server, which owns all files, jobs and results.
// The page sends commands, and renders the state that the server pushes over a WebSocket.

export const DISCONNECTED_MESSAGE = "The demo does not answer. Start `irisrcnn demo` again.";
const MAX_ATTEMPTS = 4;
const RETRY_DELAY_MS = 300;
const RECONNECT_DELAY_MS = 1000;

/**
 * The fields of `Workspace.build_state` in workspace.py, with `files` as a Map by id. The page adds:
 * `connectionId`, which is null while disconnected; `pendingCommandCount`; and `error`, the message
 * of the last failed action.
 */
export const state = { files: new Map(), connectionId: null, pendingCommandCount: 0, error: "" };

const tabId = crypto.randomUUID();
const listeners = new Set();
let commandQueue = Promise.resolve();
let uploadQueue = Promise.resolve();

/** Call `listener` now and after every change of `state`. */
export function subscribeToState(listener) {
  listeners.add(listener);
  listener();
}

export function updateState(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener();
}

/** Send a request, and repeat it if it is lost. Every route is idempotent, so that is safe. */
export async function requestJson(path, options) {
  for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
    const response = await fetch(path, options).catch(() => null);
    const body = await response?.json().catch(() => null);
    if (body && response.ok) return body;
    // The file or job no longer exists, which the next state message will show.
    if (response?.status === 404) throw new DOMException(`${path} was removed`, "AbortError");
    if (body?.error) throw new Error(body.error);
    await new Promise((resolve) => setTimeout(resolve, attempt * RETRY_DELAY_MS));
  }
  throw new Error("A request to the demo failed. Try again; its terminal may show the cause.");
}

/** Run a command of app.py after all earlier ones. Resolves once `state` includes its effect. */
export async function sendCommand(name, parameters = {}) {
  updateState({ error: "", pendingCommandCount: state.pendingCommandCount + 1 });
  const options = { method: "POST", body: JSON.stringify(parameters) };
  const request = commandQueue.then(() => requestJson(`commands/${name}`, options));
  commandQueue = request.catch(() => {});
  try {
    const { revision, result } = await request;
    await waitForState(() => !state.connectionId || state.revision >= revision);
    return result;
  } finally {
    updateState({ pendingCommandCount: state.pendingCommandCount - 1 });
  }
}

/**
 * Register `files` with the server, then upload them in the background, one at a time.
 * The first files go into the Compare slots at `slotIndices`. Resolves to the new file ids.
 */
export async function addFiles(files, slotIndices = []) {
  const filesById = new Map(files.map((file) => [crypto.randomUUID(), file]));
  const descriptions = [...filesById].map(([id, { name, size }]) => ({ id, name, size }));
  const parameters = { descriptions, tab_id: tabId, slot_indices: slotIndices };
  for (const id of await sendCommand("add_files", parameters)) {
    // If even the failure report is lost, the server notices the closed WebSocket.
    uploadQueue = uploadQueue.then(() => uploadFile(id, filesById.get(id))).catch(() => {});
  }
  return [...filesById.keys()];
}

/** Fetch the drawing data of the last stored frame at or before `frameNumber`. */
export const fetchView = (file, frameNumber = 0) => requestJson(`jobs/${file.job_id}/frames/${frameNumber}`);

export const isUnfinished = (file) => ["uploading", "queued", "running"].includes(file.state);

async function uploadFile(id, file) {
  let isReadable = false;
  try {
    await file.slice(0, 1).arrayBuffer();
    isReadable = true;
    await requestJson(`files/${id}`, { method: "PUT", body: file });
  } catch {
    await sendCommand("fail_upload", { file_id: id, is_readable: isReadable });
  }
}

function waitForState(condition) {
  return new Promise((resolve) => {
    subscribeToState(function checkCondition() {
      if (!condition()) return;
      listeners.delete(checkCondition);
      resolve();
    });
  });
}

function openStateSocket() {
  const connectionId = crypto.randomUUID();
  const socket = new WebSocket(`ws://${location.host}/state?tab_id=${tabId}`);
  socket.onmessage = ({ data }) => {
    const { file_ids: fileIds, changed_files: changedFiles, ...fields } = JSON.parse(data);
    const files = new Map(fileIds.map((id) => [id, changedFiles[id] ?? state.files.get(id)]));
    const error = state.connectionId ? state.error : "";
    updateState({ ...fields, files, connectionId, error });
  };
  socket.onclose = () => {
    updateState({ connectionId: null });
    setTimeout(openStateSocket, RECONNECT_DELAY_MS);
  };
}

openStateSocket();
await waitForState(() => state.connectionId);
