// DOM and text helpers. Strings always become text nodes, so a file name is never parsed as markup.

export const findElement = (selector) => document.querySelector(selector);

/** Create an HTML element. Attributes that start with "on" are event handlers. */
export const createHtml = (tag, attributes, ...children) =>
  initializeElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes, ...children) =>
  initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Create a message box. `kind` is "plain", "warning" or "error". */
export const createNote = (kind, text) => createHtml("p", { class: `note ${kind}` }, text);

export const createButton = (label, onclick) => createHtml("button", { onclick }, label);

/**
 * Replace the children of `element`. Arrays are flattened and falsy values are skipped.
 * Identical children are left in the document, which preserves focus and scroll position.
 */
export function setChildren(element, ...children) {
  const nodes = children.flat().filter(Boolean);
  const current = element.childNodes;
  const isUnchanged = nodes.length === current.length && nodes.every((node, index) => node === current[index]);
  if (!isUnchanged) element.replaceChildren(...nodes);
  return element;
}

/** Set the text only if it differs, which avoids a layout and a repeated screen reader announcement. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Return a function that calls `render(value)` only if the JSON of `value` differs from the last. */
export function skipUnchanged(render) {
  let previousJson;
  return (value) => {
    const json = JSON.stringify(value);
    if (json === previousJson) return;
    previousJson = json;
    render(value);
  };
}

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count} ${count === 1 ? singular : plural}`;

export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function initializeElement(element, attributes = {}, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  return setChildren(element, ...children);
}
