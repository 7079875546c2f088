// The list of workloads, the search box and the keyboard.
const rows = new Map();
const isNarrow = matchMedia("(max-width: 760px)");

function row(workload) {
  const badge = (tone, word) => el(`span.badge.${tone}`, word);
  const element = button("row", () => select(view.selected === workload ? null : workload, element),
    nameOf(workload),
    workload.tone === "bad" ? badge("bad", workload.status)
      : workload.severity ? badge(workload.severity === "error" ? "bad" : "warn", workload.severity)
      : workload.tone ? badge(workload.tone, workload.status)
      : workload.moves && badge("change", "moves"),
    el("span.faint.count", workload.change !== "none" && el("span.delta", workload.change), workload.placed));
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
  drawDetails();
  makeOneStop(byId("nodes"));
  byId("matches").textContent = view.query && `${countOf(found.length, "workload")}, ${countOf(nodes, "node")}`;
  if (!withList) return;
  rows.clear();
  fill(byId("workloads"), some(found, isNarrow.matches ? 6 : 100, row), found.length === 0 && el("p.faint", "No workload matches."));
  makeOneStop(byId("workloads"));
}

// Drawing removes the button that was pressed, unless it is in the list, so focus needs a new home.
function select(workload, focus) {
  const previous = view.selected;
  view.selected = workload;
  if (workload !== previous) history.pushState(null, "", address());
  byId("node").close();
  for (const [each, element] of rows) element.setAttribute("aria-pressed", each === workload);
  draw({ withList: false });
  (focus ?? document.querySelector(".why") ?? rows.get(previous) ?? byId("search")).focus();
  if (workload && isNarrow.matches) document.querySelector(".why").scrollIntoView();
  else if (workload) window.scrollTo(0, 0);
}

function search(text) {
  byId("search").value = text;
  view.query = text.trim().toLowerCase();
  draw({ withList: true });
}

// The selection and the search are kept in the address, for a reload, Back and a shared link.
const address = () => `#${new URLSearchParams({ workload: view.selected?.name ?? "", search: byId("search").value })}`;

function followAddress() {
  const saved = new URLSearchParams(location.hash.slice(1));
  view.selected = workloadNamed.get(saved.get("workload") ?? data.selected) ?? null;
  byId("node").close();
  search(saved.get("search") ?? "");
}

// An exact name wins over one that only contains the text, and else a workload over a node.
function openFirstMatch() {
  const first = (test) => data.workloads.find(test) ?? data.nodes.find(test);
  const found = first((each) => each.name.toLowerCase() === view.query) ?? first((each) => matches(each.name)) ?? data.nodes.find(isMatch);
  if (found) (found.held ? openNode : select)(found);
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
byId("search").addEventListener("input", () => history.replaceState(null, "", address()));
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !view.query) return;
  event.preventDefault();  // Or the key would also press the button that gets the focus.
  openFirstMatch();
});
window.addEventListener("popstate", followAddress);
isNarrow.addEventListener("change", () => draw({ withList: true }));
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
    byId("search").select();
  } else if (event.key === "Escape" && view.selected) {
    select(null);
  }
});
drawRemarks();
followAddress();
