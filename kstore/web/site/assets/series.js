// One series' chart: its values by revision, its noise, changes and failures, and its kin laid over it.
"use strict";

const PLOT = { left: 76, right: 18, top: 28, bottom: 44 };
const OVERLAY_COLOURS = 5;

function median(numbers) {
  const ordered = [...numbers].sort((a, b) => a - b);
  return ordered[(ordered.length - 1) >> 1] / 2 + ordered[ordered.length >> 1] / 2;
}

function ticksOf({ from, to, isLogarithmic }) {
  if (isLogarithmic) {
    const [first, last] = [Math.floor(Math.log10(from)), Math.ceil(Math.log10(to))];
    const powers = Array.from({ length: Math.min(last - first + 1, 700) }, (_, at) => 10 ** (first + at));
    const ticks = powers.flatMap((power) => (powers.length > 5 ? [power] : [power, 2 * power, 5 * power]));
    return ticks.filter((tick, at) => tick >= from && tick <= to && at % Math.ceil(ticks.length / 15) === 0);
  }
  const rough = to / 6 - from / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => power * factor >= rough);
  return Array.from({ length: 7 }, (_, at) => (Math.ceil(from / step) + at) * step).filter((tick) => tick <= to);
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

/** Draws the revisions from `first` to `last`, and gives the functions that place a point. */
function drawPlot(svg, { line, points, changes, overlays, followed, first, last }) {
  const { width, height } = svg.getBoundingClientRect();
  const [right, floor] = [width - PLOT.right, height - PLOT.bottom];
  const step = (right - PLOT.left) / (last - first + 1);
  const x = (at) => PLOT.left + (at - first + 0.5) * step;
  const inRange = (own) => own.filter(({ at }) => at >= first && at <= last);
  const levels = line.noise ? levelsOf(points, changes).filter((own) => own.last >= first && own.first <= last) : [];
  const band = ({ level }) => [level * (1 + line.noise), level / (1 + line.noise)];
  const values = [points, ...overlays.map((own) => own.points)].flatMap(inRange).map(({ value }) => value);
  const numbers = [...values, ...levels.flatMap(band)].filter(Number.isFinite);
  const scale = verticalScale(numbers.length ? numbers : [0], floor, PLOT.top, 0.05);
  const y = (value) => (isNumber(value) ? scale.y(value) : floor - 8);
  const across = (top) => ({ x1: PLOT.left, x2: right, y1: top, y2: top });

  const grid = (numbers.length ? ticksOf(scale) : []).flatMap((tick) => [
    shape("line", { class: "grid", ...across(y(tick)) }),
    shape("text", { class: "tick", x: PLOT.left - 8, y: y(tick) }, formatQuantity(tick, line.unit).replace(/ \S{7,}$/, "")),
  ]);
  const every = Math.ceil(104 / step);
  const labelled = followed.map((_, at) => at).filter((at) => at >= first && at <= last && (last - at) % every === 0);
  const labels = labelled.flatMap((at) => {
    const place = { x: Math.min(x(at), width - 38) };
    return [
      shape("line", { class: "axis", x1: x(at), x2: x(at), y1: floor, y2: floor + 4 }),
      shape("text", { ...place, y: floor + 18, class: "commit" }, followed[at].short.slice(0, 12)),
      shape("text", { ...place, y: floor + 33 }, followed[at].time.slice(0, 10)),
    ];
  });
  const bands = levels.map((own) => {
    const [start, end] = [x(Math.max(own.first, first) - 0.5), x(Math.min(own.last, last) + 0.5)];
    const [top, bottom] = band(own).map(y).sort((a, b) => a - b);
    return shape("rect", { class: "noise", x: start, width: end - start, y: top, height: bottom - top });
  });
  const cuts = inRange(changes).map(({ at, before, after, verdict }) =>
    shape(
      "g",
      { class: `cut ${verdict}` },
      shape("line", { x1: x(at - 0.5), x2: x(at - 0.5), y1: PLOT.top - 6, y2: floor }),
      shape("text", { x: x(at - 0.5), y: PLOT.top - 12 }, formatChange(before, after)),
    ),
  );
  const drawn = (own, kind) => {
    const marks = inRange(own).map(({ at, value }) =>
      isNumber(value)
        ? step >= 7 && shape("circle", { cx: x(at), cy: y(value), r: 2.6 })
        : shape("path", { class: "failure", d: `M${x(at) - 4} ${y(value) - 4}l8 8m0 -8l-8 8` }),
    );
    return shape("g", { class: kind }, shape("path", { class: "line", d: linePath(inRange(own), x, y) }), ...marks);
  };
  const lines = [...overlays.map((own) => drawn(own.points, `overlay ${own.colour}`)), drawn(points, "own")];
  svg.replaceChildren(...grid, shape("line", { class: "axis", ...across(floor) }), ...labels, ...bands, ...cuts, ...lines, shape("g", { id: "cursor" }));
  byId("logarithmic").hidden = !scale.isLogarithmic;
  return { x, y, floor, shown: inRange(points) };
}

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
      element("small", {}, revision.time.slice(0, 10), change && ` · ${change.verdict} ${formatChange(change.before, change.after)} at ${change.place}`),
    ),
    revision.base ? element("a", { href: project.comparisonAddress(revision.base, revision.id), id: "its-comparison" }, "Its comparison →") : "",
  );
}

