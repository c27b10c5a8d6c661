// The search page. It reads a question as `kstore best` does, from the same tables of spellings.
"use strict";

const wordsIn = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const spaced = (text) => ` ${wordsIn(text).join(" ")} `;
const listed = (text) => text.split(" ");
const usualName = (table, word) => Object.keys(table).find((name) => name === word || table[name].includes(word));

function unpack({ groupFields, recordFields, groups, texts }) {
  const line = (fields, numbers) => named(fields, numbers.map((number) => texts[number]));
  return groups.map(([numbers, ...own]) => {
    const group = line(groupFields, numbers);
    const { title, operation, detail, hardware, source, measure, leader, languages, words } = group;
    const axes = listed(group.axes).filter(Boolean).map((axis) => axis.split("="));
    return {
      ...group,
      name: spaced(`${title} ${operation}`),
      text: spaced([title, operation, detail, hardware, source, measure, leader, languages, words].join(" ")),
      axes: new Map(axes.map(([name, values]) => [name, values.split(",")])),
      records: own.map((record) => line(recordFields, record)),
    };
  });
}

// A term either `requires` something of a group, or is a wish: `differs` then says how the group
// misses it, with "" for a fit and null for a group that has no such thing at all.

const SOME_CASES = "a suite, of whose cases only some fit";

/** A word with a digit must start a word of the text, so that B200 does not find GB200. */
const hasWords = (text, wanted) => wordsIn(wanted).every((word) => text.includes(/\d/.test(word) ? ` ${word}` : word));
const hasWhole = (text, wanted) => wordsIn(wanted).every((word) => text.includes(` ${word} `));

function wish(label, asked, fits, found) {
  return { differs: (group) => (fits(group) ? "" : `${label} ${found(group) || "unknown"}, not ${asked}`) };
}

function axisWish(name, asked) {
  const differs = ({ axes }) => {
    const values = axes.get(name);
    if (!values) return null;
    if (values.includes(asked)) return values.length > 1 ? SOME_CASES : "";
    return `${name}=${nearest(values, asked)}, not ${asked}`;
  };
  return { differs, distance: ({ axes }) => distance(nearest(axes.get(name), asked), asked) };
}

const isSuite = ({ axes }) => [...axes.values()].some((values) => values.length > 1);
const distance = (found, asked) => Math.abs(Math.log((Number(found) + 1) / (Number(asked) + 1))) || 0;
const nearest = (values, asked) => values.reduce((a, b) => (distance(b, asked) < distance(a, asked) ? b : a));

/** Each plain number takes an axis of its own, so that `gemm 4096 4096` needs two. */
function sizeWish(asked, repeat) {
  const sizes = ({ axes }) => [...axes].filter(([name, values]) => name !== "seed" && /^\d+$/.test(values[0]));
  const unmet = (group) => sizes(group).filter(([, values]) => !values.includes(asked));
  const closest = (group) =>
    unmet(group)
      .map(([name, values]) => [name, nearest(values, asked)])
      .sort(([, a], [, b]) => distance(a, asked) - distance(b, asked))[0];
  const differs = (group) => {
    const matching = sizes(group).length - unmet(group).length;
    if (sizes(group).filter(([, values]) => values.join() === asked).length > repeat) return "";
    if (matching > repeat || (!matching && group.shapes.split(/[ x]/).includes(asked))) return isSuite(group) ? SOME_CASES : "";
    return closest(group) ? `${closest(group).join("=")}, not ${asked}` : null;
  };
  return { differs, distance: (group) => distance(closest(group)?.[1], asked) };
}

function shapeWish(asked) {
  const alike = ({ shapes }) => listed(shapes).filter((shape) => shape.split("x").length === asked.split("x").length);
  const differs = (group) => {
    const own = alike(group);
    if (own.includes(asked)) return isSuite(group) && own.length > 1 ? SOME_CASES : "";
    return own[0] ? `shape ${own[0]}, not ${asked}` : null;
  };
  return { differs };
}

