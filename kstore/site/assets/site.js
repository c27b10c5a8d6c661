// Search, sorting and copying. Every page can be read without this script.
// A store's text enters the page only through textContent, so it can never become markup.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// Matching

const spaced = (text) => " " + text.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ");

/** A word with a digit must start a word of the text, so that B200 does not find GB200. */
function matcher(query) {
  const words = spaced(query.replace(/\b(gpu|op|source|sha256):(?!:)/gi, "")).split(" ");
  const needles = words.filter(Boolean).map((word) => (/\d/.test(word) ? " " + word : word));
  return (spacedText) => needles.every((needle) => spacedText.includes(needle));
}

/** Keeps a form's values in the address, so that Back and a shared link both restore them. */
function watch(form, update) {
  const values = () => [...new FormData(form)].filter(([, value]) => value);
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    const field = form.elements.namedItem(name);
    if (field) field.value = value;
  }
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    update();
    history.replaceState(null, "", "#" + new URLSearchParams(values()));
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    form.elements.q.focus();
  });
  if (values().length) update();
}

// The front page

/** The search index comes in parts, each loaded only when a search gets that far. */
function loadPart(number) {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = `search/${number}.js`;
    script.onload = () => resolve(unpack(window.kstoreSearchPart));
    script.onerror = reject;
    document.head.append(script);
  });
}

function unpack({ groupFields, recordFields, groups, texts }) {
  const named = (fields, numbers) =>
    Object.fromEntries(fields.map((field, at) => [field, texts[numbers[at]]]));
  return groups.map(([numbers, ...records]) => {
    const line = named(groupFields, numbers);
    const { href, best, runs, reached, ...searchable } = line;
    const key = href.match(/[0-9a-f]{64}/);
    const text = spaced(Object.values(searchable).join(" "));
    return { line, key: key[0], text, records: records.map((r) => named(recordFields, r)) };
  });
}

function filled(templateId, line) {
  const copy = byId(templateId).content.cloneNode(true);
  for (const node of all("[data-field]", copy)) node.textContent = line[node.dataset.field];
  for (const badge of all("[data-level]", copy)) badge.dataset.level = line.evidence;
  copy.querySelector("a").setAttribute("href", line.href);
  return copy;
}

function groupFilter(form) {
  const { q, evidence, ...facets } = Object.fromEntries(new FormData(form));
  const matches = matcher(q);
  const keyStart = q.trim().match(/^(?:sha256:)?([0-9a-f]{6,64})$/)?.[1];
  return ({ line, key, text }) =>
    (matches(text) || (keyStart && key.startsWith(keyStart))) &&
    (!evidence || line.reached.split(" ").includes(evidence)) &&
    Object.entries(facets).every(([facet, value]) => !value || line[facet] === value);
}

function setUpSearch(form) {
  const [partCount, pageSize, mostRecords] = ["parts", "groups", "records"].map((name) =>
    Number(form.dataset[name]),
  );
  const parts = [];
  let latestSearch = 0;

  async function search(wanted) {
    const thisSearch = ++latestSearch;
    const passes = groupFilter(form);
    const found = [];
    let read = 0;
    for (; read < partCount && found.length <= wanted; read++) {
      parts[read] ??= loadPart(read + 1);
      const groups = await parts[read].catch(() => null);
      if (thisSearch !== latestSearch) return;
      if (!groups) {
        delete parts[read];
        byId("found").textContent = "the search index could not be loaded";
        return;
      }
      found.push(...groups.filter(passes));
    }
    show(found, wanted, read === partCount);
  }

  function show(found, wanted, complete) {
    const instant = (record) => Date.parse(`${record.date}T${record.time}`);
    const records = found.flatMap((group) => group.records).sort((a, b) => instant(b) - instant(a));
    byId("groups").replaceChildren(...found.slice(0, wanted).map((g) => filled("blank-group", g.line)));
    byId("records").replaceChildren(...records.slice(0, mostRecords).map((r) => filled("blank-record", r)));
    const number = found.length ? found.length.toLocaleString("en") : "none";
    byId("found").textContent = `${complete ? "" : "at least "}${number} found`;
    byId("more").hidden = found.length <= wanted;
  }

  watch(form, () => search(pageSize));
  byId("more").addEventListener("click", async () => {
    const shown = byId("groups").rows.length;
    await search(shown + 5 * pageSize);
    byId("groups").rows[shown]?.querySelector("a").focus({ preventScroll: true });
  });
}

// Two revisions

function setUpFilter(form, table) {
  const rows = all("tbody tr", table).map((row) => [row, spaced(row.cells[0].textContent)]);
  watch(form, () => {
    const matches = matcher(form.elements.q.value);
    const verdict = form.elements.verdict.value;
    for (const [row, text] of rows) {
      row.hidden = !matches(text) || (verdict !== "" && row.dataset.verdict !== verdict);
    }
    const shown = rows.filter(([row]) => !row.hidden).length;
    byId("found").textContent = `${shown.toLocaleString("en")} shown`;
  });
}

/** A cell sorts by its `data-sort` number, else by its text. Cells without a value go last. */
function sortBy(header) {
  const table = header.closest("table");
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const { compare } = new Intl.Collator("en", { numeric: true });
  const keyed = all("tbody tr", table).map((row) => {
    const { dataset, textContent } = row.cells[header.cellIndex];
    return { row, key: dataset.sort ? Number(dataset.sort) : dataset.sort ?? textContent };
  });
  keyed.sort(({ key: a }, { key: b }) => {
    if (a === "" || b === "") return (a === "") - (b === "");
    return sign * (typeof a === "number" ? a - b : compare(a, b));
  });
  // Emptying the body first saves the browser from moving rows one at a time.
  table.tBodies[0].replaceChildren();
  table.tBodies[0].append(...keyed.map(({ row }) => row));
}

// Commands and citations

function siteAddress() {
  const url = new URL(document.body.dataset.root || ".", location.href);
  const address = url.protocol === "file:" ? decodeURIComponent(url.pathname) : url.origin + url.pathname;
  return /^[\w:/.-]+$/.test(address) ? address : `'${address.replaceAll("'", `'\\''`)}'`;
}

async function copy(button) {
  const source = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    // Plain HTTP has no clipboard, so the reader gets a selection to copy.
    getSelection().selectAllChildren(source);
  }
}

if (byId("search")) setUpSearch(byId("search"));
if (byId("filter")) setUpFilter(byId("filter"), byId("comparison"));
for (const header of all("th:has(button)")) header.addEventListener("click", () => sortBy(header));
for (const button of all("[data-copy]")) button.addEventListener("click", () => copy(button));
for (const node of all("[data-site]")) node.textContent = siteAddress();
for (const node of all("[data-accessed]")) {
  node.textContent = `. ${location.href.split("#")[0]}, accessed ${new Date().toISOString().slice(0, 10)}.`;
}
