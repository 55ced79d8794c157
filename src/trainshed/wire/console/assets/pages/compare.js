// Several jobs' curves on one chart, and what sets the jobs apart.

import { live } from "../api.js";
import { swatch } from "../charts/colours.js";
import { curveGrids, fetchCurves } from "../charts/curves.js";
import { h, patch } from "../dom.js";
import { count, number, usersHyperparameters } from "../format.js";
import { compareHref, jobLink } from "../links.js";
import {
  chip,
  ComparedItems,
  differ,
  differenceCard,
  differenceRow,
  keysOf,
  rowGroup,
  showAllCheckbox,
} from "../widgets/comparison.js";
import { empty, notice } from "../widgets/layout.js";
import { selectedJobs, setSelectedJobs } from "../widgets/selection.js";
import { elapsed, isLive, statusBadge } from "../widgets/status.js";

const NO_CURVES = "These jobs have no curves. Lines such as loss=0.31 in a job's output are charted.";

export default async function compare(route) {
  route.title = "Compare";
  if (route.query.jobs == null) route.setQuery({ jobs: selectedJobs().join(",") });
  const jobs = new ComparedItems("job", route.query.jobs);
  if (!jobs.names.length) {
    await route.get(["session"]); // This throws if the browser is not signed in.
    return h(
      "div.card.narrow",
      empty(
        "Nothing to compare yet",
        h("p", "Tick two or more jobs in the list to see their curves together."),
        h("a.button.primary", { href: "#/jobs" }, "Choose jobs"),
      ),
    );
  }
  const grids = curveGrids(route, { several: true });
  const legend = h("div.page");
  const differences = h("div");

  async function load(name, earlier) {
    const job = await route.get(["jobs", earlier?.address ?? name, "details"]);
    return { ...job, curves: await fetchCurves(route, job) };
  }

  function jobChip(job) {
    const others = jobs.namesWithout(job);
    return chip(job.colour, jobLink(job.reference), {
      href: compareHref(others),
      onclick: () => setSelectedJobs(others),
      "aria-label": `Remove ${job.reference}`,
    });
  }

  function draw() {
    const { shown } = jobs;
    grids.draw(shown.flatMap(curvesOf));
    patch(
      legend,
      h("div.chips", shown.map(jobChip)),
      jobs.notices(),
      grids.metricsPart.hidden && notice(NO_CURVES),
    );
    patch(differences, shown.length > 0 && differencesOf(shown, route, draw));
  }

  await live(route.signal, async () => {
    await jobs.refresh(load, isLive);
    draw();
    return jobs.shown.some(isLive);
  });
  const selectShown = () => setSelectedJobs(jobs.shown.map((job) => job.askedAs));
  const header = h(
    "header.title",
    h("h1", `Compare ${count(jobs.shown.length, "job")}`),
    h("a.button", { href: "#/jobs", onclick: selectShown }, "Add jobs"),
  );
  return h("div.page", header, legend, grids.metricsPart, differences, grids.resourcesPart);
}

/** Returns one curve for each of a job's metrics. Where several hosts report one, it is the first host's. */
function curvesOf(job) {
  const byName = Map.groupBy(job.curves, (curve) => `${curve.source} ${curve.name}`);
  return [...byName.values()].map(([curve]) => ({
    ...curve,
    label: withHost(job.reference, job, curve),
    colour: job.colour,
    starts_at: job.attempts[0].started_at,
  }));
}

const withHost = (text, job, curve) => (job.hosts.length > 1 ? `${text} (${curve.host})` : text);

function differencesOf(jobs, route, redraw) {
  const showsAll = route.query.all || jobs.length === 1;
  const namesToShow = (maps) => keysOf(maps).filter((name) => showsAll || differ(maps, name));
  const hyperparameters = jobs.map((job) => usersHyperparameters(job.hyperparameters));
  const hiddenCount = keysOf(hyperparameters).length - namesToShow(hyperparameters).length;
  const hiddenNote = hiddenCount > 0 && `${hiddenCount} more that all jobs share`;
  const setups = jobs.map(setupOf);
  const latest = jobs.map(latestValuesOf);
  const durations = jobs.map((job) => elapsed(job, job.now));
  return differenceCard({
    title: "What differs",
    noun: "job",
    control: showAllCheckbox(route, redraw),
    heads: jobs.map((job) => [swatch(job.colour), jobLink(job.reference)]),
    rows: [differenceRow("Status", jobs.map(statusBadge)), differenceRow("Duration", durations)],
    groups: [
      rowGroup("Hyperparameters", hyperparameters, namesToShow(hyperparameters), hiddenNote),
      rowGroup("Setup", setups, namesToShow(setups)),
      rowGroup("Latest values", latest, keysOf(latest)),
    ],
  });
}

function setupOf(job) {
  const channels = job.inputs.map(({ name, source }) => [`Channel ${name}`, source]);
  return new Map([["Script", job.program], ["Image", job.image], ["Instances", job.instances], ...channels]);
}

function latestValuesOf(job) {
  const metrics = curvesOf(job).filter((curve) => curve.source !== "resource");
  return new Map(metrics.map((curve) => [curve.name, withHost(number(curve.value.at(-1), 6), job, curve)]));
}
