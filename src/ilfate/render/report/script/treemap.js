// Where the bytes are: a treemap, and the same rows as a list for the keyboard.

/** @typedef {Awaited<ReturnType<typeof loadTree>>} SizeTree */

const SMALLEST_AREA = 300;
const TITLE_HEIGHT = 21;
const INSET = 2;
const LETTER_WIDTH = 7.5;
/** For each depth, the least width and height at which a tile shows what it holds. */
const NESTING = [
  [70, 56],
  [150, 110],
];

/** @param {SizeTree} tree @param {number} node */
function tileName(tree, node) {
  const parent = tree.parents[node];
  return parent > 0 && tree.parents[parent] > 0
    ? relativeName(tree.names[node], tree.names[parent])
    : tree.names[node];
}

/** A group zooms in, and anything else is selected. @param {SizeTree} tree @param {number} node */
function tileTarget(tree, node) {
  return tree.children(node).length ? { node, pick: null } : { node: tree.parents[node], pick: node };
}

/** @param {HTMLElement} tile @param {Box} box */
function placed(tile, { x, y, width, height }) {
  const [left, top] = [Math.round(x), Math.round(y)];
  tile.style.left = `${left}px`;
  tile.style.top = `${top}px`;
  tile.style.width = `${Math.round(x + width) - left}px`;
  tile.style.height = `${Math.round(y + height) - top}px`;
  return tile;
}

/** @param {string} name @param {number} size @param {Box} box */
function tileLabel(name, size, { width, height }) {
  if (width < 46 || height < 19) return null;
  const kind = height > 38 && width > 66 ? "label" : "label brief";
  return h(
    "span",
    kind,
    h("span", {}, tailOf(name, width / LETTER_WIDTH - 1)),
    h("span", {}, sizeText(size)),
  );
}

/** A dotted name that is too long loses its first words. @param {string} name @param {number} letters */
function tailOf(name, letters) {
  const [namespace, rest] = splitNamespace(name);
  if (!namespace || name.length <= letters) return name;
  const dot = namespace.indexOf(".", name.length - letters);
  return rest.length >= letters - 1 ? rest : `…${dot < 0 ? rest : name.slice(dot + 1)}`;
}

/**
 * Return the tiles within a node. Those too small to see become one.
 * @param {SizeTree} tree @param {number} parent @param {Box} bounds @param {number} depth
 * @returns {HTMLElement[]}
 */
function tilesIn(tree, parent, bounds, depth) {
  const children = tree.children(parent);
  const least = (tree.sizes[parent] * SMALLEST_AREA) / (bounds.width * bounds.height);
  const seen = children.filter((node) => tree.sizes[node] >= least);
  const weights = seen.map((node) => tree.sizes[node]);
  const rest = tree.sizes[parent] - weights.reduce((sum, size) => sum + size, 0);
  const boxes = squarify(rest > 0 ? [...weights, rest] : weights, bounds);
  const tiles = seen.flatMap((node, at) => {
    const [box, size] = [boxes[at], tree.sizes[node]];
    const room = NESTING.at(depth);
    const nests = room && box.width > room[0] && box.height > room[1] && tree.children(node).length > 0;
    const attributes = {
      class: nests ? `tile group ${depth ? "inner" : ""}` : "tile leaf",
      href: linkTo("treemap", tileTarget(tree, node)),
      tabindex: "-1",
      title: `${tree.names[node]}\n${sizeText(size)}, ${shareText(size, tree.sizes[0])} of the whole`,
      "data-node": String(node),
      "data-tone": cell(tree.tones, node),
    };
    const inner = {
      x: box.x + INSET,
      y: box.y + TITLE_HEIGHT,
      width: box.width - 2 * INSET,
      height: box.height - TITLE_HEIGHT - INSET,
    };
    const tile = placed(h("a", attributes, tileLabel(tileName(tree, node), size, box)), box);
    return nests ? [tile, ...tilesIn(tree, node, inner, depth + 1)] : [tile];
  });
  if (rest > 0) {
    const [box, name] = [boxes[seen.length], `${countText(children.length - seen.length)} smaller`];
    const attributes = {
      class: "tile leaf rest",
      href: linkTo("treemap", { node: parent, pick: children[seen.length] }),
      tabindex: "-1",
      title: `${name}\n${sizeText(rest)}`,
      "data-tone": cell(tree.tones, children[seen.length]),
    };
    tiles.push(placed(h("a", attributes, tileLabel(name, rest, box)), box));
  }
  return tiles;
}

