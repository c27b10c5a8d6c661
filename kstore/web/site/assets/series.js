// One series' chart: its values by revision, its noise, changes and failures, and its kin laid over it.
"use strict";

const OVERLAY_COLOURS = 5;

function median(numbers) {
  const ordered = [...numbers].sort((a, b) => a - b);
  return ordered[(ordered.length - 1) >> 1] / 2 + ordered[ordered.length >> 1] / 2;
}

/** Cuts the points at the changes, and gives each stretch with its median. */
function levelsOf(points, changes) {
  const stretches = [];
  for (const point of points.filter(({ value }) => isNumber(value))) {
    if (!stretches.length || changes.some(({ revision }) => revision === point.revision.id)) stretches.push([]);
    stretches.at(-1).push(point);
  }
  return stretches.map((own) => ({ first: own[0].at, last: own.at(-1).at, level: median(own.map(({ value }) => value)) }));
}

/** Says what to draw for the revisions from `first` to `last`. */
function plotOf({ line, points, changes, overlays, followed, first, last }) {
  const inRange = (own) => own.filter(({ at }) => at >= first && at <= last);
  const levels = line.noise ? levelsOf(points, changes).filter((own) => own.last >= first && own.first <= last) : [];
  const layer = (own, kind) => ({ kind, points: inRange(own), line: "straight" });
  return {
    across: stepAxis(first, last, (at) => [followed[at].short.slice(0, 12), followed[at].time.slice(0, 10)]),
    unit: line.unit,
    layers: [...overlays.map((own) => layer(own.points, `overlay ${own.colour}`)), layer(points, "own")],
    bands: levels.map((own) => ({
      from: Math.max(own.first, first) - 0.5,
      to: Math.min(own.last, last) + 0.5,
      ends: [own.level * (1 + line.noise), own.level / (1 + line.noise)],
    })),
    cuts: inRange(changes).map(({ at, before, after, verdict }) => ({ at: at - 0.5, kind: verdict, text: formatChange(before, after) })),
  };
}

const isRange = ({ place }) => place.includes("..");

function describePoint(project, { line, changes, overlays }, { revision, value }) {
  const change = changes.find((own) => own.revision === revision.id);
  const others = overlays.flatMap((own) => {
    const theirs = project.valueOf(own.line, revision);
    return theirs === null ? [] : [element("small", { class: `key ${own.colour}` }, `${formatQuantity(theirs, line.unit)} ${own.name}`)];
  });
  byId("point").replaceChildren(
    element("div", {}, element("b", { class: isNumber(value) ? "" : "warning" }, formatQuantity(value, line.unit)), ...others),
    element(
      "div",
      {},
      project.commitLink(revision),
      ` ${revision.subject}`,
      element("small", {}, revision.time.slice(0, 10), change && ` · ${change.verdict} ${formatChange(change.before, change.after)} ${isRange(change) ? "in" : "at"} ${change.place}`),
    ),
    revision.base ? element("a", { href: project.comparisonAddress(revision.base, revision.id), class: "open" }, "Its comparison →") : "",
  );
}

function changeItem(project, { line }, change) {
  const revision = project.revisionWith.get(change.revision);
  const place = element("a", { href: project.comparisonAddress(change.previous, revision.id) }, element("code", {}, change.place));
  const commits = change.link && element("a", { href: change.link, rel: "nofollow", class: "commits" }, isRange(change) ? "see the commits" : "see the commit");
  const levels = [change.before, change.after].map((value) => formatQuantity(value, line.unit)).join(" → ");
  return element(
    "li",
    {},
    element("b", { class: `amount ${change.verdict}` }, formatChange(change.before, change.after) || change.verdict),
    element("span", {}, place, !isRange(change) && ` ${revision.subject}`, element("small", {}, change.note || revision.time.slice(0, 10), commits)),
    element("span", { class: "number" }, levels, element("small", {}, change.verdict)),
  );
}

