// The page's browser of single scans; browser.py makes its data.
// An array arrives as signed bytes: ±127 stands for ± its limit, and -128 for a gap.
const { scans, colours } = JSON.parse(document.getElementById("scan-data").textContent);
const choice = document.getElementById("scan-choice");
const slider = document.getElementById("scan-slider");
const panels = document.getElementById("scan-panels");
const outcome = document.getElementById("scan-outcome");
let redraws = []; // functions of the slider's position, from 0 to 1

function decode({ limit, levels }) {
  const bytes = Int8Array.from(atob(levels), (character) => character.charCodeAt(0));
  return Float32Array.from(bytes, (level) => (level === -128 ? NaN : (level * limit) / 127));
}

function addElement(tag, parent, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function paint(canvas, values, limit) {
  const image = new ImageData(canvas.width, canvas.height);
  values.forEach((value, i) => {
    const level = Math.round(127 + 127 * Math.max(-1, Math.min(1, value / limit)));
    image.data.set(Number.isNaN(value) ? [170, 170, 170, 255] : colours[level], 4 * i);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function plot(canvas, curves, limit) {
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  for (const [values, colour] of curves) {
    pen.beginPath();
    values.forEach((value, i) => pen.lineTo((canvas.width * i) / (values.length - 1), canvas.height * (0.5 - value / limit / 2.4)));
    Object.assign(pen, { strokeStyle: colour, lineWidth: 3 }).stroke();
  }
}

function partWay(original, change, share) {
  return original.map((value, i) => value + share * change[i]);
}

function aspectRatio({ square, shape: [rows, columns] }) {
  if (square) return `${columns} / ${rows}`;
  return rows > 1 ? "4 / 3" : "6 / 1";
}

function addImage(row, panel, name, limit) {
  const figure = addElement("figure", row);
  const [height, width] = panel.shape;
  const canvas = Object.assign(addElement("canvas", figure), { height, width });
  canvas.style.aspectRatio = aspectRatio(panel);
  const range = ` (±${limit.toPrecision(2)})`;
  return { canvas, range, caption: addElement("figcaption", figure, name + range) };
}

function addPanel(panel) {
  const original = decode(panel.original);
  const change = decode(panel.change);
  addElement("h4", panels, panel.title);
  const row = Object.assign(addElement("div", panels), { className: "triptych" });
  const left = addImage(row, panel, "Original", panel.original.limit);
  const middle = addImage(row, panel, "", panel.original.limit);
  const right = addImage(row, panel, "Difference", panel.change.limit);
  paint(left.canvas, original, panel.original.limit);
  paint(right.canvas, change, panel.change.limit);
  redraws.push((share) => {
    paint(middle.canvas, partWay(original, change, share), panel.original.limit);
    const name = share === 1 ? "Counterfactual" : `${Math.round(100 * share)}% of the way`;
    middle.caption.textContent = name + middle.range;
  });
}

function addTrace(trace) {
  const original = decode(trace.original);
  const change = decode(trace.change);
  addElement("h4", panels, `${trace.title}: grey before, orange after`);
  const canvas = Object.assign(addElement("canvas", panels), { width: 2000, height: 260, className: "trace" });
  const sizes = partWay(original, change, 1).map((value) => Math.abs(value) || 0);
  const limit = Math.max(trace.original.limit, ...sizes);
  redraws.push((share) => {
    plot(canvas, [[original, "#b4bec8"], [partWay(original, change, share), "#c4502d"]], limit);
  });
}

function redrawAll() {
  redraws.forEach((redraw) => redraw(slider.value / 100));
}

function showScan() {
  const scan = scans[choice.selectedIndex];
  panels.replaceChildren();
  redraws = [];
  outcome.textContent = scan.outcome;
  scan.panels.forEach(addPanel);
  if (scan.trace) addTrace(scan.trace);
  redrawAll();
}

for (const scan of scans) {
  const note = scan.status === "flipped" ? "" : " (not flipped)";
  addElement("option", choice, `${scan.name}: ${scan.source} → ${scan.target}${note}`);
}
choice.addEventListener("change", showScan);
slider.addEventListener("input", redrawAll);
showScan();
