// The colours of charts. A colour is the name of a CSS variable in styles/theme.css, so it follows the theme.

import { h } from "../dom.js";

export const seriesColour = (index) => `--series-${index % 10}`;

/** Returns a small square of a colour, for a legend. */
export const swatch = (colour) => h("i.swatch", { style: `background: var(${colour})` });

/** Returns a colour's value in the current theme, as #rrggbb. */
export const hexOf = (colour) => getComputedStyle(document.documentElement).getPropertyValue(colour).trim();
