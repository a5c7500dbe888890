// One method: its fate, the evidence for that, its code, and the chain that keeps it in.

const LISTED_AT_FIRST = 4;
const NO_CHAIN = new Map([
  ["trimmed", "Nothing reaches it."],
  ["bodiless", "It has no code to keep."],
  ["preinitialized", "It ran in the compiler, so nothing in the image needs it."],
  ["ambiguous", "The log cannot tell it from its overloads."],
]);

/** What `later` has yet to fill. @type {Set<Promise<unknown>>} */
const unfilled = new Set();

/** An element that is filled when its data has been unpacked. @param {Promise<Child[]>} content */
function later(content) {
  const element = h("div");
  const filled = content.then((parts) => fill(element, ...parts)).finally(() => unfilled.delete(filled));
  unfilled.add(filled);
  return element;
}

/**
 * @param {Summary} summary @param {MethodTable} table @param {number} row
 * @param {Child} [tileSize] In the treemap, what the selected tile measures.
 */
function methodDetail(summary, table, row, tileSize) {
  const fate = summary.fates[table.fates[row]];
  const [size, token, reflectable] = [table.sizes[row], table.tokens[row], cell(table.reflectable, row)];
  const [survivor, inliners] = [table.foldedInto[row], table.inlinedInto[row]];
  const evidence = cell(table.evidence, row).map(([kind, detail]) =>
    h("li", {}, h("span", "tag", kind.replaceAll("_", " ")), detail),
  );
  const inlinees = Object.keys(table.inlinedInto)
    .map(Number)
    .filter((other) => table.inlinedInto[other]?.includes(row));
  const item = (/** @type {number | string} */ one) =>
    h(
      "li",
      {},
      typeof one === "string" ? wrappedName(one) : methodLink({ name: table.names[one], row: one }),
    );
  return [
    h("h2", {}, wrappedName(table.names[row])),
    h("p", "verdict", fateBadge(fate.name), h("span", "note", fate.meaning)),
    factList([
      ["Size", tileSize],
      ["Assembly", table.assemblyOf[row]],
      ["Token", token >= 0 && h("span", "code", `0x${token.toString(16).padStart(8, "0")}`)],
      [
        summary.isOnlyIL ? "IL" : fate.name === "ambiguous" ? "Pool's code" : "Code",
        !!size && plural(size, "byte"),
      ],
      ["Reflection", reflectable !== null && (reflectable ? "can invoke it" : "cannot invoke it")],
      ["Folded into", survivor && methodLink(survivor)],
    ]),
    !tileSize && later(tileLinks(table, row)),
    later(warningsOf(row)),
    h("h3", {}, "Why"),
    later(chainOf(summary, table, row)),
    ...section("Inlined into", inliners ?? [], item),
    ...section("Inlined here", inlinees, item),
    later(refusalsIn(row)),
    h("h3", {}, "Evidence"),
    h("ul", "evidence", ...evidence),
    bodyList(table, row),
  ];
}

/**
 * A list under a heading, or nothing if it is empty.
 * @template T
 * @param {string} title @param {T[]} items @param {(item: T) => HTMLElement} write
 */
function section(title, items, write) {
  return items.length ? [h("h3", {}, title), firstFew(items, write)] : [];
}

/** @param {number} row */
async function warningsOf(row) {
  const groups = (await loadWarnings())?.groups ?? [];
  const picks = [...groups.keys()].filter(
    (pick) => groups[pick].method?.row === row || groups[pick].members.some(({ about }) => about.row === row),
  );
  return section("Warnings", picks, (pick) =>
    h(
      "li",
      "entry",
      h("a", { href: linkTo("warnings", { pick }) }, wrappedName(warningTitle(groups[pick]))),
      h("div", "note", groups[pick].risk),
    ),
  );
}

/** @param {number} row */
async function refusalsIn(row) {
  const { refusals, reasons } = (await loadInlining()) ?? { refusals: [], reasons: [] };
  const picks = [...refusals.keys()].filter(
    (pick) => refusals[pick].root.row === row && refusals[pick].caller,
  );
  return section("Calls not inlined", picks, (pick) => {
    const { at, reason } = refusals[pick];
    const callee = calleeOf(refusals[pick], ({ name }) => wrappedName(name));
    return h(
      "li",
      "entry",
      h("a", { href: linkTo("inlining", { pick }) }, callee),
      h("div", "note", reasons[reason].reason, at && `, at ${at}`),
    );
  });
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

/** @param {MethodTable} table @param {number} row */
async function tileLinks(table, row) {
  const tree = await loadTree();
  const tiles = tilesOf(tree, row);
  const link = (/** @type {number} */ pick, /** @type {Child} */ text) =>
    h("a", { href: linkTo("treemap", { node: tree.parents[pick], pick }) }, text);
  if (tiles.length === 1 && tree.names[tiles[0]] === table.names[row])
    return [link(tiles[0], "show in the treemap")];
  return section(`Compiled as ${plural(tiles.length, "body", "bodies")}`, tiles, (tile) =>
    h(
      "li",
      "entry",
      link(tile, wrappedName(tree.names[tile])),
      " ",
      h("span", "note number", sizeText(tree.sizes[tile])),
    ),
  );
}

/**
 * @param {Summary} summary @param {MethodTable} table @param {number} row
 * @param {number} [tile] Asks for the chain of one body, and not the method's.
 * @returns {Promise<Child[]>}
 */
async function chainOf(summary, table, row, tile) {
  const chains = await loadChains();
  if (!chains) return [gapNote(summary.gaps.chains ?? "")];
  const log = `${chains.log} log`;
  const end =
    tile === undefined ? chains.ends[chains.rows.indexOf(row)] : chains.tileEnds[chains.tiles.indexOf(tile)];
  if (end === undefined) {
    const known = tile === undefined && NO_CHAIN.get(summary.fates[table.fates[row]].name);
    return [h("p", "note", known || `The ${log} has no node that is surely this code.`)];
  }
  const steps = lineage(chains.parents, end);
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
    : "the first reason that was logged for each step; there may be others";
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
    const close = button({ class: "close", "aria-label": "Close the selection" }, closeDetail, "×");
    fill(this.element, ...(item < 0 ? [h("p", "note", this.hint)] : [close, ...content()]));
    this.element.scrollTop = 0;
    if (hadFocus && item >= 0) this.element.focus();
  }
}

/** A list with a pane beside it. The link's `pick` is the selection. */
class Listing {
  /** @param {Omit<GridOptions, "select">} options @param {string} hint @param {(item: number) => Child[]} detail */
  constructor(options, hint, detail) {
    this.grid = new Grid({ ...options, select: (pick) => adjust({ pick }) });
    this.pane = new Pane(hint);
    this.detail = detail;
    this.element = h("div", "split", h("div", "panel", this.grid.element), this.pane.element);
  }

  /** @param {number[]} items @param {number} selected */
  show(items, selected) {
    this.grid.show(items, selected);
    this.pane.show(selected, () => this.detail(selected));
  }
}
