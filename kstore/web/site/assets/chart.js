// Draws every chart of the pages, and spells numbers as the terminal spells them.
"use strict";

const isNumber = (value) => typeof value === "number";
const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// These follow model/units.py, and a test holds the two together.

const TIMES = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];
const SIZES = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const RATES = [["TB/s", 1e12], ["GB/s", 1e9], ["MB/s", 1e6], ["kB/s", 1e3], ["B/s", 1]];
const NANOSECONDS_IN = new Map([...TIMES, ["us", 1e3]]);

/** Python rounds a value that lies exactly between two others to the even one, and toFixed does not. */
function fixed(value, digits) {
  const exact = Math.abs(value).toFixed(Math.min(digits + 30, 100));
  const isEvenTie = /[02468]\.?50{29}$/.test(exact);
  const text = isEvenTie ? exact.slice(0, -30).replace(/\.$/, "") : Math.abs(value).toFixed(digits);
  return (value < 0 ? "-" : "") + text;
}

function significant(value, digits) {
  const [mantissa, power] = value.toExponential(digits - 1).split("e").map(Number);
  if (power >= -4 && power < digits) return String(Number(fixed(value, digits - 1 - power)));
  return `${mantissa}e${power < 0 ? "-" : "+"}${String(Math.abs(power)).padStart(2, "0")}`;
}

const whole = (value) => thousands(Number(fixed(value, 0)));
const formatNumber = (value) => (Math.abs(value) >= 999.95 && Math.abs(value) < 1e15 ? whole(value) : significant(value, 4));

function formatQuantity(value, unit) {
  if (!isNumber(value)) return value ?? "";
  const steps = NANOSECONDS_IN.has(unit) ? TIMES : unit === "bytes" ? SIZES : unit === "bytes_s" ? RATES : null;
  if (!steps) return `${formatNumber(value)} ${unit.replace(/_s$/, "/s")}`;
  const amount = value * (NANOSECONDS_IN.get(unit) ?? 1);
  const [symbol, size] = steps.find(([, own]) => Math.abs(amount) >= own * 0.99995) ?? steps.at(-1);
  return `${formatNumber(amount / size)} ${symbol}`;
}

function formatRatio(ratio) {
  if (Math.abs(ratio - 1) >= 0.0005 && Math.abs(ratio - 1) < 0.005) return `${fixed(ratio, 3)}×`;
  if (ratio >= 0.1 && ratio < 99.995) return `${fixed(ratio, 2)}×`;
  return `${ratio >= 99.995 && ratio < 1e15 ? whole(ratio) : significant(ratio, 2)}×`;
}

function formatChange(before, after) {
  if (!before || !isNumber(before) || !isNumber(after)) return "";
  const change = (after - before) / Math.abs(before);
  if (change >= 9 && before > 0) return formatRatio(after / before);
  return `${change < 0 ? "" : "+"}${fixed(change * 100, change && Math.abs(change) < 0.001 ? 2 : 1)}%`;
}

// Scales

/** Maps values to places between `start` and `end`. Tiny differences must not look dramatic. */
function scaleOf(numbers, start, end, leastMargin) {
  const [least, most] = [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))];
  const isLogarithmic = least > 0 && most / least >= 12;
  const largest = Math.max(Math.abs(least), Math.abs(most)) || 1;
  const scaled = (value) => (isLogarithmic ? Math.log10(value) : value / largest);
  const span = scaled(most) - scaled(least);
  const margin = Math.max(span * 0.08, leastMargin - span / 2);
  const [low, high] = [scaled(least) - margin, scaled(most) + margin];
  const place = (value) => start + ((scaled(value) - low) / (high - low)) * (end - start);
  const [from, to] = [low, high].map((own) => (isLogarithmic ? 10 ** own : own * largest));
  return { place, isLogarithmic, from: least >= 0 ? Math.max(from, 0) : from, to };
}

function ticksOf({ from, to, isLogarithmic }) {
  if (isLogarithmic) {
    const [first, last] = [Math.floor(Math.log10(from)), Math.ceil(Math.log10(to))];
    const powers = Array.from({ length: Math.min(last - first + 1, 700) }, (_, at) => 10 ** (first + at));
    const ticks = powers.flatMap((power) => (powers.length > 5 ? [power] : [power, 2 * power, 5 * power]));
    return ticks.filter((tick, at) => tick > from && tick < to && at % Math.ceil(ticks.length / 15) === 0);
  }
  const rough = to / 6 - from / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => power * factor >= rough);
  return Array.from({ length: 7 }, (_, at) => (Math.ceil(from / step) + at) * step).filter((tick) => tick <= to);
}

const tickText = (tick, unit) => formatQuantity(tick, unit).replace(/ \S{7,}$/, "");

// A horizontal axis is a function of the chart's edges. It gives `place`, and ticks with their lines of text.

const LABEL_WIDTH = 104;

