// Answers `kstore best` and `kstore query` on a static site, by matching the facts of findable.py.
"use strict";

const wordsIn = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const usualName = (table, word) => Object.keys(table).find((name) => name === word || table[name].includes(word));
const HOLDS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b, "=": (a, b) => a === b };

// Facts. A subject is a run, whose bags include those of its group, or a group.

const spaced = (fact) => fact.replaceAll(" ", "\xa0");
const inBag = (bag, fact) => bag.includes(` ${fact} `);
const has = (subject, name, value) => subject.bags.some((bag) => inBag(bag, `${name}:${spaced(value)}`));
const valuesOf = (subject, name) =>
  subject.bags.flatMap((bag) => bag.split(` ${name}:`).slice(1).map((rest) => rest.split(" ", 1)[0].replaceAll("\xa0", " ")));

/** Makes the test for words of one kind. They must be in one bag, unless they may be `scattered`. */
function hasWords(kind, text, scattered) {
  const words = wordsIn(text);
  const isIn = (bag, word) => inBag(bag, `${kind}:${word}`) || ((kind === "text" || kind === "name") && inBag(bag, word));
  if (!words.length) return () => false;
  if (scattered) return ({ bags }) => words.every((word) => bags.some((bag) => isIn(bag, word)));
  return ({ bags }) => bags.some((bag) => words.every((word) => isIn(bag, word)));
}

const anyOf = (tests) => (subject) => tests.some((test) => test(subject));

function axisValues(group, name) {
  group.axisValues ??= group.axes.split(" ").filter(Boolean).map((axis) => axis.match(/^(.*?)=(.*)$/s).slice(1)).map(([own, values]) => [own, values.split(",")]);
  if (name === undefined) return group.axisValues;
  return (group.axisValues.find(([own]) => own === name) ?? group.axisValues.find(([own]) => own.toLowerCase() === name.toLowerCase()))?.[1];
}

// Reading a question. It follows core/model/terms.py, and a test holds the two together.

const FILTER = /^([a-z]+):(?!:)\s*(.*)$/is;
const AXIS = /^([a-z_]\w*)=([^\s=/]+)$/i;
const BOUND = /^([a-z_]\w*(?::[a-z]\w*)?)([<>]=?|!=)(-?\d[^\s<>]*)$/i;
const ONE_WORD = /^(not:)?((dtype|lang|arch|license|status|kind):\S|shape:\d+(x\d+)+$|[a-z_]\w*(=|(:[a-z]\w*)?[<>]))/i;

const dtypeNamed = ({ dtypes }, word) => usualName(dtypes, word.toLowerCase().replace(/^torch\./, "").replaceAll("-", "_"));
const architectureNamed = (word) => word.toLowerCase().replace(/^sm[_-]?(\d+)[af]?$/, "sm_$1");
const withoutCommas = (word) => word.replace(/,+$/, "").replace(/^\d{1,3}(,\d{3})+$/, (number) => number.replaceAll(",", ""));
const shapeNamed = (word) => word.toLowerCase().replace(/^[[(,]+|[\]),]+$/g, "").match(/^\d+( ?[x×,] ?\d+)*$/)?.[0].match(/\d+/g).map(BigInt).join("x");
const modelParts = (name) => (name.toLowerCase().match(/\p{L}+|\d+(\.\d+)*/gu) ?? []).join(" ");

function spellingsOf({ operations }, word) {
  const plain = wordsIn(word).join(" ");
  return operations.find((row) => (plain.includes(" ") ? row : row.slice(0, 2)).includes(plain)) ?? [word];
}

/** Cuts a question into terms. A filter such as `gpu:` takes the plain words after it. */
function termsIn(question, index) {
  const text = question.replace(/(?<!\S)((?:not:)?[a-z]+:) +/gi, "$1").replace(/(?<=\d) +[x×] +(?=\d)/g, "x").replace(/(?<=\w) ?([<>]=?|!=) ?(?=-?\d)/g, "$1");
  const terms = [];
  for (const word of text.split(/\s+/).filter(Boolean)) {
    const last = terms.at(-1) ?? "";
    const isOwn = FILTER.test(word) || (!/^(not:)?(label|text):/i.test(last) && (AXIS.test(word) || BOUND.test(word)));
    const isDtype = /^gpu:/i.test(last) && dtypeNamed(index, word);
    if (FILTER.test(last) && !ONE_WORD.test(last) && !isOwn && !isDtype) terms.push(`${terms.pop()} ${word}`);
    else terms.push(word);
  }
  const split = terms.flatMap((term) => (/^text:/i.test(term) ? term.slice(5).split(" ") : [term])).filter((term) => wordsIn(term).length);
  const joined = [];
  while (split.length) {
    const isName = (length) => length <= split.length && !/[:=]/.test(split.slice(0, length).join()) && spellingsOf(index, split.slice(0, length).join(" "))[1];
    joined.push(split.splice(0, [4, 3, 2].find(isName) ?? 1).join(" "));
  }
  return joined;
}

