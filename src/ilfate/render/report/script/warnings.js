// The compiler's trim and AOT warnings, under the lines of the user's that lead to them.

/** @param {WarningGroup} group */
function warningTitle({ at, uses }) {
  if (!at) return `${uses}, from no known line of yours`;
  return uses ? `${at} uses ${uses.split("(")[0]}` : at;
}

/** @param {WarningGroup} group */
function warningDetail(group) {
  return [
    h("h2", {}, wrappedName(warningTitle(group))),
    factList([
      ["In", group.method && methodLink(group.method)],
      ["Risk", group.risk],
      ["Fix", group.fix],
      ["Also from", group.alsoFrom.length > 0 && firstFew(group.alsoFrom, (at) => h("li", {}, at))],
    ]),
    h("h3", {}, plural(group.members.length, "warning")),
    firstFew(group.members, ({ code, message, about }) =>
      h("li", "entry", h("span", "tag", code), methodLink(about), h("div", "note", message)),
    ),
  ];
}

/** @param {Summary} summary @returns {Promise<View>} */
async function warningsView(summary) {
  const warnings = await loadWarnings();
  if (!warnings) return emptyView("Warnings are unknown", sentence(summary.gaps.warnings ?? ""));
  const { groups, gone } = warnings;
  const apart = gone ? `Left out: ${plural(gone, "warning")} about code that is not in the build.` : null;
  if (!groups.length) return emptyView("No warnings", apart ?? "The publish gave no trim or AOT warning.");
  const list = new Listing(
    {
      id: "warning-grid",
      label: "Lines with warnings",
      columns: [
        { title: "Warnings", kind: "number" },
        { title: "Your line", kind: "main" },
      ],
      cells: (item) => [
        countText(groups[item].members.length),
        h("div", {}, wrappedName(warningTitle(groups[item])), h("div", "note", groups[item].risk)),
      ],
    },
    "Select a line for its risk, its fix and its warnings.",
    (item) => warningDetail(groups[item]),
  );
  const lines = groups.filter(({ at }) => at).length;
  const title = `${plural(summary.compilerWarnings ?? 0, "warning")}${lines ? `, from ${plural(lines, "line")} of your code` : ""}`;
  const items = [...groups.keys()];
  return {
    element: h("div", "sheet", card(title, apart, list.element)),
    grid: list.grid,
    keys: { Escape: closeDetail },
    update: (state) => list.show(items, indexIn(state, "pick", items.length)),
  };
}
