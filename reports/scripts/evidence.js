// Draws the operands and the wrong elements of a finding.

const MAX_STRIDED_POSITIONS = 72;
const MAX_CONTIGUOUS_POSITIONS = 24;
const MAX_LEADING_GAP = 16;
const MAX_LOCATED_ELEMENTS = 200_000;

/** Return, for each storage position below `end`, its first element and the number of elements there. */
function locateElements({ shape, strides, offset }, end) {
  const slots = new Map();
  for (let element = 0; element < Math.min(countElements(shape), MAX_LOCATED_ELEMENTS); element++) {
    let remainder = element;
    let position = offset;
    const index = [];
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      index.unshift(remainder % shape[axis]);
      position += index[0] * strides[axis];
      remainder = Math.floor(remainder / shape[axis]);
    }
    if (position >= end) continue;
    if (!slots.has(position)) slots.set(position, { element, index, count: 0 });
    slots.get(position).count++;
  }
  return slots;
}

function drawStorage(operand) {
  const { name, dtype, shape, strides, offset, storage, values, poison } = operand;
  const lowest = shape.reduce((sum, extent, axis) => sum + Math.min(0, (extent - 1) * strides[axis]), offset);
  // A long gap before the first element would fill the picture.
  const start = lowest > MAX_LEADING_GAP ? lowest - 3 : 0;
  const shownCount = Math.min(storage - start, poison && !start ? MAX_STRIDED_POSITIONS : MAX_CONTIGUOUS_POSITIONS);
  const slots = locateElements(operand, start + shownCount);
  const remainingCount = storage - start - shownCount;
  const boxes = Array.from({ length: shownCount }, (_, boxIndex) => {
    const position = start + boxIndex;
    const slot = slots.get(position);
    if (!slot) return html("li", { class: "gap", title: `${position}: poison`, "aria-label": "gap" });
    // Along an axis of stride 0, one position holds every element.
    const index = slot.index.map((value, axis) => (shape[axis] > 1 && !strides[axis] ? ":" : value));
    return html(
      "li",
      { title: `position ${position}` },
      html("small", {}, `[${index.length > 6 ? `…,${index.slice(-3)}` : index}]`),
      html("span", {}, values[slot.element] ?? "·"),
      slot.count > 1 && html("small", {}, `×${slot.count}`),
    );
  });
  const properties = [
    shape.length > 0 && `strides (${strides.join(", ")})`,
    offset > 0 && `offset ${offset}`,
    poison && `hatched gaps hold ${poison}`,
    !storage && "no storage",
  ];
  return html(
    "figure",
    {},
    html("figcaption", {}, html("code", {}, `${name} = ${dtype}[${shape.join(", ")}]`), " ", properties.filter(Boolean).join(" · ")),
    html(
      "ol",
      { class: "storage" },
      start > 0 && html("li", { class: "more" }, `${formatCount(start)} more`),
      boxes,
      remainingCount > 0 && html("li", { class: "more" }, `${formatCount(remainingCount)} more`),
    ),
  );
}

function drawComparison({ name, shape, wrong, elements }) {
  const rows = elements.map((element) =>
    html(
      "tr",
      { class: element.wrong && "fail" },
      html("th", { scope: "row" }, element.index ? `${name}[${element.index}]` : name),
      html("td", {}, element.expected),
      html("td", {}, element.actual, element.wrong && html("span", { role: "img", "aria-label": "wrong" }, " ✗")),
    ),
  );
  const headers = ["element", "expected", "actual"].map((text) => html("th", { scope: "col" }, text));
  const size = countElements(shape);
  return [
    html("table", { class: "elements" }, html("thead", {}, html("tr", {}, headers)), html("tbody", {}, rows)),
    size > 1 && html("small", {}, `${formatCount(wrong)} of ${formatCount(size)} elements wrong`),
  ];
}

/** Draw a rectangle for each block of the output, darker with the logarithm of its largest error. */
function drawErrorMap({ name, error_map: { shape, block_shape: [blockRows, blockColumns], ratios } }) {
  const columnCount = shape.at(-1) ?? 1;
  const rowCount = countElements(shape.slice(0, -1));
  const formatRange = (index, step, count) => (step > 1 ? `${index * step} to ${Math.min((index + 1) * step, count) - 1}` : index);
  const blocks = ratios.map((row, y) =>
    row.map((ratio, x) => {
      const opacity = ratio > 1 ? Math.min(0.45 + Math.log10(ratio) / 6, 1) : 0.08 + 0.25 * ratio;
      const label = `row ${formatRange(y, blockRows, rowCount)}, column ${formatRange(x, blockColumns, columnCount)}: ${ratio} times the tolerance`;
      return svg("rect", { class: ratio > 1 ? "fail" : "pass", x, y, width: 1, height: 1, opacity }, svg("title", {}, label));
    }),
  );
  const attributes = {
    viewBox: `0 0 ${ratios[0].length} ${ratios.length}`,
    preserveAspectRatio: "none",
    height: Math.min(14 * ratios.length, 220),
    role: "img",
    "aria-label": `Map of the errors in ${name}`,
  };
  return html(
    "figure",
    { class: "error-map" },
    html("figcaption", {}, html("code", {}, `${name}, of shape [${shape.join(", ")}]`), ` as ${formatCount(rowCount)} rows of ${formatCount(columnCount)}, in the first failing call. Red blocks exceed the tolerance.`),
    svg("svg", attributes, blocks),
    html("small", {}, html("span", {}, "column 0"), html("span", {}, formatCount(columnCount - 1))),
  );
}
