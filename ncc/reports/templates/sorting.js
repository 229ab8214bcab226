const table = document.getElementById("layers");
const headings = [...table.tHead.rows[0].cells];
const body = table.tBodies[0];

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const numeric = body.rows[0]?.cells[column].dataset.value !== undefined;
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric && column > 0;
  const compare = (a, b) => numeric ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent);
  body.append(...[...body.rows].sort((a, b) => (descending ? -1 : 1) * compare(a.cells[column], b.cells[column])));
  headings.forEach(other => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}));
