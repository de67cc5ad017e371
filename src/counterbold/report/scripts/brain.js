// Values and connections on the views of a brain that brains/pixels.py lays out.

const MOST_LINES = 20; // of the chosen region
const NAMED_ON_A_RING = 12;
const LEAST_VISIBLE = 0.25; // of a region's largest area in any view, for a dot in this one
const PALE_SCALE = [[0, "#ffffff"], [0.5, "#fdf3c8"], [1, "#e8a93a"]];
const BAR_HEIGHT = 74; // pixels

/** Of a region with a gap down its middle, as a bilateral one has, the pixels on its larger side. */
function largerHalf(pixels, view) {
  const middle = pixels.reduce((sum, pixel) => sum + (pixel % view.columns), 0) / pixels.length;
  if (pixels.some((pixel) => Math.abs((pixel % view.columns) - middle) <= 1)) return pixels;
  const left = pixels.filter((pixel) => pixel % view.columns < middle);
  return 2 * left.length >= pixels.length ? left : pixels.filter((pixel) => pixel % view.columns > middle);
}

/** Where a region's dot lies in each view, in the view's units; null where it hardly shows. */
function dotsOf(element) {
  const { views } = study.brain;
  const centres = views.map((view) => {
    if (view.dots) return view.dots.x[element] === null ? null : { x: view.dots.x[element], y: view.dots.y[element], area: 1 };
    const pixels = largerHalf(view.pixels.slice(view.starts[element], view.starts[element + 1]), view);
    const mean = (read) => pixels.reduce((sum, pixel) => sum + read(pixel) + 0.5, 0) / pixels.length;
    const x = view.dx * mean((pixel) => pixel % view.columns);
    const y = view.dy * mean((pixel) => Math.floor(pixel / view.columns));
    return pixels.length ? { x, y, area: pixels.length } : null;
  });
  const largest = Math.max(...centres.map((centre) => centre?.area ?? 0));
  const least = study.brain.is_opaque ? largest : LEAST_VISIBLE * largest;
  return centres.map((centre) => (centre && centre.area >= least ? centre : null));
}

/** Set the views side by side, or in two columns if the room is narrow. */
function arrange(views, width) {
  const columns = Math.min(views.length, width < 640 ? 2 : 4);
  const gap = 0.06 * Math.max(...views.map((view) => view.width));
  const cellHeight = 2 * gap + Math.max(...views.map((view) => view.height));
  const widths = range(columns).map((column) => gap + Math.max(...views.filter((_, i) => i % columns === column).map((view) => view.width)));
  const rows = Math.ceil(views.length / columns);
  const corners = views.map((view, i) => ({
    x: widths.slice(0, i % columns).reduce((sum, x) => sum + x, 0) + (widths[i % columns] - view.width) / 2,
    y: (rows - 1 - Math.floor(i / columns)) * cellHeight + (cellHeight - 2 * gap - view.height) / 2,
  }));
  return { corners, width: widths.reduce((sum, x) => sum + x), height: rows * cellHeight };
}

/** In each pixel, the value of the greatest size among the regions that lie behind it. */
function paint(view, corner, values, chosen) {
  const grid = () => range(view.rows).map(() => Array(view.columns).fill(null));
  const [z, text, customdata, isChosen] = [grid(), grid(), grid(), grid()];
  values.forEach((value, element) => {
    if (value === null && element !== chosen) return;
    const label = escapeText(study.labels[element]);
    for (let i = view.starts[element]; i < view.starts[element + 1]; i++) {
      const [row, column] = [Math.floor(view.pixels[i] / view.columns), view.pixels[i] % view.columns];
      if (element === chosen) isChosen[row][column] = 1;
      if (value === null || (z[row][column] !== null && Math.abs(z[row][column]) >= Math.abs(value))) continue;
      [z[row][column], text[row][column], customdata[row][column]] = [value, label, element];
    }
  });
  const place = { type: "heatmap", x0: corner.x + view.dx / 2, dx: view.dx, y0: corner.y + view.dy / 2, dy: view.dy, hoverongaps: false };
  const backdrop = { ...place, hoverinfo: "skip", showscale: false };
  const traces = [{ ...place, z, text, customdata, coloraxis: "coloraxis", hovertemplate: "%{text}<br>%{z:.3g}<extra></extra>" }];
  if (view.shade) {
    const shade = range(view.rows).map((row) => view.shade.slice(row * view.columns, (row + 1) * view.columns));
    traces[0].opacity = 0.88;
    traces.unshift({ ...backdrop, z: shade, zmin: 0, zmax: 1, colorscale: [[0, "#222222"], [1, "#e4e4e4"]] });
  }
  if (chosen !== null) traces.push({ ...backdrop, z: isChosen, opacity: 0.7, colorscale: [[0, "#f0c419"], [1, "#f0c419"]] });
  return traces;
}

