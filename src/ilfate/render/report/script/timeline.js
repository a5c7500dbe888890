// A trace's compilations: a chart over time, and a table of those in the range shown.

const NARROWEST = 50;

/** @param {Timeline} trace @param {number} start @param {number} item */
function compilationDetail(trace, start, item) {
  const [row, duration] = [trace.methods[item], trace.durations[item]];
  const bytes = (/** @type {number | null} */ size) => size !== null && plural(size, "byte");
  return [
    h("h2", {}, wrappedName(cell(trace.names, item))),
    factList([
      ["Assembly", cell(trace.assemblies, item)],
      [
        "Tier",
        `${tierName(cell(trace.tiers, item))}, ${cell(trace.first, item) ? "first" : "a later"} compilation`,
      ],
      ["Start", `${millisecondsText(start)} ms`],
      ["In the JIT", duration === null ? "its end is not in the trace" : `${millisecondsText(duration)} ms`],
      ["Thread", `${cell(trace.threads, item)}${cell(trace.background, item) ? ", in the background" : ""}`],
      ["IL", bytes(trace.ilSizes[item])],
      ["Code", bytes(trace.nativeSizes[item])],
      ["Cause", cell(trace.tracing, item) && "switching the trace on"],
      [
        "In the build",
        row === null
          ? "not found, or not told from an overload"
          : h("a", { href: linkTo("methods", { row }) }, "show its fate"),
      ],
    ]),
  ];
}

/** @param {Timeline} trace @param {Child} chooser @returns {Required<View>} */
function traceView(trace, chooser) {
  const starts = summed(trace.starts);
  const endOf = (/** @type {number} */ item) => starts[item] + (trace.elapsed[item] ?? 0);
  const end = starts.reduce((last, _, item) => Math.max(last, endOf(item)), NARROWEST);
  const lowerNames = trace.names.values.map((name) => name.toLowerCase());
  const orders = new Orders(
    starts.length,
    {
      start: (item) => starts[item],
      time: (item) => trace.durations[item] ?? -1,
      tier: (item) => tierName(cell(trace.tiers, item)),
      name: (item) => lowerNames[trace.names.codes[item]],
      thread: (item) => cell(trace.threads, item),
    },
    ["start", "-time"],
  );

  /** The link has milliseconds. @param {URLSearchParams} state */
  function rangeOf(state) {
    const [from, to] = ["from", "to"].map((name) => Math.round(Number(state.get(name) ?? Number.NaN) * 1000));
    return from >= 0 && from < to && to <= end ? [from, to] : [0, end];
  }

  /** @param {number} from @param {number} to */
  function zoom(from, to) {
    const length = Math.min(Math.max(Math.round(to - from), NARROWEST), end);
    const first = Math.max(0, Math.min(Math.round(from), end - length));
    advance(length === end ? { from: null, to: null } : { from: first / 1000, to: (first + length) / 1000 });
  }

  /** Move each end by a share of the range. @param {number} left @param {number} right */
  const stretch = (left, right) => () => {
    const [from, to] = rangeOf(currentRoute().state);
    zoom(from + left * (to - from), to + right * (to - from));
  };

  const find = dependingOn(["q", "sort", "from", "to"], (state) => {
    const [[from, to], matches] = [rangeOf(state), matcher(state.get("q") ?? "")];
    return orders
      .rows(state)
      .filter((item) => starts[item] <= to && endOf(item) >= from)
      .filter((item) => matches(lowerNames[trace.names.codes[item]], cell(trace.assemblies, item) ?? ""));
  });
  const select = (/** @type {number} */ item) => adjust({ pick: item < 0 ? null : item });
  const lanes = new Lanes(trace, starts, { zoom, select });
  const grid = new Grid({
    id: "jit-grid",
    label: "Compilations",
    columns: [
      { title: "At ms", kind: "number note", sort: "start" },
      { title: "JIT ms", kind: "number", sort: "time" },
      { title: "Tier", kind: "minor", sort: "tier" },
      { title: "Method", sort: "name" },
      { title: "Thread", kind: "number note minor", sort: "thread" },
    ],
    cells: (item) => [
      millisecondsText(starts[item]),
      millisecondsText(trace.durations[item]),
      legendKey(cell(trace.tiers, item) ?? "data", tierName(cell(trace.tiers, item))),
      shortenedName(cell(trace.names, item)),
      String(cell(trace.threads, item)),
    ],
    select,
    sort: (key) => orders.toggle(key),
  });
  const field = searchField("Search compilations", grid.element);
  const [zoomIn, zoomOut, reset] = [stretch(0.25, -0.25), stretch(-0.5, 0.5), () => zoom(0, end)];
  const zooms = h(
    "div",
    "segments",
    button({}, zoomIn, "Zoom in"),
    button({}, zoomOut, "Zoom out"),
    button({}, reset, "Whole trace"),
  );
  const shares = trace.tierShares.map(([tier, count, time]) =>
    legendKey(
      tier ?? "data",
      `${tierName(tier)}: ${countText(count)}${time ? ` in ${millisecondsText(time * 1000)} ms` : ""}`,
    ),
  );
  const chart = h(
    "div",
    "panel across",
    ...trace.warnings.map(gapNote),
    lanes.element,
    h("p", "status", ...shares),
  );
  const status = h("p", { class: "status", role: "status" });
  const pane = new Pane("Drag across the chart to zoom in, and select a compilation for its details.");
  const tools = h("div", "tools", field, zooms, chooser);
  const element = h(
    "div",
    "workspace charted",
    tools,
    chart,
    h("div", "panel", grid.element, status),
    pane.element,
  );
  onKeys(element, {
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: reset,
    "[": stretch(-0.5, -0.5),
    "]": stretch(0.5, 0.5),
  });
  lanes.element.addEventListener("click", () => grid.element.focus({ preventScroll: true }));

  /** @param {URLSearchParams} state */
  function update(state) {
    const [items, [from, to], selected] = [
      find(state),
      rangeOf(state),
      indexIn(state, "pick", starts.length),
    ];
    const { key, descending } = orders.chosen(state);
    field.value = state.get("q") ?? "";
    lanes.show({ items, from, to, selected });
    grid.showOrder(key, descending);
    grid.show(items, selected);
    const count = h("span", {}, plural(items.length, "compilation"));
    fill(status, count, h("span", "keys", "+ − zoom · [ ] pan · 0 whole trace"));
    pane.show(selected, () => compilationDetail(trace, starts[selected], selected));
  }
  return { element, update };
}

/** @returns {Promise<View>} */
async function timelineView() {
  const traces = await unpack("timelines");
  if (!traces.length) {
    const how =
      "Record one with 'ilfate jit --save FILE -- COMMAND', and write the report with --trace FILE.";
    return emptyView("No trace", how);
  }
  const numbers = traces.map((_, number) => String(number));
  const views = traces.map((trace, number) => {
    if (traces.length === 1) return traceView(trace, h("span", "note", trace.name));
    const chooser = new Toggles("Traces", "segments", numbers, (to) =>
      location.assign(linkTo("timeline", { trace: to })),
    );
    chooser.show(
      (each) => Number(each) === number,
      (each) => [traces[Number(each)].name],
    );
    return traceView(trace, chooser.element);
  });
  const element = h("div", "frame");

  /** @param {URLSearchParams} state */
  function update(state) {
    const view = views[Math.max(indexIn(state, "trace", views.length), 0)];
    if (element.firstChild !== view.element) fill(element, view.element);
    view.update(state);
  }
  return { element, update };
}
