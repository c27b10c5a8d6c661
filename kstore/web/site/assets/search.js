// The search page. A server answers its questions, or on a static site best.js does.
"use strict";

const MOST_RUNS = 10;
const ROWS_A_REQUEST = 1000;

/** Says why a question has no answer. */
class Refusal extends Error {}

/** A line's numbers are positions in `texts`. Those after its fields are its bags of facts. */
async function unpack({ deflated }) {
  const bytes = Uint8Array.from(atob(deflated), (letter) => letter.charCodeAt());
  const { fields, groups, texts } = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  const bags = [];
  const line = (kind, numbers) => ({
    ...named(fields[kind], numbers.map((number) => texts[number])),
    bags: numbers.slice(fields[kind].length).map((number) => (bags[number] ??= ` ${texts[number]} `)),
  });
  return groups.map(([plainness, [own], records, runs]) => {
    const group = { ...line(0, own), plainness, records: records.map((record) => line(1, record)) };
    group.members = runs.map((numbers) => line(2, numbers)).map((run) => ({ ...run, group, bags: [...run.bags, ...group.bags] }));
    return group;
  });
}

/** Gives the `rows` of one page of the API's answer, and their `total`. */
async function fetchRows(api, name, parameters) {
  const reply = await fetch(`${siteRoot}${api}${name}?${new URLSearchParams(parameters)}`).catch(() => null);
  const rows = await reply?.json().catch(() => null);
  if (!reply?.ok || !rows) throw new Refusal(rows?.error ?? "the server did not answer");
  return { rows, total: Number(reply.headers.get("X-Total-Count")) };
}

async function askServer(api, q, groups) {
  const leaders = [];
  for (let page; !page || (page.rows.length && leaders.length < page.total); leaders.push(...page.rows)) {
    page = await fetchRows(api, "best", { q, limit: ROWS_A_REQUEST, offset: leaders.length });
  }
  const { rows: runs, total: runCount } = await fetchRows(api, "query", { q, limit: MOST_RUNS });
  const groupAt = new Map(groups.map((group) => [group.href, group]));
  const runOf = (row, value = row.measured ?? row.value) => ({
    href: `runs/${row.digest.replace("sha256:", "")}.html`,
    name: row.name,
    leader: row.configuration || row.authors || row.contender,
    best: formatQuantity(value, row.unit),
    value: String(value * (NANOSECONDS_IN.get(row.unit) ?? 1)),
    evidence: row.evidence,
    ineligible: row.ineligible.join(" "),
  });
  const found = leaders.map((row) => {
    const href = `groups/${row.group.replace(/^groups\/|sha256:/g, "").replace("/", "-")}.html`;
    // The store may have gained the group since the page was loaded.
    const group = groupAt.get(href) ?? { href, title: row.title, detail: row.sizes, hardware: row.hardware, runs: "", records: [] };
    return { group, run: runOf(row), differences: row.differences };
  });
  return { found, runs: runs.map((row) => runOf(row)), runCount };
}

/** Gives the groups that fit, each with its best run that matches, and the runs that `query` finds. */
async function find({ index: path, api }, typed) {
  const index = await load(path);
  const parts = await Promise.all(index.parts.map(load));
  const groups = (await Promise.all(parts.map((part) => (part.unpacked ??= unpack(part))))).flat();
  const question = typed.trim().replace(/^sha256:/i, "");
  const whole = (own) => own.map((group) => ({ group, differences: [] }));
  if (!question) return { found: whole(groups) };
  const answer = await (api ? askServer(api, question, groups) : answerHere(question, index, groups));
  const digits = question.toLowerCase().match(/^[0-9a-f]{8,64}$/)?.[0];
  const digests = digits && index.digests[digits[0]] ? await load(index.digests[digits[0]]) : [];
  const referring = new Set(digests.filter(([start]) => start.startsWith(digits) || digits.startsWith(start)).map(([, at]) => groups[at]));
  return referring.size ? { ...answer, found: whole([...referring]) } : answer;
}

