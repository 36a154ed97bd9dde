// Tables that fit a phone, a place that is kept when it turns, figures that open at full size, and 3D views.

function headingsOf(table) {
  const headings = [];
  for (const row of table.tHead?.rows ?? []) {
    const cells = [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent.trim()));
    cells.forEach((text, column) => (headings[column] = [headings[column], text].filter(Boolean).join(", ")));
  }
  return headings;
}

// On a phone, report.css shows each row of a table of prose as a card, with its heading before each value.
for (const table of document.querySelectorAll("article table.docutils")) {
  const headings = headingsOf(table);
  const cells = [...table.querySelectorAll("td")];
  for (const cell of cells) {
    const text = cell.textContent.trim();
    if (headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex];
    cell.classList.toggle("empty", !text);
    cell.classList.toggle("short", text.length < 16 && cell.cellIndex > 0);
  }
  table.classList.toggle("prose", cells.some((cell) => cell.textContent.trim().length > 60));
}

// Any other wide table scrolls beside its first column. A cell that is partly out of view is left blank, since 0.778
// would read as 0.77. This changes no size, so it never moves the page.
function hideCutCells(wrapper) {
  const view = wrapper.getBoundingClientRect();
  const scrolls = wrapper.scrollWidth > wrapper.clientWidth + 1;
  const cells = [...wrapper.querySelectorAll("td, th:not([colspan])")].filter((cell) => cell.cellIndex > 0);
  const left = wrapper.querySelector("tbody td")?.getBoundingClientRect().right ?? view.left;
  const areCut = cells.map((cell) => {
    const box = cell.getBoundingClientRect();
    return scrolls && box.width < view.right - left && (box.left < left - 4 || box.right > view.right + 4);
  });
  cells.forEach((cell, index) => cell.classList.toggle("cut", areCut[index]));
  wrapper.classList.toggle("more", scrolls && wrapper.scrollLeft + wrapper.clientWidth < wrapper.scrollWidth - 1);
}
for (const table of document.querySelectorAll("article table.docutils")) {
  const wrapper = table.parentElement;
  wrapper.addEventListener("scroll", () => hideCutCells(wrapper));
  new ResizeObserver(() => hideCutCells(wrapper)).observe(wrapper);
}

// Where the first column names groups of rows, a line sets them apart.
for (const body of document.querySelectorAll("article table.docutils tbody")) {
  const names = [...body.rows].map((row) => row.cells[0].textContent);
  if (new Set(names).size > names.length / 2) continue;
  names.forEach((name, row) => body.rows[row].classList.toggle("new-group", row > 0 && name !== names[row - 1]));
}

// Another width lays the page out anew. Whatever was at the top then goes back there.
let place = { width: innerWidth };
addEventListener("scroll", () => {
  if (innerWidth !== place.width) return;
  const blocks = [...document.querySelectorAll("article :is(h1, h2, h3, p, li, tr, pre, summary)")];
  const element = blocks.find((block) => block.checkVisibility() && block.getBoundingClientRect().top >= 0);
  place = { width: innerWidth, element: scrollY && element, top: element?.getBoundingClientRect().top };
});
addEventListener("resize", () => {
  if (innerWidth === place.width) return;
  place.width = innerWidth;
  if (!place.element) return;
  const top = Math.min(place.top, innerHeight / 2);
  scrollBy({ top: place.element.getBoundingClientRect().top - top, behavior: "instant" });
});

for (const image of document.querySelectorAll("article p > img")) {
  const link = Object.assign(document.createElement("a"), { href: image.src, className: "figure" });
  image.replaceWith(link);
  link.append(image);
}

for (const view of document.querySelectorAll(".view")) {
  const { data, layout } = JSON.parse(view.firstElementChild.textContent);
  Plotly.newPlot(view, data, { ...layout, width: null, height: null }, { responsive: true, displaylogo: false });
}

// Sphinx's search scores a page by its best word alone. A title that holds several of the words should come first.
if (typeof Scorer !== "undefined") {
  const words = (new URLSearchParams(location.search).get("q") ?? "").toLowerCase().split(/\s+/);
  Scorer.score = ([, title, , , score]) => score + words.filter((word) => title.toLowerCase().includes(word)).length;
}
