// A project's dashboard: every series as a small chart, drawn once it comes into view.
"use strict";

const CARD_SIZE = { width: 240, height: 48 };

/** Sets a test's file apart from its name, which is what tells the cards apart. */
function titleOf(name) {
  const [, file, rest = name] = name.match(/^(.{20,}?::)(.+)$/) ?? [];
  return element("span", { class: "title" }, file && element("small", {}, file), rest);
}

function smallChart(points, length, change) {
  const svg = shape("svg", { "aria-hidden": true });
  const marked = points.filter((point) => !isNumber(point.value) || point === points.at(-1));
  const cuts = points.filter(({ revision }) => revision.id === change?.previous).map(({ at }) => ({ at: at + 0.5, kind: change.verdict }));
  drawChart(svg, { across: stepAxis(0, length - 1), layers: [{ kind: "own", points, marked, line: "straight" }], cuts, bareSize: CARD_SIZE });
  return svg;
}

async function setUpDashboard(form) {
  const project = await loadProject();
  const { followed } = project;
  /** Lists the revisions of the newest chunks. */
  const newest = (chunks) => followed.filter(({ chunk }) => chunk > followed.at(-1).chunk - chunks);
  const recent = newest(2);
  await project.loadValues(recent);
  const current = records(project.index.recent).filter((change) => change.is_current);
  const changes = new Map(current.map((change, at) => [change.key, { ...change, at }]).reverse());

  async function draw(card) {
    let [revisions, points] = [recent, pointsOf(project, card.line, recent)];
    // A series that is measured seldom, or no longer, has its values further back.
    for (let chunks = 4; !points.length && revisions.length < followed.length; chunks *= 2) {
      revisions = newest(chunks);
      await project.loadValues(revisions);
      points = pointsOf(project, card.line, revisions);
    }
    const { value, revision } = points.at(-1) ?? {};
    const { before, after, verdict } = card.change ?? {};
    card.node.lastChild.replaceChildren(
      element(
        "span",
        { class: "newest" },
        element("b", { class: isNumber(value) ? "" : "warning" }, formatQuantity(value, card.line.unit)),
        revision && revision !== followed.at(-1) && element("small", {}, `at ${revision.short}`),
        verdict && element("span", { class: `badge ${verdict}` }, `${formatChange(before, after)} ${verdict}`),
      ),
      smallChart(points, revisions.length, card.change),
    );
  }

  const cardOf = new Map();
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        draw(cardOf.get(target));
      }
    },
    { rootMargin: "600px" },
  );
  for (const line of project.series.filter(({ began }) => began)) {
    const [traits, change] = [project.traitsOf(line), changes.get(line.keys[0])];
    const parts = [titleOf(line.name), element("small", {}, traits), element("span", { class: "drawn" })];
    const node = element("a", { class: `card small-chart ${change?.verdict ?? ""}`, href: project.chartAddress(line) }, ...parts);
    const isCurrent = recent.some((revision) => project.valueOf(line, revision) !== null);
    cardOf.set(node, { line, node, change, name: `${line.name} ${traits}`, place: change?.at ?? (isCurrent ? 1e6 : 2e6) });
    observer.observe(node);
  }
  const byName = sorted([...cardOf.values()], "name", (card) => card.name);

  function update() {
    const { q, sort, ...facets } = Object.fromEntries(new FormData(form));
    const passing = byName.filter(({ line }) => Object.entries(facets).every(([name, value]) => !value || line[name] === value));
    const found = withPhrase(passing, q, (card) => card.name);
    byId("cards").replaceChildren(...(sort ? found : sorted(found, "place", (card) => card.place)).map(({ node }) => node));
    byId("found").textContent = `${thousands(found.length)} shown, over the last ${recent.length === 1 ? "revision" : `${recent.length} revisions`}`;
  }

  watch(form, update);
  update();
  keepPosition();
}

setUpDashboard(byId("filter"));
