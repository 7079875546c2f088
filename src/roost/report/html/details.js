// What needs attention, and why each node takes or refuses the selected workload.
function reason({ rule, place, why }) {
  return el("div.reason", rule && el("code", rule), place && el("span.faint.small", place), why && el("p", quoted(why)));
}

const quoted = (words) => words.split(/`([^`]+)`/).map((part, at) => at % 2 ? el("code", part) : part);
const nodeLink = (node) => button("link", () => openNode(node), el("bdi", node.name));

function workloadLink(name) {
  const workload = workloadNamed.get(name);
  return workload ? button("name", () => select(workload), nameOf(workload)) : el("bdi", name);
}

function panel(tone, title, items, draw) {
  return items.length > 0 && el(`section.panel.${tone}`, el("h2", title), some(items, 4, draw));
}

function finding({ severity, code, workload, origin, sentences }) {
  return el("div.item",
    el("p", el(severity === "error" ? "span.badge.bad" : "span.badge.warn", code), " ", workload && workloadLink(workload)),
    reason(origin), sentences.map((each, at) => el(at ? "p.fix" : "p", quoted(each))));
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
  const shown = rows.filter((each) => concerns(each.name, [each.source, each.target], [each.words]));
  const isWanted = shown.length > 0 || (rows.length === 0 && !view.selected && matches(title));
  return isWanted && el("section.panel.change.steps", el("h2", title || "Steps"), some(shown, 12, step));
}

function notice({ workload, node, words, reasons, beforeFixes, fixes }) {
  const where = node !== null && nodeLink(data.nodes[node]);
  return el("div.item",
    el("p", workload && workloadLink(workload), workload && where && " on ", where, workload && words && ": ", quoted(words)),
    some(reasons, 6, reason),
    fixes.length > 0 && [el("p.fix", beforeFixes), el("ul", fixes.map((each) => el("li", quoted(each))))]);
}

function grid({ title, headings, rows }) {
  const line = (cell) => (texts) => el("tr", texts.map((text) => el(cell, text)));
  return el("section.panel.plain.grid", title && el("h2", title),
    el("table", el("thead", line("th")(headings)), el("tbody", rows.map(line("td")))));
}

// Each item is offered to `concerns` with its workload, its nodes and all its words.
function troubles(concerns) {
  const textsOf = (reasons) => reasons.flatMap((each) => [each.rule, each.why, ...each.nodes]);
  const notices = ({ title, tone, notices }) =>
    panel(tone, title, notices.filter((each) => concerns(each.workload, [each.node], [each.words, ...each.fixes, ...textsOf(each.reasons)])), notice);
  const isBad = (each) => each.tone === "bad";
  const findings = (severity) => data.findings.filter((each) =>
    each.severity === severity && concerns(each.workload, [], [each.code, each.origin.rule, ...each.sentences]));
  return el("div.panels",
    !view.selected && data.grids.map(grid),
    data.notices.filter(isBad).map(notices),
    some(present(data.steps.map((each) => stepList(each, concerns))), 12, (each) => each),
    panel("bad", "Errors", findings("error"), finding),
    panel("warn", "Warnings", findings("warning"), finding),
    data.notices.filter((each) => !isBad(each)).map(notices),
    view.selected && data.whenSelected.map(notices));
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
      el(refuses ? "b.bad" : "b.warn", refuses ? `Refused on ${nodes} by` : `Admitted on ${nodes} against the wish`),
      reason(source),
      some([...alike], 3, ([why, them]) => el("p.wording", some(them, 4, nodeLink), el("span", why))));
  };
  return [
    el("p.tally", Object.entries(counts).map(([answer, count]) =>
      count > 0 && el(`span.answer.${answer}`, el("b", `${ANSWERS[answer]}: ${countOf(count, "node")}`)))),
    workload.verdict.remarks.map((each) => el("p", each)),
    workload.status === "left out" && el("p.faint", "These answers are for a replica that is left out, once the rest are placed."),
    el("div.rules", some([...rules].sort((a, b) => b[1].length - a[1].length), 6, rule)),
  ];
}

// A zone's name also finds what is said of its nodes.
function isSought(name, nodes, texts) {
  if (matches(name) || texts.some(matches) || nodes.some((at) => at !== null && isMatch(data.nodes[at]))) return true;
  return texts.some((text) => text.split(/[\s,;:()`]+|\.$/).some((word) => nodeNamed.has(word) && isMatch(nodeNamed.get(word))));
}

function drawDetails() {
  const workload = view.selected;
  if (!workload) return fill(byId("details"), troubles(isSought));
  const facts = present([workload.kind, workload.verdict?.headline]).join(", ");
  const why = el("section.panel.why",
    el("div.title", el("h2", nameOf(workload)), el("span.faint", facts), button("close", () => select(null), "Close")),
    explanation(workload));
  why.tabIndex = -1;
  fill(byId("details"), why, troubles((name) => name === workload.name));
}

function drawRemarks() {
  const judged = data.verdicts.length;
  const notes = [
    data.remarks,
    judged > 0 && judged < data.workloads.length
      && `Node-by-node verdicts are here for ${number(judged)} of ${countOf(data.workloads.length, "workload")}, `
      + "those with trouble first. Add --all for every one, or name one to roost explain.",
  ];
  byId("details").before(...present(notes).map((note) => el("p.notice", note)));
  fill(byId("remarks"), el("div.panels",
    panel("warn", "Warnings about the input", data.warnings, (each) => el("div.item", reason(each))),
    panel("plain", "Notes", data.notes, (note) => el("p.item", quoted(note)))));
}
