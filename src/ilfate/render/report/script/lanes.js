// The timeline's chart: a lane for each thread and tier. Times are in microseconds.

const LANE_HEIGHT = 20;
const MOST_THREADS = 24;
const TICK_PIXELS = 80;
const LEAST_DRAG = 4;

/** @param {string | null} tier */
function tierName(tier) {
  return tier?.replaceAll("_", " ") ?? "unknown";
}

/** The threads in order of appearance, of which the least busy share their lanes. @param {Timeline} trace */
function lanesOf(trace) {
  const { values: ids, codes } = trace.threads;
  const counts = ids.map(() => 0);
  for (const code of codes) counts[code]++;
  const busiest = [...ids.keys()].sort((a, b) => counts[b] - counts[a]).slice(0, MOST_THREADS);
  const threads = [...ids.keys()].map((code) => (busiest.includes(code) ? code : ids.length));
  const tiers = trace.tierShares.map(([tier]) => tier);
  const keys = codes.map(
    (code, item) => threads[code] * tiers.length + tiers.indexOf(cell(trace.tiers, item)),
  );
  const distinct = [...new Set(keys)].sort((a, b) => a - b);
  const lanes = distinct.map((key) => {
    const thread = ids[Math.floor(key / tiers.length)];
    const title =
      thread === undefined ? `${countText(ids.length - MOST_THREADS)} more threads` : `thread ${thread}`;
    return { title, tier: tiers[key % tiers.length] };
  });
  return { lanes, laneOf: keys.map((key) => distinct.indexOf(key)) };
}

class Lanes {
  /**
   * @param {Timeline} trace
   * @param {Float64Array} starts
   * @param {{zoom: (from: number, to: number) => void, select: (item: number) => void}} actions
   */
  constructor(trace, starts, actions) {
    const { lanes, laneOf } = lanesOf(trace);
    this.trace = trace;
    this.starts = starts;
    this.laneOf = laneOf;
    /** @type {{items: number[], from: number, to: number, selected: number}} */
    this.shown = { items: [], from: 0, to: 1, selected: -1 };
    this.labels = lanes.map(({ title, tier }, at) => {
      const opens = title !== lanes[at - 1]?.title;
      const swatch = h("span", { class: "swatch", "data-tone": tier ?? "data" });
      return h(
        "div",
        opens ? "lane first" : "lane",
        h("span", {}, opens && title),
        h("span", "note", tierName(tier)),
        swatch,
      );
    });
    this.canvas = h("canvas", {
      role: "img",
      "aria-label": "Compilations over time; the table lists the same",
    });
    this.canvas.style.height = `${lanes.length * LANE_HEIGHT}px`;
    this.axis = h("div", "axis");
    this.brush = h("div", { class: "brush", hidden: "" });
    this.marker = h("div", { class: "marker", hidden: "" });
    const plot = h("div", "plot", this.canvas, this.brush, this.marker);
    this.element = h("div", "lanes", this.axis, h("div", "tracks", ...this.labels, plot));
    this.listen(actions);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  /** @param {ConstructorParameters<typeof Lanes>[2]} actions */
  listen({ zoom, select }) {
    /** @type {number | null} */
    let anchor = null;
    const within = (/** @type {PointerEvent} */ event) =>
      Math.max(0, Math.min(event.offsetX, this.canvas.clientWidth));
    this.canvas.addEventListener("pointerdown", (event) => {
      anchor = event.button === 0 ? event.offsetX : null;
      this.canvas.setPointerCapture(event.pointerId);
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (anchor === null) {
        const item = this.itemAt(event);
        this.canvas.title = item < 0 ? "" : cell(this.trace.names, item);
        return;
      }
      this.brush.hidden = false;
      this.brush.style.left = `${Math.min(anchor, within(event))}px`;
      this.brush.style.width = `${Math.abs(anchor - within(event))}px`;
    });
    this.canvas.addEventListener("pointerup", (event) => {
      if (anchor === null) return;
      const ends = [anchor, within(event)].sort((a, b) => a - b);
      const { from, to } = this.shown;
      const [first, last] = ends.map((x) => from + (x / this.canvas.clientWidth) * (to - from));
      if (ends[1] - ends[0] > LEAST_DRAG) zoom(first, last);
      else select(this.itemAt(event));
    });
    this.canvas.addEventListener("lostpointercapture", () => {
      anchor = null;
      this.brush.hidden = true;
    });
  }

  /** A compilation's left edge and width in pixels. @param {number} item @param {number} width Of the plot. */
  span(item, width) {
    const scale = width / (this.shown.to - this.shown.from);
    return [
      (this.starts[item] - this.shown.from) * scale,
      Math.max(1, (this.trace.elapsed[item] ?? 0) * scale),
    ];
  }

  /** The nearest compilation, and of nested ones the innermost; or -1. @param {PointerEvent} event */
  itemAt({ offsetX, offsetY }) {
    const [lane, width] = [Math.floor(offsetY / LANE_HEIGHT), this.canvas.clientWidth];
    let [best, least] = [-1, LEAST_DRAG];
    for (const item of this.shown.items) {
      if (this.laneOf[item] !== lane) continue;
      const [left, length] = this.span(item, width);
      const distance = Math.max(left - offsetX, offsetX - left - length, 0);
      if (distance < least || (distance === least && item > best)) [best, least] = [item, distance];
    }
    return best;
  }

  /** @param {Lanes["shown"]} shown */
  show(shown) {
    this.shown = shown;
    this.draw();
  }

  draw() {
    const { canvas, shown } = this;
    const [width, context] = [canvas.clientWidth, canvas.getContext("2d")];
    if (!width || !context) return;
    canvas.width = width * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    // A tier's colour suits both themes, so the canvas need not follow a change of theme.
    const colours = this.labels.map((label) => getComputedStyle(label.children[2]).backgroundColor);
    const drawnAt = this.labels.map(() => Number.NaN);
    for (const item of shown.items) {
      const [lane, [left, length]] = [this.laneOf[item], this.span(item, width)];
      if (length === 1 && drawnAt[lane] === Math.floor(left)) continue;
      drawnAt[lane] = Math.floor(left);
      context.fillStyle = colours[lane];
      context.fillRect(
        Math.floor(left),
        lane * LANE_HEIGHT + 4,
        length > 3 ? length - 1 : Math.ceil(length),
        LANE_HEIGHT - 7,
      );
    }
    this.marker.hidden = shown.selected < 0;
    if (shown.selected >= 0) {
      const [left, length] = this.span(shown.selected, width);
      this.marker.style.left = `${left}px`;
      this.marker.style.width = `${length}px`;
      this.marker.style.top = `${this.laneOf[shown.selected] * LANE_HEIGHT + 4}px`;
    }
    this.drawAxis(width);
  }

  /** @param {number} width */
  drawAxis(width) {
    const { from, to } = this.shown;
    const least = Math.max(10, ((to - from) * TICK_PIXELS) / width);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const ticks = [];
    for (let time = Math.ceil(from / step) * step; time < to; time += step) {
      const tick = h("span", {}, `${step < 1000 ? millisecondsText(time) : countText(time / 1000)} ms`);
      tick.style.left = `${((time - from) / (to - from)) * width}px`;
      ticks.push(tick);
    }
    fill(this.axis, ...ticks);
  }
}
