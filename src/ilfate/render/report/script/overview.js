// The first page: size, fates, the largest causes, and what the report rests on.

/** @param {Cause} cause */
function causeName({ method, uses, at }) {
  return h("div", {}, methodLink(method, listedName), placeNote(at, "through", uses));
}

/** @param {string} label @param {[number, number]} sizes */
function changeFigure(label, [before, after]) {
  const share = before && after !== before ? `, ${shareText(Math.abs(after - before), before)}` : "";
  const way = share && (after > before ? " more" : " less");
  return figure(label, deltaText(after - before), `${sizeText(before)} to ${sizeText(after)}${share}${way}`);
}

/** Each trace is a run of its own, so they are never added up. @param {TraceTotals} trace @param {number} number */
function traceFigure({ name, all, tracing, isPartial }, number) {
  const time = `${isPartial ? "≥ " : ""}${millisecondsText(all[1])} ms`;
  const caused = tracing[0] ? `, ${countText(tracing[0])} caused by tracing` : "";
  return figure(
    `In the JIT: ${name}`,
    h("a", { href: linkTo("timeline", { trace: number || null }) }, time),
    `${plural(all[0], "compilation")}${caused}${isPartial ? "; the trace is incomplete" : ""}`,
  );
}

/** @param {Summary} summary */
function headlines(summary) {
  const { fileSize, downloadSize, total, applicationSize, fates, gaps, growth, jit, compilerWarnings } =
    summary;
  const count = (/** @type {Summary["fates"]} */ some) =>
    sum(some.map((fate) => fate.application + fate.framework));
  const present = summary.isOnlyIL ? ["kept", "rewritten", "stubbed", "jit"] : ["compiled"];
  const compiled = count(fates.filter(({ name }) => present.includes(name)));
  return h(
    "div",
    "figures",
    fileSize === null
      ? figure("Measured", sizeText(total), "the binary is not at hand")
      : figure(summary.fileTitle, sizeText(fileSize), plural(fileSize, "byte")),
    downloadSize !== null && figure("To download", sizeText(downloadSize), "as Brotli"),
    !gaps.methods &&
      figure(
        "Application",
        sizeText(applicationSize),
        `${shareText(applicationSize, total)} of ${sizeText(total)} measured`,
      ),
    !gaps.methods &&
      figure(
        summary.isOnlyIL ? "Methods with IL" : "Methods compiled",
        countText(compiled),
        `of ${countText(count(fates))} listed`,
      ),
    growth && changeFigure("Since the baseline", growth.file ?? growth.total),
    compilerWarnings !== null &&
      figure(
        "Warnings",
        h("a", { href: linkTo("warnings") }, countText(compilerWarnings)),
        "about trimming and AOT",
      ),
    ...jit.map(traceFigure),
  );
}

/** @param {Summary} summary */
function fatesCard({ fates, gaps, isOnlyIL }) {
  if (gaps.methods) return card("Fates", null, gapNote(gaps.methods));
  const most = Math.max(...fates.map((fate) => fate.application));
  const count = (
    /** @type {string} */ fate,
    /** @type {number} */ methods,
    /** @type {string | null} */ scope,
  ) => methods > 0 && h("a", { href: linkTo("methods", { fate, scope }) }, countText(methods));
  const rows = fates
    .filter((fate) => fate.application + fate.framework)
    .map(({ name, meaning, application, framework }) => [
      h("div", {}, fateBadge(name), h("div", "note", meaning)),
      count(name, application, "application"),
      bar(application / most, name),
      count(name, framework, "all"),
    ]);
  const table = smallTable(
    [
      ["Fate", "wide"],
      ["Application", "number"],
      ["", "chart"],
      ["Framework", "number"],
    ],
    rows,
  );
  return card("Fates", `What the ${isOnlyIL ? "publish" : "compiler"} did with each method.`, table);
}

/** @param {string} title @param {{name: Child, size: number, tone?: string}[]} rows @param {number} total */
function shareTable(title, rows, total) {
  return smallTable(
    [
      [title, "wide"],
      ["Size", "number"],
      ["Share", "number note"],
      ["", "chart"],
    ],
    rows.map(({ name, size, tone }) => [
      name,
      sizeText(size),
      shareText(size, total),
      bar(size / rows[0].size, tone),
    ]),
  );
}

