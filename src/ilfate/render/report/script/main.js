// The header, and showing the view that the link names.

/** @type {Record<string, (summary: Summary) => Promise<View>>} */
const VIEWS = {
  Overview: overviewView,
  Treemap: treemapView,
  Methods: methodsView,
  Growth: growthView,
  Timeline: timelineView,
  Calls: callsView,
};

/** @param {unknown} error */
function failure(error) {
  console.error(error);
  return emptyView("This page cannot be read", `The file is damaged, or the browser is too old (${error}).`);
}

/** The system's theme holds until this is pressed. */
function themeButton() {
  const { dataset } = document.documentElement;
  const flip = () => {
    const isDark = dataset.theme
      ? dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = isDark ? "light" : "dark";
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
    return { name, link, view: once(() => make(summary).catch(failure)) };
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

  async function render() {
    const tab = currentTab();
    for (const { link } of tabs) link.setAttribute("aria-current", link === tab.link ? "page" : "false");
    main.setAttribute("aria-busy", "true");
    const view = await tab.view();
    if (tab !== currentTab()) return;
    if (main.firstChild !== view.element) {
      fill(main, view.element);
      main.scrollTop = 0;
    }
    // Each tab leads back to where it was left.
    tab.link.href = linkTo(tab.name, Object.fromEntries(currentRoute().state));
    view.update?.(currentRoute().state);
    main.setAttribute("aria-busy", "false");
    // If what had the focus has gone, the keys go to the view.
    if (document.activeElement === document.body) {
      const grid = main.querySelector(".workspace .grid");
      (grid instanceof HTMLElement ? grid : main).focus({ preventScroll: true });
    }
  }

  async function search() {
    if (!main.querySelector("input")) location.assign(linkTo("methods"));
    await render();
    main.querySelector("input")?.select();
  }

  const shortcuts = Object.fromEntries(tabs.map(({ link }, at) => [at + 1, () => link.click()]));
  onKeys(document.body, { ...shortcuts, "/": search });
  addEventListener("hashchange", render);
  await render();
}

const [pageHeader, pageMain] = [document.querySelector("header"), document.querySelector("main")];
if (pageHeader && pageMain)
  start(pageHeader, pageMain).catch((error) => fill(pageMain, failure(error).element));
