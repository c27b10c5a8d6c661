// Any two revisions side by side. Verdicts come from `kstore compare`; this script never judges.
"use strict";

/** Finds a revision by its name, or by the start of its commit if only one has that. */
function revisionNamed(project, name) {
  const starting = project.revisions.filter(({ id }) => id.length >= 40 && name.length >= 4 && id.startsWith(name.toLowerCase()));
  return project.revisionWith.get(name) ?? (starting.length === 1 ? starting[0] : undefined);
}

function verdictsPath({ index, addresses }, base, head) {
  const inHex = (text) => [...new TextEncoder().encode(text)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const built = records(index.verdicts).find((line) => line.base === base.id && line.head === head.id);
  return built?.path ?? (addresses.verdicts && `${addresses.verdicts}-${inHex(base.id)}-${inHex(head.id)}.js`);
}

async function comparisonOf(project, base, head) {
  const path = verdictsPath(project, base, head);
  if (path) {
    const judged = await load(path);
    return { ...judged, rows: records(judged.rows).map((row) => ({ ...row, line: project.seriesWith.get(row.key) ?? row.subject })) };
  }
  await project.loadValues([base, head]);
  const rows = project.series
    .map((line) => ({ line, base: project.valueOf(line, base), head: project.valueOf(line, head) }))
    .filter((row) => row.base !== null || row.head !== null)
    .map((row) => ({ ...row, ratio: isNumber(row.base) && isNumber(row.head) ? (row.base === row.head ? 1 : row.head / row.base) : null }));
  const notes = ["This site has no verdicts for this pair, so a ratio may be mere noise. `kstore serve` judges any pair."];
  return { summary: "Values and ratios, without verdicts.", tone: "", notes, rows };
}

/** Gives the ratio in doublings, turned so that more is worse whichever way the metric runs. */
function worsening({ ratio, line }) {
  if (!(ratio >= 0) || ratio === null || line.better === "unknown") return null;
  return Math.log2(ratio) * (line.better === "higher" ? -1 : 1);
}

function rowNode(project, row, head) {
  const { line, ratio, verdict, evidence, runs } = row;
  const value = (side, at) => {
    const text = formatQuantity(row[side], line.unit);
    return element("td", { class: `number ${side}` }, runs?.[at] ? element("a", { href: siteRoot + runs[at] }, text) : text);
  };
  const name = line.began ? element("a", { href: project.chartAddress(line, { at: head.id }) }, line.name) : line.name;
  const traits = line.keys ? project.traitsOf(line) : line.metric;
  const [doublings, length] = [worsening(row), 50 * Math.min(Math.abs(worsening(row)), 1)];
  const bar = shape("rect", { x: `${doublings > 0 ? 50 : 50 - length}%`, width: `${length}%`, y: 3, height: 10, rx: 2 });
  return element(
    "tr",
    { "data-verdict": verdict ?? "" },
    element("td", { class: "name" }, name, traits && " ", traits && element("span", { class: "note" }, traits)),
    value("base", 0),
    value("head", 1),
    element("td", { class: "number change" }, Number.isFinite(ratio) && formatRatio(ratio)),
    element("td", { class: "plot" }, doublings !== null && shape("svg", { class: "bar", "aria-hidden": true }, bar)),
    element("td", { class: "verdict" }, verdict && element("span", { class: `badge ${verdict}` }, verdict)),
    element("td", { class: "basis" }, evidence),
  );
}

function sortKey(row, column) {
  const { line, position } = row;
  if (column === "ratio") return typeof row.head === "string" ? -Infinity : worsening(row) === null ? null : -worsening(row);
  if (column === "base" || column === "head") return isNumber(row[column]) ? row[column] * (NANOSECONDS_IN.get(line.unit) ?? 1) : null;
  return column === "name" ? row.text : position;
}

function describeSides(project, base, head) {
  const chosen = head?.base && project.revisionWith.get(head.base);
  const about = (revision) => (revision ? [project.commitLink(revision), ` ${revision.subject}`, element("br"), [revision.branches, revision.time.slice(0, 10)].filter(Boolean).join(" · ")] : []);
  const instead = chosen && element("a", { href: project.comparisonAddress(chosen.id, head.id) }, chosen.short);
  const choice = !base || !head ? [] : base === chosen ? [` · ${head.choice}`] : [" · picked by hand", ...(chosen ? ["; compare chooses ", instead, `, ${head.choice}`] : [])];
  byId("base-about").replaceChildren(...about(base), ...choice);
  byId("head-about").replaceChildren(...about(head));
}

function showOutcome({ summary, tone = "", notes = [] }, command) {
  const terminal = command && element("p", { class: "note" }, "In a terminal: ", element("code", {}, command.map(shellWord).join(" ")));
  byId("outcome").className = `card verdict-card ${tone}`;
  byId("outcome").replaceChildren(element("p", {}, summary), ...notes.map((note) => element("p", { class: "note" }, note)), terminal ?? "");
}

async function setUpComparison(picker, form, table) {
  const project = await loadProject();
  const label = ({ subject, branches, time }) => [subject, branches, time.slice(0, 10)].filter(Boolean).join(" · ");
  byId("revisions").append(...project.revisions.map((revision) => new Option(label(revision), revision.id)).reverse());
  let [rows, latestPick] = [[], 0];

  function filter() {
    const { q, verdict, sort } = Object.fromEntries(new FormData(form));
    const order = sort || (rows[0]?.verdict ? "verdict" : "ratio");
    const found = withPhrase(rows.filter((row) => !verdict || row.verdict === verdict), q, (row) => row.text);
    // Emptying the body first saves the browser from moving rows one at a time.
    table.tBodies[0].replaceChildren();
    table.tBodies[0].append(...sorted(found, order, sortKey).map(({ node }) => node));
    showOrder(table, order);
    byId("found").textContent = `${thousands(found.length)} shown`;
  }

  function offerVerdicts() {
    const verdicts = [...new Set(rows.map((row) => row.verdict).filter(Boolean))];
    const option = (verdict) => new Option(`${verdict} (${thousands(rows.filter((row) => row.verdict === verdict).length)})`, verdict);
    form.elements.verdict.replaceChildren(new Option("Any", ""), ...verdicts.map(option));
    form.elements.verdict.value = verdicts.includes(choices().get("verdict")) ? choices().get("verdict") : "";
    form.elements.verdict.parentNode.hidden = !verdicts.length;
    table.classList.toggle("unjudged", !verdicts.length);
  }

  async function pick() {
    const thisPick = ++latestPick;
    const [baseName, headName] = [picker.elements.base.value.trim(), picker.elements.head.value.trim()];
    const head = headName ? revisionNamed(project, headName) : (project.followed.at(-1) ?? project.revisions.at(-1));
    const base = revisionNamed(project, baseName || (head?.base ?? ""));
    describeSides(project, base, head);
    table.hidden = form.hidden = true;
    document.querySelector("h1").textContent = base && head ? `${base.short} → ${head.short}` : "Compare";
    if (!base || !head) {
      const unknown = head ? baseName : headName;
      return showOutcome({ summary: unknown ? `No single revision with results is named “${unknown}”.` : "No earlier revision has results, so choose a base." });
    }
    // The address names both sides in full, so that it shows the same pair after later pushes.
    choose({ base: base.id, head: head.id });
    for (const [field, { short }] of [[picker.elements.base, base], [picker.elements.head, head]]) {
      if (field !== document.activeElement && revisionNamed(project, short)) field.value = short;
    }
    showOutcome({ summary: "Comparing…" });
    const comparison = await comparisonOf(project, base, head);
    if (thisPick !== latestPick) return;
    const endOfOptions = [base, head].some(({ id }) => id.startsWith("-")) ? ["--"] : [];
    showOutcome(comparison, ["kstore", "compare", `--project=${project.index.name}`, ...endOfOptions, base.id, head.id]);
    rows = comparison.rows.map((row, position) => {
      const node = rowNode(project, row, head);
      return { ...row, position, node, text: node.firstChild.textContent };
    });
    table.hidden = form.hidden = !rows.length;
    offerVerdicts();
    filter();
  }

  if (picker.dataset.pair && !choices().has("head")) choose(named(["base", "head"], JSON.parse(picker.dataset.pair)));
  picker.elements.head.addEventListener("input", () => {
    // A base that was compare's choice for the old head gives way to its choice for the new one.
    const old = project.revisionWith.get(choices().get("head"));
    if (old && old.base === revisionNamed(project, picker.elements.base.value)?.id) picker.elements.base.value = "";
  });
  watch(picker, pick);
  watch(form, filter);
  onSort(table, (sort) => setFields(form, { sort }));
  await pick();
  keepPosition();
}

setUpComparison(byId("pair"), byId("filter"), byId("comparison"));