/** @param {Part[]} parts @param {string | null} by */
function partRows(parts, by) {
  return parts.map(({ node, name, size, tone }) => ({
    name: h(
      "a",
      { href: linkTo("treemap", { by, node }) },
      by ? listedName(name) : h("span", {}, ...breakable(name)),
    ),
    size,
    tone,
  }));
}

/** @param {Summary} summary */
function typesCard({ largestTypes, total }) {
  return (
    largestTypes.length > 0 &&
    card(
      "Largest types",
      "Each instantiation of a generic type counts alone.",
      shareTable("Type", partRows(largestTypes, "type"), total),
      h("p", {}, h("a", { href: linkTo("treemap", { by: "type" }) }, "Rank every type")),
    )
  );
}

/** @param {Summary} summary */
function largestCard({ largest, total }) {
  const rows = partRows(largest, null);
  const keys = [...new Set(largest.map(({ tone }) => tone))].map((tone) => legendKey(tone, tone));
  return card("Largest parts", null, h("p", "legend", ...keys), shareTable("Assembly or data", rows, total));
}

/** @param {Summary} summary */
function causesCard({ causes, uncaused, gaps }) {
  if (!causes) return card("Largest causes", null, gapNote(gaps.chains ?? ""));
  const note =
    "Each byte counts under the last of your methods on its chain of reasons. " +
    "Other code may need it too, so this is not what removing the method would save.";
  const roots = "comes from other roots, such as the runtime's start-up or an assembly that is kept whole.";
  return card(
    "Largest causes",
    note,
    causes.length > 0 &&
      smallTable(
        [
          ["Your method", "wide"],
          ["Size", "number"],
          ["", "chart"],
        ],
        causes.map((cause) => [
          causeName(cause),
          sizeText(cause.size),
          bar(cause.size / causes[0].size, "application"),
        ]),
      ),
    !!uncaused && h("p", "note", `${sizeText(uncaused)} ${roots}`),
  );
}

/** @param {Summary} summary */
function adviceCard({ advice }) {
  const rows = advice.map(([change, estimate, givesUp, at]) => [
    h("div", {}, wrappedName(change), h("div", "note", `${at ? `At ${at}. ` : ""}Gives up ${givesUp}.`)),
    estimate === null ? h("span", "note", "unknown") : sizeText(estimate),
  ]);
  const table = smallTable(
    [
      ["Change", "wide"],
      ["Saves about", "number"],
    ],
    rows,
  );
  return (
    advice.length > 0 && card("What would shrink it", "The savings overlap, so they do not add up.", table)
  );
}

/** @param {Summary} summary */
function sourcesCard({ files, assembliesRead, version }) {
  const rows = files.map(([role, name]) => [role, h("span", "code", name)]);
  if (assembliesRead) rows.push(["IL", plural(assembliesRead, "assembly", "assemblies")]);
  const table = smallTable(
    [
      ["Role", "brief"],
      ["File", "wide"],
    ],
    rows,
  );
  return card("Files read", `By ilfate ${version}.`, table);
}

/** @param {Summary} summary @returns {Promise<View>} */
async function overviewView(summary) {
  const kinds = card("Kinds of content", summary.basis, shareTable("Kind", summary.kinds, summary.total));
  const columns = h(
    "div",
    "columns",
    h("div", {}, largestCard(summary), typesCard(summary), kinds, sourcesCard(summary)),
    h("div", {}, adviceCard(summary), fatesCard(summary), causesCard(summary)),
  );
  const notes = [
    ...summary.warnings.map(sentence),
    ...summary.jit.flatMap(({ name, warnings }) => warnings.map((text) => `${name}: ${sentence(text)}`)),
  ];
  const missing = notes.length > 0 && h("div", "gap", ...notes.map((text) => h("p", {}, text)));
  return { element: h("div", "sheet", headlines(summary), missing, columns) };
}