function refusalOf(error) {
  if (error instanceof Refusal) return { refusal: error.message };
  throw error;
}

/** Shows a group with the run that matched in place of its leader. */
function lineOf({ group, run, differences }) {
  const { leader, best, value, evidence } = run ?? group;
  return { ...group, leader, best, value, evidence, run, differences: differences.length ? `near: ${differences.join("; ")}` : "" };
}

function runItem({ href, name, best, ineligible }) {
  const reasons = ineligible.toLowerCase().split(" ").filter(Boolean).map((code) => code.replace(/^status_/, "").replaceAll("_", " "));
  const mark = reasons.length > 0 && element("span", { class: "badge failed" }, `not ranked: ${reasons.join(", ")}`);
  return element("li", {}, element("span", {}, element("a", { href: siteRoot + href }, `Run ${name}`), " ", mark), element("b", {}, best));
}

function setUpSearch(form) {
  const [pageSize, mostRecords] = [Number(form.dataset.groups), Number(form.dataset.records)];
  const table = byId("groups").closest("table");
  let latestSearch = 0;

  async function search(wanted = pageSize) {
    const thisSearch = ++latestSearch;
    const { q, sort, evidence, ...facets } = Object.fromEntries(new FormData(form));
    const question = evidence ? `${q} evidence:${evidence}` : q;
    const { found = [], runs = [], runCount, refusal } = await find(form.dataset, question).catch(refusalOf);
    if (thisSearch !== latestSearch) return;
    const passes = (group) => Object.entries(facets).every(([facet, value]) => !value || group[facet]?.split(" + ").includes(value));
    const numbers = { value: (group) => group.value && Number(group.value), runs: (group) => Number(group.runs.replaceAll(",", "")) };
    const keyOf = (group, column) => (Object.hasOwn(numbers, column) ? numbers[column](group) : group[column]);
    showOrder(table, sort);
    // Single runs are of interest if the question names a few, or if no group fits it.
    const isAboutRuns = runCount <= MOST_RUNS || found.every(({ differences }) => differences.length);
    show(sorted(found.map(lineOf).filter(passes), sort, keyOf), isAboutRuns && q.trim() ? runs.slice(0, MOST_RUNS) : [], wanted);
    if (refusal) byId("found").textContent = refusal;
    choose({ shown: wanted > pageSize && wanted });
  }

  function groupRow(group) {
    const row = filled("blank-group", group);
    row.querySelector("[data-level]").dataset.level = group.evidence;
    if (group.run) row.querySelector("[data-field=best]").replaceChildren(element("a", { href: siteRoot + group.run.href }, group.best));
    return row;
  }

  function show(found, runs, wanted) {
    const exact = found.filter((group) => !group.differences);
    const instant = (record) => Date.parse(`${record.date}T${record.time}`);
    const latest = exact.flatMap((group) => group.records).sort((a, b) => instant(b) - instant(a));
    byId("groups").replaceChildren(...found.slice(0, wanted).map(groupRow));
    byId("records").replaceChildren(...latest.slice(0, mostRecords).map((record) => filled("blank-record", record)));
    byId("runs-found").replaceChildren(...runs.map(runItem));
    byId("runs-found").hidden = !runs.length;
    const near = found.length > exact.length ? `, and ${thousands(found.length - exact.length)} near` : "";
    byId("found").textContent = `${exact.length ? thousands(exact.length) : "none"} found${near}`;
    byId("more").hidden = found.length <= wanted;
  }

  watch(form, search);
  onSort(table, (sort) => setFields(form, { sort }));
  byId("more").addEventListener("click", async () => {
    const shown = byId("groups").rows.length;
    await search(shown + 5 * pageSize);
    byId("groups").rows[shown]?.querySelector("a").focus({ preventScroll: true });
  });
  if (location.hash.includes("=")) search(Number(choices().get("shown")) || pageSize).then(keepPosition);
  else keepPosition();
}

if (byId("search")) setUpSearch(byId("search"));
