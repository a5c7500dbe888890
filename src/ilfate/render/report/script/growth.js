// What changed since the baseline, and which of the user's methods caused it.

const GROWTH_CAUSES_SHOWN = 20;

/** @param {Summary} summary @param {Growth} growth */
function growthCausesCard(summary, { causes, unexplained }) {
  if (!causes) {
    return card(
      "Causes",
      null,
      gapNote(summary.gaps.chains ?? "growth is traced only between Native AOT builds that name their code"),
    );
  }
  const others = causes.slice(GROWTH_CAUSES_SHOWN);
  const rest = others.reduce((sum, cause) => sum + cause.size, 0);
  return card(
    "Causes",
    "The methods of yours that brought in new and larger methods, types and data.",
    causes.length > 0 ? causeTable(causes.slice(0, GROWTH_CAUSES_SHOWN), deltaText) : h("p", {}, "None."),
    rest > 0 && h("p", "note", `${deltaText(rest)} goes back to ${plural(others.length, "other method")}.`),
    !!unexplained && h("p", "note", `${deltaText(unexplained)} has no cause in your code.`),
  );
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
function fateChangesCard(fates) {
  const items = fates.map((_, item) => item);
  const grid = new Grid({
    id: "fate-grid",
    label: "Methods with another fate",
    columns: [{ title: "Method" }, { title: "Old" }, { title: "New" }],
    cells: (item) => [
      shortenedName(fates[item].method.name),
      fateBadge(fates[item].old),
      fateBadge(fates[item].new),
    ],
    select: (item) => grid.show(items, item),
    open: (item) => location.assign(linkTo("methods", { row: fates[item].method.row })),
  });
  grid.show(items, -1);
  return card(`${plural(fates.length, "method")} with another fate`, null, grid.element);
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
  let [zoom, largest] = [0, 1];
  const grid = new Grid({
    id: "change-grid",
    label: "Changes, largest first",
    columns: [
      { title: "Name" },
      { title: "Old", kind: "number note minor" },
      { title: "New", kind: "number note minor" },
      { title: "Change", kind: "number" },
      { title: "", kind: "minor" },
    ],
    cells(node) {
      const change = cell(changes.changes, node);
      return [
        h("span", children(node).length ? "opens" : "", shortenedName(nameOf(node))),
        change === "added" ? "–" : sizeText(changes.old[node]),
        change === "removed" ? "–" : sizeText(changes.new[node]),
        deltaText(delta(node)),
        bar(Math.abs(delta(node)) / largest, delta(node) > 0 ? "grown" : "shrunk"),
      ];
    },
    select: (pick) => adjust({ pick }),
    open: (node) => (children(node).length ? advance({ node, pick: null }) : adjust({ pick: node })),
  });
  const path = h("div");
  const zoomOut = () => zoom > 0 && advance({ node: parents[zoom] || null, pick: zoom });
  onKeys(grid.element, { Escape: zoomOut, Backspace: zoomOut });
  const rows = names.length > 1 ? [path, grid.element] : [h("p", {}, "No row changed in size.")];
  const element = h(
    "div",
    "sheet",
    ...growth.warnings.map(gapNote),
    h(
      "div",
      "figures",
      growth.file && changeFigure("On disk", growth.file),
      changeFigure("Measured", growth.total),
      figure("Baseline", sizeText((growth.file ?? growth.total)[0]), growth.baseline),
    ),
    growthCausesCard(summary, growth),
    card("Changes", growth.basis, ...rows),
    settingsCard(growth),
    !!changes.fates?.length && fateChangesCard(changes.fates),
  );

  /** @param {URLSearchParams} state */
  function update(state) {
    zoom = Math.max(indexIn(state, "node", names.length), 0);
    largest = Math.abs(delta(children(zoom)[0] ?? 0)) || 1;
    fill(path, crumbs(lineage(parents, zoom), nameOf));
    grid.show(children(zoom), indexIn(state, "pick", names.length));
  }
  return { element, update };
}
