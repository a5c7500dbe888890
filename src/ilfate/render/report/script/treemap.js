// Where the bytes are: a treemap, and the same rows as a list for the keyboard.

/** @typedef {Awaited<ReturnType<typeof loadTree>>} SizeTree */

const SMALLEST_AREA = 300;
const TITLE_HEIGHT = 21;
const INSET = 2;
const LETTER_WIDTH = 7.5;
const LINE_HEIGHT = 17;
/** For each depth, the least width and height at which a tile shows what it holds. */
const NESTING = [
  [70, 56],
  [150, 110],
];

/** What a generic definition sums, since `size` ranks each instantiation. @param {SizeTree} tree @param {number} node */
function gathered(tree, node) {
  return tree.gatherers.has(node) ? ` (${plural(tree.children(node).length, "instantiation")})` : "";
}

/** @param {SizeTree} tree @param {number} node */
function tileName(tree, node) {
  const { names, parents, gatherers } = tree;
  const parent = gatherers.has(parents[node]) ? parents[parents[node]] : parents[node];
  const isPlaced = parent > 0 && (parents[parent] > 0 || names[node].includes("::"));
  return (isPlaced ? relativeName(names[node], names[parent]) : names[node]) + gathered(tree, node);
}

/** The same nodes with every type at the top, beside one more for all else. @param {SizeTree} tree @returns {SizeTree} */
function rankedByType(tree) {
  const [types, rest] = [new Set(tree.types), tree.sizes.length];
  const parents = new Float64Array(rest + 1).fill(-1);
  for (let node = 1; node < rest; node++) {
    if (types.has(node)) parents[node] = 0;
    else if (types.has(tree.parents[node])) parents[node] = tree.parents[node];
  }
  const sizes = [...tree.sizes, tree.sizes[0] - sum([...types].map((node) => tree.sizes[node]))];
  if (sizes[rest]) parents[rest] = 0;
  return {
    ...tree,
    parents,
    sizes,
    names: [...tree.names, "[in no type]"],
    tones: { values: [...tree.tones.values, "data"], codes: [...tree.tones.codes, tree.tones.values.length] },
    children: childLists(parents, (node) => sizes[node]),
  };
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
function tileLabel(name, size, { width, height }, isGroup = false) {
  if (width < 46 || height < 19) return null;
  const letters = width / LETTER_WIDTH - 1;
  const wraps =
    !isGroup && width > 90 && name.length > letters && (name.length / letters + 2.5) * LINE_HEIGHT < height;
  const kind = wraps ? "label wraps" : height > 38 && width > 66 ? "label" : "label brief";
  return h(
    "span",
    kind,
    h("span", {}, ...(wraps ? breakable(name) : [tailOf(name, letters)])),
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
  const rest = tree.sizes[parent] - sum(weights);
  const boxes = squarify(rest > 0 ? [...weights, rest] : weights, bounds);
  const tiles = seen.flatMap((node, at) => {
    const [box, size] = [boxes[at], tree.sizes[node]];
    const room = NESTING.at(depth);
    const nests = room && box.width > room[0] && box.height > room[1] && tree.children(node).length > 0;
    const attributes = {
      class: nests ? `tile group ${depth ? "inner" : ""}` : "tile leaf",
      href: amended(tileTarget(tree, node)),
      tabindex: "-1",
      title: `${tree.names[node]}${gathered(tree, node)}\n${sizeText(size)}, ${shareText(size, tree.sizes[0])} of the whole`,
      "data-node": String(node),
      "data-tone": cell(tree.tones, node),
    };
    const inner = {
      x: box.x + INSET,
      y: box.y + TITLE_HEIGHT,
      width: box.width - 2 * INSET,
      height: box.height - TITLE_HEIGHT - INSET,
    };
    const tile = placed(h("a", attributes, tileLabel(tileName(tree, node), size, box, nests)), box);
    return nests ? [tile, ...tilesIn(tree, node, inner, depth + 1)] : [tile];
  });
  if (rest > 0) {
    const [box, name] = [boxes[seen.length], `${countText(children.length - seen.length)} smaller`];
    const attributes = {
      class: "tile leaf rest",
      href: amended({ node: parent, pick: children[seen.length] }),
      tabindex: "-1",
      title: `${name}\n${sizeText(rest)}`,
      "data-tone": cell(tree.tones, children[seen.length]),
    };
    tiles.push(placed(h("a", attributes, tileLabel(name, rest, box)), box));
  }
  return tiles;
}

/** @param {Summary} summary @param {MethodTable | null} table @param {SizeTree} tree @param {number} node */
function tileDetail(summary, table, tree, node) {
  const [name, parts, row] = [tree.names[node], tree.children(node).length, tree.methods[node] ?? -1];
  const size = `${plural(tree.sizes[node], "byte")}, ${shareText(tree.sizes[node], tree.sizes[0])} of the whole`;
  const bodies = row < 0 ? 0 : tilesOf(tree, row).length;
  if (table && bodies === 1 && name === table.names[row]) return methodDetail(summary, table, row, size);
  const method = table && bodies > 0 && methodLink({ name: table.names[row], row });
  return [
    h("h2", {}, wrappedName(name)),
    factList([
      ["Size", size],
      [
        "Holds",
        parts > 0 &&
          h(
            "a",
            { href: amended({ node, pick: null }) },
            plural(parts, tree.gatherers.has(node) ? "instantiation" : "part"),
          ),
      ],
      [bodies > 1 ? `One of ${countText(bodies)} bodies of` : "The body of", method],
    ]),
    tree.gatherers.has(node) &&
      h("p", "note", "This is their sum. 'Types' ranks each alone, as 'ilfate size --by type' does."),
    ...(method ? [h("h3", {}, "Why"), later(chainOf(summary, table, row, node))] : []),
  ];
}

/** @param {Summary} summary @returns {Promise<View>} */
async function treemapView(summary) {
  const [nested, table] = await Promise.all([loadTree(), loadMethods()]);
  const ranked = once(() => rankedByType(nested));
  let [tree, zoom, pick] = [nested, 0, -1];
  const grid = new Grid({
    id: "tree-grid",
    label: "Parts, largest first",
    columns: [
      { title: "Name", kind: "main" },
      { title: "Size", kind: "number" },
      { title: "Share", kind: "number note" },
    ],
    cells: (node) => [
      listedName(tileName(tree, node)),
      sizeText(tree.sizes[node]),
      shareText(tree.sizes[node], tree.sizes[zoom]),
    ],
    select: (node) => adjust({ pick: node }),
    open: (node) => advance(tileTarget(tree, node)),
  });
  const map = h("div", { class: "map", "aria-hidden": "true" });
  const savings = summary.savings.map(([name, size]) => `${name}, ${sizeText(size)}, has no tile.`);
  const pane = new Pane([summary.basis, ...savings].join(" "));
  const groupings = new Toggles("Grouping", "segments", ["", "type"], (by) =>
    advance({ by, node: null, pick: null }),
  );
  const path = h("div", "grow");
  const keys = [
    legendKey("application", "application"),
    legendKey("framework", "framework"),
    legendKey("data", "other data"),
    ...(tree.tones.values.includes("unknown") ? [legendKey("unknown", "code of unknown origin")] : []),
  ];
  const status = h("p", "status", h("span", "keys", "↑ ↓ select · Enter zoom in · Esc zoom out"));
  const side = h("div", "side", h("div", "panel", grid.element, status), pane.element);
  const element = h(
    "div",
    "workspace",
    h("div", "tools", nested.types.length > 0 && groupings.element, path, ...keys),
    map,
    side,
  );
  const zoomOut = () =>
    zoom > 0 ? advance({ node: tree.parents[zoom] || null, pick: zoom }) : closeDetail();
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
    const [before, treeBefore] = [zoom, tree];
    tree = state.get("by") === "type" ? ranked() : nested;
    groupings.show(
      (by) => (by === "") === (tree === nested),
      (by) => [by ? "Types" : "Assemblies"],
    );
    const node = Math.max(indexIn(state, "node", tree.sizes.length), 0);
    const asked = tree.parents[node] < 0 ? 0 : node;
    zoom = asked > 0 && !tree.children(asked).length ? tree.parents[asked] : asked;
    pick = zoom === asked ? indexIn(state, "pick", tree.sizes.length) : asked;
    if (zoom === before && tree === treeBefore) markPick();
    else drawMap();
    const trail = crumbs(lineage(tree.parents, zoom), (node) => tileName(tree, node));
    trail.append(h("strong", {}, sizeText(tree.sizes[zoom])));
    fill(path, trail);
    grid.show(tree.children(zoom), pick);
    pane.show(pick, () => tileDetail(summary, table, tree, pick));
  }
  return { element, update, grid, keys: { Escape: zoomOut, Backspace: zoomOut } };
}