function dotTrace(view, corner, values) {
  const elements = range(values.length).filter((element) => view.dots.x[element] !== null);
  elements.sort((a, b) => Math.abs(values[a] ?? 0) - Math.abs(values[b] ?? 0));
  const size = Math.min(14, Math.max(5, 110 / Math.sqrt(values.length)));
  return {
    type: "scatter",
    mode: "markers",
    x: elements.map((element) => corner.x + view.dots.x[element]),
    y: elements.map((element) => corner.y + view.dots.y[element]),
    marker: {
      color: elements.map((element) => values[element] ?? 0),
      size: elements.map((element) => (values[element] === null ? 4 : size)),
      coloraxis: "coloraxis",
      opacity: 1,
      line: { color: "#8d99a6", width: 0.6 },
    },
    text: elements.map((element) => [hoverLabel(study.labels[element]), formatNumber(values[element])].join("<br>")),
    customdata: elements,
    hovertemplate: "%{text}<extra></extra>",
  };
}

/** Name the leading regions beside a ring, whose positions say nothing. Near ones give way. */
function ringNames(view, corner, values, lines, chosen) {
  const bySize = range(values.length).filter((element) => values[element]).sort((a, b) => Math.abs(values[b]) - Math.abs(values[a]));
  const candidates = [chosen, ...lines.flatMap(({ a, b }) => [a, b]), ...bySize.slice(0, NAMED_ON_A_RING)].filter((element) => element !== null);
  const named = [];
  for (const element of candidates) {
    const [x, y] = [view.dots.x[element], view.dots.y[element]];
    const isRight = x >= view.width / 2;
    const isCrowded = named.some((other) => other.isRight === isRight && Math.abs(other.y - y) < 0.045 * view.height);
    if (!isCrowded) named.push({ x, y, isRight, text: wrapLabel(study.labels[element], 14, 1) });
  }
  return named.map(({ x, y, isRight, text }) => ({
    text, x: corner.x + x, y: corner.y + y, xanchor: isRight ? "left" : "right", xshift: isRight ? 8 : -8, showarrow: false, bgcolor: "#ffffffcc",
  }));
}

/** Lines for connections, red for a rise and blue for a fall, and a dot at each end. */
function lineTraces(lines, corners, chosen, unit) {
  const ends = new Set([...lines.flatMap(({ a, b }) => [a, b]), ...(chosen === null ? [] : [chosen])]);
  const place = (dot, i) => dot && { x: dot.x + corners[i].x, y: dot.y + corners[i].y };
  const dots = new Map([...ends].map((element) => [element, dotsOf(element).map(place)]));
  const limit = largestSize(lines.map((line) => line.value));
  const traces = lines.toReversed().map(({ a, b, value }) => {
    const [from, to] = [a, b].map((end) => (study.brain.is_opaque ? [dots.get(end).find(Boolean)] : dots.get(end)));
    const views = range(from.length).filter((view) => from[view] && to[view]);
    const along = (key) => views.flatMap((view) => [from[view][key], (from[view][key] + to[view][key]) / 2, to[view][key], null]);
    const text = `${hoverLabel(study.labels[a])}<br>${hoverLabel(study.labels[b])}<br>${formatNumber(value)} ${unit}`;
    const line = { color: value > 0 ? COLOURS.rise : COLOURS.fall, width: 0.5 + (2.5 * Math.abs(value)) / limit };
    return { type: "scatter", mode: "lines", x: along("x"), y: along("y"), line, opacity: 0.8, text, hoverinfo: "text" };
  });
  const points = [...dots].flatMap(([element, places]) => places.filter(Boolean).map((dot) => ({ ...dot, element })));
  traces.push({
    type: "scatter",
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    marker: {
      size: points.map((point) => (point.element === chosen ? 12 : 6)),
      color: points.map((point) => (point.element === chosen ? "#f0c419" : "#3b4650")),
      line: { color: "#1d2630", width: 1 },
      opacity: 1,
    },
    text: points.map((point) => hoverLabel(study.labels[point.element])),
    customdata: points.map((point) => point.element),
    hoverinfo: "text",
  });
  return traces;
}

/** The rows of the table of connections that meet in a region. The table's order holds. */
function connectionsOf(element, view) {
  if (!view.tables.connections) return [];
  const [a, b, effect, significant] = ["region_a", "region_b", "effect", "significant"].map((key) => columnOf(view.tables.connections, key));
  const rows = range(a.values.length).filter((row) => (a.values[row] === element || b.values[row] === element) && effect.values[row]);
  return rows.slice(0, MOST_LINES).map((row) => ({
    a: element,
    b: a.values[row] === element ? b.values[row] : a.values[row],
    value: effect.values[row],
    low: effect.low[row],
    high: effect.high[row],
    isSignificant: significant?.values[row],
  }));
}

