// The table of every method.

/** @param {URLSearchParams} state */
function chosenFates(state) {
  return state.get("fate")?.split(" ") ?? [];
}

/** @param {string} fate */
function toggleFate(fate) {
  const chosen = chosenFates(currentRoute().state);
  adjust({
    fate: (chosen.includes(fate) ? chosen.filter((name) => name !== fate) : [...chosen, fate]).join(" "),
  });
}

/**
 * Return the function that finds the rows which a link asks for.
 * @param {Summary} summary @param {MethodTable} table @param {Orders} orders
 */
function methodFinder(summary, table, orders) {
  const isOwn = (/** @type {number} */ row) => row < table.applicationRows;
  const names = new Names(
    table.names,
    (row) => row,
    (row) => table.assemblyOf[row],
  );
  const search = dependingOn(["q", "sort"], (state) => {
    const [query, rows] = [state.get("q") ?? "", orders.rows(state)];
    const named = names.find(query, rows);
    const held = query && !named.rows.length ? methodsAt(table, query) : new Set();
    return held.size
      ? { rows: rows.filter((row) => held.has(row)), note: "by address, token or symbol" }
      : named;
  });
  const found = (/** @type {URLSearchParams} */ state) => search(state).rows;
  const within = (/** @type {boolean} */ wide) =>
    dependingOn(["q", "sort", "fate"], (state) => {
      const chosen = chosenFates(state);
      const wanted = summary.fates.map(({ name }) => !chosen.length || chosen.includes(name));
      const inScope = wide ? found(state) : found(state).filter(isOwn);
      const counts = summary.fates.map(() => 0);
      for (const row of inScope) counts[table.fates[row]]++;
      return { wide, counts, rows: inScope.filter((row) => wanted[table.fates[row]]) };
    });
  const [application, everything] = [within(false), within(true)];
  return (/** @type {URLSearchParams} */ state, /** @type {number} */ selected) => {
    const [own, all] = [application(state), everything(state)];
    // As on the command line, the framework is listed when nothing else would be.
    const needsAll = summary.framework || !isOwn(selected) || (!own.rows.length && all.rows.length > 0);
    const scope = state.get("scope") ?? (needsAll ? "all" : "application");
    return { ...(scope === "all" ? all : own), total: all.rows.length, note: search(state).note };
  };
}

/** @param {Summary} summary @returns {Promise<View>} */
async function methodsView(summary) {
  const table = await loadMethods();
  if (!table) return emptyView("No method has a name", sentence(summary.gaps.methods ?? ""));
  const lowerNames = once(() => table.names.map((name) => name.toLowerCase()));
  const orders = new Orders(
    table.names.length,
    {
      size: (row) => table.sizes[row] ?? -1,
      fate: (row) => table.fates[row],
      name: (row) => lowerNames()[row],
      assembly: (row) => table.assemblyOf[row],
    },
    ["-size"],
  );
  const find = methodFinder(summary, table, orders);
  const grid = new Grid({
    id: "method-grid",
    label: "Methods",
    columns: [
      { title: summary.isOnlyIL ? "IL bytes" : "Bytes", kind: "number", sort: "size" },
      { title: "Fate", sort: "fate" },
      { title: "Method", kind: "main", sort: "name" },
      { title: "Assembly", kind: "note minor", sort: "assembly" },
    ],
    cells(row) {
      const [fate, size] = [summary.fates[table.fates[row]].name, table.sizes[row]];
      const bytes = fate === "ambiguous" ? `(${countText(size)})` : countText(size);
      return [!!size && bytes, fateBadge(fate), listedName(table.names[row]), table.assemblyOf[row]];
    },
    // Picking one of the application's methods must not narrow a list that a framework method had widened.
    select(row) {
      const { state } = currentRoute();
      const before = find(state, indexIn(state, "row", table.names.length)).wide;
      adjust(before === find(state, row).wide ? { row } : { row, scope: "all" });
    },
    sort: (key) => orders.toggle(key),
  });
  const field = searchField("Search methods", grid.element);
  const scopes = new Toggles("Assemblies", "segments", ["application", "all"], (scope) => adjust({ scope }));
  const names = summary.fates.map(({ name }) => name);
  const present = summary.fates.filter((fate) => fate.application + fate.framework).map(({ name }) => name);
  const fates = new Toggles("Fates", "chips", present, toggleFate);
  const status = h("p", { class: "status", role: "status" });
  const pane = new Pane("Select a method for its evidence, and for the chain of reasons that keeps it in.");
  const tools = h("div", "tools", field, scopes.element, fates.element);
  const element = h("div", "workspace", tools, h("div", "panel", grid.element, status), pane.element);

  /** @param {URLSearchParams} state */
  function update(state) {
    if (!table) return;
    const selected = indexIn(state, "row", table.names.length);
    const { rows, counts, wide, total, note } = find(state, selected);
    const { key, descending } = orders.chosen(state);
    field.value = state.get("q") ?? "";
    scopes.show(
      (scope) => (scope === "all") === wide,
      (scope) => [scope === "all" ? "With framework" : "Application"],
    );
    fates.show(
      (fate) => chosenFates(state).includes(fate),
      (fate) => [fateBadge(fate), h("span", "note", countText(counts[names.indexOf(fate)]))],
    );
    grid.showOrder(key, descending);
    grid.show(rows, selected);
    const more = total - rows.length;
    fill(
      status,
      h("span", {}, rows.length ? plural(rows.length, "method") : "No method matches", note && `, ${note}`),
      more > 0 && h("a", { href: amended({ scope: "all" }) }, `${countText(more)} more in the framework`),
      h("span", "keys", "/ search · ↑ ↓ select"),
    );
    pane.show(selected, () => methodDetail(summary, table, selected));
  }
  return { element, update, grid, keys: { Escape: closeDetail } };
}
