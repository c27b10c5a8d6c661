// What a project's pages share: its data, and numbers spelled as the terminal spells them.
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

// A project

async function loadProject() {
  const addresses = byId("project").dataset;
  const index = await load(addresses.index);
  const revisions = records(index.revisions);
  const series = records(await load(index.series)).map((line, at) => ({ ...line, noise: index.noise[at] }));
  const varies = (field) => series.some((line) => line[field] !== series[0][field]);
  const stated = series.filter(({ statistic }) => statistic !== "reported");
  const statistics = new Map(stated.map((line) => [line.metric, line.statistic]));
  const hasSeveral = stated.some((line) => statistics.get(line.metric) !== line.statistic);
  const traits = [...(hasSeveral ? ["statistic"] : []), ...["metric", "testbed", "variant", "suite"].filter(varies)];
  const values = new Map();

  async function loadValues(wanted) {
    const paths = [...new Set(wanted.map(({ chunk }) => index.chunks[chunk]))];
    for (const chunk of await Promise.all(paths.map(load))) {
      chunk.columns ??= new Map(chunk.keys.map((key, at) => [key, at]));
      chunk.revisions.forEach((id, at) => values.set(id, { columns: chunk.columns, row: chunk.values[at] }));
    }
  }

  return {
    index,
    addresses,
    revisions,
    series,
    followed: revisions.filter((revision) => revision.followed),
    revisionWith: new Map(revisions.map((revision) => [revision.id, revision])),
    seriesWith: new Map(series.flatMap((line) => line.keys.map((key) => [key, line]))),
    loadValues,
    /** Gives a number, the status of a failure, or null where nothing was measured. */
    valueOf(line, revision) {
      const { columns, row } = values.get(revision.id);
      return row[columns.get(line.keys[0])] ?? null;
    },
    /** Spells what tells a series from the others of its name. */
    traitsOf: (line) => traits.map((field) => line[field]).filter(Boolean).join(" · "),
    chartAddress: (line, more = {}) => addressWith(addresses.series, { series: line.keys[0], ...more }),
    comparisonAddress: (base, head) => addressWith(addresses.compare, { base, head }),
    /** Gives the revision's short name, as a link to the commit where its host is known. */
    commitLink({ id, short }) {
      const name = element("code", {}, short);
      const isLinked = /^https?:\/\//.test(index.commit_url) && /^[0-9a-f]{7,64}$/.test(id) && (id.length >= 40 || isNaN(id));
      return isLinked ? element("a", { href: index.commit_url + id, rel: "nofollow" }, name) : name;
    },
  };
}

/** Maps values to heights between `bottom` and `top`. Tiny differences must not look dramatic. */
function verticalScale(numbers, bottom, top, leastMargin) {
  const [least, most] = [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))];
  const isLogarithmic = least > 0 && most / least >= 12;
  const largest = Math.max(Math.abs(least), Math.abs(most)) || 1;
  const scaled = (value) => (isLogarithmic ? Math.log10(value) : value / largest);
  const span = scaled(most) - scaled(least);
  const margin = Math.max(span * 0.08, leastMargin - span / 2);
  const [low, high] = [scaled(least) - margin, scaled(most) + margin];
  const y = (value) => bottom + ((scaled(value) - low) / (high - low)) * (top - bottom);
  const [from, to] = [low, high].map((end) => (isLogarithmic ? 10 ** end : end * largest));
  return { y, isLogarithmic, from: least >= 0 ? Math.max(from, 0) : from, to };
}

/** A failure breaks the line. A revision that did not measure the series does not. */
function linePath(points, x, y) {
  return points
    .map((point, at) => {
      if (!isNumber(point.value)) return "";
      const place = `${x(point.at).toFixed(1)} ${y(point.value).toFixed(1)}`;
      return isNumber(points[at - 1]?.value) ? `L${place}` : `M${place}h0`;
    })
    .join("");
}

const pointsOf = (project, line, revisions) =>
  revisions.map((revision, at) => ({ at, revision, value: project.valueOf(line, revision) })).filter(({ value }) => value !== null);
