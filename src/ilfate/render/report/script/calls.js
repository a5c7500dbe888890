// How many methods each virtual or interface call of the application can reach.

/** @param {PolymorphicCall} call */
function callDetail({ callee, caller, at, sites, open, targetCount, targets }) {
  const hidden = targetCount - targets.length;
  return [
    h("h2", {}, methodLink(callee)),
    factList([
      ["Called in", methodLink(caller)],
      ["At", at],
      ["And at", sites > 1 && plural(sites - 1, "more site")],
    ]),
    h("h3", {}, `${open ? "At least " : ""}${plural(targetCount, "target")}`),
    h(
      "ul",
      {},
      ...targets.map((target) => h("li", "entry", methodLink(target))),
      hidden > 0 && h("li", "note", `${countText(hidden)} more; 'ilfate calls' lists all.`),
    ),
  ];
}

/** @param {Summary} summary @returns {Promise<View>} */
async function callsView(summary) {
  const calls = await unpack("calls");
  if (!calls) return emptyView("No call sites", sentence(summary.gaps.calls ?? ""));
  const { polymorphic, polymorphicCount } = calls;
  const counts = calls.histogram.map(([, sites]) => sites);
  const [total, tallest] = [sum(counts), Math.max(...counts)];
  const single = calls.histogram.find(([targets]) => targets === "1")?.[1] ?? 0;
  const histogram = smallTable(
    [
      ["Targets", "number"],
      ["Sites", "number"],
      ["Share", "number note"],
      ["", "wide"],
    ],
    calls.histogram.map(([targets, sites]) => [
      targets,
      countText(sites),
      shareText(sites, total),
      bar(sites / tallest),
    ]),
  );
  const notes = [
    "Every virtual and interface call in the application's live IL, as 'ilfate calls --no-preexistence' counts them.",
    calls.openSites &&
      `For ${plural(calls.openSites, "site")} the count is a lower bound: outside code can add targets.`,
  ];
  const figures = h(
    "div",
    "figures",
    figure("Call sites", countText(total), "virtual and interface"),
    total > 0 && figure("With one target", shareText(single, total), plural(single, "site")),
    figure(
      "Live methods",
      countText(calls.liveMethods),
      `and ${plural(calls.liveClasses, "live class", "live classes")}`,
    ),
  );
  const list = new Listing(
    {
      id: "call-grid",
      label: "Calls with several targets",
      columns: [
        { title: "Targets", kind: "number" },
        { title: "Sites", kind: "number note" },
        { title: "Call", kind: "main" },
      ],
      cells(item) {
        const { targetCount, open, sites, callee, caller, at } = polymorphic[item];
        return [
          `${countText(targetCount)}${open ? "+" : ""}`,
          countText(sites),
          h("div", {}, listedName(callee.name), placeNote(at, "in", caller.name)),
        ];
      },
    },
    "Select a call for the methods that it can reach.",
    (item) => callDetail(polymorphic[item]),
  );
  const items = [...polymorphic.keys()];
  const extent =
    items.length < polymorphicCount
      ? `The first ${countText(items.length)} of ${countText(polymorphicCount)}; 'ilfate calls' lists all.`
      : `All ${plural(polymorphicCount, "call")}.`;
  const element = h(
    "div",
    "sheet",
    figures,
    items.length
      ? card("Calls with several targets", `${extent} + marks a lower bound.`, list.element)
      : card("Calls with several targets", "No call has more than one target."),
    card(
      "Sites by number of targets",
      notes.filter(Boolean).join(" "),
      total ? histogram : h("p", {}, "No site to count."),
    ),
  );
  return {
    element,
    grid: list.grid,
    keys: { Escape: closeDetail },
    update: (state) => list.show(items, indexIn(state, "pick", items.length)),
  };
}
