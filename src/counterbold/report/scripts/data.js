// Reading what packing.py put into the page, and writing numbers, text and files.

/** Decompress the text in the element with this id. */
function unpackText(id) {
  const characters = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

/** Turn the compact arrays within a JSON value back into plain ones. */
function expand(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return typeof value[0] === "object" ? value.map(expand) : value;
  if (value.scaled) return value.scaled.map((count) => (count === null ? null : count / value.by));
  if (value.steps) {
    let total = 0;
    return value.steps.map((step) => (total += step));
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, expand(item)]));
}

const unpacked = new Map();

function unpack(id) {
  if (!unpacked.has(id)) unpacked.set(id, unpackText(id).then(JSON.parse));
  return unpacked.get(id);
}

async function importLibrary(id) {
  const source = new Blob([await unpackText(id)], { type: "text/javascript" });
  return import(URL.createObjectURL(source));
}

const range = (length) => Array.from({ length }, (_, i) => i);
const largestSize = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value ?? 0)), 0);

/** Keep users' text as text, in HTML and in Plotly's labels, which take some tags. */
const escapeText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Break a label into lines of at most `width` characters, and cut it after `mostLines`. */
function wrapLabel(text, width, mostLines = 2) {
  const lines = text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{${width}}`, "gu")) ?? [];
  const ending = lines.length > mostLines ? "…" : "";
  return lines.slice(0, mostLines).map(escapeText).join("<br>") + ending;
}

/** Write a number as `format_number` does in Python. */
function formatNumber(value) {
  if (value === null) return "–";
  const size = Math.abs(value);
  if (size >= 99.95 || Number.isInteger(value)) return value.toFixed(0).replace("-", "−");
  return (size < 1e-4 ? value.toExponential(2) : value.toPrecision(3)).replace(/^-/, "−");
}

function download(name, content, type) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
