// The first page: size, fates, the largest causes, and what the report rests on.

/** @param {Cause[]} causes @param {(size: number) => string} write */
function causeTable(causes, write) {
  return smallTable(
    [
      ["Your method", "wide"],
      ["Size", "number"],
      ["", "chart"],
    ],
    causes.map(({ method, size, uses, at }) => [
      h(
        "div",
        {},
        methodLink(method, shortenedName),
        (at || uses) &&
          h("div", "cause note", at && h("span", {}, at), uses && "through", uses && shortenedName(uses)),
      ),
      write(size),
      bar(size / causes[0].size, "application"),
    ]),
  );
}

/** @param {string} label @param {[number, number]} sizes */
function changeFigure(label, [before, after]) {
  const share = before && after !== before ? `, ${shareText(Math.abs(after - before), before)}` : "";
  const way = share && (after > before ? " more" : " less");
  return figure(label, deltaText(after - before), `${sizeText(before)} to ${sizeText(after)}${share}${way}`);
}

/** @param {Summary} summary */
function headlines({ fileSize, total, applicationSize, fates, gaps, growth, jit }) {
  const count = (/** @type {Summary["fates"]} */ some) =>
    some.reduce((sum, fate) => sum + fate.application + fate.framework, 0);
  const compiled = count(fates.filter(({ name }) => ["compiled", "kept", "rewritten"].includes(name)));
  const [compilations, time] = jit.reduce((sum, each) => [sum[0] + each[0], sum[1] + each[1]], [0, 0]);
  return h(
    "div",
    "figures",
    fileSize === null
      ? figure("Measured", sizeText(total), "the binary is not at hand")
      : figure("On disk", sizeText(fileSize), plural(fileSize, "byte")),
    !gaps.methods &&
      figure(
        "Application",
        sizeText(applicationSize),
        `${shareText(applicationSize, total)} of ${sizeText(total)} measured`,
      ),
    !gaps.methods && figure("Methods compiled", countText(compiled), `of ${countText(count(fates))} listed`),
    growth && changeFigure("Since the baseline", growth.file ?? growth.total),
    jit.length > 0 &&
      figure("In the JIT", `${countText(Math.round(time))} ms`, plural(compilations, "compilation")),
  );
}

/** @param {Summary} summary */
function fatesCard({ fates, gaps }) {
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
      h("div", "clipped", fateBadge(name), h("span", "note minor", meaning)),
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
  return card("Fates", "What the compiler did with each method.", table);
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

/** @param {Summary} summary */
function largestCard({ largest, total }) {
  const rows = largest.map(({ node, name, size, tone }) => ({
    name: h("a", { class: "clipped", href: linkTo("treemap", { node }) }, name),
    size,
    tone,
  }));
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
    causes.length > 0 && causeTable(causes, sizeText),
    !!uncaused && h("p", "note", `${sizeText(uncaused)} ${roots}`),
  );
}

/** @param {Summary} summary */
function adviceCard({ advice }) {
  const rows = advice.map(({ property, size, concerns, gives_up }) => [
    h(
      "div",
      {},
      h("span", "code", property),
      h("div", "note", `Concerns ${concerns}. Gives up ${gives_up}.`),
    ),
    sizeText(size),
  ]);
  const note = "The size is that of what the property acts on, and not the saving.";
  return (
    advice.length > 0 &&
    card(
      "Properties that would shrink it",
      note,
      smallTable(
        [
          ["Property", "wide"],
          ["Size", "number"],
        ],
        rows,
      ),
    )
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
    h("div", {}, largestCard(summary), kinds, sourcesCard(summary)),
    h("div", {}, fatesCard(summary), causesCard(summary), adviceCard(summary)),
  );
  const missing =
    summary.warnings.length > 0 &&
    h("div", "gap", ...summary.warnings.map((text) => h("p", {}, sentence(text))));
  return { element: h("div", "sheet", headlines(summary), missing, columns) };
}