// Every term `finds` the runs that `query` would. One that `best` may leave unmet also has a `miss`,
// which says how a run differs: "" if it does not, and null if it is not even near.

const SOME_CASES = "a suite, of whose cases only some fit";
const distance = (found, asked) => Math.abs(Math.log((Math.abs(found) + 1) / (Math.abs(asked) + 1))) || 0;
const nearest = (values, asked) => values.reduce((a, b) => (distance(b, asked) < distance(a, asked) ? b : a));

function wish(label, asked, finds, found) {
  return { finds, label, asked, miss: (run) => (finds(run) ? "" : `${label} ${found(run) || "unknown"}, not ${asked}`) };
}

function axisTerm(name, written, index) {
  const text = withoutCommas(written).toLowerCase();
  const asked = /^-?\d+(\.\d+)?(e[+-]?\d\d?)?$/.test(text) ? String(Number(text)) : (dtypeNamed(index, text) ?? text.replaceAll(",", ";"));
  const finds = ({ group }) => axisValues(group, name)?.includes(asked);
  const miss = ({ group }) => {
    const values = axisValues(group, name);
    if (!values) return null;
    return !values.includes(asked) ? `${name}=${nearest(values, asked)}, not ${asked}` : values.length > 1 ? SOME_CASES : "";
  };
  return { finds, miss, takes: asked, distance: ({ group }) => distance(nearest(axisValues(group, name), asked), asked) };
}

function boundTerm([, name, sign, limit], groups) {
  const number = Number(withoutCommas(limit));
  if (sign === "!=" || Number.isNaN(number) || !groups.some((group) => axisValues(group, name))) throw onlyTyped(name + sign + limit);
  const holds = (value) => value !== "" && HOLDS[sign](Number(value), number);
  const finds = ({ group }) => axisValues(group, name)?.some(holds);
  return { finds, miss: (run) => (!finds(run) ? null : axisValues(run.group, name).every(holds) ? "" : SOME_CASES) };
}

/** Each plain number takes an axis of its own, so that `gemm 4096 4096` needs two. */
function sizeTerm(asked) {
  const others = (group) => axisValues(group).filter(([name, values]) => name !== "seed" && /^\d+$/.test(values[0]) && values.join() !== asked);
  const closest = (group) => sorted(others(group).map(([name, values]) => [name, nearest(values, asked)]), "gap", ([, size]) => distance(size, asked))[0];
  const miss = ({ group }, taken) => {
    if (Number(valuesOf(group, "size").find((size) => size.startsWith(`${asked}*`))?.split("*")[1]) > taken) return "";
    const [name, size] = closest(group) ?? [];
    const isInSome = size === asked || valuesOf(group, "some-shape").some((shape) => shape.split("x").includes(asked));
    return isInSome ? SOME_CASES : name ? `${name}=${size}, not ${asked}` : null;
  };
  return { miss, takes: asked, isPlainSize: true, distance: ({ group }) => distance(closest(group)?.[1], asked) };
}

function shapeTerm(asked) {
  const finds = ({ group }) => has(group, "shape", asked) || has(group, "some-shape", asked);
  const isAlike = (shape) => shape.split("x").length === asked.split("x").length;
  const miss = (run) => {
    if (finds(run)) return has(run.group, "shape", asked) ? "" : SOME_CASES;
    const own = [...valuesOf(run.group, "shape"), ...valuesOf(run.group, "some-shape")].find(isAlike);
    return own ? `shape ${own}, not ${asked}` : null;
  };
  return { finds, miss };
}

const onlyTyped = (term) => new Refusal(`only \`kstore best\` and \`kstore serve\` can read ${term}`);

