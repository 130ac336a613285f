// One selection, which the chart, the table and the details share. Hovering only previews.
const kernels = document.getElementById("kernels");
const details = document.getElementById("details");
const chart = document.getElementById("chart");
const only = document.getElementById("only");
const filter = kernels?.closest(".listing").querySelector(".filter");
const rowOf = new Map([...kernels?.tBodies[0].rows ?? []].map((row) => [row.cells[0].textContent, row]));
const rankOf = (row) => row?.cells[0].textContent;
const visibleRows = () => [...kernels.tBodies[0].rows].filter((row) => !row.hidden);
const placeOf = (mark) => [...mark.style.translate.split(" ").map(parseFloat), 0];
const isShown = (shape) => !shape.hasAttribute("hidden");
// How near to a mark a pointer must come, in pixels.
const REACH = 18;
// `chosen` is the user's last choice. It is selected again when a filter stops hiding it.
let selected, chosen, hovered;

function create(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function createShape(tag, attributes, text = "") {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return shape;
}

// Draws a kernel's marks above all others, with a ring around that of the level that bounds it.
function spotlight(which, rank) {
  for (const panel of chart.querySelectorAll(".panel")) {
    const layer = panel.querySelector(`.spotlight.${which}`);
    const marks = [...panel.querySelectorAll(`:scope > .mark[data-rank="${rank}"]`)].filter(isShown);
    const main = marks.find((mark) => mark.matches(".bound")) ?? marks.find((mark) => !mark.matches(".minor"));
    layer.replaceChildren(...marks.filter((mark) => mark !== main).map((mark) => mark.cloneNode()));
    if (!main) continue;
    layer.appendChild(main.cloneNode()).classList.remove("minor");
    const [x, y] = placeOf(main);
    const r = parseFloat(main.style.getPropertyValue("--size")) * 0.55 + 2;
    layer.append(createShape("circle", { cx: x, cy: y, r }));
    if (which === "selected") {
      layer.append(createShape("line", { x1: 0, y1: y, x2: Math.max(x - r, 0), y2: y }));
      layer.append(createShape("line", { x1: x, y1: 0, x2: x, y2: Math.min(y + r, 0) }));
    } else {
      const name = rowOf.get(rank).querySelector(".name").textContent.slice(0, 44);
      const text = layer.appendChild(createShape("text", { y: y - r - 3 }, `${rank} ${name}`));
      const { x: left, width } = panel.viewBox.baseVal;
      const length = text.getComputedTextLength();
      text.setAttribute("x", Math.max(left, Math.min(x - length / 2, left + width - length - 2)));
    }
  }
}

function showDetails(row) {
  const [rank, name, ...cells] = row?.cells ?? [];
  const say = (selector, text) => { details.querySelector(selector).textContent = text ?? ""; };
  say("h2", row ? `${rank.textContent}. ${name.textContent}` : "Nothing matches the filter");
  say(".verdict", row?.querySelector(".verdict").textContent);
  details.querySelector(".advice").replaceChildren(...row?.querySelector(".advice").cloneNode(true).childNodes ?? []);
  say(".full-name code", name?.dataset.full);
  say("button", "Copy name");
  details.querySelector(".full-name").hidden = !row;
  const known = cells.filter((cell) => !cell.matches(".verdict, .advice, .in-verdict") && !/^\??$/.test(cell.textContent));
  details.querySelector("dl").replaceChildren(...known.map((cell) => {
    const pair = create("div", "");
    pair.append(create("dt", kernels.tHead.rows[0].cells[cell.cellIndex].textContent), create("dd", cell.textContent));
    return pair;
  }));
  details.scrollTop = 0;
}

function showSelected() {
  spotlight("selected", selected);
  details?.querySelector(".off-chart").toggleAttribute("hidden", !selected || Boolean(chart.querySelector(".selected circle")));
}

function select(rank) {
  Object.assign(rowOf.get(selected) ?? {}, { ariaSelected: "false", tabIndex: -1 });
  Object.assign(rowOf.get(rank) ?? {}, { ariaSelected: "true", tabIndex: 0 });
  selected = rank;
  showDetails(rowOf.get(rank));
  showSelected();
}

function hover(rank) {
  if (rank === hovered) return;
  rowOf.get(hovered)?.classList.remove("hovered");
  rowOf.get(rank)?.classList.add("hovered");
  hovered = rank;
  spotlight("hovered", rank);
}

// Scrolls the table to a row. The page stays still, so that the chart stays under the pointer.
function scrollTableTo(row) {
  const box = kernels.parentElement;
  const heightOnScreen = Math.min(box.clientHeight, innerHeight - box.getBoundingClientRect().top);
  const above = row.offsetTop - kernels.tHead.offsetHeight;
  const below = row.offsetTop + row.offsetHeight - heightOnScreen;
  box.scrollTop = Math.min(above, Math.max(below, box.scrollTop));
}

function choose(row) {
  if (!row) return;
  chosen = row;
  select(rankOf(row));
  row.focus({ preventScroll: true });
  scrollTableTo(row);
}

function followFilter() {
  const row = chosen && !chosen.hidden ? chosen : visibleRows()[0];
  select(rankOf(row));
  updateChart();
  if (row) scrollTableTo(row);
}

// Finds the kernel of the topmost mark under the pointer, else of a label, else of the nearest mark.
function rankAt(event) {
  const panel = event.target.closest(".panel");
  if (!panel) return undefined;
  const under = document.elementsFromPoint(event.clientX, event.clientY);
  const hit = under.find((shape) => shape.matches(".mark")) ?? under.find((shape) => shape.matches("text[data-rank]"));
  if (hit) return hit.dataset.rank;
  const toScreen = panel.getScreenCTM();
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(toScreen.inverse());
  let best = { distance: REACH / toScreen.a };
  for (const mark of panel.querySelectorAll(":scope > .mark:not([hidden])")) {
    const [x, y] = placeOf(mark);
    const distance = Math.hypot(x - pointer.x, y - pointer.y);
    if (distance <= best.distance) best = { rank: mark.dataset.rank, distance };
  }
  return best.rank;
}

// Shows the shapes of the levels that are switched on, and of the rows that match the filter.
function updateChart() {
  const on = [...chart.querySelectorAll(".switches :checked")].map((box) => box.value);
  for (const layer of chart.querySelectorAll("[data-levels]")) {
    layer.toggleAttribute("hidden", layer.dataset.levels !== on.join(" "));
  }
  for (const shape of chart.querySelectorAll("[data-rank]")) {
    const off = shape.matches(".levels > .mark") && !on.includes(shape.dataset.level);
    shape.toggleAttribute("hidden", off || rowOf.get(shape.dataset.rank).hidden);
  }
  // The deepest level that is left has each kernel's main mark.
  for (const panel of chart.querySelectorAll(".levels")) {
    const seen = new Set();
    for (const level of [...on].reverse()) {
      for (const mark of panel.querySelectorAll(`:scope > .mark[data-level="${level}"]`)) {
        mark.classList.toggle("minor", seen.has(mark.dataset.rank));
        seen.add(mark.dataset.rank);
      }
    }
  }
  showSelected();
}

function moveSelection(event) {
  const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
  const fromFilter = event.target.matches(".filter");
  const step = fromFilter ? { ArrowDown: 0, Enter: 0 }[event.key] : steps[event.key];
  const rows = visibleRows();
  if (step === undefined || !rows.length) return;
  event.preventDefault();
  choose(rows[Math.max(0, Math.min(rows.indexOf(rowOf.get(selected)) + step, rows.length - 1))]);
  chosen.scrollIntoView({ block: "nearest" });
}

// Shows only some rows. Other scripts ask for this with the event "gpufacts:only", whose detail is
// {rows: [positions in Roofline.kernels], label: "text"}, or null to show all rows again.
function showOnly(detail) {
  const wanted = new Set(detail?.rows);
  const positions = only.dataset.positions.split(" ").map(Number);
  [...rowOf.values()].forEach((row, index) => {
    row.classList.toggle("excluded", Boolean(detail) && !wanted.has(positions[index]));
  });
  only.hidden = !detail;
  only.title = only.querySelector("span").textContent = detail?.label ?? "";
  filter.dispatchEvent(new Event("input"));
}

chart.addEventListener("change", updateChart);
// After Back, the browser sets the switches as they were, and fires no "change".
addEventListener("pageshow", () => setTimeout(updateChart));

if (kernels) {
  kernels.role = "grid";
  select(rankOf(visibleRows()[0]));
  kernels.addEventListener("filtered", followFilter);
  document.addEventListener("gpufacts:only", (event) => showOnly(event.detail));
  only.querySelector("button").addEventListener("click", () => {
    showOnly(null);
    document.dispatchEvent(new CustomEvent("gpufacts:cleared"));
  });
  kernels.closest(".listing").addEventListener("keydown", moveSelection);
  kernels.tBodies[0].addEventListener("click", (event) => choose(event.target.closest("tr")));
  chart.addEventListener("click", (event) => choose(rowOf.get(rankAt(event))));
  document.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    const rank = rankAt(event);
    event.target.closest(".panel")?.classList.toggle("pointing", Boolean(rank));
    hover(rank ?? rankOf(event.target.closest("#kernels tbody tr")));
  });
  details.querySelector("button").addEventListener("click", async ({ target }) => {
    const code = details.querySelector(".full-name code");
    getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(code.textContent);
    target.textContent = "Copied";
  });
}
