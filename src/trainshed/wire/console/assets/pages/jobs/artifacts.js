// The Artifacts tab of a job's page. It has a card for each `part`, which is "results" or "checkpoints".

import { apiUrl } from "../../api.js";
import { h, patch } from "../../dom.js";
import { bytes, dateTime } from "../../format.js";
import { icon } from "../../widgets/icons.js";
import { empty, table } from "../../widgets/layout.js";
import { isLive } from "../../widgets/status.js";

export async function artifactsTab({ route, watch }) {
  const page = h("div.page");
  await watch(async (job) => {
    const { parts } = await route.get(["jobs", job.address, "artifacts"]);
    const cards = parts.map((listing) => partCard(job, listing));
    patch(page, cards);
  });
  return page;
}

function partCard(job, { part, location, files, more }) {
  const getAll = `trainshed get ${job.reference}${part === "results" ? "" : " --checkpoints"}`;
  return h(
    "section.card.flush",
    h("div.heading", h("h2", partTitle(job, part)), h("code.muted", location)),
    files.length ? fileTable(job, part, files) : noFiles(job, part),
    more && h("footer", h("span", "There are more. ", h("code", getAll), " fetches all.")),
  );
}

function partTitle(job, part) {
  if (part === "checkpoints") return "Checkpoints";
  return job.model ? "Model and output" : "Outputs";
}

function fileTable(job, part, files) {
  const head = [h("th", "File"), h("th.wide", "Written"), h("th.number", "Size")];
  const rows = files.map(({ path, modified_at, size }) => {
    const href = apiUrl(["jobs", job.address, "artifact"], { part, path });
    return h(
      "tr",
      h("td.job", h("a.name.file", { href, download: true }, icon("download"), path)),
      h("td.wide.muted", dateTime(modified_at)),
      h("td.number", bytes(size)),
    );
  });
  return table("Files", head, rows);
}

function noFiles(job, part) {
  const title = isLive(job) ? "No files yet" : "No files";
  if (part === "checkpoints") {
    return empty(
      title,
      h("p", "What the script writes to its checkpoint folder appears here while it runs."),
    );
  }
  const folders = job.model
    ? [h("code", "SM_MODEL_DIR"), " and ", h("code", "SM_OUTPUT_DATA_DIR")]
    : "its output folders";
  return empty(title, h("p", "What the script saves under ", folders, " is here once the job has ended."));
}
