// The data, unpacked, and the one way in which elements are made.
const data = JSON.parse(document.getElementById("data").textContent);
const view = { selected: null, query: "", grouping: data.groupings[0] };
const byId = (id) => document.getElementById(id);
const number = (n) => n.toLocaleString("en");
const countOf = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const present = (parts) => parts.flat(Infinity).filter(Boolean);

// `append` makes a string a text node, so no name is ever parsed as markup.
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".").filter(Boolean);
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const child of present(children)) element.append(child);
  return element;
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
}

function button(kind, action, ...children) {
  const element = el(`button.${kind}`, children);
  element.addEventListener("click", action);
  return element;
}

// The first few items, and a button that draws more.
function some(items, first, draw) {
  const drawn = items.slice(0, first).map(draw);
  if (items.length <= first) return drawn;
  const more = button("more", () => {
    const next = some(items.slice(first), Math.min(first * 4, 500), draw);
    more.replaceWith(...next);
    const stop = next[0].querySelector("button") ?? next[0];
    if (stop.tagName !== "BUTTON") stop.tabIndex = -1;
    stop.focus();
  }, `${number(items.length - first)} more\u2026`);
  return [...drawn, more];
}

function pairs(flat, from = 0) {
  const found = [];
  for (let at = from; at < flat.length; at += 2) found.push([flat[at], flat[at + 1]]);
  return found;
}

function collect(map, key, item) {
  if (!map.has(key)) map.set(key, []);
  map.get(key).push(item);
}

data.nodes.forEach((node, index) => Object.assign(node, { index, held: [] }));
const nodeNamed = new Map(data.nodes.map((each) => [each.name, each]));
const workloadNamed = new Map(data.workloads.map((each) => [each.name, each]));
// Hues go by name, not by trouble, so that two plans of the same files look alike.
[...workloadNamed.keys()].sort().forEach((name, rank) => {
  const step = workloadNamed.size <= 12 ? 360 / workloadNamed.size : 137.508;
  workloadNamed.get(name).hue = Math.round(250 + rank * step) % 360;
});
for (const verdict of data.verdicts) workloadNamed.get(verdict.name).verdict = verdict;
let stepNumber = 1;
for (const list of data.steps) {
  list.rows = list.rows.map(([name, source, target, words, times]) => {
    if (source !== null && target !== null) {
      const workload = workloadNamed.get(name);
      workload.moves ??= new Map();
      for (const [at, sign] of [[source, -1], [target, 1]]) workload.moves.set(at, (workload.moves.get(at) ?? 0) + sign * times);
    }
    stepNumber += times;
    return { name, source, target, words, times, first: stepNumber - times };
  });
}
for (const finding of data.findings) {
  const workload = workloadNamed.get(finding.workload);
  if (workload) workload.severity ??= finding.severity;
}
for (const workload of data.workloads) {
  const after = new Map(pairs(workload.nodes));
  const before = workload.before ? new Map(pairs(workload.before)) : after;
  const lost = new Map(pairs(workload.lost));
  const [broken, unmet] = [new Set(workload.brokenOn), new Set(workload.unmetOn)];
  // Every replica of a new workload is new, which is not worth a mark.
  const ran = before.size + lost.size > 0;
  for (const index of new Set([...after.keys(), ...before.keys(), ...lost.keys()])) {
    const count = after.get(index) ?? 0;
    const change = ran ? count - (before.get(index) ?? 0) - (lost.get(index) ?? 0) : 0;
    const [isBroken, isUnmet] = [broken.has(index), unmet.has(index)];
    data.nodes[index].held.push({ workload, count, change, lost: lost.has(index), isBroken, isUnmet });
  }
}

// What a node says to a workload: its `answer` and `reasons`, or nothing if it was not judged.
function judgement(workload, node) {
  const verdict = workload?.verdict;
  if (!verdict) return null;
  if (!verdict.byNode) {
    const rules = verdict.rules.map(([rule, place]) => ({ rule, place }));
    const cases = verdict.cases.map((each) => ({
      answer: each[0] ? "refuses" : each.length > 1 ? "reluctant" : "takes",
      reasons: pairs(each, 1).map(([rule, why]) => ({ source: rules[rule], why: data.wordings[why] })),
    }));
    verdict.byNode = pairs(verdict.runs).flatMap(([at, length]) => Array(length).fill(cases[at]));
  }
  return verdict.byNode[node.index];
}

function coloured(element, workload) {
  element.style.setProperty("--hue", workload.hue);
  return element;
}

const nameOf = (workload) => [coloured(el("span.dot"), workload), el("bdi", workload.name)];
const matches = (text) => text.toLowerCase().includes(view.query);
