// What a project's pages share: its data.
"use strict";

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

const pointsOf = (project, line, revisions) =>
  revisions.map((revision, at) => ({ at, revision, value: project.valueOf(line, revision) })).filter(({ value }) => value !== null);
