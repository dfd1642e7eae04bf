// Builds elements. Text reaches the page only as text nodes and attribute values, never as markup.

const queryOne = (selector) => document.querySelector(selector);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const formatCount = (number) => (number ?? 0).toLocaleString("en");
const getDistinct = (items) => [...new Set(items)];
const compareNames = new Intl.Collator("en", { numeric: true }).compare;
const countElements = (shape) => shape.reduce((product, extent) => product * extent, 1);

/** An attribute that is `false` and a child that is falsy are omitted. */
function fillElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fillElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawCopyable = (text, label) =>
  html(
    "div",
    { class: "copyable" },
    html("pre", { class: text.includes("\n") && "program" }, text),
    html("button", { type: "button", class: "copy", "aria-label": `Copy ${label}` }, "Copy"),
  );

async function copyText(button) {
  const text = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served without TLS has no clipboard.
    getSelection().selectAllChildren(text);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}