/** Gives each whole number from `first` to `last` an equal share of the width. */
const stepAxis = (first, last, linesAt) => (left, right) => {
  const step = (right - left) / (last - first + 1);
  const every = Math.ceil(LABEL_WIDTH / step);
  const ticks = Array.from({ length: linesAt ? (last - first) / every + 1 : 0 }, (_, at) => last - at * every);
  return { place: (at) => left + (at - first + 0.5) * step, ticks: ticks.map((at) => [at, linesAt(at)]), isCrowded: step < 7 };
};

const dateAxis = (first, last) => (left, right) => {
  const steps = Math.min(Math.max(Math.floor((right - left) / LABEL_WIDTH) - 1, 1), 4);
  const lines = (at) => new Date(at).toISOString().slice(0, last - first < 3 * 864e5 ? 16 : 10).split("T");
  const ticks = Array.from({ length: steps + 1 }, (_, at) => first + ((last - first) * at) / steps);
  return { place: (at) => left + 8 + ((at - first) / (last - first)) * (right - left - 16), ticks: ticks.map((at) => [at, lines(at)]) };
};

const quantityAxis = (numbers, unit) => (left, right) => {
  const scale = scaleOf(numbers, left, right, 0.02);
  const ticks = ticksOf(scale);
  const every = Math.ceil((ticks.length * 64) / (right - left));
  return { ...scale, ticks: ticks.filter((_, at) => at % every === 0).map((at) => [at, [tickText(at, unit)]]) };
};

// Drawing

const FRAME = { left: 76, right: 18, top: 28, bottom: 44 };
const BARE_FRAME = { left: 0, right: 0, top: 3, bottom: 3 };

/** A failure breaks the line. A revision that did not measure the series does not. */
function linePath(points, x, y, isStairs) {
  const step = ({ at, value }, previous) => {
    const [across, down] = [x(at).toFixed(1), y(value).toFixed(1)];
    return !isNumber(previous?.value) ? `M${across} ${down}h0` : isStairs ? `H${across}V${down}` : `L${across} ${down}`;
  };
  return points.map((point, at) => (isNumber(point.value) ? step(point, points[at - 1]) : "")).join("");
}

/**
 * Draws `layers` of points, each of which has a place `at` on the axis `across`, and a value or the
 * status of a failure. A layer's `line` is "straight", "stairs" or absent, and `marked` may name the
 * only points that get a mark. A chart with a `bareSize` has no axes, and stretches to fit.
 * Gives what `pointAt` needs to place a point.
 */
