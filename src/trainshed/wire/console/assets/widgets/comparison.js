// What the comparisons of jobs and of runs share: loading them, and the table with a column for each.
//
// An item is a job or a run. A group of the table's rows is made from `maps`, which has one Map for each
// item, from a row's name to the item's cell.

import { seriesColour, swatch } from "../charts/colours.js";
import { h } from "../dom.js";
import { icon } from "./icons.js";
import { checkbox } from "./inputs.js";
import { dash, notice, table } from "./layout.js";
import { MAX_COMPARED } from "./selection.js";

/** The items that a link names. */
export class ComparedItems {
  #noun;
  #loaded = new Map(); // By the name that the link gives.
  #missing = new Set(); // The names that no item has.
  #hasTooMany;

  /** `noun` is "job" or "run", and `list` has the names with commas between them. */
  constructor(noun, list) {
    const asked = [...new Set(list.split(",").filter(Boolean))];
    this.#noun = noun;
    this.#hasTooMany = asked.length > MAX_COMPARED;
    this.names = asked.slice(0, MAX_COMPARED);
  }

  /** The items that exist, in the link's order. Each has a `colour`, and the link's name for it as `askedAs`. */
  get shown() {
    return this.names.filter((name) => this.#loaded.has(name)).map((name) => this.#loaded.get(name));
  }

  /** Calls `load(name, earlier)` for each item that is not loaded yet, or that `isLive`. */
  async refresh(load, isLive) {
    const refreshOne = async (name, index) => {
      const earlier = this.#loaded.get(name);
      if (this.#missing.has(name) || (earlier && !isLive(earlier))) return;
      try {
        const item = await load(name, earlier);
        this.#loaded.set(name, { ...item, askedAs: name, colour: seriesColour(index) });
      } catch (error) {
        if (error.status !== 404) throw error;
        this.#missing.add(name);
        this.#loaded.delete(name);
      }
    };
    await Promise.all(this.names.map(refreshOne));
  }

  /** Returns the names of all the shown items but one. */
  namesWithout(item) {
    return this.shown.map((each) => each.askedAs).filter((name) => name !== item.askedAs);
  }

  /** Returns the notices that say which of the link's names are not shown. */
  notices() {
    return [
      this.#missing.size > 0 && notice(`There is no ${this.#noun} named ${[...this.#missing].join(" or ")}.`),
      this.#hasTooMany && notice(`Only the first ${MAX_COMPARED} of the link's ${this.#noun}s are shown.`),
    ];
  }
}

/** Returns an item's entry in the legend. `removal` has the attributes of the link that takes it out. */
export function chip(colour, link, removal) {
  return h("span.chip", swatch(colour), link, h("a", removal, icon("close")));
}

/** Returns the keys of several maps, each once, in the order in which they first appear. */
export const keysOf = (maps) => [...new Set(maps.flatMap((map) => [...map.keys()]))];

export const differ = (maps, key) => new Set(maps.map((map) => map.get(key))).size > 1;

/** Returns the checkbox that sets the query's `all`, with which the table also has the rows that do not differ. */
export function showAllCheckbox(route, redraw) {
  return checkbox("Show what is the same", !!route.query.all, (all) => {
    route.setQuery({ all: all ? 1 : null });
    redraw();
  });
}

export function differenceRow(name, cells) {
  const columns = cells.map((cell) => h("td", cell ?? dash()));
  return h("tr", h("th", { scope: "row" }, name), columns);
}

/** Returns the rows with these `names` under a heading, or null if there is nothing to show. */
export function rowGroup(title, maps, names, note) {
  if (!names.length && !note) return null;
  const cellsOf = (name) => maps.map((map) => map.get(name));
  const rows = names.map((name) => differenceRow(name, cellsOf(name)));
  const heading = h("th", { colspan: maps.length + 1 }, title, note && h("small", ` · ${note}`));
  return h("tbody", { "aria-label": title }, h("tr.group", heading), rows);
}

/** Returns the table in its card. `heads` has the top of each item's column. The `groups` follow the `rows`. */
export function differenceCard({ title, noun, control, heads, rows, groups }) {
  const head = [h("td"), heads.map((content) => h("th", content))];
  const grid = table("Differences", head, rows);
  grid.querySelector("table").append(...groups.filter(Boolean));
  const hint = heads.length > 2 && h("small.phone", `Scroll sideways for all ${heads.length} ${noun}s.`);
  return h("section.card.flush.differences", h("div.heading", h("h2", title), control, hint), grid);
}
