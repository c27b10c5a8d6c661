// Searches all projects' revisions, also those that the page does not list.
"use strict";

async function revisionsOf({ dataset }) {
  const index = await load(dataset.index);
  const revisions = records(index.revisions);
  const shorts = new Map(revisions.map(({ id, short }) => [id, short]));
  const verdicts = new Map(records(index.verdicts).map((line) => [JSON.stringify([line.base, line.head]), line]));
  return revisions.reverse().map((revision) => {
    const { id, short, base, branches, time } = revision;
    const verdict = verdicts.get(JSON.stringify([base, id]));
    return {
      ...revision,
      place: [index.name, branches].filter(Boolean).join(" · "),
      href: addressWith(dataset.compare, { ...(base && { base }), head: id }),
      comparison: base ? `${shorts.get(base)} → ${short}` : "Choose a base",
      outcome: verdict?.summary.split(":")[0],
      tone: verdict?.tone ?? "",
      date: time.slice(0, 10),
    };
  });
}

function setUpRevisions(form, table) {
  const listed = [...table.tBodies[0].rows];

  function row(revision) {
    const node = filled("blank-revision", revision);
    node.querySelector("[data-tone]").dataset.tone = revision.tone;
    return node;
  }

  async function update() {
    const revisions = (await Promise.all(all("[data-index]").map(revisionsOf))).flat();
    const query = form.elements.q.value.trim();
    const isSearch = Boolean(query || form.elements.all.value);
    const found = withPhrase(revisions, query, ({ id, subject, place, date }) => `${id} ${subject} ${place} ${date}`);
    table.tBodies[0].replaceChildren(...(isSearch ? found.map(row) : listed));
    sortRows(table, choices().get("sort") ?? "");
    byId("found").textContent = isSearch ? `${thousands(found.length)} found` : "";
    for (const node of all(".pager, .more")) node.hidden = isSearch;
  }

  watch(form, update);
  byId("more")?.addEventListener("click", () => setFields(form, { all: "yes" }));
  if (location.hash.includes("=")) update().then(keepPosition);
  else keepPosition();
}

setUpRevisions(byId("filter"), document.querySelector("table"));