function filters(index) {
  const fact = (name, value) => (run) => has(run, name, value);
  const required = (finds) => ({ finds });
  const compared = (value, usual, limitOf, numberOf) => {
    const [, sign = usual, rest] = value.match(/^([<>]=?|=)?\s*(.*)$/s);
    const limit = limitOf(rest.toLowerCase());
    return sign && limit >= 0 && required((run) => HOLDS[sign](numberOf(run), limit));
  };
  const observed = (sign, time) => (value) =>
    /^\d{4}-\d\d-\d\d$/.test(value) && compared(value, sign, (day) => Date.parse(day + time), (run) => Date.parse(run.observed));
  const nanoseconds = (text) => {
    const [, number, unit] = text.match(/^(\d+(?:\.\d+)?) ?(\S+)$/) ?? [];
    return Number((number * index.nanosecondsIn[unit]).toPrecision(9));
  };
  const setting = (name) => (value) => {
    const [, key, text] = value.match(/^([^=]*?)\s*(?:=\s*["']?(.*?)["']?)?$/s);
    return required((run) => valuesOf(run, name).some((own) => (text === undefined ? own.startsWith(`${key}=`) : own === `${key}=${text}`)));
  };
  return {
    ...Object.fromEntries(["license", "project", "metric", "status", "disputed", "kind"].map((name) => [name, (value) => required(fact(name, value.toLowerCase()))])),
    dtype: (value, name = dtypeNamed(index, value) ?? value.toLowerCase()) => wish("dtype", name, fact("dtype", name), (run) => valuesOf(run, "dtype").join(" ")),
    arch: (value) => wish("arch", value, fact("arch", architectureNamed(value)), ({ group }) => valuesOf(group, "arch").at(-1)),
    gpu: (value) => wish("gpu", value, hasWords("gpu", value), ({ group }) => group.hardware),
    shape: (value) => shapeNamed(value) && shapeTerm(shapeNamed(value)),
    op: (value) => ({ finds: hasWords("op", value), naming: value }),
    source: (value) => required(hasWords("source", value)),
    lang: (value) => required(fact("lang", usualName(index.languages, value.toLowerCase()) ?? value.toLowerCase())),
    testbed: (value) => required(fact("testbed", value)),
    model: (value) => required(({ group }) => valuesOf(group, "model").some((name) => ` ${name} `.includes(` ${modelParts(value)} `))),
    revision: (value, start = value.toLowerCase()) =>
      required((run) => has(run, "revision", value) || (value.length >= 4 && valuesOf(run, "commit").some((own) => own.startsWith(start) || start.startsWith(own)))),
    label: setting("label"),
    config: setting("config"),
    evidence: (value) => compared(value, ">=", (level) => index.levels.indexOf(level), (run) => index.levels.indexOf(run.evidence)),
    latency: (value) => compared(value, "", nanoseconds, (run) => (run.unit in index.nanosecondsIn ? Number(run.value) : NaN)),
    since: observed(">=", "T00:00:00Z"),
    until: observed("<=", "T23:59:59.999Z"),
  };
}

/** Reads a plain word as the dtype, size, shape or hardware that it names, if it names one. */
function plainTerm(word, index, groups) {
  const [known, shape] = [filters(index), shapeNamed(word)];
  const isArchitecture = index.architectureFamilies.includes(word.toLowerCase()) || /^(sm_\d+|gfx[0-9a-f]+)$/.test(architectureNamed(word));
  const isGpu = index.products.includes(word.toLowerCase()) || (/\d/.test(word) && groups.some(hasWords("gpu", word)));
  const meant = dtypeNamed(index, word) ? known.dtype(word) : shape ? (shape.includes("x") ? shapeTerm : sizeTerm)(shape) : isArchitecture ? known.arch(word) : isGpu && known.gpu(word);
  const digits = word.toLowerCase().match(/^(?:sha256:)?([0-9a-f]{8,64})$/)?.[1];
  const finds = anyOf([hasWords("text", word, word.includes(" ")), meant?.finds, digits && ((run) => run.href.startsWith(`runs/${digits}`))].filter(Boolean));
  if (meant) {
    // The word may also be a part of the title, and then there is nothing to come near to.
    const isInTitle = hasWords("title", word);
    return { ...meant, finds, naming: word, miss: (run, taken) => (isInTitle(run.group) ? "" : meant.miss(run, taken)) };
  }
  const ways = (kind, scattered) => anyOf(spellingsOf(index, word).map((way) => hasWords(kind, way, scattered)));
  return { finds, naming: word, asOperation: ways("op"), asWord: anyOf([finds, ways("text"), known.lang(word).finds]), isNamed: ways("name", true) };
}

function termOf(text, index, groups) {
  const [bound, axis, known] = [text.match(BOUND), text.match(AXIS), filters(index)];
  const [, written, value] = text.match(FILTER) ?? [];
  const name = written?.toLowerCase();
  if (name === "not") {
    const { finds } = termOf(value, index, groups);
    return { finds: (run) => !finds(run) };
  }
  if (bound?.[1].toLowerCase() === "latency") return termOf(`latency:${bound[2]}${bound[3]}`, index, groups);
  if (bound && name !== "label") return boundTerm(bound, groups);
  if (!name) return axis ? axisTerm(axis[1], axis[2], index) : plainTerm(withoutCommas(text), index, groups);
  const term = value && Object.hasOwn(known, name) && known[name](value.replace(/^["']+|["']+$/g, ""));
  if (!term) throw onlyTyped(text);
  return term;
}

// Answering. It follows core/queries/best.py.

/** Keeps the runs that meet what is required. A plain word means an operation if it can. */
function candidates(runs, terms) {
  for (const term of terms.filter(({ miss }) => !miss)) {
    const ofOperation = term.asOperation ? runs.filter(term.asOperation) : [];
    if (ofOperation.length) term.isNamed = null;
    runs = ofOperation.length ? ofOperation : runs.filter(term.asWord ?? term.finds);
  }
  return runs;
}

/** Judges one run. What is only a matter of names, or of a suite's other cases, is no gap. */
function fitOf(run, terms, asked) {
  const taken = (term) => terms.filter((other, at) => other.takes === term.takes && (!other.isPlainSize || at < terms.indexOf(term))).length;
  const misses = terms.filter(({ miss }) => miss).map((term) => [term, term.miss(run, term.isPlainSize && taken(term))]).filter(([, text]) => text !== "");
  if (misses.some(([, text]) => text === null)) return null;
  const gaps = misses.filter(([, text]) => text !== SOME_CASES).map(([term]) => term);
  const mentioned = terms.filter(({ isNamed }) => isNamed && !isNamed(run)).map(({ naming }) => `${naming} is only mentioned, and is not in any name`);
  const versions = valuesOf(run.group, "version").flatMap((version) => {
    const [start, ...rest] = version.split(".");
    return asked.words.has(start) && !rest.every((part) => asked.words.has(part)) ? [`${version}, not ${start}`] : [];
  });
  const named = valuesOf(run.group, "title-dtype");
  const isForOtherDtype = asked.dtypes.length > 0 && named.length > 0 && !asked.dtypes.some((dtype) => named.includes(dtype));
  const far = gaps.reduce((sum, term) => sum + (term.distance?.(run) ?? 0), 0);
  const differences = [...new Set([...misses.map(([, text]) => text), ...mentioned, ...versions])];
  return { run, differences, gaps: gaps.length, order: [gaps.filter(({ label }) => label).length, gaps.length, far, isForOtherDtype, run.group.plainness] };
}

/** Gives each group's best run that matches: the exact fits, or else those that differ in the least. */
function leaders(runs, terms) {
  const words = new Set(terms.flatMap(({ naming }) => wordsIn(naming ?? "")));
  const asked = { words, dtypes: terms.filter(({ label }) => label === "dtype").map((term) => term.asked) };
  const fits = new Map();
  for (const run of candidates(runs, terms).filter(({ ineligible }) => !ineligible)) {
    const board = run.group.href + run.unit;
    // Only a served model's dtype can differ between the runs of a group.
    if (fits.has(board) && !(fits.get(board)?.gaps && asked.dtypes.length)) continue;
    const fit = fitOf(run, terms, asked);
    if (!fits.has(board) || fit.gaps < fits.get(board).gaps) fits.set(board, fit);
  }
  const found = [...fits.values()].filter(Boolean);
  const exact = found.filter(({ differences }) => !differences.length);
  const most = Math.max(found.reduce((least, { gaps }) => Math.min(least, gaps), Infinity), 1);
  const closer = (a, b) => a.order.reduce((sign, own, at) => sign || own - b.order[at], 0);
  return (exact.length ? exact : found.filter(({ gaps }) => gaps <= most)).sort(closer);
}

/** Gives what `best` and `query` answer, as the search page takes it. */
function answerHere(question, index, groups) {
  const runs = groups.flatMap((group) => group.members);
  const terms = termsIn(question, index).map((text) => termOf(text, index, groups));
  const found = leaders(runs, terms).map(({ run, differences }) => ({ group: run.group, run, differences }));
  const matching = runs.filter((run) => terms.every(({ finds }) => finds(run)));
  return { found, runs: sorted(matching, "-observed", (run) => Date.parse(run.observed)), runCount: matching.length };
}
