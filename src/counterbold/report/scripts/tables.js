// Tables that sort, filter and download, with DataTables. page/tables.py describes the columns.

const ROWS_ON_A_PAGE = 10;
const SIDES = new Map([["L", "left"], ["R", "right"], ["L+R", "bilateral left right"]]);
const FORMATS = {
  number: formatNumber,
  share: (value) => `${Math.round(100 * value)}%`.replace("-", "−"),
  p: (value) => String(Number(value.toPrecision(3))),
};

const columnOf = (table, key) => table.columns.find((column) => column.key === key);

/** A cell's content as users' own text or number, with null for a gap. */
function cellValue(column, row) {
  const value = column.values[row];
  if (column.kind === "region") return study.labels[value];
  if (column.kind === "flag") return value ? "yes" : "no";
  return value;
}

function cellHtml(column, row) {
  const value = cellValue(column, row);
  if (value === null) return "–";
  if (column.links || column.kind === "region") {
    const address = column.links?.[row] ?? `#region=${column.values[row]}`;
    return `<a href="${address}">${escapeText(value)}</a>`;
  }
  if (typeof value === "string") return escapeText(value);
  const format = FORMATS[column.kind];
  if (!column.low || column.low[row] === null) return format(value);
  return `${format(value)} <span class="interval">${format(column.low[row])} to ${format(column.high[row])}</span>`;
}

/** So that "left thalamus" finds "L thalamus". */
const withSideInWords = (label) => `${label} ${SIDES.get(label.split(" ", 1)[0]) ?? ""}`;

function dataTablesColumn(column) {
  const isNumeric = column.kind in FORMATS;
  const gap = column.kind === "p" ? Infinity : ""; // an untested row sorts after the tested ones
  return {
    data: 0,
    type: isNumeric ? "num" : "string-utf8",
    searchable: !isNumeric && column.kind !== "flag",
    className: isNumeric ? "numeric" : "",
    orderSequence: column.kind === "p" || !isNumeric ? ["asc", "desc"] : ["desc", "asc"],
    render(row, purpose) {
      if (purpose === "display") return cellHtml(column, row);
      const value = cellValue(column, row) ?? gap;
      if (purpose !== "filter") return value;
      return escapeText(column.kind === "region" ? withSideInWords(value) : value);
    },
  };
}

/** Replace the first rows, which the page holds as HTML, by the whole table. */
async function enhanceTable(container, table) {
  const { jQuery } = await libraries.tables();
  const rows = table.columns[0].values.length;
  const isLong = rows > ROWS_ON_A_PAGE && !table.is_whole;
  const element = container.querySelector("table");
  element.tBodies[0].replaceChildren();
  container.querySelector(".first-rows")?.remove();
  const api = new jQuery.fn.dataTable(element, {
    data: range(rows).map((row) => [row]),
    columns: table.columns.filter((column) => column.is_shown).map(dataTablesColumn),
    order: [],
    autoWidth: false,
    paging: isLong,
    pageLength: ROWS_ON_A_PAGE,
    searchDelay: rows > 5000 ? 300 : 0,
    language: { search: "Filter", info: "Rows _START_ to _END_ of _TOTAL_", entries: "rows" },
    layout: {
      topStart: isLong ? ["search", ...significanceSwitch(table, () => api)] : null,
      topEnd: isLong ? "pageLength" : null,
      bottomStart: isLong ? "info" : null,
      bottomEnd: isLong ? { paging: { buttons: 5, firstLast: false } } : null,
    },
  });
  container.shownRows = () => api.rows({ search: "applied", order: "applied" }).indexes().toArray();
}

function significanceSwitch(table, getApi) {
  const significant = columnOf(table, "significant");
  if (!significant) return [];
  const label = document.createElement("label");
  label.innerHTML = '<input type="checkbox" autocomplete="off"> Significant only';
  label.onchange = ({ target }) => {
    const isSignificant = (_, [row]) => Boolean(significant.values[row]);
    getApi().search.fixed("significant", target.checked ? isSignificant : null).draw();
  };
  return [label];
}

/** Write a cell so that a spreadsheet neither runs it as a formula nor splits it. */
function tsvCell(value) {
  if (value === null) return "n/a";
  if (typeof value !== "string") return String(value);
  const text = new RegExp(`^(?:${study.formula})`).test(value) ? `'${value}` : value;
  return /["\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The rows that pass the filter, in their order on the page. */
function downloadTable(stem, container, table) {
  const fields = table.columns.flatMap((column) => {
    const value = [column.heading, (row) => cellValue(column, row)];
    if (!column.low) return [value];
    const ends = ["low", "high"].map((end) => [`${column.heading}, 95% ${end}`, (row) => column[end][row]]);
    return [value, ...ends];
  });
  const rows = container.shownRows?.() ?? range(table.columns[0].values.length);
  const lines = [fields.map(([heading]) => heading), ...rows.map((row) => fields.map(([, read]) => read(row)))];
  const text = lines.map((cells) => `${cells.map(tsvCell).join("\t")}\n`).join("");
  const ending = rows.length < table.columns[0].values.length ? "_filtered.tsv" : ".tsv";
  download(stem + ending, text, "text/tab-separated-values");
}