/** @param {SizeTree} tree @param {number} node */
function nodeDetail(tree, node) {
  const [size, parts] = [tree.sizes[node], tree.children(node).length];
  return [
    h("h2", {}, wrappedName(tree.names[node])),
    factList([
      ["Size", `${plural(size, "byte")}, ${shareText(size, tree.sizes[0])} of the whole`],
      ["Holds", parts > 0 && h("a", { href: linkTo("treemap", { node }) }, plural(parts, "part"))],
    ]),
  ];
}

/** @param {Summary} summary @returns {Promise<View>} */
async function treemapView(summary) {
  const [tree, table] = await Promise.all([loadTree(), loadMethods()]);
  let [zoom, pick] = [0, -1];
  const grid = new Grid({
    id: "tree-grid",
    label: "Parts, largest first",
    columns: [{ title: "Name" }, { title: "Size", kind: "number" }, { title: "Share", kind: "number note" }],
    cells: (node) => [
      shortenedName(tileName(tree, node)),
      sizeText(tree.sizes[node]),
      shareText(tree.sizes[node], tree.sizes[zoom]),
    ],
    select: (node) => adjust({ pick: node }),
    open: (node) => advance(tileTarget(tree, node)),
  });
  const map = h("div", { class: "map", "aria-hidden": "true" });
  const pane = new Pane(summary.basis);
  const path = h("div", "grow");
  const keys = [
    legendKey("application", "application"),
    legendKey("framework", "framework"),
    legendKey("data", "other data"),
    ...(tree.tones.values.includes("unknown") ? [legendKey("unknown", "code of unknown origin")] : []),
  ];
  const status = h("p", "status", h("span", "keys", "↑ ↓ select · Enter zoom in · Esc zoom out"));
  const side = h("div", "side", h("div", "panel", grid.element, status), pane.element);
  const element = h("div", "workspace", h("div", "tools", path, ...keys), map, side);
  const zoomOut = () => zoom > 0 && advance({ node: tree.parents[zoom] || null, pick: zoom });
  onKeys(element, { Escape: zoomOut, Backspace: zoomOut });
  map.addEventListener("click", () => grid.element.focus({ preventScroll: true }));

  function markPick() {
    map.querySelector(".picked")?.classList.remove("picked");
    map.querySelector(`[data-node="${pick}"]`)?.classList.add("picked");
  }

  function drawMap() {
    const bounds = { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight };
    if (bounds.width && bounds.height) fill(map, ...tilesIn(tree, zoom, bounds, 0));
    markPick();
  }
  new ResizeObserver(drawMap).observe(map);

  /** @param {URLSearchParams} state */
  function update(state) {
    const [before, asked] = [zoom, Math.max(indexIn(state, "node", tree.sizes.length), 0)];
    zoom = asked > 0 && !tree.children(asked).length ? tree.parents[asked] : asked;
    pick = zoom === asked ? indexIn(state, "pick", tree.sizes.length) : asked;
    if (zoom === before) markPick();
    else drawMap();
    const trail = crumbs(lineage(tree.parents, zoom), (node) => tileName(tree, node));
    trail.append(h("strong", {}, sizeText(tree.sizes[zoom])));
    fill(path, trail);
    grid.show(tree.children(zoom), pick);
    const row = tree.methods[pick];
    pane.show(pick, () => (table && row >= 0 ? methodDetail(summary, table, row) : nodeDetail(tree, pick)));
  }
  return { element, update };
}
