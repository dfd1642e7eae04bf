// Draws the selected finding of a fault.

const quoteShellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

/** Draw a link to each finding of the fault, with a row for each run and scenario. */
function drawVariants({ findings: variants, selected }) {
  const rows = Map.groupBy(variants, (finding) => `${finding.runIndex} ${finding.scenario}`);
  const drawLink = (finding) =>
    html("a", { href: getFindingLink(finding), "aria-current": finding === selected && "true" }, finding.dtype);
  return html(
    "div",
    { class: "variants" },
    [...rows.values()].map((row) => [
      html("span", {}, drawRunLetter(row[0].runIndex), row[0].scenario),
      html("div", {}, row.sort((a, b) => compareNames(a.dtype, b.dtype)).map(drawLink)),
    ]),
  );
}

function drawFinding(finding, filteredDtype) {
  const { call, operands, comparison, message, notes, failures, repro, id, op, dtype } = finding;
  const { fileName } = runs[finding.runIndex];
  const replayCommand = ["opconform", "replay", fileName, id].map(quoteShellWord).join(" ");
  const countNote = `seen in ${formatCount(failures)} ${failures === 1 ? "check" : "checks"} of this cell and dtype`;
  const evidence = [
    call && [html("h4", {}, "Shrunk input"), html("pre", {}, call.replaceAll("; ", "\n"))],
    html("h4", {}, "What happened"),
    html("pre", {}, message),
    comparison && [html("h4", {}, "Expected and actual"), drawComparison(comparison)],
    comparison?.error_map && [html("h4", {}, "Error map"), drawErrorMap(comparison)],
    operands.length > 0 && [html("h4", {}, "Layout in storage"), operands.map(drawStorage)],
  ];
  const diagnosis = [
    html("h4", {}, "Ablation"),
    html("ul", {}, [...notes, countNote].map((note) => html("li", {}, note))),
    html("h4", {}, "Standalone script"),
    repro
      ? drawCopyable(repro.trimEnd(), "the script")
      : html("p", { class: "faint" }, "It is too long for this page. The results file has it, and opconform replay prints it."),
    id && fileName && [html("h4", {}, "Replay"), drawCopyable(replayCommand, "the replay command")],
    html("p", {}, html("a", { href: getFindingLink(finding) }, "Link to this finding"), " · ", html("a", { href: getOpLink(op) }, `All of ${op}`)),
  ];
  return html(
    "div",
    { class: "finding" },
    drawVariants(finding.fault),
    filteredDtype && filteredDtype !== dtype && html("p", { class: "banner known" }, `This call is in ${dtype}. It also fails in ${filteredDtype}.`),
    html("div", { class: "columns" }, html("div", {}, evidence), html("div", {}, diagnosis)),
  );
}

/** Make the heading of `fault`, and its details if it is open, show its selected finding. */
function updateFault(fault, filteredDtype) {
  const { node, selected } = fault;
  node.querySelector("summary code").textContent = selected.message.slice(0, 200);
  const key = node.open && `${selected.anchor} ${filteredDtype}`;
  if (key === fault.drawnKey) return;
  fault.drawnKey = key;
  node.querySelector(".finding")?.remove();
  if (node.open) node.append(drawFinding(selected, filteredDtype));
}
