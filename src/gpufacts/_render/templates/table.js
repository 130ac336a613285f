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
  if (!filter) continue;
  const allColumns = listing.querySelector(".tools [type=checkbox]");

  // Lists the rows in which every word occurs, among the texts that `textOf` takes from the cells.
  function matching(words, textOf) {
    const columns = headings.filter((heading) => getComputedStyle(heading).display !== "none");
    return rows.filter((row) => {
      if (row.matches(".excluded")) return false;
      if (!words.length) return true;
      const text = columns.map(({ cellIndex }) => textOf(row.cells[cellIndex])).join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
  }

  function applyControls() {
    table.classList.toggle("all-columns", Boolean(allColumns?.checked));
    const words = filter.value.toLowerCase().match(/\S+/g) ?? [];
    // A row should show why it matches, so the full names are searched only if no visible text does.
    const byText = matching(words, (cell) => cell.textContent);
    const shown = new Set(byText.length ? byText : matching(words, (cell) => `${cell.textContent} ${cell.dataset.full ?? ""}`));
    for (const row of rows) row.toggleAttribute("hidden", !shown.has(row));
    const count = `${shown.size} of ${rows.length}${shown.size > byText.length ? " by full name" : ""}`;
    listing.querySelector("output").value = words.length || shown.size < rows.length ? count : "";
    table.parentElement.scrollTop = 0;
    table.dispatchEvent(new Event("filtered"));
  }
  for (const control of [filter, allColumns]) control?.addEventListener("input", applyControls);
  // Only Chromium clears a search field on Escape by itself.
  filter.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    filter.value = "";
    applyControls();
  });
  // After Back, the browser fills in the controls as they were, and fires no event for them.
  addEventListener("pageshow", () => setTimeout(() => {
    if (filter.value || allColumns?.checked) applyControls();
  }));
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("[type=search]")) return;
  event.preventDefault();
  // Of several filters, take the first whose table has not been scrolled past.
  const filters = [...document.querySelectorAll(".listing .filter")];
  (filters.find((filter) => filter.closest(".listing").getBoundingClientRect().bottom > 0) ?? filters.at(-1))?.focus();
});