function changeItem(project, { line, points }, change) {
  const previous = points.findLast(({ at, value }) => at < change.at && isNumber(value));
  const revision = project.revisionWith.get(change.revision);
  const place = element("a", { href: project.comparisonAddress(previous?.revision.id ?? "", revision.id) }, element("code", {}, change.place));
  const levels = [change.before, change.after].map((value) => formatQuantity(value, line.unit)).join(" → ");
  return element(
    "li",
    {},
    element("b", { class: `amount ${change.verdict}` }, formatChange(change.before, change.after) || change.verdict),
    element("span", {}, place, !change.place.includes("..") && ` ${revision.subject}`, element("small", {}, change.note || revision.time.slice(0, 10))),
    element("span", { class: "number" }, levels, element("small", {}, change.verdict)),
  );
}

/** Follows the pointer, a finger and the keyboard. Dragging a mouse zooms. */
function setUpPointing(svg, plot, select, zoom) {
  let [isHeld, start] = [false, null];
  const across = (event) => event.clientX - svg.getBoundingClientRect().left;
  const nearest = (place) => sorted(plot().shown, "gap", ({ at }) => Math.abs(plot().x(at) - place))[0];
  const isDrag = (event) => start !== null && Math.abs(across(event) - start) > 12;
  svg.addEventListener("pointerdown", (event) => {
    start = event.pointerType === "mouse" ? across(event) : null;
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!isHeld || event.pointerType !== "mouse") select(nearest(across(event)));
    byId("dragged")?.remove();
    if (!isDrag(event)) return;
    const [x, width] = [Math.min(start, across(event)), Math.abs(start - across(event))];
    svg.append(shape("rect", { id: "dragged", x, width, y: PLOT.top, height: plot().floor - PLOT.top }));
  });
  svg.addEventListener("pointerup", (event) => {
    const ends = isDrag(event) && [start, across(event)].sort((a, b) => a - b).map(nearest);
    [isHeld, start] = [!ends, null];
    byId("dragged")?.remove();
    if (!ends) select(nearest(across(event)), true);
    else if (ends[0] !== ends[1]) zoom(...ends.map(({ revision }) => revision.id));
  });
  svg.addEventListener("pointerenter", () => (isHeld = false));
  svg.addEventListener("keydown", (event) => {
    const { shown, selected } = plot();
    const at = shown.indexOf(selected);
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: shown.length - 1 }[event.key];
    if (event.key === "Enter") byId("its-comparison")?.click();
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    select(shown[next], true);
  });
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
  let chart, plot;

  function select(point, isKept) {
    if (!point || (point === plot.selected && !isKept)) return;
    const x = plot.x(point.at);
    plot.selected = point;
    byId("cursor").replaceChildren(shape("line", { x1: x, x2: x, y1: PLOT.top, y2: plot.floor }), shape("circle", { cx: x, cy: plot.y(point.value), r: 5 }));
    describePoint(project, chart, point);
    if (isKept) choose({ at: (form.elements.at.value = point.revision.id) });
  }

  function draw() {
    plot = drawPlot(svg, chart);
    byId("point").replaceChildren("The series has no value in this range.");
    select(plot.shown.find(({ revision }) => revision.id === form.elements.at.value) ?? plot.shown.at(-1));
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
    byId("changes").replaceChildren(...(items.length ? items : [element("li", { class: "note" }, "No lasting change is known. A new level shows once it has three values.")]));
    const isNew = (change) => change.key === line.keys[0] && !changes.some(({ revision }) => revision === change.revision);
    const newest = records(project.index.recent).filter(isNew);
    byId("unconfirmed").replaceChildren(...newest.map((change) => changeItem(project, chart, { ...change, at: positions.get(change.revision) })));
    offerOverlays(kin, chosen);
    draw();
  }

  watch(form, update);
  update();
  setUpPointing(svg, () => plot, select, (from, to) => setFields(form, { from, to }));
  byId("overlays").addEventListener("input", () => setFields(form, { with: all("#overlays :checked").map(({ value }) => value).join(" ") }));
  for (const button of all("[data-last]")) {
    const from = Number(button.dataset.last) ? followed.slice(-button.dataset.last)[0]?.id : "";
    button.addEventListener("click", () => setFields(form, { from, to: "" }));
  }
  addEventListener("resize", () => chart && draw());
}

setUpSeries(byId("range"), byId("plot"));
