// A trace's compilations: a chart over time, and a table of those in the range shown.

const NARROWEST = 50;

/** @param {Timeline} trace @param {number} start As it is shown. @param {number} item */
function compilationDetail(trace, start, item) {
  const [row, duration] = [trace.methods[item], trace.shownDurations[item]];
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
      ["Cause", cell(trace.tracing, item) && "tracing itself; an untraced run would not compile it here"],
      [
        "In the build",
        row === null
          ? "not found, or not told from an overload"
          : h("a", { href: linkTo("methods", { row }) }, "show its fate"),
      ],
    ]),
  ];
}

/** @param {TraceTotals} totals */
function totalsText({ methods, all, tracing, unfinished }) {
  const sentences = [
    `${plural(methods, "method")}, ${plural(all[0], "compilation")}, ${millisecondsText(all[1])} ms in the JIT.`,
    tracing[0] &&
      `Tracing itself caused ${countText(tracing[0])} of them (${millisecondsText(tracing[1])} ms), drawn as low bars.`,
    unfinished && `The trace lacks the end, and so the time, of ${countText(unfinished)}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Timeline} trace @param {TraceTotals} totals @param {Child} chooser @returns {Required<View>} */
function traceView(trace, totals, chooser) {
  const [starts, shownStarts] = [summed(trace.starts), summed(trace.shownStarts)];
  const endOf = (/** @type {number} */ item) => starts[item] + (trace.elapsed[item] ?? 0);
  const end = starts.reduce((last, _, item) => Math.max(last, endOf(item)), NARROWEST);
  const lowerNames = trace.names.values.map((name) => name.toLowerCase());
  const names = new Names(
    trace.names.values,
    (item) => trace.names.codes[item],
    (item) => cell(trace.assemblies, item) ?? "",
  );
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

  /** @param {number} from @param {number} to @returns {Settings} */
  function range(from, to) {
    const length = Math.min(Math.max(Math.round(to - from), NARROWEST), end);
    const first = Math.max(0, Math.min(Math.round(from), end - length));
    return length === end ? { from: null, to: null } : { from: first / 1000, to: (first + length) / 1000 };
  }
  const zoom = (/** @type {number} */ from, /** @type {number} */ to) => advance(range(from, to));

  // A browser ignores a page that changes its address at every movement, so the chart moves ahead of the link.
  let panning = 0;
  /** @param {number} from @param {number} to */
  function pan(from, to) {
    const settings = range(from, to);
    const state = new URLSearchParams(amended(settings).split("?")[1]);
    update(state);
    clearTimeout(panning);
    panning = setTimeout(() => element.isConnected && adjust(settings), 120);
  }

  /** Zoom about the selection, or else about the middle. @param {number} factor */
  const scale = (factor) => () => {
    const { state } = currentRoute();
    const [[from, to], pick] = [rangeOf(state), indexIn(state, "pick", starts.length)];
    const middle = pick < 0 ? (from + to) / 2 : (starts[pick] + endOf(pick)) / 2;
    zoom(middle - (factor * (to - from)) / 2, middle + (factor * (to - from)) / 2);
  };

  /** @param {number} share Of the range. */
  const slide = (share) => () => {
    const [from, to] = rangeOf(currentRoute().state);
    zoom(from + share * (to - from), to + share * (to - from));
  };

  const search = dependingOn(["q", "sort"], (state) => names.find(state.get("q") ?? "", orders.rows(state)));
  const find = dependingOn(["q", "sort", "from", "to"], (state) => {
    const [from, to] = rangeOf(state);
    return search(state).rows.filter((item) => starts[item] <= to && endOf(item) >= from);
  });
  const select = (/** @type {number} */ item) => adjust({ pick: item < 0 ? null : item });
  const lanes = new Lanes(trace, totals, starts, { zoom, pan, select });
  const grid = new Grid({
    id: "jit-grid",
    label: "Compilations",
    columns: [
      { title: "At ms", kind: "number note", sort: "start" },
      { title: "JIT ms", kind: "number", sort: "time" },
      { title: "Tier", sort: "tier" },
      { title: "Method", kind: "main", sort: "name" },
      { title: "Thread", kind: "number note minor", sort: "thread" },
    ],
    cells: (item) => [
      millisecondsText(shownStarts[item]),
      millisecondsText(trace.shownDurations[item]),
      legendKey(cell(trace.tiers, item) ?? "data", tierName(cell(trace.tiers, item))),
      h(
        "div",
        {},
        cell(trace.tracing, item) && h("span", "tag", "tracing"),
        listedName(cell(trace.names, item)),
      ),
      String(cell(trace.threads, item)),
    ],
    select,
    sort: (key) => orders.toggle(key),
  });
  const field = searchField("Search compilations", grid.element);
  const [zoomIn, zoomOut, reset] = [scale(0.5), scale(2), () => zoom(0, end)];
  const zooms = h(
    "div",
    "segments",
    button({}, zoomIn, "Zoom in"),
    button({}, zoomOut, "Zoom out"),
    button({}, reset, "Whole trace"),
    button({ "aria-label": "Earlier" }, slide(-0.5), "‹"),
    button({ "aria-label": "Later" }, slide(0.5), "›"),
  );
  const shares = totals.tiers.map(([tier, count, time]) =>
    legendKey(
      tier ?? "data",
      `${tierName(tier)}: ${countText(count)}${time ? ` in ${millisecondsText(time)} ms` : ""}`,
    ),
  );
  const chart = h(
    "div",
    "panel across",
    h("p", "totals", totalsText(totals)),
    ...totals.warnings.map(gapNote),
    lanes.element,
    h("p", "status", ...shares),
  );
  const status = h("p", { class: "status", role: "status" });
  const pane = new Pane(
    "Drag across the chart to zoom in, and along its axis to pan. Select a compilation for its details.",
  );
  const tools = h("div", "tools", field, zooms, chooser);
  const element = h(
    "div",
    "workspace charted",
    tools,
    chart,
    h("div", "panel", grid.element, status),
    pane.element,
  );
  const keys = {
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: reset,
    "[": slide(-0.5),
    "]": slide(0.5),
    Escape: closeDetail,
  };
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
    const { note } = search(state);
    const time = Math.round(sum(items.map((item) => trace.durations[item] ?? 0)) / 1000);
    const part =
      items.length < starts.length && ` of ${countText(starts.length)}, about ${countText(time)} ms`;
    const count = h("span", {}, plural(items.length, "compilation"), part, note && `, ${note}`);
    fill(status, count, h("span", "keys", "+ − zoom · [ ] pan · 0 whole trace"));
    pane.show(selected, () => compilationDetail(trace, shownStarts[selected], selected));
  }
  return { element, update, grid, keys };
}

/** @param {Summary} summary @returns {Promise<View>} */
async function timelineView({ jit }) {
  const traces = await unpack("timelines");
  if (!traces.length) {
    const how =
      "Record one with 'ilfate jit --save FILE -- COMMAND', and write the report with --trace FILE.";
    return emptyView("No trace", how);
  }
  const numbers = traces.map((_, number) => String(number));
  const views = traces.map((trace, number) => {
    if (traces.length === 1) return traceView(trace, jit[0], h("span", "note", jit[0].name));
    const chooser = new Toggles("Traces", "chips", numbers, (to) =>
      location.assign(linkTo("timeline", { trace: to })),
    );
    chooser.show(
      (each) => Number(each) === number,
      (each) => [jit[Number(each)].name],
    );
    return traceView(trace, jit[number], chooser.element);
  });
  const element = h("div", "frame");
  let [view] = views;
  return {
    element,
    get grid() {
      return view.grid;
    },
    get keys() {
      return view.keys;
    },
    update(state) {
      view = views[Math.max(indexIn(state, "trace", views.length), 0)];
      if (element.firstChild !== view.element) fill(element, view.element);
      view.update(state);
    },
  };
}
