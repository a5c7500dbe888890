// The header, and showing the view that the link names.

/** @type {Record<string, (summary: Summary) => Promise<View>>} */
const VIEWS = {
  Overview: overviewView,
  Treemap: treemapView,
  Methods: methodsView,
  Growth: growthView,
  Timeline: timelineView,
  Calls: callsView,
  Inlining: inliningView,
  Warnings: warningsView,
};

/** @param {unknown} error */
function failure(error) {
  console.error(error);
  return emptyView("This page cannot be read", `The file is damaged, or the browser is too old (${error}).`);
}

/** A browser may deny a page its storage. The choice then lasts as long as the page. @param {string} [theme] */
function storedTheme(theme) {
  try {
    if (theme) localStorage.setItem("ilfate-theme", theme);
    return localStorage.getItem("ilfate-theme");
  } catch {
    return null;
  }
}

/** The system's theme holds until this is pressed. */
function themeButton() {
  const { dataset } = document.documentElement;
  dataset.theme = storedTheme() ?? "";
  const flip = () => {
    const isDark = dataset.theme
      ? dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = isDark ? "light" : "dark";
    storedTheme(dataset.theme);
  };
  return button({ class: "theme", title: "Light or dark", "aria-label": "Light or dark" }, flip);
}

/** @param {HTMLElement} header @param {HTMLElement} main */
async function start(header, main) {
  const summary = await unpack("summary");
  const tabs = Object.entries(VIEWS).map(([title, make], at) => {
    const name = title.toLowerCase();
    const link = h(
      "a",
      { href: linkTo(name), "aria-keyshortcuts": String(at + 1), title: `Key ${at + 1}` },
      title,
    );
    return { name, link, place: [0], view: once(() => make(summary).catch(failure)) };
  });
  fill(
    header,
    h(
      "div",
      "brand",
      h("span", "logo", "ilfate"),
      h("h1", {}, summary.name),
      h("span", "note", summary.facts),
    ),
    h("nav", { "aria-label": "Views" }, ...tabs.map((tab) => tab.link)),
    themeButton(),
  );
  fill(main, h("p", "empty", "Unpacking…"));
  const currentTab = () => tabs.find(({ name }) => name === currentRoute().view) ?? tabs[0];

  const places = keepPlaces(main);
  /** @type {{tab: (typeof tabs)[number], view: View} | undefined} */
  let shown;

  /** Hand the keys to the view. */
  function focusView() {
    const grid = shown?.view.grid?.element;
    (grid?.isConnected ? grid : main).focus({ preventScroll: true });
  }

  async function render() {
    const tab = currentTab();
    for (const { link } of tabs) link.setAttribute("aria-current", link === tab.link ? "page" : "false");
    main.setAttribute("aria-busy", "true");
    const view = await tab.view();
    if (tab !== currentTab()) return;
    const [arrives, link] = [tab !== shown?.tab, linkTo(tab.name, Object.fromEntries(currentRoute().state))];
    if (arrives) {
      if (shown) shown.tab.place = places.current();
      fill(main, view.element);
      main.scrollTop = 0;
    }
    shown = { tab, view };
    view.update?.(currentRoute().state);
    // Back, a reload and a tab each lead to where the view was left.
    const isReturn = arrives && link === tab.link.getAttribute("href");
    const [hash, place] = [
      location.hash,
      Array.isArray(history.state) ? history.state : isReturn && tab.place,
    ];
    tab.link.href = link;
    if (arrives || document.activeElement === document.body) focusView();
    // The page is only as long as it was once its panes are full.
    while (place && unfilled.size) await Promise.allSettled(unfilled);
    if (hash !== location.hash) return;
    if (place) places.restore(place);
    main.dataset.link = location.hash;
    main.setAttribute("aria-busy", "false");
    places.saveSoon();
  }

  async function search() {
    if (!main.querySelector("input")) {
      // Firefox would follow a click on the tab only later.
      location.assign(tabs.find(({ name }) => name === "methods")?.link.href ?? "");
      await render();
    }
    main.querySelector("input")?.focus();
    main.querySelector("input")?.select();
  }

  const shortcuts = Object.fromEntries(tabs.map(({ link }, at) => [at + 1, () => link.click()]));
  for (const tab of tabs) tab.link.addEventListener("click", () => tab === shown?.tab && focusView());
  document.body.addEventListener("keydown", (event) => {
    const scrolls = event.target instanceof Element && event.target.closest(".detail");
    const arrows = !scrolls && shown?.view.grid?.element.isConnected ? shown.view.grid.arrows : {};
    actOnKey(event, { ...arrows, ...shown?.view.keys, ...shortcuts, "/": search });
  });
  // The second click of a double click would land on whatever the first one brought there.
  const ignoreRepeat = (/** @type {MouseEvent} */ event) => {
    if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("a, .rows")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  main.addEventListener("click", ignoreRepeat, true);
  addEventListener("hashchange", render);
  await render();
}

const [pageHeader, pageMain] = [document.querySelector("header"), document.querySelector("main")];
if (pageHeader && pageMain)
  start(pageHeader, pageMain).catch((error) => fill(pageMain, failure(error).element));
