// Draws the chosen scan. Arrays are signed bytes of a stated range, with -128 for a gap.
const { scans, colours } = JSON.parse(document.getElementById("scan-data").textContent);
const [choice, slider, panels, outcome] = ["scan-choice", "scan-slider", "scan-panels", "scan-outcome"].map((id) => document.getElementById(id));
let redraws = [];

function decoded({ end, levels }) {
  const bytes = Int8Array.from(atob(levels), (character) => character.charCodeAt(0));
  return Float32Array.from(bytes, (level) => (level === -128 ? NaN : (level * end) / 127));
}

function element(tag, parent, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function paint(canvas, values, end) {
  const image = new ImageData(canvas.width, canvas.height);
  values.forEach((value, i) => {
    const level = Math.round(127 + 127 * Math.max(-1, Math.min(1, value / end)));
    image.data.set(Number.isNaN(value) ? [170, 170, 170, 255] : colours[level], 4 * i);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function plot(canvas, curves, end) {
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  for (const [values, colour] of curves) {
    pen.beginPath();
    values.forEach((value, i) => pen.lineTo((canvas.width * i) / (values.length - 1), canvas.height * (0.5 - value / end / 2.4)));
    Object.assign(pen, { strokeStyle: colour, lineWidth: 3 }).stroke();
  }
}

function addPanel(panel) {
  const [original, change] = [decoded(panel.original), decoded(panel.change)];
  element("h4", panels, panel.title);
  const row = Object.assign(element("div", panels), { className: "triptych" });
  const [first, middle, last] = [["Original", panel.original], ["", panel.original], ["Difference", panel.change]].map(([name, { end }]) => {
    const figure = element("figure", row);
    const canvas = Object.assign(element("canvas", figure), { height: panel.shape[0], width: panel.shape[1] });
    canvas.style.aspectRatio = panel.square ? `${panel.shape[1]} / ${panel.shape[0]}` : panel.shape[0] > 1 ? "4 / 3" : "6 / 1";
    const range = ` (±${end.toPrecision(2)})`;
    return { canvas, range, caption: element("figcaption", figure, name + range) };
  });
  paint(first.canvas, original, panel.original.end);
  paint(last.canvas, change, panel.change.end);
  redraws.push((share) => {
    paint(middle.canvas, original.map((value, i) => value + share * change[i]), panel.original.end);
    middle.caption.textContent = (share === 1 ? "Counterfactual" : `${Math.round(100 * share)}% of the way`) + middle.range;
  });
}

function addTrace(trace) {
  const [original, change] = [decoded(trace.original), decoded(trace.change)];
  element("h4", panels, `${trace.title}: grey before, orange after`);
  const canvas = Object.assign(element("canvas", panels), { width: 2000, height: 260, className: "trace" });
  const end = original.reduce((most, value, i) => Math.max(most, Math.abs(value + change[i]) || 0), trace.original.end);
  redraws.push((share) => plot(canvas, [[original, "#b4bec8"], [original.map((value, i) => value + share * change[i]), "#c4502d"]], end));
}

function blend() {
  redraws.forEach((redraw) => redraw(slider.value / 100));
}

function show() {
  const scan = scans[choice.selectedIndex];
  panels.replaceChildren();
  redraws = [];
  outcome.textContent = scan.outcome;
  scan.panels.forEach(addPanel);
  if (scan.trace) addTrace(scan.trace);
  blend();
}

for (const scan of scans) {
  element("option", choice, `${scan.name}: ${scan.source} → ${scan.target}${scan.status === "flipped" ? "" : " (not flipped)"}`);
}
choice.addEventListener("change", show);
slider.addEventListener("input", blend);
show();