function filters(spellings) {
  const among = (field, name) => (group) => listed(group[field]).includes(name);
  const words = (field) => (value) => ({ requires: (group) => hasWords(group[field], value) });
  return {
    dtype: (value) => {
      const name = dtypeNamed(spellings, value) ?? value;
      return wish("dtype", name, among("dtypes", name), (group) => group.dtypes);
    },
    arch: (value) => wish("arch", value, among("architectures", architectureNamed(value)), (g) => listed(g.architectures)[0]),
    gpu: (value) => wish("gpu", value, (g) => hasWhole(spaced(`${g.hardware} ${g.architectures}`), value), (g) => g.hardware),
    shape: shapeWish,
    lang: (value) => ({ requires: among("languages", usualName(spellings.languages, value) ?? value) }),
    license: (value) => ({ requires: among("licenses", value) }),
    evidence: (value) => ({ requires: among("reached", value.replace(/^>=/, "")) }),
    op: (value) => ({ requires: (group) => operationSpellings(spellings, value).some((own) => hasWords(group.name, own)) }),
    ...Object.fromEntries(["source", "model", "project", "revision", "metric", "text"].map((name) => [name, words("text")])),
  };
}

const dtypeNamed = ({ dtypes }, word) => usualName(dtypes, word.replace(/^torch\./, "").replaceAll("-", "_"));
const architectureNamed = (word) => word.replace(/^sm[_-]?(\d+)[af]?$/, "sm_$1");
const operationSpellings = ({ operations }, word) => operations.find((row) => row.slice(0, 2).includes(word)) ?? [word];

/** Reads a plain word as the dtype, size, shape or hardware that it names, if it names one. */
function plainWish(word, earlier, spellings, known) {
  if (dtypeNamed(spellings, word)) return known.dtype(word);
  if (/^\d+$/.test(word)) return sizeWish(word, earlier.filter((other) => other === word).length);
  if (/^\d+([x×]\d+)+$/.test(word)) return shapeWish(word.replaceAll("×", "x"));
  if (spellings.architectureFamilies.includes(word) || /^(sm_\d+|gfx[0-9a-f]+)$/.test(architectureNamed(word))) return known.arch(word);
  return usualName(spellings.architectures, word) ? known.gpu(word) : null;
}

function termOf(word, earlier, spellings, groups) {
  const known = filters(spellings);
  const [, name, value] = word.match(/^([a-z]+):(?!:)(.+)$/) ?? [];
  if (name === "not") {
    const { requires, differs } = termOf(value, [], spellings, groups);
    return { requires: (group) => (requires ? !requires(group) : differs(group) !== "") };
  }
  if (Object.hasOwn(known, name)) return known[name](value);
  if (["label", "status", "disputed", "since", "until", "latency", "kind"].includes(name)) return { unknown: name };
  const [, axis, size] = word.match(/^([a-z_]\w*)=([^=/,]+),?$/) ?? [];
  const isAxis = groups.some(({ axes }) => axes.has(axis));
  const wished = isAxis ? axisWish(axis, size) : plainWish(word, earlier, spellings, known);
  if (wished) {
    // The word may also be a part of a name, and then there is nothing to come near to.
    const inName = ({ title, hardware, source, name }) =>
      isAxis ? listed(`${title} ${hardware} ${source}`.toLowerCase()).includes(word) : hasWhole(name, word);
    return { ...wished, differs: (group) => (inName(group) ? "" : wished.differs(group)) };
  }
  const names = known.op(word).requires;
  return { requires: (group) => names(group) || hasWords(group.text, word), names };
}

