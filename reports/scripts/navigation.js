// Keeps the page and its URL fragment in step, and handles the controls.
// A fragment is a target (a finding, a section, or `op` and `scenario`), then the filters and the theme.

const FILTER_KEYS = { search: "search", status: "status", scenario: "only", dtype: "dtype" };
const STATE_KEYS = [...Object.values(FILTER_KEYS), "theme"];
const rootStyle = document.documentElement.style;
const brokenLinkBanner = queryOne("#broken-link");

function parseTarget(fragment) {
  const parts = fragment.slice(1).split("&");
  return parts.filter((part) => !STATE_KEYS.includes(part.split("=")[0])).join("&");
}

function buildFragment(target) {
  const values = [...Object.keys(FILTER_KEYS).map((id) => controls[id].value), rootStyle.colorScheme];
  const state = new URLSearchParams(STATE_KEYS.map((key, index) => [key, values[index]]).filter(([, value]) => value));
  return `#${[target, String(state)].filter(Boolean).join("&")}`;
}

const getTargetName = (target) => [...new URLSearchParams(target).keys()][0];
const getTargetFinding = (target) => findingsByAnchor.get(getTargetName(target));

/** Write the filters and the theme to the URL. A linked finding that is no longer shown is dropped. */
function saveState() {
  let target = parseTarget(location.hash);
  const fault = getTargetFinding(target)?.fault;
  if (fault) target = fault.node.hidden || !fault.node.open ? "" : getFindingLink(fault.selected).slice(1);
  history.replaceState(history.state, "", buildFragment(target));
}

function restoreState() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [id, key] of Object.entries(FILTER_KEYS)) {
    controls[id].value = state.get(key) ?? "";
    if (controls[id].selectedIndex < 0) controls[id].value = "";
  }
  rootStyle.colorScheme = ["light", "dark"].includes(state.get("theme")) ? state.get("theme") : "";
  applyFilters();
}

function showFinding(finding) {
  const { fault } = finding;
  const wasOpen = fault.node.open;
  if (!fault.matching.includes(finding)) clearFilters();
  fault.selected = finding;
  fault.node.open = fault.node.parentNode.open = true;
  updateFault(fault, readFilter().dtype);
  saveState();
  fault.node.querySelector("[aria-current]").focus({ preventScroll: true });
  fault.node.scrollIntoView({ block: wasOpen ? "nearest" : "start" });
}

function showBrokenLink(description) {
  brokenLinkBanner.textContent = `This report has no ${description}. The link may be from another run.`;
  brokenLinkBanner.hidden = false;
  scrollTo(0, 0);
}

function showTarget() {
  const target = parseTarget(location.hash);
  const { op, scenario } = Object.fromEntries(new URLSearchParams(target));
  brokenLinkBanner.hidden = true;
  if (scenario ? getCells(op, scenario).length : cellsByOp.has(op)) return showOp(op, scenario, readFilter().dtype);
  dialog.close();
  if (!target) return;
  if (op) return showBrokenLink(scenario ? `cell ${op} · ${scenario}` : `op ${op}`);
  const finding = getTargetFinding(target);
  if (finding) return showFinding(finding);
  const section = queryAll("main > section").find(({ id }) => id === target);
  if (!section) return showBrokenLink(`finding ${getTargetName(target)}`);
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
}

/** Follow a link and keep the filters. A link within one fault adds no history entry. */
function followLink(link) {
  const target = link.hash.slice(1);
  const fragment = buildFragment(target);
  const isSameEntry = fragment === location.hash || (link.closest(".finding") && getTargetFinding(target));
  if (isSameEntry) history.replaceState(history.state, "", fragment);
  else history.pushState({ isFromLink: true }, "", fragment);
  showTarget();
}

function toggleTheme() {
  const isDark = rootStyle.colorScheme ? rootStyle.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  rootStyle.colorScheme = isDark ? "light" : "dark";
}

/** Move the focus to the next visible link of the matrix in the direction of an arrow key. */
function moveMatrixFocus(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  const source = event.target.parentNode;
  let [rowIndex, columnIndex] = [matrixRows.indexOf(source.parentNode), source.cellIndex];
  while (matrixRows[(rowIndex += step[0])]?.cells[(columnIndex += step[1])]) {
    const link = matrixRows[rowIndex].cells[columnIndex].querySelector("a:not([hidden])");
    if (link && !matrixRows[rowIndex].hidden) return link.focus();
  }
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest('a[href^="#"]');
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    followLink(link);
  } else if (target.matches(".copy")) {
    copyText(target);
  } else if (target.dataset.status) {
    controls.status.value = controls.status.value === target.dataset.status ? "" : target.dataset.status;
    applyFilters();
    saveState();
    queryOne("#matrix").scrollIntoView();
  } else if (target.id === "clear") {
    clearFilters();
    saveState();
    controls.search.focus({ preventScroll: true });
  } else if (target.id === "theme") {
    toggleTheme();
    saveState();
  } else if (target === dialog) {
    dialog.close();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.target.matches("#matrix table a")) moveMatrixFocus(event);
  if (event.key !== "/" || event.target.matches("input") || dialog.open) return;
  event.preventDefault();
  controls.search.focus();
});

// Closing the dialog removes the history entry that opened it, and leaves the page as it is.
let isClosingDialog = false;
dialog.addEventListener("close", () => {
  const op = new URLSearchParams(location.hash.slice(1)).get("op");
  if (dialog.open || !op || !brokenLinkBanner.hidden) return;
  isClosingDialog = Boolean(history.state?.isFromLink);
  if (isClosingDialog) history.back();
  else history.replaceState(null, "", buildFragment(""));
});

addEventListener("popstate", () => {
  if (isClosingDialog) {
    isClosingDialog = false;
    return;
  }
  restoreState();
  showTarget();
});

queryOne("nav").addEventListener("input", () => {
  applyFilters();
  saveState();
});

for (const fault of faults) {
  fault.node.addEventListener("toggle", () => {
    updateFault(fault, readFilter().dtype);
    saveState();
  });
}

if (matchMedia("(max-width: 56rem)").matches) {
  for (const settings of queryAll(".settings")) settings.open = false;
}
restoreState();
showTarget();
