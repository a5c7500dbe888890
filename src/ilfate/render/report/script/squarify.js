// The squarified layout of Bruls, Huizing and van Wijk: fill strips while their tiles get squarer.

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

/**
 * Return a box for each weight, whose area is its share of `bounds`.
 * @param {number[]} weights Positive, and best if descending.
 * @param {Box} bounds
 */
function squarify(weights, bounds) {
  /** @type {Box[]} */
  const boxes = [];
  let { x, y, width, height } = bounds;
  const scale = (width * height) / weights.reduce((sum, weight) => sum + weight, 0);
  const areas = weights.map((weight) => weight * scale);
  while (boxes.length < areas.length) {
    const [first, upright, side] = [boxes.length, width >= height, Math.min(width, height)];
    let [end, total, worst] = [first, 0, Number.POSITIVE_INFINITY];
    for (; end < areas.length; end++) {
      const square = ((total + areas[end]) / side) ** 2;
      const ratio = Math.max(areas[first] / square, square / areas[end]);
      if (ratio > worst) break;
      [total, worst] = [total + areas[end], ratio];
    }
    const thickness = total / side;
    let offset = 0;
    for (const area of areas.slice(first, end)) {
      const length = area / thickness;
      boxes.push(
        upright
          ? { x, y: y + offset, width: thickness, height: length }
          : { x: x + offset, y, width: length, height: thickness },
      );
      offset += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
  return boxes;
}
