// The charts, as Plotly's traces and layouts. page/charts.py describes what each is given.
// Users' text goes into data and titles, escaped, and never into a hover template.

const COLOURS = { rise: "#b2182b", fall: "#2166ac", significant: "#4d3a86", plain: "#8d99a6", ink: "#1d2630" };
const SERIES_COLOURS = ["#4d3a86", "#d55e00", "#009e73", "#0072b2", "#cc79a7", "#e69f00"];
const SIGNED_SCALE = [[0, "#053061"], [0.25, "#4393c3"], [0.5, "#f7f7f7"], [0.75, "#d6604d"], [1, "#67001f"]];
const SIZE_SCALE = [[0, "#fcfbfd"], [0.5, "#9e9ac8"], [1, "#3f007d"]];
const BAR_PLACES = {
  beside: { len: 0.9 },
  above: { orientation: "h", y: 1, yanchor: "bottom", xpad: 0 },
  below: { orientation: "h", y: 0, yref: "container", yanchor: "bottom", len: 280, lenmode: "pixels" },
};
const NARROW = 560; // pixels
const CHARACTER = 6.4; // its width in pixels, at most

const axis = (title, width, more) => ({
  title: { text: wrapLabel(title ?? "", Math.floor(width / CHARACTER), 3), standoff: 8 },
  automargin: true,
  gridcolor: "#e9edf1",
  zerolinecolor: "#8d99a6",
  exponentformat: "e",
  ...more,
});
const hoverLabel = (text) => wrapLabel(text, 44, 6);
const withAlpha = (colour, alpha) => colour + Math.round(255 * alpha).toString(16).padStart(2, "0");
const legendAbove = { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" };

/** A colour scale that reaches the largest value, so that nothing is clipped. */
function colourAxis(title, limit, isSigned, place) {
  const text = wrapLabel(title, place === "below" ? 46 : 30);
  const side = place === "beside" ? "right" : "top";
  return {
    colorscale: isSigned ? SIGNED_SCALE : SIZE_SCALE,
    cmin: isSigned ? -(limit || 1) : 0,
    cmax: limit || 1,
    colorbar: { title: { text, side }, thickness: 10, outlinewidth: 0, nticks: 5, tickangle: 0, exponentformat: "e", ...BAR_PLACES[place] },
  };
}

/** Shaded spans and vertical lines, each with its name above the plot. */
function timeMarks(marks = []) {
  const names = [...new Set(marks.map((mark) => mark.label))];
  const shapes = marks.map(({ label, start, end }, i) => {
    const colour = SERIES_COLOURS[(names.indexOf(label) + 2) % SERIES_COLOURS.length];
    const legend = { name: wrapLabel(label, 30, 1), showlegend: marks.findIndex((mark) => mark.label === label) === i };
    const box = { x0: start, x1: end ?? start, y0: 0, y1: 1, yref: "paper", layer: "below", ...legend };
    if (box.x1 === box.x0) return { type: "line", line: { color: colour, width: 1.5, dash: "dash" }, ...box };
    return { type: "rect", fillcolor: withAlpha(colour, 0.14), line: { width: 0 }, ...box };
  });
  return { shapes };
}

/** A dot with its interval in each row. */
function intervals(spec, width) {
  const labelWidth = Math.floor(Math.min(0.42 * width, 330) / CHARACTER);
  const labels = spec.labels.map((label) => wrapLabel(label, labelWidth, 3));
  const lines = Math.max(1, ...labels.map((label) => label.split("<br>").length));
  const data = [true, false].map((isSignificant) => {
    const rows = range(labels.length).filter((row) => Boolean(spec.significant[row]) === isSignificant);
    const colour = isSignificant ? COLOURS.significant : COLOURS.plain;
    const reach = (ends) => rows.map((row) => (ends[row] === null ? 0 : Math.abs(ends[row] - spec.values[row])));
    return {
      type: "scatter",
      mode: "markers",
      name: spec.legend[isSignificant ? 0 : 1],
      x: rows.map((row) => spec.values[row]),
      y: rows,
      error_x: { symmetric: false, array: reach(spec.high), arrayminus: reach(spec.low), color: colour, width: 0 },
      marker: { color: colour, size: 9, symbol: isSignificant ? "circle" : "circle-open", line: { width: isSignificant ? 0 : 2 } },
      text: rows.map((row) => hoverLabel(spec.labels[row])),
      customdata: spec.elements && rows.map((row) => spec.elements[row]),
      hovertemplate: "%{text}<br>%{x:.3g}<extra></extra>",
    };
  });
  const ticks = { tickvals: range(labels.length), ticktext: labels, range: [labels.length - 0.5, -0.5], zeroline: false };
  return {
    data,
    layout: {
      height: 110 + labels.length * (8 + 15 * lines),
      xaxis: axis(spec.x_title, 0.55 * width, { rangemode: "tozero" }),
      yaxis: axis("", width, ticks),
      showlegend: true,
      legend: legendAbove,
    },
  };
}

/** In each row, under its name: a usual range, a value and, if it moves, an arrow to where it goes. */
function ranges(spec, width) {
  const rows = range(spec.labels.length);
  const labels = spec.labels.map((label) => wrapLabel(label, Math.floor((width - 20) / CHARACTER), 3));
  const lines = Math.max(1, ...labels.map((label) => label.split("<br>").length));
  const rowHeight = 32 + 15 * lines;
  const band = (deviations, alpha, name) => ({
    type: "bar",
    orientation: "h",
    name,
    y: rows,
    base: rows.map((row) => spec.centres[row] - deviations * spec.spreads[row]),
    x: rows.map((row) => 2 * deviations * spec.spreads[row]),
    width: 16 / rowHeight,
    marker: { color: withAlpha("#009e73", alpha) },
    hoverinfo: "skip",
    showlegend: deviations === 1,
  });
  const dots = (x, name, marker) => ({
    type: "scatter",
    mode: "markers",
    name,
    x,
    y: rows,
    marker,
    text: spec.hovers.map(hoverLabel),
    hovertemplate: "%{text}<extra></extra>",
  });
  const data = [band(2, 0.14), band(1, 0.22, wrapLabel(spec.range_name, 46, 1))];
  data.push(dots(spec.values, spec.value_name, { color: COLOURS.ink, size: 10 }));
  if (spec.after) {
    const x = rows.flatMap((row) => [spec.values[row], spec.after[row], null]);
    const y = rows.flatMap((row) => [row, row, null]);
    data.push({ type: "scatter", mode: "lines", x, y, line: { color: "#d55e00" }, hoverinfo: "skip", showlegend: false });
    const symbol = rows.map((row) => (spec.after[row] > spec.values[row] ? "triangle-right" : "triangle-left"));
    data.push(dots(spec.after, "After the edit", { color: "#d55e00", size: 12, symbol }));
  }
  const names = labels.map((text, y) => ({
    text, y, x: 0, xref: "paper", xanchor: "left", yanchor: "bottom", yshift: 8, align: "left", showarrow: false, bgcolor: "#ffffffcc",
  }));
  return {
    data,
    layout: {
      height: (width < NARROW ? 150 : 110) + rows.length * rowHeight,
      barmode: "overlay",
      annotations: names,
      xaxis: axis(spec.x_title, width - 40),
      yaxis: { visible: false, range: [rows.length - 0.7, -0.8], fixedrange: true },
      showlegend: true,
      legend: legendAbove,
    },
  };
}

/** Curves with their bands, over marks such as a task's events. */
function curves(spec, width) {
  const data = spec.curves.flatMap((curve, i) => {
    const colour = COLOURS[curve.colour] ?? SERIES_COLOURS[i % SERIES_COLOURS.length];
    const x = curve.x ?? range(curve.y.length).map((step) => spec.start + step * spec.step);
    const name = wrapLabel(curve.name, 44, 1);
    const common = { type: "scatter", x, mode: "lines", legendgroup: String(i) };
    const hovertemplate = "%{meta}<br>%{x:.4g}: %{y:.3g}<extra></extra>";
    const traces = [{ ...common, y: curve.y, name, meta: name, line: { color: colour, width: 1.6 }, hovertemplate }];
    if (curve.significant) {
      const size = curve.significant.map((isSignificant) => (isSignificant ? 7 : 0));
      Object.assign(traces[0], { mode: "lines+markers", marker: { size, opacity: 1, line: { width: 0 } } });
    }
    if (!curve.low) return traces;
    const edge = { ...common, line: { width: 0 }, hoverinfo: "skip", showlegend: false };
    return [{ ...edge, y: curve.low }, { ...edge, y: curve.high, fill: "tonexty", fillcolor: withAlpha(colour, 0.18) }, ...traces];
  });
  return {
    data,
    layout: {
      height: width < NARROW ? 340 : 290,
      xaxis: axis(spec.x_title, width - 80, { zeroline: false }),
      yaxis: axis(spec.y_title, 190, { rangemode: "tozero" }),
      showlegend: true,
      legend: legendAbove,
      ...timeMarks(spec.marks),
    },
  };
}

/** How other scans are spread, with a named line at each mark. */
function histogram(spec, width) {
  const bars = {
    type: "bar",
    x: spec.centres,
    y: spec.counts,
    width: spec.bin_width,
    name: spec.name,
    marker: { color: "#cdd5dd" },
    hovertemplate: "%{y} near %{x:.3g}<extra></extra>",
  };
  const height = 1.1 * Math.max(1, ...spec.counts);
  const lines = spec.marks.map(({ label, value }, i) => ({
    type: "scatter",
    mode: "lines",
    x: [value, value],
    y: [0, height],
    name: label,
    line: { color: [COLOURS.ink, "#009e73", "#d55e00"][i], width: i ? 2 : 3, dash: i ? "dash" : "solid" },
    hovertemplate: "%{fullData.name}: %{x:.3g}<extra></extra>",
  }));
  const yaxis = axis("Scans", 100, { visible: spec.counts.length > 0, dtick: height < 6 ? 1 : undefined });
  return {
    data: [bars, ...lines],
    layout: { height: 240, xaxis: axis(spec.x_title, width - 60, { zeroline: false }), yaxis, showlegend: true, legend: legendAbove },
  };
}

/** Values in named rows, and in columns that are named too or else evenly spaced. */
function heatmap(spec, width) {
  const isSquare = Boolean(spec.columns);
  const isNarrow = width < NARROW;
  const nColumns = spec.values.length / spec.rows.length;
  const labelWidth = Math.floor(Math.min((isSquare ? 0.22 : 0.36) * width, 220) / CHARACTER);
  const [rows, columns] = [spec.rows, spec.columns ?? []].map((names) => names.map(hoverLabel));
  const byRow = (cells) => range(rows.length).map((row) => cells.slice(row * nColumns, (row + 1) * nColumns));
  const trace = { type: "heatmap", z: byRow(spec.values), y: rows, coloraxis: "coloraxis", hoverongaps: false };
  Object.assign(trace, isSquare ? { x: columns } : { x0: spec.start, dx: spec.step });
  trace.hovertemplate = `%{y}<br>%{x${isSquare ? "" : ":.4g"}}<br>%{z:.3g}<extra></extra>`;
  if (spec.elements) trace.customdata = spec.elements.map((element) => Array(nColumns).fill(element));
  const ticks = spec.ticks ?? { at: range(rows.length), labels: spec.rows };
  const names = { type: "category", tickvals: ticks.at, ticktext: ticks.labels.map((label) => wrapLabel(label, labelWidth, 1)), showgrid: false };
  const line = { color: "#55616d", width: 0.5 };
  const borders = (spec.borders ?? []).flatMap((at) => [
    { type: "line", x0: at, x1: at, y0: -0.5, y1: rows.length - 0.5, line },
    { type: "line", y0: at, y1: at, x0: -0.5, x1: rows.length - 0.5, line },
  ]);
  const dots = range(spec.values.length).filter((cell) => spec.significant?.[cell]);
  const x = dots.map((cell) => columns[cell % nColumns]);
  const y = dots.map((cell) => rows[Math.floor(cell / nColumns)]);
  const marker = { color: "white", size: 6, line: { color: "black", width: 1 } };
  const height = isSquare ? Math.min(width - (isNarrow ? 0 : 80), 640) : 80 + 18 * rows.length;
  return {
    data: dots.length ? [trace, { type: "scatter", mode: "markers", x, y, marker, hoverinfo: "skip" }] : [trace],
    layout: {
      height: Math.max(height, 200) + (isNarrow ? 70 : 0),
      xaxis: axis(spec.x_title, width / 2, isSquare ? { ...names, constrain: "domain", tickangle: -60 } : { showgrid: false }),
      yaxis: axis(isNarrow ? "" : spec.y_title, height, { ...names, range: [rows.length - 0.5, -0.5], ...(isSquare && { scaleanchor: "x", constrain: "domain" }) }),
      coloraxis: colourAxis(spec.bar_title, spec.limit ?? largestSize(spec.values), spec.is_signed, isNarrow ? "above" : "beside"),
      plot_bgcolor: "#dfe4e9",
      shapes: borders,
    },
  };
}

/** Regions by regions, from the table of connections or else from the spec's own upper triangle. */
function matrix(spec, width, view) {
  const { order } = study.matrix;
  const size = order.length;
  const positions = [];
  order.forEach((element, position) => (positions[element] = position));
  const values = Array(size * size).fill(null);
  const put = (a, b, value) => {
    values[positions[a] * size + positions[b]] = values[positions[b] * size + positions[a]] = value;
  };
  if (spec.edges) {
    let edge = 0;
    for (let a = 0; a < size; a++) for (let b = a + 1; b < size; b++) put(a, b, spec.edges[edge++]);
  } else {
    const [first, second, effect] = ["region_a", "region_b", "effect"].map((key) => columnOf(view.tables.connections, key).values);
    effect.forEach((value, row) => put(first[row], second[row], value));
  }
  const names = order.map((element) => study.labels[element]);
  const titles = { x_title: study.matrix.title, y_title: study.matrix.title };
  return heatmap({ ...spec, ...study.matrix, ...titles, values, rows: names, columns: names, elements: order, is_signed: true }, width);
}

/** Two columns of a table against each other, coloured by a third. */
function scatter(spec, width, view) {
  const table = view.tables[spec.table];
  const [x, y, groups] = [spec.x, spec.y, spec.colour].map((key) => columnOf(table, key));
  const places = table.columns.filter((column) => column.kind === "region");
  const data = spec.groups.map(({ value, name }, i) => {
    const rows = range(x.values.length).filter((row) => groups.values[row] === value);
    return {
      type: "scatter",
      mode: "markers",
      name: wrapLabel(name, 46, 1),
      x: rows.map((row) => x.values[row]),
      y: rows.map((row) => y.values[row]),
      text: rows.map((row) => places.map((column) => hoverLabel(cellValue(column, row))).join("<br>")),
      customdata: rows.map((row) => places[0].values[row]),
      marker: i ? { color: SERIES_COLOURS[i % SERIES_COLOURS.length], size: 7 } : { color: COLOURS.plain, size: rows.length > 500 ? 4 : 6, opacity: 0.6 },
      hovertemplate: "%{text}<br>%{x:.3g}, %{y:.3g}<extra></extra>",
    };
  });
  const layout = { height: 380, xaxis: axis(x.heading, width - 70), yaxis: axis(y.heading, 240), showlegend: true, legend: legendAbove };
  return { data, layout };
}
