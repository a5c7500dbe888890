// Names reach the document only as text nodes and attribute values.

/**
 * Make an element. A string in place of the attributes is its class.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string | Record<string, string>} attributes
 * @param {Child[]} children
 */
function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const pairs = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(pairs)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/** @param {string | Record<string, string>} attributes @param {() => void} act @param {Child[]} children */
function button(attributes, act, ...children) {
  const element = h("button", attributes, ...children);
  element.addEventListener("click", act);
  return element;
}

/**
 * Act on a key, unless it comes with a modifier and so is the browser's. Some keyboards need AltGr for `[`.
 * @param {KeyboardEvent} event
 * @param {Keys} actions
 */
function actOnKey(event, actions) {
  const act = actions[event.key];
  const isTyping = event.target instanceof HTMLInputElement && event.key.length === 1;
  const isModified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (!act || isTyping || isModified || event.defaultPrevented) return;
  event.preventDefault();
  act();
}

/** @param {HTMLElement} element @param {Keys} actions */
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => actOnKey(event, actions));
}
