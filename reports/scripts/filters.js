// Applies the search and the filters to the findings and the matrix.

const controls = Object.fromEntries(queryAll("nav :is(input, select)").map((node) => [node.id, node]));
const matrixRows = queryAll("#matrix [data-op]");
const RUN_COMPARISONS = ["worse", "differs", "missing"];
controls.dtype.append(...allDtypes.map((dtype) => html("option", { value: dtype }, dtype)));

/** A search term that is the name of a dtype selects that dtype, so "int8" does not match "uint8". */
function readFilter() {
  const words = controls.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const dtype = controls.dtype.value || words.find((word) => allDtypes.includes(word)) || "";
  const terms = words.filter((word) => word !== dtype);
  return { terms, dtype, status: controls.status.value, scenario: controls.scenario.value };
}

const getCellStatus = (cell, dtype) => (dtype ? cell.statuses[dtype] : cell.status);
const containsTerms = ({ terms }, ...texts) =>
  terms.every((term) => texts.some((text) => text?.toLowerCase().includes(term)));

function isWorse(cell, dtype) {
  const isWholeCell = cell.worseDtypes.includes("") && getCellStatus(cell, dtype) !== "pass";
  return dtype ? cell.worseDtypes.includes(dtype) || isWholeCell : cell.worseDtypes.length > 0;
}

/** Return whether the cells that the runs have for one op and scenario match `filter`. */
function matchesCells(filter, op, scenario) {
  const { status, dtype } = filter;
  if (filter.scenario && filter.scenario !== scenario) return false;
  const runCells = getCells(op, scenario);
  const statuses = runCells.map((cell) => getCellStatus(cell, dtype)).filter(Boolean);
  if (!statuses.length) return false;
  if (!RUN_COMPARISONS.includes(status)) return !status || statuses.includes(status);
  if (status === "missing") return statuses.length < runs.length;
  const hasWorsened = runCells.some((cell) => isWorse(cell, dtype));
  return hasWorsened || (status === "differs" && getDistinct(statuses).length > 1);
}

function matchesFinding(filter, finding) {
  const { op, scenario, id, kind, message, reason, dtypes, fault } = finding;
  const matchesStatus = RUN_COMPARISONS.includes(filter.status)
    ? matchesCells(filter, op, scenario)
    : ["", finding.status].includes(filter.status);
  return (
    matchesStatus &&
    ["", scenario].includes(filter.scenario) &&
    ["", ...dtypes].includes(filter.dtype) &&
    containsTerms(filter, op, cellsByOp.get(op)?.[0].family, scenario, id, kind, message, reason, fault.causeTitle, ...dtypes)
  );
}

const matchesCellName = (filter, op, scenario) => containsTerms(filter, op, cellsByOp.get(op)[0].family, scenario);

/** Select a matching finding in each fault, and return the ops that have one. */
function filterFaults(filter) {
  for (const fault of faults) {
    fault.matching = fault.findings.filter((finding) => matchesFinding(filter, finding));
    const inDtype = fault.matching.filter((finding) => finding.dtype === filter.dtype);
    const candidates = inDtype.length ? inDtype : fault.matching;
    fault.node.hidden = !candidates.length;
    if (fault.node.hidden) continue;
    if (!candidates.includes(fault.selected)) {
      fault.selected = candidates.find(({ scenario }) => scenario === fault.selected.scenario) ?? candidates[0];
    }
    updateFault(fault, filter.dtype);
  }
  for (const [cause, group] of Map.groupBy(faults, (fault) => fault.node.parentNode)) {
    const [count, total] = ["matching", "findings"].map((key) => group.reduce((sum, fault) => sum + fault[key].length, 0));
    cause.hidden = !count;
    const share = count < total ? `${formatCount(count)} of ` : "";
    cause.querySelector(".count").textContent = `${share}${formatCount(total)} finding${total > 1 ? "s" : ""}`;
  }
  return new Set(faults.filter((fault) => fault.matching.length).map((fault) => fault.selected.op));
}

function filterInexactCells(filter) {
  for (const node of queryAll(".inexact-cell")) {
    const { op, scenario, run } = node.dataset;
    const cell = getCells(op, scenario).find(({ runIndex }) => runIndex === Number(run));
    const status = RUN_COMPARISONS.includes(filter.status) ? filter.status : "";
    node.hidden = !(
      ["", "inexact", status].includes(filter.status) &&
      (!filter.dtype || cell.statuses[filter.dtype] === "inexact") &&
      matchesCells({ ...filter, status }, op, scenario) &&
      matchesCellName(filter, op, scenario)
    );
  }
}

/** Give each run's mark the status and the count that its cell has in `dtype`. */
function updateMatrixLink(link, op, scenario, dtype) {
  const runCells = getCells(op, scenario);
  const labels = [...link.children].map((mark, runIndex) => {
    const cell = runCells.find((candidate) => candidate.runIndex === runIndex);
    const status = cell && getCellStatus(cell, dtype);
    const checkCount = runs.length === 1 && (dtype ? cell.dtypes?.[dtype] : cell.checks);
    mark.className = status ?? "";
    mark.textContent = statusSymbols[status] ?? "";
    if (checkCount) mark.append(" ", html("i", {}, formatCount(checkCount)));
    return `${runs[runIndex].letter} ${status ?? "not run"}`.trim();
  });
  link.href = getOpLink(op, scenario);
  link.title = link.ariaLabel = `${op}, ${scenario}: ${labels.join(", ")}`;
  link.drawnDtype = dtype;
}

function filterMatrix(filter, opsWithMatches) {
  let cellCount = 0;
  for (const row of matrixRows) {
    const { op } = row.dataset;
    const matches = scenarios.map(
      (scenario) => matchesCells(filter, op, scenario) && (opsWithMatches.has(op) || matchesCellName(filter, op, scenario)),
    );
    row.hidden = !matches.includes(true);
    scenarios.forEach((scenario, index) => {
      const link = row.cells[index + 1].firstElementChild;
      if (!link) return;
      link.hidden = !matches[index];
      cellCount += matches[index];
      if (matches[index] && link.drawnDtype !== filter.dtype) updateMatrixLink(link, op, scenario, filter.dtype);
    });
  }
  for (const body of queryAll("#matrix tbody")) body.hidden = !body.querySelector("[data-op]:not([hidden])");
  const rowCount = matrixRows.filter((row) => !row.hidden).length;
  const share = rowCount < matrixRows.length ? `${rowCount} of ` : "";
  const cellsText = `${formatCount(cellCount)} cell${cellCount === 1 ? "" : "s"}`;
  const rowsText = `${share}${matrixRows.length} op${matrixRows.length === 1 ? "" : "s"}`;
  queryOne("#shown").textContent = `${rowsText}, ${cellsText}${filter.dtype && ` in ${filter.dtype}`}`;
}

function applyFilters() {
  const filter = readFilter();
  filterMatrix(filter, filterFaults(filter));
  filterInexactCells(filter);
  for (const placeholder of queryAll(".none")) {
    placeholder.hidden = Boolean(placeholder.parentNode.querySelector(":is(.cause, .inexact-cell):not([hidden])"));
  }
  queryOne("#clear").disabled = Object.values(controls).every((control) => !control.value);
}

function clearFilters() {
  for (const control of Object.values(controls)) control.value = "";
  applyFilters();
}
