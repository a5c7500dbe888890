// The timeline's chart: a lane for each thread and tier. Times are in microseconds.

const LANE_HEIGHT = 20;
const MOST_THREADS = 24;
const TICK_PIXELS = 80;
const LEAST_DRAG = 4;

/** @param {string | null} tier */
function tierName(tier) {
  return tier?.replaceAll("_", " ") ?? "unknown";
}

/** The threads in order of appearance, of which the least busy share their lanes. @param {Timeline} trace @param {TraceTotals} totals */
function lanesOf(trace, totals) {
  const { values: ids, codes } = trace.threads;
  const counts = ids.map(() => 0);
  for (const code of codes) counts[code]++;
  const busiest = [...ids.keys()].sort((a, b) => counts[b] - counts[a]).slice(0, MOST_THREADS);
  const threads = [...ids.keys()].map((code) => (busiest.includes(code) ? code : ids.length));
  const tiers = totals.tiers.map(([tier]) => tier);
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
   * @param {TraceTotals} totals
   * @param {Float64Array} starts
   * @param {{zoom: (from: number, to: number) => void, pan: (from: number, to: number) => void, select: (item: number) => void}} actions
   */
  constructor(trace, totals, starts, actions) {
    const { lanes, laneOf } = lanesOf(trace, totals);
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
    this.axis = h("div", { class: "axis", title: "Drag to pan" });
    this.brush = h("div", { class: "brush", hidden: "" });
    this.marker = h("div", { class: "marker", hidden: "" });
    const plot = h("div", "plot", this.canvas, this.brush, this.marker);
    this.element = h("div", "lanes", this.axis, h("div", "tracks", ...this.labels, plot));
    this.listen(actions);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  /**
   * The mouse zooms by dragging across the plot. It pans on the axis or with Shift, and a finger pans anywhere.
   * @param {ConstructorParameters<typeof Lanes>[3]} actions
   */
  listen({ zoom, pan, select }) {
    /** @type {{x: number, from: number, to: number, pans: boolean} | null} */
    let drag = null;
    const { canvas, axis, brush } = this;
    const across = (/** @type {PointerEvent} */ event) => event.clientX - canvas.getBoundingClientRect().left;
    const within = (/** @type {PointerEvent} */ event) =>
      Math.max(0, Math.min(across(event), canvas.clientWidth));
    /** @param {{from: number, to: number}} range @param {number} pixels */
    const shift = ({ from, to }, pixels) => {
      const time = (pixels / canvas.clientWidth) * (to - from);
      pan(from + time, to + time);
    };
    for (const surface of /** @type {HTMLElement[]} */ ([canvas, axis])) {
      surface.addEventListener("pointerdown", (event) => {
        const pans =
          surface === axis || event.shiftKey || event.button === 1 || event.pointerType === "touch";
        drag = event.button < 2 ? { ...this.shown, x: across(event), pans } : null;
        surface.setPointerCapture(event.pointerId);
      });
      surface.addEventListener("pointermove", (event) => {
        if (!drag) {
          const item = surface === canvas ? this.itemAt(event) : -1;
          canvas.title = item < 0 ? "" : cell(this.trace.names, item);
        } else if (drag.pans) shift(drag, drag.x - across(event));
        else {
          brush.hidden = false;
          brush.style.left = `${Math.min(drag.x, within(event))}px`;
          brush.style.width = `${Math.abs(drag.x - within(event))}px`;
        }
      });
      surface.addEventListener("pointerup", (event) => {
        if (!drag) return;
        const { from, to, x, pans } = drag;
        const ends = [x, within(event)].sort((a, b) => a - b);
        const [first, last] = ends.map((end) => from + (end / canvas.clientWidth) * (to - from));
        if (ends[1] - ends[0] > LEAST_DRAG) {
          if (!pans) zoom(first, last);
        } else if (surface === canvas) select(this.itemAt(event));
      });
      surface.addEventListener("lostpointercapture", () => {
        drag = null;
        brush.hidden = true;
      });
    }
    const scrolled = (/** @type {WheelEvent} */ event) => {
      const pixels = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (Math.abs(pixels) < Math.abs(event.deltaY)) return;
      event.preventDefault();
      shift(this.shown, pixels);
    };
    this.element.addEventListener("wheel", scrolled, { passive: false });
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
      // What tracing itself caused is a low bar.
      const inset = cell(this.trace.tracing, item) ? 9 : 0;
      if (!inset) drawnAt[lane] = Math.floor(left);
      context.fillStyle = colours[lane];
      context.fillRect(
        Math.floor(left),
        lane * LANE_HEIGHT + 4 + inset,
        length > 3 ? length - 1 : Math.ceil(length),
        LANE_HEIGHT - 7 - inset,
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
      const tick = h("span", {}, `${step < 1000 ? millisecondsText(time / 10) : countText(time / 1000)} ms`);
      tick.style.left = `${((time - from) / (to - from)) * width}px`;
      ticks.push(tick);
    }
    fill(this.axis, ...ticks);
  }
}