/** Exact fits come first, and then those that differ in the least, as in `kstore best`. */
function fitting(groups, terms) {
  const wishes = terms.filter((term) => term.differs);
  const fits = groups
    .filter((group) => terms.every(({ requires }) => !requires || requires(group)))
    .map((group) => ({ group, missed: wishes.filter(({ differs }) => differs(group) !== "") }))
    .filter(({ group, missed }) => missed.every(({ differs }) => differs(group) !== null))
    .map(({ group, missed }) => ({
      ...group,
      gaps: missed.filter(({ differs }) => differs(group) !== SOME_CASES).length,
      differences: missed.length ? `near: ${[...new Set(missed.map(({ differs }) => differs(group)))].join("; ")}` : "",
      distance: missed.reduce((sum, term) => sum + (term.distance?.(group) ?? 0), 0),
      mentions: terms.filter(({ names }) => names && !names(group)).length,
      plainness: terms.some(({ names }) => names?.(group)) ? wordsIn(group.title).filter(isNaN).length : 0,
    }));
  const fewest = fits.reduce((least, fit) => Math.min(least, fit.gaps), Infinity);
  // Near fits mean something only beside a name: all hardware is near to "B200" alone.
  const most = terms.some(({ requires }) => requires) ? Math.max(fewest, 1) : 0;
  const closer = (a, b) => a.gaps - b.gaps || !b.differences - !a.differences || a.mentions - b.mentions || a.distance - b.distance;
  const plainer = (a, b) => a.plainness - b.plainness || (a.plainness && collate(a.title + a.detail, b.title + b.detail));
  return fits.filter(({ gaps }) => gaps <= most).sort((a, b) => closer(a, b) || plainer(a, b));
}

async function find(index, query) {
  const groups = (await Promise.all(index.parts.map(load))).flatMap((part) => (part.unpacked ??= unpack(part)));
  const words = query.toLowerCase().replace(/\b([a-z]+:) +/g, "$1").split(/\s+/).filter((word) => wordsIn(word).length);
  const terms = words.map((word, at) => termOf(word, words.slice(0, at), index, groups));
  const unknown = terms.find((term) => term.unknown)?.unknown;
  if (unknown) return { found: [], runs: [], refusal: `only \`kstore best\` knows ${unknown}:` };
  const start = query.trim().toLowerCase().match(/^(?:sha256:)?([0-9a-f]{6,64})$/)?.[1];
  const digests = start && index.digests[start[0]] ? await load(index.digests[start[0]]) : [];
  const hits = digests.filter(([digits]) => digits.startsWith(start));
  const runs = hits.filter(([, , isRun]) => isRun).map(([digits]) => digits);
  const found = hits.length ? [...new Set(hits.map(([, at]) => groups[at]))] : fitting(groups, terms);
  return { found, runs };
}

function setUpSearch(form) {
  const [pageSize, mostRecords] = [Number(form.dataset.groups), Number(form.dataset.records)];
  const table = byId("groups").closest("table");
  let latestSearch = 0;

  async function search(wanted = pageSize) {
    const thisSearch = ++latestSearch;
    const { q, sort, evidence, ...facets } = Object.fromEntries(new FormData(form));
    const { found, runs, refusal } = await find(await load(form.dataset.index), q);
    if (thisSearch !== latestSearch) return;
    const passes = (group) =>
      (!evidence || listed(group.reached).includes(evidence)) &&
      Object.entries(facets).every(([facet, value]) => !value || group[facet].split(" + ").includes(value));
    const numbers = { value: (group) => group.value && Number(group.value), runs: (group) => Number(group.runs.replaceAll(",", "")) };
    const keyOf = (group, column) => (Object.hasOwn(numbers, column) ? numbers[column](group) : group[column]);
    showOrder(table, sort);
    show(sorted(found.filter(passes), sort, keyOf), runs, wanted);
    if (refusal) byId("found").textContent = refusal;
    choose({ shown: wanted > pageSize && wanted });
  }

  function groupRow(group) {
    const row = filled("blank-group", group);
    row.querySelector("[data-level]").dataset.level = group.evidence;
    return row;
  }

  function show(found, runs, wanted) {
    const exact = found.filter((group) => !group.differences);
    const instant = (record) => Date.parse(`${record.date}T${record.time}`);
    const latest = exact.flatMap((group) => group.records).sort((a, b) => instant(b) - instant(a));
    const runItem = (digits) => element("li", {}, element("a", { href: `runs/${digits}.html` }, `Run ${digits.slice(0, 12)}`));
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
