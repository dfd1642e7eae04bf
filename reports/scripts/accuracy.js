// Draws the accuracy plot of an op.

const SEVERITY_ORDER = ["pass", "inexact", "known", "fail"];
const formatUlps = (ulps) => (ulps < 1e6 ? `${ulps}` : ulps.toExponential(1));
const formatAccuracy = ({ error, bound }) => `${formatUlps(error)} of ${formatUlps(bound)} ULP`;
const getBoundShare = (accuracy) => (accuracy ? accuracy.error / accuracy.bound : -1);
const findMax = (items, getKey) => items.reduce((best, item) => (getKey(item) > getKey(best) ? item : best));

/**
 * Return a point for each floating dtype of `cell`. Its status is the cell's verdict in that dtype,
 * because an error such as an infinity has no size in ULP, and only a sample of elements is measured.
 */
function getAccuracyPoints(cell) {
  const cellFindings = getCellFindings(cell);
  const measured = cell.accuracy ?? {};
  const failingDtypes = cellFindings.flatMap((finding) => finding.dtypes).filter((dtype) => /float|complex/.test(dtype));
  return getDistinct([...Object.keys(measured), ...failingDtypes]).map((dtype) => {
    const accuracy = measured[dtype];
    const kinds = cellFindings.filter((finding) => finding.dtypes.includes(dtype)).map((finding) => finding.kind);
    let status = SEVERITY_ORDER.includes(cell.statuses[dtype]) ? cell.statuses[dtype] : "pass";
    // The error is by the dtype of the output, so it may come from operands of another dtype.
    if (status === "pass" && getBoundShare(accuracy) > 1.01) {
      status = cell.inexact && accuracy.error <= accuracy.band ? "inexact" : cell.status;
    }
    const isDerivative = ["gradient", "jvp", "second-order"].includes(cell.scenario);
    const label = isDerivative ? `${dtype} ${cell.scenario}` : dtype;
    return { label, isDerivative, accuracy, status, kinds: getDistinct(kinds), scenario: cell.scenario };
  });
}

/** Draw a row for each dtype, on a logarithmic axis whose left end stands for no error. */
function drawAccuracyPlot(opCells) {
  const points = opCells.flatMap(getAccuracyPoints);
  const rows = [...Map.groupBy(points, (point) => point.label).values()]
    .map((group) => {
      const status = findMax(group, (point) => SEVERITY_ORDER.indexOf(point.status)).status;
      return findMax(group.filter((point) => point.status === status), (point) => getBoundShare(point.accuracy));
    })
    .sort((a, b) => a.isDerivative - b.isDerivative || compareNames(a.label, b.label));
  if (!points.some((point) => point.accuracy)) return null;
  const maxUlps = Math.max(1, ...rows.flatMap(({ accuracy }) => (accuracy ? [accuracy.error, accuracy.band] : [])));
  const maxExponent = Math.min(Math.max(Math.ceil(Math.log10(maxUlps)), 1), 6);
  const getX = (ulps) => `${100 * Math.min(Math.max((Math.log10(ulps) + 2) / (maxExponent + 2), 0), 1)}%`;
  const ticks = Array.from({ length: maxExponent + 3 }, (_, index) => Number(`1e${index - 2}`));
  const formatTick = (ulps) => (ulps < 0.1 ? "0" : ulps.toLocaleString("en", { notation: "compact" }));
  const drawRow = ({ label, accuracy, status, kinds, scenario }) => {
    // A failure that the measured error does not account for gets no figure, which would look like a pass.
    const showsError = accuracy && (status === "pass" || getBoundShare(accuracy) > 1);
    const description = showsError ? formatAccuracy(accuracy) : kinds.length ? `${kinds.join(", ")} finding` : status;
    const reading = `${statusSymbols[status]} ${description}`;
    return [
      html("span", {}, label),
      svg(
        "svg",
        { role: "img", "aria-label": reading },
        ticks.map((tick) => svg("line", { class: "grid", x1: getX(tick), x2: getX(tick), y2: "100%" })),
        accuracy && svg("rect", { class: "band inexact", y: "25%", height: "50%", width: getX(accuracy.band) }),
        accuracy && svg("rect", { class: "bound", y: "25%", height: "50%", width: getX(accuracy.bound) }),
        showsError && svg("circle", { class: `error ${status}`, cx: getX(accuracy.error), cy: "50%", r: 5.5 }),
      ),
      html("span", { class: `reading ${status}` }, reading, html("span", { class: "faint" }, ` · ${scenario}`)),
    ];
  };
  const axis = svg("svg", { "aria-hidden": "true" }, ticks.map((tick) => svg("text", { x: getX(tick), y: 14 }, formatTick(tick))));
  return [
    html("div", { class: "plot" }, rows.map(drawRow), html("span", { class: "faint" }, "ULP"), axis),
    html("p", {}, html("small", {}, "The dot is the error that came closest to its bound, or went furthest past it. The bar is that bound, and its paler part is the inexact band. A row has no dot if its failure, such as an infinity or an exception, was not measured in ULP.")),
  ];
}
