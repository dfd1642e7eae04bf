// Draws the dialog of an op, or of one of its cells.

const dialog = queryOne("#op");

function drawDtypeTable(opCells, selectedScenario) {
  const getClass = (cell) => cell.scenario === selectedScenario && "selected";
  const drawRow = (title, drawContent, rowClass = false) =>
    html(
      "tr",
      { class: rowClass },
      html("th", { scope: "row" }, title),
      opCells.map((cell) => html("td", { class: getClass(cell) }, drawContent(cell))),
    );
  const drawDtype = (cell, dtype) => {
    const status = cell.statuses[dtype];
    const matching = getCellFindings(cell).filter((finding) => finding.dtypes.includes(dtype));
    const links = [...Map.groupBy(matching, (finding) => finding.fault).values()].map((group) => {
      const finding = group.find((candidate) => candidate.dtype === dtype) ?? group[0];
      return html("div", {}, html("a", { href: getFindingLink(finding) }, drawStatusTag(finding.status, finding.kind)));
    });
    if (links.length || !status) return links;
    return status === "pass" ? formatCount(cell.dtypes[dtype]) : drawStatusTag(status);
  };
  const counts = Object.entries(runs[opCells[0].runIndex].countTitles);
  const rows = [
    drawRow("status", (cell) => drawStatusTag(cell.status)),
    getDtypes(opCells).map((dtype) => drawRow(dtype, (cell) => drawDtype(cell, dtype))),
    counts.map(([key, title], index) => drawRow(title, (cell) => formatCount(cell[key]), !index && "first-count")),
  ];
  const headers = opCells.map((cell) => html("th", { scope: "col", class: getClass(cell) }, cell.scenario));
  const head = html("thead", {}, html("tr", {}, html("th", { scope: "col" }, "dtype"), headers));
  return html("div", { class: "scroll", tabindex: 0 }, html("table", { class: "numbers" }, head, html("tbody", {}, rows)));
}

function drawSkipReasons(opCells) {
  const cellsByReason = Map.groupBy(opCells.filter((cell) => cell.reason), (cell) => cell.reason);
  return [...cellsByReason].map(([reason, group]) =>
    html("p", {}, html("small", {}, `${group.map((cell) => cell.scenario).join(", ")}: ${reason}`)),
  );
}

function drawCoverage({ scenario, coverage }) {
  const counts = ["levels", "pairs", "triples"]
    .filter((name) => coverage[name]?.feasible)
    .map((name) => `${formatCount(coverage[name].run)} of ${formatCount(coverage[name].feasible)} ${name}`);
  const missing = coverage.missing ? `. The missed ones include: ${coverage.missing.join("; ")}` : "";
  return html("p", {}, html("small", {}, `${scenario}: ${counts.join(", ")}${missing}`));
}

/** The size of the error is given only if the plot does not show it. */
function drawInexactCall({ scenario, accuracy = {}, inexact: { excess, call, message } }) {
  const isPlotted = Object.values(accuracy).some((point) => getBoundShare(point) > 1);
  const size = isPlotted ? "" : `: ${Number(excess.toPrecision(3))} times the bound`;
  return [html("h4", {}, `Inexact under ${scenario}${size}`), html("pre", {}, `${call}\n${message}`)];
}

/** Draw a link to one finding of each fault among `someFindings`, in `dtype` where there is one. */
function drawFaultLinks(someFindings, dtype) {
  return [...Map.groupBy(someFindings, (finding) => finding.fault)].map(([fault, group]) => {
    const finding = group.find((candidate) => candidate.dtype === dtype) ?? group[0];
    const link = html("a", { href: getFindingLink(finding) }, finding.reason || fault.causeTitle);
    const scenarioNames = getDistinct(group.map((member) => member.scenario)).join(", ");
    return html("p", {}, drawStatusTag(finding.status, finding.kind), " ", link, html("small", {}, ` · ${scenarioNames}`));
  });
}

function drawOpInRun(opCells, scenario, dtype) {
  const { runIndex } = opCells[0];
  const selectedCells = scenario ? opCells.filter((cell) => cell.scenario === scenario) : opCells;
  const otherCells = opCells.filter((cell) => !selectedCells.includes(cell));
  const applicableCells = opCells.filter((cell) => cell.status !== "inapplicable" || cell.scenario === scenario);
  const otherLinks = drawFaultLinks(otherCells.flatMap(getCellFindings), dtype);
  const plot = drawAccuracyPlot(selectedCells);
  const coverage = selectedCells.filter((selected) => selected.coverage).map(drawCoverage);
  const [cell] = selectedCells;
  return html(
    "section",
    {},
    runs[runIndex].letter && html("h3", {}, drawRunLetter(runIndex), runs[runIndex].title),
    scenario && html("p", { class: "cell-status" }, cell ? [drawStatusTag(cell.status), ` ${formatCount(cell.checks)} checks in all dtypes`] : "This cell was not run."),
    drawSkipReasons(selectedCells),
    drawFaultLinks(selectedCells.flatMap(getCellFindings), dtype),
    html(
      "div",
      { class: "panels" },
      plot && html("div", {}, html("h4", {}, scenario ? `Accuracy under ${scenario}` : "Accuracy"), plot),
      html("div", {}, html("h4", {}, "Checks and findings by dtype"), drawDtypeTable(applicableCells.length ? applicableCells : opCells, scenario)),
    ),
    selectedCells.filter((selected) => selected.inexact).map(drawInexactCall),
    coverage.length > 0 && [html("h4", {}, "Coverage of input factors"), coverage],
    otherLinks.length > 0 && [html("h4", {}, "Findings under other scenarios"), otherLinks],
  );
}

function showOp(op, scenario, dtype) {
  const cellsByRun = Map.groupBy(cellsByOp.get(op), (cell) => cell.runIndex);
  const sections = [...cellsByRun.values()].map((opCells) => drawOpInRun(opCells, scenario, dtype));
  const title = html("h2", { id: "op-title" }, op, scenario && ` · ${scenario}`);
  const closeForm = html("form", { method: "dialog" }, html("button", {}, "Close"));
  dialog.replaceChildren(html("div", {}, html("header", {}, title, closeForm), sections));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  for (const header of queryAll("th.selected", dialog)) {
    const container = header.closest(".scroll");
    container.scrollLeft = header.offsetLeft + header.offsetWidth - container.clientWidth;
  }
}
