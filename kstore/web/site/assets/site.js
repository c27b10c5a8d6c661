// What all pages share: loading data, keeping choices in the address, sorting and copying.
// A store's text enters a page only as text nodes, so it can never become markup.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const siteRoot = document.body.dataset.root;
const thousands = (number) => number.toLocaleString("en");
const collate = new Intl.Collator("en", { numeric: true }).compare;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** Copies a template, and gives each of its `data-field` nodes that field of the line. */
function filled(templateId, line) {
  const copy = byId(templateId).content.firstElementChild.cloneNode(true);
  for (const node of all("[data-field]", copy)) node.textContent = line[node.dataset.field] ?? "";
  copy.querySelector("a").setAttribute("href", siteRoot + line.href);
  return copy;
}

// Data

const loading = new Map();

/** Each data file is a script that calls this, because a page on file:// may not fetch. */
function kstoreData(value) {
  document.currentScript.data = value;
}

/** A failed load says so on the page, and never settles, so that nothing is drawn from half the data. */
function load(path) {
  if (!loading.has(path)) {
    const script = element("script", { src: siteRoot + path });
    const fail = () => {
      loading.delete(path);
      byId("load-failed").hidden = false;
    };
    script.onerror = fail;
    loading.set(path, new Promise((resolve) => (script.onload = () => (script.data ? resolve(script.data) : fail()))));
    document.head.append(script);
  }
  return loading.get(path);
}

const named = (fields, values) => Object.fromEntries(fields.map((field, at) => [field, values[at]]));
const records = ({ fields, rows }) => rows.map((row) => named(fields, row));

// Choices in the address, so that Back and a shared link both restore them

const choices = () => new URLSearchParams(location.hash.slice(1));
const addressWith = (page, given) => `${page}#${new URLSearchParams(given)}`;

function choose(changes) {
  const kept = [...new Map([...choices(), ...Object.entries(changes)])].filter(([, value]) => value);
  history.replaceState(history.state, "", addressWith("", kept));
}

/** Fills the form from the address, and calls `update` whenever the reader changes either. */
function watch(form, update) {
  const restore = () => {
    for (const field of all("[name]", form)) field.value = choices().get(field.name) ?? "";
  };
  restore();
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    choose(Object.fromEntries(new FormData(form)));
    update();
  });
  addEventListener("hashchange", () => (restore(), update()));
}

function setFields(form, values) {
  for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  form.dispatchEvent(new Event("input"));
}

/** A browser cannot return to a place in rows that a script has yet to draw. */
function keepPosition() {
  history.scrollRestoration = "manual";
  if (history.state?.top) scrollTo(0, history.state.top);
  const save = () => history.replaceState({ top: scrollY }, "");
  addEventListener("click", save, true);
  addEventListener("scrollend", save);
}

/** Keeps the items that have the whole phrase, or if there are none, those with all its words. */
function withPhrase(items, query, textOf) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const texts = items.map((item) => textOf(item).toLowerCase().replace(/\s+/g, " "));
  const found = items.filter((_, at) => texts[at].includes(words.join(" ")));
  return found.length ? found : items.filter((_, at) => words.every((word) => texts[at].includes(word)));
}

// Sorting. An order is a column's name, with a minus before it when it is reversed.

/** Items without a value go last, whichever the direction. */
function sorted(items, order, keyOf) {
  const [sign, column] = order.startsWith("-") ? [-1, order.slice(1)] : [1, order];
  const keyed = items.map((item) => ({ item, key: keyOf(item, column) ?? "" }));
  keyed.sort(({ key: a }, { key: b }) => {
    if (a === "" || b === "") return (a === "") - (b === "");
    return sign * (typeof a === "number" ? a - b || 0 : collate(a, b));
  });
  return keyed.map(({ item }) => item);
}

function showOrder(table, order) {
  for (const header of all("th[data-by]", table)) {
    header.removeAttribute("aria-sort");
    if (order === header.dataset.by) header.setAttribute("aria-sort", "ascending");
    if (order === `-${header.dataset.by}`) header.setAttribute("aria-sort", "descending");
  }
}

function onSort(table, act) {
  for (const header of all("th[data-by]", table)) {
    const isAscending = () => header.getAttribute("aria-sort") === "ascending";
    header.addEventListener("click", () => act((isAscending() ? "-" : "") + header.dataset.by));
  }
}

/** A cell sorts by its `data-sort` number, or else by its text. */
function sortRows(table, order) {
  const header = all("th[data-by]", table).find(({ dataset }) => dataset.by === order.replace(/^-/, ""));
  if (!header) return;
  const keyOf = (row) => {
    const { dataset, textContent } = row.cells[header.cellIndex];
    return dataset.sort ? Number(dataset.sort) : (dataset.sort ?? textContent.trim());
  };
  showOrder(table, order);
  table.tBodies[0].replaceChildren(...sorted([...table.tBodies[0].rows], order, keyOf));
}

// Commands and citations

const shellWord = (text) => (/^[\w:/.=-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`);

function siteAddress() {
  const url = new URL(siteRoot || ".", location.href);
  return shellWord(url.protocol === "file:" ? decodeURIComponent(url.pathname) : url.origin + url.pathname);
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

for (const table of all("table[data-sortable]")) {
  sortRows(table, choices().get("sort") ?? "");
  onSort(table, (sort) => (choose({ sort }), sortRows(table, sort)));
}
for (const button of all("[data-copy]")) button.addEventListener("click", () => copy(button));
for (const node of all("[data-site]")) node.textContent = siteAddress();
for (const node of all("[data-accessed]")) {
  node.textContent = `. ${location.href.split("#")[0]}, accessed ${new Date().toISOString().slice(0, 10)}.`;
}
// Following a link within the page would replace the choices in the address.
document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  byId("main").tabIndex = -1;
  byId("main").focus();
});
byId("load-failed").querySelector("button").addEventListener("click", () => location.reload());
addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (!box || event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  box.focus();
});
