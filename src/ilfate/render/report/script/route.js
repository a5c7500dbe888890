// The link is the state: #view?name=value&name=value.

/** @typedef {Record<string, string | number | null>} Settings */

function currentRoute() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { view, state: new URLSearchParams(query.join("?")) };
}

/** A setting that is null or empty is left out. @param {string} view @param {Settings} settings */
function linkTo(view, settings = {}) {
  const pairs = Object.entries(settings).filter(([, value]) => value !== null && value !== "");
  const query = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)])).toString();
  return `#${view}${query && "?"}${query}`;
}

/** The present link with some settings changed. @param {Settings} settings */
function amended(settings) {
  const { view, state } = currentRoute();
  return linkTo(view, { ...Object.fromEntries(state), ...settings });
}

/** Take a step that Back undoes. @param {Settings} settings */
function advance(settings) {
  location.assign(amended(settings));
}

/** Change the link in place, as typing and moving the selection do. @param {Settings} settings */
function adjust(settings) {
  location.replace(amended(settings));
}

/**
 * Return a setting that numbers one of `count` things, or -1 if it does not.
 * @param {URLSearchParams} state @param {string} name @param {number} count
 */
function indexIn(state, name, count) {
  const text = state.get(name) ?? "";
  return /^\d+$/.test(text) && Number(text) < count ? Number(text) : -1;
}

function closeDetail() {
  adjust({ row: null, pick: null });
}

/**
 * Keep how far the page and its lists are scrolled in the history's entry, for Back and for a reload.
 * @param {HTMLElement} main
 */
function keepPlaces(main) {
  const scrollers = () => [main, ...main.querySelectorAll(".scroller, .detail")];
  const current = () => scrollers().map((each) => each.scrollTop);
  const save = () => {
    const isSettled = main.getAttribute("aria-busy") === "false" && main.dataset.link === location.hash;
    if (isSettled && String(history.state) !== String(current())) history.replaceState(current(), "");
  };
  let timer = 0;
  const saveSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(save, 100);
  };
  main.addEventListener("scroll", saveSoon, true);
  for (const event of ["click", "beforeunload"]) addEventListener(event, save, true);
  return {
    current,
    saveSoon,
    /** @param {number[]} tops */
    restore(tops) {
      scrollers().forEach((each, at) => {
        if (at < tops.length) each.scrollTop = tops[at];
      });
    },
  };
}
