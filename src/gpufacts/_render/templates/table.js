"use strict";
// Sorts and filters each table. A table fires "filtered" when its visible rows change.
// The filter also hides the rows that another script has given the class "excluded".
for (const listing of document.querySelectorAll(".listing")) {
  const table = listing.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });

  function sortBy(heading) {
    // A first click puts the largest figure first, or the first word.
    const figures = heading.matches(".figure");
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : figures && heading.cellIndex > 0;
    const sign = descending ? -1 : 1;
    const keyed = rows.map((row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, key: figures ? parseFloat(cell.dataset.value) : cell.textContent };
    });
    // The unknown go last in either direction.
    const byFigure = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    const byText = (a, b) => sign * collator.compare(a, b);
    keyed.sort((a, b) => (figures ? byFigure : byText)(a.key, b.key));
    // Emptying the table first is far quicker than moving each row within it.
    table.tBodies[0].replaceChildren();
    table.tBodies[0].append(...keyed.map(({ row }) => row));
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    table.parentElement.scrollTop = 0;
  }
  for (const heading of headings) heading.addEventListener("click", () => sortBy(heading));

  const filter = listing.querySelector(".filter");
  const texts = rows.map((row) =>
    [...row.cells].map((cell) => `${cell.textContent} ${cell.dataset.full ?? ""}`).join(" ").toLowerCase());

  function applyFilter() {
    const words = filter.value.toLowerCase().match(/\S+/g) ?? [];
    rows.forEach((row, index) => {
      row.hidden = row.matches(".excluded") || !words.every((word) => texts[index].includes(word));
    });
    const shown = rows.filter((row) => !row.hidden).length;
    listing.querySelector("output").value = words.length || shown < rows.length ? `${shown} of ${rows.length}` : "";
    table.parentElement.scrollTop = 0;
    table.dispatchEvent(new Event("filtered"));
  }
  filter?.addEventListener("input", applyFilter);

  const allColumns = listing.querySelector("[type=checkbox]");
  const showColumns = () => table.classList.toggle("all-columns", Boolean(allColumns?.checked));
  allColumns?.addEventListener("change", showColumns);

  // After Back, the browser fills in the controls as they were, and fires no event for them.
  addEventListener("pageshow", () => setTimeout(() => {
    if (filter?.value) applyFilter();
    showColumns();
  }));
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches(".filter")) return;
  event.preventDefault();
  document.querySelector(".filter")?.focus();
});
