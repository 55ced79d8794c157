// Builds elements with `h`, and updates the page with `patch`.
// A string only ever becomes a text node, never markup. The page's Content-Security-Policy enforces that too.

const SVG_TAGS = new Set(["svg", "path"]);
const handlers = new WeakMap(); // Each element's event handlers, so that `update` can carry them over.

/**
 * Returns a new element, as in h("a.button", {href, onclick}, "text", child, [children]).
 * The selector is a tag with any classes, and the attributes are optional.
 * A child that is null, undefined, false or "" is left out. So `condition && h(...)` is a child that may
 * be absent.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  handlers.set(element, {});
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) {
      element[name] = withoutResult(value);
      handlers.get(element)[name] = element[name];
    } else if (name === "class") {
      classes.push(value);
    } else {
      setAttribute(element, name, value === true ? "" : value);
    }
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  element.append(...present(rest));
  return element;
}

/**
 * Makes `parent` hold the children, and keeps what is unchanged, so that focus and selected text survive.
 * An old child is updated in place if the new one at its position has the same tag and the same `data-key`.
 */
export function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) {
    if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  }
  const oldKeys = new Set([...parent.childNodes].map(keyOf));
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index] ?? null;
    const isSame = old?.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);
    const hasNewKey = keyOf(fresh) && !oldKeys.has(keyOf(fresh));
    if (isSame) update(old, fresh);
    else if (!old || hasNewKey) parent.insertBefore(fresh, old);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// A handler that returned false would cancel its event. Only preventDefault() may do that.
const withoutResult = (handler) => (event) => {
  handler(event);
};
const keyOf = (node) => node.dataset?.key;
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function setAttribute(element, name, value) {
  // The policy forbids a style attribute.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Makes a node that is on the page equal to `fresh`. A <details> that the reader has opened stays open. */
function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const name in handlers.get(old)) old[name] = null;
  Object.assign(old, handlers.get(fresh));
  handlers.set(old, handlers.get(fresh));
  if (old.type === "checkbox") old.checked = fresh.checked;
  patch(old, [...fresh.childNodes]);
}
