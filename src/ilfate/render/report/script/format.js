const WHOLE = new Intl.NumberFormat("en-US");
const HUNDREDTHS = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @param {number | null} count */
function countText(count) {
  return count === null ? "" : WHOLE.format(count);
}

/** @param {number} count @param {string} noun */
function plural(count, noun, nouns = `${noun}s`) {
  return `${countText(count)} ${count === 1 ? noun : nouns}`;
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** A KB is 1,024 bytes, as in the terminal. @param {number} size @returns {string} */
function sizeText(size) {
  if (size < 0) return `−${sizeText(-size)}`;
  const power = [3, 2, 1].find((exponent) => size >= 1024 ** exponent);
  return power ? `${(size / 1024 ** power).toFixed(1)} ${"KMG"[power - 1]}B` : `${size} B`;
}

/** @param {number} delta */
function deltaText(delta) {
  return `${delta > 0 ? "+" : ""}${sizeText(delta)}`;
}

/** @param {number} part @param {number} whole */
function shareText(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.1 ? "<0.1%" : `${percent.toFixed(1).replace("-", "−")}%`;
}

/** @param {number | null} hundredths */
function millisecondsText(hundredths) {
  return hundredths === null ? "" : HUNDREDTHS.format(hundredths / 100);
}

/** A message of the command line as a sentence. @param {string} text */
function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;
}

/** A name less what its parent's already says. @param {string} name @param {string} parent */
function relativeName(name, parent) {
  const separator = ["::", "."].find((mark) => name.startsWith(parent + mark));
  return separator ? name.slice(parent.length + separator.length) : name;
}

/** The leading dotted words of a name, with their last dot, and the rest. @param {string} name */
function splitNamespace(name) {
  const namespace = /^(?:\w+\.)*/.exec(name)?.[0] ?? "";
  return [namespace, name.slice(namespace.length)];
}
