// A project's dashboard: every series as a small chart, drawn once it comes into view.
"use strict";

const [CARD_WIDTH, CARD_HEIGHT] = [240, 48];

/** Sets a test's file apart from its name, which is what tells the cards apart. */
function titleOf(name) {
  const [, file, rest = name] = name.match(/^(.{20,}?::)(.+)$/) ?? [];
  return element("span", { class: "title" }, file && element("small", {}, file), rest);
}

function smallChart(points, length, change) {
  const x = (at) => 3 + (length > 1 ? at / (length - 1) : 1) * (CARD_WIDTH - 6);
  const numbers = points.filter(({ value }) => isNumber(value));
  const { y } = verticalScale(numbers.length ? numbers.map(({ value }) => value) : [0], CARD_HEIGHT - 3, 3, 0.15);
  const changed = points.find(({ revision }) => revision.id === change?.revision);
  const marks = (kind, own, mark) => own.length > 0 && shape("path", { class: kind, d: own.map(mark).join("") });
  return shape(
    "svg",
    { viewBox: `0 0 ${CARD_WIDTH} ${CARD_HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
    marks("cut", changed ? [changed] : [], ({ at }) => `M${x(at - 0.5)} 0V${CARD_HEIGHT}`),
    shape("path", { class: "line", d: linePath(points, x, y) }),
    marks("end", numbers.slice(-1), ({ at, value }) => `M${x(at)} ${y(value)}h0`),
    marks("end failure", points.filter(({ value }) => !isNumber(value)), ({ at }) => `M${x(at)} ${CARD_HEIGHT - 3}h0`),
  );
}

async function setUpDashboard(form) {
  const project = await loadProject();
  const { followed } = project;
  /** Lists the revisions of the newest chunks. */
  const newest = (chunks) => followed.filter(({ chunk }) => chunk > followed.at(-1).chunk - chunks);
  const recent = newest(2);
  await project.loadValues(recent);
  const changes = new Map(records(project.index.recent).map((change, at) => [change.key, { ...change, at }]).reverse());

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
