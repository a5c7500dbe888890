// Small pieces that several views share.

/** The places at which a name may break. @param {string} text */
function breakable(text) {
  return text.split(/(?<=::|\w[.+(<])/).flatMap((part, at) => (at ? [h("wbr"), part] : [part]));
}

/** A name is never cut, since any part may be the one that differs. Its namespace is faint. @param {string} name */
function listedName(name) {
  const [namespace, rest] = splitNamespace(name);
  return h(
    "span",
    "name",
    namespace && h("span", "namespace", ...breakable(namespace), h("wbr")),
    ...breakable(rest),
  );
}

/** @param {string} name */
function wrappedName(name) {
  return h("span", "code", ...breakable(name));
}

/** A source line, and a name that goes with it. @param {string | null} at @param {string} word @param {string | null} name */
function placeNote(at, word, name) {
  return (at || name) && h("div", "note place", at, name && ` ${word} `, name && wrappedName(name));
}

/** @param {Reference} method @param {(name: string) => HTMLElement} write */
function methodLink({ name, row }, write = wrappedName) {
  return row === null || row < 0 ? write(name) : h("a", { href: linkTo("methods", { row }) }, write(name));
}

/** A fate has a shape and its name as well as a colour. @param {string} fate */
function fateBadge(fate) {
  return h("span", { class: "fate", "data-fate": fate }, fate);
}

/** @param {number} share @param {string} tone */
function bar(share, tone = "") {
  const filled = h("span", { "data-tone": tone });
  filled.style.width = share > 0 ? `max(2px, ${100 * share}%)` : "0";
  return h("span", { class: "bar", "aria-hidden": "true" }, filled);
}

/** @param {string} tone @param {string} meaning */
function legendKey(tone, meaning) {
  return h("span", "key", h("span", { class: "swatch", "data-tone": tone }), meaning);
}

/** @param {string} title @param {string | null} note @param {Child[]} children */
function card(title, note, ...children) {
  return h("section", "card", h("h2", {}, title), note && h("p", "note", note), ...children);
}

/** @param {string} label @param {Child} value @param {string} note */
function figure(label, value, note) {
  return h("div", "figure", h("span", "note", label), h("strong", {}, value), h("span", "note", note));
}

/** What is missing, and why. @param {string} text */
function gapNote(text) {
  return h("p", "gap", sentence(text));
}

/** @param {string} title @param {Child} text @returns {View} */
function emptyView(title, text) {
  return { element: h("div", "empty", h("h2", {}, title), h("p", {}, text)) };
}

/**
 * A table for a few rows.
 * @param {[title: string, kind?: string][]} columns
 * @param {Child[][]} rows
 */
function smallTable(columns, rows) {
  const line = (/** @type {"th" | "td"} */ tag, /** @type {Child[]} */ cells) =>
    h("tr", {}, ...cells.map((content, at) => h(tag, columns[at][1] ?? "", content)));
  const titles = columns.map(([title]) => title);
  return h(
    "table",
    {},
    h("thead", {}, line("th", titles)),
    h("tbody", {}, ...rows.map((row) => line("td", row))),
  );
}

/** Terms and their values; one without a value is left out. @param {[string, Child][]} pairs */
function factList(pairs) {
  return h(
    "dl",
    {},
    ...pairs.flatMap(([term, value]) => (value ? [h("dt", {}, term), h("dd", {}, value)] : [])),
  );
}

/** The way down to a node, each step a link. @param {number[]} nodes @param {(node: number) => string} nameOf */
function crumbs(nodes, nameOf) {
  const steps = nodes.map((node, at) =>
    at === nodes.length - 1
      ? h("span", { "aria-current": "location" }, nameOf(node))
      : h("a", { href: amended({ node: node || null, pick: nodes[at + 1] }) }, nameOf(node)),
  );
  return h("nav", { class: "crumbs", "aria-label": "Zoom" }, ...steps);
}

/** A field whose text is the link's `q`. @param {string} label @param {HTMLElement} results */
function searchField(label, results) {
  const field = h("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" });
  field.addEventListener("input", () => adjust({ q: field.value, row: null, pick: null }));
  const enter = () => results.focus();
  onKeys(field, { ArrowDown: enter, Enter: enter, Escape: enter });
  return field;
}

/** Buttons that stay in place, and so keep the focus, while their state changes. */
class Toggles {
  /** @param {string} label @param {string} kind @param {string[]} values @param {(value: string) => void} press */
  constructor(label, kind, values, press) {
    this.buttons = new Map(values.map((value) => [value, button({}, () => press(value))]));
    this.element = h("div", { class: kind, role: "group", "aria-label": label }, ...this.buttons.values());
  }

  /** @param {(value: string) => boolean} isOn @param {(value: string) => Child[]} content */
  show(isOn, content) {
    for (const [value, element] of this.buttons) {
      element.setAttribute("aria-pressed", String(isOn(value)));
      fill(element, ...content(value));
    }
  }
}
