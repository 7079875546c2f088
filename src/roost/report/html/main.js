// The list of workloads, the search box and the keyboard.
const rows = new Map();

function row(workload) {
  const badge = (tone, word) => el(`span.badge.${tone}`, word);
  const element = button("row", () => select(view.selected === workload ? null : workload, element),
    nameOf(workload),
    workload.unplaced ? badge("bad", "left out")
      : workload.broken.length ? badge("bad", "broken")
      : workload.severity ? badge(workload.severity === "error" ? "bad" : "warn", workload.severity)
      : workload.unmet.length ? badge("warn", "unmet")
      : workload.moved && badge("change", "moves"),
    el("span.faint.count", `${number(workload.placed)}/${number(workload.wanted)}`));
  element.setAttribute("aria-pressed", view.selected === workload);
  rows.set(workload, element);
  return element;
}

// A list is one stop for Tab, and the arrows move within it; else 5,000 nodes would be 5,000 stops.
function makeOneStop(list, stop = list.querySelector("button")) {
  for (const each of list.querySelectorAll('button:not([tabindex="-1"])')) each.tabIndex = -1;
  if (stop) stop.tabIndex = 0;
}

function followArrow(event) {
  const stops = [...event.currentTarget.querySelectorAll("button")];
  const at = stops.indexOf(event.target);
  const nextLine = (step) => {
    if (!event.target.matches(".tile")) return at + step;
    const { left, top } = event.target.getBoundingClientRect();
    for (let to = at + step; stops[to]; to += step) {
      const box = stops[to].getBoundingClientRect();
      const isInLine = box.top !== top && Math.abs(box.left - left) < box.width / 2;
      if (isInLine || stops[to].parentNode !== event.target.parentNode) return to;
    }
    return at;
  };
  const to = {
    ArrowLeft: () => at - 1,
    ArrowRight: () => at + 1,
    ArrowUp: () => nextLine(-1),
    ArrowDown: () => nextLine(1),
    Home: () => 0,
    End: () => stops.length - 1,
  }[event.key];
  if (!to || event.altKey || event.metaKey) return;
  event.preventDefault();
  stops[to()]?.focus();
}

function draw({ withList }) {
  const found = data.workloads.filter((each) => matches(each.name));
  const nodes = drawNodes(found);
  drawDetails(found);
  makeOneStop(byId("nodes"));
  byId("matches").textContent = view.query && `${countOf(found.length, "workload")}, ${countOf(nodes, "node")}`;
  if (!withList) return;
  rows.clear();
  fill(byId("workloads"), some(found, 100, row), found.length === 0 && el("p.faint", "No workload matches."));
  makeOneStop(byId("workloads"));
}

// Drawing removes the button that was pressed, unless it is in the list, so focus needs a new home.
function select(workload, focus) {
  const previous = view.selected;
  view.selected = workload;
  byId("node").close();
  for (const [each, element] of rows) element.setAttribute("aria-pressed", each === workload);
  draw({ withList: false });
  (focus ?? document.querySelector(".why") ?? rows.get(previous) ?? byId("search")).focus();
  if (workload) window.scrollTo(0, 0);
}

function search(text) {
  byId("search").value = text;
  view.query = text.trim().toLowerCase();
  draw({ withList: true });
}

document.title = `roost ${data.command}: ${data.headline}`;
byId("command").textContent = `roost ${data.command}`;
byId("headline").textContent = data.headline;
byId("headline").className = data.tone;
fill(byId("grouping"), data.groupings.map((each) => el("option", each.key)), el("option", "nothing"));
byId("grouping").parentNode.hidden = data.groupings.length === 0;
byId("grouping").addEventListener("change", (event) => {
  view.grouping = data.groupings[event.target.selectedIndex];
  draw({ withList: false });
});
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("node").addEventListener("click", (event) => {
  if (event.target === byId("node")) byId("node").close();
});
for (const list of document.querySelectorAll("[data-arrows]")) {
  list.addEventListener("keydown", followArrow);
  list.addEventListener("focusin", (event) => makeOneStop(list, event.target));
}
document.addEventListener("keydown", (event) => {
  if (byId("node").open || event.target === byId("search")) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  } else if (event.key === "Escape" && view.selected) {
    select(null);
  }
});
view.selected = workloadNamed.get(data.selected) ?? null;
drawRemarks();
draw({ withList: true });