async function setUpSeries(form, svg) {
  const project = await loadProject();
  const { followed } = project;
  const [allChanges] = await Promise.all([load(project.index.changes).then(records), project.loadValues(followed)]);
  const positions = new Map(followed.map(({ id }, at) => [id, at]));
  for (const [name, end] of [["from", "The first"], ["to", "The newest"]]) {
    const options = followed.map(({ id, short, subject }) => new Option(`${short} ${subject.slice(0, 60)}`, id));
    form.elements[name].append(new Option(end, ""), ...options.reverse());
  }
  let chart;

  function describe(point, isKept) {
    describePoint(project, chart, point);
    if (isKept) choose({ at: (form.elements.at.value = point.revision.id) });
  }

  const show = pointAt(svg, describe, (from, to) => setFields(form, { from: from.revision.id, to: to.revision.id }));

  function draw() {
    const plot = plotOf(chart);
    const shown = plot.layers.at(-1).points;
    byId("point").replaceChildren("The series has no value in this range.");
    show(plot, shown, shown.find(({ revision }) => revision.id === form.elements.at.value) ?? shown.at(-1) ?? null);
  }

  function offerOverlays(kin, chosen) {
    const box = byId("overlays");
    if (box.dataset.series !== chart.line.keys[0]) {
      const offer = ({ line, name, colour }) =>
        element("label", {}, element("input", { type: "checkbox", value: line.keys[0] }), element("span", { class: `key ${colour}` }, name));
      box.replaceChildren(box.firstElementChild, ...kin.map(offer));
      box.dataset.series = chart.line.keys[0];
    }
    for (const input of all("input", box)) input.checked = chosen.includes(input.value);
    box.hidden = !kin.length;
  }

  function update() {
    const given = Object.fromEntries(new FormData(form));
    const line = project.seriesWith.get(given.series);
    const points = line ? pointsOf(project, line, followed) : [];
    document.querySelector("h1").textContent = line?.name ?? "There is no such series";
    byId("shown").hidden = !points.length;
    chart = null;
    if (!points.length) return void (byId("about").textContent = line ? `It has no results on ${project.index.branch}.` : "The project’s dashboard lists them all.");
    const direction = line.better !== "unknown" && `${line.better} is better`;
    const measure = [line.statistic !== "reported" && line.statistic, line.metric, line.unit.length > 6 && `in ${line.unit.replace(/_s$/, "/s")}`];
    byId("about").textContent = [measure.filter(Boolean).join(" "), direction, line.testbed, line.variant, line.suite].filter(Boolean).join(" · ");
    document.title = `${line.name} · ${project.index.name}`;
    const differences = (other) => ["testbed", "variant", "suite"].filter((name) => other[name] !== line[name]).map((name) => other[name] || `no ${name}`);
    const kin = project.series
      .filter((other) => other.kin === line.kin && other !== line && other.began)
      .map((other, at) => ({ line: other, name: differences(other).join(" · ") || other.name, colour: `colour-${at % OVERLAY_COLOURS}` }));
    const chosen = given.with.split(" ");
    const overlays = kin.filter((own) => chosen.includes(own.line.keys[0])).map((own) => ({ ...own, points: pointsOf(project, own.line, followed) }));
    const changes = allChanges.filter(({ key }) => key === line.keys[0]).map((change) => ({ ...change, at: positions.get(change.revision) }));
    const start = Math.min(points[0].at, ...overlays.map((own) => own.points[0]?.at ?? Infinity));
    const [first, last] = [positions.get(given.from) ?? start, positions.get(given.to) ?? followed.length - 1].sort((a, b) => a - b);
    chart = { line, points, changes, overlays, followed, first, last };
    byId("band-key").textContent = line.noise ? `recent noise, ±${significant(line.noise * 100, 2)}%` : line.noise === 0 ? "no noise" : "too few values to know the noise";
    const items = changes.map((change) => changeItem(project, chart, change)).reverse();
    const isNew = (change) => change.key === line.keys[0] && !changes.some(({ place }) => place === change.place);
    const newest = records(project.index.recent).filter(isNew);
    byId("unconfirmed").replaceChildren(...newest.map((change) => changeItem(project, chart, change)));
    const none = newest.length ? [] : [element("li", { class: "note" }, "No lasting change is known. A new level shows once it has three values.")];
    byId("changes").replaceChildren(...(items.length ? items : none));
    offerOverlays(kin, chosen);
    draw();
  }

  watch(form, update);
  update();
  byId("overlays").addEventListener("input", () => setFields(form, { with: all("#overlays :checked").map(({ value }) => value).join(" ") }));
  for (const button of all("[data-last]")) {
    const from = Number(button.dataset.last) ? followed.slice(-button.dataset.last)[0]?.id : "";
    button.addEventListener("click", () => setFields(form, { from, to: "" }));
  }
  addEventListener("resize", () => chart && draw());
}

setUpSeries(byId("range"), byId("plot"));
