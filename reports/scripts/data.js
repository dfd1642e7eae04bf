// Unpacks and indexes the embedded results. A fault is the findings of one op with one cause.

const packedBytes = Uint8Array.from(atob(queryOne("#data").textContent), (byte) => byte.charCodeAt(0));
const unpackedStream = new Blob([packedBytes]).stream().pipeThrough(new DecompressionStream("gzip"));
const { statusSymbols, scenarios, runs, faults: faultFindings } = await new Response(unpackedStream).json();

const faults = queryAll(".fault").map((node, index) => {
  const causeTitle = node.parentNode.querySelector("h3").textContent;
  const fault = { node, causeTitle, findings: faultFindings[index], selected: faultFindings[index][0] };
  for (const finding of fault.findings) {
    const status = finding.known ? "known" : "fail";
    Object.assign(finding, { fault, status, dtypes: [finding.dtype, ...finding.other_dtypes] });
  }
  return fault;
});
const findings = faultFindings.flat();
const cells = runs.flatMap((run, runIndex) =>
  run.cells.map((cell, index) =>
    Object.assign(cell, { runIndex, statuses: run.dtypeStatuses[index], worseDtypes: run.worseDtypes[index] }),
  ),
);

// With several runs, a plain ID refers to the last run that has it.
const findingsByAnchor = new Map(["id", "anchor"].flatMap((key) => findings.map((finding) => [finding[key], finding])));
const findingsByOp = Map.groupBy(findings, (finding) => finding.op);
const cellsByOp = Map.groupBy(cells, (cell) => cell.op);

const getCells = (op, scenario) => (cellsByOp.get(op) ?? []).filter((cell) => cell.scenario === scenario);
const getCellFindings = ({ op, scenario, runIndex }) =>
  (findingsByOp.get(op) ?? []).filter((finding) => finding.runIndex === runIndex && finding.scenario === scenario);
const getDtypes = (someCells) => getDistinct(someCells.flatMap((cell) => Object.keys(cell.statuses))).sort(compareNames);
const allDtypes = getDtypes(cells);

const getFindingLink = (finding) => `#${encodeURIComponent(finding.anchor)}`;
const getOpLink = (op, scenario) => `#${new URLSearchParams(scenario ? { op, scenario } : { op })}`;
const drawRunLetter = (runIndex) =>
  runs[runIndex].letter && [html("span", { class: "letter" }, runs[runIndex].letter), " "];
const drawStatusTag = (status, text = status) =>
  html("span", { class: `tag ${status}` }, `${statusSymbols[status]} ${text}`);
