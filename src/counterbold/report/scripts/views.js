// Bringing a part of the page to life. A view is its HTML, with the data of its charts and tables.

const CHARTS = { brain, curves, heatmap, histogram, intervals, matrix, ranges, regionConnections, scatter };
const PRINT_WIDTH = 680; // pixels, within the margins of A4 and of Letter
const MOST_EAGER_ROWS = 25_000; // a longer table is set up only when it comes into sight
const BASE_LAYOUT = {
  font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 12, color: COLOURS.ink },
  margin: { l: 8, r: 8, t: 8, b: 8 },
  showlegend: false,
  hovermode: "closest",
  hoverlabel: { bgcolor: "white", align: "left" },
  dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
};

const once = (make) => {
  let promise;
  return () => (promise ??= make());
};
const libraries = {
  charts: once(() => importLibrary("plotly").then(() => window.Plotly)),
  tables: once(() => importLibrary("datatables")),
};

/** What a figure's own switches, and the address, ask it to show. */
function optionsOf(figure) {
  const { region } = currentAddress();
  return {
    map: figure.querySelector("[name=map]")?.selectedIndex,
    threshold: figure.querySelector("[name=threshold]")?.checked,
    region: study.labels[region] === undefined ? null : Number(region),
  };
}

async function drawChart(figure) {
  await libraries.charts();
  drawChartNow(figure);
}

function drawChartNow(figure) {
  const element = figure.querySelector(".chart");
  const spec = figure.view.charts[figure.dataset.chart];
  const width = figure.clientWidth;
  if (!width) return; // it is hidden; `redraws` calls again when it shows
  figure.drawnWidth = width;
  const chart = CHARTS[spec.kind](spec, width, figure.view, optionsOf(figure));
  figure.classList.toggle("empty", !chart);
  if (!chart) return;
  const isNew = !element.data;
  window.Plotly.react(element, chart.data, { ...BASE_LAYOUT, ...chart.layout, width }, { displayModeBar: false, showTips: false, typesetMath: false });
  const room = figure.closest(".answer") ? 0.46 * PRINT_WIDTH : PRINT_WIDTH;
  element.style.setProperty("--print-zoom", Math.min(1, room / width));
  element.classList.add("drawn");
  if (isNew && figure.closest("#direction")) {
    element.on("plotly_click", ({ points: [{ customdata }] }) => Number.isInteger(customdata) && chooseRegion(customdata));
  }
}

async function chartAsSvg(figure) {
  await drawChart(figure);
  const element = figure.querySelector(".chart");
  const { width, height } = element.layout;
  return (await libraries.charts()).toImage(element, { format: "svg", width, height, imageDataOnly: true });
}

// Work is done one piece at a time, so that the page stays responsive, and what is in sight comes first.
const waiting = new Set();
const inSight = new Set();
let isWorking = false;

async function schedule(element) {
  waiting.add(element);
  if (isWorking) return;
  isWorking = true;
  document.body.ariaBusy = "true";
  while (waiting.size) {
    await new Promise((resume) => setTimeout(resume));
    const next = [...waiting].find((candidate) => inSight.has(candidate)) ?? waiting.values().next().value;
    waiting.delete(next);
    if (next.isConnected) await (next.dataset.chart ? drawChart(next) : next.enhance()).catch(reportError);
  }
  isWorking = false;
  document.body.ariaBusy = "false";
}

const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    inSight[isIntersecting ? "add" : "delete"](target);
    if (isIntersecting && target.dataset.table) schedule(target);
  }
}, { rootMargin: "200px" });

const redraws = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.clientWidth && target.clientWidth !== target.drawnWidth && !matchMedia("print").matches) schedule(target);
  }
});

// Printing does not wait, so whatever is still to be drawn is drawn at once.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
  if (!window.Plotly) return;
  for (const figure of document.querySelectorAll("figure[data-chart]")) {
    if (figure.view && (waiting.delete(figure) || !figure.drawnWidth)) drawChartNow(figure);
  }
});

/** Show a view in a container. One without HTML is on the page already. */
async function mount(container, view) {
  const parts = () => [...container.querySelectorAll(`[data-view="${view.name}"]`)];
  if (view.html) {
    for (const part of parts()) {
      for (const observer of [sight, redraws]) observer.unobserve(part);
      inSight.delete(part);
      if (part.querySelector(".drawn")) window.Plotly.purge(part.querySelector(".drawn"));
      if (part.shownRows) (await libraries.tables()).jQuery(part.querySelector("table")).DataTable().destroy(true);
    }
    container.innerHTML = view.html;
  }
  container.view = view;
  for (const part of parts()) {
    const { chart, table } = part.dataset;
    part.view = view;
    sight.observe(part);
    part.querySelector("button").onclick = async () => {
      const stem = [view.file_stem, chart ?? table].filter(Boolean).join("_");
      if (chart) download(`${stem}.svg`, await chartAsSvg(part), "image/svg+xml");
      else downloadTable(stem, part, view.tables[table]);
    };
    if (chart) {
      redraws.observe(part);
      part.onchange = () => schedule(part);
    } else {
      part.enhance = once(() => enhanceTable(part, view.tables[table]));
    }
    if (chart || view.tables[table].columns[0].values.length <= MOST_EAGER_ROWS) schedule(part);
  }
}
