// The calls in the user's code that were not inlined, and what can be done about each.

/** @param {Refusal} refusal @param {(method: Reference) => HTMLElement} write */
function calleeOf({ callee }, write) {
  return callee ? write(callee) : h("span", "note", "an indirect call");
}

/** @param {Inlining} inlining @param {Refusal} refusal */
function refusalDetail({ reasons }, refusal) {
  const [{ root, caller, at }, { reason, advice }] = [refusal, reasons[refusal.reason]];
  return [
    h("h2", {}, calleeOf(refusal, methodLink)),
    factList([
      ["Called in", caller ? methodLink(caller) : "any caller: the compiler judged the method itself"],
      ["At", at],
      ["Which is inlined into", caller && caller.name !== root.name && methodLink(root)],
      ["Reason", reason],
      ["What to do", advice && sentence(advice)],
    ]),
  ];
}

/** @param {Summary} summary @returns {Promise<View>} */
async function inliningView(summary) {
  const [inlining, totals] = [await loadInlining(), summary.inlining];
  if (!inlining || !totals) return emptyView("No inlining decisions", sentence(summary.gaps.inlining ?? ""));
  const { reasons, refusals } = inlining;
  const list = new Listing(
    {
      id: "refusal-grid",
      label: "Calls that were not inlined",
      columns: [{ title: "Call", kind: "main" }, { title: "Reason" }],
      cells(item) {
        const { caller, at, reason } = refusals[item];
        const callee = calleeOf(refusals[item], ({ name }) => listedName(name));
        return [h("div", {}, callee, caller && placeNote(at, "in", caller.name)), reasons[reason].reason];
      },
    },
    "Select a call for its reason, and what to do about it.",
    (item) => refusalDetail(inlining, refusals[item]),
  );
  const reasonTable = smallTable(
    [
      ["Reason", "wide"],
      ["Calls", "number"],
    ],
    reasons.map(({ reason, count, advice }, number) => [
      h(
        "div",
        {},
        h("a", { href: linkTo("inlining", { reason: number }) }, reason),
        advice && h("div", "note", sentence(advice)),
      ),
      countText(count),
    ]),
  );
  const filter = h("p", "note");
  const element = h(
    "div",
    "sheet",
    h(
      "div",
      "figures",
      figure("Inlined", countText(totals.inlined), "calls, in your projects' methods"),
      figure("Not inlined", countText(totals.refused), `for ${plural(reasons.length, "reason")}`),
    ),
    refusals.length > 0 && card("Calls that were not inlined", null, filter, list.element),
    refusals.length > 0 && card("Reasons", "In the compiler's words, the commonest first.", reasonTable),
  );
  const listed = dependingOn(["reason"], (state) => {
    const reason = indexIn(state, "reason", reasons.length);
    return [...refusals.keys()].filter((item) => reason < 0 || refusals[item].reason === reason);
  });
  let shown = -1;

  /** @param {URLSearchParams} state */
  function update(state) {
    const reason = indexIn(state, "reason", reasons.length);
    if (reason < 0) fill(filter, "Those in your own lines come first.");
    else fill(filter, `Only “${reasons[reason].reason}”. `, h("a", { href: linkTo("inlining") }, "Show all"));
    list.show(listed(state), indexIn(state, "pick", refusals.length));
    if (reason !== shown) filter.parentElement?.scrollIntoView({ block: "nearest" });
    shown = reason;
  }
  return { element, update, grid: list.grid, keys: { Escape: closeDetail } };
}
