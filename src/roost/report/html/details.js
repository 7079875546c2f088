// What needs attention, and why each node takes or refuses the selected workload.
function reason({ rule, place, why }) {
  return el("div.reason", rule && el("code", rule), place && el("span.faint.small", place), why && el("p", quoted(why)));
}

const quoted = (words) => words.split(/`([^`]+)`/).map((part, at) => at % 2 ? el("code", part) : part);
const fix = (words) => el("p.fix", el("b", "Try: "), quoted(words));
const nodeLink = (node) => button("link", () => openNode(node), el("bdi", node.name));

function workloadLink(name) {
  const workload = workloadNamed.get(name);
  return workload ? button("name", () => select(workload), nameOf(workload)) : el("bdi", name);
}

function panel(tone, title, items, draw) {
  return items.length > 0 && el(`section.panel.${tone}`, el("h2", title), some(items, 4, draw));
}

function leftOut(workload) {
  const proof = workload.proven ? "no plan places more" : "a better plan may exist";
  return el("div.item",
    el("p", workloadLink(workload.name), ` ${number(workload.unplaced)} of ${countOf(workload.wanted, "replica")}; ${proof}`),
    some(workload.conflict, 6, reason), workload.fixes.map(fix));
}

function finding(each) {
  return el("div.item",
    el("p", el(each.severity === "error" ? "span.badge.bad" : "span.badge.warn", each.code), " ", workloadLink(each.workload)),
    reason(each), each.fix && fix(each.fix));
}

function step({ name, source, target, words, times, first }) {
  const [from, to] = [source, target].map((at) => at !== null && nodeLink(data.nodes[at]));
  const way = from && to ? [" ", from, " \u2192 ", to] : from ? [" stops on ", from] : [" starts on ", to];
  const numbers = times > 1 ? `${number(first)}\u2013${number(first + times - 1)}` : number(first);
  return el("div.item.step",
    el("p", el("span.faint.ordinal", `${numbers}.`), " ", workloadLink(name), times > 1 && ` \u00d7${number(times)}`, way),
    words && el("p.faint", quoted(words)));
}

function stepList({ title, rows }, concerns) {
  const shown = rows.filter((each) => concerns(each.name, each.source, each.target));
  const isWanted = shown.length > 0 || (rows.length === 0 && !view.selected && matches(title));
  return isWanted && el("section.panel.change.steps", el("h2", title || "Steps"), some(shown, 12, step));
}

function notice({ workload, node, reasons, fixes }) {
  const where = node !== null && nodeLink(data.nodes[node]);
  return el("div.item",
    el("p", workload && workloadLink(workload), workload && where && " on ", where),
    some(reasons, 6, reason), fixes.map(fix));
}

function grid({ title, headings, rows }) {
  const line = (cell) => (texts) => el("tr", texts.map((text) => el(cell, text)));
  return el("section.panel.plain.grid", title && el("h2", title),
    el("table", el("thead", line("th")(headings)), el("tbody", rows.map(line("td")))));
}

function troubles(workloads, concerns) {
  const rules = (tone, title, field) => panel(tone, title, workloads.filter((each) => each[field].length),
    (each) => el("div.item", el("p", workloadLink(each.name)), some(each[field], 6, reason)));
  const findings = (severity) => data.findings.filter((each) => each.severity === severity && concerns(each.workload));
  return el("div.panels",
    !view.selected && data.grids.map(grid),
    data.notices.map(({ title, tone, notices }) =>
      panel(tone, title, notices.filter((each) => concerns(each.workload, each.node)), notice)),
    panel("bad", "Errors", findings("error"), finding),
    panel("warn", "Warnings", findings("warning"), finding),
    panel("bad", "Left out", workloads.filter((each) => each.unplaced), leftOut),
    rules("bad", "Broken hard rules", "broken"),
    rules("warn", "Unmet wishes", "unmet"),
    some(present(data.steps.map((each) => stepList(each, concerns))), 12, (each) => each));
}

function explanation(workload) {
  if (!workload.verdict) {
    return el("p", "This page has no verdicts for it. Run ", el("code", `roost explain ${workload.name} -o html`), " with the same input.");
  }
  const counts = { takes: 0, reluctant: 0, refuses: 0 };
  const rules = new Map();
  for (const node of data.nodes) {
    const { answer, reasons } = judgement(workload, node);
    counts[answer] += 1;
    for (const { source, why } of reasons) collect(rules, source, { node, why, answer });
  }
  const rule = ([source, cases]) => {
    const alike = new Map();
    for (const { node, why } of cases) collect(alike, why, node);
    const nodes = countOf(new Set(cases.map((each) => each.node)).size, "node");
    const refuses = cases[0].answer === "refuses";
    return el("div.item",
      el(refuses ? "b.bad" : "b.warn", refuses ? `Refused on ${nodes} by` : `On ${nodes}, against the wish`),
      reason(source),
      some([...alike], 3, ([why, them]) => el("p.wording", some(them, 4, nodeLink), el("span", why))));
  };
  return [
    el("p.tally", Object.entries(counts).map(([answer, count]) =>
      count > 0 && el(`span.answer.${answer}`, el("b", `${ANSWERS[answer]}: ${countOf(count, "node")}`)))),
    workload.unplaced > 0 && el("p.faint", "These answers are for a replica that is left out, once the rest are placed."),
    el("div.rules", some([...rules].sort((a, b) => b[1].length - a[1].length), 6, rule)),
  ];
}

const isSought = (name, ...nodes) => matches(name) || nodes.some((at) => at !== null && isMatch(data.nodes[at]));

function drawDetails(workloads) {
  const workload = view.selected;
  if (!workload) return fill(byId("details"), troubles(workloads, isSought));
  const summary = `${workload.kind}, ${number(workload.placed)} of ${countOf(workload.wanted, "replica")} placed`;
  const why = el("section.panel.why",
    el("div.title", el("h2", nameOf(workload)), el("span.faint", summary), button("close", () => select(null), "Close")),
    explanation(workload));
  why.tabIndex = -1;
  fill(byId("details"), why, troubles([workload], (name) => name === workload.name));
}

function drawRemarks() {
  const judged = data.verdicts.length;
  const notes = [
    data.remarks,
    data.timedOut && "The search ran out of time; a higher --time-limit may find a better answer.",
    judged > 0 && judged < data.workloads.length
      && `Node-by-node verdicts are here for ${number(judged)} of ${countOf(data.workloads.length, "workload")}, `
      + "those with trouble first. Add --all for every one, or name one to roost explain.",
  ];
  byId("details").before(...present(notes).map((note) => el("p.notice", note)));
  fill(byId("remarks"), el("div.panels",
    panel("warn", "Warnings about the input", data.warnings, (each) => el("div.item", reason(each))),
    panel("plain", "Notes", data.notes, (note) => el("p.item", note))));
}
