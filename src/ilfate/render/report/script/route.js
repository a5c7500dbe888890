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
