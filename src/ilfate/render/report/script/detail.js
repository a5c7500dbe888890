// One method: its fate, the evidence for that, its code, and the chain that keeps it in.

const LISTED_AT_FIRST = 4;
const NO_CHAIN = new Map([
  ["trimmed", "Nothing reaches it."],
  ["bodiless", "It has no code to keep."],
  ["preinitialized", "It ran in the compiler, so nothing in the image needs it."],
  ["ambiguous", "The log cannot tell it from its overloads."],
]);

/** @param {Summary} summary @param {MethodTable} table @param {number} row */
function methodDetail(summary, table, row) {
  const fate = summary.fates[table.fates[row]];
  const [size, token, reflectable] = [table.sizes[row], table.tokens[row], cell(table.reflectable, row)];
  const [survivor, inliners] = [table.foldedInto[row], table.inlinedInto[row]];
  const evidence = cell(table.evidence, row).map(([kind, detail]) =>
    h("li", {}, h("span", "tag", kind.replaceAll("_", " ")), detail),
  );
  const [place, reasons] = [h("span"), h("div", {}, h("p", "note", "Reading the reasons…"))];
  if (size) treemapLink(row).then((link) => fill(place, link && " · ", link));
  chainOf(summary, table, row).then((parts) => fill(reasons, ...parts));
  return [
    h("h2", {}, wrappedName(table.names[row])),
    h("p", "verdict", fateBadge(fate.name), h("span", "note", fate.meaning)),
    factList([
      ["Assembly", table.assemblyOf[row]],
      ["Token", token >= 0 && h("span", "code", `0x${token.toString(16).padStart(8, "0")}`)],
      [
        fate.name === "ambiguous" ? "Pool's code" : "Code",
        !!size && h("span", {}, plural(size, "byte"), place),
      ],
      ["Reflection", reflectable !== null && (reflectable ? "can invoke it" : "cannot invoke it")],
      ["Folded into", survivor && methodLink(survivor)],
      ["Inlined into", inliners && firstFew(inliners, (inliner) => h("li", {}, methodLink(inliner)))],
    ]),
    h("h3", {}, "Evidence"),
    h("ul", "evidence", ...evidence),
    bodyList(table, row),
    h("h3", {}, "Why"),
    reasons,
  ];
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} write
 */
function firstFew(items, write) {
  const list = h("ul", { tabindex: "-1" }, ...items.slice(0, LISTED_AT_FIRST).map(write));
  const showAll = () => {
    list.replaceChildren();
    for (const item of items) list.append(write(item));
    list.focus();
  };
  if (items.length > LISTED_AT_FIRST) {
    list.append(h("li", {}, button("link", showAll, `Show all ${countText(items.length)}`)));
  }
  return list;
}

/** @param {MethodTable} table @param {number} row */
function bodyList({ bodies }, row) {
  const own = [];
  for (let body = bodies.rows.indexOf(row); bodies.rows[body] === row; body++) own.push(body);
  const write = (/** @type {number} */ body) => {
    const [size, symbol] = [bodies.sizes[body], bodies.symbols[body]];
    const range = `0x${bodies.addresses[body].toString(16)}${size === null ? "" : `, ${plural(size, "byte")}`}`;
    return h("li", "code", range, symbol && h("div", "note", symbol));
  };
  return own.length > 0 && h("div", "bodies", firstFew(own, write));
}

/** @param {number} row */
async function treemapLink(row) {
  const tree = await loadTree();
  const pick = tree.methods.indexOf(row);
  return (
    pick >= 0 &&
    h("a", { href: linkTo("treemap", { node: tree.parents[pick], pick }) }, "show in the treemap")
  );
}

/** @param {Summary} summary @param {MethodTable} table @param {number} row @returns {Promise<Child[]>} */
async function chainOf(summary, table, row) {
  const chains = await loadChains();
  if (!chains) return [gapNote(summary.gaps.chains ?? "")];
  const log = `${chains.log} log`;
  const slot = chains.rows.indexOf(row);
  if (slot < 0) {
    const fate = summary.fates[table.fates[row]].name;
    return [h("p", "note", NO_CHAIN.get(fate) ?? `The ${log} has no node that is surely this method.`)];
  }
  const steps = lineage(chains.parents, chains.ends[slot]);
  const items = steps.map((step, at) => {
    const [method, mark, also] = [
      chains.methods[step],
      cell(chains.marks, step),
      cell(chains.conditions, step),
    ];
    const line = at + 1 < steps.length ? cell(chains.uses, steps[at + 1]) : cell(chains.starts, step);
    return h(
      "li",
      cell(chains.own, step) ? "own" : "",
      h("span", "verb", cell(chains.verbs, step)),
      methodLink({ name: chains.names[step] ?? table.names[method], row: method === row ? null : method }),
      mark && h("span", "tag", mark),
      line && h("span", "line", line),
      also && h("div", "note", `since ${also[0]}`, also[1] && ` at ${also[1]}`),
    );
  });
  const basis = chains.isFull
    ? "the shortest chain in a full graph; 'ilfate why' gives others, and what dropping it would save"
    : "the compiler's first reason for each step; there may be others";
  return [h("ol", "chain", ...items), h("p", "note", sentence(`from the ${log}: ${basis}`))];
}

/** The pane beside a table, which holds `hint` until something is selected. */
class Pane {
  /** @param {string} hint */
  constructor(hint) {
    this.hint = hint;
    this.item = Number.NaN;
    this.element = h("aside", { class: "detail", tabindex: "0", "aria-label": "Selection" });
  }

  /** @param {number} item Or -1. @param {() => Child[]} content */
  show(item, content) {
    if (item === this.item) return;
    const hadFocus = this.element.contains(document.activeElement);
    this.item = item;
    this.element.classList.toggle("idle", item < 0);
    fill(this.element, ...(item < 0 ? [h("p", "note", this.hint)] : content()));
    this.element.scrollTop = 0;
    if (hadFocus) this.element.focus();
  }
}
