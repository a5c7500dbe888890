// What changed since the baseline, and which of the user's methods caused it.

const GROWTH_CAUSES_SHOWN = 20;
const SHRUNK_SHOWN = 5;

/**
 * The rows add up to the headline, and those of its own direction come first.
 * @param {Summary} summary @param {Growth} growth
 * @param {{node: number, name: string, size: number}[]} shrunk What each assembly lost, the most first.
 */
function growthCausesCard(summary, { causes, unexplained, total }, shrunk) {
  if (!causes) {
    const why =
      "growth is traced only between two Native AOT builds that name their code, or two trimmed builds";
    return card("Causes", null, gapNote(summary.gaps.chains ?? why));
  }
  /** @typedef {[name: Child, size: number]} Line */
  const net = total[1] - total[0];
  const [others, lesser] = [causes.slice(GROWTH_CAUSES_SHOWN), shrunk.slice(SHRUNK_SHOWN)];
  /** @type {Line[]} */
  const gains = [
    ...causes
      .slice(0, GROWTH_CAUSES_SHOWN)
      .map((cause) => /** @type {Line} */ ([causeName(cause), cause.size])),
    [`Brought in by ${plural(others.length, "other method")} of yours`, sum(others.map(({ size }) => size))],
    ["New or larger, with no cause in your code", unexplained ?? 0],
  ];
  /** @type {Line[]} */
  const losses = [
    ...shrunk.slice(0, SHRUNK_SHOWN).map(({ node, name, size }) => {
      const link = h("a", { href: linkTo("growth", { node }) }, name);
      return /** @type {Line} */ ([h("span", {}, "Removed or smaller in ", link), size]);
    }),
    [`Removed or smaller in ${plural(lesser.length, "other part")}`, sum(lesser.map(({ size }) => size))],
  ];
  const lines = net < 0 ? [...losses, ...gains] : [...gains, ...losses];
  lines.push([
    "Everything else: tables, the packing of data, renamed code",
    net - sum(lines.map(([, size]) => size)),
  ]);
  const widest = Math.max(...lines.map(([, size]) => Math.abs(size)));
  const amount = (/** @type {number} */ size) =>
    h("data", { value: String(size), title: plural(size, "byte") }, deltaText(size));
  const rows = lines
    .filter(([, size]) => size)
    .map(([name, size]) => [name, amount(size), bar(Math.abs(size) / widest, size > 0 ? "grown" : "shrunk")]);
  const title = net
    ? `Why it ${net > 0 ? "grew" : "shrank"} by ${sizeText(Math.abs(net))}`
    : "Its size is as before";
  return (
    rows.length > 0 &&
    card(
      title,
      causes.length
        ? "A method of yours stands for the new and larger methods, types and data that it brought in."
        : null,
      smallTable(
        [
          ["Cause", "wide"],
          ["Change", "number"],
          ["", "chart"],
        ],
        [...rows, [h("strong", {}, "In all"), h("strong", {}, amount(net)), null]],
      ),
    )
  );
}

/** @param {Changes["inlining"]} calls */
function inliningChangesCard(calls) {
  const rows = calls.map(({ caller, callee, inlined, reason, at }) => [
    h("div", {}, methodLink(callee, listedName), placeNote(at, "in", caller.name)),
    inlined ? `inlined; was refused: ${reason}` : `refused: ${reason}`,
  ]);
  return (
    rows.length > 0 &&
    card(`Inlining changed for ${plural(rows.length, "call")}`, null, smallTable([["Call"], ["Now"]], rows))
  );
}

/** A changed method as the new build has it. @param {Summary} summary @param {string} assembly @param {string} name */
async function changedMethod(summary, assembly, name) {
  const [tree, table] = await Promise.all([loadTree(), loadMethods()]);
  if (!table || !name.includes("::")) return [];
  const tile = tree.names.findIndex(
    (each, node) => each === name && tree.names[lineage(tree.parents, node)[1]] === assembly,
  );
  const row =
    tile < 0
      ? table.names.findIndex((each, at) => each === name && table.assemblyOf[at] === assembly)
      : tree.methods[tile];
  if (row >= 0 && table.names[row] === name) return methodDetail(summary, table, row).slice(1);
  if (tile >= 0) return tileDetail(summary, table, tree, tile).slice(1);
  const search = h("a", { href: linkTo("methods", { q: name }) }, "Look for its method");
  return [h("p", "note", "The new build has no code of this name. ", search)];
}

/** @param {Growth} growth */
function settingsCard({ settings }) {
  const rows = settings.map((each) => [
    h("span", {}, h("span", "tag", each.kind), h("span", "code", each.name)),
    each.old ?? "(none)",
    each.new ?? "(none)",
  ]);
  return (
    rows.length > 0 && card("What else changed", null, smallTable([["Setting"], ["Old"], ["New"]], rows))
  );
}

