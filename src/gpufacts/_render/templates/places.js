// The flame graphs, and the parts of the page that limit the operators to their own.
{
  const numbers = (text) => text.match(/\d+/g)?.map(Number) ?? [];
  const announce = (detail) => document.dispatchEvent(new CustomEvent("gpufacts:only", { detail }));
  const flames = [...document.querySelectorAll(".flame")];
  const caption = document.getElementById("place");
  const figure = (box, name) => Number(box.style.getPropertyValue(`--${name}`));
  const shownFlame = () => flames.find((flame) => !flame.hidden);

  // Boxes are in the page in depth-first order.
  const parentOf = new Map();
  for (const flame of flames) {
    const path = [];
    for (const box of flame.children) {
      path.length = figure(box, "depth");
      parentOf.set(box, path.at(-1));
      path.push(box);
    }
  }
  const isWithin = (box, outer) => Boolean(box) && (box === outer || isWithin(parentOf.get(box), outer));

  function makeCurrent(box) {
    for (const other of box.parentElement.children) other.tabIndex = other === box ? 0 : -1;
    caption.textContent = box.title;
  }

  function zoomTo(box) {
    const flame = box.parentElement;
    flame.style.setProperty("--from", figure(box, "left"));
    flame.style.setProperty("--span", figure(box, "width"));
    for (const other of flame.children) {
      other.hidden = !isWithin(other, box) && !isWithin(box, other);
      other.ariaSelected = other === box && Boolean(parentOf.get(box));
    }
    makeCurrent(box);
  }

  function zoomOut() {
    if (flames.length) zoomTo(shownFlame().firstElementChild);
  }

  function choosePlace(box) {
    zoomTo(box);
    const rows = numbers(box.dataset.rows);
    const label = `${rows.length ? "Operators that ran" : "No operator ran"} in ${box.textContent}`;
    announce(parentOf.get(box) ? { rows, label } : null);
  }

  function neighbor(box, key) {
    const boxes = [...box.parentElement.children].filter((other) => !other.hidden);
    const row = boxes.filter((other) => figure(other, "depth") === figure(box, "depth"));
    return {
      ArrowLeft: row[row.indexOf(box) - 1] ?? box,
      ArrowRight: row[row.indexOf(box) + 1] ?? box,
      ArrowUp: parentOf.get(box) ?? box,
      ArrowDown: boxes.find((other) => parentOf.get(other) === box) ?? box,
      Home: boxes[0],
      Escape: boxes[0],
    }[key];
  }

  for (const flame of flames) {
    const onBox = (type, act) => flame.addEventListener(type, (event) => {
      if (event.target !== flame) act(event.target, event);
    });
    onBox("click", choosePlace);
    onBox("focusin", makeCurrent);
    onBox("keydown", (box, event) => {
      const next = event.altKey || event.metaKey ? null : neighbor(box, event.key);
      if (!next) return;
      event.preventDefault();
      if (event.key === "Escape") choosePlace(next);
      next.focus();
    });
  }
  document.getElementById("places").addEventListener("change", (event) => {
    for (const flame of flames) flame.hidden = flame.dataset.kind !== event.target.value;
    choosePlace(shownFlame().firstElementChild);
  });
  document.addEventListener("gpufacts:cleared", zoomOut);
  zoomOut();

  function limitOnClick(element, rows, label) {
    element.classList.add("limits");
    element.addEventListener("click", () => {
      // Dragging over the advice to copy it is no request to move the page.
      if (!getSelection().isCollapsed && element.contains(getSelection().anchorNode)) return;
      zoomOut();
      announce({ rows, label });
      const heading = document.getElementById("operators");
      heading.scrollIntoView();
      heading.focus({ preventScroll: true });
    });
  }

  for (const item of document.querySelectorAll("#advice li[data-rows]")) {
    const number = [...item.parentElement.children].indexOf(item) + 1;
    limitOnClick(item, numbers(item.dataset.rows), `Operators of advice ${number}`);
  }
  const parts = JSON.parse(document.getElementById("parts").dataset.rows);
  for (const [part, rows] of Object.entries(parts)) {
    const cell = document.querySelector(`#breakdown td.${part}`);
    if (!cell) continue;
    const button = Object.assign(document.createElement("button"), { type: "button", className: "link" });
    button.append(...cell.childNodes);
    cell.append(button);
    for (const element of [cell.parentElement, ...document.querySelectorAll(`.step i.${part}`)]) {
      limitOnClick(element, rows, button.textContent);
    }
  }
}