/** The map that the reader chose, with a value or null for every region. */
function mapValues(map, isThresholded) {
  const values = Array(study.labels.length).fill(null);
  (map?.values ?? []).forEach((value, i) => {
    if (!isThresholded || map.significant[i]) values[map.elements?.[i] ?? i] = value;
  });
  return values;
}

/** The other ends of a region's connections, each with the change in that connection. */
function partnersMap(lines) {
  return {
    title: `Change in its connection (${study.unit})`,
    is_signed: true,
    elements: lines.map((line) => line.b),
    values: lines.map((line) => line.value),
    significant: lines.map((line) => line.isSignificant),
  };
}

function profile(map, values, width, chosen) {
  const elements = range(values.length).filter((element) => values[element] !== null);
  const colour = (element) => (element === chosen ? "#f0c419" : values[element] > 0 ? COLOURS.rise : COLOURS.fall);
  const bars = {
    type: "bar",
    x: elements.map((element) => element + 1),
    y: elements.map((element) => values[element]),
    width: Math.max(0.8, values.length / width),
    marker: { color: elements.map(colour) },
    hovertext: elements.map((element) => hoverLabel(study.labels[element])),
    customdata: elements,
    hovertemplate: "%{hovertext}<br>%{y:.3g}<extra></extra>",
  };
  const xaxis = axis("Position in the data", width, { range: [0, values.length + 1] });
  return { data: [bars], layout: { height: 260, xaxis, yaxis: axis(map.title, 200) } };
}

function brain(spec, width, view, options) {
  const chosen = spec.shows_chosen ? options.region : null;
  const lines = chosen === null ? (spec.lines ?? []) : connectionsOf(chosen, view);
  const showsPartners = chosen !== null && lines.length && spec.is_of_coupling;
  const map = showsPartners ? partnersMap(lines) : spec.maps[options.map ?? 0];
  const values = mapValues(map, options.threshold && map.significant);
  const { views } = study.brain;
  if (!views.length) return profile(map, values, width, chosen);
  const grid = arrange(views, width);
  const data = views.flatMap((brainView, i) => {
    const corner = grid.corners[i];
    const traces = brainView.dots ? [dotTrace(brainView, corner, values)] : paint(brainView, corner, values, chosen);
    if (!brainView.outline) return traces;
    const [x, y] = ["x", "y"].map((key) => brainView.outline[key].map((value) => (value === null ? null : value + corner[key])));
    return [...traces, { type: "scatter", mode: "lines", x, y, line: { color: "#7d8893", width: 0.7 }, hoverinfo: "skip" }];
  });
  data.push(...lineTraces(lines, grid.corners, chosen, study.unit));
  const annotations = views.flatMap((brainView, i) =>
    brainView.letters.map(({ text, across }) => ({
      text, x: grid.corners[i].x + across * brainView.width, y: grid.corners[i].y + brainView.height, showarrow: false, yanchor: "middle",
    })),
  );
  if (!views[0].outline && views[0].dots) annotations.push(...ringNames(views[0], grid.corners[0], values, lines, chosen));
  const barHeight = map ? BAR_HEIGHT : 0;
  const coloraxis = map ? colourAxis(map.title, largestSize(map.values), map.is_signed, "below") : { showscale: false, colorscale: PALE_SCALE, cmin: 0, cmax: 1 };
  if (map && spec.lines) coloraxis.colorscale = PALE_SCALE; // so that the lines stand out
  return {
    data,
    layout: {
      height: Math.min((width * grid.height) / grid.width, 420) + barHeight + 8,
      margin: { l: 0, r: 0, t: 8, b: barHeight, autoexpand: false },
      xaxis: { visible: false, range: [0, grid.width], constrain: "domain" },
      yaxis: { visible: false, range: [0, grid.height], scaleanchor: "x", constrain: "domain" },
      annotations,
      coloraxis,
    },
  };
}

/** The chosen region's largest connections, with their intervals. */
function regionConnections(spec, width, view, options) {
  const lines = connectionsOf(options.region, view).slice(0, 12);
  if (!lines.length) return null;
  const column = (key) => lines.map((line) => line[key]);
  const rows = { values: column("value"), low: column("low"), high: column("high"), significant: column("isSignificant") };
  return intervals({ ...spec, ...rows, labels: lines.map((line) => study.labels[line.b]), elements: column("b") }, width);
}
