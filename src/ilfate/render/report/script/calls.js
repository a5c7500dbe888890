// How many methods each virtual or interface call of the application can reach.

/** @param {PolymorphicCall} call */
function polymorphicCall({ callee, caller, at, sites, open, targetCount, targets }) {
  const hidden = targetCount - targets.length;
  return h(
    "details",
    {},
    h(
      "summary",
      {},
      h("strong", {}, `${countText(targetCount)}${open ? "+" : ""}`),
      shortenedName(callee.name),
    ),
    h(
      "p",
      "note",
      "In ",
      methodLink(caller),
      at && ` at ${at}`,
      sites > 1 && `, and at ${plural(sites - 1, "more site")}`,
    ),
    h(
      "ul",
      {},
      ...targets.map((target) => h("li", {}, methodLink(target, shortenedName))),
      hidden > 0 && h("li", "note", `${countText(hidden)} more; 'ilfate calls' lists all.`),
    ),
  );
}

/** @param {Summary} summary @returns {Promise<View>} */
async function callsView(summary) {
  const calls = await unpack("calls");
  if (!calls) return emptyView("No call sites", sentence(summary.gaps.calls ?? ""));
  const counts = calls.histogram.map(([, sites]) => sites);
  const [total, tallest] = [counts.reduce((sum, sites) => sum + sites, 0), Math.max(...counts)];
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
    "The virtual and interface calls in the application's live IL, by the number of methods that each can reach.",
    calls.noPreexist && `It leaves out ${plural(calls.noPreexist, "site")} whose receiver does not preexist.`,
    calls.openSites &&
      `For ${plural(calls.openSites, "site")} the count is a lower bound: outside code can add targets.`,
  ];
  const figures = h(
    "div",
    "figures",
    figure("Call sites", countText(total), "whose receiver preexists"),
    total > 0 && figure("With one target", shareText(single, total), plural(single, "site")),
    figure(
      "Live methods",
      countText(calls.liveMethods),
      `and ${plural(calls.liveClasses, "live class", "live classes")}`,
    ),
  );
  const columns = h(
    "div",
    "columns",
    card(
      "Call-site morphicity",
      notes.filter(Boolean).join(" "),
      total ? histogram : h("p", {}, "No site to count."),
    ),
    card(
      "Most polymorphic calls",
      calls.polymorphic.length
        ? "By number of targets; + marks a lower bound."
        : "No call has more than one target.",
      ...calls.polymorphic.map(polymorphicCall),
    ),
  );
  return { element: h("div", "sheet", figures, columns) };
}