function drawChart(svg, { across, unit, layers, bands = [], cuts = [], bareSize }) {
  const { width, height } = bareSize ?? svg.getBoundingClientRect();
  const frame = bareSize ? BARE_FRAME : FRAME;
  const [right, floor] = [width - frame.right, height - frame.bottom];
  const values = [...layers.flatMap(({ points }) => points.map(({ value }) => value)), ...bands.flatMap(({ ends }) => ends)];
  const numbers = values.filter(Number.isFinite);
  const scale = scaleOf(numbers.length ? numbers : [0], floor, frame.top, bareSize ? 0.15 : 0.05);
  const axis = across(frame.left, right);
  const [x, y] = [axis.place, (value) => (isNumber(value) ? scale.place(value) : floor - 8)];

  const rule = (kind, top) => shape("line", { class: kind, x1: frame.left, x2: right, y1: top, y2: top });
  const gridLine = (tick) => [rule("grid", y(tick)), shape("text", { class: "tick", x: frame.left - 8, y: y(tick) }, tickText(tick, unit))];
  const label = ([at, lines]) => [
    shape("line", { class: "axis", x1: x(at), x2: x(at), y1: floor, y2: floor + 4 }),
    ...lines.map((text, row) => shape("text", { x: Math.min(x(at), width - 38), y: floor + 18 + 15 * row }, text)),
  ];
  const band = ({ from, to, ends }) => {
    const [top, bottom] = ends.map(y).sort((a, b) => a - b);
    return shape("rect", { class: "noise", x: x(from), width: x(to) - x(from), y: top, height: bottom - top });
  };
  const hasRoom = (at, next) => !next || x(next.at) - x(at) > LABEL_WIDTH / 2;
  const cut = ({ at, kind, text }, number) =>
    shape(
      "g",
      { class: `cut ${kind}` },
      shape("line", { x1: x(at), x2: x(at), y1: Math.max(frame.top - 6, 0), y2: floor }),
      text && hasRoom(at, cuts[number + 1]) && shape("text", { x: x(at), y: frame.top - 12 }, text),
    );
  const mark = ({ at, value }, radius) => {
    if (bareSize) return shape("path", { class: isNumber(value) ? "end" : "end failure", d: `M${x(at)} ${y(value)}h0` });
    if (!isNumber(value)) return shape("path", { class: "failure", d: `M${x(at) - 4} ${y(value) - 4}l8 8m0 -8l-8 8` });
    return radius && shape("circle", { cx: x(at), cy: y(value), r: radius });
  };
  const layer = ({ kind, points, line, marked = points, radius = axis.isCrowded ? 0 : 2.6 }) => {
    const path = line && linePath(points, x, y, line === "stairs") + (line === "stairs" && points.length ? `H${right}` : "");
    return shape("g", { class: kind }, path && shape("path", { class: "line", d: path }), ...marked.map((point) => mark(point, radius)));
  };

  const axes = bareSize ? [] : [...(numbers.length ? ticksOf(scale) : []).flatMap(gridLine), rule("axis", floor), ...axis.ticks.flatMap(label)];
  if (bareSize) fill(svg, { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" }, []);
  svg.replaceChildren(...axes, ...bands.map(band), ...cuts.map(cut), ...layers.map(layer), shape("g", { class: "cursor" }));
  const remark = svg.parentNode?.querySelector(".logarithmic");
  if (remark) remark.hidden = !scale.isLogarithmic && !axis.isLogarithmic;
  return { x, y, floor };
}

// Pointing

/**
 * Lets the pointer, a finger and the keyboard choose among a chart's points, and Enter follow the
 * link of class `open` beside it. `describe` gets the point, and whether the reader chose it on
 * purpose. With `zoom`, only the horizontal distance counts, and dragging a mouse chooses a range.
 * Gives the function that draws the chart, with the points to choose among and the first choice.
 */
function pointAt(svg, describe, zoom) {
  let [plot, points, selected, isHeld, start] = [null, [], null, false, null];
  const placeOf = (event) => {
    const { left, top } = svg.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const nearest = ([x, y]) => sorted(points, "gap", ({ at, value }) => Math.hypot(plot.x(at) - x, zoom ? 0 : plot.y(value) - y))[0];
  const isDrag = (event) => start !== null && Math.abs(placeOf(event)[0] - start) > 12;

  function select(point, isKept) {
    if (!point || (point === selected && !isKept)) return;
    const x = plot.x((selected = point).at);
    const marks = [shape("line", { x1: x, x2: x, y1: FRAME.top, y2: plot.floor }), shape("circle", { cx: x, cy: plot.y(point.value), r: 6 })];
    svg.querySelector(".cursor").replaceChildren(...marks);
    describe(point, isKept);
  }

  svg.addEventListener("pointerdown", (event) => {
    start = zoom && event.pointerType === "mouse" ? placeOf(event)[0] : null;
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!isHeld || event.pointerType !== "mouse") select(nearest(placeOf(event)));
    svg.querySelector(".dragged")?.remove();
    if (!isDrag(event)) return;
    const [x, width] = [Math.min(start, placeOf(event)[0]), Math.abs(start - placeOf(event)[0])];
    svg.append(shape("rect", { class: "dragged", x, width, y: FRAME.top, height: plot.floor - FRAME.top }));
  });
  svg.addEventListener("pointerup", (event) => {
    const ends = isDrag(event) && [start, placeOf(event)[0]].sort((a, b) => a - b).map((x) => nearest([x]));
    [isHeld, start] = [!ends, null];
    svg.querySelector(".dragged")?.remove();
    if (!ends) select(nearest(placeOf(event)), true);
    else if (ends[0] !== ends[1]) zoom(...ends);
  });
  svg.addEventListener("pointerenter", () => (isHeld = false));
  svg.addEventListener("keydown", (event) => {
    const at = points.indexOf(selected);
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: points.length - 1 }[event.key];
    if (event.key === "Enter") svg.parentNode.querySelector(".open")?.click();
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    select(points[next], true);
  });

  return (chart, choosable, first = selected) => {
    [plot, points, selected] = [drawChart(svg, chart), choosable, null];
    select(first);
  };
}

/** Draws a group's runs over time, or its throughputs against their latencies. */
function setUpRuns(figure) {
  const { across, unit, layers } = JSON.parse(figure.firstElementChild.textContent);
  const [dots, leaders] = layers.map((rows) => records({ fields: ["at", "value", "href", "name", "detail"], rows }));
  const points = [...dots, ...leaders].sort((a, b) => a.at - b.at);
  const [first, last] = [points[0].at, points.at(-1).at];
  const axes = { date: dateAxis(first, last), order: stepAxis(first, last), ns: quantityAxis([first, last], "ns") };
  const drawn = [
    { kind: "dots", points: dots, radius: 3 },
    { kind: "record-dots", points: leaders, radius: 4, line: "stairs" },
  ];
  const draw = pointAt(figure.querySelector("svg"), ({ value, href, name, detail }) => {
    const link = element("a", { class: "open", href: siteRoot + href }, name);
    figure.querySelector(".point").replaceChildren(element("b", {}, formatQuantity(value, unit)), element("div", {}, link, element("small", {}, detail)));
  });
  const chart = { across: axes[across], unit, layers: drawn };
  draw(chart, points, leaders.at(-1) ?? points.at(-1));
  addEventListener("resize", () => draw(chart, points));
}

all("[data-runs]").forEach(setUpRuns);