/** @param {NonNullable<Changes["fates"]>} fates */
function fateChanges(fates) {
  return new Grid({
    id: "fate-grid",
    label: "Methods with another fate",
    columns: [{ title: "Method", kind: "main" }, { title: "Old" }, { title: "New" }],
    cells: (item) => [
      listedName(fates[item].method.name),
      fateBadge(fates[item].old),
      fateBadge(fates[item].new),
    ],
    select: (fate) => adjust({ fate }),
    open(fate) {
      const { name, row } = fates[fate].method;
      history.replaceState(history.state, "", amended({ fate }));
      location.assign(linkTo("methods", row === null ? { q: name } : { row }));
    },
  });
}

/** @param {Summary} summary @returns {Promise<View>} */
async function growthView(summary) {
  const [growth, changes] = [summary.growth, await unpack("changes")];
  if (!growth || !changes) {
    return emptyView("No baseline", "Write the report with --baseline OLD to see what grew, and why.");
  }
  const { names } = changes;
  const parents = summed(changes.parents);
  const delta = (/** @type {number} */ node) => changes.new[node] - changes.old[node];
  const children = childLists(parents, (node) => Math.abs(delta(node)));
  const nameOf = (/** @type {number} */ node) =>
    parents[parents[node]] > 0 ? relativeName(names[node], names[parents[node]]) : names[node];
  /** @type {(node: number) => number} */
  const lost = (node) => (children(node).length ? sum(children(node).map(lost)) : Math.min(delta(node), 0));
  const shrunk = children(0)
    .map((node) => ({ node, name: names[node], size: lost(node) }))
    .filter(({ size }) => size)
    .sort((a, b) => a.size - b.size);
  const detail = (/** @type {number} */ node) => [
    h("h2", {}, wrappedName(names[node])),
    h(
      "p",
      {},
      sentence(
        `${cell(changes.changes, node)}: ${countText(changes.old[node])} to ${plural(changes.new[node], "byte")}`,
      ),
    ),
    later(changedMethod(summary, names[lineage(parents, node)[1]], names[node])),
  ];
  let [zoom, largest] = [0, 1];
  const list = new Listing(
    {
      id: "change-grid",
      label: "Changes, largest first",
      columns: [
        { title: "Name", kind: "main" },
        { title: "Old", kind: "number note minor" },
        { title: "New", kind: "number note minor" },
        { title: "Change", kind: "number" },
        { title: "", kind: "minor" },
      ],
      cells(node) {
        const change = cell(changes.changes, node);
        return [
          h("span", children(node).length ? "opens" : "", listedName(nameOf(node))),
          change === "added" ? "–" : sizeText(changes.old[node]),
          change === "removed" ? "–" : sizeText(changes.new[node]),
          deltaText(delta(node)),
          bar(Math.abs(delta(node)) / largest, delta(node) > 0 ? "grown" : "shrunk"),
        ];
      },
      open: (node) => (children(node).length ? advance({ node, pick: null }) : adjust({ pick: node })),
    },
    "Open a row down to a method, for its fate and the chain that keeps it in.",
    detail,
  );
  const path = h("div");
  const zoomOut = () => (zoom > 0 ? advance({ node: parents[zoom] || null, pick: zoom }) : closeDetail());
  const rows = names.length > 1 ? [path, list.element] : [h("p", {}, "No row changed in size.")];
  const [fates, fateItems] = [fateChanges(changes.fates ?? []), [...(changes.fates ?? []).keys()]];
  const element = h(
    "div",
    "sheet",
    ...growth.warnings.map(gapNote),
    h(
      "div",
      "figures",
      growth.file && changeFigure(growth.fileTitle, growth.file),
      String(growth.file) !== String(growth.total) && changeFigure("Measured", growth.total),
      growth.download && changeFigure("To download", growth.download),
      figure("Baseline", sizeText((growth.file ?? growth.total)[0]), growth.baseline),
    ),
    growthCausesCard(summary, growth, shrunk),
    card("Changes", growth.basis, ...rows),
    settingsCard(growth),
    fateItems.length > 0 &&
      card(`${plural(fateItems.length, "method")} with another fate`, null, h("div", "panel", fates.element)),
    inliningChangesCard(changes.inlining),
  );

  /** @param {URLSearchParams} state */
  function update(state) {
    const before = zoom;
    zoom = Math.max(indexIn(state, "node", names.length), 0);
    largest = Math.abs(delta(children(zoom)[0] ?? 0)) || 1;
    fill(path, crumbs(lineage(parents, zoom), nameOf));
    list.show(children(zoom), indexIn(state, "pick", names.length));
    fates.show(fateItems, indexIn(state, "fate", fateItems.length));
    if (zoom !== before) path.parentElement?.scrollIntoView({ block: "nearest" });
  }
  return { element, update, grid: list.grid, keys: { Escape: zoomOut, Backspace: zoomOut } };
}
