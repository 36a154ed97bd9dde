// Tables that fit a phone, figures that open at full size, and 3D views.

function headingsOf(table) {
  const headings = [];
  for (const row of table.tHead?.rows ?? []) {
    const cells = [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent.trim()));
    cells.forEach((text, column) => (headings[column] = [headings[column], text].filter(Boolean).join(", ")));
  }
  return headings;
}

function fitTables() {
  for (const table of document.querySelectorAll("article table.docutils")) {
    table.classList.remove("cards");
    const tooWide = table.offsetWidth > table.parentElement.clientWidth;
    const hasProse = table.rows[0].cells.length > 2 && [...table.querySelectorAll("td")].some((cell) => cell.textContent.length > 60);
    table.classList.toggle("cards", innerWidth < 700 && (tooWide || hasProse));
  }
}

for (const table of document.querySelectorAll("article table.docutils")) {
  const headings = headingsOf(table);
  for (const cell of table.querySelectorAll("td")) {
    if (headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex];
    cell.classList.toggle("empty", !cell.textContent.trim());
    cell.classList.toggle("number", /^-?[\d.,]+$/.test(cell.textContent.trim()) && cell.cellIndex > 0);
  }
}
// Where the first column names groups of rows, a line sets them apart.
for (const body of document.querySelectorAll("article table.docutils tbody")) {
  const names = [...body.rows].map((row) => row.cells[0].textContent);
  if (new Set(names).size > names.length / 2) continue;
  names.forEach((name, row) => body.rows[row].classList.toggle("new-group", row > 0 && name !== names[row - 1]));
}
fitTables();
addEventListener("resize", fitTables);
document.addEventListener("toggle", fitTables, true);

for (const image of document.querySelectorAll("article p > img")) {
  const link = Object.assign(document.createElement("a"), { href: image.src, className: "figure" });
  image.replaceWith(link);
  link.append(image);
}

for (const view of document.querySelectorAll(".view")) {
  const { data, layout } = JSON.parse(view.firstElementChild.textContent);
  Plotly.newPlot(view, data, { ...layout, width: null, height: null }, { responsive: true, displaylogo: false });
}
