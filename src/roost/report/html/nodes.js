// Nodes by domain: cards while they are few, and a map of tiles when they are many.
const MOST_CARDS = 120;
const MOST_SQUARES = 12;
const ANSWERS = {
  takes: "\u2713 Takes it",
  reluctant: "! Takes it against a wish",
  refuses: "\u2715 Refuses it",
};
const STATES = { pause: "paused", drain: "drained", down: "down" };

function meter([title, percent, words], inFull) {
  const bar = el(percent >= 90 ? "span.bar.full" : "span.bar");
  bar.style.setProperty("--load", `${Math.min(percent ?? 0, 100)}%`);
  const figure = inFull ? words : percent === null ? "\u2013" : `${percent}%`;
  const row = el("div.meter", el("span", title), bar, el("span", figure));
  row.title = `${title}: ${words}`;
  return row;
}

function chip(held, node) {
  const { workload, count, change, lost } = held;
  const moved = workload.moves?.get(node.index) ?? 0;
  const signed = (n, arrives, leaves) => n !== 0 && el("b.change", n > 0 ? `+${n} ${arrives}` : `\u2212${-n} ${leaves}`);
  const element = button("chip", () => select(workload),
    count > 0 && el("span.squares", Array.from({ length: Math.min(count, MOST_SQUARES) }, () => el("i"))),
    el("bdi", workload.name),
    count > 1 && el("span", `\u00d7${number(count)}`),
    signed(moved, "moves in", "moves out"),
    signed(change - moved, "new", lost ? "lost" : "stops"),
    held.isBroken && el("b.bad", "\u2715 rule"),
    held.isUnmet && el("b.warn", "! wish"));
  element.classList.toggle("gone", count === 0);
  element.classList.toggle("aside", view.selected !== null && view.selected !== workload);
  return coloured(element, workload);
}

function nodeBody(node, inFull) {
  const said = judgement(view.selected, node);
  const held = [...node.held].sort((a, b) => prominence(b) - prominence(a));
  return [
    node.load.filter((_, at) => inFull || at < 2).map((each) => meter(each, inFull)),
    node.taints.map((taint) => el("p.faint.small", `Taint ${taint}`)),
    el("div.chips", some(held, inFull ? 200 : 10, (each) => chip(each, node))),
    said && el(`div.answer.${said.answer}`, el("b", ANSWERS[said.answer]),
      said.reasons.map(({ source, why }) => inFull ? reason({ ...source, why }) : el("p", why || source.rule))),
  ];
}

const prominence = ({ workload, change, isBroken, isUnmet }) =>
  4 * (workload === view.selected) + 2 * (view.query !== "" && matches(workload.name)) + (change !== 0 || isBroken || isUnmet);
const markOf = (node) => data.marks?.[node.index] || STATES[node.state];
const stateOf = (node) => markOf(node) && el(markOf(node) === "new" ? "span.badge.change" : "span.badge.bad", markOf(node));

function openNode(node) {
  const dialog = byId("node");
  fill(dialog, el("div",
    el("div.title", el("h2", el("bdi", node.name)), stateOf(node), button("close", () => dialog.close(), "Close")),
    view.selected && el("p", "For ", nameOf(view.selected)),
    nodeBody(node, true)));
  dialog.showModal();
}

function card(node) {
  const name = button("name", () => openNode(node), el("bdi", node.name));
  const answer = judgement(view.selected, node)?.answer ?? "";
  return el(`article.card.${node.state}.${answer}`, el("div.title", name, stateOf(node)), nodeBody(node, false));
}

function tile(node) {
  const answer = judgement(view.selected, node)?.answer ?? "";
  const held = view.selected ? node.held.filter((each) => each.workload === view.selected) : node.held;
  const holds = view.selected && held.some((each) => each.count > 0);
  const marks = [
    holds && "holds",
    held.some((each) => each.isUnmet) && "unmet",
    held.some((each) => each.isBroken) && "broken",
    (markOf(node) === "new" || held.some((each) => each.change !== 0)) && "changed",
  ];
  const element = button(present(["tile", node.state, answer, marks]).join("."), () => openNode(node));
  element.style.setProperty("--cpu", `${node.load[0][1] ?? 0}%`);
  element.style.setProperty("--memory", `${node.load[1][1] ?? 0}%`);
  const load = node.load.slice(0, 2).map(([title, , words]) => `${title} ${words}`);
  element.title = present([node.name, markOf(node), load, ANSWERS[answer]]).join("\n");
  return element;
}

function legend(asCards) {
  if (asCards) return [];
  const key = (kind, words) => el("span.key", el(`span.tile.${kind}`), words);
  const keys = view.selected?.verdict
    ? [key("takes", "takes it"), key("reluctant", "against a wish"), key("refuses", "refuses it")]
    : [key("sample", "CPU and memory"), key("down", "not ready")];
  return [keys, view.selected && key("holds", "runs it"), key("unmet", "unmet wish"), key("broken", "broken rule"), key("changed", "changes"),
    el("span", `Pick a node, or search down to ${MOST_CARDS}, to see replicas.`)];
}

const domainOf = (node) => view.grouping?.domains[node.index] ?? null;
const isMatch = (node) => matches(node.name) || matches(domainOf(node) ?? "");

function drawNodes(workloads) {
  const wanted = new Set(workloads);
  const nodes = data.nodes.filter((node) => isMatch(node) || node.held.some((each) => wanted.has(each.workload)));
  const domains = new Map();
  for (const node of nodes) collect(domains, domainOf(node), node);
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const names = [...domains.keys()].sort((a, b) => (a === null) - (b === null) || order(a, b));
  const asCards = nodes.length <= MOST_CARDS;
  fill(byId("legend"), legend(asCards));
  fill(byId("nodes"), names.map((name) => {
    const members = domains.get(name);
    const replicas = members.flatMap((node) => node.held).reduce((sum, each) => sum + each.count, 0);
    const title = name ?? (view.grouping ? `No ${view.grouping.key}` : "Nodes");
    const section = el("section.domain",
      el("h2", el("bdi", title), el("span.faint", `${countOf(members.length, "node")}, ${countOf(replicas, "replica")}`)),
      asCards ? el("div.cards", members.map(card)) : el("div.tiles", members.map(tile)));
    section.style.setProperty("--share", Math.min(asCards ? members.length : Math.ceil(members.length / 100), 6));
    return section;
  }), nodes.length === 0 && el("p.faint", "No node matches."));
  return nodes.length;
}
